/** A subnet as up to 256 cells, each an address or a block, now or at some time in the past. */

import { excludedFrom } from "../../shared/allocation/index.ts";
import { compare } from "../../shared/base/text.ts";
import {
  bitsOf,
  blockAround,
  blockCovering,
  blockSize,
  type Cidr,
  contains,
  formatCidr,
  formatRange,
  IpSet,
  parseRange,
  type Range,
  sizeOf,
} from "../../shared/ip/index.ts";
import {
  type Allocation,
  type Found,
  isWithheld,
  type Ledger,
  type OwnerKey,
  type Space,
} from "../../shared/ledger/index.ts";
import { type Change, recentStart } from "../addresses/changes.ts";
import type { Pool } from "../addresses/pool-listing.ts";
import { subnetsOf } from "../addresses/subnets.ts";

/** An address with several owners is drawn in the first of their states. */
const BY_RANK = ["held", "quarantined", "reserved", "withheld"] as const;

export interface Cell {
  range: string;
  /** `partly` is a block of which some addresses are in use, and `outside` is what no pool offers. */
  state: (typeof BY_RANK)[number] | "contested" | "cooling" | "partly" | "free" | "outside";
  /** How many of its addresses are in use. */
  used: bigint;
  usedPercent: number;
  /** For a block: the range to open, which skips the levels at which only one block would be in use. */
  opens?: string;
  /** Who has all of it. */
  holder?: OwnerKey & Pick<Allocation, "range" | "usedBy" | "request"> & { reason?: string };
}

export interface SubnetMap {
  space: string;
  range: string;
  /** The larger ranges around it, largest first, up to the largest subnet that has a pool. */
  parents: string[];
  /** Whether its cells are blocks, and not single addresses. */
  hasBlocks: boolean;
  /** The time is too far back to know about allocations that are smaller than a block. */
  isIncomplete: boolean;
  cells: Cell[];
}

export interface MapInput {
  space: Space;
  range: Cidr;
  pools: readonly Pool[];
  at?: number;
  changes(): Promise<readonly Change[]>;
}

type Owned = { owner: OwnerKey; allocation: Allocation; range: Range };

function ownedAt({ current, history }: Found, at: number | undefined): Owned[] {
  const ended = at === undefined ? [] : history.filter(({ until }) => Date.parse(until) > at);
  return [...current, ...ended.map(({ owner, holding }) => ({ owner, allocation: holding }))]
    .filter(({ allocation }) => at === undefined || Date.parse(allocation.since) <= at)
    .map(({ owner, allocation }) => ({
      ...{ owner, range: parseRange(allocation.range) },
      // The ledger does not say when a quarantine began.
      allocation:
        at !== undefined && allocation.state === "quarantined" ? { ...allocation, state: "held" } : allocation,
    }));
}

/** Undoes what has happened since. */
function takenAt(taken: IpSet, changes: readonly Change[], at: number): IpSet {
  const later = changes.filter((change) => change.at > at);
  const setOf = (some: Change[]): IpSet => IpSet.of(some.map(({ range }) => range));
  return taken
    .subtract(setOf(later.filter(({ kind }) => kind === "allocated")))
    .union(setOf(later.filter(({ kind, since }) => kind === "released" && since <= at)));
}

function stateOf(owners: readonly Owned[], isPast: boolean, space: Space, cell: Range): Cell["state"] | undefined {
  const isShared =
    !isPast && space.isContested(cell) && owners.filter(({ allocation }) => !isWithheld(allocation)).length > 1;
  return isShared ? "contested" : owners[0]?.allocation.state;
}

function parentsOf(range: Cidr, subnets: readonly Range[]): string[] {
  const around = subnets.filter((each) => contains(each, range) && sizeOf(each) > sizeOf(range));
  const [largest] = around.sort((a, b) => compare(sizeOf(b), sizeOf(a)));
  const steps = [1, 2].map((i) => (Math.ceil(range.length / 8) - i) * 8).filter((length) => length >= 0);
  const blocks = steps
    .map((length) => blockAround(range.first, length))
    .filter((each) => largest && contains(largest, each));
  return [...new Set([...(largest ? [largest] : []), ...blocks.reverse()].map(formatCidr))];
}

/** It reads only the allocations that fill a whole cell, and takes the rest from the space's document. So size costs nothing. */
export async function subnetMap(ledger: Ledger, { space, range, pools, at, changes }: MapInput): Promise<SubnetMap> {
  const bits = bitsOf(range.first);
  const length = Math.min(bits, range.length - (range.length % 8) + 8);
  const [size, hasBlocks, isPast] = [blockSize(range.first, length), length < bits, at !== undefined];
  // A prefix that others nest in takes no room in itself.
  const takesRoom = (each: Range): boolean => !contains(each, range);
  const owned = ownedAt(await ledger.search(range, space.name, length), at)
    .filter(({ allocation, range: its }) => !allocation.nests || isWithheld(allocation) || takesRoom(its))
    .sort(
      (a, b) =>
        BY_RANK.indexOf(a.allocation.state) - BY_RANK.indexOf(b.allocation.state) ||
        compare(sizeOf(a.range), sizeOf(b.range)),
    );
  const isIncomplete = hasBlocks && at !== undefined && at < recentStart(ledger);
  const { cooling, withheld } = await excludedFrom(space, ledger);
  const nested = space.blocks.flatMap((block) => (block.withheld ? [] : [parseRange(block.range)])).filter(takesRoom);
  let inUse = space.taken.union(IpSet.of(nested));
  if (at === undefined) inUse = inUse.union(withheld);
  else if (!hasBlocks || isIncomplete) inUse = IpSet.empty;
  else
    inUse = takenAt(
      inUse,
      (await changes()).filter((each) => each.space === space.name && takesRoom(each.range)),
      at,
    );
  const offered = IpSet.of(pools.flatMap(({ addresses }) => addresses.ranges));

  const cells = Array.from({ length: Number(sizeOf(range) / size) }, (_, i): Cell => {
    const cell = blockAround(range.first + BigInt(i) * size, length);
    const [owners, used] = [owned.filter((each) => contains(each.range, cell)), IpSet.of([cell]).intersect(inUse)];
    const [first] = owners;
    const count = first ? size : used.size;
    const unowned = (): Cell["state"] => {
      // In an independent pool, that is what its cluster's space has.
      if (count > 0n) return hasBlocks ? "partly" : "withheld";
      if (!isPast && cooling.covers(cell)) return "cooling";
      return offered.overlaps(cell) ? "free" : "outside";
    };
    const around = used.isEmpty
      ? cell
      : { first: (used.ranges[0] as Range).first, last: (used.ranges.at(-1) as Range).last };
    return {
      ...{ range: formatRange(cell), state: stateOf(owners, isPast, space, cell) ?? unowned() },
      ...{ used: count, usedPercent: Number((count * 1000n) / size) / 10 },
      opens: hasBlocks ? formatCidr(blockCovering(around, Math.max(length, bits - 8))) : undefined,
      holder: first && holderOf(first),
    };
  });
  const parents = parentsOf(
    range,
    subnetsOf(pools).map(({ name }) => parseRange(name)),
  );
  return { space: space.name, range: formatCidr(range), parents, hasBlocks, isIncomplete, cells };
}

function holderOf({ owner, allocation: { range, usedBy, request, note } }: Owned): Cell["holder"] {
  return { ...owner, range, usedBy, request, reason: note };
}
