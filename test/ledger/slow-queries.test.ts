/** A round of sweeps, in virtual time, on a store that works on two queries at a time and takes 6 s for each. */
import { expect, it } from "vitest";
import { claimBinding } from "../../functions/claim-binding/index.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { logTo } from "../../shared/controller/log.ts";
import { SWEEP } from "../../shared/controller/message.ts";
import { ledgerOver, workerFor } from "../../shared/host/assemble.ts";
import { configSchema } from "../../shared/host/config.ts";
import { Kube } from "../../shared/kube/index.ts";
import { MemoryStore } from "../../shared/ledger/memory-store.ts";
import { withCommit } from "../../shared/ledger/store.ts";
import { SimulatedCluster } from "../simulation/cluster.ts";
import { Process, Scheduler } from "../simulation/scheduler.ts";
import { numbered } from "../support/claims.ts";

it("ends every sweep, since the sweeps do not crowd each other past the deadline of a call", async () => {
  const [scheduler, store, reasons] = [new Scheduler(1), new MemoryStore(), []];
  const { clock } = new Process(scheduler, "function", 0);
  const functions = { "claim-binding": {}, "in-use": false };
  const config = configSchema(FUNCTIONS).parse({
    clusters: numbered(20).map((name) => ({ name, context: name, space: "fleet", functions })),
  });
  let [queries, msAQuery] = [0, 0];
  const slow = Object.assign(withCommit(store, store.commit.bind(store)), {
    async scan(...args) {
      await scheduler.sleep((msAQuery * Math.max(2, ++queries)) / 2);
      queries--;
      return store.scan(...args);
    },
  });
  const [ledger, log] = [ledgerOver(slow, config, clock), logTo((_, __, { reason }) => reasons.push(reason))];
  const workers = config.clusters.map((entry) => {
    const cluster = new SimulatedCluster(entry.name, () => scheduler.now);
    const kube = new Kube({ send: async (request) => cluster.answer(request) }, clock);
    return workerFor(claimBinding, entry, kube, ledger, log);
  });
  for (msAQuery of [0, 6000]) {
    let isDone = false;
    reasons.length = 0;
    void Promise.all(workers.map((worker) => worker.handle(SWEEP, ""))).then(() => (isDone = true));
    await scheduler.runUntil(
      () => isDone,
      () => {},
    );
  }
  expect(reasons).toEqual(Array(20).fill("Swept"));
});
