/** Reads a NetworkClaim with its pools and its ConfigMap, and says which addresses it shows. */

import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { isImported } from "../../../shared/allocation/import.ts";
import { isNamesake } from "../../../shared/allocation/index.ts";
import { InputError, ifValid } from "../../../shared/base/errors.ts";
import type { ObservedAddress, OwnerKind, Reader, Ref, Subject } from "../../../shared/controller/index.ts";
import { refKey } from "../../../shared/controller/index.ts";
import { formatRange, parseRange } from "../../../shared/ip/index.ts";
import { isTerminating, type KubeObject } from "../../../shared/kube/index.ts";
import { type Allocation, isWithheld, type OwnedAllocation, type Owner } from "../../../shared/ledger/index.ts";
import type { ClaimContext } from "../config.ts";
import { homeOf, poolOf } from "../load.ts";
import { clusterNameOf, isMovedAway, readyOf } from "../objects.ts";
import { poolKindCalled } from "../pool-kinds.ts";
import { placeOf, readPool } from "../pools.ts";
import {
  annotatedOn,
  type Grant,
  NETWORK_CLAIM,
  type NetworkClaim,
  parseNetworkClaim,
  poolKindOf,
  poolNamedBy,
  type Request,
  VALUES,
} from "./objects.ts";
import { exactRangeOf, formOfText, grantFor, meets, offerFor } from "./requests.ts";

export interface NetworkSubject extends Subject {
  object: NetworkClaim | undefined;
  /** By `refKey`: the pools that it names, if they exist and are served. */
  pools: Map<string, KubeObject>;
  /** Set when one of them exists, but the API server cannot return it. */
  poolError?: string;
  /** The ConfigMap of its name, which may be somebody else's. */
  configMap?: KubeObject;
  /** What it has. */
  shown: Grant[];
}

async function load(ref: Ref, read: Reader, context: ClaimContext, owner?: Owner): Promise<NetworkSubject> {
  const object = await read.getIfServed(NETWORK_CLAIM, ref);
  const claim = object && ifValid(() => parseNetworkClaim(object));
  const subject: NetworkSubject = { object: claim, pools: new Map(), shown: [], isForeign: object && !claim };
  if (!claim) return subject;
  const named = [...claim.spec.requests, ...claim.status.allocations, ...(annotatedOn(claim) ?? [])];
  const held = owner?.allocations.flatMap((each) => grantIn(each) ?? []) ?? [];
  const byPool = new Map([...named, ...held].map((each) => [refKey(poolNamedBy(claim, each)), each.poolRef]));
  const readPools = [...byPool].map(async ([name, poolRef]) => {
    const spec = { poolRef: { ...poolRef, apiGroup: poolKindOf(poolRef)?.resource.group } };
    const { pool, poolError } = await poolOf({ metadata: claim.metadata, spec }, read, context.config);
    if (pool) subject.pools.set(name, pool);
    subject.poolError ??= poolError;
  });
  [subject.configMap] = await Promise.all([read.getIfServed(VALUES, ref), ...readPools]);
  if (isMovedAway(claim)) return { ...subject, whyGone: "its NetworkClaim was deleted by clusterctl move" };
  return { ...subject, shown: [...claim.status.allocations, ...(await broughtAlong(claim, subject, context))] };
}

/**
 * The status is ours alone, but anyone who may create a claim can write the annotation, or copy it from another claim. So a
 * value there counts as the claim's own only if the ledger has it for a namesake, or is being rebuilt from the clusters.
 * Any other is a request for that very value, which is granted only if it is free and within the quota.
 */
async function broughtAlong(claim: NetworkClaim, { pools }: NetworkSubject, context: ClaimContext): Promise<Grant[]> {
  const { metadata, status, spec } = claim;
  const key = {
    cluster: context.cluster.name,
    group: NETWORK_CLAIM.group,
    kind: NETWORK_CLAIM.kind,
    namespace: metadata.namespace ?? "",
    name: metadata.name,
  };
  const poolFor = (each: Pick<Request, "poolRef">) => {
    const [kind, object] = [poolKindOf(each.poolRef), pools.get(refKey(poolNamedBy(claim, each)))];
    const pool = kind && object && readPool(kind, object, context);
    return pool instanceof InputError ? undefined : pool;
  };
  const namesakesWith = async ({ value }: Grant): Promise<OwnedAllocation[]> =>
    (await context.ledger.allocationsAt(parseRange(value))).filter(
      ({ owner, allocation }) =>
        isNamesake(owner, key) && !isWithheld(allocation) && allocation.range === formatRange(parseRange(value)),
    );
  const brought: Grant[] = [];
  const isNew = ({ request, value }: Grant): boolean =>
    ![...status.allocations, ...brought].some(
      (each) => each.value === value || (each.request === request && status.allocations.includes(each)),
    );
  for (const grant of (annotatedOn(claim) ?? []).filter(isNew)) {
    const pool = poolFor(grant);
    const isOffered = pool && offerFor(formOfText(grant.value), pool).covers(parseRange(grant.value));
    const isHere = ({ allocation }: OwnedAllocation): boolean => !pool || allocation.space === pool.space;
    if ((await namesakesWith(grant)).some(isHere) || (isOffered && !(await isImported(context)))) brought.push(grant);
  }
  // As with an IPAddressClaim, to ask for an address that a namesake has left in quarantine is to take it over.
  for (const asked of isTerminating(claim) ? [] : spec.requests) {
    const [range, pool] = [ifValid(() => exactRangeOf(asked)), poolFor(asked)];
    const grant = range && pool && grantFor(asked, range, pool);
    if (!grant || [...status.allocations, ...brought].some((each) => meets(each, asked))) continue;
    const isLeft = ({ owner, allocation }: OwnedAllocation): boolean =>
      allocation.space === pool.space &&
      allocation.uid !== metadata.uid &&
      (allocation.state === "quarantined" || owner.cluster === key.cluster);
    if ((await namesakesWith(grant)).some(isLeft)) brought.push(grant);
  }
  return brought;
}

/** What an allocation records of its grant, so that the ledger alone can give the claim its values again. */
export function recordOf({ request, value, prefix, gateway }: Grant): Required<Pick<Allocation, "request" | "detail">> {
  return { request, detail: { value, ...(prefix && { prefix }), ...(gateway && { gateway }) } };
}

export function grantIn({
  request,
  pool,
  tenure: id,
  detail: { value, prefix, gateway } = {},
}: Allocation): Grant | undefined {
  const [kind, name] = [pool.replace(/\/.*/, ""), pool.replace(/.*\//, "")];
  const resource = poolKindCalled(kind)?.resource;
  const poolRef = resource?.alias ? { apiGroup: resource.group, kind: resource.kind, name } : { kind, name };
  return request && value
    ? { request, poolRef, value, ...(prefix && { prefix }), ...(gateway && { gateway }), id }
    : undefined;
}

const configMapData = z.object({ data: z.record(z.string(), z.string()).default({}) });

export function dataOf(configMap: KubeObject | undefined): Record<string, string> {
  return configMapData.safeParse(configMap).data?.data ?? {};
}

function observedOn(
  { object: claim, pools, shown, configMap }: NetworkSubject,
  context: ClaimContext,
): ObservedAddress[] {
  if (!claim) return [];
  const isAmiss =
    readyOf(claim)?.status === "True" &&
    !isTerminating(claim) &&
    !isDeepStrictEqual(dataOf(configMap), claim.status.values);
  return shown.map((grant, i) => {
    const pool = poolNamedBy(claim, grant);
    return {
      ...{ ...placeOf(pool, pools.get(refKey(pool)), context), ...recordOf(grant) },
      ...{ range: parseRange(grant.value), allocationId: grant.id },
      problem: isAmiss && i === 0 ? "its ConfigMap is missing, or has been edited" : undefined,
    };
  });
}

export const NETWORK_CLAIM_OWNERS: OwnerKind<NetworkSubject, ClaimContext> = {
  load,
  addresses: observedOn,
  hasMany: true,
  keepsAddress: true,
  usedBy(object) {
    const cluster = ifValid(() => clusterNameOf(parseNetworkClaim(object)));
    return cluster ? { cluster } : undefined;
  },
  homeOf,
};
