import type { Clock } from "../shared/base/clock.ts";
import { type Ref, refKey } from "../shared/controller/message.ts";
import type { Outbox } from "./outbox.ts";

const FIRST_MS = 1000;
const MOST_MS = 30_000;
/** Below the longest delay, repeats stay within 20 a second, which is well under what a function can serve. */
const MS_A_REPEAT = 50;

interface Reminder {
  /** How many unsettled objects ask for it. */
  askers: number;
  cancel(): void;
}

/** Announces a reference again and again, ever more slowly, for as long as an unsettled object asks for it. */
export class Reminders {
  private readonly reminders = new Map<string, Reminder>();
  private lastProgress = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly outbox: Outbox,
    private readonly clock: Clock,
  ) {}

  has(ref: Ref): boolean {
    return this.reminders.has(refKey(ref));
  }

  ask(ref: Ref): void {
    const reminder = this.reminders.get(refKey(ref)) ?? { askers: 0, cancel: () => {} };
    this.reminders.set(refKey(ref), reminder);
    if (reminder.askers++ === 0) this.schedule(ref, reminder, FIRST_MS, this.clock.monotonic());
  }

  withdraw(ref: Ref): void {
    const reminder = this.reminders.get(refKey(ref));
    if (!reminder || --reminder.askers > 0) return;
    reminder.cancel();
    this.reminders.delete(refKey(ref));
    this.lastProgress = this.clock.monotonic();
  }

  stop(): void {
    for (const reminder of this.reminders.values()) reminder.cancel();
    this.reminders.clear();
  }

  private schedule(ref: Ref, reminder: Reminder, delay: number, announcedAt: number): void {
    reminder.cancel = this.clock.after(delay, () => {
      const now = this.clock.monotonic();
      // While others are settling, or a crowd waits, this one is most likely in a backlog, which a repeat would
      // lengthen.
      const isInBacklog = now - this.lastProgress < FIRST_MS || now - announcedAt < this.reminders.size * MS_A_REPEAT;
      if (isInBacklog && now + delay - announcedAt <= MOST_MS) {
        this.schedule(ref, reminder, delay, announcedAt);
      } else {
        if (!this.outbox.has(ref)) this.outbox.add(ref);
        this.schedule(ref, reminder, Math.min(delay * 2, MOST_MS), now);
      }
    });
  }
}
