/** Reads a claim with its pool and its IPAddress, and says which address they show. */

import { ALLOCATION_ID_ANNOTATION, heldBy, type Target } from "../../shared/allocation/index.ts";
import { ifValid } from "../../shared/base/errors.ts";
import type { ObservedAddress, OwnerKind, Reader, Ref, Remnant, Subject } from "../../shared/controller/index.ts";
import { isObjectName, refKey, refTo } from "../../shared/controller/index.ts";
import { formatRange, parseAddress, parseRange, type Range, single } from "../../shared/ip/index.ts";
import {
  isTerminating,
  KubeError,
  type KubeObject,
  Outdated,
  oldestFirst,
  refKindOf,
} from "../../shared/kube/index.ts";
import type { Allocation, Owner } from "../../shared/ledger/index.ts";
import { isWithheld } from "../../shared/ledger/index.ts";
import { type ClaimConfig, type ClaimContext, kindOf, servedKinds } from "./config.ts";
import { isOfMetal3 } from "./metal3/objects.ts";
import type { Claim, ClaimApi, IpAddress } from "./objects.ts";
import {
  ADDRESS_ANNOTATION,
  apiOf,
  asAddress,
  asClaim,
  claimRefOf,
  consumerOf,
  isBound,
  isClaim,
  isLeftTo,
  isMovedAway,
  isOwnedBy,
  ownerRefOf,
  samePool,
} from "./objects.ts";
import { finalizerOf, type PoolKind } from "./pool-kinds.ts";
import {
  isPlausible,
  isRecordedIn,
  namesItsSpace,
  type PoolUser,
  placeOf,
  poolRefOf,
  rangeOf,
  spaceOf,
} from "./pools.ts";

/** A claim on a pool of ours, or what is left where there is none. */
export type ClaimSubject = Subject & {
  pool: KubeObject | undefined;
  /** Set when the pool exists but the API server cannot return it, as after its conversion webhook has gone. */
  poolError?: string;
  /** The claim's IPAddress or, with no claim, the one that it left. */
  address: IpAddress | undefined;
  /**
   * An IPAddress that a stalled or crashed reconcile left after the release. Another owner may have its address now.
   */
  stale?: IpAddress;
  /** An IPAddress that has the name that the claim needs, but another pool or claim, or an unreadable address. */
  obstacle?: KubeObject;
  /** A claim that names no pool of ours. */
  foreign?: Claim;
  /** The ledger has an address for the claim. */
  isHeld?: boolean;
} & ({ object: Claim; kind: PoolKind } | { object: undefined; kind: PoolKind | undefined });

/** `prepare` adds the claim's Cluster, which it has read to see whether that is paused, and `apply` adds the IPAddress's name. */
export type ClaimTarget = { cluster?: KubeObject; addressName?: string } & Target<ClaimSubject>;

async function loadClaim(ref: Ref, read: Reader, context: ClaimContext, owner?: Owner): Promise<ClaimSubject> {
  const found =
    (owner && (await fromCopy(ref, read, context.config, owner))) ?? (await readObjects(ref, read, context.config));
  if (!owner) return found;
  const { object: claim, address, foreign } = found;
  // The IPAddress is read after the claim. If the claim was replaced in between, this is its successor's IPAddress,
  // which must be neither deleted nor given back to the claim that has gone.
  if (claim && address && !isOwnedBy(address, claim)) {
    const current = await read.get(apiOf(ref).claim, ref);
    if (current?.metadata.uid !== claim.metadata.uid) throw new Outdated(`${refKey(ref)} has been replaced, or gone`);
  }
  const isHeld = claim !== undefined && heldBy(owner, claim).length > 0;
  // The claim exists, but its pool kind has been taken out of the config.
  const isForeign = owner.allocations.some(({ uid }) => uid === foreign?.metadata.uid);
  const isLeft = (await isStale({ ...found, isHeld }, owner, context)) || (await isStaleObstacle(found, context));
  const left = isLeft && { stale: address ?? asAddress(found.obstacle), address: undefined, obstacle: undefined };
  return { ...found, isHeld, isForeign, ...left };
}

/**
 * Saves the read of a new claim that has nothing yet. Nothing is then repaired, so the first write is that of its finalizer.
 * That write follows the read of the claim's ledger document and fails unless the copy is current, which is all that the fence needs.
 */
async function fromCopy(ref: Ref, read: Reader, config: ClaimConfig, owner: Owner): Promise<ClaimSubject | undefined> {
  const claim = isClaim(ref) && owner.allocations.length === 0 ? asClaim(ref.copy) : undefined;
  const kind = claim && kindOf(config, claim.spec.poolRef);
  if (!kind || isBound(claim) || isTerminating(claim) || claim.metadata.finalizers.includes(finalizerOf(kind, claim)))
    return undefined;
  const found = await readObjects(ref, read, config, claim);
  return found.address || found.obstacle ? undefined : found;
}

async function readObjects(ref: Ref, read: Reader, config: ClaimConfig, copy?: Claim): Promise<ClaimSubject> {
  const parsed = copy ?? (await readClaim(ref, read));
  const claimKind = parsed && kindOf(config, parsed.spec.poolRef);
  const claim = claimKind && parsed;
  const name = await addressNameOf(ref, claim, read, config);
  const [addressObject, claimPool] = await Promise.all([
    name === undefined ? undefined : read.get(apiOf(ref).address, { namespace: ref.namespace, name }),
    poolOf(claim, read, config),
  ]);
  const candidate = asAddress(addressObject);
  const kind = claimKind ?? (candidate && kindOf(config, candidate.spec.poolRef));
  const fits = candidate && kind && rangeOf(kind, candidate) && (!isClaim(ref) || belongsTo(candidate, ref, claim));
  const address = fits ? candidate : undefined;
  if (!claim) return { object: undefined, kind, address, ...(await poolOf(address, read, config)), foreign: parsed };
  const whyGone = isMovedAway(claim) ? "its claim was deleted by clusterctl move" : undefined;
  return {
    object: claim,
    kind: claimKind,
    address,
    ...claimPool,
    obstacle: fits ? undefined : addressObject,
    whyGone,
  };
}

async function readClaim(ref: Ref, read: Reader): Promise<Claim | undefined> {
  return isClaim(ref) ? asClaim(await read.get(apiOf(ref).claim, ref)) : undefined;
}

/**
 * The name of the IPAddress that goes with a reference. That of a Metal3 pool can only be found in a list, until the
 * claim's status names it. The status is missing after a crash, a restore or `clusterctl move`.
 */
async function addressNameOf(
  ref: Ref,
  claim: Claim | undefined,
  read: Reader,
  config: ClaimConfig,
): Promise<string | undefined> {
  if (claim && isObjectName(claim.status.addressRef.name)) return claim.status.addressRef.name;
  if (!isClaim(ref) || !(claim ? isOfMetal3(claim) : config.metal3)) return ref.name;
  const its = (await read.list(apiOf(ref).address, { namespace: ref.namespace })).filter((object) => {
    const address = asAddress(object);
    return address && isOfMetal3(address) && belongsTo(address, ref, claim);
  });
  return its.sort(oldestFirst)[0]?.metadata.name ?? (claim ? undefined : ref.name);
}

export async function poolOf(
  user: PoolUser | undefined,
  read: Reader,
  config: ClaimConfig,
): Promise<Pick<ClaimSubject, "pool" | "poolError">> {
  const kind = user && isObjectName(user.spec.poolRef.name) ? kindOf(config, user.spec.poolRef) : undefined;
  try {
    return { pool: user && kind && (await read.getIfServed(kind.resource, poolRefOf(kind, user))) };
  } catch (error) {
    // The claim's address must be recorded all the same, or its import would hold up the whole space.
    if (error instanceof KubeError && error.code === 500) return { pool: undefined, poolError: error.message };
    throw error;
  }
}

export function belongsTo({ spec }: IpAddress, ref: Ref, claim: Claim | undefined): boolean {
  return spec.claimRef.name === ref.name && (!claim || samePool(spec.poolRef, claim.spec.poolRef));
}

async function isStale(
  { kind, object: claim, address, isHeld }: ClaimSubject,
  owner: Owner,
  { ledger }: ClaimContext,
): Promise<boolean> {
  const id = address?.metadata.annotations[ALLOCATION_ID_ANNOTATION];
  const range = kind && address && rangeOf(kind, address);
  if (
    !id ||
    !range ||
    owner.allocations.some((allocation) => !isWithheld(allocation) && allocation.range === formatRange(range))
  )
    return false;
  // A restored etcd brings back bound claims whose allocations have since ended. Their machines may be back too.
  const isInUse = claim && isBound(claim) && !isTerminating(claim) && !isHeld;
  return !isInUse && ledger.hasEnded(id);
}

/** A stalled reconcile of an earlier claim of this name, which asked another pool, has left the IPAddress. */
async function isStaleObstacle({ object: claim, obstacle }: ClaimSubject, context: ClaimContext): Promise<boolean> {
  const address = claim && !isBound(claim) ? asAddress(obstacle) : undefined;
  const id = address?.metadata.annotations[ALLOCATION_ID_ANNOTATION];
  const isOurs =
    address?.spec.claimRef.name === claim?.metadata.name && address && kindOf(context.config, address.spec.poolRef);
  return Boolean(id && isOurs && (await context.ledger.hasEnded(id)));
}

function observedOn(subject: ClaimSubject, context: ClaimContext): ObservedAddress[] {
  const { kind, object: claim, address, pool, whyGone } = subject;
  const [user, stated] = [claim ?? address, kind && statedRange(kind, subject)];
  if (!kind || !user || !stated || whyGone) return [];
  const isBelieved = isPlausible(stated, kind, pool);
  const place = placeOf(poolRefOf(kind, user), pool, context);
  const observed = {
    ...place,
    range: isBelieved ? stated : single(address ? parseAddress(address.spec.address) : stated.first),
    allocationId: address?.metadata.annotations[ALLOCATION_ID_ANNOTATION],
    // A stalled write from before a restore of etcd can put a later claim's IPAddress under a bound claim.
    isNamesakes: claim && address && isBound(claim) && isLeftTo(address, claim),
    isUnconfirmed: !isBelieved || place.isUnconfirmed,
    problem: address ? undefined : "its IPAddress is missing",
  };
  return [observed];
}

/**
 * The IPAddress is the authority. If a bound claim has lost it, and the ledger has nothing, the claim's annotation
 * counts.
 */
function statedRange(kind: PoolKind, { object: claim, address, isHeld }: ClaimSubject): Range | undefined {
  if (address) return claim || !isTerminating(address) ? rangeOf(kind, address) : undefined;
  if (!claim || !isBound(claim) || isTerminating(claim) || isHeld) return undefined;
  return ifValid(() => parseRange(claim.metadata.annotations[ADDRESS_ANNOTATION] ?? ""));
}

/** Whether the claim that it is named after, or for, has another pool or another IPAddress. */
export async function isInTheWay(address: IpAddress, read: Reader, config: ClaimConfig): Promise<boolean> {
  const ref = ownerRefOf(address);
  if (!isClaim(ref)) return false;
  const claim = await servedClaim(ref, read, config);
  return (await addressNameOf(ref, claim, read, config)) !== address.metadata.name || !belongsTo(address, ref, claim);
}

async function servedClaim(ref: Ref, read: Reader, config: ClaimConfig): Promise<Claim | undefined> {
  const claim = await readClaim(ref, read);
  return claim && kindOf(config, claim.spec.poolRef) && claim;
}

/** The IPAddresses of a claim which is gone, or is another provider's. */
async function unclaimedAddresses(api: ClaimApi, read: Reader, context: ClaimContext): Promise<Remnant[]> {
  const remnants: Remnant[] = [];
  for (const address of (await read.list(api.address)).flatMap((object) => asAddress(object) ?? [])) {
    const ref = ownerRefOf(address);
    if (!isClaim(ref) || (await servedClaim(ref, read, context.config))) continue;
    if (await isInTheWay(address, read, context.config)) continue;
    const left = await readObjects(refTo(address), read, context.config);
    remnants.push(...observedOn(left, context).map((observed) => ({ ...observed, ref })));
  }
  return remnants;
}

export async function claimOf(ref: Ref, read: Reader): Promise<Ref | undefined> {
  return claimBehind(asAddress(await read.get(apiOf(ref).address, ref)), read);
}

/** The claim that an IPAddress belongs to: its owner, or one whose status names it. */
export async function claimBehind(address: IpAddress | undefined, read: Reader): Promise<Ref | undefined> {
  const claimRef = address && claimRefOf(address);
  if (!claimRef || isClaim(ownerRefOf(address))) return claimRef;
  return (await readClaim(claimRef, read))?.status.addressRef.name === address.metadata.name ? claimRef : undefined;
}

/**
 * Until its pool is recorded in the new space, a stalled reconcile could still allocate from that pool in the old one.
 */
export async function homeOf(allocation: Allocation, context: ClaimContext): Promise<string | undefined> {
  const { kube, config } = context;
  const [kindName, ...path] = allocation.pool.split("/");
  const [name = "", namespace] = path.reverse();
  const kind = servedKinds(config).find(({ resource }) => refKindOf(resource) === kindName);
  const pool = kind && isObjectName(name) ? await kube.getIfServed(kind.resource, { namespace, name }) : undefined;
  const space = pool && namesItsSpace(pool, context) ? spaceOf(pool, context) : undefined;
  return pool && space && isRecordedIn(pool, space) ? space : undefined;
}

export function claimOwners(api: ClaimApi): OwnerKind<ClaimSubject, ClaimContext> {
  return {
    load: loadClaim,
    addresses: observedOn,
    remnants: (read, context) => unclaimedAddresses(api, read, context),
    keepsAddress: true,
    usedBy: consumerOf,
    homeOf,
  };
}

/** An IPAddress that belongs to no claim, and is not named after one, is an owner itself. */
export const ADDRESS_OWNERS: OwnerKind<Subject & { left?: ClaimSubject }, ClaimContext> = {
  async load(ref, read, context, owner) {
    const foreign = { object: undefined, isForeign: true };
    if (await claimOf(ref, read)) return foreign;
    const left = await loadClaim(ref, read, context, owner);
    // A claim may have got an IPAddress of this name between the two reads.
    return (await claimBehind(left.address ?? left.stale, read)) ? foreign : { object: left.address, left };
  },
  addresses: ({ left }, context) => (left ? observedOn(left, context) : []),
  homeOf,
};
