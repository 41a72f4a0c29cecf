import { createInterface } from "node:readline/promises";
import type { Command } from "commander";
import { InputError } from "../shared/base/errors.ts";
import { printable } from "../shared/base/text.ts";

export interface Consent {
  dryRun?: boolean;
  yes?: boolean;
}

export function withConsent(command: Command): Command {
  return command.option("--dry-run", "show what would be done, and change nothing").option("-y, --yes", "do not ask");
}

export async function confirm(question: string, { dryRun, yes }: Consent): Promise<void> {
  if (dryRun || yes) return;
  if (!process.stdin.isTTY)
    throw new InputError(`there is no terminal at which to ask "${question}": add --yes, or --dry-run`);
  if (!(await ask(question))) throw new Error("nothing was changed");
}

/** For a step that the command can do without: where nobody can be asked, the answer is no. */
export async function agrees(question: string, { dryRun, yes }: Consent): Promise<boolean> {
  return yes === true || (!dryRun && process.stdin.isTTY && (await ask(question)));
}

export async function ask(question: string): Promise<boolean> {
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const answer = await terminal
    .question(`${printable(question)} [y/N] `)
    .catch(() => "")
    .finally(() => terminal.close());
  return /^y(es)?$/i.test(answer.trim());
}
