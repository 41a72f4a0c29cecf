/**
 * Pure: how many addresses each namespace has from a pool with a quota. The count is in the space's document, and changes in
 * the commit of each allocation, so the quota is as exact as the addresses are unique.
 */

import { parseRange, sizeOf } from "../ip/index.ts";
import { type Allocation, isWithheld, type OwnerKey, type Tally } from "./documents.ts";
import type { Space } from "./space.ts";

const keyOf = (cluster: string, pool: string): string => `${cluster}/${pool}`;

export function tallyOf({ tallies }: Space, cluster: string, pool: string): Tally | undefined {
  return tallies[keyOf(cluster, pool)];
}

export function withTally(space: Space, cluster: string, pool: string, tally: Tally): Space {
  return space.with({ tallies: { ...space.tallies, [keyOf(cluster, pool)]: tally } });
}

/** Undefined until the pool has been counted. */
export function talliedFor(space: Space, { cluster, namespace }: OwnerKey, pool: string): bigint | undefined {
  const { byNamespace } = tallyOf(space, cluster, pool) ?? {};
  return byNamespace && BigInt(new Map(Object.entries(byNamespace)).get(namespace) ?? 0);
}

/** Notes that an allocation has begun or, with a `sign` of -1, has ended. A quarantine counts, as it keeps its address. */
export function withTallied(space: Space, owner: OwnerKey, allocation: Allocation, sign: 1n | -1n): Space {
  const [{ cluster, namespace }, { pool, range }] = [owner, allocation];
  const [tally, before] = [tallyOf(space, cluster, pool), talliedFor(space, owner, pool)];
  if (!tally || isWithheld(allocation)) return space;
  if (before === undefined) return withTally(space, cluster, pool, { changedAt: space.revision });
  const counts = Object.entries({ ...tally.byNamespace, [namespace]: `${before + sign * sizeOf(parseRange(range))}` });
  return withTally(space, cluster, pool, {
    byNamespace: Object.fromEntries(counts.filter(([, count]) => count !== "0")),
  });
}

/** For a renamed cluster. Its pools are counted afresh under whichever name they are next asked by. */
export function withoutTalliesOf(space: Space, ...clusters: string[]): Space {
  const kept = Object.entries(space.tallies).filter(
    ([key]) => !clusters.some((each) => key.startsWith(keyOf(each, ""))),
  );
  return space.with({ tallies: Object.fromEntries(kept) });
}
