/** Reserves the lowest free block, for a new cluster or network. */

import { subnetOf } from "../../shared/allocation/index.ts";
import { Failure, InputError } from "../../shared/base/errors.ts";
import { listSome } from "../../shared/base/text.ts";
import { withRestarts } from "../../shared/controller/restart.ts";
import type { Range } from "../../shared/ip/index.ts";
import { bitsOf, blockCovering, contains, edgesOf, formatRange, IpSet, parseRange } from "../../shared/ip/index.ts";
import type { ClusterShape } from "../../shared/ledger/index.ts";
import {
  addressesOf,
  Fenced,
  type Ledger,
  obstaclesTo,
  outerSpaceOf,
  reservationKey,
  type Space,
} from "../../shared/ledger/index.ts";
import { NetBox } from "../../shared/netbox/client.ts";
import { readSubnets } from "../../shared/netbox/rows.ts";
import { type Fleet, fleetOver } from "../context.ts";
import { planByTrial } from "../dry-run.ts";
import { knownSpace } from "../input.ts";
import { type Notes, noNotes, type Outcome, type Plan, withNextStep } from "../operation.ts";
import { requireOwnLedger } from "../own-ledger.ts";
import { age } from "../text.ts";
import { type Pool, poolsByCluster, reportedPools } from "./pool-listing.ts";
import type { Reserved } from "./reserve.ts";

export interface ReserveNextInput {
  length: number;
  within: Range;
  reason: string;
  space?: string;
}

export async function planReserveNext(fleet: Fleet, input: ReserveNextInput): Promise<Plan<Reserved>> {
  const [{ length, within: outer, reason: note }, notes] = [input, noNotes()];
  if (length > bitsOf(outer.first) || !IpSet.of([outer]).lowestBlock(length, IpSet.empty))
    throw new InputError(`no /${length} fits into ${formatRange(outer)}`);
  const space = await knownSpace(fleet, input.space);
  const epoch = await requireOwnLedger(fleet, [space]);
  // Until the space is open, the ledger may not know all that is in use.
  await (await fleet.ledger.owner(reservationKey(space, ""), "")).change(space, (draft) => draft.requireOpen());
  const pools = await poolsIn(space, outer, fleet, notes);
  const isOneAddress = length === bitsOf(outer.first);
  const unusable = IpSet.of([
    ...pools.flatMap(({ addresses }) => addresses.ranges),
    // No host can have a subnet's own first or last address, or its gateway.
    ...pools.flatMap((pool) => (pool.subnetLength === undefined ? [] : edgesOf(subnetOf(pool)))),
    ...pools.flatMap(({ gateway }) => (gateway ? [parseRange(gateway)] : [])),
    ...(isOneAddress ? edgesOf(blockCovering(outer)) : []),
  ]).union(await subnetsInNetBox(space, outer, fleet));

  const take = async (ledger: Ledger): Promise<Outcome<Reserved>> => {
    const spaces = [await ledger.space(space), ...(await ledger.records.spacesUnder(space))];
    const used = spaces.reduce((all, each) => all.union(usedIn(each, outer, ledger.now())), unusable);
    const range = IpSet.of([outer]).lowestBlock(length, used);
    if (!range) {
      const hint = isOneAddress ? howToClaim(pools.filter(({ addresses }) => addresses.overlaps(outer))) : "";
      throw new Failure(
        "Refused",
        `every /${length} in ${formatRange(outer)} is in use or on offer in space ${space}${hint}`,
      );
    }
    const owner = await ledger.owner(reservationKey(space, formatRange(range)), "", { epoch });
    await owner.change(space, (draft) => {
      if (
        usedIn(draft.space, outer, ledger.now())
          .union(addressesOf(draft.obstacles("reservation")))
          .overlaps(range)
      )
        throw new Fenced(`${formatRange(range)} has just been taken`);
      draft.assign({ uid: "", pool: "", state: "reserved", note }, range);
    });
    return { result: { rows: [{ space, range: formatRange(range), reason: note }], added: 1 }, ...notes };
  };
  return planByTrial(fleet, (ledger) => withRestarts(ledger.clock, () => take(ledger)));
}

function howToClaim(pools: readonly Pool[]): string {
  const names = listSome([...new Set(pools.map(({ name }) => name))]);
  return (
    names &&
    `. To get an address of ${names}, create an IPAddressClaim on that pool, or pick a free one with "ipledger pools NAME" and run "ipledger reserve ADDRESS"`
  );
}

/** A prefix in which others nest, and that is around the whole search, only describes the network. */
function usedIn(space: Space, outer: Range, now: number): IpSet {
  const blocks = space.blocks.map(({ range }) => parseRange(range)).filter((block) => !contains(block, outer));
  return addressesOf(obstaclesTo({ kind: "any", space: space.name, now }, space.exclusions)).union(IpSet.of(blocks));
}

/** It covers every cluster of the space, whichever `--cluster` names, and also those that only the ledger knows. */
async function poolsIn(space: string, outer: Range, { config, ledger, served }: Fleet, notes: Notes): Promise<Pool[]> {
  const isInSpace = (cluster: ClusterShape): boolean =>
    [cluster.space, ...cluster.allowedSpaces].includes(outerSpaceOf(space));
  const everyone = fleetOver({ config, clusters: config.clusters.filter(isInSpace) }, ledger).served.map(
    (each) => served.find(({ cluster }) => cluster.name === each.cluster.name) ?? each,
  );
  const configured = new Set(config.clusters.map(({ name }) => name));
  const recorded = (await ledger.clusters()).clusters.filter((each) => !each.retired && isInSpace(each));
  const unconfigured = new Set(recorded.map(({ name }) => name).filter((name) => !configured.has(name)));
  const pools = reportedPools((await ledger.reports.sweeps()).filter(({ cluster }) => unconfigured.has(cluster)));
  for (const { cluster, pools: its, error } of await poolsByCluster(everyone, ledger, notes)) {
    if (error && !its[0]?.asOf)
      throw new Failure("Unreachable", `cannot know what cluster ${cluster} offers: ${withNextStep(error)}`);
    if (its[0]?.asOf)
      notes.warnings.push(
        `cluster ${cluster} does not answer, so its pools count as they were ${age(its[0].asOf)} ago`,
      );
    pools.push(...its);
  }
  return pools.filter(
    ({ space: its, nested, addresses }) =>
      outerSpaceOf(its) === outerSpaceOf(space) && !addresses.isEmpty && !(nested && addresses.covers(outer)),
  );
}

/** A sync reserves no subnet, since pools lie in those. But a new block must keep clear of them. */
async function subnetsInNetBox(space: string, outer: Range, { config }: Fleet): Promise<IpSet> {
  const entry = config.netbox.find((each) => each.space === space);
  if (!entry) return IpSet.empty;
  if (!IpSet.of(entry.prefixes).covers(outer))
    throw new InputError(`${formatRange(outer)} is not inside the prefixes that space ${space} reads from NetBox`);
  const subnets = await readSubnets(await NetBox.connect(entry));
  return IpSet.of(
    subnets.flatMap(({ range, status }) => (status === "container" || contains(range, outer) ? [] : [range])),
  );
}
