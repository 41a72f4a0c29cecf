import type { Command } from "commander";
import { refOfOwner, repairRef } from "../../shared/allocation/index.ts";
import { sourceOf } from "../../shared/allocation/withheld.ts";
import { InputError } from "../../shared/base/errors.ts";
import { printable } from "../../shared/base/text.ts";
import { forEachInParallel } from "../../shared/controller/index.ts";
import { inspect } from "../../shared/fleet/register.ts";
import { contains, formatRange, overlaps, parseRange, type Range } from "../../shared/ip/index.ts";
import type { Allocation } from "../../shared/ledger/index.ts";
import {
  describeOwner,
  isKept,
  OWNERS_AT_ONCE,
  type OwnedAllocation,
  type Owner,
  outerSpaceOf,
} from "../../shared/ledger/index.ts";
import { knownSpace, typedRange, typedReason, typedSource } from "../arguments.ts";
import { type Consent, confirm, withConsent } from "../consent.ts";
import { coolDownsIn, endCoolDowns } from "../cool-downs.ts";
import { dryRunOf } from "../dry-run.ts";
import { type Fleet, type FleetOptions, fleetCommand, openFleet } from "../fleet.ts";
import { type OutputOptions, outputOption, print, printWarning } from "../output.ts";
import { requireOwnLedger } from "../own-ledger.ts";
import { releaseSource } from "../reserve/source.ts";

interface Options extends FleetOptions, OutputOptions, Consent {
  space?: string;
  reason?: string;
  retired?: boolean;
  source?: string;
}

export function release(root: Command): void {
  const examples = [
    'release 10.0.0.7 --reason "checked in vCenter: the VM is gone"',
    'release 10.0.0.200-10.0.0.250 --reason "DHCP is off" --dry-run',
    'release --source git --reason "the list is in NetBox now"',
  ];
  withConsent(fleetCommand(root, "release", "free quarantined addresses or reservations, or end a cool-down", examples))
    .argument("[range]", "an address or range as it is held, or a range with all that lies in it")
    .option("--reason <text>", "why; it goes into the history (required)")
    .option("--space <name>", "the address space, if several have it")
    .option("--source <name>", "in place of a range: every reservation of this source")
    .option("--retired", "its cluster is gone for good, and no longer in the config")
    .addOption(outputOption())
    .action(async (text: string | undefined, options: Options) => {
      if ((text === undefined) === (options.source === undefined))
        throw new InputError("give either a range or --source");
      if (text === undefined)
        return releaseSource(
          typedSource(options.source ?? ""),
          typedReason(options.reason),
          await openFleet(options),
          options,
        );
      const [range, reason] = [typedRange(text), typedReason(options.reason)];
      const fleet = await openFleet(options);
      const space = options.space && (await knownSpace(fleet, options.space));
      const allocations = await allocationsMeant(fleet, range, space, options);
      await requireOwnLedger(fleet, [...new Set(allocations.map(({ allocation }) => allocation.space))]);

      // The fence: the owners are read before their objects, so one that comes back meanwhile fails the commit.
      const owners = new Map<string, Promise<Owner>>();
      const ownerOf = ({ owner, function: functionName }: OwnedAllocation): Promise<Owner> => {
        const key = JSON.stringify(owner);
        const read = owners.get(key) ?? fleet.ledger.owner(owner, functionName);
        owners.set(key, read);
        return read;
      };
      await Promise.all(allocations.map(ownerOf));
      const obstacles = await Promise.all(allocations.map((each) => obstacleTo(each, fleet, options)));
      const releasable = withoutKeptUnderQuarantine(allocations.filter((_, i) => !obstacles[i]));
      if (releasable.length === 0) {
        const coolDowns = await coolDownsIn(fleet.ledger, [range], space);
        if (coolDowns.length > 0) return endCoolDowns(coolDowns, fleet, options);
        throw new Error(obstacles.join("\n") || (await whyNothing(fleet, range, space, options)));
      }
      for (const obstacle of obstacles) if (obstacle) printWarning(obstacle);
      const what = releasable
        .map(
          ({ owner, allocation }) =>
            `${allocation.range} of ${describeOwner(owner)} (${allocation.note ?? allocation.state})`,
        )
        .join(" and ");
      await confirm(`Release ${what}? Make sure that nothing uses it.`, options);
      await forEachInParallel(options.dryRun ? [] : releasable, OWNERS_AT_ONCE, async (each) => {
        const { space: its, tenure: id } = each.allocation;
        await (await ownerOf(each)).change(its, (draft) => {
          const allocation = draft.allocations.find((held) => held.tenure === id && held.space === its);
          if (allocation) draft.release(allocation, `released by an operator: ${reason}`);
        });
      });
      const rows = releasable.map(({ allocation, ...rest }) => ({ ...rest, holding: allocation }));
      print(options, rows, () => printable(`${options.dryRun ? "Would release" : "Released"} ${what}.`));
    });
}

/** What is held as exactly this range or, if nothing is, all that lies inside it. They are of one space. */
async function allocationsMeant(
  fleet: Fleet,
  range: Range,
  space: string | undefined,
  options: Options,
): Promise<OwnedAllocation[]> {
  const { ledger, config } = fleet;
  const around = selected(await ledger.allocationsAt(range, space), options);
  let found = around.filter(({ allocation }) => allocation.range === formatRange(range));
  if (found.length === 0) found = selected(await allocationsInside(fleet, range, space), options);
  // A move leaves the originals of its reservations behind, in a space that the config may no longer have.
  const configured = config.clusters.flatMap((cluster) => [cluster.space, ...cluster.allowedSpaces]);
  const current = found.filter(
    ({ allocation }) => allocation.state !== "reserved" || configured.includes(outerSpaceOf(allocation.space)),
  );
  const meant = current.length > 0 ? current : found;
  const spaces = new Set(meant.map(({ allocation }) => allocation.space));
  if (spaces.size > 1) throw new InputError(`say which space with --space: ${[...spaces].join(", ")}`);
  return meant;
}

function selected(allocations: OwnedAllocation[], { cluster }: Options): OwnedAllocation[] {
  return allocations.filter(({ owner }) => [cluster ?? owner.cluster, ""].includes(owner.cluster));
}

async function whyNothing(
  { ledger }: Fleet,
  range: Range,
  space: string | undefined,
  options: Options,
): Promise<string> {
  const [around] = selected(await ledger.allocationsAt(range, space), options);
  const text = formatRange(range);
  if (!around) return `nobody ${options.cluster ? `in cluster ${options.cluster} ` : ""}holds ${text}`;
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
    ({ taken, fromSources, blocks }) =>
      taken.overlaps(range) ||
      fromSources.overlaps(range) ||
      blocks.some((block) => overlaps(parseRange(block.range), range)),
  );
  const allocations = (await Promise.all(spaces.map(({ name }) => ledger.allocationsIn(name)))).flat();
  return allocations.filter(({ allocation }) => contains(range, parseRange(allocation.range)));
}

/** The ledger may be behind, so the cluster is asked whether the owner still exists. */
async function obstacleTo(
  { owner, allocation, function: functionName }: OwnedAllocation,
  fleet: Fleet,
  options: Options,
): Promise<string | undefined> {
  if (allocation.state === "reserved") return allocation.source && belongsToSource(allocation);
  const worker = fleet.served
    .find(({ cluster }) => cluster.name === owner.cluster)
    ?.workers.find(({ parts }) => parts.definition.name === functionName);
  if (!worker) {
    const configured = fleet.config.clusters.find(({ name }) => name === owner.cluster);
    if (configured ? configured.switchedOff.includes(functionName) : options.retired) return undefined;
    return `cannot ask cluster ${owner.cluster} whether ${describeOwner(owner)} lives: ${configured ? `enable ${functionName} for it` : "if it is gone for good, add --retired"}`;
  }
  const context = dryRunOf(worker).context();
  const [mismatch] = (await inspect(context)).mismatches;
  if (mismatch) return `cluster ${owner.cluster} cannot vouch for it: ${mismatch.cause}`;
  await repairRef(worker.parts.definition, refOfOwner(owner), context);
  const isStillRead = sourceOf(worker.parts.definition, refOfOwner(owner), context) !== undefined;
  const lives = (await context.owner(refOfOwner(owner))).allocations.some(
    ({ range, state }) => range === allocation.range && (state === "held" || (state === "withheld" && isStillRead)),
  );
  return lives
    ? `${allocation.range} is held by ${describeOwner(owner)}, which exists: delete that, and the address is released`
    : undefined;
}
