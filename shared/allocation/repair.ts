/**
 * The ways in which the ledger and a cluster can disagree about one owner, and what is done about each.
 *
 * | The object                       | The ledger                         | Repair                                     |
 * |----------------------------------|------------------------------------|--------------------------------------------|
 * | shows A                          | does not have A                    | adopt A                                    |
 * | shows A                          | has A for another owner            | adopt A as contested; renumber nobody      |
 * | shows A                          | has A for an earlier UID           | hand A over                                |
 * | shows A, and is being deleted    | has A for another UID and id       | keep A held, but not for this UID          |
 * | shows A                          | has A quarantined for a namesake   | hand A over from that cluster              |
 * | shows A                          | has B for this UID                 | adopt A, quarantine B                      |
 * | shows a block                    | has one address of it for this UID | adopt the block in that address's place    |
 * | shows A in space N               | has A in another space             | copy A to N, then release it there         |
 * | shows nothing                    | has A for this UID                 | none here: the function finishes its write |
 * | shows nothing                    | has A for an earlier UID           | quarantine A                               |
 * | is back, with the same UID       | has A quarantined                  | lift the quarantine                        |
 * | is gone                          | has A                              | quarantine A                               |
 * | is gone, but a remnant shows A   | does not have A                    | adopt A into quarantine                    |
 *
 * No row frees an address in the space where it is used. That takes evidence that nothing uses it, which only a
 * finalizer or an operator has.
 */

import type { Context, ObservedAddress } from "../controller/index.ts";
import { checkAllocationId } from "../fleet/behind.ts";
import { movedTo } from "../fleet/copy.ts";
import { contains, formatRange, parseRange } from "../ip/index.ts";
import type { Allocation, Draft, Owner } from "../ledger/index.ts";
import { isWithheld } from "../ledger/index.ts";
import { completeHandover } from "./handover.ts";

/** What the cluster shows of one owner. OwnerKind and Subject explain the fields. */
export interface Observed {
  /** Undefined when the object is gone. */
  uid: string | undefined;
  isTerminating?: boolean;
  addresses: ObservedAddress[];
  single?: boolean;
  usedBy?: Allocation["usedBy"];
  whyGone?: string;
  /** Another controller has served the cluster since the ledger last saw it. */
  wasDetached?: boolean;
  homeOf?(allocation: Allocation): Promise<string | undefined>;
}

export type Repair =
  | { action: "adopt"; space: string; observed: ObservedAddress }
  | { action: "copy"; space: string; observed: ObservedAddress; allocation: Allocation }
  | { action: "absorb"; space: string; allocation: Allocation }
  | { action: "hand-over"; space: string; observed: ObservedAddress; allocation: Allocation }
  | { action: "quarantine"; space: string; allocation: Allocation; note: string; endedWhileDetached?: true }
  | { action: "revive"; space: string; allocation: Allocation };

const VANISHED = "its owner vanished without releasing it";
const ENDED_WHILE_DETACHED = {
  note: 'its owner was deleted while the cluster was detached; "ipledger import --release-ended" frees all such addresses',
  endedWhileDetached: true,
} as const;

export function matches(allocation: Allocation, observed: ObservedAddress): boolean {
  return (
    !isWithheld(allocation) && allocation.space === observed.space && allocation.range === formatRange(observed.range)
  );
}

/** Gives an unconfirmed address the space and size that the ledger has for it, if it has any. */
export function confirmedBy<T extends ObservedAddress>(allocations: readonly Allocation[], observed: T): T {
  const around = observed.isUnconfirmed
    ? allocations.filter(({ range }) => contains(parseRange(range), observed.range))
    : [];
  const known = around.find(({ space }) => space === observed.space) ?? around[0];
  return known ? { ...observed, space: known.space, range: parseRange(known.range) } : observed;
}

/** Whether two allocations of one owner are one allocation, which is on its way from one space to another. */
export function areCopies(a: Allocation, b: Allocation): boolean {
  return (
    !isWithheld(a) &&
    !isWithheld(b) &&
    a.space !== b.space &&
    a.range === b.range &&
    (a.tenure === b.tenure || a.pool === b.pool)
  );
}

/**
 * After a restore, an object that is being deleted may be older or newer than another UID's allocation. If it is older,
 * its successor's machine may be running, so its deletion must not free the address. If it is newer, its own machine may
 * be, so no namesake may have the address yet. The quarantine begins once the object no longer shows it.
 */
export function mayInherit({ tenure }: Allocation, observed: ObservedAddress, isTerminating = false): boolean {
  return !isTerminating || (observed.allocationId === tenure && !observed.isNamesakes);
}

function planRepairs(allocations: readonly Allocation[], seen: Observed): Repair[] {
  const { uid, isTerminating, single, whyGone, wasDetached, addresses } = seen;
  const shown = addresses.map((observed) => confirmedBy(allocations, observed));
  const repairs: Repair[] = [];
  for (const observed of shown.filter((each) => !allocations.some((allocation) => matches(allocation, each)))) {
    const { space, range, pool } = observed;
    const allocation = allocations.find(
      (each) => each.uid === uid && each.state === "held" && each.pool === pool && each.range === formatRange(range),
    );
    repairs.push(allocation ? { action: "copy", space, observed, allocation } : { action: "adopt", space, observed });
  }
  let hasOne = allocations.some((allocation) => allocation.uid === uid && allocation.state === "held");
  for (const allocation of allocations) {
    const { space, state } = allocation;
    const observed = shown.find((each) => matches(allocation, each));
    const superseded =
      single && shown.length > 0 && shown.every(({ range }) => formatRange(range) !== allocation.range);
    const isInside = (each: ObservedAddress): boolean =>
      each.space === space && contains(each.range, parseRange(allocation.range));
    if (superseded && allocation.uid === (uid ?? "") && shown.some(isInside)) {
      repairs.push({ action: "absorb", space, allocation });
    } else if (uid !== undefined && allocation.uid !== uid && observed) {
      if (mayInherit(allocation, observed, isTerminating))
        repairs.push({ action: "hand-over", space, observed, allocation });
      else if (state === "quarantined") repairs.push({ action: "revive", space, allocation });
    } else if (allocation.uid !== uid || superseded) {
      const note = allocation.uid === uid ? "its owner now carries another address" : whyGone;
      const cause = note === undefined && wasDetached ? ENDED_WHILE_DETACHED : { note: note ?? VANISHED };
      if (state === "held") repairs.push({ action: "quarantine", space, allocation, ...cause });
    } else if (state === "quarantined" && (observed || !single || !hasOne)) {
      repairs.push({ action: "revive", space, allocation });
      hasOne = true;
    }
  }
  return repairs;
}

function apply(draft: Draft, repair: Repair, { uid, usedBy }: Observed): Allocation | undefined {
  if (repair.action === "absorb")
    return void draft.release(repair.allocation, "its owner has the whole block around it");
  if (repair.action === "copy") return draft.copy(repair.allocation, repair.observed.nest);
  if (repair.action === "quarantine")
    return draft.amend(repair.allocation, {
      state: "quarantined",
      note: repair.note,
      endedWhileDetached: repair.endedWhileDetached,
    });
  if (repair.action === "revive")
    return draft.amend(repair.allocation, { state: "held", note: undefined, endedWhileDetached: undefined });
  const { pool, nest, range, request, detail } = repair.observed;
  if (repair.action === "adopt") {
    return draft.adopt(
      uid
        ? { uid, pool, nest, usedBy, request, detail }
        : { uid: "", pool, nest, state: "quarantined", note: VANISHED },
      range,
    );
  }
  draft.release(repair.allocation, "handed over to its recreated owner");
  return draft.adopt(
    { uid: uid ?? "", pool, nest, usedBy, request, detail: detail ?? repair.allocation.detail },
    range,
    "handed-over",
  );
}

/** Brings the ledger in line with one owner's object. */
export async function repairOwner(context: Context, owner: Owner, seen: Observed): Promise<Repair[]> {
  const repairs = planRepairs(
    owner.allocations.filter((allocation) => !isWithheld(allocation)),
    seen,
  );
  for (const repair of repairs) {
    if (repair.action === "adopt") await checkAllocationId(context, owner, repair.observed);
    const repaired = await owner.change(repair.space, (draft) => apply(draft, repair, seen));
    if (!repaired) continue;
    const { space, range, state, note } = repaired;
    const fields = { space, address: range };
    if (state === "held")
      context.log.write("info", `recorded ${range}`, { ...fields, outcome: "adopted", reason: "Adopted" });
    else
      context.log.write("warning", `quarantined ${range}: ${note}`, {
        ...fields,
        outcome: "quarantined",
        reason: "Quarantined",
      });
  }
  await finishMoves(owner, seen);
  // Without labels, no selector can choose a quarantined block as its parent.
  for (const allocation of owner.allocations.filter(({ nests, state }) => nests && state === "quarantined"))
    await owner.change(allocation.space, (draft) => draft.relabel(allocation, {}));
  for (const allocation of owner.allocations.filter((each) => !isWithheld(each))) {
    if (repairs.length > 0 || allocation.state === "quarantined") await completeHandover(context, owner, allocation);
  }
  return repairs;
}

async function finishMoves(owner: Owner, { addresses, homeOf }: Observed): Promise<void> {
  for (const allocation of owner.allocations) {
    const copies = owner.allocations.filter((other) => areCopies(allocation, other));
    if (copies.length === 0) continue;
    const home = homeOf
      ? await homeOf(allocation)
      : addresses.find((observed) => copies.some((copy) => matches(copy, observed)))?.space;
    if (home !== undefined && copies.some(({ space }) => space === home))
      await owner.change(allocation.space, (draft) => draft.release(allocation, movedTo(home)));
  }
}
