import type { Command } from "commander";
import { inventory } from "../../../shared/allocation/index.ts";
import { InputError, messageOf } from "../../../shared/base/errors.ts";
import { listSome } from "../../../shared/base/text.ts";
import { refKey, snapshotOf } from "../../../shared/controller/index.ts";
import { comparisonsOf } from "../../../shared/fleet/behind.ts";
import { ownersOfCluster } from "../../../shared/fleet/change.ts";
import { retireCluster, retiringRecord } from "../../../shared/fleet/retire.ts";
import { allocationsOf, type ClusterRecord, gatesOf } from "../../../shared/ledger/index.ts";
import { typedReason } from "../../arguments.ts";
import { type Consent, confirm, withConsent } from "../../consent.ts";
import { type Fleet, type FleetOptions, fleetCommand, openFleetForRecords, patientContext } from "../../fleet.ts";
import {
  counted,
  type OutputOptions,
  outputOption,
  print,
  printLine,
  printWarning,
  table,
  withProgress,
} from "../../output.ts";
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
      const released = allocationsOf(await ownersOfCluster(ledger, record)).map(({ owner, allocation }) => ({
        space: allocation.space,
        address: allocation.range,
        object: refKey(owner),
        state: allocation.state,
      }));
      if (released.length > 0 && options.output !== "json")
        printLine(`${table(["SPACE", "ADDRESS", "OBJECT", "STATE"], released.map(Object.values))}\n`);
      const addresses = counted(released.length, "address", "addresses");
      await confirm(
        `Retire cluster ${name}, and free its ${addresses}? Make sure that its machines are gone.`,
        options,
      );
      if (!options.dryRun) {
        await withProgress("Retiring", async () => {
          if (released.length > 0 && !record.change) await compareNeighbours(fleet, record);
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
async function requireUnused({ config, served, ledger }: Fleet, { name, uid }: ClusterRecord): Promise<void> {
  if (!config.clusters.some((cluster) => cluster.name === name)) {
    const ago = ledger.clock.now() - (await comparisonsOf({ ledger }, uid)).mark;
    if (ago < RECENTLY_MS)
      printWarning(`cluster ${name} still answered ${counted(Math.ceil(ago / 60_000), "minute")} ago`);
    return;
  }
  const advice = "If it is gone for good, take it out of the config first";
  const leaver = served.find(({ cluster }) => cluster.name === name);
  if (!leaver) throw new InputError(`--cluster names another cluster than ${name}`);
  const read = snapshotOf(leaver.kube);
  const entries = await Promise.all(
    leaver.workers.map((worker) => inventory(worker.parts.definition, patientContext(worker), read)),
  ).catch((error: unknown) => {
    throw new Error(`cannot ask cluster ${name} whether it still has addresses: ${messageOf(error)}. ${advice}`);
  });
  const living = entries.flat().map(({ ref }) => refKey(ref));
  if (living.length > 0) throw new Error(`cluster ${name} still has addresses, on ${listSome(living)}. ${advice}`);
}

/** `clusterctl move` may just have taken objects to a neighbour, whose addresses only the retiring cluster protects. */
async function compareNeighbours({ served }: Fleet, record: ClusterRecord): Promise<void> {
  const gates = gatesOf(record);
  for (const { cluster, workers } of served.filter((each) => each.cluster.name !== record.name)) {
    try {
      for (const { parts, preflight } of workers) {
        if (!gatesOf(cluster, parts.definition.name).some((gate) => gates.includes(gate))) continue;
        preflight.compareNextTime();
        await preflight.ensure();
      }
    } catch (error) {
      throw new Error(
        `nothing was freed, because cluster ${cluster.name} may have taken over some of the addresses, and cannot be asked: ${messageOf(error)}. If it is gone too, take it out of the config`,
      );
    }
  }
}
