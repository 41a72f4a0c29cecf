import { backoff, type Clock } from "../shared/base/clock.ts";
import { messageOf } from "../shared/base/errors.ts";
import { Slots } from "../shared/base/slots.ts";
import type { Log } from "../shared/controller/log.ts";
import { type Ref, refKey } from "../shared/controller/message.ts";
import { MESSAGE_SLOTS } from "../shared/worker/worker.ts";

const LULL_MS = 1000;
/** A recount lists its whole pool, so one in every second of a burst would make that burst's cost quadratic. */
const LONGEST_WAIT_FOR_LULL_MS = 20_000;

/** Resolves once the message is safe: accepted by Pub/Sub or, in one process, handled. */
export type Publish = (ref: Ref, trace: string) => Promise<void>;

/** The queue of one cluster and function. A reference is in it once, and stays until a publish of it succeeds. */
export class Outbox {
  private readonly queued = new Map<string, Ref>();
  private readonly inFlight = new Map<string, Promise<void>>();
  private readonly delayed = new Map<string, () => void>();
  private readonly awaitingLullSince = new Map<string, number>();
  private readonly failures = new Map<string, number>();
  /** For each reference that is queued, in flight or to be tried again: since when it has been due. Oldest first. */
  private readonly dueSince = new Map<string, number>();
  private readonly slots = new Slots(MESSAGE_SLOTS);
  private closed = false;

  constructor(
    private readonly publish: Publish,
    private readonly clock: Clock,
    private readonly log: Log,
  ) {}

  get size(): number {
    return this.queued.size + this.inFlight.size + this.delayed.size;
  }

  /** For how long the oldest message has been due. */
  get backlogMs(): number {
    const [oldest] = this.dueSince.values();
    return oldest === undefined ? 0 : this.clock.monotonic() - oldest;
  }

  has(ref: Ref): boolean {
    const key = refKey(ref);
    return this.queued.has(key) || this.inFlight.has(key) || this.delayed.has(key);
  }

  add(ref: Ref): void {
    const key = refKey(ref);
    const earlier = this.queued.get(key);
    // An object that is announced a second time has changed, so the copy that came with the first is out of date.
    this.queued.set(key, earlier ? { ...earlier, copy: undefined } : ref);
    if (earlier) return;
    if (!this.dueSince.has(key)) this.dueSince.set(key, this.clock.monotonic());
    if (!this.inFlight.has(key)) this.sendInTurn(key, ref);
  }

  addAfter(ms: number, ref: Ref): void {
    const key = refKey(ref);
    if (this.closed || this.delayed.has(key)) return;
    const add = (): void => {
      this.delayed.delete(key);
      this.awaitingLullSince.delete(key);
      this.add(ref);
    };
    this.delayed.set(key, this.clock.after(ms, add));
  }

  /** Adds a reference once the calls for it pause, or once they have gone on for too long without a pause. */
  addAfterLull(ref: Ref): void {
    const [key, now] = [refKey(ref), this.clock.monotonic()];
    const since = this.awaitingLullSince.get(key) ?? now;
    this.awaitingLullSince.set(key, since);
    if (now - since >= LONGEST_WAIT_FOR_LULL_MS) return;
    this.delayed.get(key)?.();
    this.delayed.delete(key);
    this.addAfter(LULL_MS, ref);
  }

  /** Finishes what is in flight. The rest is dropped, as the next start lists and sweeps. */
  async close(): Promise<void> {
    this.closed = true;
    for (const cancel of this.delayed.values()) cancel();
    await Promise.all(this.inFlight.values());
  }

  private sendInTurn(key: string, ref: Ref): void {
    void this.slots.run(ref.namespace ?? "", async () => {
      if (this.closed) return;
      const latest = this.queued.get(key) ?? ref;
      this.queued.delete(key);
      const sent = this.send(key, latest);
      this.inFlight.set(key, sent);
      await sent;
      this.inFlight.delete(key);
      if (this.queued.has(key)) this.sendInTurn(key, ref);
    });
  }

  private async send(key: string, ref: Ref): Promise<void> {
    const trace = this.clock.uniqueId().replaceAll("-", "");
    try {
      await this.publish(ref, trace);
      this.failures.delete(key);
      this.dueSince.delete(key);
      if (this.queued.has(key)) this.dueSince.set(key, this.clock.monotonic());
    } catch (error) {
      const failures = this.failures.get(key) ?? 0;
      this.failures.set(key, failures + 1);
      this.log.write("warning", `will announce again: ${messageOf(error)}`, {
        object: key,
        reason: "PublishFailed",
        trace,
      });
      this.addAfter(backoff(this.clock, failures, 1000, 30_000), { ...ref, copy: undefined });
    }
  }
}
