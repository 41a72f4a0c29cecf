/** How full a pool is, and which pools overlap. */

import { groupBy } from "../base/lists.ts";
import { compare, listSome } from "../base/text.ts";
import type { Context, Finding, PoolView } from "../controller/index.ts";
import { blockCovering, familyOf, formatRange, IpSet, type Range } from "../ip/index.ts";
import type { Ledger, Space } from "../ledger/index.ts";
import { addressesOf, clusterOf, type PoolReport } from "../ledger/index.ts";

export interface OverlappingPools<Pool> {
  pools: Pool[];
  /** What more than one of them offers. */
  shared: IpSet;
}

/** The groups of pools that are joined by common addresses, directly or through others. Each keeps the given order. */
export function overlappingGroups<Pool extends Pick<PoolView, "space" | "addresses">>(
  pools: readonly Pool[],
): OverlappingPools<Pool>[] {
  const joinedTo = new Map<Pool, Pool>();
  const leaderOf = (pool: Pool): Pool => {
    const next = joinedTo.get(pool);
    const leader = next ? leaderOf(next) : pool;
    if (next) joinedTo.set(pool, leader);
    return leader;
  };
  const common: { pool: Pool; range: Range }[] = [];
  for (const inSpace of groupBy(pools, ({ space }) => space).values()) {
    const offers = inSpace.flatMap((pool) => pool.addresses.ranges.map((range) => ({ pool, ...range })));
    let furthest: (typeof offers)[number] | undefined;
    for (const offer of offers.sort((a, b) => compare(a.first, b.first))) {
      const { pool, first, last } = offer;
      const reachesFurther = !furthest || last > furthest.last;
      if (furthest && first <= furthest.last) {
        common.push({ pool, range: { first, last: reachesFurther ? furthest.last : last } });
        if (leaderOf(pool) !== leaderOf(furthest.pool)) joinedTo.set(leaderOf(pool), leaderOf(furthest.pool));
      }
      if (reachesFurther) furthest = offer;
    }
  }
  const commonBy = groupBy(common, ({ pool }) => leaderOf(pool));
  return [...groupBy(pools, leaderOf)].flatMap(([leader, group]) => {
    const ranges = commonBy.get(leader)?.map(({ range }) => range);
    return ranges ? [{ pools: group, shared: IpSet.of(ranges) }] : [];
  });
}

/** One notice for each group. With `involving`, only for that of the pool of this name. */
export function overlapsAmong(all: readonly PoolView[], involving?: string): Finding[] {
  return overlappingGroups(all.filter(({ nested }) => !nested)).flatMap(({ pools, shared }): Finding[] => {
    const [names, { space, howToSeparate } = {}] = [pools.map(({ name }) => name), pools[0]];
    if (involving !== undefined && !names.includes(involving)) return [];
    const who = names.length === 2 ? names.join(" and ") : listSome(names);
    const message = `${who} share ${listSome(shared.ranges.map(formatRange))}; each address goes to one of them${howToSeparate ? `. ${howToSeparate}` : ""}`;
    return [{ severity: "notice", reason: "PoolOverlap", message, space }];
  });
}

export interface Usage {
  size: bigint;
  free: bigint;
  cooling: bigint;
  /** What others use, unless it is also taken. */
  withheld: bigint;
  usedPercent: number;
}

export function countIn(pool: Pick<PoolView, "blockLength">, addresses: IpSet): bigint {
  return pool.blockLength === undefined ? addresses.size : addresses.countBlocks(pool.blockLength);
}

/** What pools cannot issue although nobody holds it in this space: for a time, or because something else uses it. */
export async function excludedFrom(space: Space, ledger: Ledger): Promise<Excluded> {
  const obstacles = await ledger.obstaclesIn(space);
  const others = obstacles.filter(
    ({ reason, space: its }) => reason !== "cooling" && (reason !== "held" || its !== space.name),
  );
  return { cooling: addressesOf(obstacles, "cooling"), withheld: addressesOf(others) };
}

export type Excluded = Record<"cooling" | "withheld", IpSet>;

export function usageIn(pool: Omit<PoolView, "waiting">, { taken }: Space, excluded: Excluded): Usage {
  const size = countIn(pool, pool.addresses);
  const unheld = pool.addresses.subtract(taken).subtract(pool.nested ?? IpSet.empty);
  const unused = unheld.subtract(excluded.withheld);
  const free = countIn(pool, unused.subtract(excluded.cooling));
  const usedPercent = size === 0n ? 100 : Number(((size - free) * 1000n) / size) / 10;
  const [cooling, withheld] = [countIn(pool, unused) - free, countIn(pool, unheld) - countIn(pool, unused)];
  return { size, free, cooling, withheld, usedPercent };
}

export async function usageOf(pool: Omit<PoolView, "waiting">, ledger: Ledger): Promise<Usage> {
  const space = await ledger.space(pool.space);
  return usageIn(pool, space, await excludedFrom(space, ledger));
}

/** The pools of one space share a read of it. */
export async function withUsage<Pool extends Omit<PoolView, "waiting">>(
  pools: readonly Pool[],
  ledger: Ledger,
  known?: ReadonlyMap<string, Space>,
): Promise<(Pool & { usage: Usage })[]> {
  const read = [...new Set(pools.map(({ space }) => space))].map(async (name) => {
    const space = known?.get(name) ?? (await ledger.space(name));
    return [name, [space, await excludedFrom(space, ledger)]] as const;
  });
  const spaces = new Map(await Promise.all(read));
  return pools.map((pool) => ({ ...pool, usage: usageIn(pool, ...(spaces.get(pool.space) as [Space, Excluded])) }));
}

export function unpackedPool({ addresses, nested, namespaceQuota, ...rest }: PoolReport): PoolView {
  return {
    ...rest,
    addresses: IpSet.unpack(addresses),
    nested: nested === undefined ? undefined : IpSet.unpack(nested),
    namespaceQuota: namespaceQuota === undefined ? undefined : BigInt(namespaceQuota),
  };
}

/** The network that a pool names, widened until all its addresses are inside. The pool must not be empty. */
export function subnetOf({ addresses: { ranges }, subnetLength }: Pick<PoolView, "addresses" | "subnetLength">): Range {
  const first = ranges[0]?.first ?? 0n;
  const last = ranges.findLast((range) => familyOf(range.last) === familyOf(first))?.last ?? first;
  return blockCovering({ first, last }, subnetLength);
}

/** The pools that these members serve, for a function that does not read pools itself. */
export async function knownPools({ ledger, listedPools }: Context, members: readonly string[]): Promise<PoolView[]> {
  const byCluster = [...groupBy(members, clusterOf)].map(async ([cluster, own]) => {
    const listed = listedPools?.get(cluster);
    if (listed) return listed;
    const reports = await Promise.all(
      own.map((each) => ledger.reports.sweep(cluster, each.slice(cluster.length + 1)).read()),
    );
    return reports.flatMap((report) => report?.sweep?.pools.map(unpackedPool) ?? []);
  });
  return (await Promise.all(byCluster)).flat().filter(({ addresses }) => !addresses.isEmpty);
}
