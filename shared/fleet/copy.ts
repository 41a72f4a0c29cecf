/**
 * Moves addresses from one space to another, for a cluster or a pool that changes its space. An allocation is copied
 * first, and released in its old space afterwards, so wherever this is cut short the address is taken in at least one
 * of them.
 */

import { forEachInParallel, withRestarts } from "../controller/restart.ts";
import { formatRange, IpSet, parseRange } from "../ip/index.ts";
import {
  type Allocation,
  isWithheld,
  type Ledger,
  OWNERS_AT_ONCE,
  type Owner,
  reservationKey,
  type Space,
} from "../ledger/index.ts";
import { copySource } from "./sources.ts";

function hasCopyIn(space: string, allocation: Allocation, allocations: readonly Allocation[]): boolean {
  return allocations.some(
    (each) => each.space === space && each.range === allocation.range && isWithheld(each) === isWithheld(allocation),
  );
}

/**
 * Copies allocations into space `to`. It changes the owner's document even with none to copy, which fences that owner.
 */
export function copyAllocations(
  owner: Owner,
  allocations: readonly Allocation[],
  to: string,
  from?: Space,
): Promise<void> {
  return owner.change(to, (draft) => {
    draft.fence();
    for (const allocation of allocations)
      if (!hasCopyIn(to, allocation, draft.allocations))
        draft.copy(allocation, from?.blockOf(owner.key, allocation.range)?.labels);
  });
}

export function movedTo(space: string): string {
  return `moved to space ${space}`;
}

/** Copies a space's reservations, sources and cool-downs, or those that touch `within`. The originals stay. */
export async function copyReservationsAndCoolDowns(
  ledger: Ledger,
  from: string,
  to: string,
  within?: IpSet,
): Promise<void> {
  const { clock } = ledger;
  const reservationsIn = async (space: string): Promise<Allocation[]> =>
    (await ledger.allocationsIn(space)).flatMap(({ allocation }) =>
      allocation.state === "reserved" && !isWithheld(allocation) ? [allocation] : [],
    );
  const reserved = IpSet.of((await reservationsIn(to)).map(({ range }) => parseRange(range)));
  // Two reservations of one address agree with each other, so only the part that the target lacks is copied.
  const missing = (await reservationsIn(from)).flatMap(({ range, note }) =>
    within?.overlaps(parseRange(range)) === false
      ? []
      : [...IpSet.of([parseRange(range)]).outside(reserved)].map((part) => ({ part, note })),
  );
  await forEachInParallel(missing, OWNERS_AT_ONCE, ({ part, note }) =>
    withRestarts(clock, async () => {
      const owner = await ledger.owner(reservationKey(to, formatRange(part)), "");
      if (owner.allocations.length > 0) return;
      await owner.change(to, (draft) => draft.adopt({ uid: "", pool: "", state: "reserved", note }, part, "assigned"));
    }),
  );

  const origin = await ledger.space(from);
  for (const name of origin.sources.keys()) await copySource(ledger, name, from, to, within);
  const coolDowns = origin.coolDowns
    .map((each) => ({ ...each, addresses: within ? each.addresses.intersect(within) : each.addresses }))
    .filter(({ addresses }) => !addresses.isEmpty);
  if (coolDowns.length > 0)
    await ledger.editSpace(to, (space) => space.with({ coolDowns: [...space.coolDowns, ...coolDowns] }));
}
