import pLimit from "p-limit";
import { backoff, type Clock, pause } from "../base/clock.ts";
import { Outdated } from "../kube/index.ts";
import { Fenced } from "../ledger/index.ts";

/** Each restart means that a rival has made a write, and a reconcile has fewer writes than this. */
const MOST_STARTS = 10;

/** Runs `work` again from the start whenever one of its conditional writes finds that what it read is out of date. */
export async function withRestarts<T>(
  clock: Clock,
  work: () => Promise<T>,
  causes: readonly (new () => Error)[] = [Fenced, Outdated],
): Promise<T> {
  for (let starts = 1; ; starts++) {
    try {
      return await work();
    } catch (error) {
      if (!causes.some((cause) => error instanceof cause) || starts === MOST_STARTS) throw error;
      await pause(clock, backoff(clock, starts - 1, 10, 500));
    }
  }
}

/** Works through items a few at a time. All are tried, and then the first failure is thrown. */
export async function forEachInParallel<T>(
  items: readonly T[],
  width: number,
  work: (item: T) => Promise<unknown>,
): Promise<void> {
  const limit = pLimit(width);
  const results = await Promise.allSettled(items.map((item) => limit(work, item)));
  for (const result of results) if (result.status === "rejected") throw result.reason;
}
