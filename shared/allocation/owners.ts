/** Connects the objects of a cluster with their owners' documents in the ledger. */

import type {
  Context,
  FunctionDefinition,
  ObservedAddress,
  OwnerKind,
  Reader,
  Ref,
  Subject,
} from "../controller/index.ts";
import { refTo, watchesOf, watchOf } from "../controller/index.ts";
import { isTerminating, type KubeObject } from "../kube/index.ts";
import { type Allocation, memberName, type Owner, type OwnerDocument, type OwnerKey } from "../ledger/index.ts";
import { repairOwner } from "./repair.ts";
import { withhold } from "./withheld.ts";

export interface Loaded<S> {
  subject: S;
  owner: Owner;
  /** The object showed an address that the ledger lacked, and which has now been recorded. */
  adopted: boolean;
}

/**
 * The start of every reconcile of an owner. It writes only the ledger, so it also runs for paused objects.
 *
 * The owner's document is read before the object, and every later commit is conditional on that read. This is the
 * fence. Suppose that this function stalls, and that the object is deleted meanwhile. When the function resumes its
 * commit fails, because the release has changed the owner's document.
 */
export async function loadAndRepair<S extends Subject, C extends Context>(
  kind: OwnerKind<S, C>,
  ref: Ref,
  context: C,
  cluster?: "was detached",
): Promise<Loaded<S>> {
  const owner = await context.owner(ref);
  const subject = await kind.load(ref, context.kube, context, owner);
  if (subject.isForeign) return { subject, owner, adopted: false };
  const { homeOf, hasMany } = kind;
  const repairs = await repairOwner(context, owner, {
    uid: uidOf(subject),
    isTerminating: subject.object && isTerminating(subject.object),
    addresses: kind.addresses(subject, context),
    single: !hasMany,
    usedBy: subject.object && kind.usedBy?.(subject.object),
    whyGone: subject.whyGone,
    wasDetached: cluster !== undefined,
    homeOf: homeOf && ((allocation) => homeOf(allocation, context)),
  });
  return { subject, owner, adopted: repairs.some(({ action }) => action === "adopt") };
}

function uidOf({ object, whyGone }: Subject): string | undefined {
  return whyGone ? undefined : object?.metadata.uid;
}

export function ownerKindOf(definition: FunctionDefinition, config: unknown, kind: string): OwnerKind | undefined {
  return watchOf(kind, watchesOf(definition, config))?.owners;
}

/** Brings the ledger in line with one object of a function. */
export async function repairRef(
  definition: FunctionDefinition,
  ref: Ref,
  context: Context,
  cluster?: "was detached",
): Promise<void> {
  await withhold(definition, ref, context);
  const kind = ownerKindOf(definition, context.config, ref.kind);
  if (kind) await loadAndRepair(kind, ref, context, cluster);
}

export interface InventoryEntry extends ObservedAddress {
  ref: Ref;
  /** Undefined for a remnant. */
  uid: string | undefined;
  isDormant?: boolean;
  isTerminating?: boolean;
}

/** Every address that the cluster shows for a function's objects. */
export async function inventory(
  definition: FunctionDefinition,
  context: Context,
  read: Reader,
): Promise<InventoryEntry[]> {
  const entries: InventoryEntry[] = [];
  for (const { resource, owners: kind } of watchesOf(definition, context.config)) {
    if (!kind) continue;
    for (const ref of (await read.list(resource)).map(refTo)) {
      const subject = await kind.load(ref, read, context);
      const { isForeign, isDormant, object } = subject;
      const uid = uidOf(subject);
      if (isForeign || !object || !uid) continue;
      const about = { ref, uid, isDormant, isTerminating: isTerminating(object) };
      entries.push(...kind.addresses(subject, context).map((address) => ({ ...address, ...about })));
    }
    for (const remnant of (await kind.remnants?.(read, context)) ?? []) entries.push({ ...remnant, uid: undefined });
  }
  return entries;
}

const ownersBy = new WeakMap<Reader, Promise<OwnerDocument[]>>();

/** The ledger's owners of this cluster and function. They are read once for each snapshot of the cluster. */
export function ownersBeside(read: Reader, { ledger, cluster, functionName }: Context): Promise<OwnerDocument[]> {
  const owners = ownersBy.get(read) ?? ledger.ownersInTurn(memberName(cluster.name, functionName));
  ownersBy.set(read, owners);
  return owners;
}

export function refOfOwner({ kind, namespace, name }: OwnerKey): Ref {
  return { kind, namespace: namespace || undefined, name };
}

/**
 * The allocations that this very object may use: not those of an earlier object of its name, and none in quarantine.
 */
export function heldBy(owner: Owner, { metadata }: KubeObject): Allocation[] {
  return owner.allocations.filter(({ uid, state }) => uid === metadata.uid && state === "held");
}
