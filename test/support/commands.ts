import { select } from "../../app/index.ts";
import { execute } from "../../cli/program.ts";
import { Terminal } from "../../cli/terminal.ts";

/**
 * Runs a command in this process, which saves starting one. `ipledger()` runs the built command. `by` is who runs it,
 * `cwd` is where, and `defaults` stand in for the flags that the environment would give.
 */
export async function inProcess(args, { by, cwd = process.cwd(), ...defaults } = {}) {
  const result = { stdout: "", stderr: "" };
  const into = (stream) => (text) => Object.assign(result, { [stream]: result[stream] + text });
  const terminal = new Terminal(args, into("stdout"), into("stderr"));
  Object.assign(terminal, { by: by ?? terminal.by, select: (flags) => select({ ...defaults, ...flags }, cwd) });
  const code = await execute(terminal);
  for (const close of terminal.closers) await close();
  return { code, ...result };
}
