/** What the forwarder needs to know of each kind. */

import { ALLOCATION_ID_ANNOTATION, type Progress } from "../../shared/allocation/index.ts";
import { distinctRefs, isObjectName, type Ref, refTo, type Summary } from "../../shared/controller/index.ts";
import { isTerminating, type KubeObject } from "../../shared/kube/index.ts";
import { type ClaimConfig, kindOf, passesFilter, servedKinds } from "./config.ts";
import { countsRefOf, SHARED_POOLS } from "./counts.ts";
import {
  ADDRESS_ANNOTATION,
  asAddress,
  asClaim,
  boundMessage,
  type Claim,
  clusterNameOf,
  type IpAddress,
  isBound,
  isPaused,
  ownerRefOf,
  readinessOf,
} from "./objects.ts";
import { finalizerOf, METAL3_KIND, type PoolKind } from "./pool-kinds.ts";
import { POOL_MARKS, poolRefOf } from "./pools.ts";
import { askedOn } from "./request.ts";
import { typoInPoolRef } from "./typos.ts";
import { isLabelled } from "./users.ts";

function poolsOf(kind: PoolKind, user: Claim | IpAddress): Ref[] {
  return isObjectName(user.spec.poolRef.name) ? [poolRefOf(kind, user)] : [];
}

export function progressOfClaim(config: ClaimConfig, object: KubeObject): Progress | undefined {
  const claim = asClaim(object);
  const kind = claim && kindOf(config, claim.spec.poolRef);
  if (!kind) return claim && typoInPoolRef(claim) ? { fields: claim.spec.poolRef, state: "settled" } : undefined;
  const [ready, address] = [readinessOf(claim), claim.metadata.annotations[ADDRESS_ANNOTATION]];
  const isLeftAlone = isPaused(claim) || !passesFilter(config, claim);
  const isDone =
    isBound(claim) &&
    address !== undefined &&
    ready?.status === "True" &&
    ready.message === boundMessage(address) &&
    claim.metadata.finalizers.includes(finalizerOf(kind, claim));
  const waitsOnPool =
    !isBound(claim) && ["PoolExhausted", "PoolNotReady", "QuotaExceeded"].includes(ready?.reason ?? "");
  const isRefused = ready?.status === "False" && !waitsOnPool;
  const isExact = askedOn(claim).length > 0 && !isBound(claim);
  return {
    // A change of the address annotation matters only on a claim whose request was refused, where the user has edited
    // it. On any other claim it is our own write.
    fields: [isLeftAlone, clusterNameOf(claim), isRefused && askedOn(claim)],
    state: isDone ? "done" : isLeftAlone ? "settled" : "unsettled",
    whileTerminating: isLeftAlone ? "settled" : undefined,
    queue: poolsOf(kind, claim)[0],
    waiter: !isLeftAlone && (waitsOnPool || (isRefused && isExact)) ? { isExact, shown: ready?.message } : undefined,
  };
}

export function summarizeAddress(config: ClaimConfig, object: KubeObject): Summary | undefined {
  const address = asAddress(object);
  const kind = address && kindOf(config, address.spec.poolRef);
  if (!address) return undefined;
  // Another provider's address is only withheld, and cannot change. So its coming and going is all that matters.
  if (!kind) return { fields: address.spec, wake: [refTo(address)], state: "done" };
  const { annotations, finalizers } = address.metadata;
  const hasLabel = isLabelled(kind, address);
  const hasMarks =
    hasLabel && ALLOCATION_ID_ANNOTATION in annotations && finalizers.includes(finalizerOf(kind, address));
  const isFinished = hasMarks && !isTerminating(address);
  const shared = servedKinds(config).some(({ hasCounts }) => hasCounts) ? [SHARED_POOLS] : [];
  // Metal3's is withheld until it has our marks, or while it is not its claim's own. So it needs messages of its own.
  if (kind === METAL3_KIND) {
    return {
      fields: [address.spec, isFinished, isTerminating(address)],
      wake: distinctRefs([ownerRefOf(address), refTo(address)]),
      state: isFinished ? "compared" : "settled",
      wakeAfterLull: [...poolsOf(kind, address), ...shared],
    };
  }
  const pools = kind.hasCounts ? poolsOf(kind, address) : [];
  return {
    fields: [address.spec, isTerminating(address), hasLabel],
    wake: [ownerRefOf(address)],
    state: isFinished ? "done" : "settled",
    wakeAfterLull: [...(hasLabel ? pools.map(countsRefOf) : pools), ...shared],
  };
}

export function summarizePool(object: KubeObject): Summary {
  const annotations = Object.entries(object.metadata.annotations).filter(([key]) => !POOL_MARKS.includes(key));
  return {
    fields: [object.spec, annotations, object.metadata.labels, isTerminating(object)],
    wake: [refTo(object)],
    state: isTerminating(object) && !isPaused(object) ? "unsettled" : "settled",
  };
}

/** Only a Cluster that is not paused has claims to wake. */
export function summarizeCluster(cluster: KubeObject): Summary {
  return { fields: isPaused(cluster), wake: [refTo(cluster)], state: isPaused(cluster) ? "done" : "settled" };
}
