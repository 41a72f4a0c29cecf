/**
 * Finds the addresses that two of a space's objects both use. The ledger has every cluster's, so no other cluster is
 * asked. A MetalLB pool that covers a claim's address is found by that claim's own function.
 */

import { refOfOwner } from "../../shared/allocation/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import { listSome } from "../../shared/base/text.ts";
import { type Context, type Finding, type Reader, refTo } from "../../shared/controller/index.ts";
import { IpSet, overlaps, parseRange } from "../../shared/ip/index.ts";
import { NODE } from "../../shared/kube/index.ts";
import { type Block, describeOwner, gatesOf, isSameOwner, type Space } from "../../shared/ledger/index.ts";
import { entriesOf, METALLB_POOL, SERVICE } from "./objects.ts";

export async function audit({ cluster, functionName, ledger }: Context, read: Reader): Promise<Finding[]> {
  const malformed = (await read.list(METALLB_POOL)).flatMap((pool) =>
    entriesOf(pool).flatMap((entry): Finding[] =>
      entry instanceof InputError
        ? [{ severity: "problem", reason: "InvalidObject", message: entry.message, ref: refTo(pool) }]
        : [],
    ),
  );
  const spaces = await Promise.all(gatesOf(cluster, functionName).map((name) => ledger.space(name)));
  return [...malformed, ...spaces.flatMap((space) => clashesIn(space, cluster.name))];
}

function clashesIn({ name: space, blocks }: Space, cluster: string): Finding[] {
  const ofKind = (kind: string): Block[] => blocks.filter(({ owner }) => owner.kind === kind);
  const [pools, services] = [ofKind(METALLB_POOL.kind), ofKind(SERVICE.kind)];
  const ownPools = pools.filter(({ owner }) => owner.cluster === cluster);
  const covered = IpSet.of(ownPools.map(({ range }) => parseRange(range)));
  const rivals = [...pools, ...ofKind(NODE.kind)].filter(({ range }) => covered.overlaps(parseRange(range)));
  // The Services of one cluster may share an address.
  const elsewhere = new Map(services.flatMap((each) => (each.owner.cluster === cluster ? [] : [[each.range, [each]]])));

  const finding = ({ owner, range }: Block, others: Block[] = []): Finding[] => {
    const names = listSome(others.map((other) => `${describeOwner(other.owner)} (${other.range})`));
    const [ref, message] = [refOfOwner(owner), `${range} is also used by ${names}`];
    return names ? [{ severity: "problem", reason: "InUseElsewhere", message, ref, space, address: range }] : [];
  };
  const rivalsOf = (pool: Block): Block[] =>
    rivals.filter(
      ({ owner, range }) => !isSameOwner(owner, pool.owner) && overlaps(parseRange(range), parseRange(pool.range)),
    );
  return [
    ...ownPools.flatMap((pool) => finding(pool, rivalsOf(pool))),
    ...services.flatMap((each) => (each.owner.cluster === cluster ? finding(each, elsewhere.get(each.range)) : [])),
  ];
}
