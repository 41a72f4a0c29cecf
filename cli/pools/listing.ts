import pLimit from "p-limit";
import type { Ledger } from "../../shared/ledger/index.ts";
import type { ServedCluster } from "../fleet.ts";
import { serverOf } from "../fleet.ts";
import type { Pool } from "../fleet-findings.ts";
import { poolsOf, reportedPools } from "../fleet-findings.ts";

/** Clusters that do not answer then cost their timeouts side by side, and few lists are in memory at once. */
const CLUSTERS_AT_ONCE = 10;

export interface ClusterPools {
  cluster: string;
  pools: Pool[];
  /** Why the cluster could not be asked. Its pools are then those that its last sweeps reported. */
  error?: unknown;
}

export function poolsByCluster(served: readonly ServedCluster[], ledger: Ledger): Promise<ClusterPools[]> {
  return pLimit(CLUSTERS_AT_ONCE).map(served, async (each) => {
    const { name: cluster } = each.cluster;
    try {
      await serverOf(each.cluster);
      return { cluster, pools: await poolsOf(each) };
    } catch (error) {
      const reports = await Promise.all(
        each.workers.map(({ parts }) => ledger.reports.sweepOf(cluster, parts.definition.name)),
      );
      return { cluster, pools: reportedPools(reports.flatMap((report) => report ?? [])), error };
    }
  });
}
