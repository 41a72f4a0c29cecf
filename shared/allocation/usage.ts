/** How full a pool is, and which pools overlap. */

import { listSome } from "../base/text.ts";
import type { Finding, PoolView } from "../controller/index.ts";
import { formatRange, IpSet } from "../ip/index.ts";
import type { Ledger, Space } from "../ledger/index.ts";

/** With `involving`, only the overlaps of the pool of that name. */
export function overlapsAmong(pools: readonly PoolView[], involving?: string): Finding[] {
  const flat = pools.filter((pool) => !pool.nested);
  return flat.flatMap((pool, i) =>
    flat.slice(i + 1).flatMap((other): Finding[] => {
      const shared = pool.space === other.space ? pool.addresses.intersect(other.addresses) : IpSet.empty;
      if (shared.isEmpty || ![undefined, pool.name, other.name].includes(involving)) return [];
      const message = `${pool.name} and ${other.name} share ${listSome(shared.ranges.map(formatRange))}; each address goes to one of them${pool.howToSeparate ? `. ${pool.howToSeparate}` : ""}`;
      return [{ severity: "notice", reason: "PoolOverlap", message, space: pool.space }];
    }),
  );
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

export async function usageOf(pool: Omit<PoolView, "waiting">, ledger: Ledger, known?: Space): Promise<Usage> {
  const space = known ?? (await ledger.space(pool.space));
  const size = countIn(pool, pool.addresses);
  const unheld = pool.addresses.subtract(space.taken).subtract(pool.nested ?? IpSet.empty);
  const unused = unheld.subtract(await ledger.withheldFrom(space));
  const free = countIn(pool, unused.subtract(space.cooling(ledger.clock.now())));
  const usedPercent = size === 0n ? 100 : Number(((size - free) * 1000n) / size) / 10;
  const [cooling, withheld] = [countIn(pool, unused) - free, countIn(pool, unheld) - countIn(pool, unused)];
  return { size, free, cooling, withheld, usedPercent };
}
