/** A NetworkInstance's table: the prefixes and blocks that nest, and the single addresses that have been allocated. */

import { firstIndex } from "../../shared/base/lists.ts";
import { memoized } from "../../shared/base/memoized.ts";
import { compare } from "../../shared/base/text.ts";
import {
  type Address,
  bitsOf,
  blockAround,
  type Cidr,
  contains,
  familyOf,
  formatAddress,
  IpSet,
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

const entryOf = memoized(({ range, labels, owner }: Block): Entry => ({ range: parseRange(range), labels, owner }));
const entriesOf = memoized((blocks: readonly Block[]) => tableFrom(blocks.map(entryOf), IpSet.empty).entries);

/** `own` is what the asker holds now. It is not in the asker's way, but what a predecessor left in quarantine is. */
export function tableOf(space: Space, asker?: OwnerKey, own: readonly Allocation[] = []): Table {
  const ownRanges = own.flatMap(({ space: its, range, nests }) => (its === space.name && nests ? [range] : []));
  const isOwn = ({ owner, range }: Block): boolean =>
    asker !== undefined && ownRanges.includes(range) && isSameOwner(owner, asker);
  const blocks = ownRanges.length > 0 ? space.blocks.filter((block) => !isOwn(block)) : space.blocks;
  return { entries: entriesOf(blocks), hosts: space.taken };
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

/** The entries that begin in a range. They must be sorted as a table's are. */
export function startingIn(entries: readonly Entry[], { first, last }: Range): Entry[] {
  const indexOf = (address: Address): number => firstIndex(entries, ({ range }) => range.first >= address);
  return entries.slice(indexOf(first), indexOf(last + 1n));
}

/** Widest first. Entries are aligned blocks, so one around a range can begin at only a few addresses. */
export function enclosing(entries: readonly Entry[], range: Range): Entry[] {
  const starts = Array.from({ length: bitsOf(range.first) + 1 }, (_, length) => blockAround(range.first, length).first);
  return [...new Set(starts)]
    .flatMap((start) => startingIn(entries, single(start)))
    .filter((entry) => contains(entry.range, range) && !sameRange(entry.range, range));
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
