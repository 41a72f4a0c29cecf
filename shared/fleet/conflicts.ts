/** What a move would bring together: addresses that are in use both in the old space and in the new. */
import { IpSet, overlaps, parseRange } from "../ip/index.ts";
import { type ClusterRecord, isSameOwner, type Ledger, type OwnedAllocation, type OwnerKey } from "../ledger/index.ts";
import { spacesMoving } from "./move.ts";

export interface MovePlan {
  /** The clusters' allocations and quarantines, and the old space's reservations. */
  moving: OwnedAllocation[];
  conflicts: { arriving: OwnedAllocation; resident: OwnedAllocation }[];
}

export async function planMove(
  ledger: Ledger,
  movers: readonly ClusterRecord[],
  to: string,
  declaresOnly: (owned: OwnedAllocation) => boolean,
): Promise<MovePlan> {
  const plan: MovePlan = { moving: [], conflicts: [] };
  const isMoving = ({ cluster }: OwnerKey): boolean => cluster === "" || movers.some(({ name }) => name === cluster);
  const clash = (a: OwnedAllocation, b: OwnedAllocation): boolean => {
    if (isSameOwner(a.owner, b.owner) || !overlaps(parseRange(a.allocation.range), parseRange(b.allocation.range)))
      return false;
    // Reservations and withheld addresses only say that somebody else uses an address, so they agree with each other.
    if ([a, b].every(({ allocation }) => allocation.state === "reserved" || allocation.state === "withheld"))
      return false;
    const declarations = [a, b].filter(declaresOnly).length;
    return declarations === 0 || (declarations === 1 && a.allocation.range === b.allocation.range);
  };
  for (const [source, target] of movers[0] ? await spacesMoving(ledger, movers[0].space, to) : []) {
    const moving = (await ledger.allocationsIn(source.name)).filter(({ owner }) => isMoving(owner));
    // An interrupted move may have copied some allocations already, and those do not conflict with their originals.
    const allocations = new Set(moving.map(({ allocation }) => allocation.tenure));
    const residents = (await ledger.allocationsIn(target)).filter(
      ({ allocation }) => !allocations.has(allocation.tenure),
    );
    const occupied = IpSet.of(residents.map(({ allocation }) => parseRange(allocation.range)));
    for (const arriving of moving.filter(({ allocation }) => occupied.overlaps(parseRange(allocation.range))))
      for (const resident of residents) if (clash(arriving, resident)) plan.conflicts.push({ arriving, resident });
    plan.moving.push(...moving.filter(({ allocation }) => allocation.state !== "withheld"));
  }
  return plan;
}
