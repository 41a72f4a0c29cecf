/** How each function fares in each cluster, from the reports of its sweeps. It asks no cluster. */

import { FUNCTIONS } from "../../functions/registry.ts";
import { isRecent } from "../../shared/base/clock.ts";
import { compare } from "../../shared/base/text.ts";
import type { FunctionDefinition } from "../../shared/controller/index.ts";
import type { ClusterConfig } from "../../shared/host/config.ts";
import { type Ledger, memberName, type SweepReport } from "../../shared/ledger/index.ts";
import { configDigest, MOST_MISSED_SWEEPS, reportedAt, sweepMsOf } from "../../shared/worker/report.ts";
import type { Fleet } from "../context.ts";
import { isWatched } from "../discovery/standing.ts";

export interface Health {
  cluster: string;
  function: string;
  /** It is `unknown` for a function that has no access to the ledger. */
  state: "ok" | "problems" | "failing" | "overdue" | "never run" | "unknown";
  /** How its settings compare with this config's. It is `absent` when this config lacks the function. */
  config: "same" | "differs" | "absent" | "unknown";
  report?: SweepReport;
}

/** A slow clock on this machine must not make a report look recent, nor make it look dated in the future. */
export function latestTime(ledger: Ledger): number {
  return Math.max(ledger.clock.now(), ledger.now());
}

export function isUnwell({ state }: Pick<Health, "state">): boolean {
  return state !== "ok" && state !== "unknown";
}

/** The functions that the config runs, and those that only the ledger's cluster records name. */
export async function healthOf({ config, ledger }: Fleet): Promise<Health[]> {
  const [records, stored] = await Promise.all([ledger.clusters(), ledger.reports.sweeps()]);
  const reports = new Map(stored.map((report) => [memberName(report.cluster, report.function), report]));
  const configured = new Map(config.clusters.map((cluster) => [cluster.name, cluster]));
  const recorded = new Map(records.clusters.flatMap((record) => (record.retired ? [] : [[record.name, record]])));
  const names = [...new Set([...configured.keys(), ...recorded.keys()])];
  return names.sort(compare).flatMap((cluster) =>
    FUNCTIONS.flatMap((definition): Health[] => {
      const { name } = definition;
      const [entry, record, report] = [
        configured.get(cluster),
        recorded.get(cluster),
        reports.get(memberName(cluster, name)),
      ];
      const isConfigured = entry !== undefined && name in entry.functions;
      // A record keeps a function that has been switched off, which is no fault once its sweeps have ended.
      const state = stateOf(definition, report, latestTime(ledger));
      const isExpected =
        isConfigured || (record?.scopes[name] && (!entry || (state !== "overdue" && state !== "never run")));
      const isDiscovered = record?.discovered && isWatched(config, records, record);
      const compared = isConfigured ? compareConfig(entry, name, report) : isDiscovered ? "same" : "absent";
      return isExpected ? [{ cluster, function: name, state, config: compared, report }] : [];
    }),
  );
}

function compareConfig(cluster: ClusterConfig, name: string, report: SweepReport | undefined): Health["config"] {
  if (!report) return "unknown";
  return report.config === configDigest(cluster, cluster.functions[name]) ? "same" : "differs";
}

function stateOf(definition: FunctionDefinition, report: SweepReport | undefined, now: number): Health["state"] {
  if (definition.holds === "nothing") return "unknown";
  if (!report) return "never run";
  if (!isRecent(reportedAt(report), now, MOST_MISSED_SWEEPS * sweepMsOf(definition))) return "overdue";
  const findings = report.sweep?.findings ?? {};
  if (report.failure || findings.ReconcilesFail) return "failing";
  return Object.keys(findings).length > 0 ? "problems" : "ok";
}
