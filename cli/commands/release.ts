import type { Command } from "commander";
import { InputError } from "../../shared/base/errors.ts";
import { printable } from "../../shared/base/text.ts";
import { contains, formatRange, overlaps, parseRange, type Range } from "../../shared/ip/index.ts";
import { describeOwner, type Owner, outerSpaceOf, type Tenure } from "../../shared/ledger/index.ts";
import { forEachInParallel, OWNERS_AT_ONCE, refOfOwner } from "../../shared/runtime/index.ts";
import { inspect } from "../../shared/runtime/register.ts";
import { knownSpace, typedRange, typedReason } from "../arguments.ts";
import { type Consent, confirm, withConsent } from "../consent.ts";
import { type Fleet, type FleetOptions, fleetCommand, openFleet } from "../fleet.ts";
import { type OutputOptions, outputOption, print, printWarning } from "../output.ts";
import { requireOwnLedger } from "../own-ledger.ts";
import { rehearsalOf } from "../rehearsal.ts";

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
      const tenures = await tenuresMeant(fleet, range, options);
      await requireOwnLedger(fleet, [...new Set(tenures.map(({ holding }) => holding.space))]);

      // The fence: the owners are read before their objects, so one that comes back meanwhile fails the commit.
      const owners = new Map<string, Promise<Owner>>();
      const ownerOf = ({ owner, function: functionName }: Tenure): Promise<Owner> => {
        const key = JSON.stringify(owner);
        const read = owners.get(key) ?? fleet.ledger.owner(owner, functionName);
        owners.set(key, read);
        return read;
      };
      await Promise.all(tenures.map(ownerOf));
      const obstacles = await Promise.all(tenures.map((tenure) => obstacleTo(tenure, fleet, options)));
      const releasable = tenures.filter((_, i) => !obstacles[i]);
      if (releasable.length === 0) throw new Error(obstacles.join("\n"));
      for (const obstacle of obstacles) if (obstacle) printWarning(obstacle);
      const what = releasable
        .map(({ owner, holding }) => `${holding.range} of ${describeOwner(owner)} (${holding.note ?? holding.state})`)
        .join(" and ");
      await confirm(`Release ${what}? Make sure that nothing uses it.`, options);
      await forEachInParallel(options.dryRun ? [] : releasable, OWNERS_AT_ONCE, async (tenure) => {
        const { space, tenure: id } = tenure.holding;
        await (await ownerOf(tenure)).change(space, (draft) => {
          const holding = draft.holdings.find((each) => each.tenure === id && each.space === space);
          if (holding) draft.release(holding, `released by an operator: ${reason}`);
        });
      });
      print(options, releasable, () => printable(`${options.dryRun ? "Would release" : "Released"} ${what}.`));
    });
}

/** What is held as exactly this range or, if nothing is, all that lies inside it. They are of one space. */
async function tenuresMeant(fleet: Fleet, range: Range, options: Options): Promise<Tenure[]> {
  const { ledger, config } = fleet;
  const text = formatRange(range);
  const space = options.space && (await knownSpace(fleet, options.space));
  const isSelected = ({ owner }: Tenure): boolean => [options.cluster ?? owner.cluster, ""].includes(owner.cluster);
  const around = (await ledger.holdersOf(range, space)).filter(isSelected);
  let found = around.filter(({ holding }) => holding.range === text);
  if (found.length === 0) found = (await tenuresInside(fleet, range, space)).filter(isSelected);
  if (found.length === 0) {
    throw new Error(
      around[0]
        ? `${text} is held only as a part of ${around[0].holding.range}: release all of that, and reserve again what should stay`
        : `nobody ${options.cluster ? `in cluster ${options.cluster} ` : ""}holds ${text}`,
    );
  }
  // A move leaves the originals of its reservations behind, in a space that the config may no longer have.
  const configured = config.clusters.flatMap((cluster) => [cluster.space, ...cluster.allowedSpaces]);
  const current = found.filter(
    ({ holding }) => holding.state !== "reserved" || configured.includes(outerSpaceOf(holding.space)),
  );
  const meant = current.length > 0 ? current : found;
  const spaces = new Set(meant.map(({ holding }) => holding.space));
  if (spaces.size > 1) throw new InputError(`say which space with --space: ${[...spaces].join(", ")}`);
  return meant;
}

async function tenuresInside({ ledger }: Fleet, range: Range, only: string | undefined): Promise<Tenure[]> {
  const spaces = (only ? [await ledger.space(only)] : await ledger.spaces()).filter(
    ({ taken, blocks }) => taken.overlaps(range) || blocks.some((block) => overlaps(parseRange(block.range), range)),
  );
  const tenures = (await Promise.all(spaces.map(({ name }) => ledger.tenuresIn(name)))).flat();
  return tenures.filter(({ holding }) => contains(range, parseRange(holding.range)));
}

/** The ledger may be behind, so the cluster is asked whether the holder lives. */
async function obstacleTo(
  { owner, holding, function: functionName }: Tenure,
  fleet: Fleet,
  options: Options,
): Promise<string | undefined> {
  if (holding.state === "reserved") return undefined;
  const worker = fleet.sites
    .find(({ cluster }) => cluster.name === owner.cluster)
    ?.workers.find(({ parts }) => parts.definition.name === functionName);
  if (!worker) {
    const isConfigured = fleet.config.clusters.some(({ name }) => name === owner.cluster);
    if (options.retired && !isConfigured) return undefined;
    return `cannot ask cluster ${owner.cluster} whether ${describeOwner(owner)} lives: ${isConfigured ? `enable ${functionName} for it` : "if it is gone for good, add --retired"}`;
  }
  const context = rehearsalOf(worker).context();
  const [mismatch] = (await inspect(context)).mismatches;
  if (mismatch) return `cluster ${owner.cluster} cannot vouch for it: ${mismatch.cause}`;
  await worker.parts.definition.record?.(refOfOwner(owner), context);
  const lives = (await context.owner(refOfOwner(owner))).holdings.some(
    ({ range, state }) => range === holding.range && state === "held",
  );
  return lives
    ? `${holding.range} is held by ${describeOwner(owner)}, which exists: delete that, and the address is released`
    : undefined;
}
