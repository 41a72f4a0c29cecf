import type { Command } from "commander";
import { Forwarder } from "../../forwarder/forwarder.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { InputError } from "../../shared/base/errors.ts";
import { watchesOf } from "../../shared/controller/index.ts";
import { connect, enabledIn } from "../../shared/host/assemble.ts";
import type { ClusterConfig } from "../../shared/host/config.ts";
import { type FleetOptions, fleetCommand, select } from "../fleet.ts";
import { announceClusters, healthOption, openService, type ServiceOptions } from "../service.ts";

export function forward(root: Command): void {
  fleetCommand(root, "forward", "watch clusters and publish their changes to Pub/Sub", [
    "forward --config ipledger.yaml --cluster prod-a --health 8081",
  ])
    .addOption(healthOption())
    .action(async (options: FleetOptions & ServiceOptions) => {
      const { config, clusters } = await select(options);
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
