/** From a config to live parts. */

import { type Clock, systemClock } from "../base/clock.ts";
import { lazily } from "../base/coalesce.ts";
import { memoized } from "../base/memoized.ts";
import type { FunctionDefinition } from "../controller/function.ts";
import type { Log } from "../controller/log.ts";
import { type EndpointSource, HttpsTransport } from "../kube/https-transport.ts";
import { Kube } from "../kube/index.ts";
import { loadKubeconfig, selfContained } from "../kube/kubeconfig/load.ts";
import { Ledger, type Store } from "../ledger/index.ts";
import type { NetBoxConfig } from "../netbox/config.ts";
import { ClusterTurns } from "../worker/turns.ts";
import { Worker } from "../worker/worker.ts";
import type { ClusterConfig, Config } from "./config.ts";

export function ledgerOver(
  store: Store,
  { ledger, clusters, netbox }: Config,
  clock: Clock = systemClock,
  operator?: string,
): Ledger {
  const spacesWithNetBox = netbox.map(({ space }) => space);
  return new Ledger(store, {
    clock,
    historyDays: ledger.historyDays,
    configured: clusters,
    spacesWithNetBox,
    operator,
  });
}

export function enabledIn<T extends { name: string }>(cluster: ClusterConfig, functions: readonly T[]): T[] {
  return functions.filter(({ name }) => name in cluster.functions);
}

/**
 * Loads only the way of signing in that the cluster uses, and only at the first request. A function that `isDeployed`
 * takes no kubeconfig that runs a program or reads a file.
 */
export function connect(cluster: ClusterConfig, isDeployed = false): Kube {
  const { gkeEndpoint: host, kubeconfigSecret: secret } = cluster;
  const source = lazily(async (): Promise<EndpointSource> => {
    if (host) {
      const { gkeEndpoint } = await import("../kube/gke.ts");
      return () => gkeEndpoint(host);
    }
    const { endpointsFrom } = await import("../kube/kubeconfig/endpoint.ts");
    if (secret)
      return endpointsFrom(async () => (await import("../kube/kubeconfig/secret.ts")).kubeconfigInSecret(secret));
    return endpointsFrom(() => (isDeployed ? selfContained(loadKubeconfig(cluster)) : loadKubeconfig(cluster)));
  });
  const load: EndpointSource = async (wasRefused) => (await source())(wasRefused);
  return new Kube(new HttpsTransport(load, systemClock), systemClock);
}

/**
 * A process has one ledger, so these are all its workers of one function. Discovered clusters have turns of their own, or
 * an import that a space waits for would wait for them.
 */
const turnsOf = memoized((_: Ledger) =>
  memoized((__: FunctionDefinition) => ({ configured: new ClusterTurns(), discovered: new ClusterTurns() })),
);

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
    turns: turnsOf(ledger)(definition)[cluster.discoveredEpoch === undefined ? "configured" : "discovered"],
  });
}

/** The NetBox entries of the spaces that these clusters are in. */
export function netBoxesOf({ netbox }: Config, clusters: readonly ClusterConfig[]): NetBoxConfig[] {
  const spaces = new Set(clusters.flatMap(({ space, allowedSpaces }) => [space, ...allowedSpaces]));
  return netbox.filter(({ space }) => spaces.has(space));
}
