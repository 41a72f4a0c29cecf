import { systemClock } from "../shared/base/clock.ts";
import type { Ref } from "../shared/controller/index.ts";
import type { Log } from "../shared/controller/log.ts";
import type { Kube } from "../shared/kube/index.ts";
import type { ClusterShape } from "../shared/ledger/index.ts";
import { sweepMsOf } from "../shared/worker/report.ts";
import type { Worker } from "../shared/worker/worker.ts";
import { Forwarder } from "./forwarder.ts";
import type { Route } from "./lane.ts";
import { WATCH_TIMING } from "./list-watch.ts";

/** Most kinds are absent from most workload clusters, and a hub may have hundreds of those to ask. */
const DISCOVERED_TIMING = { ...WATCH_TIMING, mostPauseMs: 30_000 };

/** Lets a delivery wait for something, or notes its end. */
export type Around = (deliver: () => Promise<void>, ref: Ref) => Promise<void>;

/** Delivers straight to a worker in this process. The outbox is then the queue, and a nack is a failed publish. */
export function routeTo(worker: Worker): Route {
  const { definition } = worker.parts;
  return {
    function: definition.name,
    watches: worker.watches,
    sweepEveryMs: sweepMsOf(definition),
    problem: () => worker.problem,
    close: () => worker.afterwork.close(),
    async publish(ref, trace) {
      if ((await worker.handleUrgent(ref, trace)) === "nack")
        throw new Error("the ledger or the cluster is unreachable");
    },
  };
}

/** Watches one cluster for its workers in this process. */
export function runInProcess(
  { cluster, kube, workers }: { cluster: ClusterShape; kube: Kube; workers: readonly Worker[] },
  log: Log,
  around: Around = (deliver) => deliver(),
): Forwarder {
  const routes = workers
    .map(routeTo)
    .map((route): Route => ({ ...route, publish: (ref, trace) => around(() => route.publish(ref, trace), ref) }));
  const settings = cluster.discoveredEpoch === undefined ? { takesProbes: true } : { timing: DISCOVERED_TIMING };
  return new Forwarder({ cluster: cluster.name, kube, routes, clock: systemClock, log, ...settings });
}
