/** A NetworkInstance's table: the prefixes and blocks that nest, and the single addresses that have been allocated. */
import { compare } from "../../shared/base/text.ts";
import {
  blockAround,
  type Cidr,
  contains,
  familyOf,
  formatAddress,
  type IpSet,
  lengthOf,
  parseRange,
  type Range,
  sameRange,
  single,
} from "../../shared/ip/index.ts";
import type { KubeObject } from "../../shared/kube/index.ts";
import type { Labels, Selector } from "../../shared/kube/selector.ts";
import { type Allocation, type Block, isSameOwner, type OwnerKey, type Space } from "../../shared/ledger/index.ts";
import { IP_PREFIX, LABEL } from "./objects.ts";

/** On an allocated block: the keys of the labels that it did not merely inherit from its selector. */
export const OWN_LABELS = "ipledger.io/own-labels";

export interface Entry {
  range: Range;
  /** None while it is quarantined, so that nothing selects it. */
  labels: Labels;
  owner: OwnerKey;
}

export interface Table {
  /** By address, and the wider one first. */
  entries: Entry[];
  hosts: IpSet;
}

const parsed = new WeakMap<Block, Entry>();

/** `own` is what the asker holds now. It is not in the asker's way, but what a predecessor left in quarantine is. */
export function tableOf(space: Space, asker?: OwnerKey, own: readonly Allocation[] = []): Table {
  const ownRanges = own.flatMap((allocation) => (allocation.space === space.name ? [allocation.range] : []));
  const entries = space.blocks
    .filter(({ owner, range }) => !(asker && ownRanges.includes(range) && isSameOwner(owner, asker)))
    .map((block) => {
      const entry = parsed.get(block) ?? { range: parseRange(block.range), labels: block.labels, owner: block.owner };
      parsed.set(block, entry);
      return entry;
    });
  return tableFrom(entries, space.taken);
}

export function tableFrom(entries: readonly Entry[], hosts: IpSet): Table {
  const sorted = entries.toSorted(
    (a, b) => compare(a.range.first, b.range.first) || compare(b.range.last, a.range.last),
  );
  // A reserved address goes by the name of whatever encloses it now, so the order of creation does not matter.
  const named = (entry: Entry): Entry => {
    const isReserved = isHost(entry.range) && LABEL.instance in entry.labels && !(LABEL.parentNet in entry.labels);
    const parent = isReserved
      ? enclosing(sorted, entry.range).findLast(({ owner }) => owner.cluster === entry.owner.cluster)
      : undefined;
    return parent
      ? {
          ...entry,
          labels: {
            ...entry.labels,
            ...parentLabels(parent.range),
            [LABEL.prefixName]: parent.labels[LABEL.prefixName] ?? "",
          },
        }
      : entry;
  };
  return { entries: sorted.map(named), hosts };
}

export function isHost(range: Range): boolean {
  return range.first === range.last;
}

export function isPrefix({ owner }: Entry): boolean {
  return owner.kind === IP_PREFIX.kind;
}

/** Widest first. */
export function enclosing(entries: readonly Entry[], range: Range): Entry[] {
  return entries.filter((entry) => contains(entry.range, range) && !sameRange(entry.range, range));
}

export function parentLabels(parent: Range): Labels {
  return { [LABEL.parentNet]: formatAddress(parent.first), [LABEL.parentLength]: `${lengthOf(parent)}` };
}

/** One entry, or two where the host bits name a gateway. */
export function entriesOfPrefix(
  { metadata }: KubeObject,
  instance: string,
  prefix: Cidr,
  pool: boolean,
): Omit<Entry, "owner">[] {
  const labels = {
    ...metadata.labels,
    [LABEL.instance]: instance,
    [LABEL.owner]: metadata.name,
    [LABEL.prefixName]: metadata.name,
    [LABEL.origin]: "prefix",
    [LABEL.family]: `ipv${familyOf(prefix.first)}`,
    [LABEL.length]: `${prefix.length}`,
    ...(pool && { [LABEL.pool]: "true" }),
  };
  const subnet = { range: { first: prefix.first, last: prefix.last }, labels };
  if (prefix.address === prefix.first) return [subnet];
  return [
    subnet,
    { range: single(prefix.address), labels: { ...labels, ...parentLabels(prefix), [LABEL.gateway]: "true" } },
  ];
}

export function labelsOfAllocation({ metadata }: KubeObject, { matchLabels }: Pick<Selector, "matchLabels">): Labels {
  const own = { ...metadata.labels, [LABEL.origin]: "allocation", [LABEL.owner]: metadata.name };
  const ownKeys = Object.entries(own).flatMap(([key, value]) => (matchLabels[key] === value ? [] : [key]));
  return { ...matchLabels, ...own, [OWN_LABELS]: ownKeys.sort().join(",") };
}

export function asCidr(block: Range): Cidr {
  return blockAround(block.first, lengthOf(block));
}
