#!/usr/bin/env node
import { CommanderError } from "commander";
import { InputError } from "../shared/base/errors.ts";
import { withNextStep } from "./fleet.ts";
import { incompleteOutput, printError } from "./output.ts";
import { program } from "./program.ts";

function endOnLostOutput(error: NodeJS.ErrnoException): never {
  // `ipledger export | head` is no failure.
  if (error.code === "EPIPE") process.exit(0);
  printError(incompleteOutput(error).message);
  process.exit(1);
}
process.stdout.on("error", endOnLostOutput);

try {
  await program().parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : 2;
  } else {
    printError(withNextStep(error));
    process.exitCode = error instanceof InputError ? 2 : 1;
  }
}
// A client that is still retrying against a dead server would keep the process alive for minutes.
process.stdout.write("", (error) => (error ? endOnLostOutput(error) : process.stderr.write("", () => process.exit())));
