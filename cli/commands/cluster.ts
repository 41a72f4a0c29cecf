import type { Command } from "commander";
import { stringify } from "yaml";
import * as app from "../../app/index.ts";
import { command, type Flags, fleetCommand, outputOption, withConsent } from "../flags.ts";
import { table } from "../output.ts";
import type { Terminal } from "../terminal.ts";

export function cluster(root: Command, terminal: Terminal): void {
  const description = "list the ledger's clusters, describe a new one to Terraform, or move, rename or retire one";
  const parent = command(root, "cluster", description, ["cluster list", "cluster move prod-a --to dc1 --dry-run"]);
  for (const register of [list, entry, kubeconfig, move, rename, retire]) register(parent, terminal);
}

const DEPLOY = 'Now deploy this config, unless "ipledger run" reads this very file.';

/** For a command that looks at kubectl's cluster before any config names it. */
function contextCommand(parent: Command, name: string, description: string, examples: string[]): Command {
  return command(parent, name, description, examples)
    .option("--kubeconfig <file>", "the kubeconfig to use")
    .option("--context <name>", "the kubeconfig context to use");
}

function list(parent: Command, terminal: Terminal): void {
  fleetCommand(parent, "list", "show the cluster records; it asks no cluster", ["cluster list", "cluster list -o json"])
    .addOption(outputOption())
    .action(async (flags: Flags) => {
      const fleet = await terminal.openForRecords(flags);
      const rows = await app.listClusters(fleet, fleet.only);
      const lines = rows.map((row) => [
        row.name,
        row.state,
        row.space,
        `${row.allowedSpaces}`,
        `${row.functions}`,
        row.note ?? "",
      ]);
      terminal.print(flags, rows, () =>
        rows.length > 0
          ? table(["NAME", "STATE", "SPACE", "ALLOWED SPACES", "FUNCTIONS", "NOTE"], lines)
          : 'No cluster is registered yet. "ipledger import" or "ipledger run" registers those of the config.',
      );
    });
}

function entry(parent: Command, terminal: Terminal): void {
  contextCommand(parent, "entry", "print the entry of Terraform's `clusters` for kubectl's cluster, as YAML", [
    "cluster entry > clusters/prod-a.yaml",
    "cluster entry --context prod-b --space dc1 --joining --function claim-binding > clusters/prod-b.yaml",
  ])
    .option("--space <name>", "the space that it shares with other clusters")
    .option("--joining", "let the others of that space go on until it is imported")
    .option("--outbound-only", "run the functions in its pod, since the cloud cannot reach its API server")
    .option(
      "--function <name...>",
      "the functions to run (default: those that need no settings, and whose CRDs it has)",
    )
    .option("--no-keys", "leave out its signing keys, because its issuer publishes them")
    .action(async (flags: app.EntryInput) => {
      // Terraform reads YAML 1.1, in which a space named `no` would be false.
      terminal.write(stringify(terminal.take(await app.terraformEntry(flags)), { version: "1.1", lineWidth: 0 }));
    });
}

function kubeconfig(parent: Command, terminal: Terminal): void {
  contextCommand(
    parent,
    "kubeconfig",
    "print the kubeconfig with which a hub or the deployed functions reach kubectl's cluster",
    [
      "cluster kubeconfig | gcloud secrets versions add SECRET --project PROJECT --data-file=-",
      "cluster kubeconfig --server https://10.0.0.10:6443",
    ],
  )
    .option("-n, --namespace <name>", "where the chart is installed", "ipledger")
    .option("--server <url>", "the API server as the functions reach it (default: as kubectl does)")
    .action(async (flags: Flags & { namespace: string; server?: string }) => {
      terminal.write(stringify(terminal.take(await app.functionsKubeconfig(flags)), { lineWidth: 0 }));
    });
}

function move(parent: Command, terminal: Terminal): void {
  const examples = ["cluster move prod-a --to dc1 --dry-run", "cluster move prod-a --to dc1 --yes"];
  withConsent(fleetCommand(parent, "move", "move a cluster and its addresses to another space", examples))
    .argument("<name>", "the cluster")
    .requiredOption("--to <space>", "the space that the config now gives it")
    .addOption(outputOption())
    .action(async (name: string, flags: Flags & { to: string }) => {
      const plan = await app.planClusterMove(await terminal.open(flags), name, flags.to);
      preview(terminal, flags, ["SPACE", "ADDRESS", "ARRIVING", "ALREADY THERE"], plan.result.conflicts);
      const moved = await terminal.carryOut(plan, flags, "Moving");
      terminal.print(flags, moved, () => {
        if (moved.clusters.length === 0) return `Cluster ${name} is in space ${flags.to} already.`;
        return flags.dryRun ? `Would move ${app.whatMoves(moved)}.` : `Moved ${app.whatMoves(moved)}. ${DEPLOY}`;
      });
    });
}

function rename(parent: Command, terminal: Terminal): void {
  const examples = ["cluster rename prod prod-a --dry-run", "cluster rename prod prod-a --yes"];
  withConsent(fleetCommand(parent, "rename", "give a cluster another name; no address changes", examples))
    .argument("<old>", "its name in the ledger")
    .argument("<new>", "the name that the config now gives it")
    .addOption(outputOption())
    .action(async (from: string, to: string, flags: Flags) => {
      const plan = await app.planClusterRename(await terminal.open(flags), from, to);
      const { what, ...renamed } = await terminal.carryOut(plan, flags, "Renaming");
      terminal.print(flags, renamed, () => {
        if (!what) return `Cluster ${from} is named ${to} already.`;
        return flags.dryRun ? `Would rename ${what}.` : `Renamed ${what}. ${DEPLOY}`;
      });
    });
}

function retire(parent: Command, terminal: Terminal): void {
  const examples = ['cluster retire lab --reason "deleted with its VMs" --dry-run'];
  withConsent(fleetCommand(parent, "retire", "free every address of a cluster that is gone for good", examples))
    .argument("<name>", "the cluster")
    .option("--reason <text>", "why; it goes into the history (required)")
    .addOption(outputOption())
    .action(async (name: string, flags: Flags & { reason?: string }) => {
      const reason = app.typedReason(flags.reason);
      const plan = await app.planClusterRetire(await terminal.openForRecords(flags), name, reason);
      preview(terminal, flags, ["SPACE", "ADDRESS", "OBJECT", "STATE"], plan.result ?? []);
      const released = await terminal.carryOut(plan, flags, "Retiring");
      terminal.print(flags, { cluster: name, released: released ?? [] }, () => {
        if (!released) return `Cluster ${name} is retired already.`;
        const addresses = app.counted(released.length, "address", "addresses");
        return flags.dryRun
          ? `Would retire cluster ${name}, and free ${addresses}.`
          : `Retired cluster ${name}, and freed ${addresses}.`;
      });
    });
}

/** What the user must see before the question. */
function preview(terminal: Terminal, { output }: Flags, header: string[], rows: object[]): void {
  if (rows.length > 0 && output !== "json") terminal.write(`${table(header, rows.map(Object.values))}\n\n`);
}
