/** The read-only comparison of one cluster and function with the ledger. Takeover, the sweep and `check` share it. */
import { listSome } from "../base/text.ts";
import { formatRange, IpSet, parseRange } from "../ip/index.ts";
import type { KubeObject, Resource } from "../kube/index.ts";
import {
  describeOwner,
  type Holding,
  memberName,
  type OwnerDocument,
  type OwnerKey,
  type Space,
} from "../ledger/index.ts";
import type { Carrier, Context, Finding, FunctionDefinition, Lister, PoolView } from "./function.ts";
import { describeContest } from "./holders.ts";
import { type Ref, refKey } from "./message.ts";
import { areCopies, confirmedBy, matches } from "./repair.ts";

export function snapshotLister({ kube }: Pick<Context, "kube">): Lister {
  const lists = new Map<Resource, Promise<KubeObject[]>>();
  return (resource) => {
    const list = lists.get(resource) ?? kube.list(resource);
    lists.set(resource, list);
    return list;
  };
}

export function refOfOwner({ kind, namespace, name }: OwnerKey): Ref {
  return { kind, namespace: namespace || undefined, name };
}

async function readBothSides(
  definition: FunctionDefinition,
  context: Context,
  list: Lister,
): Promise<{ carriers: Carrier[]; owners: OwnerDocument[]; findings: Finding[] }> {
  if (!definition.inventory) return { carriers: [], owners: [], findings: [] };
  const listed = await definition.inventory(context, list);
  const owners = await context.ledger.ownersOf(memberName(context.cluster.name, definition.name));
  const held = new Map(owners.map(({ key, holdings }) => [refKey(refOfOwner(key)), holdings]));
  const carriers = listed.map((carrier) => confirmedBy(held.get(refKey(carrier.ref)) ?? [], carrier));
  return {
    carriers,
    owners,
    findings: carriers.flatMap((carrier) => checkCarrier(carrier, held.get(refKey(carrier.ref)) ?? [])),
  };
}

export async function findUnrecorded(definition: FunctionDefinition, context: Context): Promise<Finding[]> {
  const { findings } = await readBothSides(definition, context, snapshotLister(context));
  return findings.filter(({ reason }) => reason === "Unrecorded");
}

/** A finding here is a reason to look: the lists and the ledger were not read at one moment. */
export async function compareWithLedger(
  definition: FunctionDefinition,
  context: Context,
  list: Lister,
): Promise<Finding[]> {
  const { carriers, owners, findings } = await readBothSides(definition, context, list);
  const carried = new Set(carriers.map(({ ref, range }) => `${refKey(ref)} ${formatRange(range)}`));
  const spaces = new Map<string, Space>();
  for (const { key, holdings, alarms } of owners) {
    const ref = refOfOwner(key);
    for (const holding of holdings) {
      const { space, range, state, note, nests } = holding;
      const found = (reason: string, message: string): number =>
        findings.push({ severity: "problem", reason, message, ref, space, address: range });
      if (state === "quarantined") found("Quarantined", `${range} is quarantined: ${note}`);
      else if (!carried.has(`${refKey(ref)} ${range}`))
        found("Leaked", `the ledger has ${range} for ${describeOwner(key)}, which does not show it`);
      else if (holdings.some((other) => areCopies(holding, other)))
        found("Incomplete", `${range} is in space ${space} and in another: its move has not ended`);
      const stored = spaces.get(space) ?? (await context.ledger.space(space));
      spaces.set(space, stored);
      if (nests) continue;
      if (!stored.taken.covers(parseRange(range)))
        found("Unprotected", `${range} is held, but space ${space} counts it as free`);
      if (stored.isContested(parseRange(range))) found("Contested", await describeContest(context, space, range));
    }
    for (const { address, reason, message } of alarms) {
      findings.push({ severity: "problem", reason: "Alarm", message: `${reason}: ${message}`, ref, address });
    }
  }
  return findings;
}

function checkCarrier(carrier: Carrier, holdings: readonly Holding[]): Finding[] {
  const holding = holdings.find((each) => matches(each, carrier));
  const state = carrier.uid === undefined ? "quarantined" : "held";
  const address = formatRange(carrier.range);
  const about = { severity: "problem", ref: carrier.ref, space: carrier.space, address } as const;
  if (holding?.state === state && (carrier.uid === undefined || holding.uid === carrier.uid)) {
    return carrier.flaw ? [{ ...about, reason: "Incomplete", message: carrier.flaw }] : [];
  }
  const message = holding
    ? `the ledger's record of ${address} is out of date`
    : `${address} is in use, but not in the ledger`;
  return [{ ...about, reason: "Unrecorded", message }];
}

/** All that is amiss for one cluster and function. It writes nothing. */
export async function fullAudit(definition: FunctionDefinition, context: Context): Promise<Finding[]> {
  const list = snapshotLister(context);
  return [
    ...(await compareWithLedger(definition, context, list)),
    ...overlapsAmong((await definition.pools?.(context, list)) ?? []),
    ...((await definition.audit?.(context, list)) ?? []),
  ];
}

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
