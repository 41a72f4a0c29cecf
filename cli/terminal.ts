/** One run of the command: where its text goes, whom it can ask, and how it ends. */

import { hostname } from "node:os";
import { createInterface } from "node:readline/promises";
import * as app from "../app/index.ts";
import { InputError } from "../shared/base/errors.ts";
import { printable } from "../shared/base/text.ts";
import { type ClusterNames, recordNamed } from "../shared/ledger/index.ts";
import type { Flags } from "./flags.ts";
import { json, printText } from "./output.ts";

export class Terminal implements app.Caller {
  exitCode = 0;
  // A container may run as a user who has no name.
  readonly by =
    process.env.IPLEDGER_OPERATOR ||
    `${process.env.USER || process.env.USERNAME || `uid ${process.getuid?.()}`}@${hostname()}`;
  readonly command: string;
  readonly closers: (() => unknown)[] = [];

  constructor(
    readonly args: string[],
    readonly write: (text: string) => void = printText,
    readonly writeError: (text: string) => void = (text) => void process.stderr.write(text),
  ) {
    this.command = app.shellWords(...args);
  }

  defer(close: () => unknown): void {
    this.closers.push(close);
  }

  select(flags: Flags): app.Selection {
    return app.select(flags, process.cwd());
  }

  open(flags: Flags, ifAbsent?: "or-empty"): Promise<app.Fleet> {
    return app.openFleet(this.select(flags), this, ifAbsent);
  }

  /** For a command that reads only the ledger: `--cluster` may name one that the config no longer has. */
  async openForRecords(flags: Flags): Promise<app.Fleet & { only?: ClusterNames }> {
    const { cluster: name } = flags;
    if (name === undefined) return this.open(flags);
    const whole = await this.open(flags.config === undefined ? flags : { config: flags.config });
    const record = recordNamed(await whole.ledger.clusters(), name);
    if (record && !whole.config.clusters.some((cluster) => cluster.name === name)) return { ...whole, only: record };
    return { ...app.fleetOver(this.select(flags), whole.ledger), only: record ?? { name, formerNames: [] } };
  }

  print({ output }: Flags, value: unknown, readable: () => string): void {
    this.write(`${output === "json" ? json(value) : readable()}\n`);
  }

  warn(message: string): void {
    this.writeError(`warning: ${printable(message)}\n`);
  }

  error(message: string, exitCode = 1): void {
    for (const line of message.split("\n")) this.writeError(`error: ${printable(line)}\n`);
    this.exitCode = exitCode;
  }

  failIf(isAmiss: boolean): void {
    if (isAmiss) this.exitCode = 1;
  }

  /** Shows what an operation has to say besides its result, and returns that. */
  take<T>({ result, warnings = [], errors = [] }: app.Outcome<T>): T {
    for (const error of errors) this.error(error);
    for (const warning of warnings) this.warn(warning);
    return result;
  }

  /** Applies a plan once the user has agreed, unless this is a dry run. */
  async carryOut<T>(plan: app.Plan<T>, flags: Flags, progress = "Working"): Promise<T> {
    const [planned, { question }] = [this.take(plan), plan];
    if (flags.dryRun) return planned;
    if (question && !flags.yes && !process.stdin.isTTY)
      throw new InputError(`there is no terminal at which to ask "${question}": add --yes, or --dry-run`);
    if (question && !(await this.agrees(question, flags))) throw new Error("nothing was changed");
    return this.take((await this.withProgress(progress, async () => plan.apply())) ?? { result: planned });
  }

  /** Where nobody can be asked, the answer is no. */
  async agrees(question: string, { dryRun, yes }: Flags): Promise<boolean> {
    if (yes || dryRun || !process.stdin.isTTY) return yes === true;
    const prompt = createInterface({ input: process.stdin, output: process.stderr });
    const answer = await prompt.question(`${printable(question)} [y/N] `).catch(() => "");
    prompt.close();
    return /^y(es)?$/i.test(answer.trim());
  }

  /** A line on the terminal that says what is being waited for, and is wiped afterwards. */
  async withProgress<T>(message: string, work: () => Promise<T>): Promise<T> {
    if (!process.stderr.isTTY) return work();
    process.stderr.write(`${message}…\r`);
    return work().finally(() => process.stderr.clearLine(0));
  }
}
