/** Cluster API's claim, address and cluster, as far as we read them. */

import * as z from "zod";
import { ifValid } from "../../shared/base/errors.ts";
import { memoized } from "../../shared/base/memoized.ts";
import { parse } from "../../shared/base/schema.ts";
import { shorten } from "../../shared/base/text.ts";
import { isObjectName, type Reader, type Ref } from "../../shared/controller/index.ts";
import { parseHost, parseRange, type Range, single } from "../../shared/ip/index.ts";
import { type Condition, condition, type KubeObject, type Resource } from "../../shared/kube/index.ts";
import type { Allocation } from "../../shared/ledger/index.ts";

export const IPAM_GROUP = "ipam.cluster.x-k8s.io";
const versions = ["v1beta2", "v1beta1"];

export const CLAIM: Resource = {
  group: IPAM_GROUP,
  versions,
  kind: "IPAddressClaim",
  plural: "ipaddressclaims",
  namespaced: true,
  trim: dropOthersAnnotations,
};
export const ADDRESS: Resource = {
  group: IPAM_GROUP,
  versions,
  kind: "IPAddress",
  plural: "ipaddresses",
  namespaced: true,
  trim: dropOthersAnnotations,
};
export const CLUSTER: Resource = {
  group: "cluster.x-k8s.io",
  versions,
  kind: "Cluster",
  plural: "clusters",
  namespaced: true,
  trim: dropOthersAnnotations,
};

/** On a bound claim, its address. On a new one, the address that it asks for. */
export const ADDRESS_ANNOTATION = "ipledger.io/address";
export const ALLOCATION_ID_ANNOTATION = "ipledger.io/tenure";
export const CLUSTER_LABEL = "cluster.x-k8s.io/cluster-name";
export const WATCH_FILTER_LABEL = "cluster.x-k8s.io/watch-filter";
const PAUSED_ANNOTATION = "cluster.x-k8s.io/paused";
const MOVE_ANNOTATION = "clusterctl.cluster.x-k8s.io/delete-for-move";

/** An object may have 256 KiB of annotations. */
function dropOthersAnnotations({ metadata }: KubeObject): void {
  const isRead = (key: string): boolean =>
    key.startsWith("ipledger.io/") || key === PAUSED_ANNOTATION || key === MOVE_ANNOTATION;
  metadata.annotations = Object.fromEntries(Object.entries(metadata.annotations).filter(([key]) => isRead(key)));
}

const poolRef = z.object({ apiGroup: z.string().optional(), kind: z.string(), name: z.string() });
export type PoolRef = z.infer<typeof poolRef>;

const reference = z.object({ name: z.string().default("") }).prefault({});

const claimFields = z.object({
  spec: z.object({ poolRef, clusterName: z.string().optional() }),
  status: z.object({ addressRef: reference, conditions: z.array(condition).default([]) }).prefault({}),
});
export type Claim = KubeObject & z.infer<typeof claimFields>;

const addressFields = z.object({
  spec: z.object({ address: z.string(), prefix: z.number(), claimRef: reference, poolRef }),
});
export type IpAddress = KubeObject & z.infer<typeof addressFields>;

const clusterFields = z.object({ spec: z.object({ paused: z.boolean().optional() }).optional() });

const parsedClaim = memoized((object: KubeObject) => ifValid(() => ({ ...object, ...parse(claimFields, object) })));
const parsedAddress = memoized((object: KubeObject) => ifValid(() => ({ ...object, ...parse(addressFields, object) })));

/** v1beta1 admits objects without a spec. They name no pool, so they are nobody's. */
export function asClaim(object: KubeObject | undefined): Claim | undefined {
  return object && parsedClaim(object);
}

export function asAddress(object: KubeObject | undefined): IpAddress | undefined {
  return object && parsedAddress(object);
}

export function isBound(claim: Claim): boolean {
  return claim.status.addressRef.name !== "";
}

/** The message of a bound claim's Ready condition. */
export function boundMessage(range: string | undefined): string {
  return `bound to ${range}`;
}

export function readyOf(claim: { status: { conditions: Condition[] } }): Condition | undefined {
  return claim.status.conditions.find(({ type }) => type === "Ready");
}

export function clusterNameOf(claim: KubeObject & { spec: { clusterName?: string } }): string | undefined {
  return claim.spec.clusterName || claim.metadata.labels[CLUSTER_LABEL] || undefined;
}

/** A claim's machine is the owner that its infrastructure provider has given it, such as a VSphereVM or a Machine. */
export function consumerOf(object: KubeObject): Allocation["usedBy"] {
  const claim = asClaim(object);
  const cluster = claim && clusterNameOf(claim);
  const machine = object.metadata.ownerReferences.find(({ kind }) => /(Machine|VM)$/.test(kind))?.name;
  if (!cluster && !machine) return undefined;
  // The API server does not limit the length of an owner's name.
  return { ...(cluster && { cluster }), ...(machine && { machine: shorten(machine, 253) }) };
}

/** The annotation's presence counts, even with the value "false". */
export function isPaused(object: KubeObject): boolean {
  return (
    PAUSED_ANNOTATION in object.metadata.annotations ||
    (object.kind === CLUSTER.kind && parse(clusterFields, object).spec?.paused === true)
  );
}

const cidrBlocks = z
  .object({ cidrBlocks: z.array(z.string()) })
  .optional()
  .catch(undefined);
const networkFields = z.object({
  spec: z.object({ clusterNetwork: z.object({ pods: cidrBlocks, services: cidrBlocks }) }),
});
const endpointFields = z.object({ spec: z.object({ controlPlaneEndpoint: z.object({ host: z.string() }) }) });

/** A Cluster's ranges for `pods` and for `services`. */
export function privateRangesOf(cluster: KubeObject): { use: string; range: Range }[] {
  return Object.entries(networkFields.safeParse(cluster).data?.spec.clusterNetwork ?? {}).flatMap(([use, blocks]) =>
    (blocks?.cidrBlocks ?? []).flatMap((text) => ifValid(() => ({ use, range: parseRange(text) })) ?? []),
  );
}

/** Undefined unless the Cluster's control plane endpoint is an address. */
export function endpointOf(cluster: KubeObject): Range | undefined {
  const host = endpointFields.safeParse(cluster).data?.spec.controlPlaneEndpoint.host;
  return host ? ifValid(() => single(parseHost(host))) : undefined;
}

/** `clusterctl move` deletes the source's objects while their machines run on. */
export function isMovedAway({ metadata }: KubeObject): boolean {
  return metadata.deletionTimestamp !== undefined && MOVE_ANNOTATION in metadata.annotations;
}

/** Providers name an IPAddress after its claim. One that is named otherwise may be an owner itself. */
export function ownerRefOf({ metadata: { namespace, name }, spec }: IpAddress): Ref {
  return { kind: spec.claimRef.name === name ? CLAIM.kind : ADDRESS.kind, namespace, name };
}

export function claimRefOf({ metadata, spec }: IpAddress): Ref | undefined {
  const { name } = spec.claimRef;
  return isObjectName(name) ? { kind: CLAIM.kind, namespace: metadata.namespace, name } : undefined;
}

export function samePool(a: PoolRef, b: PoolRef): boolean {
  return a.apiGroup === b.apiGroup && a.kind === b.kind && a.name === b.name;
}

export async function addressesIn(read: Reader): Promise<IpAddress[]> {
  return (await read.list(ADDRESS)).flatMap((object) => asAddress(object) ?? []);
}

export async function claimsIn(read: Reader): Promise<Claim[]> {
  return (await read.list(CLAIM)).flatMap((object) => asClaim(object) ?? []);
}

export function isOwnedBy({ metadata }: IpAddress, claim: Claim): boolean {
  return metadata.ownerReferences.some(({ uid }) => uid === claim.metadata.uid);
}

/** Whether ipledger made or took over this IPAddress for an earlier claim of this claim's name. */
export function isLeftTo(address: IpAddress, claim: Claim): boolean {
  const { annotations, ownerReferences } = address.metadata;
  const hadClaim = ALLOCATION_ID_ANNOTATION in annotations && ownerReferences.some(({ kind }) => kind === CLAIM.kind);
  return hadClaim && !isOwnedBy(address, claim);
}
