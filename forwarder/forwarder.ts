import { setMaxListeners } from "node:events";
import type { Clock } from "../shared/base/clock.ts";
import type { Log } from "../shared/controller/log.ts";
import { SWEEP, watchOf } from "../shared/controller/message.ts";
import { PROBE_KIND, PROBE_PLACE } from "../shared/controller/probe.ts";
import { CONFIG_MAP, type Kube } from "../shared/kube/index.ts";
import type { Problem } from "../shared/ledger/index.ts";
import type { Lane, Route } from "./lane.ts";
import { ListWatch, WATCH_TIMING, type WatchHealth, type WatchTiming } from "./list-watch.ts";
import { Outbox, type Publish } from "./outbox.ts";
import { Probes } from "./probes.ts";
import { Queues } from "./queues.ts";
import { Reminders } from "./reminders.ts";
import { Tracker } from "./tracker.ts";

const HEARTBEAT_MS = 60_000;
/** As often as a waiter is reminded at the least. */
const RETRY_AFTER_PROBLEM_MS = 30_000;

export interface ForwarderParts {
  cluster: string;
  kube: Kube;
  routes: Route[];
  clock: Clock;
  log: Log;
  timing?: WatchTiming;
  /** Whether it also watches for the probes of `ipledger verify`. */
  takesProbes?: boolean;
}

export interface ForwarderHealth {
  cluster: string;
  fresh: boolean;
  queued: number;
  watches: (Omit<WatchHealth, "confirmedAt"> & {
    function: string;
    fresh: boolean;
    secondsSinceConfirmed: number | null;
  })[];
  /** What keeps the functions in this process from serving the cluster. */
  problems: (Problem & { function: string })[];
}

/** Turns the changes of one cluster into messages. It keeps no state that matters, so two replicas are harmless. */
export class Forwarder {
  readonly lanes: Lane[] = [];
  private readonly stopping = new AbortController();
  private readonly cleanUps: (() => void)[] = [];
  private readonly timing: WatchTiming;
  private readonly probes: Probes;

  constructor(readonly parts: ForwarderParts) {
    const { cluster, kube, routes } = parts;
    this.timing = parts.timing ?? WATCH_TIMING;
    this.probes = new Probes(this.lanes, kube, parts.log.with({ cluster }));
    for (const route of routes) this.lanes.push(this.open(route));
    const loops = [...this.lanes.flatMap(({ loops }) => loops), ...(parts.takesProbes ? [this.watchProbes()] : [])];
    setMaxListeners(loops.length + 1, this.stopping.signal);
    for (const loop of loops) void loop.run(this.stopping.signal);
    this.every(HEARTBEAT_MS, () => {
      if (!this.health().fresh) return;
      parts.log.write("info", "all watches are fresh", { cluster, outcome: "heartbeat", reason: "Heartbeat" });
    });
  }

  health(): ForwarderHealth {
    const watches = this.lanes.flatMap(({ route, loops }) =>
      loops.map(({ health: { confirmedAt, ...rest } }) => {
        const age = confirmedAt === undefined ? undefined : this.parts.clock.monotonic() - confirmedAt;
        // Half as long again as the idle limit leaves time to notice a dead connection and replace it.
        const fresh = age !== undefined && age < this.timing.idleMs * 1.5 && rest.state !== "failing";
        const secondsSinceConfirmed = age === undefined ? null : Math.round(age / 1000);
        return { ...rest, function: route.function, fresh, secondsSinceConfirmed };
      }),
    );
    const queued = this.lanes.reduce((sum, { outbox }) => sum + outbox.size, 0);
    const problems = this.lanes.flatMap(({ route }) => {
      const problem = route.problem?.();
      return problem ? [{ function: route.function, ...problem }] : [];
    });
    return { cluster: this.parts.cluster, fresh: watches.every(({ fresh }) => fresh), queued, watches, problems };
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    for (const cleanUp of this.cleanUps) cleanUp();
    await Promise.all(this.lanes.map(({ outbox, route }) => outbox.close().then(route.close)));
  }

  private open(route: Route): Lane {
    const { cluster, kube, clock } = this.parts;
    const log = this.parts.log.with({ cluster, function: route.function });
    const publish: Publish = (ref, trace) =>
      ref.kind === PROBE_KIND
        ? this.probes.publish(ref, lane)
        : route.publish({ ...ref, group: watchOf(ref.kind, route.watches)?.resource.group }, trace);
    const outbox = new Outbox(publish, clock, log);
    const reminders = new Reminders(outbox, clock);
    this.cleanUps.push(() => reminders.stop());
    const queues = new Queues((ref) => outbox.add(ref), clock);
    const parts = { kube, clock, log, timing: this.timing };
    const loops = route.watches.map(
      (watch) => new ListWatch(watch.resource, new Tracker(watch, outbox, reminders, queues), parts),
    );
    const lane: Lane = { route, loops, outbox };
    // A first sweep catches up with all that happened while no forwarder was running.
    outbox.add(SWEEP);
    // The second comes at a random time, so that the clusters of one process are not all swept together.
    if (route.sweepEveryMs) this.every(route.sweepEveryMs, () => outbox.add(SWEEP), 0.5 + clock.random());
    // In an idle cluster nothing else would notice, before the next sweep, that the problem has been mended.
    if (route.problem) this.every(RETRY_AFTER_PROBLEM_MS, () => route.problem?.() && outbox.add(SWEEP));
    return lane;
  }

  /** Only `verify` depends on this watch, so it is no part of the health. */
  private watchProbes(): ListWatch {
    const { kube, clock, log } = this.parts;
    return new ListWatch({ ...CONFIG_MAP, only: PROBE_PLACE }, this.probes, { kube, clock, log, timing: this.timing });
  }

  private every(ms: number, action: () => void, firstShare = 1): void {
    const tick = (): void => {
      cancel = this.parts.clock.after(ms, tick);
      action();
    };
    let cancel = this.parts.clock.after(ms * firstShare, tick);
    this.cleanUps.push(() => cancel());
  }
}
