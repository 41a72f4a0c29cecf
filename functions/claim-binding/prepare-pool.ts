import {
  forEachRef,
  loadAndRepair,
  RECORDED_ANNOTATION,
  refOfOwner,
  withholdFrom,
} from "../../shared/allocation/index.ts";
import { attempt, InputError } from "../../shared/base/errors.ts";
import { type InUse, isObjectName, type Reader, type Ref, refKey, refTo } from "../../shared/controller/index.ts";
import { copyAllocations, copyReservationsAndCoolDowns } from "../../shared/fleet/copy.ts";
import { type IpSet, parseRange } from "../../shared/ip/index.ts";
import { ensureMetadata, type KubeObject, Outdated } from "../../shared/kube/index.ts";
import type { Allocation } from "../../shared/ledger/index.ts";
import { gateOf, isKept, memberName, presentMembers } from "../../shared/ledger/index.ts";
import type { ClaimContext } from "./config.ts";
import { ADDRESS_OWNERS, claimOf, claimOwners } from "./load.ts";
import { NETWORK_CLAIM_OWNERS } from "./network-claim/load.ts";
import { grantsFrom, NETWORK_CLAIM } from "./network-claim/objects.ts";
import { apiOf, isClaim, ownerRefOf } from "./objects.ts";
import { METAL3_KIND, type PoolKind } from "./pool-kinds.ts";
import { usesOfPool } from "./pool-uses.ts";
import { isRecordedIn, namesItsSpace, ownSpaceOf, type Pool, spaceOf } from "./pools.ts";
import { addressesOf, claimsOf, networkClaimsOf } from "./users.ts";

/**
 * Before a pool issues anything it gets its finalizer, and its existing addresses are recorded in its space. The
 * cluster's import does not cover a pool whose kind was enabled, or whose space was changed, afterwards.
 */
export async function preparePool(
  kind: PoolKind,
  { object, name, space }: Pick<Pool, "object" | "name" | "space">,
  context: ClaimContext,
): Promise<void> {
  if (isRecordedIn(object, space) && object.metadata.finalizers.includes(kind.finalizers.pool)) return;
  await context.shared(`${name} ${space}`, async () => {
    const fresh = await context.kube.get(kind.resource, object.metadata);
    if (!fresh || spaceOf(fresh, context) !== space) throw new Outdated(`${name} has changed its space, or gone`);
    // A malformed pool issues nothing. It moves only once it says which space and which addresses it means.
    const offer = attempt(kind.offer.bind(kind, fresh));
    const addresses = namesItsSpace(fresh, context) && !(offer instanceof InputError) ? offer.addresses : undefined;
    const isRecorded = isRecordedIn(fresh, space);
    const moved = addresses && !isRecorded ? await bringAlong(fresh, space, addresses, context) : [];
    if (!isRecorded) await forEachRef(context, await ownersIn(refTo(fresh), context), repair);
    // in-use lets go of a Metal3 pool's gateways and pre-allocations when it sees the annotation.
    if (kind === METAL3_KIND) await withholdUses(kind, refTo(fresh), context);
    await ensureMetadata(context.kube, kind.resource, fresh, {
      add: kind.finalizers.pool,
      annotations: addresses && { [RECORDED_ANNOTATION]: space },
    });
    // Now that the pool is recorded in its new space, each of these gives up its address in the old one.
    await forEachRef(context, moved, repair);
  });
}

function withholdUses(kind: PoolKind, ref: Ref, context: ClaimContext): Promise<void> {
  const uses = async (read: Reader): Promise<InUse[]> => {
    const pool = await read.get(kind.resource, ref);
    return pool ? usesOfPool(kind, pool, context) : [];
  };
  return withholdFrom(uses, ref, context);
}

async function ownersIn(pool: Ref, context: ClaimContext): Promise<Ref[]> {
  const networkClaims = (await networkClaimsOf(pool, context.kube)).filter((each) => grantsFrom(pool, each).length > 0);
  return [...(await addressesOf(pool, context)).map(ownerRefOf), ...networkClaims.map(refTo)];
}

async function repair(ref: Ref, context: ClaimContext): Promise<unknown> {
  if (ref.kind === NETWORK_CLAIM.kind) return loadAndRepair(NETWORK_CLAIM_OWNERS, ref, context);
  const claim = isClaim(ref) ? ref : await claimOf(ref, context.kube);
  return claim ? loadAndRepair(claimOwners(apiOf(claim)), claim, context) : loadAndRepair(ADDRESS_OWNERS, ref, context);
}

/**
 * Copies a pool's allocations and quarantines into its space from any other, with the reservations and cool-downs that
 * lie in it. Returns the owners that now have an address in two spaces.
 */
async function bringAlong(pool: KubeObject, space: string, addresses: IpSet, context: ClaimContext): Promise<Ref[]> {
  const { cluster, ledger } = context;
  const [name, recordedIn] = [refKey(refTo(pool)), pool.metadata.annotations[RECORDED_ANNOTATION]];
  const ownSpace = ownSpaceOf(refTo(pool), context);
  const mayHaveMoved = recordedIn !== undefined || cluster.allowedSpaces.length > 0 || space === ownSpace;
  if (!mayHaveMoved && (await ledger.space(ownSpace)).revision === 0) return [];
  const moved = new Map<string, Ref>();
  const sources = new Set(recordedIn === undefined ? [] : [recordedIn]);
  const isThePools = (allocation: Allocation): boolean =>
    isKept(allocation)
      ? addresses.overlaps(parseRange(allocation.range)) && allocation.space !== gateOf(space)
      : allocation.pool === name;
  const copy = async (ref: Ref): Promise<void> => {
    const owner = await context.owner(ref);
    const elsewhere = owner.allocations.filter((allocation) => isThePools(allocation) && allocation.space !== space);
    await copyAllocations(owner, elsewhere, space);
    for (const allocation of elsewhere) sources.add(allocation.space);
    if (elsewhere.length > 0) moved.set(refKey(ref), ref);
  };
  // A reconcile that read the pool before its space changed may be about to allocate in the old one. Every claim is
  // fenced, so such a commit either fails, or has landed and is copied.
  const claims = [...(await claimsOf(refTo(pool), context)), ...(await networkClaimsOf(refTo(pool), context.kube))].map(
    refTo,
  );
  await forEachRef(context, claims, copy);
  const member = memberName(cluster.name, context.functionName);
  const fenced = new Set(claims.map(refKey));
  const others = (await ledger.ownersOf(member))
    .filter(({ holdings }) => holdings.some(isThePools))
    .map(({ key }) => refOfOwner(key))
    .filter((ref) => !fenced.has(refKey(ref)));
  await forEachRef(context, others, copy);
  // An independent pool has relied on the reservations and cool-downs of its cluster's space, without copies of its
  // own.
  if (sources.has(ownSpace)) sources.add(cluster.space);
  for (const source of sources) {
    // A user can write any text into the annotation, so only a space of which this function is a member is copied from.
    // If the cluster has left the space, `cluster move` has made the copies already.
    const isOwn =
      source === ownSpace || (isObjectName(source) && presentMembers(await ledger.space(source)).includes(member));
    // An independent pool heeds the reservations and cool-downs of its gate, so it needs no copies of those.
    if (isOwn && source !== gateOf(space)) await copyReservationsAndCoolDowns(ledger, source, space, addresses);
  }
  return [...moved.values()];
}
