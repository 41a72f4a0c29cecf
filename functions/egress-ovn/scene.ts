/** All that OVN goes by when it places an address, read so that Nodes which host none cost little. */

import { memoized } from "../../shared/base/memoized.ts";
import type { Reader } from "../../shared/controller/index.ts";
import { IpSet, parseRange } from "../../shared/ip/index.ts";
import { type Kube, type KubeObject, NODE } from "../../shared/kube/index.ts";
import type { OvnContext } from "./config.ts";
import { ASSIGNABLE, type EgressNode, readNode, unionOf } from "./nodes.ts";
import {
  CLOUD_CONFIG,
  type CloudConfig,
  canonical,
  EGRESS_IP,
  type EgressIp,
  inUseBy,
  readCloudConfig,
  readEgressIp,
} from "./objects.ts";

/** A shorter list of Nodes is read afresh each time, since it costs little more than the request for it. */
const FEWEST_NODES_KEPT = 50;
/** A machine has its address for minutes before its Node shows it, so a list of this age misses little more than a new one. */
const NODES_KEPT_MS = 15_000;

export interface Scene {
  /** Those that are labelled to host addresses. */
  hosts: EgressNode[];
  /** All of them. In a large cluster this may be some seconds old. */
  nodes: EgressNode[];
  egressIps: EgressIp[];
  cloudConfigs: CloudConfig[];
  /** The addresses that no host can have. */
  unusable: IpSet;
  /** The addresses of the nodes, the EgressIPs and the CloudPrivateIPConfigs. The ledger may not have heard of them. */
  used: IpSet;
}

/** Reconciles that ask at once get one list, so what is worked out from it is shared too. */
const ofNodes = memoized((objects: KubeObject[]) => {
  const nodes = objects.map(readNode);
  const hosts = nodes.filter(({ isAssignable }) => isAssignable);
  return { nodes, hosts, unusable: unionOf(nodes, "unusable"), used: unionOf(nodes, "addresses") };
});
const setOf = (addresses: string[]): IpSet => IpSet.of(addresses.filter(canonical).map(parseRange));
const usedByEgressIps = memoized((objects: KubeObject[]) =>
  setOf(objects.map(readEgressIp).flatMap((each) => inUseBy(each.name, each, []))),
);
const usedInCloud = memoized((objects: KubeObject[]) => setOf(objects.map((each) => readCloudConfig(each).address)));

const lastListOf = memoized((_: Kube): { nodes?: KubeObject[]; until?: number } => ({}));

/** Every Node, and a list that has the labelled ones as they are now. */
async function listNodes({ kube, clock }: OvnContext): Promise<[KubeObject[], KubeObject[]]> {
  const [last, now] = [lastListOf(kube), clock.monotonic()];
  if (last.nodes && now < (last.until ?? 0)) return [last.nodes, await kube.list(NODE, { labelSelector: ASSIGNABLE })];
  const nodes = await kube.list(NODE);
  Object.assign(last, { nodes: nodes.length < FEWEST_NODES_KEPT ? undefined : nodes, until: now + NODES_KEPT_MS });
  return [nodes, nodes];
}

/** From the cluster, or from a snapshot of it. */
export async function readScene(context: OvnContext, snapshot?: Reader): Promise<Scene> {
  const read = snapshot ?? context.kube;
  const [[all, labelled = all], egressIps, cloudConfigs] = await Promise.all([
    snapshot ? Promise.all([snapshot.list(NODE)]) : listNodes(context),
    read.list(EGRESS_IP),
    read.list(CLOUD_CONFIG),
  ]);
  const [old, fresh] = [ofNodes(all), ofNodes(labelled)];
  const newer = new Map(fresh.nodes.map((node) => [node.name, node]));
  return {
    hosts: fresh.hosts,
    nodes: old === fresh ? old.nodes : [...fresh.nodes, ...old.nodes.filter(({ name }) => !newer.has(name))],
    egressIps: egressIps.map(readEgressIp),
    cloudConfigs: cloudConfigs.map(readCloudConfig),
    unusable: old.unusable.union(fresh.unusable),
    used: [old.used, fresh.used, usedByEgressIps(egressIps), usedInCloud(cloudConfigs)].reduce((a, b) => a.union(b)),
  };
}
