/** Keeps `status.ipAddresses` of the in-cluster provider's pools up to date. */

import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import { countIn, overlappingGroups, usageOf, withUsage } from "../../shared/allocation/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import {
  forEachInParallel,
  type QueueController,
  type Ref,
  type Result,
  refTo,
  snapshotOf,
  unchanged,
} from "../../shared/controller/index.ts";
import { formatRange, IpSet, parseRange } from "../../shared/ip/index.ts";
import { ensureMetadata, type KubeObject } from "../../shared/kube/index.ts";
import { type ClaimContext, passesFilter, servedKinds } from "./config.ts";
import { grantsFrom, type NetworkClaim } from "./network-claim/objects.ts";
import { type IpAddress, isPaused } from "./objects.ts";
import type { PoolKind } from "./pool-kinds.ts";
import { allPools, type Pool, rangeOf, readPool, UNLABELLED_ANNOTATION } from "./pools.ts";
import { addressesOf, isLabelled, networkClaimsOf } from "./users.ts";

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

/** A message for it recounts the pool, and does nothing else. */
export function countsRefOf(pool: Ref): Ref {
  return { ...pool, kind: `${pool.kind}Counts` };
}

export function countsController(kind: PoolKind): QueueController<ClaimContext> {
  return {
    kind: countsRefOf({ kind: kind.resource.kind, name: "" }).kind,
    async reconcile(ref, context) {
      await recount(kind, { ...ref, kind: kind.resource.kind }, context);
      return unchanged("the pool's counts are up to date");
    },
  };
}

interface Users {
  addresses: IpAddress[];
  networkClaims: NetworkClaim[];
}

async function count(
  kind: PoolKind,
  pool: Pool,
  { addresses, networkClaims }: Users,
  { ledger }: ClaimContext,
): Promise<object> {
  const granted = networkClaims
    .flatMap((each) => grantsFrom(refTo(pool.object), each))
    .map(({ value }) => parseRange(value));
  const outside = [
    ...addresses.flatMap((address) => rangeOf(kind, address) ?? []).filter((range) => !pool.addresses.covers(range)),
    ...granted.filter((range) => !pool.forBlocks.covers(range)),
  ];
  const touched = countIn(pool, pool.addresses) - countIn(pool, pool.addresses.subtract(IpSet.of(granted)));
  const { size, free } = await usageOf(pool, ledger);
  return {
    total: capped(size),
    used: capped(BigInt(addresses.length) + touched),
    free: capped(free),
    outOfRange: new Set(outside.map(formatRange)).size,
  };
}

function isMarked({ metadata }: KubeObject): boolean {
  return UNLABELLED_ANNOTATION in metadata.annotations;
}

/** Whether a recount that found these users would write nothing. */
export async function isCounted(kind: PoolKind, pool: Pool, users: Users, context: ClaimContext): Promise<boolean> {
  const areLabelled = users.addresses.every((address) => isLabelled(kind, address));
  if (areLabelled === isMarked(pool.object) && !isPaused(pool.object)) return false;
  return isDeepStrictEqual(countsOf(pool.object), await count(kind, pool, users, context));
}

/**
 * Lists only the IPAddresses with the pool's label, unless the pool is marked as having others. A thorough recount finds
 * those, and marks the pool before it writes the counts. A quick one that is under way then loses its write.
 */
export async function recount(kind: PoolKind, ref: Ref, context: ClaimContext, how?: "thoroughly"): Promise<void> {
  const { kube, config } = context;
  const object = await kube.getIfServed(kind.resource, ref);
  const pool = object && passesFilter(config, object) ? readPool(kind, object, context) : undefined;
  if (!object || !pool || pool instanceof InputError) return;
  const isQuick = !how && !isMarked(object) && !isPaused(object);
  const addresses = await addressesOf(ref, context, isQuick ? "labelled" : undefined);
  const mark = addresses.every((address) => isLabelled(kind, address)) ? null : "true";
  const marked = isPaused(object)
    ? object
    : await ensureMetadata(kube, kind.resource, object, { annotations: { [UNLABELLED_ANNOTATION]: mark } });
  const counts = await count(kind, pool, { addresses, networkClaims: await networkClaimsOf(ref, kube) }, context);
  if (!isDeepStrictEqual(countsOf(marked), counts))
    await kube.patch(kind.resource, marked, { status: { ipAddresses: counts } }, { subresource: "status" });
}

/** An IPAddress wakes only its own pool, but it also changes what is free in every pool that overlaps that one. */
export async function recountSharedPools(_: Ref, context: ClaimContext): Promise<Result> {
  const { kube, config, ledger } = context;
  const read = snapshotOf(
    kube,
    servedKinds(config).map(({ resource }) => resource),
  );
  const pools = (await allPools(context, read)).flatMap(({ kind, pool }) =>
    pool instanceof InputError ? [] : [{ ...pool, kind }],
  );
  const overlapping = overlappingGroups(pools).flatMap((group) => group.pools);
  const counted = overlapping.filter(({ object }) => countsOf(object) && passesFilter(config, object));
  const outdated = (await withUsage(counted, ledger)).filter(
    ({ object, usage }) => countsOf(object)?.free !== capped(usage.free),
  );
  await forEachInParallel(outdated, 10, ({ kind, object, usage }) =>
    kube.patch(
      kind.resource,
      object,
      { status: { ipAddresses: { free: capped(usage.free) } } },
      { subresource: "status" },
    ),
  );
  return unchanged(`${outdated.length} pools were recounted`);
}
