import { sweepMsOf } from "../shared/worker/report.ts";
import type { Worker } from "../shared/worker/worker.ts";
import type { Route } from "./lane.ts";

/** Delivers straight to a worker in this process. The outbox is then the queue, and a nack is a failed publish. */
export function routeTo(worker: Worker): Route {
  const { definition } = worker.parts;
  return {
    function: definition.name,
    watches: worker.watches,
    sweepEveryMs: sweepMsOf(definition),
    problem: () => worker.problem,
    async publish(ref, trace) {
      if ((await worker.handle(ref, trace)) === "nack") throw new Error("the ledger or the cluster is unreachable");
    },
  };
}
