/** Metal3's IPPool, which claim-binding serves if it is switched on, and whose addresses in-use withholds otherwise. */

import * as z from "zod";
import { InputError } from "../base/errors.ts";
import { bitsOf, blockAround, IpSet, parseAddress, parseCidr, parseRange, type Range } from "../ip/index.ts";
import type { Resource } from "../kube/index.ts";

export const METAL3_GROUP = "ipam.metal3.io";
/** The setting of claim-binding that serves Metal3's kinds. */
export const METAL3_SWITCH = "metal3";

export function metal3Resource(kind: string, plural: string): Resource {
  return { group: METAL3_GROUP, versions: ["v1alpha1"], kind, plural, namespaced: true };
}

const text = z.string().optional();
const network = { prefix: z.int().optional(), gateway: text, dnsServers: z.array(z.string()).nullish() };

export const poolEntry = z.object({ start: text, end: text, subnet: text, ...network });
export type PoolEntry = z.infer<typeof poolEntry>;

export const poolSpec = z.object({
  ...network,
  pools: z.array(poolEntry).nullish(),
  preAllocations: z.record(z.string(), z.string()).nullish(),
});

/**
 * A `subnet` alone begins after the address that is written. A `start` alone has no end for Metal3. We end it with the
 * network that its prefix length names, if it has one, because the gateway cannot be reached from beyond that.
 */
export function rangeOfEntry({ start, end, subnet, prefix }: PoolEntry, poolPrefix = 0): Range | undefined {
  const within = subnet === undefined ? undefined : parseCidr(subnet);
  const first = start === undefined ? within && within.address + 1n : parseAddress(start);
  if (first === undefined) throw new InputError("has neither start nor subnet");
  const bound = within ?? blockAround(first, Math.min(Math.max(prefix || poolPrefix, 0), bitsOf(first)));
  const range = start && end ? parseRange(`${start}-${end}`) : { first, last: bound.last };
  return range.first <= range.last ? IpSet.of([range]).intersect(IpSet.of([within ?? range])).ranges[0] : undefined;
}
