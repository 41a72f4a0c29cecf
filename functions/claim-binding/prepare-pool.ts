import { ifValid } from "../../shared/base/errors.ts";
import type { IpSet } from "../../shared/ip/index.ts";
import { ensureMetadata, type KubeObject, Outdated, type Resource } from "../../shared/kube/index.ts";
import { memberName, presentMembers } from "../../shared/ledger/index.ts";
import {
  copyHoldings,
  copyWithheld,
  isObjectName,
  type Ref,
  recordAll,
  refKey,
  refOfOwner,
  refTo,
} from "../../shared/runtime/index.ts";
import { type ClaimContext, kindOf } from "./config.ts";
import { ADDRESS, asAddress, asClaim, CLAIM, type Claim, type IpAddress, ownerRefOf } from "./objects.ts";
import type { PoolKind } from "./pool-kinds.ts";
import { namesItsSpace, type Pool, poolRefOf, RECORDED_ANNOTATION, spaceOf } from "./pools.ts";
import { record } from "./survey.ts";

/** The claims or IPAddresses that refer to this very pool. */
export async function usersOf<T extends Claim | IpAddress>(
  pool: Ref,
  resource: Resource,
  read: (object: KubeObject) => T | undefined,
  { kube, config }: ClaimContext,
): Promise<T[]> {
  return (await kube.list(resource, { namespace: pool.namespace })).flatMap((object) => {
    const user = read(object);
    const kind = user && kindOf(config, user.spec.poolRef);
    return kind && refKey(poolRefOf(kind, user)) === refKey(pool) ? [user] : [];
  });
}

export function addressesOf(pool: KubeObject, context: ClaimContext): Promise<IpAddress[]> {
  return usersOf(refTo(pool), ADDRESS, asAddress, context);
}

/**
 * Before a pool issues anything it gets its finalizer, and its existing addresses are recorded in its space. The
 * cluster's import does not cover a pool whose kind was enabled, or whose space was changed, afterwards.
 */
export async function preparePool(
  kind: PoolKind,
  { object, name, space }: Pick<Pool, "object" | "name" | "space">,
  context: ClaimContext,
): Promise<void> {
  const isRecorded = ({ metadata }: KubeObject): boolean => metadata.annotations[RECORDED_ANNOTATION] === space;
  if (isRecorded(object) && object.metadata.finalizers.includes(kind.finalizers.pool)) return;
  await context.shared(`${name} ${space}`, async () => {
    const fresh = await context.kube.get(kind.resource, object.metadata);
    if (!fresh || spaceOf(fresh, context.cluster) !== space)
      throw new Outdated(`${name} has changed its space, or gone`);
    // A malformed pool issues nothing. It moves only once it says which space and which addresses it means.
    const addresses = namesItsSpace(fresh, context.cluster) ? ifValid(() => kind.offer(fresh).addresses) : undefined;
    const moved = addresses && !isRecorded(fresh) ? await bringAlong(fresh, space, addresses, context) : [];
    if (!isRecorded(fresh)) await recordAll(record, context, (await addressesOf(fresh, context)).map(ownerRefOf));
    await ensureMetadata(context.kube, kind.resource, fresh, {
      add: kind.finalizers.pool,
      annotations: addresses && { [RECORDED_ANNOTATION]: space },
    });
    // Now that the pool is recorded in its new space, each of these gives up its address in the old one.
    await recordAll(record, context, moved);
  });
}

/**
 * Copies a pool's allocations and quarantines into its space from any other, with the reservations and cool-downs that
 * lie in it. Returns the owners that now have an address in two spaces.
 */
async function bringAlong(pool: KubeObject, space: string, addresses: IpSet, context: ClaimContext): Promise<Ref[]> {
  const { cluster, ledger } = context;
  const [name, recordedIn] = [refKey(refTo(pool)), pool.metadata.annotations[RECORDED_ANNOTATION]];
  if (recordedIn === undefined && cluster.allowedSpaces.length === 0) return [];
  const moved = new Map<string, Ref>();
  const sources = new Set(recordedIn === undefined ? [] : [recordedIn]);
  const copy = async (ref: Ref): Promise<void> => {
    const owner = await context.owner(ref);
    const elsewhere = owner.holdings.filter((holding) => holding.pool === name && holding.space !== space);
    await copyHoldings(owner, elsewhere, space);
    for (const holding of elsewhere) sources.add(holding.space);
    if (elsewhere.length > 0) moved.set(refKey(ref), ref);
  };
  // A pass that read the pool before its space changed may be about to allocate in the old one. Every claim is fenced, so
  // such a commit either fails, or has landed and is copied.
  const claims = (await usersOf(refTo(pool), CLAIM, asClaim, context)).map(refTo);
  await recordAll(copy, context, claims);
  const member = memberName(cluster.name, context.functionName);
  const fenced = new Set(claims.map(refKey));
  const others = (await ledger.ownersOf(member))
    .filter(({ holdings }) => holdings.some((holding) => holding.pool === name))
    .map(({ key }) => refOfOwner(key))
    .filter((ref) => !fenced.has(refKey(ref)));
  await recordAll(copy, context, others);
  for (const source of sources) {
    // The annotation may name any text. And a space that the cluster has left was copied by `cluster move`.
    const isOwn = isObjectName(source) && presentMembers(await ledger.space(source)).includes(member);
    if (isOwn) await copyWithheld(ledger, source, space, addresses);
  }
  return [...moved.values()];
}
