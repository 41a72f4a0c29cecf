import type { ObservedAddress, OwnerKind, Reader, Subject } from "../../shared/controller/index.ts";
import { parseRange } from "../../shared/ip/index.ts";
import { type KubeObject, NAMESPACE, NODE } from "../../shared/kube/index.ts";
import { ADDRESSES, IN_EFFECT, PREFIX, standingOf, validAddressesIn } from "../../shared/openshift/namespace.ts";
import { HOST_SUBNET, type NetworkState, readState } from "../../shared/openshift/network.ts";
import type { EgressContext } from "./cloud.ts";
import { egressIpsOf, isAddress, isMarked, NET_NAMESPACE } from "./objects.ts";
import { type Layout, layoutOf } from "./placement.ts";

export const POOL = "VPC";

export interface NamespaceSubject extends Subject {
  net: KubeObject | undefined;
  hostSubnets: KubeObject[];
  /** Undefined when the network operator's object is absent. */
  state: NetworkState | undefined;
}

/** This needs no EC2, so that an import, and with it the whole space, never waits for AWS. */
export const NAMESPACE_OWNERS: OwnerKind<NamespaceSubject, EgressContext> = {
  async load(ref, read, context, owner) {
    const [object, net, hostSubnets] = await Promise.all([
      read.get(NAMESPACE, ref),
      read.getIfServed(NET_NAMESPACE, ref),
      read.list(HOST_SUBNET),
    ]);
    const state = await readState(read, context);
    const standing = standingOf("sdn", state ?? "sdn", context);
    // This throws if the CRD is absent, which would otherwise read as a cluster that has lost all its hosts.
    if (owner && !standing.isDormant) await context.kube.apiVersion(HOST_SUBNET);
    // Only the operator's word takes a Namespace back from egress-ovn.
    const isKeptByOther = !state && owner !== undefined && owner.functionName !== context.functionName;
    return { object, net, hostSubnets, state, ...standing, ...(isKeptByOther && { isForeign: true }) };
  },
  addresses,
  hasMany: true,
};

/**
 * What is in effect, and what the original has put on a HostSubnet, whose annotation PREFIX + address names the
 * Namespace. The rest of the Namespace's annotation is only a request. A migration empties the lists and leaves the
 * annotations, which then count alone.
 */
function addresses(
  { object: namespace, net, hostSubnets, isDormant }: NamespaceSubject,
  { cluster }: EgressContext,
): ObservedAddress[] {
  if (!namespace || (!isMarked(namespace) && !isMarked(net))) return [];
  const isHosted = (address: string): boolean =>
    hostSubnets.some(
      (host) =>
        host.metadata.annotations[PREFIX + address] === namespace.metadata.name &&
        (isDormant || egressIpsOf(host).includes(address)),
    );
  const shown = new Set([
    ...egressIpsOf(net).filter(isAddress),
    ...validAddressesIn(namespace, ADDRESSES).filter(isHosted),
    ...(isDormant ? validAddressesIn(namespace, IN_EFFECT) : []),
  ]);
  return [...shown].map((address) => ({ space: cluster.space, range: parseRange(address), pool: POOL }));
}

export async function readLayout(read: Reader, { cloud, clock, config }: EgressContext): Promise<Layout> {
  const [hostSubnets, nodes, network] = await Promise.all([
    read.list(HOST_SUBNET),
    read.list(NODE),
    cloud.ec2.describe(),
  ]);
  return layoutOf(hostSubnets, nodes, network, clock.now(), config.notReadyGraceSeconds);
}
