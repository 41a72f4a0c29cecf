import type { Command } from "commander";
import * as app from "../../app/index.ts";
import { Forwarder } from "../../forwarder/forwarder.ts";
import { routeTo } from "../../forwarder/in-process.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { InputError } from "../../shared/base/errors.ts";
import { snapshotOf, watchesOf } from "../../shared/controller/index.ts";
import type { Log } from "../../shared/controller/log.ts";
import { connect, enabledIn, netBoxesOf } from "../../shared/host/assemble.ts";
import type { ClusterConfig } from "../../shared/host/config.ts";
import { keepSyncing } from "../../shared/netbox/report.ts";
import { keepTokensAhead } from "../../shared/worker/witness.ts";
import { Worker } from "../../shared/worker/worker.ts";
import { type Flags, fleetCommand } from "../flags.ts";
import { announceClusters, healthOption, openService, type ServiceOptions } from "../service.ts";
import type { Terminal } from "../terminal.ts";

export function run(root: Command, terminal: Terminal): void {
  fleetCommand(root, "run", "watch clusters and run the functions in this process", [
    "run --context lab",
    "run --config ipledger.yaml --health 8081",
  ])
    .addOption(healthOption())
    .action(async (options: Flags & ServiceOptions) => {
      const { config, clusters } = terminal.select(options);
      const { log, serve } = await openService(config, options);
      await announceClusters(
        clusters,
        log,
        ({ functions }, server) =>
          `serving ${server} with ${Object.keys(functions).join(", ")}; ledger: ${app.describeLedger(config)}`,
      );
      const ledger = await app.openLedger(config);
      const served = clusters.map((cluster) => app.servedCluster(cluster, ledger, log));
      const workers = served.flatMap((each) => each.workers);
      Worker.startTogether(workers);
      for (const each of served) void warnOfOriginals(each, log);
      const stop = new AbortController();
      if (config.ledger.path) void keepTokensAhead(workers, ledger, stop.signal);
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
async function warnOfOriginals({ cluster, kube, workers }: app.ServedCluster, log: Log): Promise<void> {
  const read = snapshotOf(kube);
  for (const definition of workers.map(({ parts }) => parts.definition)) {
    const leftovers = await app
      .leftoversOf(definition, cluster.functions[definition.name], kube, read)
      .catch(() => undefined);
    const fields = { cluster: cluster.name, function: definition.name, reason: "OldController" } as const;
    for (const found of leftovers ? app.describeLeftovers(leftovers, definition.replaces?.caveat) : [])
      log.write("warning", `${found}. "ipledger doctor" says what to do`, fields);
  }
}

export function runInProcess({ cluster, kube, workers }: app.ServedCluster, log: Log): Forwarder {
  return new Forwarder({
    cluster: cluster.name,
    kube,
    routes: workers.map(routeTo),
    clock: systemClock,
    log,
    takesProbes: true,
  });
}

export function forward(root: Command, terminal: Terminal): void {
  fleetCommand(root, "forward", "watch clusters and publish their changes to Pub/Sub", [
    "forward --config ipledger.yaml --cluster prod-a --health 8081",
  ])
    .addOption(healthOption())
    .action(async (options: Flags & ServiceOptions) => {
      const { config, clusters } = terminal.select(options);
      const { log, serve } = await openService(config, options);
      await announceClusters(clusters, log, (cluster, server) => `forwarding ${server} to ${topicOf(cluster)}`);
      const { openTopic } = await import("../../forwarder/pubsub.ts");
      const forwarders = clusters.map((cluster) => {
        const publisherFor = openTopic(topicOf(cluster), log.with({ cluster: cluster.name }));
        const routes = enabledIn(cluster, FUNCTIONS).map((definition) => ({
          function: definition.name,
          watches: watchesOf(definition, cluster.functions[definition.name]),
          publish: publisherFor(definition.name),
          topic: cluster.topic,
        }));
        return new Forwarder({
          cluster: cluster.name,
          kube: connect(cluster),
          routes,
          clock: systemClock,
          log,
          takesProbes: true,
        });
      });
      await serve(forwarders);
    });
}

function topicOf({ name, topic }: ClusterConfig): string {
  if (topic) return topic;
  throw new InputError(
    `cluster ${name}: topic: is required for forwarding, as projects/PROJECT/topics/TOPIC in the config`,
  );
}
