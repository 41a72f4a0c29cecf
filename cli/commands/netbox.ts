import type { Command } from "commander";
import { stringify } from "yaml";
import * as app from "../../app/index.ts";
import { within } from "../../shared/base/errors.ts";
import { parseHost } from "../../shared/ip/index.ts";
import { type Flags, fleetCommand, outputOption, withConsent } from "../flags.ts";
import { printSyncs } from "../syncs.ts";
import type { Terminal } from "../terminal.ts";

export function netbox(root: Command, terminal: Terminal): void {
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
    .action(async (flags: Flags & { space?: string }) => {
      const input = { ...flags, agrees: (question: string) => terminal.agrees(question, flags) };
      const syncs = terminal.take(await app.syncWithNetBox(await terminal.open(flags, "or-empty"), input));
      if (syncs.length > 0) printSyncs(terminal, syncs, flags);
    });
  fleetCommand(parent, "pools", "print a pool manifest for each prefix or range that has the pool tag", [
    "netbox pools --gateway 10.0.0.1 > pools.yaml",
  ])
    .option("--space <name>", "only this address space")
    .option("--gateway <address...>", "the gateway of each subnet, which NetBox does not know")
    .action(async (flags: Flags & { space?: string; gateway?: string[] }) => {
      const gateways = (flags.gateway ?? []).map((text) => within("--gateway", () => parseHost(text)));
      const manifests = terminal.take(await app.poolsFromNetBox(terminal.select(flags), flags.space, gateways));
      terminal.write(manifests.map((each) => stringify(each)).join("---\n"));
    });
}
