import { setMaxListeners } from "node:events";
import type { Clock } from "../shared/base/clock.ts";
import type { Watch } from "../shared/controller/index.ts";
import type { Log } from "../shared/controller/log.ts";
import { groupOf, SWEEP } from "../shared/controller/message.ts";
import type { Kube } from "../shared/kube/index.ts";
import { ListWatch, WATCH_TIMING, type WatchHealth, type WatchTiming } from "./list-watch.ts";
import { Outbox, type Publish } from "./outbox.ts";
import { Reminders } from "./reminders.ts";
import { Tracker } from "./tracker.ts";

const HEARTBEAT_MS = 60_000;

/** All that the forwarder knows of a function. */
export interface Route {
  function: string;
  watches: Watch[];
  publish: Publish;
  /** Set where no Cloud Scheduler job sends the sweeps. */
  sweepEveryMs?: number;
}

export interface ForwarderParts {
  cluster: string;
  kube: Kube;
  routes: Route[];
  clock: Clock;
  log: Log;
  timing?: WatchTiming;
}

export interface ForwarderHealth {
  cluster: string;
  fresh: boolean;
  queued: number;
  watches: (Omit<WatchHealth, "confirmedAt"> & { fresh: boolean; secondsSinceConfirmed: number | null })[];
}

/** Turns the changes of one cluster into messages. It keeps no state that matters, so two replicas are harmless. */
export class Forwarder {
  private readonly stopping = new AbortController();
  private readonly loops: ListWatch[] = [];
  private readonly outboxes: Outbox[] = [];
  private readonly cleanUps: (() => void)[] = [];
  private readonly timing: WatchTiming;

  constructor(private readonly parts: ForwarderParts) {
    const { cluster, kube, routes, clock } = parts;
    this.timing = parts.timing ?? WATCH_TIMING;
    for (const route of routes) {
      const log = parts.log.with({ cluster, function: route.function });
      const publish: Publish = (ref, trace) =>
        route.publish({ ...ref, group: groupOf(ref.kind, route.watches) }, trace);
      const outbox = new Outbox(publish, clock, log);
      const reminders = new Reminders(outbox, clock);
      this.outboxes.push(outbox);
      this.cleanUps.push(() => reminders.stop());
      for (const watch of route.watches) {
        this.loops.push(
          new ListWatch(watch.resource, new Tracker(watch, outbox, reminders), {
            kube,
            clock,
            log,
            timing: this.timing,
          }),
        );
      }
      // A first sweep catches up with all that happened while no forwarder was running.
      outbox.add(SWEEP);
      if (route.sweepEveryMs) this.every(route.sweepEveryMs, () => outbox.add(SWEEP));
    }
    setMaxListeners(this.loops.length + 1, this.stopping.signal);
    for (const loop of this.loops) void loop.run(this.stopping.signal);
    this.every(HEARTBEAT_MS, () => {
      if (!this.health().fresh) return;
      parts.log.write("info", "all watches are fresh", { cluster, outcome: "heartbeat", reason: "Heartbeat" });
    });
  }

  health(): ForwarderHealth {
    const watches = this.loops.map(({ health: { confirmedAt, ...rest } }) => {
      const age = confirmedAt === undefined ? undefined : this.parts.clock.now() - confirmedAt;
      // Half as long again as the idle limit leaves time to notice a dead connection and replace it.
      const fresh = age !== undefined && age < this.timing.idleMs * 1.5 && rest.state !== "failing";
      return { ...rest, fresh, secondsSinceConfirmed: age === undefined ? null : Math.round(age / 1000) };
    });
    const queued = this.outboxes.reduce((sum, outbox) => sum + outbox.size, 0);
    return { cluster: this.parts.cluster, fresh: watches.every(({ fresh }) => fresh), queued, watches };
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    for (const cleanUp of this.cleanUps) cleanUp();
    await Promise.all(this.outboxes.map((outbox) => outbox.close()));
  }

  private every(ms: number, action: () => void): void {
    const tick = (): void => {
      cancel = this.parts.clock.after(ms, tick);
      action();
    };
    let cancel = this.parts.clock.after(ms, tick);
    this.cleanUps.push(() => cancel());
  }
}
