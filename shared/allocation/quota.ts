/** Counts what the namespaces already have from a pool that has got a quota. From then on the ledger keeps the count. */

import { groupBy } from "../base/lists.ts";
import type { Context } from "../controller/index.ts";
import { parseRange, sizeOf } from "../ip/index.ts";
import {
  allocationsOf,
  isWithheld,
  memberName,
  type OwnedAllocation,
  type Space,
  tallyOf,
  withTally,
} from "../ledger/index.ts";

/** By namespace: how many addresses it has from a pool of this cluster. */
export function heldByNamespace(
  allocations: readonly OwnedAllocation[],
  cluster: string,
  space: string,
  pool: string,
): Map<string, bigint> {
  const ofPool = allocations.filter(
    ({ owner, allocation }) =>
      owner.cluster === cluster && allocation.space === space && allocation.pool === pool && !isWithheld(allocation),
  );
  const total = (some: OwnedAllocation[]): bigint =>
    some.reduce((sum, { allocation }) => sum + sizeOf(parseRange(allocation.range)), 0n);
  return new Map(
    [...groupBy(ofPool, ({ owner }) => owner.namespace)].map(([namespace, some]) => [namespace, total(some)]),
  );
}

/**
 * The owners are not read at one moment, so their count stands only if none of the pool's allocations has begun or ended
 * meanwhile. An empty tally notes that. If one has, the allocation that needs the count starts again.
 */
export async function tally(context: Context, space: string, pool: string): Promise<void> {
  const { ledger, cluster, functionName } = context;
  const own = (each: Space) => tallyOf(each, cluster.name, pool);
  if (own(await ledger.space(space))?.byNamespace) return;
  await context.shared(`tally ${space} ${pool}`, async () => {
    await ledger.editSpace(space, (each) =>
      own(each) ? each : withTally(each, cluster.name, pool, { changedAt: each.revision }),
    );
    const before = own(await ledger.space(space));
    if (!before || before.byNamespace) return;
    const allocations = allocationsOf(await ledger.ownersOf(memberName(cluster.name, functionName)));
    const counts = [...heldByNamespace(allocations, cluster.name, space, pool)].map(([namespace, count]) => [
      namespace,
      `${count}`,
    ]);
    await ledger.editSpace(space, (each) =>
      own(each)?.changedAt === before.changedAt
        ? withTally(each, cluster.name, pool, { byNamespace: Object.fromEntries(counts) })
        : each,
    );
  });
}
