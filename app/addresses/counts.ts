/** How many addresses of a pool or a subnet are in each state. */

import { excludedFrom, usageIn } from "../../shared/allocation/index.ts";
import { countIn } from "../../shared/allocation/usage.ts";
import type { PoolView } from "../../shared/controller/index.ts";
import { contains, IpSet, parseRange } from "../../shared/ip/index.ts";
import type { Ledger, OwnedAllocation, Space } from "../../shared/ledger/index.ts";
import { isWithheld } from "../../shared/ledger/index.ts";

export interface SpaceState {
  space: Space;
  allocations: OwnedAllocation[];
  withheld: IpSet;
  cooling: IpSet;
}

export async function readSpaces(ledger: Ledger, shown: PoolView[]): Promise<Map<string, SpaceState>> {
  const names = [...new Set(shown.map(({ space }) => space))];
  const read = async (name: string): Promise<[string, SpaceState]> => {
    const space = await ledger.space(name);
    return [name, { space, allocations: await ledger.allocationsIn(name), ...(await excludedFrom(space, ledger)) }];
  };
  return new Map(await Promise.all(names.map(read)));
}

/** The default of the alert on a full pool. */
export const NEARLY_FULL_PERCENT = 90;

export const COUNTS = ["size", "used", "free", "cooling", "reserved", "quarantined", "withheld"] as const;

export type Counts = Record<(typeof COUNTS)[number], bigint> & {
  waiting: number;
  usedPercent: number;
  frozen: boolean;
};

export function countsOf(pool: PoolView, state: SpaceState): Counts {
  const { space, allocations, withheld: inUse } = state;
  const { size, free, cooling, usedPercent } = usageIn(pool, space, state);
  const inState = (wanted: string): IpSet =>
    IpSet.of(
      allocationsWithin(pool, allocations).flatMap(({ allocation }) =>
        allocation.state === wanted ? [parseRange(allocation.range)] : [],
      ),
    );
  // An address with two owners is counted once, under the first of held, quarantined and reserved.
  const [held, quarantinedSet] = [inState("held"), inState("quarantined")];
  const touched = (set: IpSet): bigint => size - countIn(pool, pool.addresses.subtract(set));
  const quarantined = touched(held.union(quarantinedSet)) - touched(held);
  const reserved = touched(held.union(quarantinedSet).union(inState("reserved"))) - touched(held) - quarantined;
  // A source's row, or an address that is kept for one object, is withheld too, and has been counted above.
  const counted = space.taken.union(pool.nested ?? IpSet.empty).union(inState("reserved"));
  const withheld = touched(counted.union(inUse)) - touched(counted);
  const counts = {
    size,
    used: size - free - cooling - reserved - quarantined - withheld,
    free,
    cooling,
    reserved,
    quarantined,
    withheld,
  };
  return {
    ...counts,
    waiting: pool.waiting,
    usedPercent,
    frozen: space.frozen !== undefined,
  };
}

/** A prefix does not take up room in itself, and nor do those around it. */
export function allocationsWithin({ addresses }: PoolView, allocations: OwnedAllocation[]): OwnedAllocation[] {
  return allocations.filter(({ allocation }) => {
    const range = parseRange(allocation.range);
    return (
      addresses.overlaps(range) &&
      !(allocation.nests && !isWithheld(allocation) && addresses.ranges.some((own) => contains(range, own)))
    );
  });
}
