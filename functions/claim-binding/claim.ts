/**
 * What is particular to a claim's allocation and release. shared/allocation/lifecycle.ts calls these steps in order.
 */

import {
  ALLOCATION_ID_ANNOTATION,
  allocating,
  Blocked,
  type Issuer,
  releasePending,
  requireUsable,
} from "../../shared/allocation/index.ts";
import { timestamp } from "../../shared/base/clock.ts";
import { attempt, InputError, ifValid } from "../../shared/base/errors.ts";
import type { OwnerController, Reason, Result } from "../../shared/controller/index.ts";
import { ignored, isObjectName, unchanged, waiting } from "../../shared/controller/index.ts";
import type { IpSet, Range } from "../../shared/ip/index.ts";
import { isTerminating, othersFinalizers } from "../../shared/kube/index.ts";
import { type Allocation, orRefusal, Refusal } from "../../shared/ledger/index.ts";
import { createAddress, deleteAddress, inTheWay, repairAddress, tidyUp } from "./address.ts";
import { type ClaimConfig, type ClaimContext, FILTERED, finalizersOf, kindOf, passesFilter } from "./config.ts";
import { detachedStatus } from "./detach.ts";
import { type ClaimSubject, type ClaimTarget, claimOwners } from "./load.ts";
import { clusterNameIn } from "./metal3/offer.ts";
import { isStillWithheld, ownPreAllocation } from "./metal3/pool.ts";
import type { ClaimApi, IpAddress } from "./objects.ts";
import {
  ADDRESS_ANNOTATION,
  boundMessage,
  CLUSTER,
  clusterNameOf,
  endpointOf,
  isBound,
  isLeftTo,
  isMovedAway,
  isPaused,
} from "./objects.ts";
import { nextFree } from "./offer.ts";
import { finalizerOf, graceSecondsOf, METAL3_KIND } from "./pool-kinds.ts";
import { coolDownOf, type Pool, poolRefOf, requireIssuing, requireReadable } from "./pools.ts";
import { preparePool } from "./prepare-pool.ts";
import { REASON } from "./reasons.ts";
import { report } from "./report.ts";
import { requestedRange } from "./request.ts";
import { progressOfClaim } from "./watches.ts";

interface Got {
  allocation: Allocation;
  /** Set when the IPAddress is still to be created, from this pool. */
  pool?: Pool;
}

export function claims(api: ClaimApi, config: ClaimConfig): OwnerController<ClaimContext> {
  const controller = allocating<ClaimSubject, Got, ClaimContext>({
    ...claimOwners(api),
    resource: api.claim,
    noun: "claim",
    finalizers: finalizersOf(config, api.claim),
    // OpenShift demands this of whoever names an object as an owner with `blockOwnerDeletion`.
    verbs: { finalizers: ["update"] },
    progress: (object) => progressOfClaim(config, object),
    whenGone: ({ subject, owner }, context) => tidyUp(subject, owner, context),
    protect: ({ kind, object }) => ({ add: finalizerOf(kind, object) }),
    prepare,
    obtain,
    apply,
    report,
    addressAnnotation: ADDRESS_ANNOTATION,
    cleanUp,
    coolDownMs: ({ pool }) => pool && ifValid(() => coolDownOf(pool)),
  });
  return { ...controller, detachedStatus: (claim) => detachedStatus(config, claim) };
}

async function prepare(target: ClaimTarget, context: ClaimContext): Promise<Result | undefined> {
  const { kind, object: claim, pool, stale } = target;
  const pause = await reasonToPause(target, context);
  if (pause) return pause;
  const notYet = (reason: Reason, message: string): Result =>
    isBound(claim) ? ignored(reason, message) : waiting(claim, reason, message);
  // The pool may be paused, or have a cool-down, so not even a release can go ahead.
  if (target.poolError) return notYet("PoolNotReady", target.poolError);
  if (kind === METAL3_KIND && pool && (await isStillWithheld(pool, context)))
    return notYet("ImportPending", "in-use still withholds its pool, until its next sweep");
  if (stale) await deleteAddress(kindOf(context.config, stale.spec.poolRef) ?? kind, stale, context);
  if (!isMovedAway(claim)) return undefined;
  // The repair has quarantined its address, or handed it over to the claim in the target cluster.
  await target.setMetadata({ remove: [finalizerOf(kind, claim)] });
  return ignored(REASON.MovedAway, "it was deleted by clusterctl move, so its address is not freed");
}

/**
 * A pause stops every write to the cluster, a release included. `clusterctl move` relies on that. Only the Event and the
 * annotation of a claim that was bound before it may still follow.
 */
async function reasonToPause(target: ClaimTarget, context: ClaimContext): Promise<Result | undefined> {
  const { kind, object: claim, pool } = target;
  if (!passesFilter(context.config, claim)) return FILTERED;
  if (isPaused(claim)) return ignored("Paused", "it is paused");
  const pause = await pauseOfClusters(target, context);
  if (pause || !pool || !isPaused(pool)) return pause;
  // The in-cluster provider adds its finalizer first too, so that no claim of a paused pool can go.
  await target.setMetadata({ add: finalizerOf(kind, claim) });
  return ignored("Paused", "its pool is paused");
}

async function pauseOfClusters(target: ClaimTarget, { kube }: ClaimContext): Promise<Result | undefined> {
  const { kind, object: claim, pool } = target;
  const own = clusterNameOf(claim);
  // Metal3 waits for the pool's Cluster to exist, and not for the claim's.
  const needed = kind === METAL3_KIND ? pool && clusterNameIn(pool) : own;
  for (const name of new Set([own, needed])) {
    // OpenShift has claims without Cluster API, and so without a Cluster that could be paused.
    if (!name || !(await kube.serves(CLUSTER))) continue;
    const cluster = isObjectName(name) ? await kube.get(CLUSTER, { ...claim.metadata, name }) : undefined;
    target.cluster ??= cluster;
    if (cluster && isPaused(cluster)) return ignored("Paused", `Cluster ${name} is paused`);
    if (!cluster && name === needed && !isTerminating(claim))
      return waiting(claim, REASON.ClusterNotFound, `Cluster ${name} does not exist`);
  }
  return undefined;
}

async function obtain(target: ClaimTarget, issuer: Issuer, context: ClaimContext): Promise<Got> {
  const { kind, object: claim, address, obstacle } = target;
  if (obstacle) throw inTheWay(obstacle);
  const [held] = issuer.held;
  if (held && address) {
    if (!isBound(claim) && isLeftTo(address, claim)) await requireInheritable(target, address, held, context);
    return { allocation: held };
  }
  if (!held && isBound(claim)) {
    const message = `IPAddress ${claim.status.addressRef.name} is gone and its address is unknown: set ${ADDRESS_ANNOTATION} to it`;
    throw new Blocked(REASON.AddressLost, message);
  }
  const poolRef = poolRefOf(kind, claim);
  if (held) return { allocation: held, pool: requireReadable(kind, poolRef, target.pool, context) };

  const pool = requireIssuing(kind, poolRef, target.pool, context);
  const { name, space, quota } = pool;
  const wanted = attempt(() => requestedRange(claim, pool));
  if (wanted instanceof InputError) throw new Blocked("InvalidRequest", wanted.message);
  await preparePool(kind, pool, context);
  // A Cluster and its claims are often applied together, and in-use may not have recorded the endpoint yet.
  const endpoint = target.cluster && endpointOf(target.cluster);
  const choose = (taken: IpSet): Range | undefined => nextFree(pool, taken, claim.metadata.uid);
  const isPreAllocated = wanted && pool.preAllocations?.has(claim.metadata.name);
  const despite = isPreAllocated ? await ownPreAllocation(wanted, pool, context) : undefined;
  const allocation = await (wanted
    ? issuer.exactly(space, { name, quota, despite }, wanted)
    : issuer.any(space, [{ name, quota, choose, onlyOnRequest: endpoint }]));
  return { allocation, pool };
}

/**
 * Somebody else may have the address of an earlier claim's IPAddress by now: a namesake that a restored ledger did not see
 * inherit it, or any claim if a stalled reconcile created the IPAddress after its pool had changed its space.
 */
async function requireInheritable(
  { owner }: ClaimTarget,
  address: IpAddress,
  held: Allocation,
  context: ClaimContext,
): Promise<void> {
  const id = address.metadata.annotations[ALLOCATION_ID_ANNOTATION];
  const refusal = await orRefusal(requireUsable(context, owner, held, ({ tenure }) => tenure === id));
  if (!(refusal instanceof Refusal)) return;
  const advice = refusal.reason === "AddressHeld" ? ": wait, or create this claim again to get another address" : "";
  throw new Blocked(refusal.reason, `an earlier claim of this name left its address, but ${refusal.message}${advice}`);
}

/** The result is `unchanged` here. It becomes `bound` if the status has yet to name the IPAddress. */
async function apply(target: ClaimTarget, { allocation, pool }: Got, context: ClaimContext): Promise<Result> {
  const { range, space } = allocation;
  target.addressName = pool ? await createAddress(target, pool, allocation, context) : target.address?.metadata.name;
  if (!pool && target.address) await repairAddress(target, target.address, allocation, context);
  return unchanged(boundMessage(range), { space, address: range });
}

async function cleanUp(
  { kind, object: claim, pool, address, isHeld }: ClaimTarget,
  context: ClaimContext,
): Promise<void> {
  // To release it with no cool-down would give the address to a stranger, which cannot be undone.
  const coolDown = pool && isHeld && attempt(() => coolDownOf(pool));
  if (coolDown instanceof InputError) throw releasePending(`its pool is corrected: ${coolDown.message}`);
  if (!address) return;
  const graceSeconds = pool && !isTerminating(pool) ? graceSecondsOf(pool) : 0;
  const graceEnds = Date.parse(claim.metadata.deletionTimestamp ?? "") + graceSeconds * 1000;
  if (graceSeconds > 0 && context.clock.now() < graceEnds) throw releasePending(timestamp(graceEnds));
  await deleteAddress(kind, address, context);
  const others = othersFinalizers(address, [finalizerOf(kind, address)]);
  if (others.length > 0) throw releasePending(`its IPAddress's finalizer ${others.join(", ")} goes`);
}
