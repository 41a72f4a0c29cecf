import { InputError } from "../../shared/base/errors.ts";
import type { ObservedAddress, OwnerKind, Subject } from "../../shared/controller/index.ts";
import { parseRange } from "../../shared/ip/index.ts";
import { type KubeObject, NAMESPACE, NODE } from "../../shared/kube/index.ts";
import type { EgressContext } from "./cloud.ts";
import { egressIpsOf, HOST_SUBNET, isAddress, isMarked, NET_NAMESPACE, PREFIX, specifiedIn } from "./objects.ts";
import { type Layout, layoutOf } from "./placement.ts";

export const POOL = "VPC";

interface NamespaceSubject extends Subject {
  net: KubeObject | undefined;
  hostSubnets: KubeObject[];
}

/** This needs no EC2, so that an import, and with it the whole space, never waits for AWS. */
export const NAMESPACE_OWNERS: OwnerKind<NamespaceSubject, EgressContext> = {
  async load(ref, read, { kube }, owner) {
    // This throws if the CRD is absent, which would otherwise read as a cluster that has lost all its hosts.
    if (owner) await kube.apiVersion(HOST_SUBNET);
    const [object, net, hostSubnets] = await Promise.all([
      read.get(NAMESPACE, ref),
      read.get(NET_NAMESPACE, ref),
      read.list(HOST_SUBNET),
    ]);
    return { object, net, hostSubnets };
  },
  addresses,
  hasMany: true,
};

/** What is in effect, and what the original has put on a HostSubnet. The rest of the annotation is only a request. */
function addresses(
  { object: namespace, net, hostSubnets }: NamespaceSubject,
  { cluster }: EgressContext,
): ObservedAddress[] {
  if (!namespace || (!isMarked(namespace) && !isMarked(net))) return [];
  const specified = specifiedIn(namespace);
  const isHosted = (address: string): boolean =>
    hostSubnets.some(
      (host) =>
        host.metadata.annotations[PREFIX + address] === namespace.metadata.name && egressIpsOf(host).includes(address),
    );
  const shown = new Set([
    ...egressIpsOf(net).filter(isAddress),
    ...(specified instanceof InputError ? [] : specified.filter(isHosted)),
  ]);
  return [...shown].map((address) => ({ space: cluster.space, range: parseRange(address), pool: POOL }));
}

export async function readLayout(
  hostSubnets: KubeObject[],
  { kube, cloud, clock, config }: EgressContext,
): Promise<Layout> {
  const [nodes, network] = await Promise.all([kube.list(NODE), cloud.ec2.describe()]);
  return layoutOf(hostSubnets, nodes, network, clock.now(), config.notReadyGraceSeconds);
}
