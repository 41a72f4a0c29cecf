import { createHash } from "node:crypto";
import type { Ref, Summary, Watch } from "../shared/controller/index.ts";
import { refKey, refTo, SWEEP } from "../shared/controller/message.ts";
import { type KubeObject, nameOf, oldestFirst } from "../shared/kube/index.ts";
import type { Sink } from "./list-watch.ts";
import type { Outbox } from "./outbox.ts";
import type { Place, Queues } from "./queues.ts";
import type { Reminders } from "./reminders.ts";

const SOON_MS = 1000;
/** In a longer backlog the copies of objects would take much memory, and more of them would be out of date. */
const MOST_COPIES = 100;

/** All that is kept of an object. */
interface Entry {
  uid: string;
  digest: string;
  arrival: number;
  place: Place | undefined;
  wake: Ref[];
  whenGone: Ref[] | undefined;
  soon: Ref[] | undefined;
  afterLull: Ref[] | undefined;
  reminders: Ref[] | undefined;
}

/** Decides which events of one watch are worth a message, and puts those into the outbox, which publishes them. */
export class Tracker implements Sink {
  private readonly entries = new Map<string, Entry>();
  private unlisted = new Set<string>();
  private lists = 0;
  private isInFirstList = true;
  private needsSweep = false;

  constructor(
    private readonly watch: Watch,
    private readonly outbox: Outbox,
    private readonly reminders: Reminders,
    private readonly queues: Queues,
  ) {}

  listing(): void {
    this.lists++;
    this.unlisted = new Set(this.entries.keys());
  }

  listed(objects: readonly KubeObject[]): void {
    for (const object of objects.toSorted(oldestFirst)) {
      this.unlisted.delete(nameOf(object.metadata));
      // On the first list, objects that are done are left to the sweep at start-up. On a later list, one that has
      // changed is announced even if it is done, because the watch was down, or its CRD was missing, when it changed.
      this.see(object, () => this.lists > 1);
    }
  }

  listComplete(): void {
    for (const key of this.unlisted) this.forget(key);
    this.unlisted.clear();
    // The sweep at start-up may have listed the kind before this did, and have missed an object that came in between.
    if (this.needsSweep) this.outbox.add(SWEEP);
    this.needsSweep = false;
    this.isInFirstList = false;
  }

  changed(object: KubeObject): void {
    // A new object that is already done was created by us, and then its owner still has a reminder. Or it was restored
    // from a backup, and must be announced so that its address is recorded.
    this.see(object, (ref, isNew) => isNew && !this.reminders.has(ref));
  }

  deleted(object: KubeObject): void {
    this.forget(nameOf(object.metadata));
  }

  private see(object: KubeObject, announceDone: (ref: Ref, isNew: boolean) => boolean): void {
    const key = nameOf(object.metadata);
    const summary = this.watch.summarize(object);
    if (!summary || this.entries.get(key)?.uid !== object.metadata.uid) this.forget(key);
    if (!summary) return;
    const before = this.entries.get(key);
    const entry = entryFor(object, summary, before?.arrival ?? this.queues.nextArrival());
    this.entries.set(key, entry);
    if (before?.place && !isSameQueue(before.place, entry.place)) this.queues.leave(before.place, "served");
    if (entry.place) this.queues.join(entry.place);
    for (const ref of entry.reminders ?? []) this.reminders.ask(ref);
    for (const ref of before?.reminders ?? []) this.reminders.withdraw(ref);
    // It may have read its pool just before the pool came or grew, and have become a waiter only after that pool's
    // waiters were served. The queue's reminder may have backed off to 30 s by now, so this wakes the queue once more.
    if (summary.waiter && before && !before.place) this.wakeLater({ soon: [this.queues.next(summary.waiter.queue)] });
    if (entry.digest === before?.digest) return;
    // One sweep compares all of a first list with the ledger, where each message would cost a read.
    if (summary.state === "compared" && this.isInFirstList) {
      this.needsSweep = true;
      return;
    }
    // A waiter that is first seen in a list takes its turn with the others, oldest first.
    const queue = !before && summary.state === "unsettled" && !summary.waiter ? summary.queue : undefined;
    const copy = this.outbox.size < MOST_COPIES ? object : undefined;
    for (const ref of !before && summary.waiter ? [summary.waiter.queue] : summary.wake) {
      if (summary.state !== "done" || announceDone(ref, !before))
        this.outbox.add(queue ? { ...ref, queue, copy } : ref);
    }
    this.wakeLater(entry);
    // The change may be that the object has left one of its pools.
    this.wakeLater({ soon: before?.soon });
  }

  private forget(key: string): void {
    const entry = this.entries.get(key);
    if (!entry) return;
    this.entries.delete(key);
    for (const ref of entry.reminders ?? []) this.reminders.withdraw(ref);
    for (const ref of entry.wake) this.outbox.add(ref);
    if (entry.place) this.queues.leave(entry.place, "gone");
    for (const queue of (entry.whenGone ?? []).filter((each) => this.reminders.has(each))) {
      if (entry.place) this.outbox.add(this.queues.next(queue));
      else this.queues.freed(queue);
    }
    this.wakeLater(entry);
  }

  private wakeLater({ soon = [], afterLull = [] }: Partial<Pick<Entry, "soon" | "afterLull">>): void {
    for (const ref of soon) this.outbox.addAfter(SOON_MS, ref);
    for (const ref of afterLull) this.outbox.addAfterLull(ref);
  }
}

function isSameQueue(a: Place, b: Place | undefined): boolean {
  return b !== undefined && refKey(a.waiter.queue) === refKey(b.waiter.queue);
}

function entryFor(object: KubeObject, summary: Summary, arrival: number): Entry {
  const { metadata } = object;
  const { fields, wake, state, waiter, wakeWhenGone, wakeSoon, wakeAfterLull } = summary;
  return {
    uid: metadata.uid,
    digest: createHash("sha256")
      .update(JSON.stringify([fields, state === "done"]))
      .digest("base64")
      .slice(0, 16),
    wake,
    whenGone: wakeWhenGone,
    soon: wakeSoon,
    afterLull: wakeAfterLull,
    arrival,
    place: waiter && { ref: refTo(object), waiter, createdAt: metadata.creationTimestamp, arrival },
    reminders: state === "unsettled" ? (waiter ? [waiter.queue] : wake) : undefined,
  };
}
