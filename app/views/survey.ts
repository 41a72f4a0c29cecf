/** What the ledger knows of the whole fleet without reading a single allocation: its spaces, and the functions' reports. */

import { type Usage, withUsage } from "../../shared/allocation/index.ts";
import { groupBy } from "../../shared/base/lists.ts";
import { compare } from "../../shared/base/text.ts";
import { adviceFor, type Finding } from "../../shared/controller/index.ts";
import type { ObjectProblem, Space } from "../../shared/ledger/index.ts";
import { type Pool, reportedPools } from "../addresses/pool-listing.ts";
import type { Fleet } from "../context.ts";
import { type Health, isUnwell } from "../diagnose/health.ts";
import { inquiryInto } from "../diagnose/inquiry.ts";
import { type FunctionRow, type Status, statusFrom } from "../diagnose/status.ts";
import { type ClusterRow, listClusters } from "../fleet/list.ts";

/** A finding or a waiter, with what to do about it. */
export interface Concern
  extends ObjectProblem,
    Pick<Finding, "severity" | "cluster" | "function" | "space" | "address"> {
  advice?: string;
}

export interface ClusterView extends Pick<ClusterRow, "name" | "space" | "note"> {
  state: ClusterRow["state"] | "unregistered";
  healthy: boolean;
  functions: FunctionRow[];
  findings: Concern[];
}

export interface Survey {
  status: Status;
  spaces: Map<string, Space>;
  pools: (Pool & { usage: Usage })[];
  findings: Concern[];
  /** The longest wait first. A function lists only its oldest, so `status` may count more. */
  waiters: Concern[];
  clusters: ClusterView[];
}

function advised<T extends { reason: string }>(concern: T): T & Pick<Concern, "advice"> {
  return { ...concern, advice: adviceFor(concern.reason) };
}

/** Where `status` counts a sweep's problems, this names each that the sweep has listed, and counts only the rest. */
function findingsOf({ findings, health }: Status): Concern[] {
  const sweeps = new Map(health.map((each) => [`${each.cluster}/${each.function}`, each.report]));
  return findings.flatMap(({ object: _, ...finding }): Concern[] => {
    const { sweep, failure } = sweeps.get(`${finding.cluster}/${finding.function}`) ?? {};
    if (failure && finding.reason === "SweepOverdue")
      return [advised({ ...finding, reason: failure.reason, message: `its last sweep failed: ${failure.message}` })];
    const named = sweep?.problems?.filter(({ reason }) => reason === finding.reason) ?? [];
    const isComplete = named.length > 0 && named.length === sweep?.findings[finding.reason];
    return [...named.map((each) => ({ ...finding, ...each })), ...(isComplete ? [] : [finding])].map(advised);
  });
}

function waitersOf(health: readonly Health[]): Concern[] {
  return health
    .flatMap(({ cluster, function: name, report }) =>
      (report?.sweep?.waiting ?? []).map((each) =>
        advised({ severity: "warning" as const, cluster, function: name, ...each }),
      ),
    )
    .sort((a, b) => compare(a.since ?? "", b.since ?? ""));
}

/** Those that need attention come first. */
async function clustersOf(fleet: Fleet, { functions }: Status, findings: readonly Concern[]): Promise<ClusterView[]> {
  const recorded = (await listClusters(fleet)).filter(({ state }) => state !== "retired");
  const names = new Set(recorded.map(({ name }) => name));
  const unregistered = fleet.config.clusters
    .filter(({ name }) => !names.has(name))
    .map(({ name, space }) => ({
      name,
      space,
      state: "unregistered" as const,
      note: "ipledger has not reached it yet",
    }));
  const [rows, found] = [groupBy(functions, ({ cluster }) => cluster), groupBy(findings, ({ cluster }) => cluster)];
  return [...recorded, ...unregistered]
    .map(({ name, space, state, note }) => {
      const [own, its]: [FunctionRow[], Concern[]] = [rows.get(name) ?? [], found.get(name) ?? []];
      return { name, space, state, note, healthy: !own.some(isUnwell), functions: own, findings: its };
    })
    .sort((a, b) => Number(a.healthy) - Number(b.healthy) || compare(a.name, b.name));
}

export async function survey(fleet: Fleet): Promise<Survey> {
  const inquiry = inquiryInto(fleet);
  const status = await statusFrom(inquiry);
  const spaces = new Map((await inquiry.spaces()).map((space) => [space.name, space]));
  const pools = await withUsage(
    reportedPools(status.health.flatMap(({ report }) => report ?? [])),
    fleet.ledger,
    spaces,
  );
  const findings = findingsOf(status).sort(
    (a, b) => Number(b.severity === "problem") - Number(a.severity === "problem"),
  );
  return {
    status,
    spaces,
    pools,
    findings,
    waiters: waitersOf(status.health),
    clusters: await clustersOf(fleet, status, findings),
  };
}
