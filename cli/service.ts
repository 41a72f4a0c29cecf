/** What `run` and `forward` share: staying up, showing health, and stopping cleanly. */

import { InvalidArgumentError, Option } from "commander";
import { serverOf } from "../app/index.ts";
import type { Forwarder } from "../forwarder/forwarder.ts";
import { serveHealth } from "../forwarder/health.ts";
import { pause, systemClock } from "../shared/base/clock.ts";
import { messageOf } from "../shared/base/errors.ts";
import { type Log, logTo } from "../shared/controller/log.ts";
import type { ClusterConfig, Config } from "../shared/host/config.ts";
import { limitOldGeneration, limitYoungGeneration } from "../shared/host/heap.ts";
import { createLog } from "../shared/host/log-sinks.ts";
import type { Worker } from "../shared/worker/worker.ts";

/** Under the 30 s after which Kubernetes kills a pod. Whatever is cut short is finished after the next start. */
const STOP_GRACE_MS = 15_000;

export interface ServiceOptions {
  health?: { host: string; port: number };
}

export function healthOption(): Option {
  return new Option(
    "--health <[host:]port>",
    "serve /healthz, /livez and /metrics here (host: 127.0.0.1 by default, * for every interface)",
  ).argParser((text) => {
    const [, host = "127.0.0.1", port] = /^(?:\[?(.+?)\]?:)?(\d{1,5})$/.exec(text) ?? [];
    if (port === undefined || Number(port) > 65_535) throw new InvalidArgumentError("Expected PORT or HOST:PORT.");
    return { host, port: Number(port) };
  });
}

export function stopRequested(): Promise<void> {
  return new Promise((resolve) => {
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => resolve());
  });
}

/**
 * Logs what becomes of each cluster. One whose kubeconfig cannot be used is served once it can, since every request reads
 * the file again. Only if that is so for all of them does the command fail, as it should after a typo.
 */
export async function announceClusters(
  clusters: readonly ClusterConfig[],
  log: Log,
  describe: (cluster: ClusterConfig, server: string) => string,
): Promise<void> {
  const servers = await Promise.allSettled(clusters.map(serverOf));
  if (servers[0]?.status === "rejected" && servers.every(({ status }) => status === "rejected"))
    throw servers[0].reason;
  for (const [i, cluster] of clusters.entries()) {
    const [server, fields] = [servers[i], { cluster: cluster.name }];
    if (server?.status === "fulfilled") log.write("info", describe(cluster, server.value), fields);
    else
      log.write("error", `it is served once its kubeconfig can be used: ${messageOf(server?.reason)}`, {
        ...fields,
        reason: "ClusterUnreachable",
      });
  }
}

export interface Service {
  log: Log;
  /** Resolves once a signal has come and the forwarders have stopped. */
  serve(forwarders: Forwarder[], workers?: Worker[]): Promise<void>;
}

export async function openService(
  { logLevel, logProject, ledger }: Config,
  { health }: ServiceOptions,
): Promise<Service> {
  limitOldGeneration();
  limitYoungGeneration();
  const metrics = health && new (await import("../forwarder/metrics.ts")).Metrics();
  const copy = logProject ? new (await import("./cloud-logging.ts")).CloudLogging(logProject) : undefined;
  const output = createLog(logLevel, ledger.firestore?.project, copy?.sink);
  const log = logTo((severity, message, fields) => {
    metrics?.count(fields);
    output.write(severity, message, fields);
  });
  const serve: Service["serve"] = async (forwarders, workers) => {
    const stopping = stopRequested();
    metrics?.watchForwarders(forwarders, () => copy?.dropped ?? 0);
    if (workers) metrics?.watchWorkers(workers);
    const server = health && (await serveHealth(forwarders, health.host, health.port, metrics?.registry));
    await stopping;
    server?.close();
    await Promise.race([Promise.all(forwarders.map((each) => each.stop())), pause(systemClock, STOP_GRACE_MS)]);
    log.write("info", "stopped");
  };
  return { log, serve };
}
