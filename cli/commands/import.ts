import type { Command } from "commander";
import * as app from "../../app/index.ts";
import { type Flags, fleetCommand, outputOption, withConsent } from "../flags.ts";
import { table } from "../output.ts";
import type { Terminal } from "../terminal.ts";

type ImportFlags = Flags & { rebind?: boolean; forget?: string; releaseEnded?: boolean };

export function importCommand(root: Command, terminal: Terminal): void {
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
    .action((file: string | undefined, flags: ImportFlags) => {
      if (file !== undefined) return load(file, terminal, flags);
      return flags.forget === undefined ? importClusters(terminal, flags) : forget(flags.forget, terminal, flags);
    });
}

async function importClusters(terminal: Terminal, flags: ImportFlags): Promise<void> {
  const plan = await app.planImport(await terminal.open(flags, "or-empty"), flags);
  const { rows, clusters } = await terminal.carryOut(
    plan,
    flags,
    "Importing, once any other ledger's functions have stopped",
  );
  for (const served of clusters) await offerToRelease(await app.planReleaseOfEnded(served), terminal, flags);
  const listing = table(["CLUSTER", "OBJECT", "SPACE", "ADDRESS"], rows.map(Object.values));
  const summary = `${flags.dryRun ? "Would record" : "Recorded"} ${app.counted(rows.length, "address", "addresses")}.`;
  terminal.print(flags, rows, () => (rows.length > 0 ? `${listing}\n\n${summary}` : "Nothing to record."));
}

/** `--yes` alone frees nothing: scripts pass it, and an etcd restore looks just like a detach. */
async function offerToRelease(
  plan: app.Plan<string> | undefined,
  terminal: Terminal,
  flags: ImportFlags,
): Promise<void> {
  if (!plan) return;
  const isWanted = flags.releaseEnded || (!flags.yes && (await terminal.agrees(plan.question ?? "", flags)));
  if (flags.dryRun || !isWanted)
    terminal.warn(`the ledger keeps ${plan.result}. If their machines are gone, run "ipledger import --release-ended"`);
  else terminal.writeError(`Released ${await terminal.carryOut(plan, { yes: true })}.\n`);
}

async function load(file: string, terminal: Terminal, flags: Flags): Promise<void> {
  const exported = app.readExport(file);
  if (flags.config && flags.cluster) terminal.warn("an export is loaded whole, whatever --cluster says");
  const counts = await terminal.carryOut(
    await app.planLoad(await terminal.open(flags, "or-empty"), exported),
    flags,
    "Loading",
  );
  const summary = `${flags.dryRun ? "Would load" : "Loaded"} ${counts.owners} owners, ${counts.spaces} spaces and ${counts.history} past allocations`;
  terminal.print(flags, counts, () => `${summary}. Each cluster is compared again before it is issued anything.`);
}

async function forget(name: string, terminal: Terminal, flags: Flags): Promise<void> {
  const done = await terminal.carryOut(await app.planForget(await terminal.open(flags, "or-empty"), name), flags);
  const verb = flags.dryRun ? "Would forget" : "Forgot";
  terminal.print(flags, done, () => `${verb} ${name} in ${done.spaces.join(", ")}. What it holds stays held.`);
}
