/** The flags that several commands share. */

import { type Command, Option } from "commander";
import type * as app from "../app/index.ts";

export type Flags = app.FleetOptions & { output?: string; dryRun?: boolean; yes?: boolean };

export function outputOption(formats = ["table", "json"]): Option {
  return new Option("-o, --output <format>", "how to print it").choices(formats).default(formats[0]);
}

export function command(parent: Command, name: string, description: string, examples: string[]): Command {
  const help = `\nExamples:\n${examples.map((example) => `  ipledger ${example}`).join("\n")}`;
  return parent.command(name).description(description).addHelpText("after", help);
}

export function fleetCommand(root: Command, name: string, description: string, examples: string[]): Command {
  return command(root, name, description, examples)
    .addOption(
      new Option("-c, --config <file>", "the config (default: kubectl's cluster, and a ledger in ./.ipledger)").env(
        "IPLEDGER_CONFIG_FILE",
      ),
    )
    .option("--cluster <name>", "only this cluster of the config")
    .option("--kubeconfig <file>", "the kubeconfig to use, for one cluster")
    .option("--context <name>", "the kubeconfig context to use, for one cluster");
}

export function withConsent(plain: Command): Command {
  return plain.option("--dry-run", "show what would be done, and change nothing").option("-y, --yes", "do not ask");
}
