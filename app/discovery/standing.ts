/** How a config stands to a discovered cluster, as the commands say it. */

import type { Config } from "../../shared/host/config.ts";
import { nameOf } from "../../shared/kube/index.ts";
import { type ClusterRecord, type ClusterRecords, managementOf } from "../../shared/ledger/index.ts";
import { adviceOnLost } from "./records.ts";

/** Whether `run` watches it under this config. */
export function isWatched({ clusters }: Config, records: ClusterRecords, record: ClusterRecord): boolean {
  const management = clusters.find(({ name }) => name === managementOf(records, record)?.name);
  return management?.discover !== undefined && record.discovered?.state !== "lost";
}

/** Undefined for a cluster that was not discovered. */
export function describeDiscovered(config: Config, records: ClusterRecords, record: ClusterRecord): string | undefined {
  if (!record.discovered) return undefined;
  const { cluster, state } = record.discovered;
  const origin = `Cluster ${nameOf(cluster)} in ${managementOf(records, record)?.name ?? "a retired cluster"}`;
  if (!isWatched(config, records, record)) return `${origin} is no longer discovered, so ${adviceOnLost(record)}`;
  return state === "active" ? origin : `${origin}, which is ${state === "paused" ? state : "being deleted"}`;
}
