import type { Command } from "commander";
import { Forwarder } from "../../forwarder/forwarder.ts";
import { routeTo } from "../../forwarder/in-process.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { snapshotOf } from "../../shared/controller/index.ts";
import type { Log } from "../../shared/controller/log.ts";
import { netBoxesOf } from "../../shared/host/assemble.ts";
import { keepSyncing } from "../../shared/netbox/report.ts";
import { Worker } from "../../shared/worker/worker.ts";
import {
  describeLedger,
  type FleetOptions,
  fleetCommand,
  openLedger,
  type ServedCluster,
  select,
  servedCluster,
} from "../fleet.ts";
import { describeLeftovers, leftoversOf } from "../original/leftovers.ts";
import { announceClusters, healthOption, openService, type ServiceOptions } from "../service.ts";

export function run(root: Command): void {
  fleetCommand(root, "run", "watch clusters and run the functions in this process", [
    "run --context lab",
    "run --config ipledger.yaml --health 8081",
  ])
    .addOption(healthOption())
    .action(async (options: FleetOptions & ServiceOptions) => {
      const { config, clusters } = await select(options);
      const { log, serve } = await openService(config, options);
      await announceClusters(
        clusters,
        log,
        ({ functions }, server) =>
          `serving ${server} with ${Object.keys(functions).join(", ")}; ledger: ${describeLedger(config)}`,
      );
      const ledger = await openLedger(config);
      const served = clusters.map((cluster) => servedCluster(cluster, ledger, log));
      const workers = served.flatMap((each) => each.workers);
      Worker.startTogether(workers);
      for (const each of served) void warnOfOriginals(each, log);
      const stop = new AbortController();
      for (const entry of netBoxesOf(config, clusters).filter(({ scheduled }) => !scheduled))
        void keepSyncing(entry, ledger, log, stop.signal);
      await serve(
        served.map((each) => runInProcess(each, log)),
        workers,
      );
      stop.abort();
    });
}

/** Silent where it cannot look: the chart's roles do not let it list workloads. */
async function warnOfOriginals({ cluster, kube, workers }: ServedCluster, log: Log): Promise<void> {
  const read = snapshotOf(kube);
  for (const definition of workers.map(({ parts }) => parts.definition)) {
    const leftovers = await leftoversOf(definition, cluster.functions[definition.name], kube, read).catch(
      () => undefined,
    );
    const fields = { cluster: cluster.name, function: definition.name, reason: "OldController" } as const;
    for (const found of leftovers ? describeLeftovers(leftovers, definition.replaces?.caveat) : [])
      log.write("warning", `${found}. "ipledger doctor" says what to do`, fields);
  }
}

export function runInProcess({ cluster, kube, workers }: ServedCluster, log: Log): Forwarder {
  return new Forwarder({
    cluster: cluster.name,
    kube,
    routes: workers.map(routeTo),
    clock: systemClock,
    log,
    takesProbes: true,
  });
}
