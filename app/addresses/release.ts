/**
 * Frees quarantined addresses and reservations, or ends cool-downs.
 *
 * Guarantees: an address is freed only if its cluster, asked during the plan, no longer has its owner. Each owner's
 * document is read before that question, and the commit is conditional on that read. So if the owner comes back between
 * the plan and its application, the commit fails and nothing is freed.
 */

import { refOfOwner, releaseTogether, repairRef } from "../../shared/allocation/index.ts";
import { sourceOf } from "../../shared/allocation/withheld.ts";
import { Failure } from "../../shared/base/errors.ts";
import { groupBy } from "../../shared/base/lists.ts";
import { listSome } from "../../shared/base/text.ts";
import { allWatchesOf, defaultsOf, forEachInParallel, watchesOf, watchOf } from "../../shared/controller/index.ts";
import { inspect } from "../../shared/fleet/register.ts";
import { contains, formatRange, overlaps, parseRange, type Range } from "../../shared/ip/index.ts";
import type { Allocation } from "../../shared/ledger/index.ts";
import {
  addressesOf,
  describeOwner,
  isKept,
  isWithheld,
  OWNERS_AT_ONCE,
  type OwnedAllocation,
  outerSpaceOf,
} from "../../shared/ledger/index.ts";
import type { Worker } from "../../shared/worker/worker.ts";
import type { Fleet } from "../context.ts";
import { dryRunOf } from "../dry-run.ts";
import { knownSpace, onlySpace } from "../input.ts";
import type { Plan } from "../operation.ts";
import { requireOwnLedger } from "../own-ledger.ts";
import { coolDownsIn, endCoolDowns, type RunningCoolDown } from "./cool-downs.ts";

export interface ReleaseInput {
  range: Range;
  reason: string;
  space?: string;
  cluster?: string;
  /** The owner's cluster is gone for good, so it cannot be asked. */
  retired?: boolean;
}

export type Released = { what: string } & ({ allocations: OwnedAllocation[] } | { coolDowns: RunningCoolDown[] });

export async function planRelease(fleet: Fleet, input: ReleaseInput): Promise<Plan<Released>> {
  const { range, reason } = input;
  const space = input.space && (await knownSpace(fleet, input.space));
  const meant = await allocationsMeant(fleet, range, space, input);
  await requireOwnLedger(fleet, [...new Set(meant.map(({ allocation }) => allocation.space))]);
  const byOwner = [...groupBy(meant, ({ owner }) => JSON.stringify(owner)).values()];
  const owners = await Promise.all(
    byOwner.map(async (own) => ({ own, owner: await fleet.ledger.owner(own[0].owner, own[0].function) })),
  );
  const obstacles = await Promise.all(meant.map((each) => obstacleTo(each, fleet, input)));
  const allocations = withoutKeptUnderQuarantine(meant.filter((_, i) => !obstacles[i]));
  if (allocations.length === 0) {
    const coolDowns = await coolDownsIn(fleet.ledger, [range], space);
    if (coolDowns.length > 0) return planEndOfCoolDowns(fleet, coolDowns);
    if (obstacles.length > 0) throw new Failure("Refused", obstacles.join("\n"));
    throw new Failure("NotFound", await whyNothing(fleet, range, space, input));
  }
  const describe = ({ owner, allocation }: OwnedAllocation): string =>
    `${allocation.range} of ${describeOwner(owner)} (${allocation.note ?? allocation.state})`;
  const [what, releasable] = [
    allocations.length > 2
      ? `${allocations.length} allocations: ${listSome(allocations.map(describe))}`
      : allocations.map(describe).join(" and "),
    new Set(allocations),
  ];
  return {
    result: { what, allocations },
    warnings: obstacles.flatMap((obstacle) => obstacle ?? []),
    question: `Release ${what}? Make sure that nothing uses it.`,
    apply: () =>
      forEachInParallel(owners, OWNERS_AT_ONCE, ({ own, owner }) => {
        const ids = own.flatMap((each) =>
          releasable.has(each) ? [`${each.allocation.tenure} ${each.allocation.space}`] : [],
        );
        const still = owner.allocations.filter(({ tenure, space: its }) => ids.includes(`${tenure} ${its}`));
        return releaseTogether(owner, still, `released by an operator: ${reason}`);
      }),
  };
}

async function planEndOfCoolDowns(fleet: Fleet, coolDowns: RunningCoolDown[]): Promise<Plan<Released>> {
  const { ledger } = fleet;
  const space = onlySpace(coolDowns.map((each) => each.space)) ?? "";
  await requireOwnLedger(fleet, [space]);
  const what = `the cool-down of ${listSome(coolDowns.map(({ range }) => range))} in space ${space}`;
  const apply = (): Promise<void> =>
    endCoolDowns(
      ledger,
      space,
      coolDowns.map(({ range }) => parseRange(range)),
    );
  return { result: { what, coolDowns }, question: `End ${what}? Any object may then get it.`, apply };
}

/** What is held as exactly this range or, if nothing is, all that lies inside it. They are of one space. */
async function allocationsMeant(
  fleet: Fleet,
  range: Range,
  space: string | undefined,
  input: ReleaseInput,
): Promise<OwnedAllocation[]> {
  const { ledger, config } = fleet;
  const around = selected(await ledger.allocationsAt(range, space), input);
  let found = around.filter(({ allocation }) => allocation.range === formatRange(range));
  if (found.length === 0) found = selected(await allocationsInside(fleet, range, space), input);
  // A move leaves the originals of its reservations behind, in a space that the config may no longer have.
  const configured = config.clusters.flatMap((cluster) => [cluster.space, ...cluster.allowedSpaces]);
  const current = found.filter(
    ({ allocation }) => allocation.state !== "reserved" || configured.includes(outerSpaceOf(allocation.space)),
  );
  const meant = current.length > 0 ? current : found;
  onlySpace(meant.map(({ allocation }) => allocation.space));
  return meant;
}

function selected(allocations: OwnedAllocation[], { cluster }: ReleaseInput): OwnedAllocation[] {
  return allocations.filter(({ owner }) => [cluster ?? owner.cluster, ""].includes(owner.cluster));
}

async function whyNothing(
  { ledger }: Fleet,
  range: Range,
  space: string | undefined,
  input: ReleaseInput,
): Promise<string> {
  const [around] = selected(await ledger.allocationsAt(range, space), input);
  const text = formatRange(range);
  if (!around) return `nobody ${input.cluster ? `in cluster ${input.cluster} ` : ""}holds ${text}`;
  if (around.allocation.source) return belongsToSource(around.allocation);
  return `${text} is held only as a part of ${around.allocation.range}: release all of that, and reserve again what should stay`;
}

function belongsToSource({ range, source }: Allocation): string {
  return `${range} is a row of source ${source}, whose next sync would bring it back: delete it there, and sync`;
}

/** Whoever ends the quarantine of a kept address wants its object to get it, and not the reservation to end. */
function withoutKeptUnderQuarantine(allocations: OwnedAllocation[]): OwnedAllocation[] {
  const quarantined = new Set(
    allocations.flatMap(({ allocation }) => (allocation.state === "quarantined" ? [allocation.range] : [])),
  );
  return allocations.filter(({ allocation }) => !(isKept(allocation) && quarantined.has(allocation.range)));
}

async function allocationsInside(
  { ledger }: Fleet,
  range: Range,
  only: string | undefined,
): Promise<OwnedAllocation[]> {
  const spaces = (only ? [await ledger.space(only)] : await ledger.spaces()).filter(
    ({ exclusions, blocks }) =>
      addressesOf(exclusions, "held", "source").overlaps(range) ||
      blocks.some((block) => overlaps(parseRange(block.range), range)),
  );
  const allocations = (await Promise.all(spaces.map(({ name }) => ledger.allocationsIn(name)))).flat();
  return allocations.filter(({ allocation }) => contains(range, parseRange(allocation.range)));
}

/** Whether a switch that is now off served this allocation. An owner of many addresses is still ours, whatever their pools. */
function isSwitchedOff({ parts: { definition }, watches }: Worker, ownerKind: string, pool: string): boolean {
  if (!definition.switches) return false;
  const kinds = watchOf(ownerKind, watches)?.owners?.hasMany ? [] : [ownerKind, pool.replace(/\/.*/, "")];
  const byDefault = watchesOf(definition, defaultsOf(definition));
  return kinds.some((kind) => watchOf(kind, allWatchesOf(definition)) && !watchOf(kind, [...watches, ...byDefault]));
}

/** The ledger may be behind, so the cluster is asked whether the owner still exists. */
async function obstacleTo(
  { owner, allocation, function: functionName }: OwnedAllocation,
  fleet: Fleet,
  input: ReleaseInput,
): Promise<string | undefined> {
  if (allocation.state === "reserved") return allocation.source && belongsToSource(allocation);
  const worker = fleet.served
    .find(({ cluster }) => cluster.name === owner.cluster)
    ?.workers.find(({ parts }) => parts.definition.name === functionName);
  if (!worker) {
    const configured = fleet.config.clusters.find(({ name }) => name === owner.cluster);
    if (configured ? configured.switchedOff.includes(functionName) : input.retired) return undefined;
    return `cannot ask cluster ${owner.cluster} whether ${describeOwner(owner)} lives: ${configured ? `enable ${functionName} for it` : "if it is gone for good, add --retired"}`;
  }
  if (isSwitchedOff(worker, owner.kind, allocation.pool)) return undefined;
  const context = dryRunOf(worker).context();
  const [mismatch] = (await inspect(context)).mismatches;
  if (mismatch) return `cluster ${owner.cluster} cannot vouch for it: ${mismatch.cause}`;
  await repairRef(worker.parts.definition, refOfOwner(owner), context);
  const isStillRead = sourceOf(worker.parts.definition, refOfOwner(owner), context) !== undefined;
  const lives = (await context.owner(refOfOwner(owner))).allocations.some(
    ({ range, state }) => range === allocation.range && (state === "held" || (state === "withheld" && isStillRead)),
  );
  if (!lives) return undefined;
  if (isWithheld(allocation))
    return `${allocation.range} is withheld, because ${describeOwner(owner)} shows it in use. It is free once that object no longer does`;
  return `${allocation.range} is held by ${describeOwner(owner)}, which exists: delete that, and the address is released`;
}
