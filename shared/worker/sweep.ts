/** The safety net: it finds all that needs a reconcile from the cluster and the ledger alone, without the forwarder. */

import { compareWithLedger, otherFindings, refsOf } from "../allocation/audit.ts";
import { ownersBeside, withUsage } from "../allocation/index.ts";
import { reviewOverflows } from "../allocation/overflow.ts";
import type { Usage } from "../allocation/usage.ts";
import { withholdListed } from "../allocation/withheld.ts";
import { groupBy } from "../base/lists.ts";
import { compare } from "../base/text.ts";
import type { Finding, FunctionDefinition } from "../controller/function.ts";
import type { Context, PoolView, Reader, Reason, Result } from "../controller/index.ts";
import { reconcileAll, refTo, snapshotFor, watchesOf } from "../controller/index.ts";
import { distinctRefs, type Ref, refKey } from "../controller/message.ts";
import { endMerging } from "../fleet/independent-pools.ts";
import { isTerminating, oldestFirst } from "../kube/index.ts";
import { memberName, type ObjectProblem } from "../ledger/index.ts";

const AT_ONCE = 50;
/** What the comparison also finds for an object whose allocation or release is under way. */
const MAY_BE_UNDER_WAY: Reason[] = ["Leaked", "Unrecorded", "NotWithheld", "Incomplete"];

/** Failures that are about one object, or that end by themselves. */
const HARMLESS_TO_OTHERS: Reason[] = ["InvalidObject", "InvalidRequest", "InstanceNotFound", "KeepsChanging"];

/** What a sweep has seen. Its times are in milliseconds. */
export interface Swept {
  at: number;
  waiters: number;
  oldestWaitSince: number | undefined;
  /** How many problems it found, by reason. */
  findings: Record<string, number>;
  problems: ObjectProblem[];
  waiting: ObjectProblem[];
  pools: (PoolView & { usage: Usage })[];
}

export async function sweep(definition: FunctionDefinition, context: Context): Promise<Swept> {
  let read = snapshotFor(definition, context);
  if (context.sweep) context.sweep.listed = read;
  let findings = await compareWithLedger(definition, context, read);
  const left = await withholdListed(definition, context, findings);
  const refs = [...(await unfinished(definition, context, read)), ...refsOf(left)];
  const results = await reconcileFromCursor(definition, context, distinctRefs(refs));

  // Only what the reconciles could not repair is worth an alert.
  const compareAgain = async (): Promise<void> => {
    const before = new Set(findings.map(keyOf));
    read = snapshotFor(definition, context);
    const found = await compareWithLedger(definition, context, read);
    findings = found.filter((each) => !MAY_BE_UNDER_WAY.includes(each.reason) || before.has(keyOf(each)));
  };
  if (await mayHaveChanged(findings, results, context, read)) await compareAgain();
  // A short-lived object can look wrong in both comparisons: the first may have met its allocation under way, and the
  // second its release. So such objects are reconciled, and compared a third time.
  const doubtful = refsOf(findings.filter(({ reason }) => MAY_BE_UNDER_WAY.includes(reason)));
  if (doubtful.length > 0 && context.clock.monotonic() < context.deadline) {
    await reconcileAll(context, doubtful, AT_ONCE);
    await compareAgain();
  }

  if (definition.holds !== "nothing") await reviewOverflows(context, findings);
  if (definition.independentPools) await endMerging(context);

  const pools = await logPools(definition, context, read);
  findings.push(...(await otherFindings(definition, context, read)), ...failuresIn(context));
  for (const finding of findings) await report(context, finding);
  const waits = await waitsOf(definition, context, read);
  context.log.write("info", `visited ${results.length}, found ${findings.length}`, {
    outcome: "swept",
    reason: "Swept",
    waiters: waits.waiters,
  });
  const problems = findings
    .filter(({ severity }) => severity === "problem")
    .map(({ reason, message, ref }) => ({ reason, message, object: ref && refKey(ref) }));
  const counts = Object.fromEntries(
    [...groupBy(problems, ({ reason }) => reason)].map(([reason, same]) => [reason, same.length]),
  );
  return { at: context.clock.now(), ...waits, findings: counts, problems, pools };
}

/** A finding that lasts, such as a quarantine, costs a read of its owner, and not a second comparison of everything. */
async function mayHaveChanged(
  findings: Finding[],
  results: Result[],
  context: Context,
  read: Reader,
): Promise<boolean> {
  const outcomes = new Set(results.map(({ outcome }) => outcome));
  if (outcomes.has("bound") || outcomes.has("moved")) return true;
  if (findings.length === 0) return false;
  if (outcomes.has("released") || findings.some(({ reason }) => MAY_BE_UNDER_WAY.includes(reason))) return true;
  const keys = new Set(refsOf(findings).map(refKey));
  const changes = (await ownersBeside(read, context))
    .filter(({ key }) => keys.has(refKey(key)))
    .map(async ({ key, revision }) => {
      const { snapshot } = await context.ledger.owner(key, context.functionName);
      return snapshot.document.revision !== revision;
    });
  return (await Promise.all(changes)).includes(true);
}

/** A sweep comes to its end even if every write is refused, as by an admission webhook. That must not pass for health. */
function failuresIn(context: Context): Finding[] {
  const results = context.sweep?.results ?? new Map<string, Result>();
  const failures = [...results].filter(
    ([, { outcome, reason }]) => outcome === "failed" && !HARMLESS_TO_OTHERS.includes(reason),
  );
  return failures.slice(0, 1).map(([key, { message }]) => ({
    severity: "problem",
    reason: "ReconcilesFail",
    message: `the reconcile failed for ${failures.length} of ${results.size} objects, such as ${key}: ${message}`,
  }));
}

async function logPools(definition: FunctionDefinition, context: Context, read: Reader): Promise<Swept["pools"]> {
  const views = ((await definition.pools?.(context, read)) ?? []).filter(({ problem }) => !problem);
  const pools = await withUsage(views, context.ledger);
  for (const { usage, ...pool } of pools) {
    context.log.write("info", `${pool.name} has ${usage.free} of ${usage.size} free`, {
      ...{ outcome: "usage", reason: "Usage", pool: pool.name, space: pool.space },
      ...{ usedPercent: usage.usedPercent, free: Number(usage.free), waiters: pool.waiting },
    });
  }
  return pools;
}

/** A queue that is refused reconciles only its oldest waiters, so the others are counted as they were listed. */
async function waitsOf(
  definition: FunctionDefinition,
  { config, sweep: state }: Context,
  read: Reader,
): Promise<Pick<Swept, "waiters" | "waiting" | "oldestWaitSince">> {
  const [waiting, reasons] = [[] as ObjectProblem[], new Map<string, string>()];
  let oldest = Number.POSITIVE_INFINITY;
  for (const { resource, summarize } of watchesOf(definition, config).filter(({ reconcile }) => reconcile)) {
    for (const each of (await read.list(resource)).filter((each) => !isTerminating(each)).sort(oldestFirst)) {
      const object = refKey(refTo(each));
      const [result, waiter] = [state?.results.get(object), summarize(each)?.waiter];
      if (result?.since) oldest = Math.min(oldest, Date.parse(result.since));
      if (result ? !isWaiting(result) : !waiter) continue;
      const [message, since] = [result?.message ?? waiter?.shown ?? "it waits for its pool", result?.since];
      if (result) reasons.set(message, result.reason);
      const reason = reasons.get(message) ?? "PoolExhausted";
      waiting.push({ reason, message, object, since: since ?? each.metadata.creationTimestamp });
    }
  }
  return { waiters: waiting.length, waiting, oldestWaitSince: Number.isFinite(oldest) ? oldest : undefined };
}

function isWaiting({ outcome }: Result): boolean {
  return outcome === "waiting" || outcome === "failed";
}

function keyOf({ reason, ref, address }: Finding): string {
  return `${reason} ${ref && refKey(ref)} ${address}`;
}

async function unfinished(definition: FunctionDefinition, context: Context, read: Reader): Promise<Ref[]> {
  const refs: Ref[] = [];
  for (const { resource, summarize, inOrder } of watchesOf(definition, context.config)) {
    const isInOrder = await inOrder?.(context, read);
    for (const object of await read.list(resource)) {
      const summary = isInOrder?.(object) ? undefined : summarize(object);
      // A waiter is left to its queue, which keeps the order.
      if (summary?.state === "unsettled" || summary?.state === "settled")
        refs.push(...(summary.waiter ? [summary.waiter.queue] : summary.wake));
    }
  }
  return refs;
}

/** A sweep that runs out of time leaves a cursor, so that the next one begins with what this one did not reach. */
async function reconcileFromCursor({ holds }: FunctionDefinition, context: Context, refs: Ref[]): Promise<Result[]> {
  // A function that holds nothing has no access to the ledger, so it keeps no cursor.
  const ledger = holds === "nothing" ? undefined : context.ledger;
  const cursorName = `sweep/${memberName(context.cluster.name, context.functionName)}`;
  const cursor = (await ledger?.meta(cursorName)) ?? "";
  const sorted = refs.toSorted((a, b) => compare(refKey(a), refKey(b)));
  const queue = [...sorted.filter((ref) => refKey(ref) >= cursor), ...sorted.filter((ref) => refKey(ref) < cursor)];
  const results: Result[] = [];
  // At least one wave, however long the lists took, so that the cursor always moves.
  do results.push(...(await Promise.all(queue.splice(0, AT_ONCE).map((ref) => context.reconcile(ref)))));
  while (queue.length > 0 && context.clock.monotonic() < context.deadline);
  const next = queue[0] ? refKey(queue[0]) : "";
  if (next !== cursor) await ledger?.editMeta(cursorName, () => next);
  return results;
}

async function report(
  context: Context,
  { severity, reason, message, ref, object, space, address }: Finding,
): Promise<void> {
  const fields = { outcome: "finding", reason, object: ref && refKey(ref), space, address } as const;
  context.log.write(severity === "notice" ? "info" : "warning", message, fields);
  if (object) await context.event(object, { type: "Warning", reason, message });
}
