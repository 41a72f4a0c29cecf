import type { Command } from "commander";
import { refOfOwner, repairRef } from "../../shared/allocation/index.ts";
import { sourceOf } from "../../shared/allocation/withheld.ts";
import { InputError } from "../../shared/base/errors.ts";
import { printable } from "../../shared/base/text.ts";
import { forEachInParallel } from "../../shared/controller/index.ts";
import { OWNERS_AT_ONCE } from "../../shared/fleet/copy.ts";
import { inspect } from "../../shared/fleet/register.ts";
import { contains, formatRange, overlaps, parseRange, type Range } from "../../shared/ip/index.ts";
import { describeOwner, type OwnedAllocation, type Owner, outerSpaceOf } from "../../shared/ledger/index.ts";
import { knownSpace, typedRange, typedReason } from "../arguments.ts";
import { type Consent, confirm, withConsent } from "../consent.ts";
import { dryRunOf } from "../dry-run.ts";
import { type Fleet, type FleetOptions, fleetCommand, openFleet } from "../fleet.ts";
import { type OutputOptions, outputOption, print, printWarning } from "../output.ts";
import { requireOwnLedger } from "../own-ledger.ts";

interface Options extends FleetOptions, OutputOptions, Consent {
  space?: string;
  reason?: string;
  retired?: boolean;
}

export function release(root: Command): void {
  const examples = [
    'release 10.0.0.7 --reason "checked in vCenter: the VM is gone"',
    'release 10.0.0.200-10.0.0.250 --reason "DHCP is off" --dry-run',
  ];
  withConsent(fleetCommand(root, "release", "free quarantined addresses or reservations", examples))
    .argument("<range>", "an address or range as it is held, or a range with all that lies in it")
    .option("--reason <text>", "why; it goes into the history (required)")
    .option("--space <name>", "the address space, if several have it")
    .option("--retired", "its cluster is gone for good, and no longer in the config")
    .addOption(outputOption())
    .action(async (text: string, options: Options) => {
      const [range, reason] = [typedRange(text), typedReason(options.reason)];
      const fleet = await openFleet(options);
      const allocations = await allocationsMeant(fleet, range, options);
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
      const releasable = allocations.filter((_, i) => !obstacles[i]);
      if (releasable.length === 0) throw new Error(obstacles.join("\n"));
      for (const obstacle of obstacles) if (obstacle) printWarning(obstacle);
      const what = releasable
        .map(
          ({ owner, allocation }) =>
            `${allocation.range} of ${describeOwner(owner)} (${allocation.note ?? allocation.state})`,
        )
        .join(" and ");
      await confirm(`Release ${what}? Make sure that nothing uses it.`, options);
      await forEachInParallel(options.dryRun ? [] : releasable, OWNERS_AT_ONCE, async (each) => {
        const { space, tenure: id } = each.allocation;
        await (await ownerOf(each)).change(space, (draft) => {
          const allocation = draft.allocations.find((held) => held.tenure === id && held.space === space);
          if (allocation) draft.release(allocation, `released by an operator: ${reason}`);
        });
      });
      const rows = releasable.map(({ allocation, ...rest }) => ({ ...rest, holding: allocation }));
      print(options, rows, () => printable(`${options.dryRun ? "Would release" : "Released"} ${what}.`));
    });
}

/** What is held as exactly this range or, if nothing is, all that lies inside it. They are of one space. */
async function allocationsMeant(fleet: Fleet, range: Range, options: Options): Promise<OwnedAllocation[]> {
  const { ledger, config } = fleet;
  const text = formatRange(range);
  const space = options.space && (await knownSpace(fleet, options.space));
  const isSelected = ({ owner }: OwnedAllocation): boolean =>
    [options.cluster ?? owner.cluster, ""].includes(owner.cluster);
  const around = (await ledger.allocationsAt(range, space)).filter(isSelected);
  let found = around.filter(({ allocation }) => allocation.range === text);
  if (found.length === 0) found = (await allocationsInside(fleet, range, space)).filter(isSelected);
  if (found.length === 0) {
    throw new Error(
      around[0]
        ? `${text} is held only as a part of ${around[0].allocation.range}: release all of that, and reserve again what should stay`
        : `nobody ${options.cluster ? `in cluster ${options.cluster} ` : ""}holds ${text}`,
    );
  }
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

async function allocationsInside(
  { ledger }: Fleet,
  range: Range,
  only: string | undefined,
): Promise<OwnedAllocation[]> {
  const spaces = (only ? [await ledger.space(only)] : await ledger.spaces()).filter(
    ({ taken, blocks }) => taken.overlaps(range) || blocks.some((block) => overlaps(parseRange(block.range), range)),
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
  if (allocation.state === "reserved") return undefined;
  const worker = fleet.served
    .find(({ cluster }) => cluster.name === owner.cluster)
    ?.workers.find(({ parts }) => parts.definition.name === functionName);
  if (!worker) {
    const isConfigured = fleet.config.clusters.some(({ name }) => name === owner.cluster);
    if (options.retired && !isConfigured) return undefined;
    return `cannot ask cluster ${owner.cluster} whether ${describeOwner(owner)} lives: ${isConfigured ? `enable ${functionName} for it` : "if it is gone for good, add --retired"}`;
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
