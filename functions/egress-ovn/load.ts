/** The two kinds of owner: a Namespace with the EgressIP that serves it, and a hand-made EgressIP. */

import type { Raised } from "../../shared/allocation/index.ts";
import type { ObservedAddress, OwnerKind, Reader, Remnant, Subject } from "../../shared/controller/index.ts";
import { parseRange } from "../../shared/ip/index.ts";
import { NAMESPACE } from "../../shared/kube/index.ts";
import { IN_EFFECT, standingOf, validAddressesIn } from "../../shared/openshift/namespace.ts";
import { HOST_SUBNET, type NetworkState, readState } from "../../shared/openshift/network.ts";
import { type OvnContext, poolOf } from "./config.ts";
import {
  belongsTo,
  CLOUD_CONFIG,
  type CloudConfig,
  EGRESS_IP,
  type EgressIp,
  inUseBy,
  nameFor,
  namespaceNamedBy,
  readCloudConfig,
  readEgressIp,
} from "./objects.ts";

export interface OvnSubject extends Subject {
  state: NetworkState;
  /** For a Namespace: undefined unless there is one that belongs to it. */
  egressIp: EgressIp | undefined;
  cloudConfigs: CloudConfig[];
  /** The addresses that the EgressIP asks for, has working, or still has in the cloud. */
  inUse: string[];
  /** The alarms about addresses that are not placed, once a reconcile has looked. */
  raised?: Raised[];
}

/** Without OpenShift's operator, as on plain OVN-Kubernetes, only SDN's hosts could mean that OVN is not in charge. */
export async function networkState(read: Reader, context: OvnContext): Promise<NetworkState> {
  return (await readState(read, context)) ?? ((await read.list(HOST_SUBNET)).length > 0 ? "sdn" : "ovn");
}

async function readObjects(name: string, read: Reader, context: OvnContext) {
  const namespaceName = namespaceNamedBy(name);
  const [namespace, object, cloudConfigs] = await Promise.all([
    namespaceName ? read.get(NAMESPACE, { name: namespaceName }) : undefined,
    read.getIfServed(EGRESS_IP, { name }),
    read.list(CLOUD_CONFIG),
  ]);
  const egressIp = object && readEgressIp(object);
  const isNamespaces = egressIp !== undefined && belongsTo(egressIp, namespace);
  return {
    namespace,
    egressIp,
    isNamespaces,
    cloudConfigs: cloudConfigs.map(readCloudConfig),
    state: await networkState(read, context),
  };
}

function observed(addresses: readonly string[], { cluster, config }: OvnContext): ObservedAddress[] {
  return [...new Set(addresses)].map((address) => ({
    space: cluster.space,
    range: parseRange(address),
    pool: poolOf(config, address),
  }));
}

export const NAMESPACE_OWNERS: OwnerKind<OvnSubject, OvnContext> = {
  async load(ref, read, context, owner) {
    const name = nameFor(ref.name);
    const {
      namespace: object,
      egressIp: found,
      isNamespaces,
      cloudConfigs,
      state,
    } = await readObjects(name, read, context);
    const egressIp = isNamespaces ? found : undefined;
    // Once an EgressIP is gone, only the ledger can tell whose the addresses were that it has left in the cloud.
    const isOwn = (address: string): boolean =>
      isNamespaces || Boolean(owner?.allocations.some(({ range }) => range === address));
    const inUse = inUseBy(name, egressIp, cloudConfigs).filter(isOwn);
    return { object, state, egressIp, cloudConfigs, inUse, ...standingOf("ovn", state, context) };
  },
  // In a migration there may be a time when only our annotation shows an address.
  addresses: ({ object, inUse, state }, context) =>
    observed([...inUse, ...(state === "migrating" ? validAddressesIn(object, IN_EFFECT) : [])], context),
  async remnants(read, context) {
    const remnants: Remnant[] = [];
    for (const egressIp of (await read.list(EGRESS_IP))
      .map(readEgressIp)
      .filter((each) => belongsTo(each, undefined))) {
      const ref = { kind: NAMESPACE.kind, name: namespaceNamedBy(egressIp.name) ?? "" };
      if (!(await read.get(NAMESPACE, ref)))
        remnants.push(...observed(egressIp.wanted, context).map((each) => ({ ...each, ref })));
    }
    return remnants;
  },
  hasMany: true,
};

export const HAND_MADE_OWNERS: OwnerKind<OvnSubject & { isNamespaces: boolean }, OvnContext> = {
  async load({ name }, read, context) {
    const { egressIp, isNamespaces, cloudConfigs, state } = await readObjects(name, read, context);
    return {
      ...{ object: egressIp?.object, state, egressIp, cloudConfigs, isNamespaces },
      inUse: inUseBy(name, egressIp, cloudConfigs),
      // We put no finalizer on it, so it always just vanishes. That needs no quarantine while OVN is in charge: its
      // addresses are free once the cloud has let go of them. After a rollback OpenShift SDN uses them, and they stay held.
      isForeign: isNamespaces || !egressIp,
      isDormant: state !== "ovn",
    };
  },
  addresses: ({ inUse }, context) => observed(inUse, context),
  hasMany: true,
};
