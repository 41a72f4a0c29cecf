import type { Command } from "commander";
import * as app from "../../app/index.ts";
import { type Flags, outputOption } from "../flags.ts";
import { table } from "../output.ts";
import type { Terminal } from "../terminal.ts";

export function validate(root: Command, terminal: Terminal): void {
  root
    .command("validate")
    .description("check configs and pool manifests; it needs no cluster and no ledger")
    .argument("<files...>", "YAML or JSON; manifests of other kinds are skipped")
    .addOption(outputOption())
    .addHelpText("after", "\nExamples:\n  ipledger validate ipledger.yaml pools/*.yaml")
    .action((files: string[], flags: Flags) => {
      const verdicts = files.flatMap(app.validate);
      terminal.failIf(verdicts.some(({ status }) => status === "invalid"));
      const rows = verdicts.flatMap(({ where, what, status, problem = "" }) =>
        problem.split("\n").map((line) => [status, where, what, line]),
      );
      terminal.print(flags, verdicts, () => table(["STATUS", "WHERE", "WHAT", "PROBLEM"], rows));
    });
}
