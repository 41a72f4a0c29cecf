import type { Command } from "commander";
import * as app from "../../app/index.ts";
import { type Flags, fleetCommand, outputOption } from "../flags.ts";
import type { Terminal } from "../terminal.ts";

export function freeze(root: Command, terminal: Terminal): void {
  fleetCommand(root, "freeze", "stop a space from issuing addresses; releases and failovers go on", [
    'freeze dc1 --reason "etcd restore"',
  ])
    .argument("[space]", "the address space (default: the only one)")
    .option("--reason <text>", "what waiting objects are told", "by an operator")
    .option("--force", "also in a ledger that the clusters do not belong to yet, such as one that is being rebuilt")
    .addOption(outputOption())
    .action((space: string | undefined, flags: Flags & app.FreezeInput) =>
      setFrozen(terminal, flags, { ...flags, space, reason: app.typedReason(flags.reason) }),
    );
}

export function unfreeze(root: Command, terminal: Terminal): void {
  fleetCommand(root, "unfreeze", "let a frozen space issue addresses again", ["unfreeze dc1"])
    .argument("[space]", "the address space (default: the only one)")
    .addOption(outputOption())
    .action((space: string | undefined, flags: Flags) => setFrozen(terminal, flags, { space }));
}

async function setFrozen(terminal: Terminal, flags: Flags, input: app.FreezeInput): Promise<void> {
  const done = await terminal.carryOut(await app.planFreeze(await terminal.open(flags, "or-empty"), input), flags);
  const state = done.frozen ? "frozen" : "open: its waiters are served within 30 s";
  terminal.print(flags, done, () => `Space ${done.space} is ${state}.`);
}
