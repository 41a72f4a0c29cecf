import type { Command } from "commander";
import {
  type Allocation,
  allocationsOf,
  type ClusterNames,
  type OwnerKey,
  wasNamed,
} from "../../shared/ledger/index.ts";
import { type Export, exportLedger } from "../../shared/ledger/transfer.ts";
import { type FleetOptions, fleetCommand, noLedger, openFleetForRecords } from "../fleet.ts";
import { csv, json, type OutputOptions, outputOption, printText, withProgress } from "../output.ts";

export function exportCommand(root: Command): void {
  fleetCommand(root, "export", "print the whole ledger: as JSON that `import` loads, or as CSV for people", [
    "export > ledger.json",
    "export -o csv > addresses.csv",
    "export --cluster prod-a -o csv",
  ])
    .addOption(outputOption(["json", "csv"]))
    .option("--wide", "add the CSV columns for an audit: the source, the Cluster and machine, and who ran the command")
    .action(async (options: FleetOptions & OutputOptions & { wide?: boolean }) => {
      const { config, ledger, only } = await openFleetForRecords(options);
      // `run` makes a new folder where the ledger's has gone missing. An export of that would overwrite a good backup.
      if (await ledger.records.isBlank()) throw noLedger(config);
      const whole = await withProgress("Reading the ledger", () => exportLedger(ledger));
      const exported = only ? partOf(whole, only) : whole;
      printText(options.output === "csv" ? asCsv(exported, options.wide) : `${json(exported)}\n`);
    });
}

/** One cluster's part of an export. It names its cluster, so that `import` can refuse it as incomplete. */
function partOf({ format, owners, history }: Export, cluster: ClusterNames): Export {
  return {
    format,
    cluster: cluster.name,
    meta: [],
    spaces: [],
    owners: owners.filter(({ key }) => key.cluster === cluster.name),
    history: history.filter(({ owner, until }) => wasNamed(cluster, owner.cluster, until)),
  };
}

const COLUMNS = [
  "space",
  "address",
  "state",
  "cluster",
  "kind",
  "namespace",
  "name",
  "pool",
  "since",
  "until",
  "reason",
];
const WIDE_COLUMNS = [...COLUMNS, "source", "usedByCluster", "usedByMachine", "recordedBy", "endedBy"];

function asCsv({ owners, history }: Export, isWide = false): string {
  const row = (
    { cluster, kind, namespace, name }: OwnerKey,
    allocation: Allocation,
    state: string,
    until: string,
    reason: string,
    endedBy = "",
  ): string[] => [
    allocation.space,
    allocation.range,
    state,
    cluster,
    kind,
    namespace,
    name,
    allocation.pool,
    allocation.since,
    until,
    reason,
    allocation.source ?? "",
    allocation.usedBy?.cluster ?? "",
    allocation.usedBy?.machine ?? "",
    allocation.by ?? "",
    endedBy,
  ];
  const rows = [
    ...allocationsOf(owners).map(({ owner, allocation }) =>
      row(owner, allocation, allocation.state, "", allocation.note ?? ""),
    ),
    ...history.map(({ owner, holding, until, reason, by }) => row(owner, holding, "ended", until, reason, by)),
  ];
  const columns = isWide ? WIDE_COLUMNS : COLUMNS;
  return csv(
    columns,
    rows.map((each) => each.slice(0, columns.length)),
  );
}
