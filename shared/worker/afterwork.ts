import { type Clock, pause, withDeadline } from "../base/clock.ts";
import { Slots } from "../base/slots.ts";
import { type Kube, REQUEST_SLOTS } from "../kube/index.ts";

/** Longer than the gaps between the requests of a burst, and too short for a person to notice. */
const LULL_MS = 100;
/** The lull while a message is under way. It outlasts a wait for the ledger, but not a write that hangs. */
const LULL_IN_A_MESSAGE_MS = 1500;
/** docs/guarantees.md promises this bound. With the budget of a fan-out it stays inside a deployed function's timeout. */
const LONGEST_WAIT_MS = 20_000;
/** Well inside the 30 s in which a pod must stop. */
const LONGEST_FINISH_MS = 5000;
/** Of a deployed instance's 250 requests, one cluster may keep this many only to make writes later. */
const MOST_MESSAGES_HELD = 100;

/** Takes a job, which must not throw. It may resolve before the job has run. */
export type PutOff = (namespace: string, job: () => Promise<void>) => Promise<void>;

/**
 * Lets the writes that no consumer waits for yield to those that one does. They are kept only in memory, so an object
 * must look unfinished until they have been made.
 */
export class Afterwork {
  private readonly slots = new Slots(REQUEST_SLOTS);
  private readonly owed = new Set<Promise<void>>();
  private isClosed = false;
  private messages = 0;

  /** The jobs wait for a lull in the requests of `urgent`, so they must make their own through another client. */
  constructor(
    private readonly urgent: Pick<Kube, "activeAt">,
    private readonly clock: Clock,
  ) {}

  readonly putOff: PutOff = async (namespace, job) => void this.add(namespace, job);

  /** Resolves only once the jobs that `work` puts off have run too. While too many are owed, they are run at once. */
  async finishing<T>(work: (putOff: PutOff) => Promise<T>): Promise<T> {
    const own: Promise<void>[] = [];
    const result = await work(async (namespace, job) => {
      if (this.owed.size < MOST_MESSAGES_HELD) own.push(this.add(namespace, job));
      else await job();
    });
    await Promise.all(own);
    return result;
  }

  /** Runs the part of a message that others wait for. */
  yieldTo<T>(work: () => Promise<T>): Promise<T> {
    this.messages++;
    return work().finally(() => this.messages--);
  }

  /** Finishes what there is time for. The next start finds the rest. */
  async close(): Promise<void> {
    await withDeadline(this.clock, LONGEST_FINISH_MS, Promise.all(this.owed)).catch(() => {});
    this.isClosed = true;
  }

  /** Resolves once `job` has run. */
  private add(namespace: string, job: () => Promise<void>): Promise<void> {
    const { urgent, clock } = this;
    const dueAt = clock.monotonic() + LONGEST_WAIT_MS;
    const lullMs = (): number => (this.messages > 0 ? LULL_IN_A_MESSAGE_MS : LULL_MS);
    const waitMs = (): number => Math.min(urgent.activeAt + lullMs(), dueAt) - clock.monotonic();
    const done = this.slots.run(namespace, async () => {
      while (waitMs() > 0) await pause(clock, Math.min(LULL_MS, waitMs()));
      if (!this.isClosed) await job();
    });
    this.owed.add(done);
    return done.finally(() => this.owed.delete(done));
  }
}
