import { Command, CommanderError } from "commander";
import * as app from "../app/index.ts";
import { VERSION } from "../shared/base/version.ts";
import { check, doctor } from "./commands/check.ts";
import { cluster } from "./commands/cluster.ts";
import { demo } from "./commands/demo.ts";
import { detach } from "./commands/detach.ts";
import { explain } from "./commands/explain.ts";
import { exportCommand } from "./commands/export.ts";
import { freeze, unfreeze } from "./commands/freeze.ts";
import { history } from "./commands/history.ts";
import { importCommand } from "./commands/import.ts";
import { netbox } from "./commands/netbox.ts";
import { pools } from "./commands/pools.ts";
import { release } from "./commands/release.ts";
import { reserve } from "./commands/reserve.ts";
import { forward, run } from "./commands/run.ts";
import { status } from "./commands/status.ts";
import { ui } from "./commands/ui.ts";
import { validate } from "./commands/validate.ts";
import { verify } from "./commands/verify.ts";
import { whois } from "./commands/whois.ts";
import type { Terminal } from "./terminal.ts";

const COMMANDS = [
  demo,
  run,
  forward,
  doctor,
  verify,
  status,
  ui,
  validate,
  pools,
  whois,
  history,
  explain,
  check,
  cluster,
  importCommand,
  exportCommand,
  reserve,
  release,
  netbox,
  freeze,
  unfreeze,
  detach,
];

export function program(terminal: Terminal): Command {
  const root = new Command("ipledger")
    .description("IP address management for Kubernetes fleets")
    .version(VERSION)
    .showHelpAfterError("(add --help for usage)")
    .addHelpText("after", "\nExit status: 0 if all is well, 1 for findings or a failure, 2 for wrong usage or input.")
    .configureOutput({ writeOut: terminal.write, writeErr: terminal.writeError })
    .exitOverride();
  for (const register of COMMANDS) register(root, terminal);
  return root;
}

/** Runs the command that the terminal's arguments name, and returns its exit status. */
export async function execute(terminal: Terminal): Promise<number> {
  try {
    await program(terminal).parseAsync(terminal.args, { from: "user" });
  } catch (error) {
    if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2;
    terminal.error(app.withNextStep(error), app.codeOf(error) === "InvalidInput" ? 2 : 1);
  }
  return terminal.exitCode;
}
