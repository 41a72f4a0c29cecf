/** Finds the claims, IPAddresses and NetworkClaims of one pool. */

import { createHash } from "node:crypto";
import { groupBy } from "../../shared/base/lists.ts";
import { memoized } from "../../shared/base/memoized.ts";
import { type Reader, type Ref, refKey } from "../../shared/controller/index.ts";
import { type ClaimConfig, type ClaimContext, kindOf } from "./config.ts";
import { type NetworkClaim, networkClaimsIn, poolNamedBy } from "./network-claim/objects.ts";
import { ADDRESS, addressesIn, asAddress, asClaim, CLAIM, type Claim, claimsIn, type IpAddress } from "./objects.ts";
import type { PoolKind } from "./pool-kinds.ts";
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

export async function claimsOf(pool: Ref, { kube, config }: ClaimContext): Promise<Claim[]> {
  const claims = (await kube.list(CLAIM, { namespace: pool.namespace })).flatMap((object) => asClaim(object) ?? []);
  return claims.filter((claim) => refersTo(pool, claim, config));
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
  const addresses = (await kube.list(ADDRESS, options)).flatMap((object) => asAddress(object) ?? []);
  return addresses.filter((address) => refersTo(pool, address, config));
}

const groupedIn = memoized((read: Reader) =>
  memoized(async (config: ClaimConfig) => {
    const poolOf = (user: Claim | IpAddress): string | undefined => {
      const kind = kindOf(config, user.spec.poolRef);
      return kind && refKey(poolRefOf(kind, user));
    };
    return { claims: groupBy(await claimsIn(read), poolOf), addresses: groupBy(await addressesIn(read), poolOf) };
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
