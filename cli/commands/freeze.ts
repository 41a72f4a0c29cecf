import type { Command } from "commander";
import { messageOf } from "../../shared/base/errors.ts";
import { setFreeze } from "../../shared/fleet/freeze.ts";
import { LedgerUnavailable } from "../../shared/ledger/index.ts";
import { knownSpace, typedReason } from "../arguments.ts";
import { type FleetOptions, fleetCommand, openFleet, withRealLedger } from "../fleet.ts";
import { type OutputOptions, outputOption, print } from "../output.ts";
import { requireOwnLedger } from "../own-ledger.ts";

type Options = FleetOptions & OutputOptions & { reason?: string; force?: boolean };

export function freeze(root: Command): void {
  fleetCommand(root, "freeze", "stop a space from issuing addresses; releases and failovers go on", [
    'freeze dc1 --reason "etcd restore"',
  ])
    .argument("[space]", "the address space (default: the only one)")
    .option("--reason <text>", "what waiting objects are told", "by an operator")
    .option("--force", "also in a ledger that the clusters do not belong to yet, such as one that is being rebuilt")
    .addOption(outputOption())
    .action((name: string | undefined, options: Options) =>
      setFrozen(name, { since: new Date().toISOString(), reason: typedReason(options.reason) }, options),
    );
}

export function unfreeze(root: Command): void {
  fleetCommand(root, "unfreeze", "let a frozen space issue addresses again", ["unfreeze dc1"])
    .argument("[space]", "the address space (default: the only one)")
    .addOption(outputOption())
    .action((name: string | undefined, options: Options) => setFrozen(name, undefined, options));
}

async function setFrozen(
  name: string | undefined,
  frozen: { since: string; reason: string } | undefined,
  options: Options,
): Promise<void> {
  const preview = await openFleet(options, "or-empty");
  const space = await knownSpace(preview, name);
  if (!options.force) {
    await requireOwnLedger(preview, [space]).catch((error: unknown) => {
      const hint = `\nto freeze this ledger all the same, add --force`;
      throw frozen && !(error instanceof LedgerUnavailable) ? new Error(messageOf(error) + hint) : error;
    });
  }
  await setFreeze((await withRealLedger(preview, options)).ledger, space, frozen);
  print(
    options,
    { space, frozen: frozen !== undefined },
    () => `Space ${space} is ${frozen ? "frozen" : "open: its waiters are served within 30 s"}.`,
  );
}
