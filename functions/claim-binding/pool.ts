import * as z from "zod";
import { serveWaiters } from "../../shared/allocation/index.ts";
import { InputError, ifValid } from "../../shared/base/errors.ts";
import { parse, typedObject } from "../../shared/base/schema.ts";
import { listSome } from "../../shared/base/text.ts";
import {
  type Controller,
  failed,
  GONE,
  type InUse,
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
import { single } from "../../shared/ip/index.ts";
import { ensureMetadata, isTerminating, type KubeObject, nameOf } from "../../shared/kube/index.ts";
import { type ClaimContext, FILTERED, passesFilter } from "./config.ts";
import { isCounted, recount } from "./counts.ts";
import { grantsFrom } from "./network-claim/objects.ts";
import { isBound, isPaused } from "./objects.ts";
import { type PoolKind, parseGateway } from "./pool-kinds.ts";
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
    verbs: { object: ["patch"], finalizers: ["update"], ...(kind.hasCounts && { status: ["patch"] }) },
    finalizers: [kind.finalizers.pool],
    annotations: POOL_MARKS,
    inUse: (pool, context) => gatewayOf(kind, pool, context),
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
  if (!object || !isPaused(object)) await serveWaiters(context, claimWatch, ref, [...claims, ...networkClaims]);
  if (!object) return GONE;
  if (!passesFilter(context.config, object)) return FILTERED;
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

/** A block that contains its own pool's gateway is still handed out, as the in-cluster provider does. */
function gatewayOf(kind: PoolKind, pool: KubeObject, context: ClaimContext): InUse[] {
  const gateway = ifValid(() => single(parseGateway(parse(gatewayField, pool).spec.gateway)));
  if (!gateway || (kind.issuesBlocks && ifValid(() => kind.offer(pool).addresses.covers(gateway)))) return [];
  return [{ space: spaceOf(pool, context), range: gateway, role: "gateway", note: "its gateway" }];
}

const gatewayField = z.object({ spec: z.object({ gateway: z.string() }) });

/** The API server would drop an unknown field or refuse it, and a dropped `excludedAddresses` is a duplicate. */
function validate(kind: PoolKind, pool: KubeObject): void {
  const fields = Object.fromEntries(kind.fields.map((field) => [field, z.unknown().optional()]));
  parse(z.object({ spec: typedObject(fields) }), pool);
  checkedOffer(kind, pool);
}
