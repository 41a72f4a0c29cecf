/**
 * Carries addresses from one space to another, for a cluster or a pool that changes its space. A holding is copied first
 * and released in its old space afterwards, so wherever this is cut short the address is taken in at least one of them.
 */
import { formatRange, IpSet, parseRange } from "../ip/index.ts";
import { type Holding, type Ledger, type Owner, reservationKey, type Space } from "../ledger/index.ts";
import { forEachInParallel, withRestarts } from "./restart.ts";

/** One full batch of the ledger's, so that the owners share commits. */
export const OWNERS_AT_ONCE = 200;

export function hasCopyIn(space: string, holding: Holding, holdings: readonly Holding[]): boolean {
  return holdings.some((each) => each.space === space && each.range === holding.range);
}

/** Copies holdings into space `to`. It changes the owner's document even with none to copy, which fences that owner. */
export function copyHoldings(owner: Owner, holdings: readonly Holding[], to: string, from?: Space): Promise<void> {
  return owner.change(to, (draft) => {
    draft.fence();
    for (const holding of holdings)
      if (!hasCopyIn(to, holding, draft.holdings)) draft.copy(holding, from?.blockOf(owner.key, holding.range)?.labels);
  });
}

export function movedTo(space: string): string {
  return `moved to space ${space}`;
}

/** Copies a space's reservations and cool-downs, or those that touch `within`. The originals stay. */
export async function copyWithheld(ledger: Ledger, from: string, to: string, within?: IpSet): Promise<void> {
  const { clock } = ledger;
  const reservationsIn = async (space: string): Promise<Holding[]> =>
    (await ledger.tenuresIn(space)).flatMap(({ holding }) => (holding.state === "reserved" ? [holding] : []));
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
      if (owner.holdings.length > 0) return;
      await owner.change(to, (draft) => draft.adopt({ uid: "", pool: "", state: "reserved", note }, part, "assigned"));
    }),
  );

  const coolDowns = (await ledger.space(from)).coolDowns
    .runningAt(clock.now())
    .map(({ until, addresses }) => ({ until, addresses: within ? addresses.intersect(within) : addresses }))
    .filter(({ addresses }) => !addresses.isEmpty);
  if (coolDowns.length > 0) await ledger.editSpace(to, (space) => space.withCoolDowns(coolDowns));
}
