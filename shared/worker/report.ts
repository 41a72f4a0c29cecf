/** What a function tells the ledger after each sweep, so that `ipledger status` need not ask any cluster. */

import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { isRecent } from "../base/clock.ts";
import { compare, shorten } from "../base/text.ts";
import { VERSION } from "../base/version.ts";
import type { Context, FunctionDefinition, PoolView } from "../controller/index.ts";
import type { ClusterShape, ObjectProblem, PoolReport, Problem, SweepReport } from "../ledger/index.ts";
import type { Swept } from "./sweep.ts";

/** One or two sweeps may fail or be late. After three, the function was most likely switched off. */
export const MOST_MISSED_SWEEPS = 3;
/** About a thousand pools. It keeps a report well under Firestore's 1 MiB, and a whole fleet's quick to read. */
export const MOST_POOL_BYTES = 150_000;

/** Of its problems, and of its waiters. The rest are only counted. */
export const MOST_LISTED = 20;

export function listed(problems: readonly ObjectProblem[]): ObjectProblem[] {
  return problems
    .toSorted((a, b) => compare(a.since ?? "", b.since ?? ""))
    .slice(0, MOST_LISTED)
    .map((each) => ({ ...each, message: shorten(each.message, 400) }));
}

export function sweepMsOf({ sweepMinutes }: FunctionDefinition): number {
  return sweepMinutes * 60_000;
}

/** Equal for two configs exactly if they give a function the same settings, however each is written. */
export function configDigest({ space, allowedSpaces }: ClusterShape, config: unknown): string {
  const canonical = (_: string, value: unknown): unknown => {
    if (typeof value === "bigint") return `${value}`;
    const isMap = typeof value === "object" && value !== null && !Array.isArray(value);
    return isMap ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => compare(a, b))) : value;
  };
  const text = JSON.stringify([space, allowedSpaces.toSorted(), config], canonical);
  return createHash("sha256").update(text).digest("hex").slice(0, 16);
}

export function reportSweep(definition: FunctionDefinition, context: Context, swept: Swept): Promise<void> {
  const { waiters, oldestWaitSince, findings } = swept;
  let bytes = 0;
  const pools = swept.pools.map(packed).filter((pool) => {
    bytes += JSON.stringify(pool).length;
    return bytes <= MOST_POOL_BYTES;
  });
  const sweep = {
    at: new Date(swept.at).toISOString(),
    oldestWaitSince: oldestWaitSince === undefined ? undefined : new Date(oldestWaitSince).toISOString(),
    ...{ waiters, findings, pools, poolsLeftOut: swept.pools.length - pools.length },
    ...{ problems: listed(swept.problems), waiting: listed(swept.waiting) },
  };
  return report(definition, context, () => ({ sweep }));
}

export function reportFailure(definition: FunctionDefinition, context: Context, problem: Problem): Promise<void> {
  const failure = { reason: problem.reason, message: problem.message, at: new Date(context.clock.now()).toISOString() };
  return report(definition, context, (before) => ({ sweep: before?.sweep, failure }));
}

/** The same news is written once in half a sweep period at most, however often its message is delivered. */
async function report(
  definition: FunctionDefinition,
  { cluster, config, ledger, clock }: Context,
  news: (before?: SweepReport) => Pick<SweepReport, "sweep" | "failure">,
): Promise<void> {
  if (definition.holds === "nothing") return;
  const who = {
    cluster: cluster.name,
    function: definition.name,
    version: VERSION,
    config: configDigest(cluster, config),
  };
  const timeless = (each: SweepReport): unknown =>
    JSON.parse(JSON.stringify({ ...each, sweep: { ...each.sweep, at: "" }, failure: { ...each.failure, at: "" } }));
  await ledger.reports.sweep(cluster.name, definition.name).edit((before) => {
    const next = { ...who, ...news(before) };
    const isFresh = before && isRecent(reportedAt(before), clock.now(), sweepMsOf(definition) / 2);
    const isKnown = isFresh && isDeepStrictEqual(timeless(before), timeless(next));
    // After a failed write, only another write shows that the ledger works again.
    return isKnown && !ledger.records.failure ? undefined : next;
  });
}

export function reportedAt({ sweep, failure }: SweepReport): number {
  return Date.parse((failure ?? sweep)?.at ?? "");
}

export function packed(pool: PoolView): PoolReport {
  const { name, space, addresses, nested, blockLength, subnetLength, namespaceQuota, waiting } = pool;
  const sets = { addresses: addresses.pack(), nested: nested?.pack() };
  return { name, space, ...sets, blockLength, subnetLength, namespaceQuota: namespaceQuota?.toString(), waiting };
}
