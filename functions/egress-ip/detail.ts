/** Where an address is, or is going: our notes in its allocation. They are committed before each EC2 write. */

import * as z from "zod";
import { parse } from "../../shared/base/schema.ts";
import type { Allocation } from "../../shared/ledger/index.ts";
import { type Notes, notesOf } from "../../shared/openshift/namespace.ts";

/** A late call is minutes old at most, and an address seldom moves twice in that time. */
const MOST_PAST_INTERFACES = 5;

const names = z
  .string()
  .default("")
  .transform((text) => text.split(",").filter(Boolean));

const placement = z.object({
  phase: z.enum(["unplaced", "moving", "placed", "releasing"]).default("unplaced"),
  epoch: z.coerce.number().default(0),
  host: z.string().default(""),
  interface: z.string().default(""),
  /** Earlier targets of an unfinished move. A stalled reconcile may still be about to write to one of them. */
  formerHosts: names,
  formerInterfaces: names,
  /** Where it was before finished moves. A late EC2 call may put it back on one, even after that host has left. */
  pastInterfaces: names,
});
export type Placement = z.infer<typeof placement> & Notes;

export function placementOf(allocation: Allocation): Placement {
  return { ...parse(placement, allocation.detail ?? {}), ...notesOf(allocation) };
}

export function detailOf(changed: Partial<Placement>): Record<string, string> {
  return Object.fromEntries(Object.entries(changed).map(([key, value]) => [key, String(value)]));
}

/** The next epoch, in which `target` is where the address is going, and no earlier place is forgotten. */
export function retarget(
  before: Placement,
  target: Pick<Placement, "phase" | "host" | "interface">,
  seenOn?: string,
): Placement {
  const others = (all: (string | undefined)[], current: string): string[] => [
    ...new Set(all.flatMap((each) => (each && each !== current ? [each] : []))),
  ];
  return {
    ...before,
    ...target,
    epoch: before.epoch + 1,
    formerHosts: others([...before.formerHosts, before.host], target.host),
    formerInterfaces: others([...before.formerInterfaces, before.interface, seenOn], target.interface),
  };
}

/** Once EC2 has confirmed the move. */
export function placed(before: Placement): Placement {
  const pastInterfaces = [...new Set([...before.formerInterfaces, ...before.pastInterfaces])].slice(
    0,
    MOST_PAST_INTERFACES,
  );
  return { ...before, phase: "placed", formerHosts: [], formerInterfaces: [], pastInterfaces, wasLive: true };
}
