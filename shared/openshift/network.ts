/** Which network plugin an OpenShift cluster runs, and so which of the two egress functions is in charge there. */

import * as z from "zod";
import { parse } from "../base/schema.ts";
import type { ClusterContext, Reader } from "../controller/index.ts";
import type { KubeObject, Resource } from "../kube/index.ts";

export const OPERATOR_NETWORK: Resource = {
  ...{ group: "operator.openshift.io", versions: ["v1"], namespaced: false },
  ...{ kind: "Network", plural: "networks" },
};
export const OPERATOR_NETWORK_NAME = "cluster";

const sdn = { group: "network.openshift.io", versions: ["v1"], namespaced: false };
export const HOST_SUBNET: Resource = { ...sdn, kind: "HostSubnet", plural: "hostsubnets" };

export type Plugin = "sdn" | "ovn";
/** While it is `migrating`, in either direction, the network operator rewrites the objects of both plugins. */
export type NetworkState = Plugin | "migrating";

export const FUNCTION_OF: Record<Plugin, string> = { sdn: "egress-ip", ovn: "egress-ovn" };

const networkFields = z.object({
  spec: z
    .object({
      defaultNetwork: z.object({ type: z.string().optional() }).prefault({}),
      migration: z.object({ networkType: z.string().optional() }).nullish(),
    })
    .prefault({}),
});

/** Undefined if it names neither plugin. A migration of only the MTU has no `networkType`. */
export function stateOf(network: KubeObject): NetworkState | undefined {
  const { defaultNetwork, migration } = parse(networkFields, network).spec;
  if (migration?.networkType) return "migrating";
  return defaultNetwork.type === "OpenShiftSDN" ? "sdn" : defaultNetwork.type === "OVNKubernetes" ? "ovn" : undefined;
}

const ofSnapshots = new WeakMap<Reader, Promise<NetworkState | undefined>>();

/**
 * Undefined where there is no such object. Call it after the objects have been read: whoever sees one that the operator
 * has emptied then also sees the migration. A snapshot reads it once, and by name, which needs no right to list.
 */
export function readState(read: Reader, { kube }: Pick<ClusterContext, "kube">): Promise<NetworkState | undefined> {
  const state =
    ofSnapshots.get(read) ??
    kube.getIfServed(OPERATOR_NETWORK, { name: OPERATOR_NETWORK_NAME }).then((network) => network && stateOf(network));
  if (read !== kube) ofSnapshots.set(read, state);
  return state;
}
