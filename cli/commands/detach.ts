import type { Command } from "commander";
import * as app from "../../app/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import type { ClusterConfig } from "../../shared/host/config.ts";
import { type Flags, fleetCommand, outputOption, withConsent } from "../flags.ts";
import { table } from "../output.ts";
import type { Terminal } from "../terminal.ts";

export function detach(root: Command, terminal: Terminal): void {
  const examples = ["detach --context prod-a --dry-run", "detach --context prod-a --keep-original-finalizers --yes"];
  withConsent(
    fleetCommand(
      root,
      "detach",
      "remove our finalizers and keep every address; it needs no ledger. Stop ipledger first",
      examples,
    ),
  )
    .option("--keep-original-finalizers", "leave those that the original controllers use too, to hand back to them")
    .addOption(outputOption(["table", "json", "sh"]))
    .action(async (flags: Flags & app.DetachInput) => {
      const [cluster, ...more] = terminal.select(flags).clusters;
      if (!cluster || more.length > 0) throw new InputError("detach takes one cluster at a time: add --cluster NAME");
      const isScript = flags.output === "sh";
      if (isScript && !flags.dryRun) throw new InputError("-o sh only prints commands: add --dry-run");
      const { rows, wayBack } = await terminal.carryOut(
        await app.planDetach(cluster, { ...flags, needsEveryStep: isScript }),
        flags,
      );
      const lines = rows.map(({ object, ...removed }) => [object, Object.values(removed).flat().join(", ")]);
      const summary = `${flags.dryRun ? "Would detach" : "Detached"} ${app.counted(rows.length, "object")}, and the ConfigMap that names the ledger. Every address stays.`;
      const commands = app.script(flags.dryRun ? [detachStep(cluster, flags), ...wayBack] : wayBack);
      const next =
        wayBack.length > 0 ? `\n\nTo hand the cluster back to the originals, run these in order:\n\n${commands}` : "";
      terminal.print(flags, rows, () =>
        isScript ? `set -e\n\n${commands}` : `${table(["OBJECT", "REMOVED"], lines)}\n\n${summary}${next}`,
      );
    });
}

function detachStep({ name }: ClusterConfig, { config, kubeconfig, context }: Flags): app.Step {
  const flags = Object.entries({ config, kubeconfig, context }).flatMap(([flag, value]) =>
    value ? [`--${flag}`, value] : [],
  );
  return {
    why: "Stop ipledger first, or it puts its finalizers back. Then detach the cluster.",
    commands: [
      app.shellWords("ipledger", "detach", ...flags, "--cluster", name, "--keep-original-finalizers", "--yes"),
    ],
  };
}
