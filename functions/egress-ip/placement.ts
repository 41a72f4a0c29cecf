/** Pure: from what the cluster and EC2 show, where each address belongs. */

import pLimit, { type LimitFunction } from "p-limit";
import { compare } from "../../shared/base/text.ts";
import { contains, parseRange } from "../../shared/ip/index.ts";
import { isTerminating, type KubeObject } from "../../shared/kube/index.ts";
import { PREFIX } from "../../shared/openshift/namespace.ts";
import type { Instance, Interface, Network, Subnet } from "./cloud.ts";
import type { Placement } from "./detail.ts";
import { egressIpsOf, isAutomatic, readNode } from "./objects.ts";

export interface Host {
  name: string;
  /** Replaced after each of our writes to it. */
  object: KubeObject;
  /** Our writes to it take turns, since each is made on the version that the last one left. */
  inTurn: LimitFunction;
  /** The addresses that have been sent here, or have been promised room here, since the layout was read. */
  arriving: Set<string>;
  /** The addresses that have been unassigned since then. */
  departed: Set<string>;
  node: NodeState;
  instance: Instance | undefined;
  interface: Interface | undefined;
}

export interface Layout extends Network {
  hosts: Host[];
}

/** An `absent` Node does not move its addresses. The SDN master soon deletes its HostSubnet, and that moves them. */
export type NodeState = "ready" | "wavering" | "lost" | "absent";

export function stateOfNode(node: KubeObject | undefined, now: number, graceSeconds: number): NodeState {
  if (!node) return "absent";
  const { unreadySince } = readNode(node);
  if (unreadySince === undefined) return "ready";
  return now - unreadySince < graceSeconds * 1000 ? "wavering" : "lost";
}

export function layoutOf(
  hostSubnets: KubeObject[],
  nodes: KubeObject[],
  network: Network,
  now: number,
  graceSeconds: number,
): Layout {
  const nodesByName = new Map(nodes.map((node) => [node.metadata.name, node]));
  const primaries = new Map(network.interfaces.map((each) => [each.primaryOf, each]));
  const hosts = hostSubnets.map((object): Host => {
    const { name } = object.metadata;
    const node = nodesByName.get(name);
    const id = node && readNode(node).instanceId;
    const matching = network.instances.filter((instance) => (id ? instance.id === id : instance.dnsName === name));
    // A terminated instance stays listed for a while, and its successor may have its DNS name.
    const instance = matching.find(({ isRunning }) => isRunning) ?? matching[0];
    return {
      name,
      object,
      inTurn: pLimit(1),
      arriving: new Set(),
      departed: new Set(),
      node: stateOfNode(node, now, graceSeconds),
      instance,
      interface: instance && primaries.get(instance.id),
    };
  });
  return { ...network, hosts };
}

export function lists(host: Host, address: string): boolean {
  return egressIpsOf(host.object).includes(address);
}

/** The subnet in which AWS lets an interface have this address: it keeps the first four and the last for itself. */
export function subnetOf(address: string, { subnets }: Network): Subnet | undefined {
  return subnets.find(({ cidr }) => contains({ first: cidr.first + 4n, last: cidr.last - 1n }, parseRange(address)));
}

export function holderOf(address: string, { interfaces }: Network): Interface | undefined {
  return interfaces.find(({ addresses }) => addresses.includes(address));
}

/** Ours is an interface that we recorded for this address, or one of our hosts' that has it as a secondary address. */
export function isOurs(holder: Interface, address: string, placement: Placement, { hosts }: Layout): boolean {
  const isKnown =
    [placement.interface, ...placement.formerInterfaces, ...placement.pastInterfaces].includes(holder.id) ||
    hosts.some((host) => host.interface === holder);
  return isKnown && holder.primaryAddress !== address;
}

function canKeep({ object, node, instance, interface: primary }: Host, subnet: Subnet): boolean {
  return (
    !isTerminating(object) &&
    !isAutomatic(object) &&
    node !== "lost" &&
    instance?.isRunning === true &&
    primary?.subnetId === subnet.id
  );
}

export function canReceive(host: Host, subnet: Subnet): boolean {
  return canKeep(host, subnet) && host.node !== "wavering" && host.instance?.isWorker === true;
}

/** What the HostSubnet lists counts too, since EC2 may not show a move that has just been made. */
function loadOf(host: Host): Set<string> {
  const assigned = (host.interface?.addresses ?? []).filter((address) => !host.departed.has(address));
  return new Set([...assigned, ...egressIpsOf(host.object), ...host.arriving]);
}

function hasRoomFor(address: string, host: Host): boolean {
  return (
    host.interface?.addresses.includes(address) || loadOf(host).add(address).size <= (host.instance?.addressLimit ?? 0)
  );
}

/**
 * A host of its own for each of a Namespace's new addresses, once its `leaving` ones have made room. Undefined if any has none.
 * A host that has one of its `staying` addresses takes no second.
 */
export function roomFor(
  addresses: readonly string[],
  { leaving, staying }: Record<"leaving" | "staying", readonly string[]>,
  layout: Layout,
): Map<Host, string> | undefined {
  const found = new Map<Host, string>();
  for (const address of addresses) {
    const subnet = subnetOf(address, layout);
    const open = layout.hosts
      .toSorted(leastLoadedFirst)
      .filter(
        (host) => subnet && canReceive(host, subnet) && !found.has(host) && !staying.some((each) => lists(host, each)),
      );
    // The room that the Namespace makes itself comes first, which leaves the rest to others.
    const host =
      open.find((each) => leaving.some((left) => lists(each, left))) ?? open.find((each) => hasRoomFor(address, each));
    if (!host) return undefined;
    found.set(host, address);
  }
  return found;
}

export interface Constraints {
  /** Hosts that keep another address of this namespace, or that EC2 has called full. */
  barred: ReadonlySet<string>;
  /** The namespace's other addresses: SDN ignores a second one on a host. */
  siblings: readonly string[];
}

/** An address stays where it is if it can. Otherwise it goes where it was promised room, or to the least loaded host. */
export function chooseHost(
  address: string,
  subnet: Subnet,
  placement: Placement,
  layout: Layout,
  { barred, siblings }: Constraints,
): Host | undefined {
  const open = layout.hosts.filter(
    (host) => !barred.has(host.name) && canKeep(host, subnet) && hasRoomFor(address, host),
  );
  const hasIt = (host: Host): boolean => host.interface?.addresses.includes(address) === true;
  const listing = open.filter((host) => lists(host, address));
  const current = placement.host
    ? open.find(({ name }) => name === placement.host)
    : (listing.find(hasIt) ?? listing[0]);
  if (current) return current;
  return open
    .filter((host) => canReceive(host, subnet) && !siblings.some((sibling) => lists(host, sibling)))
    .sort((a, b) => Number(b.arriving.has(address)) - Number(a.arriving.has(address)) || leastLoadedFirst(a, b))[0];
}

function leastLoadedFirst(a: Host, b: Host): number {
  return (
    Number(a.node === "absent") - Number(b.node === "absent") ||
    loadOf(a).size - loadOf(b).size ||
    compare(a.name, b.name)
  );
}

/** Whether the ledger, the HostSubnets and EC2 all have the address on this host, and nowhere else. */
export function isAt(
  host: Host,
  address: string,
  namespace: string,
  placement: Placement,
  layout: Layout,
  checkEc2: boolean,
): boolean {
  return (
    placement.phase === "placed" &&
    placement.host === host.name &&
    placement.interface === host.interface?.id &&
    host.object.metadata.annotations[PREFIX + address] === namespace &&
    layout.hosts.every((each) => lists(each, address) === (each === host)) &&
    (!checkEc2 || holderOf(address, layout) === host.interface)
  );
}
