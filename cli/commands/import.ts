import type { Command } from "commander";
import { findUnrecorded } from "../../shared/allocation/audit.ts";
import { importAddresses, isImported, requestImport, requireAllRead } from "../../shared/allocation/import.ts";
import { overlapsAmong } from "../../shared/allocation/usage.ts";
import { InputError, within } from "../../shared/base/errors.ts";
import { readText } from "../../shared/base/files.ts";
import { listSome } from "../../shared/base/text.ts";
import { snapshotFor } from "../../shared/controller/index.ts";
import { refKey } from "../../shared/controller/message.ts";
import { withRestarts } from "../../shared/controller/restart.ts";
import { isCuredByRebind, refusalOf } from "../../shared/fleet/mismatch.ts";
import { inspect, register, wasDetached } from "../../shared/fleet/register.ts";
import { clusterOf, MembershipChanged, presentMembers } from "../../shared/ledger/index.ts";
import { loadExport, parseExport } from "../../shared/ledger/transfer.ts";
import type { Worker } from "../../shared/worker/worker.ts";
import { type Consent, confirm, withConsent } from "../consent.ts";
import { offerToRelease } from "../ended.ts";
import {
  type Fleet,
  type FleetOptions,
  fleetCommand,
  forEachCluster,
  openFleet,
  patientContext,
  type ServedCluster,
  withRealLedger,
} from "../fleet.ts";
import { poolsOf, unconfigured } from "../fleet-findings.ts";
import { counted, type OutputOptions, outputOption, print, printWarning, table, withProgress } from "../output.ts";
import { requireOwnLedger } from "../own-ledger.ts";

interface Options extends FleetOptions, OutputOptions, Consent {
  rebind?: boolean;
  forget?: string;
  releaseEnded?: boolean;
}

export function importCommand(root: Command): void {
  const examples = [
    "import --dry-run",
    "import --rebind --cluster prod-a",
    "import ledger.json --config firestore.yaml",
  ];
  withConsent(
    fleetCommand(
      root,
      "import",
      "record the clusters' existing addresses, or load an export into an empty ledger",
      examples,
    ),
  )
    .argument("[export]", "a JSON file written by `ipledger export`")
    .option("--rebind", "register the clusters with this ledger, although they belong to another")
    .option(
      "--forget <cluster>",
      "stop waiting for the import of a cluster, or a CLUSTER/FUNCTION, that the config no longer has",
    )
    .option("--release-ended", "free the addresses whose owners were deleted while the cluster was detached")
    .addOption(outputOption())
    .action(async (file: string | undefined, options: Options) => {
      const exported =
        file === undefined ? undefined : within(file, () => parseExport(readText(file, { fatal: true })));
      const fleet = await openFleet(options, "or-empty");
      if (exported) {
        if (options.config && options.cluster) printWarning("an export is loaded whole, whatever --cluster says");
        const { ledger } = options.dryRun ? fleet : await withRealLedger(fleet, options);
        const counts = await loadExport(ledger, exported, options.dryRun);
        const summary = `${counts.owners} owners, ${counts.spaces} spaces and ${counts.history} past allocations`;
        print(
          options,
          counts,
          () =>
            `${options.dryRun ? "Would load" : "Loaded"} ${summary}. Each cluster is compared again before it is issued anything.`,
        );
      } else if (options.forget !== undefined) {
        await forget(fleet, options.forget, options);
      } else {
        const rows = await importClusters(options.dryRun ? fleet : await withRealLedger(fleet, options), options);
        const lines = rows.map(({ cluster, object, space, address }) => [cluster, object, space, address]);
        const summary = `${options.dryRun ? "Would record" : "Recorded"} ${counted(rows.length, "address", "addresses")}.`;
        print(options, rows, () =>
          rows.length > 0
            ? `${table(["CLUSTER", "OBJECT", "SPACE", "ADDRESS"], lines)}\n\n${summary}`
            : "Nothing to record.",
        );
      }
    });
}

async function warnOfDuplicates(rows: Row[], clusters: ServedCluster[]): Promise<void> {
  const addresses = rows.map(({ space, address }) => `${address} in ${space}`);
  const twice = new Set(addresses.toSorted().filter((each, i, sorted) => each === sorted[i - 1]));
  if (twice.size === 0) return;
  printWarning(`more than one object has ${listSome([...twice])}: each keeps it until you delete one`);
  for (const served of clusters) for (const { message } of overlapsAmong(await poolsOf(served))) printWarning(message);
}

type Row = Record<"cluster" | "object" | "space" | "address", string>;

function allocatingWorkers({ workers }: ServedCluster): Worker[] {
  return workers.filter(({ parts }) => parts.definition.holds !== "nothing");
}

/** Every cluster is registered before any is imported, since a later one may show that the ledger is behind. */
async function importClusters(fleet: Fleet, options: Options): Promise<Row[]> {
  const toImport = fleet.served.filter((served) => allocatingWorkers(served).length > 0);
  const registered = await forEachCluster(fleet, (served) => registerCluster(served, fleet, options), toImport);
  const lookBack = async (served: ServedCluster): Promise<ServedCluster> => {
    for (const { preflight } of options.dryRun ? [] : allocatingWorkers(served)) await preflight.lookBack();
    return served;
  };
  const ready = await withProgress("Waiting for any other ledger's functions to stop", () =>
    forEachCluster(fleet, lookBack, registered),
  );
  const rows = (await forEachCluster(fleet, (served) => importCluster(served, options), ready)).flat();
  await warnOfDuplicates(rows, ready);
  for (const { message } of options.cluster === undefined ? await unconfigured(fleet) : []) printWarning(message);
  return rows;
}

async function registerCluster(served: ServedCluster, { ledger }: Fleet, options: Options): Promise<ServedCluster> {
  const found = await inspect({ ...served, ledger });
  const { mismatches } = found;
  if (wasDetached(served.cluster, found))
    printWarning(
      `cluster ${served.cluster.name} was detached from this ledger. What has changed since is compared now`,
    );
  const obstacle = mismatches.find((each) => !options.rebind || !isCuredByRebind(each));
  if (obstacle) throw refusalOf(served.cluster.name, obstacle);
  for (const { cause } of mismatches.slice(0, 1)) {
    await confirm(
      `Cluster ${served.cluster.name}: ${cause}. Whatever serves it from another ledger will stop. Rebind it?`,
      options,
    );
  }
  const [worker] = allocatingWorkers(served);
  if (worker && !options.dryRun) await withRestarts(ledger.clock, () => register(worker.parts, options.rebind));
  return served;
}

async function importCluster(served: ServedCluster, options: Options): Promise<Row[]> {
  const { dryRun } = options;
  const work = [];
  for (const worker of allocatingWorkers(served)) {
    const context = patientContext(worker);
    const read = snapshotFor(worker.parts.definition, context);
    const unrecorded = await findUnrecorded(worker.parts.definition, context, read);
    requireAllRead(worker.parts.definition, context, read);
    if (unrecorded.length === 0 && (await isImported(context))) continue;
    if (!dryRun) await requestImport(context);
    work.push({ worker, context, unrecorded });
  }
  // The imports begin only once all have been requested, because one function's addresses may lie in another's pool.
  for (const { worker, context } of dryRun ? [] : work) {
    const importOnce = async (): Promise<void> => {
      await worker.preflight.lookBack();
      await importAddresses(worker.parts.definition, context);
    };
    await withRestarts(context.clock, importOnce, [MembershipChanged]);
    await worker.preflight.noteComparison();
  }
  await offerToRelease(allocatingWorkers(served), served.cluster.name, options);
  const rows: Row[] = [];
  for (const { worker, context, unrecorded } of work) {
    // An IPAddress whose allocation has ended is unrecorded too, but is deleted by the next sweep and never recorded.
    const left = dryRun ? [] : await findUnrecorded(worker.parts.definition, context);
    const stillLacking = new Set(left.map((finding) => JSON.stringify(finding)));
    for (const finding of unrecorded) {
      const { reason, ref, space = "", address = "" } = finding;
      if (reason === "Unrecorded" && !stillLacking.has(JSON.stringify(finding)))
        rows.push({ cluster: served.cluster.name, object: ref ? refKey(ref) : "", space, address });
    }
  }
  return rows;
}

async function forget(fleet: Fleet, name: string, options: Options): Promise<void> {
  const { config, ledger } = fleet;
  const isMeant = (member: string): boolean => member === name || clusterOf(member) === name;
  const isExpected = (space: string, member: string): boolean =>
    ledger.expectedMembers(space).some((each) => each.member === member);
  const forgettable = (await ledger.spaces()).flatMap((space) =>
    presentMembers(space).flatMap((member) => (isMeant(member) ? [{ space: space.name, member }] : [])),
  );
  const forgotten = forgettable.filter(({ space, member }) => !isExpected(space, member));
  if (config.clusters.some((cluster) => cluster.name === name) || (forgettable.length > 0 && forgotten.length === 0))
    throw new InputError(`take ${name} out of the config first`);
  const spaces = [...new Set(forgotten.map(({ space }) => space))];
  if (spaces.length === 0) throw new Error(`no space has ${name} as a member`);
  await requireOwnLedger(fleet);
  await confirm(`${spaces.join(", ")} will issue addresses without knowing all of ${name}'s. Forget it?`, options);
  for (const each of options.dryRun ? [] : spaces) {
    await ledger.editSpace(each, (space) => space.withoutMembers(isMeant));
  }
  print(
    options,
    { cluster: name, spaces },
    () => `${options.dryRun ? "Would forget" : "Forgot"} ${name} in ${spaces.join(", ")}. What it holds stays held.`,
  );
}
