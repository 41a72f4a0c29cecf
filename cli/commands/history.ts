import type { Command } from "commander";
import * as app from "../../app/index.ts";
import { timestamp } from "../../shared/base/clock.ts";
import { type Flags, fleetCommand, outputOption } from "../flags.ts";
import { table } from "../output.ts";
import type { Terminal } from "../terminal.ts";

export function history(root: Command, terminal: Terminal): void {
  fleetCommand(root, "history", "list the commands that changed the ledger, and who ran them", [
    "history",
    "history -o json",
  ])
    .addOption(outputOption())
    .action(async (flags: Flags) => {
      if (flags.config !== undefined && flags.cluster !== undefined)
        terminal.warn("--cluster does not narrow this list");
      const commands = await app.commandHistory(await terminal.openForRecords(flags));
      const rows = commands.map(({ at, by, command }) => [timestamp(Date.parse(at)), by, command]);
      terminal.print(flags, commands, () =>
        rows.length > 0 ? table(["TIME", "BY", "COMMAND"], rows) : "No command is known to have changed the ledger.",
      );
    });
}
