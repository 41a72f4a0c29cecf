/** What only a Metal3 pool needs: its tie to a Cluster, its `status.indexes`, and its handover from in-use. */

import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { type Use, usesIn } from "../../../shared/allocation/index.ts";
import { timestamp } from "../../../shared/base/clock.ts";
import { ignored, isObjectName, type Ref, type Result, waiting } from "../../../shared/controller/index.ts";
import { IpSet, overlaps, type Range } from "../../../shared/ip/index.ts";
import { isTerminating, type KubeObject, metadataPatch, nameOf } from "../../../shared/kube/index.ts";
import { gateOf } from "../../../shared/ledger/index.ts";
import { METAL3_GROUP } from "../../../shared/metal3/pool.ts";
import type { ClaimContext } from "../config.ts";
import { apiOf, CLUSTER, CLUSTER_API, CLUSTER_LABEL, type IpAddress, isPaused } from "../objects.ts";
import type { Pool } from "../pools.ts";
import { REASON } from "../reasons.ts";
import { addressesOf } from "../users.ts";
import { METAL3_POOL } from "./objects.ts";
import { clusterNameIn } from "./offer.ts";

/** Gives the pool its Cluster's labels, and that Cluster as an owner. A result says why the pool must wait. */
export async function joinCluster(pool: KubeObject, { kube }: ClaimContext): Promise<Result | undefined> {
  const [name, { namespace, ownerReferences }] = [clusterNameIn(pool), pool.metadata];
  if (!name) return undefined;
  const cluster = isObjectName(name) ? await kube.getIfServed(CLUSTER, { namespace, name }) : undefined;
  if (cluster && isPaused(cluster)) return ignored("Paused", `Cluster ${name} is paused`);
  if (isTerminating(pool)) return undefined;
  const metadata = metadataPatch(pool, {
    labels: { [CLUSTER_LABEL]: name, "cluster.x-k8s.io/provider": "ipam-metal3" },
  });
  if (cluster && !ownerReferences.some(({ uid }) => uid === cluster.metadata.uid)) {
    const { apiVersion, kind, metadata: its } = cluster;
    const others = ownerReferences.filter((owner) => owner.kind !== kind || owner.name !== name);
    metadata.ownerReferences = [...others, { apiVersion, kind, name, uid: its.uid, controller: false }];
  }
  if (Object.keys(metadata).length > 0) await kube.patch(METAL3_POOL, pool, { metadata });
  return cluster ? undefined : waiting(pool, REASON.ClusterNotFound, `Cluster ${name} does not exist`);
}

const indexFields = z.object({
  status: z
    .object({ indexes: z.record(z.string(), z.string()).default({}), lastUpdated: z.string().optional() })
    .prefault({}),
});

/** The original gives claims of the two kinds with one name a single entry. Here the second has its kind before its name. */
function indexesOf(addresses: readonly IpAddress[]): Record<string, string> {
  const own = new Set(addresses.filter((each) => apiOf(each) !== CLUSTER_API).map(({ spec }) => spec.claimRef.name));
  const entries = addresses.map((address) => {
    const { name } = address.spec.claimRef;
    const isSecond = apiOf(address) === CLUSTER_API && own.has(name);
    return [isSecond ? `${CLUSTER_API.claim.kind}/${name}` : name, address.spec.address];
  });
  return Object.fromEntries(entries);
}

export function isIndexed(pool: KubeObject, addresses: readonly IpAddress[]): boolean {
  const { indexes, lastUpdated } = indexFields.parse(pool).status;
  return lastUpdated !== undefined && isDeepStrictEqual(indexes, indexesOf(addresses));
}

/** The pool is read before its addresses, so a write from an older list loses to one from a newer. */
export async function writeIndexes(ref: Ref, context: ClaimContext): Promise<void> {
  const pool = await context.kube.getIfServed(METAL3_POOL, ref);
  const addresses = await addressesOf(ref, context);
  if (!pool || isPaused(pool) || isIndexed(pool, addresses)) return;
  const cleared = Object.keys(indexFields.parse(pool).status.indexes).map((name) => [name, null]);
  const indexes = { ...Object.fromEntries(cleared), ...indexesOf(addresses) };
  const status = { indexes, lastUpdated: timestamp(context.clock.now()) };
  await context.kube.patch(METAL3_POOL, pool, { status }, { subresource: "status" });
}

/** Whether this pool, or its namesake in another cluster, is why an address is withheld. */
function isFor(pool: KubeObject, { owner }: Pick<Use, "owner">): boolean {
  return (
    owner.group === METAL3_GROUP && owner.kind.endsWith(METAL3_POOL.kind) && nameOf(owner) === nameOf(pool.metadata)
  );
}

/** Right after the switch, in-use may still withhold the whole pool. That must not pass for a full pool, or for a clash. */
export async function isStillWithheld(pool: KubeObject, { ledger, cluster }: ClaimContext): Promise<boolean> {
  const blocks = (await ledger.space(cluster.space)).blocks.filter(
    (block) => block.owner.cluster === cluster.name && isFor(pool, block),
  );
  return usesIn({ blocks }).some(({ role }) => role === "foreign-pool");
}

/** A pre-allocated address is withheld for its pool. Its claim gets it despite that, unless anything else uses it too. */
export async function ownPreAllocation(range: Range, pool: Pool, { ledger }: ClaimContext): Promise<IpSet> {
  const spaces = await Promise.all([...new Set([pool.space, gateOf(pool.space)])].map((name) => ledger.space(name)));
  const uses = spaces.flatMap(usesIn).filter((use) => overlaps(use.range, range));
  return IpSet.of(uses.every((use) => isFor(pool.object, use) && use.role !== "foreign-pool") ? [range] : []);
}
