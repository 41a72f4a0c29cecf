/**
 * Withholds the addresses that a cluster shows to be in use, but that ipledger did not issue: another provider's, a
 * Node's, or a gateway. No pool of the space offers one. That ends, with no quarantine, once a fresh read no longer
 * shows it.
 */

import { isDeepStrictEqual } from "node:util";
import { isRecent } from "../base/clock.ts";
import { inChunks } from "../base/lists.ts";
import type { Context, Finding, FunctionDefinition, InUse, Reader, Ref } from "../controller/index.ts";
import {
  distinctRefs,
  forEachInParallel,
  ROLES_OF_USERS,
  refKey,
  refTo,
  snapshotOf,
  watchesOf,
  watchOf,
} from "../controller/index.ts";
import { formatRange, parseRange } from "../ip/index.ts";
import type { Allocation, ClusterShape, Owner } from "../ledger/index.ts";
import { type Draft, gateOf, isKept, isWithheld, OWNERS_AT_ONCE } from "../ledger/index.ts";
import { factsOf } from "./clashes.ts";

/** A kubelet whose Node was deleted registers again when it restarts, and a machine reboots well within this time. */
const MACHINE_COOL_DOWN_MS = 10 * 60_000;
/** Fewer objects are read one by one, since the list of their kind may have thousands. */
const FEWEST_WORTH_A_LIST = 20;

/** Stands for a function's config, as the owner of the addresses that the config names. */
export function configRefOf({ name }: FunctionDefinition): Ref {
  return { kind: "Config", name };
}

/** Nothing says which of a cluster's networks an address is on, so it is withheld in all of the cluster's spaces. */
export function inEverySpace({ space, allowedSpaces }: ClusterShape, inUse: Omit<InUse, "space">): InUse[] {
  return [...new Set([space, ...allowedSpaces])].map((each) => ({ ...inUse, space: each }));
}

type Source = (read: Reader) => Promise<InUse[]>;

/** Undefined if no object of this kind has addresses to withhold. */
export function sourceOf(definition: FunctionDefinition, ref: Ref, context: Context): Source | undefined {
  if (refKey(ref) === refKey(configRefOf(definition))) return async () => definition.inUse?.(context) ?? [];
  const { resource, inUse } = watchOf(ref.kind, watchesOf(definition, context.config)) ?? {};
  if (!resource || !inUse) return undefined;
  return async (read) => {
    const object = await read.getIfServed(resource, ref);
    return object ? inUse(object, context, read) : [];
  };
}

export async function allInUse(
  definition: FunctionDefinition,
  context: Context,
  read: Reader,
): Promise<(InUse & { ref: Ref })[]> {
  const found = (definition.inUse?.(context) ?? []).map((each) => ({ ...each, ref: configRefOf(definition) }));
  for (const { resource, inUse } of watchesOf(definition, context.config)) {
    for (const object of inUse ? await read.list(resource) : [])
      found.push(...((await inUse?.(object, context, read)) ?? []).map((each) => ({ ...each, ref: refTo(object) })));
  }
  return found;
}

function isRecordOf(allocation: Allocation, { space, range }: InUse): boolean {
  return isWithheld(allocation) && allocation.space === space && allocation.range === formatRange(range);
}

export function isUpToDateIn(allocations: readonly Allocation[], inUse: InUse): boolean {
  return allocations.some((each) => isRecordOf(each, inUse) && isDeepStrictEqual(each.detail, factsOf(inUse)));
}

/** An address that is withheld already stays so without a gap, and only what is said of it changes. */
function record(draft: Draft, inUse: InUse): void {
  const [{ range, note, role }, facts] = [inUse, factsOf(inUse)];
  const known = draft.allocations.find((each) => isRecordOf(each, inUse));
  const mayBeHeld = ROLES_OF_USERS.some((each) => each === role) || undefined;
  if (known) draft.relabel(draft.amend(known, { note, mayBeHeld, detail: facts }), facts);
  else draft.exclude({ state: "withheld", note, mayBeHeld, detail: facts }, range);
}

/**
 * A machine may outlive its Node or Machine. But if its address is a claim's, the release of that claim tells when the
 * machine is gone, so a rolling upgrade need not wait. Owners are read before history, so a release meanwhile is in one.
 */
async function coolDownOf({ detail, range, space }: Allocation, { ledger }: Context): Promise<number> {
  if (detail?.role !== "node" && detail?.role !== "machine") return 0;
  const isClaimed = (each: Allocation): boolean =>
    gateOf(each.space) === space && (each.state === "held" || isKept(each));
  if ((await ledger.allocationsAt(parseRange(range))).some(({ allocation }) => isClaimed(allocation))) return 0;
  const wasClaimed = (await ledger.historyOf(parseRange(range))).some(
    ({ holding, until }) =>
      holding.state === "held" && isClaimed(holding) && isRecent(Date.parse(until), ledger.now(), MACHINE_COOL_DOWN_MS),
  );
  return wasClaimed ? 0 : MACHINE_COOL_DOWN_MS;
}

/**
 * Makes the ledger withhold exactly what one object shows. It reads again after every change, because a reconcile that
 * stalled may just have freed an address which the object has got back.
 */
export async function withhold(definition: FunctionDefinition, ref: Ref, context: Context): Promise<void> {
  const source = sourceOf(definition, ref, context);
  if (source) await withholdFrom(source, ref, context);
}

export async function withholdFrom(source: Source, ref: Ref, context: Context): Promise<void> {
  for (;;) {
    const owner = await context.owner(ref);
    if (!(await follow(owner, await source(context.kube), context))) return;
  }
}

/**
 * The same as `withhold` for many objects, with a list of their kinds in place of a read of each. Returns the findings that
 * are left to each object's own reconcile, which also reports whatever has failed here.
 */
export async function withholdListed(
  definition: FunctionDefinition,
  context: Context,
  findings: readonly Finding[],
): Promise<Finding[]> {
  const isMeant = ({ reason }: Finding): boolean => reason === "NotWithheld";
  let refs = distinctRefs(findings.filter(isMeant).flatMap(({ ref }) => ref ?? []));
  const settled = new Set<string>();
  while (refs.length >= FEWEST_WORTH_A_LIST && context.clock.monotonic() < context.deadline) {
    const owners: (readonly [Ref, Owner])[] = [];
    for (const some of inChunks(refs, OWNERS_AT_ONCE))
      owners.push(...(await Promise.all(some.map(async (ref) => [ref, await context.owner(ref)] as const))));
    const read = snapshotOf(context.kube);
    refs = [];
    await forEachInParallel(owners, OWNERS_AT_ONCE, async ([ref, owner]) => {
      const source = context.clock.monotonic() < context.deadline && sourceOf(definition, ref, context);
      if (source && (await follow(owner, await source(read), context))) refs.push(ref);
      else if (source) settled.add(refKey(ref));
    }).catch(() => {});
  }
  return findings.filter((each) => !(isMeant(each) && each.ref && settled.has(refKey(each.ref))));
}

/** `shown` must have been read after `owner`. Returns whether anything was changed. */
async function follow(owner: Owner, shown: readonly InUse[], context: Context): Promise<boolean> {
  const added = shown.filter((each) => !isUpToDateIn(owner.allocations, each));
  const gone = owner.allocations.filter((each) => isWithheld(each) && !shown.some((inUse) => isRecordOf(each, inUse)));
  for (const space of new Set(added.map((each) => each.space))) {
    await owner.change(space, (draft) => {
      for (const inUse of added.filter((each) => each.space === space)) record(draft, inUse);
    });
  }
  // An object that shows other addresses now says that its machine has given these up.
  const coolDowns = shown.length > 0 ? [] : await Promise.all(gone.map((each) => coolDownOf(each, context)));
  await owner.changeEach(gone, (draft, each) =>
    draft.release(each, "it is no longer in use", coolDowns[gone.indexOf(each)]),
  );
  return added.length + gone.length > 0;
}
