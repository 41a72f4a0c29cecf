/**
 * What must be true before a function serves a cluster: the cluster is this ledger's, and the ledger knows its
 * addresses.
 */

import { importAddresses, isImported, recordMissing } from "../allocation/import.ts";
import { type Clock, pause } from "../base/clock.ts";
import type { FunctionDefinition } from "../controller/function.ts";
import type { Context } from "../controller/index.ts";
import { withRestarts } from "../controller/restart.ts";
import { checkMark, comparisonsOf, noteComparison } from "../fleet/behind.ts";
import { REGISTRATION_TRUSTED_MS, type Registered, register } from "../fleet/register.ts";
import { readRegistration } from "../fleet/registration.ts";
import { MembershipChanged, Refusal } from "../ledger/index.ts";
import { MOST_MISSED_SWEEPS, sweepMsOf } from "./report.ts";
import type { ClusterTurns } from "./turns.ts";

/** How long a successful check is trusted. A move, rename or retirement is noticed sooner, by the next commit. */
const PASSED_FOR_MS = 60_000;

export class Preflight {
  private registered?: Registered;
  private latest?: { until: number; done: Promise<void> };
  private confirming?: Promise<void>;
  private mustCompare = false;
  /** Why the latest check failed, if it did. */
  failure?: unknown;

  /**
   * `newContext` gives a context with a fresh deadline, whose writes to the cluster skip `confirm`. While the cluster
   * is being taken from another ledger a preflight waits, unless it `isImpatient`: then it throws a Refusal.
   */
  constructor(
    private readonly definition: FunctionDefinition,
    private readonly clock: Clock,
    private readonly newContext: () => Context,
    private readonly turns: ClusterTurns,
    private readonly isImpatient = false,
  ) {}

  /** Makes the next check compare the cluster with the ledger, however recent the last sweep is. */
  compareNextTime(): void {
    this.mustCompare = true;
  }

  /** The epoch of the cluster's record when it was last found to agree with the config. */
  get epoch(): number | undefined {
    return this.registered?.epoch;
  }

  /** Concurrent callers share one check, and its success stands for a minute. */
  ensure(): Promise<void> {
    if (this.definition.holds === "nothing") return Promise.resolve();
    const { clock } = this;
    if (this.latest && clock.now() < this.latest.until) return this.latest.done;
    const done = withRestarts(clock, () => this.check(), [MembershipChanged]);
    const latest = { until: Number.POSITIVE_INFINITY, done };
    done.then(
      () => {
        latest.until = clock.now() + PASSED_FOR_MS;
        this.failure = undefined;
      },
      (error: unknown) => {
        latest.until = 0;
        this.failure = error;
      },
    );
    this.latest = latest;
    return done;
  }

  /** Makes the next `ensure` check afresh, unless a check is under way. */
  expire(): void {
    if (Number.isFinite(this.latest?.until)) this.latest = undefined;
  }

  /** Registers the cluster, or finds it registered, and waits until no other ledger can be writing to it. */
  private async register(): Promise<Registered> {
    for (;;) {
      const context = this.newContext();
      const { clock, log } = context;
      const registered = await withRestarts(clock, () => register(context));
      const waitMs = registered.handoverEnds - clock.now();
      if (waitMs <= 0) {
        this.registered = registered;
        return registered;
      }
      const message = `the cluster was taken from another ledger or copy, whose functions get ${Math.ceil(waitMs / 1000)} s more to stop`;
      if (this.isImpatient) throw new Refusal("ImportPending", message);
      log.write("info", message, { reason: "Handover" });
      await pause(clock, waitMs);
    }
  }

  /** Registers the cluster, and checks that the ledger is not behind it. Returns the time of their last comparison. */
  async lookBack(): Promise<number> {
    const { uid, mark = 0 } = await this.register();
    const context = this.newContext();
    const comparisons = await comparisonsOf(context, uid);
    await checkMark(context, uid, mark, comparisons);
    return comparisons.byFunction[context.functionName] ?? 0;
  }

  /**
   * Awaited before each write to the cluster. Throws MembershipChanged once the cluster follows another ledger or copy.
   */
  async confirm(): Promise<void> {
    while (this.registered && this.clock.now() - this.registered.readAt > REGISTRATION_TRUSTED_MS) {
      this.confirming ??= this.reread(this.registered).finally(() => {
        this.confirming = undefined;
      });
      await this.confirming;
    }
  }

  private async reread(registered: Registered): Promise<void> {
    const readAt = this.clock.now();
    const { data } = await readRegistration(this.newContext().kube);
    if (data?.ledger !== registered.ledgerId || data.generation !== registered.generation)
      throw new MembershipChanged("the cluster's registration has changed");
    registered.readAt = readAt;
  }

  /** Notes that the cluster has just been compared with the ledger, unless this sweep period has such a note. */
  async noteComparison(): Promise<void> {
    if (!this.registered) return;
    const [{ uid, generation }, context] = [this.registered, this.newContext()];
    const noted = (await comparisonsOf(context, uid)).byFunction[context.functionName] ?? 0;
    if (context.clock.now() - noted >= sweepMsOf(this.definition) / 2) await noteComparison(context, uid, generation);
  }

  private async check(): Promise<void> {
    const comparedAt = await this.lookBack();
    const context = this.newContext();
    const isDue =
      this.mustCompare || context.clock.now() - comparedAt > MOST_MISSED_SWEEPS * sweepMsOf(this.definition);
    const wasImported = await isImported(context);
    if (wasImported && !isDue) return;
    const compare = wasImported ? recordMissing : importAddresses;
    await this.turns.run<unknown>(context, () => compare(this.definition, this.newContext()));
    this.mustCompare = false;
    await this.noteComparison();
  }
}
