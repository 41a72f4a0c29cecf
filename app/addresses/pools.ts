/** How full each pool or subnet is, and the map of one pool. */

import { heldByNamespace } from "../../shared/allocation/index.ts";
import { Failure, InputError } from "../../shared/base/errors.ts";
import { suggestion } from "../../shared/base/schema.ts";
import { compare, quote } from "../../shared/base/text.ts";
import type { PoolView } from "../../shared/controller/index.ts";
import { blockSize, IpSet, parseRange, type Range } from "../../shared/ip/index.ts";
import { type Allocation, describeOwner } from "../../shared/ledger/index.ts";
import { type Fleet, importWarnings } from "../context.ts";
import { type Notes, noNotes, type Outcome, withNextStep } from "../operation.ts";
import { age } from "../text.ts";
import { readChanges } from "./changes.ts";
import { allocationsWithin, type Counts, countsOf, readSpaces, type SpaceState } from "./counts.ts";
import { type Forecast, forecaster } from "./forecast.ts";
import { type Pool, poolsByCluster } from "./pool-listing.ts";
import { type Subnet, subnetsOf } from "./subnets.ts";

export interface PoolRow {
  /** The columns that say what is counted. */
  names: Record<string, string | string[]>;
  counts: Counts;
  forecast: Forecast;
  asOf: string | undefined;
  /** For a pool with a quota. Both count blocks if the pool does. */
  quota?: { limit: bigint; namespaces: { namespace: string; used: bigint }[] };
}

export interface Segment {
  range: Range;
  state: Allocation["state"] | "cooling" | "free";
  holder: string;
}

export interface Pools {
  rows: PoolRow[];
  /** For one pool by its name: what it offers, and which of those addresses are in which state. */
  map?: { addresses: IpSet; segments: Segment[] };
}

export async function pools(
  fleet: Fleet,
  { name, bySubnet }: { name?: string; bySubnet?: boolean },
): Promise<Outcome<Pools>> {
  const notes = noNotes();
  const all = await allPools(fleet, notes);
  notes.warnings.push(...(await importWarnings(fleet)));
  const chosen = name === undefined ? all : [findPool(all, name)];
  for (const { name: pool, cluster, problem } of chosen.filter(({ problem }) => problem)) {
    const message = `${pool} in cluster ${cluster} is malformed: ${problem}`;
    if (name !== undefined) throw new Failure("Refused", message);
    notes.warnings.push(message);
  }
  const shown = chosen.filter(({ problem }) => !problem);
  const states = await readSpaces(fleet.ledger, shown);
  const stateOf = ({ space }: PoolView): SpaceState => states.get(space) as SpaceState;
  const forecast = forecaster(await readChanges(fleet.ledger), fleet.ledger.now(), await fleet.ledger.spaces());
  const rowOf = (view: PoolView, members: Pool[], names: PoolRow["names"]): PoolRow => {
    const counts = countsOf(view, stateOf(view));
    return {
      ...{ names, counts, forecast: forecast(view, counts.free) },
      asOf: members.flatMap(({ asOf }) => asOf ?? []).sort()[0],
      quota: bySubnet ? undefined : quotaOf(members[0] as Pool, stateOf(view)),
    };
  };
  const rows = bySubnet
    ? subnetsOf(shown).map((subnet) => rowOf(subnet, subnet.pools, namesOfSubnet(subnet)))
    : shown.map((pool) => rowOf(pool, [pool], { cluster: pool.cluster, pool: pool.name, space: pool.space }));
  const one = name === undefined ? undefined : shown[0];
  return {
    result: { rows, map: one && { addresses: one.addresses, segments: segmentsOf(one, stateOf(one)) } },
    ...notes,
  };
}

/** A cluster that cannot be reached is an error, and is shown with the pools that its last sweeps reported. */
async function allPools({ served, ledger }: Fleet, notes: Notes): Promise<Pool[]> {
  return (await poolsByCluster(served, ledger, notes)).flatMap(({ cluster, pools: its, error }) => {
    if (!error) return its;
    if (served.length === 1 && (its.length === 0 || error instanceof InputError)) throw error;
    notes.errors.push(`cluster ${cluster}: ${withNextStep(error)}`);
    if (its[0]?.asOf) notes.warnings.push(`its pools are shown as a sweep saw them ${age(its[0].asOf)} ago`);
    return its;
  });
}

function findPool(all: Pool[], text: string): Pool {
  const wanted = text.toLowerCase();
  const found = all.filter(
    ({ name }) =>
      `/${name}`.toLowerCase().endsWith(`/${wanted}`) || name.toLowerCase().replace(/\/.*\//, "/") === wanted,
  );
  if (found.length > 1)
    throw new InputError(
      `${quote(text)} could be ${found.map(({ name, cluster }) => `${name} (--cluster ${cluster})`).join(" or ")}`,
    );
  if (!found[0])
    throw new Failure(
      "NotFound",
      `there is no pool ${quote(text)}${suggestion(
        text,
        all.map(({ name }) => (text.includes("/") ? name : name.replace(/^.*\/(?=\D)/, ""))),
      )}`,
    );
  return found[0];
}

function quotaOf(pool: Pool, { allocations }: SpaceState): PoolRow["quota"] {
  const { namespaceQuota: limit, cluster, space, name, blockLength, addresses } = pool;
  if (limit === undefined) return undefined;
  const unit = blockLength === undefined ? 1n : blockSize(addresses.ranges[0]?.first ?? 0n, blockLength);
  const namespaces = [...heldByNamespace(allocations, cluster, space, name)]
    .map(([namespace, held]) => ({ namespace, used: (held + unit - 1n) / unit }))
    .sort((a, b) => compare(b.used, a.used) || compare(a.namespace, b.namespace));
  return { limit, namespaces };
}

function namesOfSubnet({ space, name, pools: members }: Subnet): PoolRow["names"] {
  return { space, subnet: name, pools: members.map((pool) => `${pool.cluster}/${pool.name}`) };
}

function segmentsOf(pool: Pool, { allocations, withheld, cooling }: SpaceState): Segment[] {
  const held = allocationsWithin(pool, allocations).map(({ owner, allocation: { range, state, note } }) => ({
    range: parseRange(range),
    state,
    holder: state === "reserved" ? (note ?? "") : describeOwner(owner),
  }));
  const unheld = pool.addresses.subtract(IpSet.of(held.map(({ range }) => range)));
  const unused = unheld.subtract(withheld);
  const of = (set: IpSet, state: Segment["state"]): Segment[] =>
    set.ranges.map((range) => ({ range, state, holder: "" }));
  return [
    ...held,
    ...of(unheld.intersect(withheld), "withheld"),
    ...of(unused.intersect(cooling), "cooling"),
    ...of(unused.subtract(cooling), "free"),
  ].sort((a, b) => compare(a.range.first, b.range.first));
}
