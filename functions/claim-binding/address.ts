/** The writes to a claim's IPAddress, and what becomes of one that has no claim. */

import {
  ALLOCATION_ID_ANNOTATION,
  Blocked,
  inEverySpace,
  isTakenOver,
  loadAndRepair,
  RECORDED_ANNOTATION,
} from "../../shared/allocation/index.ts";
import { InputError, ifValid } from "../../shared/base/errors.ts";
import { quote, shorten } from "../../shared/base/text.ts";
import type { InUse, Reader } from "../../shared/controller/index.ts";
import { failed, GONE, ignored, type Ref, type Result, refTo, tell, unchanged } from "../../shared/controller/index.ts";
import { familyOf, formatAddress, lengthOf, parseHost, parseRange, type Range, single } from "../../shared/ip/index.ts";
import {
  ensureMetadata,
  isTerminating,
  type KubeObject,
  metadataPatch,
  Outdated,
  type OwnerReference,
} from "../../shared/kube/index.ts";
import type { Allocation, Owner } from "../../shared/ledger/index.ts";
import { isWithheld } from "../../shared/ledger/index.ts";
import { type ClaimContext, kindOf, servedKinds } from "./config.ts";
import {
  ADDRESS_OWNERS,
  belongsTo,
  type ClaimSubject,
  type ClaimTarget,
  claimBehind,
  isInTheWay,
  poolOf,
} from "./load.ts";
import { isOfMetal3 } from "./metal3/objects.ts";
import { addressNameIn } from "./metal3/offer.ts";
import { apiOf, asAddress, CLUSTER_API, CLUSTER_LABEL, type Claim, type IpAddress } from "./objects.ts";
import { entryOf } from "./offer.ts";
import { finalizerOf, METAL3_KIND, type PoolKind } from "./pool-kinds.ts";
import { isPlausible, type Pool, rangeOf } from "./pools.ts";
import { REASON } from "./reasons.ts";
import { typoInPoolRef } from "./typos.ts";
import { poolLabelFor } from "./users.ts";

/** Metal3 names the pool first, and has no controller among the owners. */
function ownerReferences(claim: Claim, pool: KubeObject | undefined): OwnerReference[] {
  return (isOfMetal3(claim) ? [pool, claim] : [claim, pool]).flatMap((object) => {
    if (!object) return [];
    const { apiVersion, kind, metadata } = object;
    const flags = !isOfMetal3(claim) && { controller: object === claim, blockOwnerDeletion: true };
    return [{ apiVersion, kind, name: metadata.name, uid: metadata.uid, ...flags }];
  });
}

function labelsFor(kind: PoolKind, claim: Claim): Record<string, string> {
  const name = claim.metadata.labels[CLUSTER_LABEL];
  return { ...poolLabelFor(kind, claim), ...(name !== undefined && { [CLUSTER_LABEL]: name }) };
}

function specFor({ kind, object: claim }: ClaimTarget, pool: Pool, range: Range): object {
  const [{ namespace, name }, { poolRef }] = [claim.metadata, claim.spec];
  const { prefix, gateway, dnsServers } = entryOf(pool, range) ?? pool;
  const common = { address: formatAddress(range.first), prefix: kind.issuesBlocks ? lengthOf(range) : prefix, gateway };
  return apiOf(claim) === CLUSTER_API
    ? { ...common, claimRef: { name }, poolRef }
    : { ...common, dnsServers, claim: { name, namespace }, pool: { name: poolRef.name, namespace } };
}

/** Returns its name. */
export async function createAddress(
  target: ClaimTarget,
  pool: Pool,
  allocation: Allocation,
  { kube }: ClaimContext,
): Promise<string> {
  const [{ kind, object: claim }, range] = [target, parseRange(allocation.range)];
  const families = pool.addresses.ranges.map(({ first }) => familyOf(first));
  if (families.length > 0 && !families.includes(familyOf(range.first))) {
    throw new InputError(
      `${pool.name} is no longer IPv${familyOf(range.first)}, so it has no prefix for ${allocation.range}`,
    );
  }
  const [resource, isMetal3] = [apiOf(claim).address, isOfMetal3(claim)];
  const metadata = {
    namespace: claim.metadata.namespace,
    name: claim.status.addressRef.name || (isMetal3 ? addressNameIn(pool.object, range.first) : claim.metadata.name),
    labels: isMetal3 ? claim.metadata.labels : labelsFor(kind, claim),
    annotations: { [ALLOCATION_ID_ANNOTATION]: allocation.tenure },
    finalizers: [finalizerOf(kind, resource)],
    ownerReferences: ownerReferences(claim, pool.object),
  };
  try {
    return (await kube.create(resource, { metadata, spec: specFor(target, pool, range) })).metadata.name;
  } catch (error) {
    // A name that is made from the address is not known when the claim is loaded, so an obstacle shows only here.
    const other = isMetal3 && error instanceof Outdated ? asAddress(await kube.get(resource, metadata)) : undefined;
    throw other && !belongsTo(other, refTo(claim), claim) ? inTheWay(other) : error;
  }
}

export function inTheWay({ metadata }: KubeObject): Blocked {
  const message = `IPAddress ${metadata.name} is in the way: it is another pool's or claim's, or its address is unreadable`;
  return new Blocked(REASON.AddressInTheWay, message);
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
    add: finalizerOf(kind, address),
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
  if (Object.keys(metadata).length > 0) await context.kube.patch(apiOf(address).address, address, { metadata });
}

export async function deleteAddress(kind: PoolKind, address: IpAddress, { kube }: ClaimContext): Promise<void> {
  const unprotected = await ensureMetadata(kube, apiOf(address).address, address, {
    remove: [finalizerOf(kind, address)],
  });
  if (!isTerminating(unprotected)) await kube.delete(apiOf(address).address, unprotected);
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
  if (!first) return [];
  if (stated && !(await isInTheWay(address, read, config))) {
    // Before Metal3's pools were served, this was another provider's address. in-use does the same for Metal3's own kind.
    const isPending = isOfMetal3(address) && apiOf(address) === CLUSTER_API && !isTakenOver(address);
    return isPending ? inEverySpace(cluster, { range: first, role: "booked", note: "issued by Metal3" }) : [];
  }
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
  const address = asAddress(await context.kube.get(apiOf(ref).address, ref));
  if (address && (await isLeftOver(address, context))) await deleteAddress(METAL3_KIND, address, context);
  const claim = await claimBehind(address, context.kube);
  if (claim) return unchanged((await context.reconcile(claim)).message);
  const { subject, owner } = await loadAndRepair(ADDRESS_OWNERS, ref, context);
  return subject.left ? tidyUp(subject.left, owner, context) : GONE;
}

/** A stalled reconcile has made it after the release, and its claim's successor has another. It blocks its address's name. */
async function isLeftOver(address: IpAddress, { kube, config, ledger }: ClaimContext): Promise<boolean> {
  const id = address.metadata.annotations[ALLOCATION_ID_ANNOTATION];
  if (!id || !config.metal3 || !isOfMetal3(address)) return false;
  return (await isInTheWay(address, kube, config)) && ledger.hasEnded(id);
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
    ? { remove: [finalizerOf(kind, address)] }
    : { annotations: { [ALLOCATION_ID_ANNOTATION]: allocation?.tenure ?? null }, labels: poolLabelFor(kind, address) };
  await ensureMetadata(context.kube, apiOf(address).address, address, wanted);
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
