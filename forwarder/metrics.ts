/**
 * The Prometheus metrics of `run` and `forward`, which docs/monitoring.md lists. The counters count log lines, as the
 * cloud's metrics do, so both say the same. The gauges are read from the process when it is scraped.
 */

import { Counter, Gauge, Histogram, Registry } from "prom-client";
import { systemClock } from "../shared/base/clock.ts";
import { VERSION } from "../shared/base/version.ts";
import type { LogFields } from "../shared/controller/log.ts";
import { refKey, SWEEP } from "../shared/controller/message.ts";
import { NETBOX } from "../shared/ledger/index.ts";
import { sweepMsOf } from "../shared/worker/report.ts";
import type { Swept } from "../shared/worker/sweep.ts";
import type { Worker } from "../shared/worker/worker.ts";
import type { Forwarder } from "./forwarder.ts";
import type { Lane } from "./lane.ts";
import type { Vitals } from "./vitals.ts";

type Labels = Record<string, string>;
type Sample = [Labels, number];

const MEMBER = ["cluster", "function"];
/** From one quick reconcile to a function's whole time budget. */
const DURATION_BUCKETS = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 45];

const memberOf = ({ parts }: Worker): Labels => ({ cluster: parts.cluster.name, function: parts.definition.name });

export class Metrics {
  private readonly registry = new Registry();
  readonly contentType = this.registry.contentType;
  private vitals: Vitals = { forwarders: [] };
  private readonly results = this.counter("results_total", "Reconciles, by how they ended.", [
    ...MEMBER,
    "outcome",
    "reason",
  ]);
  private readonly sweeps = this.counter("sweeps_total", "Sweeps, by whether they failed.", [...MEMBER, "outcome"]);
  private readonly published = this.counter("published_total", "Messages that Pub/Sub accepted.", MEMBER);
  private readonly unpublished = this.counter("publish_failures_total", "Tries to send a message that failed.", MEMBER);
  private readonly netBoxProblems = this.counter(
    "netbox_problems_total",
    "Failures and findings of syncs with NetBox.",
    ["space", "reason"],
  );
  private readonly durations = new Histogram({
    ...this.describe("reconcile_duration_seconds", "How long reconciles took.", MEMBER),
    buckets: DURATION_BUCKETS,
  });
  private readonly behind = new Gauge(
    this.describe("ledger_behind_timestamp_seconds", "When the ledger was last found to be behind.", ["cluster"]),
  );

  /** Takes every log line, whatever the log level. */
  count({ cluster = "", function: name = "", object, outcome, reason, durationMs, space = "" }: LogFields): void {
    if (name === NETBOX) {
      if (reason && outcome !== "synced") this.netBoxProblems.inc({ space, reason });
      return;
    }
    const member = { cluster, function: name };
    if (outcome === "swept" || (outcome === "failed" && object === refKey(SWEEP))) {
      this.sweeps.inc({ ...member, outcome });
    } else if (outcome && reason && durationMs !== undefined) {
      this.results.inc({ ...member, outcome, reason });
      this.durations.observe(member, durationMs / 1000);
    }
    if (outcome === "announced") this.published.inc(member);
    if (reason === "PublishFailed") this.unpublished.inc(member);
    if (reason === "LedgerBehind") this.behind.setToCurrentTime({ cluster });
  }

  scrape(vitals: Vitals): Promise<string> {
    this.vitals = vitals;
    // A counter that appears with its first event would show no increase.
    for (const { member } of this.lanes)
      for (const counter of [this.published, this.unpublished]) counter.inc(member, 0);
    for (const worker of this.workers) this.sweeps.inc({ ...memberOf(worker), outcome: "failed" }, 0);
    return this.registry.metrics();
  }

  private get forwarders(): Forwarder[] {
    return [...this.vitals.forwarders, ...(this.vitals.discovered ?? [])];
  }

  private get lanes(): (Lane & { member: Labels })[] {
    return this.forwarders.flatMap(({ parts, lanes }) =>
      lanes.map((lane) => ({ member: { cluster: parts.cluster, function: lane.route.function }, ...lane })),
    );
  }

  private get workers(): readonly Worker[] {
    return this.vitals.workers ?? [];
  }

  watchForwarders(droppedLogLines: () => number): void {
    this.gauge("build_info", "Always 1, with the version as a label.", ["version"], () => [[{ version: VERSION }, 1]]);
    this.gauge("watches_fresh", "1 while every watch of the cluster is fresh.", ["cluster"], () =>
      this.forwarders.map((each) => [{ cluster: each.parts.cluster }, Number(each.health().fresh)]),
    );
    const startedAt = systemClock.monotonic();
    this.gauge("watch_age_seconds", "How long ago a watch was last known to be current.", [...MEMBER, "resource"], () =>
      this.lanes.flatMap(({ member, loops }) =>
        loops.map(
          ({ health: { resource, confirmedAt = startedAt } }): Sample => [
            { ...member, resource },
            (systemClock.monotonic() - confirmedAt) / 1000,
          ],
        ),
      ),
    );
    this.gauge("queued_messages", "Messages that have yet to be sent.", MEMBER, () =>
      this.lanes.map(({ member, outbox }) => [member, outbox.size]),
    );
    this.gauge("backlog_age_seconds", "For how long the oldest unsent message has been due.", MEMBER, () =>
      this.lanes.map(({ member, outbox }) => [member, outbox.backlogMs / 1000]),
    );
    this.total("log_lines_dropped_total", "Lines that did not reach Cloud Logging.", droppedLogLines);
  }

  watchWorkers(): void {
    const ofWorkers = (name: string, help: string, labels: string[], read: (worker: Worker) => Sample[]): void =>
      this.gauge(name, help, [...MEMBER, ...labels], () =>
        this.workers.flatMap((worker) =>
          read(worker).map(([own, value]): Sample => [{ ...memberOf(worker), ...own }, value]),
        ),
      );
    const ofSweeps = (name: string, help: string, labels: string[], read: (swept: Swept) => Sample[]): void =>
      ofWorkers(name, `${help}, at the last sweep.`, labels, ({ lastSweep }) => (lastSweep ? read(lastSweep) : []));
    const ofPools = (name: string, help: string, read: (pool: Swept["pools"][number]) => number | bigint): void =>
      ofSweeps(name, help, ["pool"], ({ pools }) => pools.map((pool) => [{ pool: pool.name }, Number(read(pool))]));

    ofPools("pool_size", "The addresses or blocks that a pool offers", ({ usage }) => usage.size);
    ofPools("pool_free", "The addresses or blocks that a pool can still issue", ({ usage }) => usage.free);
    ofPools("pool_used_ratio", "The share of a pool that is not free", ({ usage }) => usage.usedPercent / 100);
    ofPools("pool_waiters", "The objects that wait for a pool", ({ waiting }) => waiting);
    ofSweeps("waiters", "The objects that wait", [], ({ waiters }) => [[{}, waiters]]);
    ofSweeps("oldest_wait_seconds", "The longest wait", [], ({ at, oldestWaitSince = at }) => [
      [{}, (at - oldestWaitSince) / 1000],
    ]);
    ofSweeps("findings", "The problems found", ["reason"], ({ findings }) =>
      Object.entries(findings).map(([reason, count]) => [{ reason }, count]),
    );
    ofWorkers("last_sweep_timestamp_seconds", "When the last sweep ended, or 0.", [], ({ lastSweep }) => [
      [{}, (lastSweep?.at ?? 0) / 1000],
    ]);
    ofWorkers("sweep_period_seconds", "How often a sweep is due.", [], ({ parts }) => [
      [{}, sweepMsOf(parts.definition) / 1000],
    ]);
    this.gauge("problem", "1 while a function or the process has this problem.", [...MEMBER, "reason"], () => [
      ...this.workers.flatMap((each): Sample[] =>
        each.problem ? [[{ ...memberOf(each), reason: each.problem.reason }, 1]] : [],
      ),
      ...[this.vitals.problems ?? [], this.vitals.warnings ?? []]
        .flat()
        .map(({ cluster = "", reason }): Sample => [{ cluster, function: "", reason }, 1]),
    ]);
    this.gauge("standby", "1 while another replica does the work.", [], () => [
      [{}, Number(this.vitals.isStandby ?? 0)],
    ]);
    // The workers of a process share one ledger.
    this.total(
      "ledger_conflicts_total",
      "Commits that lost to another.",
      () => this.workers[0]?.parts.ledger.records.conflicts ?? 0,
    );
  }

  private describe(name: string, help: string, labelNames: string[]) {
    return { name: `ipledger_${name}`, help, labelNames, registers: [this.registry] };
  }

  private counter(name: string, help: string, labelNames: string[]): Counter {
    return new Counter(this.describe(name, help, labelNames));
  }

  /** A counter whose total is kept elsewhere. */
  private total(name: string, help: string, read: () => number): void {
    new Counter({
      ...this.describe(name, help, []),
      collect() {
        this.reset();
        this.inc(read());
      },
    });
  }

  private gauge(name: string, help: string, labelNames: string[], read: () => Sample[]): void {
    new Gauge({
      ...this.describe(name, help, labelNames),
      collect() {
        // A pool that was deleted must leave the metrics too.
        this.reset();
        for (const [labels, value] of read()) this.set(labels, value);
      },
    });
  }
}
