import { randomUUID } from "node:crypto";

/** Time and chance: the two effects that a simulation must own to replay a run. */
export interface Clock {
  /** The time of day. It may be wrong, and may jump. */
  now(): number;
  /** Milliseconds since some moment of this process. It never jumps, so it measures the process's own waits. */
  monotonic(): number;
  /** Calls `action` after `ms`. Returns a function that cancels it. */
  after(ms: number, action: () => void): () => void;
  random(): number;
  uniqueId(): string;
}

export const systemClock: Clock = {
  now: () => Date.now(),
  monotonic: () => Math.round(performance.now()),
  after(ms, action) {
    const timer = setTimeout(action, ms);
    return () => clearTimeout(timer);
  },
  random: () => Math.random(),
  uniqueId: () => randomUUID(),
};

/** Machines that keep their time by NTP differ by far less. */
const MOST_SKEW_MS = 60_000;

/** Whether a time that some machine has stored lies within the last `ms`. A time in the future proves nothing. */
export function isRecent(time: number, now: number, ms: number): boolean {
  return now - time < ms && time - now < MOST_SKEW_MS;
}

/** RFC 3339 in whole seconds, as Kubernetes stores times. */
export function timestamp(ms: number): string {
  return `${new Date(ms).toISOString().slice(0, 19)}Z`;
}

/** Resolves after `ms`, or as soon as `signal` aborts. */
export function pause(clock: Clock, ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    if (signal?.aborted) return resolve();
    const finish = (): void => {
      cancel();
      signal?.removeEventListener("abort", finish);
      resolve();
    };
    const cancel = clock.after(ms, finish);
    signal?.addEventListener("abort", finish);
  });
}

/** Stops waiting for `work` after `ms`. The work itself may still take effect later. */
export function withDeadline<T>(clock: Clock, ms: number, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const cancel = clock.after(ms, () => reject(new Error(`no answer within ${ms / 1000} s`)));
    work.then(resolve, reject).finally(cancel);
  });
}

/** Doubles from `firstMs` up to `mostMs`, less up to half at random, so that rivals fall out of step. */
export function backoff(clock: Clock, failures: number, firstMs: number, mostMs: number): number {
  return Math.min(mostMs, firstMs * 2 ** failures) * (1 - clock.random() / 2);
}
