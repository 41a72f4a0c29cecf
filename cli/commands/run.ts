import type { Command } from "commander";
import { Forwarder } from "../../forwarder/forwarder.ts";
import { routeTo } from "../../forwarder/in-process.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { snapshotLister } from "../../shared/runtime/audit.ts";
import type { Log } from "../../shared/runtime/log.ts";
import { Worker } from "../../shared/runtime/worker.ts";
import {
  describeLedger,
  type FleetOptions,
  fleetCommand,
  openLedger,
  type Site,
  select,
  serverOf,
  siteOf,
} from "../fleet.ts";
import { remainsOf } from "../predecessor.ts";
import { healthOption, openLog, type ServiceOptions, serveUntilStopped } from "../service.ts";

export function run(root: Command): void {
  fleetCommand(root, "run", "watch clusters and run the functions in this process", [
    "run --context lab",
    "run --config ipledger.yaml --health 8081",
  ])
    .addOption(healthOption())
    .action(async (options: FleetOptions & ServiceOptions) => {
      const { config, clusters } = await select(options);
      const log = await openLog(config);
      for (const cluster of clusters) {
        const message = `serving ${await serverOf(cluster)} with ${Object.keys(cluster.functions).join(", ")}; ledger: ${describeLedger(config)}`;
        log.write("info", message, { cluster: cluster.name });
      }
      const ledger = await openLedger(config);
      const sites = clusters.map((cluster) => siteOf(cluster, ledger, log));
      Worker.startTogether(sites.flatMap(({ workers }) => workers));
      for (const site of sites) void warnOfPredecessors(site, log);
      await serveUntilStopped(
        sites.map((site) => runInProcess(site, log)),
        options,
        log,
      );
    });
}

/** Silent where it cannot look: the chart's roles do not let it list workloads. */
async function warnOfPredecessors({ cluster, kube, workers }: Site, log: Log): Promise<void> {
  const list = snapshotLister({ kube });
  for (const {
    parts: { definition },
  } of workers) {
    const remains = await remainsOf(definition, list).catch(() => undefined);
    if (remains)
      log.write("warning", remains, { cluster: cluster.name, function: definition.name, reason: "OldController" });
  }
}

export function runInProcess({ cluster, kube, workers }: Site, log: Log): Forwarder {
  return new Forwarder({ cluster: cluster.name, kube, routes: workers.map(routeTo), clock: systemClock, log });
}
