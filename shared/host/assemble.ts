/** From a config to live parts. */

import { type Clock, systemClock } from "../base/clock.ts";
import { lazily } from "../base/coalesce.ts";
import type { FunctionDefinition } from "../controller/function.ts";
import { watchesOf } from "../controller/index.ts";
import type { Log } from "../controller/log.ts";
import { USUAL_PLACE } from "../fleet/registration.ts";
import { type EndpointSource, HttpsTransport } from "../kube/https-transport.ts";
import { CONFIG_MAP, EVENT, Kube, NAMESPACE, type Permission } from "../kube/index.ts";
import { Ledger, type Store } from "../ledger/index.ts";
import { Worker } from "../worker/worker.ts";
import type { ClusterConfig, Config } from "./config.ts";

export function ledgerOver(store: Store, { ledger, clusters }: Config, clock: Clock = systemClock): Ledger {
  return new Ledger(store, { clock, historyDays: ledger.historyDays, configured: clusters });
}

export function enabledIn<T extends { name: string }>(cluster: ClusterConfig, functions: readonly T[]): T[] {
  return functions.filter(({ name }) => name in cluster.functions);
}

/** Loads only the way of signing in that the cluster uses, and only at the first request. */
export function connect(cluster: ClusterConfig): Kube {
  const { gkeEndpoint: host } = cluster;
  const source = lazily(async (): Promise<EndpointSource> => {
    if (!host) return (await import("../kube/kubeconfig/endpoint.ts")).kubeconfigEndpoints(cluster);
    const { gkeEndpoint } = await import("../kube/gke.ts");
    return () => gkeEndpoint(host);
  });
  const load: EndpointSource = async (wasRefused) => (await source())(wasRefused);
  return new Kube(new HttpsTransport(load, systemClock), systemClock);
}

export function workerFor(
  definition: FunctionDefinition,
  cluster: ClusterConfig,
  kube: Kube,
  ledger: Ledger,
  log: Log,
): Worker {
  const config = cluster.functions[definition.name];
  return new Worker({
    definition,
    config,
    cloud: definition.cloud?.connect(config),
    cluster,
    kube,
    ledger,
    log,
    clock: ledger.clock,
  });
}

const TO_READ_THE_REGISTRATION: Permission[] = [
  { resource: NAMESPACE, verbs: ["get"], name: USUAL_PLACE.namespace },
  { resource: CONFIG_MAP, verbs: ["get"], ...USUAL_PLACE },
];

/**
 * With REGISTRATION_PERMISSIONS, all that a function needs in a cluster. The chart's roles are generated from the two.
 */
export function permissionsOf(definition: FunctionDefinition, config: unknown): Permission[] {
  const watches = watchesOf(definition, config);
  return [
    ...watches.map(({ resource }) => ({ resource, verbs: ["get", "list"] })),
    ...watches.flatMap(({ resource, verbs: byPart = {} }) =>
      Object.entries(byPart).map(([part, verbs]) => ({
        resource,
        verbs,
        subresource: part === "object" ? undefined : part,
      })),
    ),
    { resource: EVENT, verbs: ["create"] },
    ...(definition.holds === "nothing" ? [] : TO_READ_THE_REGISTRATION),
  ];
}
