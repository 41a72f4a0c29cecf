/** Pure: what a Cluster object says of its workload cluster, and what that makes of the ledger's cluster records. */

import * as z from "zod";
import type { ClusterConfig } from "../../shared/host/config.ts";
import { isTerminating, type KubeObject } from "../../shared/kube/index.ts";
import {
  type ClusterRecord,
  type ClusterRecords,
  type Discovered,
  gatesOf,
  recordNamed,
  withRecord,
} from "../../shared/ledger/index.ts";

/** The one function that runs in a discovered cluster. */
export const IN_USE = "in-use";

const PAUSES = ["cluster.x-k8s.io/paused", "clusterctl.cluster.x-k8s.io/delete-for-move"];
const pausedSpec = z.object({ spec: z.object({ paused: z.literal(true) }) });

/**
 * Cluster API deletes a Cluster's machines before the Cluster goes, unless it is paused, as it is for `clusterctl move`. So
 * only the end of a Cluster that is `deleting` shows that its addresses are free.
 */
export function stateOf(object: KubeObject, discover: ClusterConfig["discover"], isGone = false): Discovered["state"] {
  const { annotations, labels, namespace = "" } = object.metadata;
  const isPaused = pausedSpec.safeParse(object).success || PAUSES.some((each) => each in annotations);
  if (!isPaused && (isGone || isTerminating(object))) return "deleting";
  const hasLabels = Object.entries(discover?.matchLabels ?? {}).every(([key, value]) => labels[key] === value);
  if (isGone || !hasLabels || discover?.namespaces?.includes(namespace) === false) return "lost";
  return isPaused ? "paused" : "active";
}

export type DiscoveredRecord = ClusterRecord & { discovered: Discovered };

export function discoveredIn({ clusters }: ClusterRecords): DiscoveredRecord[] {
  return clusters.filter((each): each is DiscoveredRecord => each.discovered !== undefined && !each.retired);
}

export function recordFor(records: ClusterRecords, { uid }: Discovered["cluster"]): DiscoveredRecord | undefined {
  return discoveredIn(records).find(({ discovered }) => discovered.cluster.uid === uid);
}

export function withoutRecord(records: ClusterRecords, cluster: Discovered["cluster"]): ClusterRecords {
  const record = recordFor(records, cluster);
  return { ...records, clusters: records.clusters.filter((each) => each !== record) };
}

/**
 * The record of a config's entry for the very same cluster, if that stands in for its discovery: it is the management cluster
 * itself, or withholds the same addresses in the same spaces.
 */
export function twinOf(
  { clusters }: ClusterRecords,
  management: ClusterRecord | undefined,
  uid: string | undefined,
  configured: readonly string[],
): ClusterRecord | undefined {
  const twin = clusters.find((each) => each.uid === uid && !each.retired && configured.includes(each.name));
  const covers = (space: string): boolean => twin !== undefined && gatesOf(twin, IN_USE).includes(space);
  const standsIn =
    management && (management.uid === uid || [management.space, ...management.allowedSpaces].every(covers));
  return standsIn ? twin : undefined;
}

/** `uid` is undefined for a cluster that has not been reached. `configured` are the names of the config's clusters. */
export function withSighting(
  records: ClusterRecords,
  management: ClusterRecord,
  { cluster, uid, state }: Omit<Discovered, "management">,
  configured: readonly string[],
): ClusterRecords {
  const own = recordFor(records, cluster);
  // A record of a cluster that was never reached withholds nothing, so it can simply go.
  const others = own?.discovered.uid ? records : withoutRecord(records, cluster);
  const isEnding = state === "lost" || state === "deleting";
  if (!own?.discovered.uid && (isEnding || twinOf(records, management, uid, configured))) return others;
  const predecessor = discoveredIn(others).find(
    ({ space, discovered: its }) =>
      uid &&
      its.uid === uid &&
      space === management.space &&
      its.cluster.namespace === cluster.namespace &&
      its.cluster.name === cluster.name,
  );
  const before = own?.discovered.uid ? own : (predecessor ?? own);
  // During `clusterctl move` both Clusters are paused. The one that goes on is unpaused at the end.
  const isAnothers = before !== own && state === "paused" && before?.discovered.state !== "lost";
  if (isAnothers || before?.change || management.change) return before === own ? records : others;
  const plain = `${cluster.name}.${cluster.namespace}`;
  const isTaken = configured.includes(plain) || (recordNamed(others, plain) && !recordNamed(others, plain)?.retired);
  return withRecord(others, {
    name: before?.name ?? (isTaken ? `${plain}.${cluster.uid.slice(0, 8)}` : plain),
    ...{ uid: "", space: management.space, allowedSpaces: management.allowedSpaces },
    ...{ scopes: { [IN_USE]: "in-cluster-space" }, epoch: before?.epoch ?? records.epoch, formerNames: [] },
    discovered: { management: management.uid, cluster, uid: uid ?? before?.discovered.uid, state },
  });
}

/** What an operator must do about a cluster that nothing watches any more. */
export function adviceOnLost({ name }: ClusterRecord): string {
  return `its addresses stay withheld. If its machines are gone, run "ipledger cluster retire ${name} --reason TEXT"`;
}
