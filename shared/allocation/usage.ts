/** How full a pool is, and which pools overlap. */

import { listSome } from "../base/text.ts";
import type { Finding, PoolView } from "../controller/index.ts";
import { formatRange, IpSet } from "../ip/index.ts";
import type { Space } from "../ledger/index.ts";

export function overlapsAmong(pools: readonly PoolView[]): Finding[] {
  const flat = pools.filter((pool) => !pool.nested);
  return flat.flatMap((pool, i) =>
    flat.slice(i + 1).flatMap((other): Finding[] => {
      const shared = pool.space === other.space ? pool.addresses.intersect(other.addresses) : IpSet.empty;
      if (shared.isEmpty) return [];
      const message = `${pool.name} and ${other.name} share ${listSome(shared.ranges.map(formatRange))}; each address goes to one of them`;
      return [{ severity: "notice", reason: "PoolOverlap", message, space: pool.space }];
    }),
  );
}

export interface Usage {
  size: bigint;
  free: bigint;
  cooling: bigint;
  usedPercent: number;
}

export function countIn(pool: Pick<PoolView, "blockLength">, addresses: IpSet): bigint {
  return pool.blockLength === undefined ? addresses.size : addresses.countBlocks(pool.blockLength);
}

export function usageOf(pool: Omit<PoolView, "waiting">, space: Space, now: number): Usage {
  const size = countIn(pool, pool.addresses);
  const unheld = pool.addresses.subtract(space.taken).subtract(pool.nested ?? IpSet.empty);
  const free = countIn(pool, unheld.subtract(space.cooling(now)));
  const usedPercent = size === 0n ? 100 : Number(((size - free) * 1000n) / size) / 10;
  return { size, free, cooling: countIn(pool, unheld) - free, usedPercent };
}
