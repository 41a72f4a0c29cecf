/**
 * Pure: which uses of one address clash. `check`, the sweep and `reserve` all decide by the table below, which
 * docs/in-use.md shows. Any overlap that the table lacks is normal, and must stay silent.
 */

import { groupBy } from "../base/lists.ts";
import { listSome } from "../base/text.ts";
import { type Finding, type InUse, type PoolView, ROLES, type Role } from "../controller/index.ts";
import type { SourceRow } from "../fleet/sources.ts";
import { contains, formatRange, IpSet, overlaps, parseRange, type Range } from "../ip/index.ts";
import type { Block, OwnedAllocation, OwnerKey } from "../ledger/index.ts";
import { describeOwner, isKept, isSameOwner, isWithheld, reservationKey, type Space } from "../ledger/index.ts";
import { isNamesake } from "./handover.ts";

export interface Use extends Pick<InUse, "range" | "isPrimary" | "port"> {
  owner: OwnerKey;
  /** An `allocation` is ipledger's own. A `kept` address is reserved for one object, and a `reservation` for none. */
  role: Role | "allocation" | "kept" | "reservation";
  note?: string;
}

/** Two uses that overlap, and what is known of their address. */
interface Overlap {
  subject: Use;
  other: Use;
  /** A management cluster may also run clusters on other networks, whose machines reuse each other's addresses. */
  isInServedSubnet: boolean;
  /** The Services that show the address of `other`. */
  services: Use[];
}
type Rule = (overlap: Overlap) => boolean;

const always: Rule = () => true;
const samePrimary: Rule = ({ subject, other, isInServedSubnet }) =>
  isInServedSubnet && subject.isPrimary === true && other.isPrimary === true;
/** During `clusterctl move`, an object and its copy are both there. */
const areTwoObjects: Rule = ({ subject, other }) => !isNamesake(subject.owner, other.owner);
/** kube-vip puts a Service's address on a node's interface, and the Node then shows it beside its own. */
const isTheNodesOwn: Rule = ({ other, services }) => other.isPrimary === true || services.length === 0;
/** The endpoint of a control plane that runs in pods is the address of a Service in its Cluster's namespace. */
const isHostedEndpoint: Rule = ({ other: { owner }, services }) =>
  services.some((service) => service.owner.cluster === owner.cluster && service.owner.namespace === owner.namespace);

/** By the role of the subject, on which the clash is reported, and then by the role of the other use. */
const CLASHES: { [Subject in Use["role"]]?: { [Other in Use["role"]]?: Rule } } = {
  allocation: {
    gateway: always,
    reservation: always,
    // A NetworkClaim is how a load balancer gets its range.
    "load-balancer-pool": ({ subject, other }) =>
      !(subject.owner.kind === "NetworkClaim" && contains(subject.range, other.range)),
    "foreign-address": always,
    "foreign-pool": always,
  },
  "load-balancer-pool": {
    gateway: always,
    // A reservation around the whole range is how that range was set aside.
    reservation: ({ subject, other }) => !contains(other.range, subject.range),
    kept: always,
    booked: always,
    endpoint: (overlap) => !isHostedEndpoint(overlap),
    node: isTheNodesOwn,
    machine: (overlap) => overlap.isInServedSubnet && isTheNodesOwn(overlap),
    "load-balancer-pool": always,
    "foreign-address": always,
    "foreign-pool": always,
  },
  node: { node: samePrimary },
  machine: { machine: (overlap) => samePrimary(overlap) && areTwoObjects(overlap) },
  endpoint: {
    endpoint: (overlap) =>
      overlap.isInServedSubnet && overlap.subject.port === overlap.other.port && areTwoObjects(overlap),
  },
  // The Services of one cluster may share an address.
  service: { service: ({ subject, other }) => subject.owner.cluster !== other.owner.cluster },
};

export interface Clash {
  subject: Use;
  others: [Use, ...Use[]];
}

/** The subjects that clash with any of `uses`. `subnets` are those that the space's pools serve. */
export function findClashes(subjects: readonly Use[], uses: readonly Use[], subnets = IpSet.empty): Clash[] {
  const isSingle = ({ range }: Use): boolean => range.first === range.last;
  // Thousands of Nodes must not each be compared with all the others.
  const byAddress = groupBy(uses.filter(isSingle), ({ range }) => range.first);
  const ranges = uses.filter((use) => !isSingle(use));
  const at = ({ range }: Use): Use[] => byAddress.get(range.first) ?? [];
  return subjects.flatMap((subject): Clash[] => {
    const [first, ...more] = (isSingle(subject) ? [...at(subject), ...ranges] : uses).filter((other) => {
      const rule = CLASHES[subject.role]?.[other.role];
      if (!rule || !overlaps(subject.range, other.range) || isSameOwner(subject.owner, other.owner)) return false;
      const services = at(other).filter(({ role }) => role === "service");
      return rule({ subject, other, services, isInServedSubnet: subnets.covers(other.range) });
    });
    return first ? [{ subject, others: [first, ...more] }] : [];
  });
}

export function describeUse({ owner, range, note }: Use): string {
  return `${describeOwner(owner)} (${formatRange(range)}${note ? `, ${note}` : ""})`;
}

/** The table's one warning. Nothing is withheld, because pod and service ranges are private to their cluster. */
export function clusterRangeWarning(pool: PoolView, range: Range, whose: string): Finding[] {
  // A pool of blocks may well exist to hand out those very ranges.
  if (pool.nested || pool.blockLength !== undefined || !pool.addresses.overlaps(range)) return [];
  const shared = listSome(pool.addresses.intersect(IpSet.of([range])).ranges.map(formatRange));
  const message = `${pool.name} offers ${shared}, which lies in ${whose} (${formatRange(range)})`;
  return [{ severity: "warning", reason: "ClusterRangeOverlap", message, space: pool.space }];
}

/** What the table needs to know of a withheld address, as its allocation's `detail` and its block's `labels` store it. */
export function factsOf({ role, isPrimary, port }: InUse): Record<string, string> {
  return { role, ...(isPrimary && { primary: "true" }), ...(port !== undefined && { port: `${port}` }) };
}

export function useOfBlock({ owner, range, labels, mayBeHeld, kept }: Omit<Block, "withheld">): Use {
  // A block that an earlier release stored has no role until the next sweep. Until then its role is inferred from
  // whether a claim may hold the address too.
  const role = kept
    ? "kept"
    : (ROLES.find((each) => each === labels.role) ?? (mayBeHeld ? "server" : "foreign-address"));
  const port = labels.port === undefined ? undefined : Number(labels.port);
  return { owner, range: parseRange(range), role, isPrimary: labels.primary === "true", port };
}

export function useOfAllocation({ owner, allocation }: Omit<OwnedAllocation, "function">): Use {
  const { range, note, state, detail: labels = {}, mayBeHeld } = allocation;
  if (isWithheld(allocation) && !allocation.source)
    return { ...useOfBlock({ owner, range, labels, mayBeHeld, kept: isKept(allocation) || undefined }), note };
  return { owner, range: parseRange(range), role: state === "reserved" ? "reservation" : "allocation", note };
}

/** All that a space withholds. */
export function usesIn({ blocks }: { blocks: readonly Block[] }): Use[] {
  return blocks.filter(({ withheld }) => withheld).map(useOfBlock);
}

/** A source's rows are copied whatever they cover, so a row that a load balancer pool offers is a finding. */
export function clashesOfRows(rows: readonly SourceRow[], space: Space): Finding[] {
  const reserved = rows.map(
    ({ key, range, note }): Use => ({ owner: reservationKey(space.name, key), range, note, role: "reservation" }),
  );
  const pools = usesIn(space).filter(({ role }) => role === "load-balancer-pool");
  return findClashes(pools, reserved).flatMap(({ subject, others }) =>
    others.map(({ range, note }): Finding => {
      const address = formatRange(range);
      const message = `${address} (${note}) is reserved, but ${describeUse(subject)} offers it`;
      return { severity: "problem", reason: "InUseElsewhere", message, space: space.name, address };
    }),
  );
}
