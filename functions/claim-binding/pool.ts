import * as z from "zod";
import { serveWaiters } from "../../shared/allocation/index.ts";
import { InputError, ifValid } from "../../shared/base/errors.ts";
import { parse, typedObject } from "../../shared/base/schema.ts";
import { listSome } from "../../shared/base/text.ts";
import {
  type Controller,
  failed,
  GONE,
  type Ref,
  type Result,
  refKey,
  refTo,
  released,
  tell,
  unchanged,
  type Watch,
  waiting,
} from "../../shared/controller/index.ts";
import { ensureMetadata, isTerminating, type KubeObject, nameOf } from "../../shared/kube/index.ts";
import { type ClaimContext, FILTERED, passesFilter } from "./config.ts";
import { isCounted, recount } from "./counts.ts";
import { isIndexed, joinCluster, writeIndexes } from "./metal3/pool.ts";
import { grantsFrom } from "./network-claim/objects.ts";
import { isBound, isPaused } from "./objects.ts";
import { METAL3_KIND, type PoolKind } from "./pool-kinds.ts";
import { usesOfPool } from "./pool-uses.ts";
import { checkedOffer, POOL_MARKS, readPool, spaceOf, viewOf } from "./pools.ts";
import { preparePool } from "./prepare-pool.ts";
import { REASON } from "./reasons.ts";
import { addressesOf, claimsOf, listedUsersOf, networkClaimsOf } from "./users.ts";
import { summarizePool } from "./watches.ts";

/** `claims` summarizes both kinds of claim, which wait in one queue. */
export function poolController(kind: PoolKind, claims: Pick<Watch, "summarize">): Controller<ClaimContext> {
  return {
    resource: kind.resource,
    optional: true,
    verbs: {
      // Where owner references are guarded, as on OpenShift, only who may delete an object may give it an owner.
      object: kind === METAL3_KIND ? ["patch", "delete"] : ["patch"],
      finalizers: ["update"],
      ...((kind.hasCounts || kind === METAL3_KIND) && { status: ["patch"] }),
    },
    finalizers: [kind.finalizers.pool],
    annotations: POOL_MARKS,
    inUse: (pool, context) => usesOfPool(kind, pool, context),
    validate: (pool) => validate(kind, pool),
    summarize: summarizePool,
    reconcile: (ref, context) => reconcilePool(kind, claims, ref, context),
  };
}

async function reconcilePool(
  kind: PoolKind,
  claimWatch: Pick<Watch, "summarize">,
  ref: Ref,
  context: ClaimContext,
): Promise<Result> {
  const object = await context.kube.getIfServed(kind.resource, ref);
  const listed = await listedUsersOf(ref, context);
  const claims = listed?.claims ?? (await claimsOf(ref, context));
  const networkClaims = await networkClaimsOf(ref, context.sweep?.listed ?? context.kube);
  const isOurs = object && !isPaused(object) && passesFilter(context.config, object);
  const wait = kind === METAL3_KIND && isOurs ? await joinCluster(object, context) : undefined;
  if (object && wait) return wait.outcome === "waiting" ? tell(context, object, wait) : wait;
  if (!object || !isPaused(object))
    await serveWaiters(context, preAllocatedFirst(claimWatch, kind, object), ref, [...claims, ...networkClaims]);
  if (!object) return GONE;
  if (!passesFilter(context.config, object)) return FILTERED;
  if (kind === METAL3_KIND && !(listed && isIndexed(object, listed.addresses))) await writeIndexes(ref, context);
  if (!isPaused(object)) {
    if (isTerminating(object)) return letGo(kind, object, context);
    await preparePool(kind, { object, name: refKey(ref), space: spaceOf(object, context) }, context);
  }
  const pool = readPool(kind, object, context);
  if (pool instanceof InputError) return tell(context, object, failed(REASON.InvalidPool, pool.message));
  const needsRecount =
    kind.hasCounts && !(listed && (await isCounted(kind, pool, { ...listed, networkClaims }, context)));
  if (needsRecount) await recount(kind, ref, context, "thoroughly");
  return { ...unchanged("its waiters were served"), pool: viewOf(kind, pool) };
}

/** A claim with a pre-allocation asks for one address, which only its pool shows. It must not wait behind a full pool's queue. */
function preAllocatedFirst(
  watch: Pick<Watch, "summarize">,
  kind: PoolKind,
  pool: KubeObject | undefined,
): Pick<Watch, "summarize"> {
  const preAllocations = pool && kind === METAL3_KIND && ifValid(() => kind.offer(pool).preAllocations);
  if (!preAllocations) return watch;
  return {
    summarize(claim) {
      const summary = watch.summarize(claim);
      if (!summary?.waiter || !preAllocations.has(claim.metadata.name)) return summary;
      return { ...summary, waiter: { ...summary.waiter, isExact: true, wants: claim.metadata.name } };
    },
  };
}

/** A pool that is being deleted stays until no claim has an address from it. */
async function letGo(kind: PoolKind, pool: KubeObject, context: ClaimContext): Promise<Result> {
  const claims = await claimsOf(refTo(pool), context);
  const networkClaims = (await networkClaimsOf(refTo(pool), context.kube)).filter(
    (each) => grantsFrom(refTo(pool), each).length > 0,
  );
  const users = [...(await addressesOf(refTo(pool), context)), ...claims.filter(isBound), ...networkClaims].map(
    ({ metadata }) => nameOf(metadata),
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

/** The API server would drop an unknown field or refuse it, and a dropped `excludedAddresses` is a duplicate. */
function validate(kind: PoolKind, pool: KubeObject): void {
  parse(z.object({ spec: typedObject(kind.fields) }), pool);
  checkedOffer(kind, pool);
}
