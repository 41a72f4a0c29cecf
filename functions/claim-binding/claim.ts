/**
 * What is particular to a claim's allocation and release. shared/allocation/lifecycle.ts calls these steps in order.
 */

import { allocating, Blocked, type Issuer, releasePending, rivalsOf } from "../../shared/allocation/index.ts";
import { timestamp } from "../../shared/base/clock.ts";
import { attempt, InputError, ifValid, within } from "../../shared/base/errors.ts";
import type { OwnerController, Reason, Result } from "../../shared/controller/index.ts";
import { ignored, isAboutPool, isObjectName, unchanged, waiting } from "../../shared/controller/index.ts";
import { blockAround, formatRange, type IpSet, parseRange, type Range, sameRange } from "../../shared/ip/index.ts";
import { isTerminating, othersFinalizers, withCondition } from "../../shared/kube/index.ts";
import type { Allocation } from "../../shared/ledger/index.ts";
import { createAddress, deleteAddress, repairAddress, tidyUp } from "./address.ts";
import { type ClaimConfig, type ClaimContext, FILTERED, finalizersOf, kindOf, passesFilter } from "./config.ts";
import { CLAIM_OWNERS, type ClaimSubject, type ClaimTarget } from "./load.ts";
import type { Claim } from "./objects.ts";
import {
  ADDRESS_ANNOTATION,
  boundMessage,
  CLAIM,
  CLUSTER,
  clusterNameOf,
  endpointOf,
  isBound,
  isLeftTo,
  isMovedAway,
  isPaused,
} from "./objects.ts";
import { graceSecondsOf } from "./pool-kinds.ts";
import { coolDownOf, type Pool, poolRefOf, requireIssuing, requireReadable } from "./pools.ts";
import { preparePool } from "./prepare-pool.ts";
import { REASON } from "./reasons.ts";
import { checkAnnotations } from "./typos.ts";
import { progressOfClaim } from "./watches.ts";

interface Got {
  allocation: Allocation;
  /** Set when the IPAddress is still to be created, from this pool. */
  pool?: Pool;
}

export function claims(config: ClaimConfig): OwnerController<ClaimContext> {
  return allocating<ClaimSubject, Got, ClaimContext>({
    ...CLAIM_OWNERS,
    resource: CLAIM,
    noun: "claim",
    finalizers: finalizersOf(config, "claim"),
    // OpenShift demands this of whoever names an object as an owner with `blockOwnerDeletion`.
    verbs: { finalizers: ["update"] },
    progress: (object) => progressOfClaim(config, object),
    whenGone: ({ subject, owner }, context) => tidyUp(subject, owner, context),
    protect: ({ kind }) => ({ add: kind.finalizers.claim }),
    prepare,
    obtain,
    apply,
    report,
    addressAnnotation: ADDRESS_ANNOTATION,
    cleanUp,
    coolDownMs: ({ pool }) => pool && ifValid(() => coolDownOf(pool)),
  });
}

async function prepare(target: ClaimTarget, context: ClaimContext): Promise<Result | undefined> {
  const { kind, object: claim, stale } = target;
  const pause = await reasonToPause(target, context);
  if (pause) return pause;
  // The pool may be paused, or have a cool-down, so not even a release can go ahead.
  if (target.poolError)
    return isBound(claim)
      ? ignored("PoolNotReady", target.poolError)
      : waiting(claim, "PoolNotReady", target.poolError);
  if (stale) await deleteAddress(kindOf(context.config, stale.spec.poolRef) ?? kind, stale, context);
  if (!isMovedAway(claim)) return undefined;
  // The repair has quarantined its address, or handed it over to the claim in the target cluster.
  await target.setMetadata({ remove: [kind.finalizers.claim] });
  return ignored(REASON.MovedAway, "it was deleted by clusterctl move, so its address is not freed");
}

/** A pause stops every write to the cluster, a release included. `clusterctl move` relies on that. */
async function reasonToPause(target: ClaimTarget, context: ClaimContext): Promise<Result | undefined> {
  const { object: claim, pool } = target;
  if (!passesFilter(context.config, claim)) return FILTERED;
  if (isPaused(claim)) return ignored("Paused", "it is paused");
  if (pool && isPaused(pool)) return ignored("Paused", "its pool is paused");
  const name = clusterNameOf(claim);
  // OpenShift has claims without Cluster API, and so without a Cluster that could be paused.
  if (!name || !(await context.kube.serves(CLUSTER))) return undefined;
  target.cluster = isObjectName(name)
    ? await context.kube.get(CLUSTER, { namespace: claim.metadata.namespace, name })
    : undefined;
  if (target.cluster) return isPaused(target.cluster) ? ignored("Paused", `Cluster ${name} is paused`) : undefined;
  return isTerminating(claim) ? undefined : waiting(claim, REASON.ClusterNotFound, `Cluster ${name} does not exist`);
}

async function obtain(target: ClaimTarget, issuer: Issuer, context: ClaimContext): Promise<Got> {
  const { kind, object: claim, address, obstacle } = target;
  if (obstacle) {
    const message = `IPAddress ${obstacle.metadata.name} is in the way: it is another pool's or claim's, or its address is unreadable`;
    throw new Blocked(REASON.AddressInTheWay, message);
  }
  const [held] = issuer.held;
  if (held && address) {
    // A pool that changes its space cannot fence a claim that has vanished. So a stalled reconcile can still leave an
    // IPAddress from the old space, whose address the new space has given to somebody else.
    const rivals = !isBound(claim) && isLeftTo(address, claim) && (await rivalsOf(context, target.owner.key, held));
    if (!rivals) return { allocation: held };
    const message = `an earlier claim of this name left ${held.range}, which is held by ${rivals}: delete this claim, and create it again`;
    throw new Blocked("AddressHeld", message);
  }
  if (!held && isBound(claim)) {
    const message = `IPAddress ${claim.status.addressRef.name} is gone and its address is unknown: set ${ADDRESS_ANNOTATION} to it`;
    throw new Blocked(REASON.AddressLost, message);
  }
  const poolRef = poolRefOf(kind, claim);
  if (held) return { allocation: held, pool: requireReadable(kind, poolRef, target.pool, context) };

  const pool = requireIssuing(kind, poolRef, target.pool, context);
  const { name, space, addresses, blockLength, quota } = pool;
  const wanted = attempt(() => requestedRange(claim, pool));
  if (wanted instanceof InputError) throw new Blocked("InvalidRequest", wanted.message);
  await preparePool(kind, pool, context);
  // A Cluster and its claims are often applied together, and in-use may not have recorded the endpoint yet.
  const endpoint = target.cluster && endpointOf(target.cluster);
  const choose = (taken: IpSet): Range | undefined => addresses.lowestBlock(blockLength, taken);
  const allocation = await (wanted
    ? issuer.exactly(space, pool, wanted)
    : issuer.any(space, [{ name, quota, choose, onlyOnRequest: endpoint }]));
  return { allocation, pool };
}

/** A claim that asks for an address gets that one or none. */
function requestedRange(claim: Claim, pool: Pool): Range | undefined {
  checkAnnotations(claim, [ADDRESS_ANNOTATION]);
  const text = claim.metadata.annotations[ADDRESS_ANNOTATION];
  if (text === undefined) return undefined;
  return within(ADDRESS_ANNOTATION, () => {
    const asked = parseRange(text);
    const isOffered = pool.addresses.covers(asked);
    const block = isOffered ? blockAround(asked.first, pool.blockLength) : asked;
    if (!isOffered || !pool.addresses.covers(block))
      throw new InputError(`${pool.name} does not offer ${formatRange(asked)}`);
    if (block.first === asked.first && (asked.first === asked.last || sameRange(asked, block))) return block;
    throw new InputError(`${formatRange(asked)} is not one /${pool.blockLength}, which is what ${pool.name} hands out`);
  });
}

/** The result is `unchanged` here. It becomes `bound` if the status has yet to name the IPAddress. */
async function apply(target: ClaimTarget, { allocation, pool }: Got, context: ClaimContext): Promise<Result> {
  const { range, space } = allocation;
  if (pool) await createAddress(target, pool, allocation, context);
  else if (target.address) await repairAddress(target, target.address, allocation, context);
  return unchanged(boundMessage(range), { space, address: range });
}

/**
 * Sets the Ready condition. Consumers read the IPAddress as soon as the status names it, which is why this follows the IPAddress.
 */
async function report(
  { object: claim }: ClaimTarget,
  { outcome, reason, message }: Result,
  { kube, clock }: ClaimContext,
): Promise<boolean> {
  // A missing Cluster is treated like a paused one: `clusterctl move` creates it after the claims.
  if (reason === REASON.ClusterNotFound) return true;
  const hasAddress = outcome === "unchanged";
  const isReady = hasAddress || (reason === "ReleasePending" && isBound(claim));
  const byVersion = claim.apiVersion.endsWith("/v1beta1")
    ? { severity: isReady ? undefined : "Warning" }
    : { observedGeneration: claim.metadata.generation };
  const ready = {
    type: "Ready",
    status: isReady ? "True" : "False",
    reason: conditionReason(reason),
    message,
    ...byVersion,
  };
  const conditions = withCondition(claim.status.conditions, "type", ready, clock.now());
  const addressRef = hasAddress && !isBound(claim) ? { name: claim.metadata.name } : undefined;
  if (conditions === claim.status.conditions && !addressRef) return false;
  await kube.patch(CLAIM, claim, { status: { conditions, addressRef } }, { subresource: "status" });
  return true;
}

/** Cluster API defines three reasons for a claim that has no address. A quota has one of ours. */
function conditionReason(reason: Reason): string {
  if (reason === "UpToDate") return "Bound";
  if (["PoolExhausted", "QuotaExceeded", "ReleasePending"].includes(reason)) return reason;
  return isAboutPool(reason) ? "PoolNotReady" : "AllocationFailed";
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
  const others = othersFinalizers(address, [kind.finalizers.address]);
  if (others.length > 0) throw releasePending(`its IPAddress's finalizer ${others.join(", ")} goes`);
}
