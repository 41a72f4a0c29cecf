/** Keeps `status.ipAddresses` of the in-cluster provider's pools up to date. */

import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { usageOf } from "../../shared/allocation/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import { type Ref, type Result, reconcileAll, refTo, snapshotOf, unchanged } from "../../shared/controller/index.ts";
import { formatRange } from "../../shared/ip/index.ts";
import type { KubeObject } from "../../shared/kube/index.ts";
import { type ClaimContext, servedKinds } from "./config.ts";
import type { PoolKind } from "./pool-kinds.ts";
import { allPools, type Pool, rangeOf } from "./pools.ts";
import { addressesOf } from "./prepare-pool.ts";

/** A message for it recounts the pools that share addresses with another. */
export const SHARED_POOLS: Ref = { kind: "SharedPools", name: "all" };

const storedCounts = z.object({ status: z.object({ ipAddresses: z.record(z.string(), z.number()) }) });

function countsOf(pool: KubeObject): Record<string, number> | undefined {
  return storedCounts.safeParse(pool).data?.status.ipAddresses;
}

/** A larger number does not survive JSON, and 2^63 - 1 comes out as one that the API server refuses. */
function capped(count: bigint): number {
  return Math.min(Number(count), Number.MAX_SAFE_INTEGER);
}

export async function updateCounts(kind: PoolKind, pool: Pool, context: ClaimContext): Promise<void> {
  const object = await context.kube.get(kind.resource, pool.object.metadata);
  if (!object) return;
  const addresses = await addressesOf(object, context);
  const outside = addresses
    .flatMap((address) => rangeOf(kind, address) ?? [])
    .filter((range) => !pool.addresses.covers(range));
  const { size, free } = await usageOf(pool, context.ledger);
  const counts = {
    total: capped(size),
    used: addresses.length,
    free: capped(free),
    outOfRange: new Set(outside.map(formatRange)).size,
  };
  if (isDeepStrictEqual(countsOf(object), counts)) return;
  await context.kube.patch(kind.resource, object, { status: { ipAddresses: counts } }, { subresource: "status" });
}

/** An IPAddress wakes only its own pool, but it also changes what is free in every pool that overlaps that one. */
export async function recountSharedPools(_: Ref, context: ClaimContext): Promise<Result> {
  const read = snapshotOf(
    context.kube,
    servedKinds(context.config).map(({ resource }) => resource),
  );
  const pools = (await allPools(context, read)).flatMap(({ pool }) => (pool instanceof InputError ? [] : [pool]));
  const outdated: Ref[] = [];
  for (const pool of pools) {
    const stored = countsOf(pool.object);
    const overlaps = (other: Pool): boolean =>
      other !== pool && other.space === pool.space && !other.addresses.intersect(pool.addresses).isEmpty;
    if (stored && pools.some(overlaps) && stored.free !== capped((await usageOf(pool, context.ledger)).free))
      outdated.push(refTo(pool.object));
  }
  await reconcileAll(context, outdated, 10);
  return unchanged(`${outdated.length} pools were recounted`);
}
