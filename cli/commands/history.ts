import type { Command } from "commander";
import { timestamp } from "../../shared/base/clock.ts";
import { commandsIn } from "../../shared/ledger/commands.ts";
import type { FleetOptions } from "../fleet.ts";
import { fleetCommand, openFleetForRecords } from "../fleet.ts";
import type { OutputOptions } from "../output.ts";
import { outputOption, print, printWarning, table } from "../output.ts";

export function history(root: Command): void {
  fleetCommand(root, "history", "list the commands that changed the ledger, and who ran them", [
    "history",
    "history -o json",
  ])
    .addOption(outputOption())
    .action(async (options: FleetOptions & OutputOptions) => {
      if (options.config !== undefined && options.cluster !== undefined)
        printWarning("--cluster does not narrow this list");
      const { ledger } = await openFleetForRecords(options);
      const commands = (await commandsIn(ledger)).map(({ at, by, command }) => ({ at, by, command }));
      const rows = commands.map(({ at, by, command }) => [timestamp(Date.parse(at)), by, command]);
      print(options, commands, () =>
        rows.length > 0 ? table(["TIME", "BY", "COMMAND"], rows) : "No command is known to have changed the ledger.",
      );
    });
}
