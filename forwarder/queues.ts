import type { Clock } from "../shared/base/clock.ts";
import { compare } from "../shared/base/text.ts";
import { type Ref, refKey, type Waiter } from "../shared/controller/index.ts";

/** To list so few costs about as much as to read one. */
const LONGEST_SHORT_QUEUE = 20;
/** Waking one waiter costs about as much as listing this many. So when many addresses come free at once, the pool is woken. */
const ENTRIES_A_WAKE = 5;
/** Far longer than a bind takes. */
const SERVED_WITHIN_MS = 1000;

export interface Place {
  ref: Ref;
  waiter: Waiter;
  createdAt: string;
  /** Orders those that were created in the same second. */
  arrival: number;
}

interface Queue {
  places: Map<string, Place>;
  /** The waiter that was last woken in place of the pool. */
  called?: string;
  wakes: { since: number; count: number };
  /** The freed addresses that no waiter has been seen to take, and how to stop waiting for that. */
  untaken: (() => void)[];
}

/**
 * The waiters of one cluster and function, by pool. A message for a pool makes the function list all its claims. So in a
 * long queue whose waiters are alike, a freed address wakes only the oldest, and each that is served wakes the next.
 */
export class Queues {
  private readonly queues = new Map<string, Queue>();
  private arrivals = 0;

  constructor(
    private readonly wake: (ref: Ref) => void,
    private readonly clock: Clock,
  ) {}

  nextArrival(): number {
    return this.arrivals++;
  }

  join(place: Place): void {
    const key = refKey(place.waiter.queue);
    const queue = this.queues.get(key) ?? { places: new Map(), wakes: { since: 0, count: 0 }, untaken: [] };
    queue.places.set(refKey(place.ref), place);
    this.queues.set(key, queue);
  }

  leave({ ref, waiter: { queue: pool } }: Place, why: "served" | "gone"): void {
    const queue = this.queues.get(refKey(pool));
    if (!queue) return;
    queue.places.delete(refKey(ref));
    if (why === "served") queue.untaken.pop()?.();
    if (queue.places.size === 0) this.queues.delete(refKey(pool));
    else if (queue.called === refKey(ref)) this.wake(this.next(pool));
  }

  /** An object that may have had an address from this pool has gone. */
  freed(pool: Ref): void {
    const [queue, next] = [this.queues.get(refKey(pool)), this.next(pool)];
    this.wake(next);
    if (!queue || next === pool) return;
    // The oldest may be unable to take it, as when its Cluster is paused. The pool's own message then serves the others.
    const wakePool = (): void => {
      for (const cancel of queue.untaken.splice(0)) cancel();
      this.wake(pool);
    };
    queue.untaken.unshift(this.clock.after(SERVED_WITHIN_MS, wakePool));
  }

  /** What to wake when a pool may have an address to give: its oldest waiter, or the pool itself. */
  next(pool: Ref): Ref {
    const [queue, now] = [this.queues.get(refKey(pool)), this.clock.monotonic()];
    if (!queue) return pool;
    if (now - queue.wakes.since >= 1000) queue.wakes = { since: now, count: 0 };
    if (queue.places.size <= LONGEST_SHORT_QUEUE || ++queue.wakes.count * ENTRIES_A_WAKE > queue.places.size)
      return pool;
    const places = [...queue.places.values()];
    const oldest = places.reduce((a, b) => ((compare(a.createdAt, b.createdAt) || a.arrival - b.arrival) < 0 ? a : b));
    if (!places.every(({ waiter }) => areAlike(waiter, oldest.waiter))) return pool;
    queue.called = refKey(oldest.ref);
    return oldest.ref;
  }
}

/** Waiters that want the same, and were refused with the same words, would both be refused again if one is. */
function areAlike(a: Waiter, b: Waiter): boolean {
  return !a.isExact && a.wants === b.wants && a.shown === b.shown;
}
