/** Serves the objects that wait for a pool: first those that ask for one particular address, and then the oldest. */

import { compare } from "../base/text.ts";
import type { AnyController, Context, Ref, Result, Waiter, Watch } from "../controller/index.ts";
import { isAboutPool, refKey, refTo, unchanged } from "../controller/index.ts";
import { type KubeObject, oldestFirst, type Resource } from "../kube/index.ts";
import { gatesOf } from "../ledger/index.ts";
import { Line } from "./line.ts";

/** One full batch of the ledger's. */
const LARGEST_WAVE = 200;

/**
 * Serves the waiters of the pools of one kind. Given a Resource it also watches them, and so notices a pool that grows.
 */
export function queueFor<C extends Context>(watch: Watch, pools: Resource | string): AnyController<C> {
  const reconcile = async (queue: Ref, context: C): Promise<Result> => {
    await serveWaiters(context, watch, queue, await context.kube.list(watch.resource, { namespace: queue.namespace }));
    return unchanged("its waiters were served");
  };
  if (typeof pools === "string") return { kind: pools, reconcile };
  return {
    resource: pools,
    reconcile,
    summarize: (pool) => ({ fields: pool.spec, wake: [refTo(pool)], state: "settled" }),
  };
}

export function waitersIn(
  watch: Pick<Watch, "summarize">,
  queue: Ref,
  objects: readonly KubeObject[],
  arrivalOf: Context["arrivalOf"] = () => 0,
): (Waiter & { ref: Ref })[] {
  return objects
    .flatMap((object) => {
      const waiter = watch.summarize(object)?.waiter;
      return waiter && refKey(waiter.queue) === refKey(queue) ? [{ ...waiter, object, ref: refTo(object) }] : [];
    })
    .sort(
      (a, b) =>
        Number(b.isExact ?? false) - Number(a.isExact ?? false) ||
        compare(a.object.metadata.creationTimestamp, b.object.metadata.creationTimestamp) ||
        arrivalOf(a.ref) - arrivalOf(b.ref) ||
        oldestFirst(a.object, b.object),
    );
}

/**
 * Reconciles waiters in waves that grow, so that a full pool costs one reconcile and a crowd shares its commits. Once
 * the pool has refused one, those behind it that want the same are reconciled only if their status names another cause,
 * or an address is reserved for them.
 */
export async function serveWaiters(
  context: Context,
  watch: Pick<Watch, "summarize">,
  queue: Ref,
  objects: readonly KubeObject[],
): Promise<void> {
  const requestOf = ({ isExact = false, wants }: Waiter): string => `${isExact} ${wants}`;
  const refusals = new Map<string, string[]>();
  let waiters = waitersIn(watch, queue, objects, context.arrivalOf);
  let keptFor: Set<string> | undefined;
  for (let size = 1; waiters.length > 0 && context.clock.monotonic() < context.deadline; size *= 4) {
    const line = new Line(context.clock);
    const wave = waiters.splice(0, Math.min(size, LARGEST_WAVE)).map(async (waiter) => {
      const { turn, leave } = line.join();
      const { reason, message } = await context.reconcile(waiter.ref, turn).finally(leave);
      // A quota's message names the namespace, so that refusal stands only for the waiters that have had the same.
      if (isAboutPool(reason) || reason === "QuotaExceeded")
        refusals.set(requestOf(waiter), [...(refusals.get(requestOf(waiter)) ?? []), message]);
    });
    await Promise.all(wave);
    if (refusals.size > 0 && waiters.length > 0) keptFor ??= await objectsWithReservation(context);
    waiters = waiters.filter((waiter) => {
      const isRefused = refusals.get(requestOf(waiter))?.some((refusal) => (waiter.shown ?? refusal) === refusal);
      return !isRefused || keptFor?.has(refKey(waiter.ref));
    });
  }
}

async function objectsWithReservation({ cluster, functionName, ledger }: Context): Promise<Set<string>> {
  const spaces = await Promise.all(gatesOf(cluster, functionName).map((gate) => ledger.space(gate)));
  const kept = spaces.flatMap(({ blocks }) =>
    blocks.filter(({ kept, owner }) => kept && owner.cluster === cluster.name),
  );
  return new Set(kept.map(({ owner }) => refKey(owner)));
}
