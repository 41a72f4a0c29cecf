/**
 * What must be true before a function serves a cluster: the cluster is this ledger's, and the ledger knows its
 * addresses.
 */

import { importAddresses, isImported, recordMissing } from "../allocation/import.ts";
import { type Clock, isRecent, pause } from "../base/clock.ts";
import type { FunctionDefinition } from "../controller/function.ts";
import type { Context } from "../controller/index.ts";
import { withRestarts } from "../controller/restart.ts";
import { advanceToken, comparisonsOf } from "../fleet/behind.ts";
import { askForPools } from "../fleet/independent-pools.ts";
import { type Registered, register } from "../fleet/register.ts";
import { readRegistration } from "../fleet/registration.ts";
import { MembershipChanged, memberName, Refusal } from "../ledger/index.ts";
import { MOST_MISSED_SWEEPS, sweepMsOf } from "./report.ts";
import type { ClusterTurns } from "./turns.ts";

/** How long a successful check is trusted. A move, rename or retirement is noticed sooner, by the next commit. */
const PASSED_FOR_MS = 60_000;
/** A function writes to a cluster only if it has read there, within this time, that the cluster is its ledger's. */
const REGISTRATION_TRUSTED_MS = 10_000;
/** A ledger that takes a cluster from another waits for those 10 s, and 20 s more for a write that was already sent. */
const HANDOVER_MS = 30_000;

export class Preflight {
  private registered?: Registered;
  private latest?: { until: number; done: Promise<void> };
  private confirming?: Promise<void>;
  /** By the monotonic clock and by the time of day: no later than when the registration was last read. */
  private readAt = [0, 0];
  private mustCompare = false;
  private mustAskForPools = true;
  /** What the ledger said last of the cluster's space, if the function has pools. */
  independentPools?: boolean;
  /** Why the latest check failed, if it did. */
  failure?: unknown;
  /** Whether it has had to import the cluster, because the ledger was new or behind. */
  hasImported = false;

  /**
   * `newContext` gives a context with a fresh deadline, whose writes to the cluster skip `confirm`. While the cluster
   * is being taken from another ledger a preflight waits, unless it `isImpatient`: then it throws a Refusal. A discovered
   * cluster has nothing to check.
   */
  constructor(
    private readonly definition: FunctionDefinition,
    private readonly clock: Clock,
    private readonly newContext: () => Context,
    private readonly turns: ClusterTurns,
    private readonly isImpatient = false,
    private readonly discoveredEpoch?: number,
  ) {}

  /** Makes the next check compare the cluster with the ledger, however recent the last sweep is. */
  compareNextTime(): void {
    this.mustCompare = true;
  }

  /** The epoch of the cluster's record when it was last found to agree with the config. */
  get epoch(): number | undefined {
    return this.registered?.epoch ?? this.discoveredEpoch;
  }

  /** Concurrent callers share one check, and its success stands for a minute. */
  ensure(): Promise<void> {
    if (this.definition.holds === "nothing" || this.discoveredEpoch !== undefined) return Promise.resolve();
    const { clock } = this;
    if (this.latest && clock.monotonic() < this.latest.until) return this.latest.done;
    const done = withRestarts(clock, () => this.check(), [MembershipChanged]);
    const latest = { until: Number.POSITIVE_INFINITY, done };
    done.then(
      () => {
        latest.until = clock.monotonic() + PASSED_FOR_MS;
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

  /**
   * A function that gets no other messages learns at a sweep that its space waits for it to be imported again. And a
   * process with an older config, which has stopped since, may have asked for other pools.
   */
  beforeSweep(): void {
    this.mustAskForPools = true;
    this.expire();
  }

  /** Registers the cluster, or finds it registered, and waits until no other ledger can be writing to it. */
  async register(): Promise<Registered> {
    for (let waitedFor: string | undefined; ; ) {
      const [context, readAt] = [this.newContext(), this.times()];
      const registered = await withRestarts(this.clock, () => register(context, { waitedFor }));
      if (registered.handover === undefined) {
        await this.agreeOnPools(context);
        Object.assign(this, { registered, readAt });
        return registered;
      }
      const message = `the cluster was taken from another ledger or copy, whose functions get ${HANDOVER_MS / 1000} s to stop`;
      if (this.isImpatient) throw new Refusal("ImportPending", message);
      context.log.write("info", message, { reason: "Handover" });
      await pause(this.clock, HANDOVER_MS);
      waitedFor = registered.handover;
    }
  }

  /**
   * A function asks at its start and at its sweeps: two that disagree would take turns without end if each asked again as
   * soon as the other had. A command's config may be anybody's old copy, so it asks only if no function has yet.
   */
  private async agreeOnPools(context: Context): Promise<void> {
    const wanted = this.definition.independentPools?.(context.config);
    const isDue = this.mustAskForPools && context.ledger.options.operator === undefined;
    if (wanted === undefined || (!isDue && (await this.readPools()))) return;
    this.independentPools = (await askForPools(context, wanted)).pools === "independent";
    this.mustAskForPools = false;
  }

  /** Learns whether the pools are independent, if this function has told the ledger what it asks for. Returns whether it has. */
  async readPools(): Promise<boolean> {
    if (!this.definition.independentPools) return false;
    const { ledger, cluster } = this.newContext();
    const { members, pools } = await ledger.space(cluster.space);
    const hasAsked = members[memberName(cluster.name, this.definition.name)]?.independentPools !== undefined;
    if (hasAsked) this.independentPools = pools === "independent";
    return hasAsked;
  }

  /** The monotonic clock stands still while a machine is suspended, and the time of day may be set back. */
  private times(): number[] {
    return [this.clock.monotonic(), this.clock.now()];
  }

  /**
   * Awaited before each write to the cluster. Throws MembershipChanged once the cluster follows another ledger or copy.
   */
  async confirm(): Promise<void> {
    const isOld = (): boolean => this.times().some((time, i) => time - (this.readAt[i] ?? 0) > REGISTRATION_TRUSTED_MS);
    while (this.registered && isOld()) {
      this.confirming ??= this.reread(this.registered).finally(() => {
        this.confirming = undefined;
      });
      await this.confirming;
    }
  }

  private async reread({ token }: Registered): Promise<void> {
    const readAt = this.times();
    const { data } = await readRegistration(this.newContext().kube);
    if (data?.ledger !== token.ledger || data?.incarnation !== token.incarnation)
      throw new MembershipChanged("the cluster's registration has changed");
    this.readAt = readAt;
  }

  /** Returns whether the cluster is registered, and so has a token to advance. */
  async advanceToken(byFunction?: Record<string, number>): Promise<boolean> {
    if (!this.registered) return false;
    await advanceToken(this.newContext(), this.registered.uid, this.registered.token, byFunction);
    return true;
  }

  /** Notes that the cluster has just been compared with the ledger, unless this sweep period has such a note. */
  async noteComparison(): Promise<void> {
    if (!this.registered) return;
    const [context, { name }] = [this.newContext(), this.definition];
    const { byFunction } = await comparisonsOf(context, this.registered.uid);
    const now = context.ledger.now();
    if (!isRecent(byFunction[name] ?? 0, now, sweepMsOf(this.definition) / 2)) await this.advanceToken({ [name]: now });
  }

  /**
   * Runs an import, and then raises the token. A copy of the ledger from before that would import the cluster again,
   * and take the allocations made since for another ledger's, so only the token can show that copy to be behind.
   */
  async import(context: () => Context = this.newContext): Promise<void> {
    await this.turns.run(context(), () => importAddresses(this.definition, context()));
    this.hasImported = true;
    this.mustCompare = false;
    await this.advanceToken({ [this.definition.name]: this.newContext().ledger.now() });
  }

  private async check(): Promise<void> {
    const comparedAt = (await this.register()).comparisons.byFunction[this.definition.name] ?? 0;
    const context = this.newContext();
    const hasSwept = isRecent(comparedAt, context.ledger.now(), MOST_MISSED_SWEEPS * sweepMsOf(this.definition));
    if (!(await isImported(context))) return this.import();
    if (hasSwept && !this.mustCompare) return;
    await this.turns.run(context, () => recordMissing(this.definition, this.newContext()));
    this.mustCompare = false;
    await this.noteComparison();
  }
}
