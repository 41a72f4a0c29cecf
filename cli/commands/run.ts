import { once } from "node:events";
import type { Command } from "commander";
import * as app from "../../app/index.ts";
import { Forwarder } from "../../forwarder/forwarder.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { InputError } from "../../shared/base/errors.ts";
import { watchesOf } from "../../shared/controller/index.ts";
import { connect, enabledIn } from "../../shared/host/assemble.ts";
import type { ClusterConfig } from "../../shared/host/config.ts";
import { type Access, requireSafe } from "../../web/access.ts";
import { type Flags, fleetCommand } from "../flags.ts";
import { announceClusters, healthOption, listenAddress, openService, type ServiceOptions } from "../service.ts";
import type { Terminal } from "../terminal.ts";
import { withAccessOptions } from "./ui.ts";

interface PageOptions {
  ui?: Access["listen"];
  uiTokenFile?: string;
  uiBehindProxy?: boolean;
  uiHost?: string[];
}

function accessIn({
  ui: listen,
  uiTokenFile: tokenFile,
  uiBehindProxy: behindProxy,
  uiHost: hosts,
}: PageOptions): Access | undefined {
  if (!listen && (tokenFile ?? behindProxy ?? hosts)) throw new InputError("the --ui-… flags need --ui [HOST:]PORT");
  const access: Access | undefined = listen && { listen, tokenFile, behindProxy, hosts, flagPrefix: "--ui-" };
  if (access) requireSafe(access);
  return access;
}

export function run(root: Command, terminal: Terminal): void {
  const plain = fleetCommand(root, "run", "watch clusters and run the functions in this process", [
    "run --context lab",
    "run --config ipledger.yaml --health 8081 --ui 8080",
  ])
    .addOption(healthOption())
    .option(
      "--ui <[host:]port>",
      "serve the web page here (host: 127.0.0.1 by default, * for every interface)",
      listenAddress,
    );
  withAccessOptions(plain, "--ui-").action(async (options: Flags & ServiceOptions & PageOptions) => {
    const access = accessIn(options);
    const configFile = new app.ConfigFile(options.config, () => terminal.select(options));
    const { config, clusters } = configFile.inForce;
    const { log, serve } = await openService(() => configFile.inForce.config, options);
    await announceClusters(
      clusters,
      log,
      ({ functions }, server) =>
        `serving ${server} with ${Object.keys(functions).join(", ")}; ledger: ${app.describeLedger(config)}`,
    );
    const replica = new app.Replica(configFile, await app.openStore(config), log);
    const page = access && (await (await import("../../web/server.ts")).servePage(access, () => replica.viewer));
    if (page) log.write("info", `the web page is at ${page.url}`);
    await serve(replica);
    page?.close();
  });
}

export function forward(root: Command, terminal: Terminal): void {
  fleetCommand(root, "forward", "watch clusters and publish their changes to Pub/Sub", [
    "forward --config ipledger.yaml --cluster prod-a --health 8081",
  ])
    .addOption(healthOption())
    .action(async (options: Flags & ServiceOptions) => {
      const { config, clusters } = terminal.select(options);
      for (const { name } of clusters.filter(({ discover }) => discover))
        throw new InputError(`cluster ${name}: discover: only "ipledger run" discovers clusters`);
      const { log, serve } = await openService(() => config, options);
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
      const forwardUntil = async (signal: AbortSignal): Promise<void> => {
        await once(signal, "abort");
        await Promise.all(forwarders.map((each) => each.stop()));
      };
      await serve({ vitals: () => ({ forwarders }), run: forwardUntil });
    });
}

function topicOf({ name, topic }: ClusterConfig): string {
  if (topic) return topic;
  throw new InputError(
    `cluster ${name}: topic: is required for forwarding, as projects/PROJECT/topics/TOPIC in the config`,
  );
}
