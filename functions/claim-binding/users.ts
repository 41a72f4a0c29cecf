/** Finds the claims, IPAddresses and NetworkClaims of one pool. */

import { createHash } from "node:crypto";
import { groupBy } from "../../shared/base/lists.ts";
import { memoized } from "../../shared/base/memoized.ts";
import { type Reader, type Ref, refKey } from "../../shared/controller/index.ts";
import type { ListOptions } from "../../shared/kube/index.ts";
import { type ClaimConfig, type ClaimContext, kindOf, servedApis } from "./config.ts";
import { type NetworkClaim, networkClaimsIn, poolNamedBy } from "./network-claim/objects.ts";
import { asAddress, asClaim, type Claim, type IpAddress } from "./objects.ts";
import { METAL3_KIND, type PoolKind, poolKindCalled } from "./pool-kinds.ts";
import { poolRefOf, refersTo } from "./pools.ts";

/** On the IPAddresses of a pool that has counts. A `poolRef` cannot be selected by, and a label can. */
export const POOL_LABEL = "ipledger.io/pool-id";

/** A digest, since a pool's name may be too long for a label. */
export function poolIdOf(pool: Ref): string {
  return createHash("sha256").update(refKey(pool)).digest("hex").slice(0, 16);
}

export function poolLabelFor(kind: PoolKind, user: Claim | IpAddress): Record<string, string> {
  return kind.hasCounts ? { [POOL_LABEL]: poolIdOf(poolRefOf(kind, user)) } : {};
}

export function isLabelled(kind: PoolKind, address: IpAddress): boolean {
  return !kind.hasCounts || address.metadata.labels[POOL_LABEL] === poolIdOf(poolRefOf(kind, address));
}

/** The claims of every kind that is served. */
export async function claimsIn(read: Reader, config: ClaimConfig, namespace?: string): Promise<Claim[]> {
  const lists = await Promise.all(servedApis(config).map((api) => read.list(api.claim, { namespace })));
  return lists.flat().flatMap((object) => asClaim(object) ?? []);
}

export async function addressesIn(read: Reader, config: ClaimConfig, options?: ListOptions): Promise<IpAddress[]> {
  const lists = await Promise.all(servedApis(config).map((api) => read.list(api.address, options)));
  return lists.flat().flatMap((object) => asAddress(object) ?? []);
}

/** Only Metal3's pools have IPClaims, so the other kinds need not list those. */
function configFor({ kind }: Ref, config: ClaimConfig): ClaimConfig {
  return { ...config, metal3: poolKindCalled(kind) === METAL3_KIND };
}

export async function claimsOf(pool: Ref, { kube, config }: ClaimContext): Promise<Claim[]> {
  return (await claimsIn(kube, configFor(pool, config), pool.namespace)).filter((claim) =>
    refersTo(pool, claim, config),
  );
}

/** Those that ask the pool, or have anything from it. */
export async function networkClaimsOf(pool: Ref, read: Reader): Promise<NetworkClaim[]> {
  const names = (claim: NetworkClaim): boolean =>
    [...claim.spec.requests, ...claim.status.allocations].some(
      (each) => refKey(poolNamedBy(claim, each)) === refKey(pool),
    );
  return (await networkClaimsIn(read, pool.namespace)).filter(names);
}

export async function addressesOf(pool: Ref, { kube, config }: ClaimContext, only?: "labelled"): Promise<IpAddress[]> {
  const options = { namespace: pool.namespace, ...(only && { labelSelector: `${POOL_LABEL}=${poolIdOf(pool)}` }) };
  const addresses = await addressesIn(kube, configFor(pool, config), options);
  return addresses.filter((address) => refersTo(pool, address, config));
}

const groupedIn = memoized((read: Reader) =>
  memoized(async (config: ClaimConfig) => {
    const poolOf = (user: Claim | IpAddress): string | undefined => {
      const kind = kindOf(config, user.spec.poolRef);
      return kind && refKey(poolRefOf(kind, user));
    };
    return {
      claims: groupBy(await claimsIn(read, config), poolOf),
      addresses: groupBy(await addressesIn(read, config), poolOf),
    };
  }),
);

/** In a sweep: the pool's users as the sweep has listed them, so that no pool lists them again. */
export async function listedUsersOf(
  pool: Ref,
  { sweep, config }: ClaimContext,
): Promise<{ claims: Claim[]; addresses: IpAddress[] } | undefined> {
  if (!sweep?.listed) return undefined;
  const { claims, addresses } = await groupedIn(sweep.listed)(config);
  return { claims: claims.get(refKey(pool)) ?? [], addresses: addresses.get(refKey(pool)) ?? [] };
}
