/** A NetworkClaim and its ConfigMap, as far as we read them. */

import * as z from "zod";
import { ifValid } from "../../../shared/base/errors.ts";
import { memoized } from "../../../shared/base/memoized.ts";
import { parse, parseJson } from "../../../shared/base/schema.ts";
import { isObjectName, type Reader, type Ref, refKey } from "../../../shared/controller/index.ts";
import { parseRange } from "../../../shared/ip/index.ts";
import { CONFIG_MAP, condition, type KubeObject, type Resource } from "../../../shared/kube/index.ts";
import type { PoolRef } from "../objects.ts";
import { POOL_KINDS, type PoolKind } from "../pool-kinds.ts";
import { poolRefOf } from "../pools.ts";

export const NETWORK_CLAIM: Resource = {
  ...{ group: "ipledger.io", versions: ["v1alpha1"] },
  ...{ kind: "NetworkClaim", plural: "networkclaims", namespaced: true },
};
export const FINALIZER = "ipledger.io/release-address";

/** On the ConfigMaps that are ours. */
export const VALUES_LABEL = "ipledger.io/network-claim";
export const VALUES: Resource = { ...CONFIG_MAP, labelSelector: `${VALUES_LABEL}=true`, needs: NETWORK_CLAIM };

/** Repeats `status.allocations`, because `clusterctl move` and a restore from backup drop the status. */
export const GRANTS_ANNOTATION = "ipledger.io/allocations";

const poolRef = z.object({
  apiGroup: z.string().optional(),
  kind: z.string(),
  name: z.string().refine(isObjectName, "is not a Kubernetes name"),
});

export const request = z.object({
  name: z.string(),
  poolRef,
  count: z.int().min(1).optional(),
  prefixLength: z.int().min(0).max(128).optional(),
  address: z.string().optional(),
});
export type Request = z.infer<typeof request>;

/** What one request has got. */
const grant = z.object({
  request: z.string(),
  poolRef,
  /** An address, `FIRST-LAST` or a CIDR, whichever was asked for. */
  value: z
    .string()
    .refine((text) => ifValid(() => parseRange(text)) !== undefined, "is not an address, a range or a CIDR"),
  /** For an address: those of its pool when it was issued. */
  prefix: z.string().optional(),
  gateway: z.string().optional(),
  /** The id of its allocation. */
  id: z.string().optional(),
});
export type Grant = z.infer<typeof grant>;
const grants = z.array(grant).max(1000);

const fields = z.object({
  spec: z.object({ clusterName: z.string().optional(), requests: z.array(request) }),
  status: z
    .object({
      values: z.record(z.string(), z.string()).default({}),
      allocations: grants.default([]),
      waitingFor: z.string().optional(),
      conditions: z.array(condition).default([]),
    })
    .prefault({}),
});
export type NetworkClaim = KubeObject & z.infer<typeof fields>;

/** Throws an InputError. */
export const parseNetworkClaim = memoized(
  (object: KubeObject): NetworkClaim => ({ ...object, ...parse(fields, object) }),
);

export async function networkClaimsIn(read: Reader, namespace?: string): Promise<NetworkClaim[]> {
  return (await read.list(NETWORK_CLAIM, { namespace })).flatMap(
    (object) => ifValid(() => parseNetworkClaim(object)) ?? [],
  );
}

export function annotationFor(all: readonly Grant[]): string | null {
  const portable = all.map(({ request, poolRef, value, prefix, gateway }) => ({
    request,
    poolRef,
    value,
    prefix,
    gateway,
  }));
  return all.length > 0 ? JSON.stringify(portable) : null;
}

/** Whoever may edit the claim may have written these. Undefined if the annotation cannot be read. */
export function annotatedOn({ metadata }: NetworkClaim): Grant[] | undefined {
  return ifValid(() => parseJson(grants, metadata.annotations[GRANTS_ANNOTATION] ?? "[]"))?.map(
    ({ id: _, ...rest }) => rest,
  );
}

/** A request may leave out the API group. An `IPPool` is then OpenShift's. */
export function poolKindOf({ apiGroup, kind }: PoolRef): PoolKind | undefined {
  return POOL_KINDS.find(({ resource }) => resource.kind === kind && resource.group === (apiGroup ?? resource.group));
}

export function poolNamedBy({ metadata }: KubeObject, { poolRef }: Pick<Request, "poolRef">): Ref {
  const kind = poolKindOf(poolRef);
  return kind ? poolRefOf(kind, { metadata, spec: { poolRef } }) : { kind: poolRef.kind, name: poolRef.name };
}

export function grantsFrom(pool: Ref, claim: NetworkClaim): Grant[] {
  return claim.status.allocations.filter((each) => refKey(poolNamedBy(claim, each)) === refKey(pool));
}

/** The pool that it waits for, if it does. */
export function queueOf(claim: NetworkClaim): Ref | undefined {
  const waiting = claim.spec.requests.find(({ name }) => name === claim.status.waitingFor);
  return waiting && poolNamedBy(claim, waiting);
}
