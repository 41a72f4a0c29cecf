import { execute } from "../../cli/program.ts";
import { Terminal } from "../../cli/terminal.ts";

/** Runs a command in this process, which saves starting one. `ipledger()` runs the built command. */
export async function inProcess(args) {
  const result = { stdout: "", stderr: "" };
  const into = (stream) => (text) => Object.assign(result, { [stream]: result[stream] + text });
  const terminal = new Terminal(args, into("stdout"), into("stderr"));
  const code = await execute(terminal);
  for (const close of terminal.closers) await close();
  return { code, ...result };
}
