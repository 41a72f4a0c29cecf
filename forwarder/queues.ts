import type { Clock } from "../shared/base/clock.ts";
import { compare } from "../shared/base/text.ts";
import { type Ref, refKey, type Waiter } from "../shared/controller/index.ts";

/** To list so few costs about as much as to read one. */
const LONGEST_SHORT_QUEUE = 20;
/** A wake costs about as much as this many entries of a list. Once a second's wakes cost more, one list serves many at once. */
const ENTRIES_A_WAKE = 5;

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
    const { places, wakes } = queue;
    if (places.size <= LONGEST_SHORT_QUEUE || ++wakes.count * ENTRIES_A_WAKE > places.size) return [pool];
    const firsts = firstOfEachSort(places.values());
    if (firsts.length > LONGEST_SHORT_QUEUE) return [pool];
    for (const { ref } of firsts) queue.called.add(refKey(ref));
    return firsts.map(({ ref }) => (firsts.length > 1 ? { ...ref, queue: pool } : ref));
  }
}

function inOrder(a: Place, b: Place): number {
  const isExact = ({ waiter }: Place): number => Number(waiter.isExact ?? false);
  return isExact(b) - isExact(a) || compare(a.createdAt, b.createdAt) || a.arrival - b.arrival;
}

/** Waiters that want the same, and were refused with the same words, would all be refused again if the oldest is. */
function firstOfEachSort(places: Iterable<Place>): Place[] {
  const firsts = new Map<string, Place>();
  for (const place of places) {
    const { isExact, wants, shown } = place.waiter;
    const sort = isExact ? refKey(place.ref) : `${wants} ${shown}`;
    if (inOrder(place, firsts.get(sort) ?? place) <= 0) firsts.set(sort, place);
  }
  return [...firsts.values()].sort(inOrder);
}
