import { Command } from "commander";
import { VERSION } from "../shared/base/version.ts";
import { check } from "./commands/check.ts";
import { cluster } from "./commands/cluster/index.ts";
import { demo } from "./commands/demo.ts";
import { detach } from "./commands/detach.ts";
import { doctor } from "./commands/doctor.ts";
import { explain } from "./commands/explain.ts";
import { exportCommand } from "./commands/export.ts";
import { forward } from "./commands/forward.ts";
import { freeze, unfreeze } from "./commands/freeze.ts";
import { history } from "./commands/history.ts";
import { importCommand } from "./commands/import.ts";
import { netbox } from "./commands/netbox.ts";
import { pools } from "./commands/pools.ts";
import { release } from "./commands/release.ts";
import { reserve } from "./commands/reserve.ts";
import { run } from "./commands/run.ts";
import { status } from "./commands/status.ts";
import { validate } from "./commands/validate.ts";
import { verify } from "./commands/verify.ts";
import { whois } from "./commands/whois.ts";
import { printText } from "./output.ts";

const COMMANDS = [
  demo,
  run,
  forward,
  doctor,
  verify,
  status,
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

export function program(): Command {
  const root = new Command("ipledger")
    .description("IP address management for Kubernetes fleets")
    .version(VERSION)
    .showHelpAfterError("(add --help for usage)")
    .addHelpText("after", "\nExit status: 0 if all is well, 1 for findings or a failure, 2 for wrong usage or input.")
    .configureOutput({ writeOut: printText })
    .exitOverride();
  for (const register of COMMANDS) register(root);
  return root;
}
