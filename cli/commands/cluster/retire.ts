import type { Command } from "commander";
import { InputError, messageOf } from "../../../shared/base/errors.ts";
import { listSome } from "../../../shared/base/text.ts";
import { type ClusterRecord, gatesOf, tenuresOf } from "../../../shared/ledger/index.ts";
import { snapshotLister } from "../../../shared/runtime/audit.ts";
import { comparisonsOf } from "../../../shared/runtime/behind.ts";
import { refKey } from "../../../shared/runtime/index.ts";
import { ownersOfCluster, retireCluster, retiringRecord } from "../../../shared/runtime/reshape.ts";
import { typedReason } from "../../arguments.ts";
import { type Consent, confirm, withConsent } from "../../consent.ts";
import { type Fleet, type FleetOptions, fleetCommand, openFleetForRecords, patientContext } from "../../fleet.ts";
import { counted, type OutputOptions, outputOption, print, printWarning, table, withProgress } from "../../output.ts";
import { requireOwnLedger } from "../../own-ledger.ts";

type Options = FleetOptions & OutputOptions & Consent & { reason?: string };

/** Two of the slowest sweep's periods. */
const RECENTLY_MS = 10 * 60_000;

export function retire(parent: Command): void {
  const examples = ['cluster retire lab --reason "deleted with its VMs" --dry-run'];
  withConsent(fleetCommand(parent, "retire", "free every address of a cluster that is gone for good", examples))
    .argument("<name>", "the cluster")
    .option("--reason <text>", "why; it goes into the history (required)")
    .addOption(outputOption())
    .action(async (name: string, options: Options) => {
      const reason = typedReason(options.reason);
      const fleet = await openFleetForRecords(options);
      const { ledger } = fleet;
      await requireOwnLedger(fleet);
      const record = retiringRecord(await ledger.clusters(), name);
      if (!record) {
        print(options, { cluster: name, released: [] }, () => `Cluster ${name} is retired already.`);
        return;
      }
      if (!record.change) await requireUnused(fleet, record);
      const released = tenuresOf(await ownersOfCluster(ledger, record)).map(({ owner, holding }) => ({
        space: holding.space,
        address: holding.range,
        object: refKey(owner),
        state: holding.state,
      }));
      if (released.length > 0 && options.output !== "json")
        console.log(`${table(["SPACE", "ADDRESS", "OBJECT", "STATE"], released.map(Object.values))}\n`);
      const addresses = counted(released.length, "address", "addresses");
      await confirm(
        `Retire cluster ${name}, and free its ${addresses}? Make sure that its machines are gone.`,
        options,
      );
      if (!options.dryRun) {
        await withProgress("Retiring", async () => {
          await compareNeighbours(fleet, record);
          await retireCluster(ledger, name, reason);
        });
      }
      print(options, { cluster: name, released }, () =>
        options.dryRun
          ? `Would retire cluster ${name}, and free ${addresses}.`
          : `Retired cluster ${name}, and freed ${addresses}.`,
      );
    });
}

/** A cluster that the config still names must show that it has no address left. Any other cannot be asked. */
async function requireUnused({ config, sites, ledger }: Fleet, { name, uid }: ClusterRecord): Promise<void> {
  if (!config.clusters.some((cluster) => cluster.name === name)) {
    const ago = ledger.clock.now() - (await comparisonsOf({ ledger }, uid)).mark;
    if (ago < RECENTLY_MS)
      printWarning(`cluster ${name} still answered ${counted(Math.ceil(ago / 60_000), "minute")} ago`);
    return;
  }
  const advice = "If it is gone for good, take it out of the config first";
  const site = sites.find(({ cluster }) => cluster.name === name);
  if (!site) throw new InputError(`--cluster names another cluster than ${name}`);
  const list = snapshotLister(site);
  const carriers = await Promise.all(
    site.workers.map((worker) => worker.parts.definition.inventory?.(patientContext(worker), list) ?? []),
  ).catch((error: unknown) => {
    throw new Error(`cannot ask cluster ${name} whether it still has addresses: ${messageOf(error)}. ${advice}`);
  });
  const living = carriers.flat().map(({ ref }) => refKey(ref));
  if (living.length > 0) throw new Error(`cluster ${name} still has addresses, on ${listSome(living)}. ${advice}`);
}

/** `clusterctl move` may just have taken objects to a neighbour, whose addresses only the retiring cluster protects. */
async function compareNeighbours({ sites }: Fleet, record: ClusterRecord): Promise<void> {
  const gates = gatesOf(record);
  for (const { cluster, workers } of sites.filter((site) => site.cluster.name !== record.name)) {
    try {
      for (const { parts, preflight } of workers) {
        if (!gatesOf(cluster, parts.definition.name).some((gate) => gates.includes(gate))) continue;
        preflight.compareNextTime();
        await preflight.pass();
      }
    } catch (error) {
      printWarning(`cannot see whether cluster ${cluster.name} has taken over any of them: ${messageOf(error)}`);
    }
  }
}
