import { clusterRangeWarning } from "../../shared/allocation/index.ts";
import { InputError, ifValid } from "../../shared/base/errors.ts";
import { groupBy } from "../../shared/base/lists.ts";
import { listSome } from "../../shared/base/text.ts";
import type { Snapshot } from "../../shared/controller/index.ts";
import { type Finding, type PoolView, type Reader, type Reason, refKey, refTo } from "../../shared/controller/index.ts";
import { membersAskingFor } from "../../shared/fleet/independent-pools.ts";
import { IpSet, parseHost } from "../../shared/ip/index.ts";
import { isTerminating, type KubeObject, nameOf } from "../../shared/kube/index.ts";
import { type ClaimContext, kindOf } from "./config.ts";
import { grantsFrom, networkClaimsIn, queueOf } from "./network-claim/objects.ts";
import { CLUSTER, type Claim, clusterNameOf, isBound, privateRangesOf } from "./objects.ts";
import { allPools, isPlausible, poolRefOf, rangeOf, refersTo, spaceOf, viewOf } from "./pools.ts";
import { REASON } from "./reasons.ts";
import { nearestPool, typoInPoolRef } from "./typos.ts";
import { addressesIn, claimsIn } from "./users.ts";

const HOW_TO_SEPARATE =
  "If they are separate networks, set independentPools in the config, or give one pool another ipledger.io/space";

export async function pools(context: ClaimContext, read: Reader): Promise<PoolView[]> {
  const waiting = new Map<string, number>();
  for (const claim of await claimsIn(read, context.config)) {
    const kind = kindOf(context.config, claim.spec.poolRef);
    const pool = kind && refKey(poolRefOf(kind, claim));
    if (pool && !isBound(claim)) waiting.set(pool, (waiting.get(pool) ?? 0) + 1);
  }
  for (const pool of (await networkClaimsIn(read)).flatMap((claim) => queueOf(claim) ?? []).map(refKey))
    waiting.set(pool, (waiting.get(pool) ?? 0) + 1);
  return (await allPools(context, read)).map(({ kind, object, pool }): PoolView => {
    const name = refKey(refTo(object));
    const view = { name, space: spaceOf(object, context), waiting: waiting.get(name) ?? 0 };
    if (pool instanceof InputError) return { ...view, addresses: IpSet.empty, problem: pool.message };
    return { ...view, ...viewOf(kind, pool), howToSeparate: HOW_TO_SEPARATE };
  });
}

export async function audit(context: ClaimContext, read: Snapshot): Promise<Finding[]> {
  const { config } = context;
  const findings: Finding[] = [];
  const found = (object: KubeObject, reason: Reason, message: string): number =>
    findings.push({ severity: "problem", reason, message, object, ref: refTo(object) });
  const [all, claims] = [await allPools(context, read), await claimsIn(read, config)];
  for (const claim of claims) {
    const [typo, kind] = [typoInPoolRef(claim), kindOf(config, claim.spec.poolRef)];
    if (typo) found(claim, REASON.UnknownPoolKind, typo);
    if (!kind || read.unreadable.has(kind.resource) || isTerminating(claim)) continue;
    const pool = poolRefOf(kind, claim);
    if (await read.get(kind.resource, pool)) continue;
    const reachable = all
      .map(({ object }) => refTo(object))
      .filter((each) => [undefined, claim.metadata.namespace].includes(each.namespace));
    found(claim, "PoolNotReady", `${refKey(pool)} does not exist${nearestPool(pool, reachable)}`);
  }
  for (const { object, pool } of all) {
    const users = isTerminating(object) ? claims.filter((claim) => refersTo(refTo(object), claim, config)) : [];
    const networkClaims = isTerminating(object) ? await networkClaimsIn(read) : [];
    const names = [
      ...users.filter(isBound),
      ...networkClaims.filter((each) => grantsFrom(refTo(object), each).length > 0),
    ].map(({ metadata }) => nameOf(metadata));
    if (pool instanceof InputError) found(object, REASON.InvalidPool, pool.message);
    if (names.length > 0)
      found(object, REASON.PoolInUse, `it is being deleted, and waits for ${listSome(names.sort())}`);
  }
  for (const address of await addressesIn(read, config)) {
    const kind = kindOf(config, address.spec.poolRef);
    if (ifValid(() => parseHost(address.spec.address)) === undefined) {
      found(address, "InvalidObject", "spec.address: is not an IP address, so it is not protected");
      continue;
    }
    if (!kind || read.unreadable.has(kind.resource)) continue;
    const [range, poolRef] = [rangeOf(kind, address), poolRefOf(kind, address)];
    const pool = await read.get(kind.resource, poolRef);
    if (!range)
      found(address, "InvalidObject", "spec: is not a plain address with a valid prefix, so it is only withheld");
    else if (!isPlausible(range, kind, pool)) {
      const why = `${refKey(poolRef)} does not ${pool ? "hand out such a block" : "exist"}`;
      found(address, "InvalidObject", `spec.prefix: /${address.spec.prefix} cannot be confirmed, because ${why}`);
    }
  }
  return [...findings, ...(await disagreements(context)), ...(await clusterRangeWarnings(context, read, claims))];
}

async function disagreements({ ledger, cluster, config, independentPools }: ClaimContext): Promise<Finding[]> {
  const space = await ledger.space(cluster.space);
  const others = listSome(membersAskingFor(space, !config.independentPools));
  const state = independentPools ? "independent" : "not independent";
  const message = `this config has independentPools: ${config.independentPools}, but ${others} last ran with ${!config.independentPools}, so the pools of space ${space.name} are ${state}`;
  return others ? [{ severity: "problem", reason: REASON.IndependentPoolsDiffer, message, space: space.name }] : [];
}

/** Compares each Cluster's pod and service ranges with the pools that its claims draw from. */
async function clusterRangeWarnings(context: ClaimContext, read: Reader, claims: readonly Claim[]): Promise<Finding[]> {
  const claimsBy = groupBy(claims, (claim) => nameOf({ ...claim.metadata, name: clusterNameOf(claim) ?? "" }));
  const clusters = (await read.list(CLUSTER)).filter(({ metadata }) => claimsBy.has(nameOf(metadata)));
  const views = new Map(clusters.length > 0 ? (await pools(context, read)).map((view) => [view.name, view]) : []);
  return clusters.flatMap((object) => {
    const drawnFrom = claimsBy.get(nameOf(object.metadata))?.flatMap((claim) => {
      const kind = kindOf(context.config, claim.spec.poolRef);
      return (kind && views.get(refKey(poolRefOf(kind, claim)))) ?? [];
    });
    const warnings = [...new Set(drawnFrom)].flatMap((pool) =>
      privateRangesOf(object).flatMap(({ use, range }) =>
        clusterRangeWarning(pool, range, `the range for ${use} of Cluster ${nameOf(object.metadata)}`),
      ),
    );
    return warnings.map((warning) => ({ ...warning, object, ref: refTo(object) }));
  });
}
