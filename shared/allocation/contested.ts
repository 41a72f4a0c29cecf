/** Names the owners of an address, for an object that cannot have it or that shares it. */

import { listSome } from "../base/text.ts";
import type { Context, Reason } from "../controller/index.ts";
import { IpSet, parseRange, type Range } from "../ip/index.ts";
import type { KubeObject } from "../kube/index.ts";
import type { OwnedAllocation, OwnerKey } from "../ledger/index.ts";
import {
  type Allocation,
  addressesOf,
  describeOwner,
  gateOf,
  isKept,
  isPoolSpace,
  isSameOwner,
  isWithheld,
  type Owner,
  Refusal,
  type Space,
} from "../ledger/index.ts";
import { findClashes, useOfAllocation } from "./clashes.ts";
import { isNamesake } from "./handover.ts";

function describe({ owner, allocation }: OwnedAllocation): string {
  const name = (isKept(allocation) ? "a reservation for " : "") + describeOwner(owner);
  return allocation.state === "held"
    ? name
    : `${name} (${isWithheld(allocation) ? allocation.note : allocation.state})`;
}

async function describeOwners(context: Context, space: string, range: Range, asker?: OwnerKey): Promise<string> {
  const owners = await allocationsThatCount(context, space, range);
  const isAskers = ({ owner, allocation }: OwnedAllocation): boolean =>
    isKept(allocation) && asker !== undefined && isSameOwner(owner, asker);
  return listSome(owners.filter((each) => !isAskers(each)).map(describe));
}

/**
 * Throws a Refusal unless an owner may begin to use an address that was left to it, and that the ledger has recorded
 * without asking whether it is free. `isCopied` says whether the owner's object has brought an allocation along, as after a move.
 */
export async function requireUsable(
  { ledger }: Context,
  owner: Owner,
  allocation: Allocation,
  isCopied: (allocation: Allocation) => boolean,
): Promise<void> {
  // A ledger that is behind may not know yet that a namesake in another cluster has inherited the address.
  if (!isCopied(allocation)) await owner.change(allocation.space, (draft) => draft.requireImported());
  const [range, own] = [parseRange(allocation.range), await ledger.space(allocation.space)];
  const givesWay = ({ owner: key, allocation: theirs }: OwnedAllocation): boolean =>
    isNamesake(key, owner.key) && (key.cluster === owner.key.cluster || theirs.state !== "held" || isCopied(theirs));
  for (const { reason, addresses, space } of await ledger.obstaclesIn(own)) {
    if (reason !== "held" || !(space === own.name ? own.isContested(range) : addresses.overlaps(range))) continue;
    const holders = await ledger.allocationsTouching(range, space);
    const rivals = holders.filter((each) => !isWithheld(each.allocation) && !givesWay(each)).map(describe);
    if (rivals.length > 0) throw new Refusal("AddressHeld", `${allocation.range} is also held by ${listSome(rivals)}`);
  }
  // A rival that has gone since the first read may have left a cool-down, so the spaces are read again.
  const cooling = addressesOf(await ledger.obstaclesIn(await ledger.space(own.name)), "cooling");
  if (cooling.overlaps(range)) throw new Refusal("AddressHeld", `${allocation.range} is cooling down`);
}

/** An independent pool must also keep clear of what is in its gate. */
async function allocationsThatCount({ ledger }: Context, space: string, range: Range): Promise<OwnedAllocation[]> {
  const spaces = isPoolSpace(space) ? [space, gateOf(space)] : [space];
  if (range.first !== range.last)
    return (await Promise.all(spaces.map((each) => ledger.allocationsTouching(range, each)))).flat();
  return (await ledger.allocationsAt(range)).filter(({ allocation }) => spaces.includes(allocation.space));
}

export interface SpaceReading {
  stored: Space;
  /** The withheld addresses that nobody should hold. A source's are left out, since its sync reports those. */
  usedElsewhere: IpSet;
}

export async function readSpace({ ledger }: Context, name: string): Promise<SpaceReading> {
  const stored = await ledger.space(name);
  const gate = isPoolSpace(name) ? await ledger.space(gateOf(name)) : undefined;
  const blocks = [...stored.blocks, ...(gate?.blocks ?? [])].filter(
    ({ withheld, mayBeHeld }) => withheld && !mayBeHeld,
  );
  return {
    stored,
    usedElsewhere: IpSet.of(blocks.map(({ range }) => parseRange(range))).union(gate?.taken ?? IpSet.empty),
  };
}

/** Says who else has or uses an allocation's address, if anybody does. A caller that has read its space passes that. */
export async function conflictOf(
  context: Context,
  owner: OwnerKey,
  allocation: Allocation,
  reading?: SpaceReading,
): Promise<{ reason: Reason; message: string } | undefined> {
  const { space, range: text, nests, state } = allocation;
  const range = parseRange(text);
  if (nests) return undefined;
  const { stored, usedElsewhere } = reading ?? (await readSpace(context, space));
  if (stored.isContested(range))
    return {
      reason: "Contested",
      message: `${text} has more than one holder: ${await describeOwners(context, space, range)}`,
    };
  if (state !== "held" || !usedElsewhere.overlaps(range)) return undefined;
  const uses = (await allocationsThatCount(context, space, range)).map(useOfAllocation);
  const [user] = findClashes([useOfAllocation({ owner, allocation })], uses)[0]?.others ?? [];
  return (
    user && { reason: "InUseElsewhere", message: `${text} is also used by ${describeOwner(user.owner)} (${user.note})` }
  );
}

/** Writes an Event on the object if somebody else has or uses its address too. */
export async function reportContest(
  context: Context,
  object: KubeObject,
  { key }: Owner,
  allocation: Allocation,
): Promise<void> {
  const conflict = await conflictOf(context, key, allocation);
  if (conflict) await context.event(object, { type: "Warning", ...conflict });
}

export async function namingOwners(
  context: Context,
  { reason, message }: Refusal,
  space: string,
  range: Range,
  asker?: OwnerKey,
): Promise<string> {
  const owners = reason === "AddressHeld" ? await describeOwners(context, space, range, asker) : "";
  return owners ? `${message}, by ${owners}` : message;
}
