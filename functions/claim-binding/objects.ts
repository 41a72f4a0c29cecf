/** Cluster API's claim, address and cluster, as far as we read them. */

import * as z from "zod";
import { ALLOCATION_ID_ANNOTATION } from "../../shared/allocation/index.ts";
import { ifValid } from "../../shared/base/errors.ts";
import { memoized } from "../../shared/base/memoized.ts";
import { parse } from "../../shared/base/schema.ts";
import { shorten } from "../../shared/base/text.ts";
import { isObjectName, type Ref, refTo } from "../../shared/controller/index.ts";
import { parseHost, parseRange, type Range, single } from "../../shared/ip/index.ts";
import { type Condition, condition, type KubeObject, type Resource, refKindOf } from "../../shared/kube/index.ts";
import type { Allocation } from "../../shared/ledger/index.ts";
import {
  IP_CLAIM,
  IP_CLAIM_FINALIZER,
  ipClaimFields,
  isOfMetal3,
  METAL3_ADDRESS,
  metal3AddressFields,
  REQUEST_ANNOTATION,
  readyOfIpClaim,
} from "./metal3/objects.ts";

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

/** A kind of claim, with the kind of object that has its address. */
export interface ClaimApi {
  claim: Resource;
  address: Resource;
  /** Where they do not depend on the kind of pool. */
  finalizers?: { claim: string; address: string };
}
export const CLUSTER_API: ClaimApi = { claim: CLAIM, address: ADDRESS };
export const METAL3_API: ClaimApi = {
  claim: IP_CLAIM,
  address: METAL3_ADDRESS,
  finalizers: { claim: IP_CLAIM_FINALIZER, address: "ipaddress.ipam.metal3.io" },
};

/** For a claim or an IPAddress, or a reference to one. */
export function apiOf(object: { kind: string; alias?: string }): ClaimApi {
  return [IP_CLAIM, METAL3_ADDRESS].map(refKindOf).includes(refKindOf(object)) ? METAL3_API : CLUSTER_API;
}

export function isClaim(ref: Ref): boolean {
  return ref.kind === apiOf(ref).claim.kind;
}

/** On a bound claim, its address. On a new one, the address that it asks for. */
export const ADDRESS_ANNOTATION = "ipledger.io/address";
export const CLUSTER_LABEL = "cluster.x-k8s.io/cluster-name";
export const WATCH_FILTER_LABEL = "cluster.x-k8s.io/watch-filter";
const PAUSED_ANNOTATION = "cluster.x-k8s.io/paused";
const MOVE_ANNOTATION = "clusterctl.cluster.x-k8s.io/delete-for-move";

/** An object may have 256 KiB of annotations. */
function dropOthersAnnotations({ metadata }: KubeObject): void {
  const isRead = (key: string): boolean =>
    key.startsWith("ipledger.io/") || [PAUSED_ANNOTATION, MOVE_ANNOTATION, REQUEST_ANNOTATION].includes(key);
  metadata.annotations = Object.fromEntries(Object.entries(metadata.annotations).filter(([key]) => isRead(key)));
}

const poolRef = z.object({ apiGroup: z.string().optional(), kind: z.string(), name: z.string() });
export type PoolRef = z.infer<typeof poolRef>;

const reference = z.object({ name: z.string().default("") }).prefault({});

const claimFields = z.object({
  spec: z.object({ poolRef, clusterName: z.string().optional() }),
  status: z.object({ addressRef: reference, conditions: z.array(condition).default([]) }).prefault({}),
});
type ClaimFields = z.infer<typeof claimFields> & { status: { errorMessage?: string } };
export type Claim = KubeObject & ClaimFields;

const addressFields = z.object({
  spec: z.object({ address: z.string(), prefix: z.number(), claimRef: reference, poolRef }),
});
export type IpAddress = KubeObject & z.infer<typeof addressFields>;

const clusterFields = z.object({ spec: z.object({ paused: z.boolean().optional() }).optional() });

const parsedClaim = memoized((object: KubeObject) =>
  ifValid(
    (): Claim => ({
      ...object,
      ...parse<ClaimFields>(apiOf(object) === CLUSTER_API ? claimFields : ipClaimFields, object),
    }),
  ),
);
const parsedAddress = memoized((object: KubeObject) =>
  ifValid(
    (): IpAddress => ({
      ...object,
      ...(apiOf(object) === CLUSTER_API ? parse(addressFields, object) : parse(metal3AddressFields, object)),
    }),
  ),
);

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

/** The Ready condition, or what an IPClaim has in its place. */
export function readinessOf(claim: Claim): Condition | undefined {
  const address = claim.metadata.annotations[ADDRESS_ANNOTATION];
  return apiOf(claim) === CLUSTER_API ? readyOf(claim) : readyOfIpClaim(claim, boundMessage(address));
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

/** Providers other than Metal3 name an IPAddress after its claim. One that is named otherwise may be an owner itself. */
export function ownerRefOf(address: IpAddress): Ref {
  const claim = claimRefOf(address);
  return claim && (claim.name === address.metadata.name || isOfMetal3(address)) ? claim : refTo(address);
}

export function claimRefOf(address: IpAddress): Ref | undefined {
  const [{ name }, { namespace }] = [address.spec.claimRef, address.metadata];
  return isObjectName(name) ? { kind: apiOf(address).claim.kind, namespace, name } : undefined;
}

export function samePool(a: PoolRef, b: PoolRef): boolean {
  return a.apiGroup === b.apiGroup && a.kind === b.kind && a.name === b.name;
}

export function isOwnedBy({ metadata }: IpAddress, claim: Claim): boolean {
  return metadata.ownerReferences.some(({ uid }) => uid === claim.metadata.uid);
}

/** Whether ipledger made or took over this IPAddress for an earlier claim of this claim's name. */
export function isLeftTo(address: IpAddress, claim: Claim): boolean {
  const { annotations, ownerReferences } = address.metadata;
  const hadClaim = ALLOCATION_ID_ANNOTATION in annotations && ownerReferences.some(({ kind }) => kind === claim.kind);
  return hadClaim && !isOwnedBy(address, claim);
}
