/** Pools gathered by the subnet that they are in, so that a range which several offer is counted once. */

import { subnetOf } from "../../shared/allocation/index.ts";
import { compare } from "../../shared/base/text.ts";
import type { PoolView } from "../../shared/controller/index.ts";
import { contains, formatCidr, IpSet, type Range, sameRange } from "../../shared/ip/index.ts";
import type { Pool } from "./pool-listing.ts";

/** Its name is its CIDR, and its addresses are those that its pools offer. */
export interface Subnet extends PoolView {
  pools: Pool[];
}

export function subnetsOf(pools: readonly Pool[]): Subnet[] {
  const placed = pools
    .filter(({ addresses }) => !addresses.isEmpty)
    .map((pool) => ({ pool, cidr: subnetOf(pool) }))
    .sort(
      (a, b) =>
        compare(a.pool.space, b.pool.space) || compare(a.cidr.first, b.cidr.first) || compare(b.cidr.last, a.cidr.last),
    );
  // Two CIDRs either nest or lie apart. So in this order a pool belongs to the latest subnet, or begins the next.
  const groups: { space: string; cidr: Range; pools: Pool[] }[] = [];
  for (const { pool, cidr } of placed) {
    const latest = groups.at(-1);
    // A prefix that others nest in fills up apart from its parent, so only its twins in other clusters join it.
    if (latest?.space === pool.space && (pool.nested ? sameRange : contains)(latest.cidr, cidr))
      latest.pools.push(pool);
    else groups.push({ space: pool.space, cidr, pools: [pool] });
  }
  return groups.map(({ space, cidr, pools: members }) => {
    const [blockLength, ...otherLengths] = new Set(members.map((pool) => pool.blockLength));
    return {
      ...{ name: formatCidr(cidr), space, pools: members },
      addresses: IpSet.of(members.flatMap(({ addresses }) => addresses.ranges)),
      nested: IpSet.of(members.flatMap(({ nested }) => nested?.ranges ?? [])),
      // Blocks of different sizes have only addresses in common.
      blockLength: otherLengths.length === 0 ? blockLength : undefined,
      waiting: members.reduce((sum, { waiting }) => sum + waiting, 0),
    };
  });
}
