import type { Command } from "commander";
import * as app from "../../app/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import { printable } from "../../shared/base/text.ts";
import { type Flags, fleetCommand, outputOption, withConsent } from "../flags.ts";
import { printSyncs } from "../syncs.ts";
import type { Terminal } from "../terminal.ts";

export function release(root: Command, terminal: Terminal): void {
  const examples = [
    'release 10.0.0.7 --reason "checked in vCenter: the VM is gone"',
    'release 10.0.0.200-10.0.0.250 --reason "DHCP is off" --dry-run',
    'release --source git --reason "the list is in NetBox now"',
  ];
  withConsent(fleetCommand(root, "release", "free quarantined addresses or reservations, or end a cool-down", examples))
    .argument("[range]", "an address or range as it is held, or a range with all that lies in it")
    .option("--reason <text>", "why; it goes into the history (required)")
    .option("--space <name>", "the address space, if several have it")
    .option("--source <name>", "in place of a range: every reservation of this source")
    .option("--retired", "its cluster is gone for good, and no longer in the config")
    .addOption(outputOption())
    .action(
      async (
        text: string | undefined,
        flags: Flags & Omit<Partial<app.ReleaseInput>, "range"> & { source?: string },
      ) => {
        if ((text === undefined) === (flags.source === undefined))
          throw new InputError("give either a range or --source");
        if (text === undefined) {
          const input = {
            ...flags,
            source: app.typedSource(flags.source ?? ""),
            reason: app.typedReason(flags.reason),
          };
          const plan = await app.planSourceRelease(await terminal.open(flags), input);
          return printSyncs(terminal, await terminal.carryOut(plan, flags), flags);
        }
        const input = { ...flags, range: app.typedRange(text), reason: app.typedReason(flags.reason) };
        const done = await terminal.carryOut(await app.planRelease(await terminal.open(flags), input), flags);
        if ("coolDowns" in done)
          return terminal.print(flags, done.coolDowns, () => `${flags.dryRun ? "Would end" : "Ended"} ${done.what}.`);
        const rows = done.allocations.map(({ allocation, ...rest }) => ({ ...rest, holding: allocation }));
        terminal.print(flags, rows, () => printable(`${flags.dryRun ? "Would release" : "Released"} ${done.what}.`));
      },
    );
}
