import type { Clock } from "../shared/base/clock.ts";
import { compare } from "../shared/base/text.ts";
import { type Ref, refKey, type Waiter } from "../shared/controller/index.ts";

/** To list so few costs about as much as to read one. */
const LONGEST_SHORT_QUEUE = 20;
/** More wakes than this in a second share one list, which then serves many waiters at once. */
const MOST_WAKES_A_SECOND = 10;

export interface Place {
  ref: Ref;
  waiter: Waiter;
  createdAt: string;
  /** Orders those that were created in the same second. */
  arrival: number;
}

interface Queue {
  places: Map<string, Place>;
  /** Those that were woken as the first of their sort. */
  called: Set<string>;
  wakes: { since: number; count: number };
}

/**
 * The waiters of one cluster and function, by pool. A message for a pool makes the function list all its claims, so in a
 * long queue one freed address wakes only the oldest waiter of each sort. If that is served, the next is woken.
 */
export class Queues {
  private readonly queues = new Map<string, Queue>();
  private arrivals = 0;

  constructor(private readonly clock: Clock) {}

  nextArrival(): number {
    return this.arrivals++;
  }

  join(place: Place): void {
    const key = refKey(place.waiter.queue);
    const queue = this.queues.get(key) ?? { places: new Map(), called: new Set(), wakes: { since: 0, count: 0 } };
    queue.places.set(refKey(place.ref), place);
    this.queues.set(key, queue);
  }

  /** Returns what to wake, since more may be free than this waiter has taken. */
  leave({ ref, waiter }: Place): Ref[] {
    const queue = this.queues.get(refKey(waiter.queue));
    queue?.places.delete(refKey(ref));
    if (queue?.places.size === 0) this.queues.delete(refKey(waiter.queue));
    return queue?.called.delete(refKey(ref)) && queue.places.size > 0 ? this.toWake(waiter.queue) : [];
  }

  /** What to wake when a pool may have an address to give. */
  toWake(pool: Ref): Ref[] {
    const [queue, now] = [this.queues.get(refKey(pool)), this.clock.monotonic()];
    if (!queue) return [pool];
    if (now - queue.wakes.since >= 1000) queue.wakes = { since: now, count: 0 };
    if (queue.places.size <= LONGEST_SHORT_QUEUE || ++queue.wakes.count > MOST_WAKES_A_SECOND) return [pool];
    const firsts = firstOfEachSort([...queue.places.values()]);
    if (firsts.length > LONGEST_SHORT_QUEUE) return [pool];
    for (const { ref } of firsts) queue.called.add(refKey(ref));
    return firsts.map(({ ref }) => (firsts.length > 1 ? { ...ref, queue: pool } : ref));
  }
}

/** Waiters that want the same, and were refused with the same words, would all be refused again if the oldest is. */
function firstOfEachSort(places: readonly Place[]): Place[] {
  const inOrder = places.toSorted(
    (a, b) =>
      Number(b.waiter.isExact ?? false) - Number(a.waiter.isExact ?? false) ||
      compare(a.createdAt, b.createdAt) ||
      a.arrival - b.arrival,
  );
  const sorts = new Set<string>();
  return inOrder.filter(({ ref, waiter: { isExact, wants, shown } }) => {
    const sort = isExact ? refKey(ref) : `${wants} ${shown}`;
    return !sorts.has(sort) && sorts.add(sort);
  });
}
