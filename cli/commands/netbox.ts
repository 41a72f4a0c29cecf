import type { Command } from "commander";
import { stringify } from "yaml";
import { InputError, within } from "../../shared/base/errors.ts";
import { suggestion } from "../../shared/base/schema.ts";
import { netBoxesOf } from "../../shared/host/assemble.ts";
import type { Address } from "../../shared/ip/index.ts";
import {
  blockAround,
  contains,
  formatAddress,
  formatCidr,
  formatRange,
  parseHost,
  single,
} from "../../shared/ip/index.ts";
import { NETBOX } from "../../shared/ledger/index.ts";
import { NetBox } from "../../shared/netbox/client.ts";
import type { NetBoxConfig } from "../../shared/netbox/config.ts";
import type { MirrorPlan } from "../../shared/netbox/mirror.ts";
import { describeSync, syncAndReport } from "../../shared/netbox/report.ts";
import type { NetBoxRow } from "../../shared/netbox/rows.ts";
import { isPoolSource, readSubnets } from "../../shared/netbox/rows.ts";
import type { Consent } from "../consent.ts";
import { agrees, withConsent } from "../consent.ts";
import type { FleetOptions, Selection } from "../fleet.ts";
import { fleetCommand, openFleet, select, withNextStep, withRealLedger } from "../fleet.ts";
import type { OutputOptions } from "../output.ts";
import { outputOption, printError, printText, printWarning } from "../output.ts";
import { requireOwnLedger } from "../own-ledger.ts";
import type { ShownChange, ShownSync } from "../reserve/source.ts";
import { changesOf, printSyncs } from "../reserve/source.ts";

interface Options extends FleetOptions, OutputOptions, Consent {
  space?: string;
}

export function netbox(root: Command): void {
  const parent = root
    .command("netbox")
    .description("keep clear of NetBox's addresses, and show ours there")
    .addHelpText("after", "\nExamples:\n  ipledger netbox sync --dry-run\n  ipledger netbox pools --gateway 10.0.0.1");
  const examples = ["netbox sync --dry-run", "netbox sync --space dc1"];
  withConsent(
    fleetCommand(parent, "sync", "reserve what NetBox has and, with mirror, write our addresses there", examples),
  )
    .option("--space <name>", "only this address space")
    .addOption(outputOption())
    .action(sync);
  fleetCommand(parent, "pools", "print a pool manifest for each prefix or range that has the pool tag", [
    "netbox pools --gateway 10.0.0.1 > pools.yaml",
  ])
    .option("--space <name>", "only this address space")
    .option("--gateway <address...>", "the gateway of each subnet, which NetBox does not know")
    .action(printPools);
}

function entriesOf({ config, clusters }: Selection, space: string | undefined): NetBoxConfig[] {
  const entries = netBoxesOf(config, clusters).filter((entry) => entry.space === (space ?? entry.space));
  if (entries.length > 0) return entries;
  const known = config.netbox.map((entry) => entry.space);
  if (known.length === 0) throw new InputError('the config has no "netbox": pass --config, or add that key to it');
  throw new InputError(`no NetBox is configured for that space or cluster${suggestion(space ?? "", known)}`);
}

/** A space that fails does not keep the others from their sync. */
async function sync(options: Options): Promise<void> {
  const preview = await openFleet(options, "or-empty");
  const entries = entriesOf(preview, options.space);
  const epoch = await requireOwnLedger(
    preview,
    entries.map(({ space }) => space),
  );
  const { dryRun } = options;
  const { ledger } = dryRun ? preview : await withRealLedger(preview, options);
  const syncs: ShownSync[] = [];
  for (const entry of entries) {
    const { space, mirror } = entry;
    try {
      const done = await syncAndReport(entry, ledger, {
        epoch,
        dryRun,
        confirm: (question) => agrees(question, options),
      });
      if (mirror && !done.mirror)
        printWarning(`nothing is mirrored for space ${space} until it is open: see "ipledger status"`);
      const changes = [...changesOf(done.plan), ...(done.mirror ? mirroredChanges(done.mirror) : [])];
      syncs.push({ space, source: NETBOX, summary: describeSync(done), changes, findings: done.findings });
    } catch (error) {
      printError(`space ${space}: ${withNextStep(error)}`);
      process.exitCode = 1;
    }
  }
  if (syncs.length > 0) printSyncs(syncs, options);
}

function mirroredChanges({ created, changed, deleted }: MirrorPlan): ShownChange[] {
  return Object.entries({ deleted, changed: changed.map(({ to }) => to), created }).flatMap(([change, rows]) =>
    rows.map(({ range, description }) => ({
      change: `${change} in NetBox`,
      range: formatRange(range),
      reason: description,
    })),
  );
}

async function printPools(options: Options & { gateway?: string[] }): Promise<void> {
  const gateways = (options.gateway ?? []).map((text) => within("--gateway", () => parseHost(text)));
  const manifests: string[] = [];
  for (const entry of entriesOf(await select(options), options.space)) {
    const rows = (await readSubnets(await NetBox.connect(entry))).filter((row) => isPoolSource(row, entry));
    if (rows.length === 0) printWarning(`no prefix or range of space ${entry.space} has the tag ${entry.poolTag}`);
    manifests.push(...rows.map((row) => stringify(poolFor(row, gateways))));
  }
  printText(manifests.join("---\n"));
}

function poolFor({ kind, id, range, length }: NetBoxRow, gateways: readonly Address[]): object {
  const subnet = blockAround(range.first, length);
  const gateway = gateways.find((each) => contains(subnet, single(each)));
  if (gateway === undefined)
    throw new InputError(`NetBox ${kind} ${id} is in ${formatCidr(subnet)}: name that subnet's gateway with --gateway`);
  return {
    apiVersion: "ipam.cluster.x-k8s.io/v1alpha2",
    kind: "GlobalInClusterIPPool",
    metadata: { name: `netbox-${kind}-${id}` },
    spec: { addresses: [formatRange(range)], prefix: length, gateway: formatAddress(gateway) },
  };
}
