import * as z from "zod";
import { serveWaiters, usageOf } from "../../shared/allocation/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import { listSome } from "../../shared/base/text.ts";
import type { Controller, Ref, Result, Watch } from "../../shared/controller/index.ts";
import { failed, GONE, refKey, released, tell, unchanged, waiting } from "../../shared/controller/index.ts";
import { formatRange } from "../../shared/ip/index.ts";
import { ensureMetadata, isTerminating, type KubeObject, nameOf } from "../../shared/kube/index.ts";
import { type ClaimContext, FILTERED, passesFilter } from "./config.ts";
import { asClaim, CLAIM, type Claim, isBound, isPaused } from "./objects.ts";
import type { PoolKind } from "./pool-kinds.ts";
import { type Pool, RECORDED_ANNOTATION, rangeOf, readPool, spaceOf } from "./pools.ts";
import { addressesOf, preparePool, usersOf } from "./prepare-pool.ts";
import { REASON } from "./reasons.ts";
import { summarizePool } from "./watches.ts";

export function poolController(kind: PoolKind, claims: Watch): Controller<ClaimContext> {
  return {
    resource: kind.resource,
    optional: true,
    verbs: { object: ["patch"], finalizers: ["update"], ...(kind.hasCounts && { status: ["patch"] }) },
    finalizers: [kind.finalizers.pool],
    annotations: [RECORDED_ANNOTATION],
    summarize: summarizePool,
    reconcile: (ref, context) => reconcilePool(kind, claims, ref, context),
  };
}

async function reconcilePool(kind: PoolKind, claimWatch: Watch, ref: Ref, context: ClaimContext): Promise<Result> {
  const object = await context.kube.getIfServed(kind.resource, ref);
  const claims = await usersOf(ref, CLAIM, asClaim, context);
  if (!object || !isPaused(object)) await serveWaiters(context, claimWatch, ref, claims);
  if (!object) return GONE;
  if (!passesFilter(context.config, object)) return FILTERED;
  if (!isPaused(object)) {
    if (isTerminating(object)) return letGo(kind, object, claims, context);
    await preparePool(kind, { object, name: refKey(ref), space: spaceOf(object, context.cluster) }, context);
  }
  const pool = readPool(kind, object, context.cluster);
  if (pool instanceof InputError) return tell(context, object, failed(REASON.InvalidPool, pool.message));
  if (kind.hasCounts) await updateCounts(kind, pool, context);
  return unchanged("its waiters were served");
}

/** A pool that is being deleted stays until no claim has an address from it. */
async function letGo(kind: PoolKind, pool: KubeObject, claims: Claim[], context: ClaimContext): Promise<Result> {
  const users = [...(await addressesOf(pool, context)), ...claims.filter(isBound)].map(({ metadata }) =>
    nameOf(metadata),
  );
  if (users.length > 0) {
    return tell(
      context,
      pool,
      waiting(pool, REASON.PoolInUse, `it is being deleted, and waits for ${listSome([...new Set(users)].sort())}`),
    );
  }
  await ensureMetadata(context.kube, kind.resource, pool, { remove: [kind.finalizers.pool] });
  return released("it is empty, and may go");
}

const storedCounts = z.object({ status: z.object({ ipAddresses: z.record(z.string(), z.number()) }) });

async function updateCounts(kind: PoolKind, pool: Pool, context: ClaimContext): Promise<void> {
  const object = await context.kube.get(kind.resource, pool.object.metadata);
  if (!object) return;
  const addresses = await addressesOf(object, context);
  const outside = addresses
    .flatMap((address) => rangeOf(kind, address) ?? [])
    .filter((range) => !pool.addresses.covers(range));
  const { size, free } = usageOf(pool, await context.ledger.space(pool.space), context.clock.now());
  // A larger number does not survive JSON, and 2^63 - 1 comes out as one that the API server refuses.
  const capped = (count: bigint): number => Math.min(Number(count), Number.MAX_SAFE_INTEGER);
  const counts = {
    total: capped(size),
    used: addresses.length,
    free: capped(free),
    outOfRange: new Set(outside.map(formatRange)).size,
  };
  const stored = storedCounts.safeParse(object).data?.status.ipAddresses;
  if (Object.entries(counts).every(([name, count]) => stored?.[name] === count)) return;
  await context.kube.patch(kind.resource, object, { status: { ipAddresses: counts } }, { subresource: "status" });
}
