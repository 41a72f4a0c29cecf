/** The writes to a claim's IPAddress, and what becomes of one that has no claim. */

import { inEverySpace, loadAndRepair } from "../../shared/allocation/index.ts";
import { InputError, ifValid } from "../../shared/base/errors.ts";
import { quote, shorten } from "../../shared/base/text.ts";
import type { InUse, Reader } from "../../shared/controller/index.ts";
import { failed, GONE, ignored, type Ref, type Result, tell, unchanged } from "../../shared/controller/index.ts";
import { familyOf, formatAddress, lengthOf, parseHost, parseRange, single } from "../../shared/ip/index.ts";
import {
  ensureMetadata,
  isTerminating,
  type KubeObject,
  metadataPatch,
  type OwnerReference,
} from "../../shared/kube/index.ts";
import type { Allocation, Owner } from "../../shared/ledger/index.ts";
import { isWithheld } from "../../shared/ledger/index.ts";
import { type ClaimContext, kindOf, servedKinds } from "./config.ts";
import { ADDRESS_OWNERS, type ClaimSubject, type ClaimTarget, claimOf, isInTheWay, poolOf } from "./load.ts";
import { ADDRESS, ALLOCATION_ID_ANNOTATION, asAddress, CLUSTER_LABEL, type Claim, type IpAddress } from "./objects.ts";
import type { PoolKind } from "./pool-kinds.ts";
import { isPlausible, type Pool, RECORDED_ANNOTATION, rangeOf } from "./pools.ts";
import { REASON } from "./reasons.ts";
import { typoInPoolRef } from "./typos.ts";
import { poolLabelFor } from "./users.ts";

function ownerReferences(claim: KubeObject, pool: KubeObject | undefined): OwnerReference[] {
  return [claim, ...(pool ? [pool] : [])].map((object) => {
    const { apiVersion, kind, metadata } = object;
    return {
      apiVersion,
      kind,
      name: metadata.name,
      uid: metadata.uid,
      controller: object === claim,
      blockOwnerDeletion: true,
    };
  });
}

function labelsFor(kind: PoolKind, claim: Claim): Record<string, string> {
  const name = claim.metadata.labels[CLUSTER_LABEL];
  return { ...poolLabelFor(kind, claim), ...(name !== undefined && { [CLUSTER_LABEL]: name }) };
}

export function createAddress(
  { kind, object: claim }: ClaimTarget,
  pool: Pool,
  allocation: Allocation,
  { kube }: ClaimContext,
): Promise<KubeObject> {
  const { namespace, name } = claim.metadata;
  const range = parseRange(allocation.range);
  const offered = pool.addresses.ranges[0];
  if (offered && familyOf(offered.first) !== familyOf(range.first)) {
    throw new InputError(
      `${pool.name} is no longer IPv${familyOf(range.first)}, so it has no prefix for ${allocation.range}`,
    );
  }
  return kube.create(ADDRESS, {
    metadata: {
      namespace,
      name: claim.status.addressRef.name || name,
      labels: labelsFor(kind, claim),
      annotations: { [ALLOCATION_ID_ANNOTATION]: allocation.tenure },
      finalizers: [kind.finalizers.address],
      ownerReferences: ownerReferences(claim, pool.object),
    },
    spec: {
      address: formatAddress(range.first),
      prefix: kind.issuesBlocks ? lengthOf(range) : pool.prefix,
      gateway: pool.gateway,
      claimRef: { name },
      poolRef: claim.spec.poolRef,
    },
  });
}

/** An existing IPAddress keeps its spec, and gets the owners, labels, finalizer and allocation id that ours have. */
export async function repairAddress(
  { kind, object: claim, pool, adopted }: ClaimTarget,
  address: IpAddress,
  allocation: Allocation,
  context: ClaimContext,
): Promise<void> {
  const { annotations, ownerReferences: present } = address.metadata;
  if (
    adopted &&
    pool?.metadata.annotations[RECORDED_ANNOTATION] === allocation.space &&
    !annotations[ALLOCATION_ID_ANNOTATION]
  ) {
    const message = `IPAddress ${address.metadata.name} (${allocation.range}) was not made by ipledger: stop any other controller of this pool`;
    context.log.write("warning", message, {
      outcome: "finding",
      reason: REASON.ForeignWriter,
      space: allocation.space,
      address: allocation.range,
    });
    await context.event(pool, { type: "Warning", reason: REASON.ForeignWriter, message });
  }
  const wanted = ownerReferences(claim, pool);
  const metadata = metadataPatch(address, {
    add: kind.finalizers.address,
    labels: labelsFor(kind, claim),
    annotations: { [ALLOCATION_ID_ANNOTATION]: allocation.tenure },
  });
  if (!wanted.every(({ uid }) => present.some((owner) => owner.uid === uid))) {
    const isSame = (a: OwnerReference, b: OwnerReference): boolean =>
      a.kind === b.kind && a.name === b.name && a.apiVersion.split("/")[0] === b.apiVersion.split("/")[0];
    // Other owners stay as and where they are, except that an object has one controller at most.
    const kept = present.map(
      (owner) =>
        wanted.find((ours) => isSame(ours, owner)) ?? (owner.controller ? { ...owner, controller: false } : owner),
    );
    metadata.ownerReferences = [...new Set([...kept, ...wanted])];
  }
  if (Object.keys(metadata).length > 0) await context.kube.patch(ADDRESS, address, { metadata });
}

export async function deleteAddress(kind: PoolKind, address: IpAddress, { kube }: ClaimContext): Promise<void> {
  const unprotected = await ensureMetadata(kube, ADDRESS, address, { remove: [kind.finalizers.address] });
  if (!isTerminating(unprotected)) await kube.delete(ADDRESS, unprotected);
}

/** An IPAddress that no allocation stands for: another provider's, or one that is in the way of a claim. */
export async function othersAddress(
  object: KubeObject,
  { config, cluster }: ClaimContext,
  read: Reader,
): Promise<InUse[]> {
  const address = asAddress(object);
  const kind = address && kindOf(config, address.spec.poolRef);
  // Some providers write the subnet's length into the address.
  const first = address && ifValid(() => single(parseHost(address.spec.address)));
  const stated = kind && rangeOf(kind, address);
  if (!first || (stated && !(await isInTheWay(address, read, config)))) return [];
  const isBlock = stated && isPlausible(stated, kind, (await poolOf(address, read, config)).pool);
  const range = isBlock ? stated : first;
  const { apiGroup = "", kind: poolKind, name } = address.spec.poolRef;
  return inEverySpace(cluster, {
    range,
    role: "foreign-address",
    note: shorten(`from ${poolKind}.${apiGroup} ${name}`, 200),
  });
}

export async function reconcileAddress(ref: Ref, context: ClaimContext): Promise<Result> {
  const claim = await claimOf(ref, context.kube);
  if (claim) return unchanged((await context.reconcile(claim)).message);
  const { subject, owner } = await loadAndRepair(ADDRESS_OWNERS, ref, context);
  return subject.left ? tidyUp(subject.left, owner, context) : GONE;
}

/**
 * An IPAddress without a claim stays until someone deletes it, or an operator releases the allocation that it names.
 */
export async function tidyUp(
  { kind, address, stale, foreign }: ClaimSubject,
  owner: Owner,
  context: ClaimContext,
): Promise<Result> {
  if (!kind) return foreign ? notOurs(foreign, context) : GONE;
  if (stale) await deleteAddress(kind, stale, context);
  if (!address) return GONE;
  const allocation = owner.allocations.findLast((each) => !isWithheld(each));
  // The repair has just handed its address over to the claim's namesake in another cluster. `clusterctl move` leaves
  // the IPAddresses of a global pool behind like this.
  if (!allocation && !isTerminating(address)) return deleteAddress(kind, address, context).then(() => GONE);
  const wanted = isTerminating(address)
    ? { remove: [kind.finalizers.address] }
    : { annotations: { [ALLOCATION_ID_ANNOTATION]: allocation?.tenure ?? null }, labels: poolLabelFor(kind, address) };
  await ensureMetadata(context.kube, ADDRESS, address, wanted);
  const message = `${address.spec.address} has no claim, and is kept from reuse`;
  if (allocation?.state === "quarantined")
    await context.event(address, { type: "Warning", reason: "Quarantined", message });
  return ignored(REASON.NoClaim, message);
}

async function notOurs(claim: Claim, context: ClaimContext): Promise<Result> {
  const typo = typoInPoolRef(claim);
  if (typo) return tell(context, claim, failed(REASON.UnknownPoolKind, typo));
  const { apiGroup = "", kind } = claim.spec.poolRef;
  const served = servedKinds(context.config).map(({ resource }) => `${resource.kind}.${resource.group}`);
  return ignored("NotOurs", `spec.poolRef: ${quote(`${kind}.${apiGroup}`)} is not among ${served.join(", ")}`);
}
