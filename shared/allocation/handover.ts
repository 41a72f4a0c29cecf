/**
 * Hands a quarantined address over to a namesake of its owner: an object of the same kind, namespace and name, in this
 * cluster or another. That is how an address survives a restore from backup, or `clusterctl move`.
 */

import type { Context } from "../controller/index.ts";
import { formatRange, parseRange, type Range } from "../ip/index.ts";
import type { Allocation, Draft, OwnedAllocation, Owner, OwnerKey } from "../ledger/index.ts";
import { describeOwner, isSameOwner, isWithheld, orRefusal, Refusal } from "../ledger/index.ts";

/** Whether two owners have the same kind, namespace and name, in whichever clusters. */
export function isNamesake(a: OwnerKey, b: OwnerKey): boolean {
  return isSameOwner({ ...a, cluster: b.cluster }, b);
}

/** The allocations of exactly this range, in other clusters, that have this owner's kind, namespace and name. */
async function namesakes(context: Context, key: OwnerKey, space: string, range: Range): Promise<OwnedAllocation[]> {
  return (await context.ledger.allocationsAt(range, space)).filter(
    ({ owner, allocation }) =>
      !isWithheld(allocation) &&
      owner.cluster !== key.cluster &&
      isNamesake(owner, key) &&
      allocation.range === formatRange(range),
  );
}

/** If two namesakes share an address, and it is quarantined for only one of them, this ends that quarantine. */
export async function completeHandover(context: Context, owner: Owner, allocation: Allocation): Promise<void> {
  const range = parseRange(allocation.range);
  if (!allocation.nests && !(await context.ledger.space(allocation.space)).isContested(range)) return;
  for (const namesake of await namesakes(context, owner.key, allocation.space, range)) {
    const other = await context.ledger.owner(namesake.owner, namesake.function);
    const theirs = other.allocations.find(({ tenure }) => tenure === namesake.allocation.tenure);
    if (!theirs || theirs.state === allocation.state) continue;
    const [heir, leaver, left] = allocation.state === "held" ? [owner, other, theirs] : [other, owner, allocation];
    await heir.changeWith(leaver, allocation.space, (heirDraft, leaverDraft) => {
      // The new owner could release the address after we read it, and the old owner's release would then free it. The
      // fence makes this commit fail in that case.
      heirDraft.fence();
      leaverDraft.release(left, `handed over to cluster ${heir.key.cluster}`);
    });
    if (leaver === owner) return;
  }
}

/**
 * Gives an owner the one address that it asks for: a free one, or one in quarantine for its namesake. `assign` makes
 * the allocation, or throws a Refusal. If the address is held, the space notes that somebody is waiting for it.
 */
export async function assignOrInherit(
  context: Context,
  owner: Owner,
  space: string,
  range: Range,
  assign: (draft: Draft, origin: Allocation["origin"]) => Allocation,
): Promise<Allocation> {
  const isWanted = (allocation: Allocation): boolean =>
    allocation.state === "quarantined" && allocation.space === space && allocation.range === formatRange(range);
  const inherit = (mine: Draft, theirs: Draft, left: Allocation): Allocation => {
    theirs.release(left, `handed over to ${describeOwner(owner.key)}`);
    return assign(mine, "handed-over");
  };
  const earlier = owner.allocations.find(isWanted);
  if (earlier) return owner.change(space, (draft) => inherit(draft, draft, earlier));
  for (const namesake of await namesakes(context, owner.key, space, range)) {
    const other = await context.ledger.owner(namesake.owner, namesake.function);
    const left = other.allocations.find(isWanted);
    if (left) return owner.changeWith(other, space, (mine, theirs) => inherit(mine, theirs, left));
  }
  const result = await orRefusal(owner.change(space, (draft) => assign(draft, "assigned")));
  if (!(result instanceof Refusal)) return result;
  if (result.reason === "AddressHeld")
    await context.ledger.editSpace(space, (each, { time }) => each.withAskedFor(range, time.now));
  throw result;
}
