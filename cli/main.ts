#!/usr/bin/env node

import { incompleteOutput } from "./output.ts";
import { execute } from "./program.ts";
import { Terminal } from "./terminal.ts";

const terminal = new Terminal(process.argv.slice(2));

function endOnLostOutput(error: NodeJS.ErrnoException): never {
  // `ipledger export | head` is no failure.
  if (error.code === "EPIPE") process.exit(0);
  terminal.error(incompleteOutput(error).message);
  process.exit(1);
}
process.stdout.on("error", endOnLostOutput);

process.exitCode = await execute(terminal);
// A client that is still retrying against a dead server would keep the process alive for minutes.
process.stdout.write("", (error) => (error ? endOnLostOutput(error) : process.stderr.write("", () => process.exit())));
