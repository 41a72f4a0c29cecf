/** What can be amiss with the fleet as a whole, which no single function sees. `check` and `doctor` share it. */

import { unpackedPool } from "../shared/allocation/index.ts";
import { compare, listSome } from "../shared/base/text.ts";
import { type Finding, type PoolView, snapshotFor } from "../shared/controller/index.ts";
import { comparisonsOf } from "../shared/fleet/behind.ts";
import { describeMismatch } from "../shared/fleet/mismatch.ts";
import { type Inspection, isCopy } from "../shared/fleet/register.ts";
import { formatRange, type IpSet } from "../shared/ip/index.ts";
import type { SweepReport } from "../shared/ledger/index.ts";
import {
  clusterOf,
  commandFor,
  gatesOf,
  isPoolSpace,
  type Ledger,
  outerSpaceOf,
  presentMembers,
} from "../shared/ledger/index.ts";
import { type Fleet, patientContext, type ServedCluster } from "./fleet.ts";
import { healthOf } from "./health.ts";
import { age, printWarning } from "./output.ts";

export type FleetFinding = Omit<Finding, "ref" | "object"> & { cluster?: string };

export type Pool = PoolView & {
  cluster: string;
  /** Set when the pool is known only from the report of a sweep: that sweep's time. */
  asOf?: string;
};

export function reportedPools(reports: readonly SweepReport[]): Pool[] {
  return reports.flatMap(
    ({ cluster, sweep }) => sweep?.pools.map((pool) => ({ ...unpackedPool(pool), cluster, asOf: sweep.at })) ?? [],
  );
}

export async function poolsOf({ cluster, workers }: ServedCluster): Promise<Pool[]> {
  const views = await Promise.all(
    workers.map(async (worker) => {
      const [{ definition }, context] = [worker.parts, patientContext(worker)];
      const read = snapshotFor(definition, context);
      const pools = (await definition.pools?.(context, read)) ?? [];
      for (const [{ plural }, { message }] of read.unreadable)
        printWarning(`cannot list ${plural} in ${cluster.name}: ${message}`);
      return pools;
    }),
  );
  return views.flat().map((view) => ({ ...view, cluster: cluster.name }));
}

/** Why a cluster is not served from this ledger as it stands, if it is not. */
export async function registrationProblem(found: Inspection, ledger: Ledger): Promise<FleetFinding | undefined> {
  const [mismatch] = found.mismatches;
  if (mismatch) return { severity: "problem", reason: "LedgerMismatch", message: describeMismatch(mismatch) };
  const behind = (sign: string): FleetFinding => ({
    severity: "problem",
    reason: "LedgerBehind",
    message: `${sign}, so it may lack addresses that are in use. "ipledger import" or the functions bring it up to date`,
  });
  if (isCopy(found)) return behind(`this ledger is a copy of the one at ${found.records.location}`);
  const { mark } = await comparisonsOf({ ledger }, found.uid);
  return (found.registered?.mark ?? 0) > mark ? behind("the cluster's mark is newer than this ledger") : undefined;
}

/** Clusters and functions that the ledger counts on, and that this config does not run. */
export async function unconfigured({ config, ledger }: Fleet): Promise<FleetFinding[]> {
  const findings: FleetFinding[] = [];
  for (const record of (await ledger.clusters()).clusters.filter(({ retired }) => !retired)) {
    const { name: cluster, change } = record;
    const configured = config.clusters.find(({ name }) => name === cluster);
    if (!configured) {
      const advice = change
        ? `Run "${commandFor(cluster, change)}" again, which has not ended`
        : `Add it to the config or, if it is gone for good, run "ipledger cluster retire ${cluster} --reason TEXT"`;
      const message = `the ledger has cluster ${cluster}, and the config does not. ${advice}`;
      findings.push({ severity: "problem", cluster, reason: "UnknownCluster", message });
      continue;
    }
    for (const gate of await Promise.all(gatesOf(record).map((name) => ledger.space(name)))) {
      for (const member of presentMembers(gate)) {
        const isExpected = ledger.expectedMembers(gate.name).some((each) => each.member === member);
        if (clusterOf(member) !== cluster || gate.members[member]?.imported || isExpected || change) continue;
        const message = `space ${gate.name} waits for ${member}, which this config does not run there. If nothing does, run "ipledger import --forget ${member}"`;
        findings.push({ severity: "problem", cluster, space: gate.name, reason: "ImportPending", message });
      }
    }
  }
  return findings;
}

/** So that no command speaks of good health while the functions are down. One that has never run may be about to. */
export async function overdueSweeps(fleet: Fleet, only: string | undefined): Promise<FleetFinding[]> {
  return (await healthOf(fleet, only)).flatMap(({ cluster, function: name, state, report }): FleetFinding[] => {
    if (!report || (state !== "overdue" && !report.failure)) return [];
    const last = report.sweep ? `for ${age(report.sweep.at)}` : "yet";
    const message = `${name} has not finished a sweep ${last}: run "ipledger status" and "ipledger verify"`;
    return [{ severity: "notice", cluster, reason: "SweepOverdue", message }];
  });
}

/** Signs that two spaces are one network. Each address could then be issued once in each. */
export async function overlapsBetweenSpaces(pools: readonly Pool[], ledger: Ledger): Promise<FleetFinding[]> {
  const notice = (space: string, message: string): FleetFinding => ({
    severity: "notice",
    reason: "SpaceOverlap",
    space,
    message,
  });
  const findings = sameNetworks(pools.filter(({ nested, space }) => !nested && !isPoolSpace(space))).map((group) => {
    const spaces = [...new Set(group.map(({ space }) => space))];
    const names = listSome(group.map(({ name, cluster }) => `${name} in cluster ${cluster}`));
    const gateway = group[0]?.gateway ? `gateway ${group[0].gateway}` : "no gateway";
    return notice(
      spaces[0] ?? "",
      `spaces ${listSome(spaces)} offer the same addresses, with ${gateway} (${names}). If they are one network, put them in one space`,
    );
  });
  const reported = new Set<string>();
  for (const { name, space, addresses } of pools.filter(({ nested }) => nested)) {
    const outer = outerSpaceOf(space);
    const shared = reported.has(space) ? undefined : await usedIn(outer, addresses, pools, ledger);
    if (!shared || shared.isEmpty) continue;
    reported.add(space);
    const ranges = listSome(shared.ranges.map(formatRange));
    findings.push(
      notice(
        space,
        `${name} in space ${space} covers ${ranges}, which space ${outer} uses too. If they are one network, give them separate ranges`,
      ),
    );
  }
  return findings;
}

/** What is held there or, where nothing is yet, on offer. */
async function usedIn(space: string, addresses: IpSet, pools: readonly Pool[], ledger: Ledger): Promise<IpSet> {
  const held = addresses.intersect((await ledger.space(space)).taken);
  const offers = pools.flatMap((pool) => (pool.space === space ? [addresses.intersect(pool.addresses)] : []));
  return held.isEmpty ? offers.reduce((all, each) => all.union(each), held) : held;
}

/** Groups of overlapping pools that have one gateway and lie in more than one space. */
function sameNetworks(pools: readonly Pool[]): Pool[][] {
  const groups: { pools: Pool[]; addresses: IpSet }[] = [];
  const lowest = ({ addresses }: Pool): bigint => addresses.ranges[0]?.first ?? 0n;
  for (const pool of pools.toSorted((a, b) => compare(lowest(a), lowest(b)))) {
    const group = groups.find(
      ({ pools: [first], addresses }) =>
        first?.gateway === pool.gateway && !addresses.intersect(pool.addresses).isEmpty,
    );
    if (group)
      Object.assign(group, { pools: [...group.pools, pool], addresses: group.addresses.union(pool.addresses) });
    else groups.push({ pools: [pool], addresses: pool.addresses });
  }
  return groups.map((group) => group.pools).filter((group) => group.some(({ space }) => space !== group[0]?.space));
}
