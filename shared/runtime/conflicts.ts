/** What a move would bring together: addresses that are in use both in the old space and in the new. */
import { IpSet, overlaps, parseRange } from "../ip/index.ts";
import { type ClusterRecord, isSameOwner, type Ledger, type OwnerKey, type Tenure } from "../ledger/index.ts";
import { spacesMoving } from "./reshape.ts";

export interface MovePlan {
  /** The clusters' allocations and quarantines, and the old space's reservations. */
  moving: Tenure[];
  conflicts: { arriving: Tenure; resident: Tenure }[];
}

export async function planMove(
  ledger: Ledger,
  movers: readonly ClusterRecord[],
  to: string,
  declaresOnly: (tenure: Tenure) => boolean,
): Promise<MovePlan> {
  const plan: MovePlan = { moving: [], conflicts: [] };
  const isMoving = ({ cluster }: OwnerKey): boolean => cluster === "" || movers.some(({ name }) => name === cluster);
  const clash = (a: Tenure, b: Tenure): boolean => {
    if (isSameOwner(a.owner, b.owner) || !overlaps(parseRange(a.holding.range), parseRange(b.holding.range)))
      return false;
    if (a.holding.state === "reserved" && b.holding.state === "reserved") return false;
    const declarations = [a, b].filter(declaresOnly).length;
    return declarations === 0 || (declarations === 1 && a.holding.range === b.holding.range);
  };
  for (const [source, target] of movers[0] ? await spacesMoving(ledger, movers[0].space, to) : []) {
    const moving = (await ledger.tenuresIn(source.name)).filter(({ owner }) => isMoving(owner));
    // Copies that an interrupted move has made are no rivals.
    const tenures = new Set(moving.map(({ holding }) => holding.tenure));
    const residents = (await ledger.tenuresIn(target)).filter(({ holding }) => !tenures.has(holding.tenure));
    const occupied = IpSet.of(residents.map(({ holding }) => parseRange(holding.range)));
    for (const arriving of moving.filter(({ holding }) => occupied.overlaps(parseRange(holding.range))))
      for (const resident of residents) if (clash(arriving, resident)) plan.conflicts.push({ arriving, resident });
    plan.moving.push(...moving);
  }
  return plan;
}
