/** The pools of the fleet's clusters, as they list them or as their sweeps reported them. */

import pLimit from "p-limit";
import { unpackedPool } from "../../shared/allocation/index.ts";
import { type PoolView, snapshotFor } from "../../shared/controller/index.ts";
import type { Ledger, SweepReport } from "../../shared/ledger/index.ts";
import { patientContext, type ServedCluster } from "../context.ts";
import type { Notes } from "../operation.ts";

/** Clusters that do not answer then cost their timeouts side by side, and few lists are in memory at once. */
export const CLUSTERS_AT_ONCE = 10;

export type Pool = PoolView & {
  cluster: string;
  /** Set when the pool is known only from the report of a sweep: that sweep's time. */
  asOf?: string;
};

export interface ClusterPools {
  cluster: string;
  pools: Pool[];
  /** Why the cluster could not be asked. Its pools are then those that its last sweeps reported. */
  error?: unknown;
}

export function reportedPools(reports: readonly SweepReport[]): Pool[] {
  return reports.flatMap(
    ({ cluster, sweep }) => sweep?.pools.map((pool) => ({ ...unpackedPool(pool), cluster, asOf: sweep.at })) ?? [],
  );
}

export async function poolsOf({ cluster, workers }: ServedCluster, { warnings }: Notes): Promise<Pool[]> {
  const views = await Promise.all(
    workers.map(async (worker) => {
      const [{ definition }, context] = [worker.parts, await patientContext(worker)];
      const read = snapshotFor(definition, context);
      const pools = (await definition.pools?.(context, read)) ?? [];
      for (const [{ plural }, { message }] of read.unreadable)
        warnings.push(`cannot list ${plural} in ${cluster.name}: ${message}`);
      return pools;
    }),
  );
  return views.flat().map((view) => ({ ...view, cluster: cluster.name }));
}

export function poolsByCluster(
  served: readonly ServedCluster[],
  ledger: Ledger,
  notes: Notes,
): Promise<ClusterPools[]> {
  return pLimit(CLUSTERS_AT_ONCE).map(served, async (each) => {
    const { name: cluster } = each.cluster;
    try {
      await each.server();
      return { cluster, pools: await poolsOf(each, notes) };
    } catch (error) {
      const reports = await Promise.all(
        each.workers.map(({ parts }) => ledger.reports.sweep(cluster, parts.definition.name).read()),
      );
      return { cluster, pools: reportedPools(reports.flatMap((report) => report ?? [])), error };
    }
  });
}
