/** What `run` and `forward` share: staying up, showing health, and stopping cleanly. */
import { InvalidArgumentError, Option } from "commander";
import type { Forwarder } from "../forwarder/forwarder.ts";
import { serveHealth } from "../forwarder/health.ts";
import { pause, systemClock } from "../shared/base/clock.ts";
import type { Log } from "../shared/controller/log.ts";
import type { Config } from "../shared/host/config.ts";
import { createLog } from "../shared/host/log-sinks.ts";

/** Under the 30 s after which Kubernetes kills a pod. Whatever is cut short is finished after the next start. */
const STOP_GRACE_MS = 15_000;

export interface ServiceOptions {
  health?: { host: string; port: number };
}

export function healthOption(): Option {
  return new Option(
    "--health <[host:]port>",
    "serve /healthz and /livez here (host: 127.0.0.1 by default, * for every interface)",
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

export async function serveUntilStopped(forwarders: Forwarder[], { health }: ServiceOptions, log: Log): Promise<void> {
  const stopping = stopRequested();
  const server = health && (await serveHealth(forwarders, health.host, health.port));
  await stopping;
  server?.close();
  await Promise.race([Promise.all(forwarders.map((forwarder) => forwarder.stop())), pause(systemClock, STOP_GRACE_MS)]);
  log.write("info", "stopped");
}

export async function openLog({ logLevel, logProject, ledger }: Config): Promise<Log> {
  const copyTo = logProject ? (await import("./cloud-logging.ts")).cloudLoggingSink(logProject) : undefined;
  return createLog(logLevel, ledger.firestore?.project, copyTo);
}
