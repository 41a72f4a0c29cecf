import { ifValid } from "../../shared/base/errors.ts";
import { type Finding, type PoolView, type Reader, refKey, refTo } from "../../shared/controller/index.ts";
import { formatCidr, IpSet, overlaps, sameRange } from "../../shared/ip/index.ts";
import { describeOwner } from "../../shared/ledger/index.ts";
import { UNSUPPORTED } from "./controller.ts";
import { ipAllocations } from "./ip-allocation.ts";
import {
  grantedTo,
  hasSpecKind,
  INSTANCE,
  IP_ALLOCATION,
  IP_PREFIX,
  instanceRefOf,
  type PrefixContext,
  spaceOf,
} from "./objects.ts";
import { nestedIn } from "./rules.ts";

import { type Entry, enclosing, isHost, isPrefix, startingIn, type Table, tableOf } from "./table.ts";

async function tables(
  context: PrefixContext,
  read: Reader,
): Promise<{ space: string; instance: string; table: Table }[]> {
  return Promise.all(
    (await read.list(INSTANCE)).map(async (instance) => {
      const space = await context.ledger.space(spaceOf(context, instance.metadata.namespace, instance.metadata.name));
      return { space: space.name, instance: refKey(refTo(instance)), table: tableOf(space) };
    }),
  );
}

/** Clusters may each declare one prefix, and an allocation nests only in a block of its own cluster. */
function areRivals(a: Entry, b: Entry): boolean {
  const areNeighbours = a.owner.cluster !== b.owner.cluster;
  if (sameRange(a.range, b.range)) return !areNeighbours || !isPrefix(a) || !isPrefix(b);
  return areNeighbours && overlaps(a.range, b.range) && !isPrefix(a) && !isPrefix(b);
}

/**
 * Objects of a later version of the CRDs, and inherited duplicates among prefixes and blocks. Duplicates among single
 * addresses are the ledger's `contested`.
 */
export async function audit(context: PrefixContext, read: Reader): Promise<Finding[]> {
  const objects = new Map(
    [...(await read.list(IP_PREFIX)), ...(await read.list(IP_ALLOCATION))].map((object) => [
      refKey(refTo(object)),
      object,
    ]),
  );
  const unsupported = [...objects.values()]
    .filter((object) => ifValid(() => hasSpecKind(object)))
    .map(
      (object): Finding => ({
        severity: "problem",
        reason: UNSUPPORTED.reason,
        message: UNSUPPORTED.message,
        ref: refTo(object),
      }),
    );
  const duplicates = (await tables(context, read)).flatMap(({ space, table }) =>
    table.entries.flatMap((entry): Finding[] => {
      const { range, owner } = entry;
      if (owner.cluster !== context.cluster.name) return [];
      const twin = [...enclosing(table.entries, range), ...startingIn(table.entries, range)].find(
        (other) => other !== entry && areRivals(entry, other),
      );
      const rival = twin
        ? describeOwner(twin.owner)
        : isHost(range) && table.hosts.covers(range)
          ? "an IPAllocation"
          : undefined;
      const address = formatCidr(range);
      return rival
        ? [
            {
              severity: "problem",
              reason: "Contested",
              message: `${address} is also held by ${rival}`,
              ref: owner,
              object: objects.get(refKey(owner)),
              space,
              address,
            },
          ]
        : [];
    }),
  );
  return [...unsupported, ...duplicates];
}

export async function pools(context: PrefixContext, read: Reader): Promise<PoolView[]> {
  const waiters = (await read.list(IP_ALLOCATION))
    .filter((object) => ipAllocations.summarize(object)?.waiter && !grantedTo(object))
    .flatMap((object) => instanceRefOf(object) ?? []);
  return (await tables(context, read)).flatMap(({ space, instance, table }) =>
    table.entries
      .filter((entry) => isPrefix(entry) && !isHost(entry.range) && entry.owner.cluster === context.cluster.name)
      // Waiters belong to the instance, not to one prefix, so they are counted on its first.
      .map(({ range, owner }, i) => ({
        name: refKey(owner),
        space,
        addresses: IpSet.of([range]),
        nested: nestedIn(table, range),
        waiting: i === 0 ? waiters.filter((ref) => refKey(ref) === instance).length : 0,
      })),
  );
}
