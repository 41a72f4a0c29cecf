/** What `run` and `forward` share: staying up, showing health, and stopping cleanly. */

import { InvalidArgumentError, Option } from "commander";
import { serverOf } from "../app/index.ts";
import { serveHealth } from "../forwarder/health.ts";
import type { Vitals } from "../forwarder/vitals.ts";
import { pause, systemClock } from "../shared/base/clock.ts";
import { messageOf } from "../shared/base/errors.ts";
import { type Log, logTo } from "../shared/controller/log.ts";
import type { ClusterConfig, Config } from "../shared/host/config.ts";
import { limitOldGeneration, limitYoungGeneration } from "../shared/host/heap.ts";
import { createLog } from "../shared/host/log-sinks.ts";

/** Under the 30 s after which Kubernetes kills a pod. Whatever is cut short is finished after the next start. */
const STOP_GRACE_MS = 15_000;

export interface ServiceOptions {
  health?: { host: string; port: number };
}

export function listenAddress(text: string): { host: string; port: number } {
  const [, host = "127.0.0.1", port] = /^(?:\[?(.+?)\]?:)?(\d{1,5})$/.exec(text) ?? [];
  if (port === undefined || Number(port) > 65_535) throw new InvalidArgumentError("Expected PORT or HOST:PORT.");
  return { host, port: Number(port) };
}

export function healthOption(): Option {
  return new Option(
    "--health <[host:]port>",
    "serve /healthz, /livez and /metrics here (host: 127.0.0.1 by default, * for every interface)",
  ).argParser(listenAddress);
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

export interface Task {
  vitals(): Vitals;
  /** Resolves once `signal` has aborted, and the task has stopped. */
  run(signal: AbortSignal): Promise<void>;
}

export interface Service {
  log: Log;
  /** Resolves once a signal has come and the task has stopped. */
  serve(task: Task): Promise<void>;
}

/** `config` returns the one that is in force. */
export async function openService(config: () => Config, { health }: ServiceOptions): Promise<Service> {
  limitOldGeneration();
  limitYoungGeneration();
  const { logProject, ledger } = config();
  const metrics = health && new (await import("../forwarder/metrics.ts")).Metrics();
  const copy = logProject ? new (await import("./cloud-logging.ts")).CloudLogging(logProject) : undefined;
  const output = createLog(() => config().logLevel, ledger.firestore?.project, copy?.sink);
  const log = logTo((severity, message, fields) => {
    metrics?.count(fields);
    output.write(severity, message, fields);
  });
  const serve = async (task: Task): Promise<void> => {
    const [requested, stopping] = [stopRequested(), new AbortController()];
    metrics?.watchForwarders(() => copy?.dropped ?? 0);
    if (task.vitals().workers) metrics?.watchWorkers();
    const server = health && (await serveHealth(() => task.vitals(), health.host, health.port, metrics));
    const running = task.run(stopping.signal);
    await Promise.race([requested, running]);
    server?.close();
    stopping.abort();
    await Promise.race([running, pause(systemClock, STOP_GRACE_MS)]);
    log.write("info", "stopped");
  };
  return { log, serve };
}
