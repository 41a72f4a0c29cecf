import * as z from "zod";
import { parsedBy, typedObject } from "../../shared/base/schema.ts";
import type { Context } from "../../shared/controller/index.ts";
import { contains, formatRange, parseRange, type Range } from "../../shared/ip/index.ts";

export const ovnConfig = typedObject({
  ranges: z.array(z.string().transform(parsedBy(parseRange))).min(1, "names no range"),
  // Each address of a Namespace needs a node of its own.
  addressesPerRange: z.int().min(1).max(10).default(1),
  // OVN probes a node every 5 s, and a cloud takes some seconds to move an address.
  graceSeconds: z.int().min(0).default(30),
});
export type OvnConfig = z.infer<typeof ovnConfig>;
export type OvnContext = Context<OvnConfig>;

export function poolName(range: Range): string {
  return `EgressRange/${formatRange(range)}`;
}

export function rangeOf({ ranges }: OvnConfig, address: string): Range | undefined {
  return ranges.find((range) => contains(range, parseRange(address)));
}

/** An address that was found in use may lie outside every range. */
export function poolOf(config: OvnConfig, address: string): string {
  const range = rangeOf(config, address);
  return range ? poolName(range) : "EgressIP";
}
