import { fstatSync, fsyncSync, writeFileSync } from "node:fs";
import { styleText } from "node:util";
import { Option } from "commander";
import { stringify } from "csv-stringify/sync";
import { messageOf } from "../shared/base/errors.ts";
import { printable } from "../shared/base/text.ts";

export interface OutputOptions {
  output?: string;
}

export type Colour = "red" | "yellow" | "green";

export function outputOption(formats = ["table", "json"]): Option {
  return new Option("-o, --output <format>", "how to print it").choices(formats).default(formats[0]);
}

/** All that a command prints as its result goes through here, so that a lost part of it fails the command. */
export function printText(text: string): void {
  const { fd } = process.stdout;
  if (!fstatSync(fd).isFile()) return void process.stdout.write(text);
  try {
    // On a disk that fills up, Node's own stream for a file drops the rest of the text without an error.
    writeFileSync(fd, text);
    // A network file system reports a full disk only now.
    fsyncSync(fd);
  } catch (error) {
    throw incompleteOutput(error);
  }
}

export function incompleteOutput(error: unknown): Error {
  return new Error(`the output is incomplete, because it could not be written: ${messageOf(error)}`);
}

export function printLine(text: string): void {
  printText(`${text}\n`);
}

export function print({ output }: OutputOptions, value: unknown, readable: () => string): void {
  printLine(output === "json" ? json(value) : readable());
}

/** Counts above 2^53 become strings. JSON leaves some control characters bare, so those are escaped too. */
export function json(value: unknown): string {
  const exact = (_: string, each: unknown): unknown =>
    typeof each !== "bigint" ? each : each <= Number.MAX_SAFE_INTEGER ? Number(each) : `${each}`;
  return JSON.stringify(value, exact, 2).split("\n").map(printable).join("\n");
}

function paint(text: string, colour: Colour | undefined): string {
  return colour && process.stdout.isTTY && !process.env.NO_COLOR ? styleText(colour, text) : text;
}

/** Columns aligned as kubectl aligns them. Every cell is made safe for a terminal. */
export function table(
  header: readonly string[],
  rows: readonly (readonly string[])[],
  colourOf?: (row: number) => Colour | undefined,
): string {
  const lines = [header, ...rows].map((row) => row.map((cell) => printable(cell) || "-"));
  const widths = header.map((_, column) =>
    lines.reduce((widest, line) => Math.max(widest, line[column]?.length ?? 0), 0),
  );
  const aligned = lines.map((line) =>
    line
      .map((cell, column) => cell.padEnd(widths[column] ?? 0))
      .join("   ")
      .trimEnd(),
  );
  return aligned.map((line, i) => paint(line, i > 0 ? colourOf?.(i - 1) : undefined)).join("\n");
}

/** For a spreadsheet: no cell can start a formula. */
export function csv(columns: readonly string[], rows: readonly (readonly string[])[]): string {
  const cells = rows.map((row) => row.map(printable));
  // Unquoted, `;=` would start a formula in a spreadsheet that splits at semicolons.
  return stringify(cells, { header: true, columns, escape_formulas: true, quoted_match: /[;\t]/ });
}

/** The count of an IPv6 range would take half a line. */
export function briefCount(count: bigint): string {
  return count < 10n ** 10n ? `${count}` : Number(count).toExponential(1);
}

/** In its largest unit of which there are two, as kubectl shows an age. */
export function age(since: string, until?: string): string {
  const seconds = Math.max(0, ((until ? Date.parse(until) : Date.now()) - Date.parse(since)) / 1000);
  const [unit, size] = Object.entries({ d: 86_400, h: 3600, m: 60 }).find(([, each]) => seconds >= 2 * each) ?? [
    "s",
    1,
  ];
  return `${Math.floor(seconds / size)}${unit}`;
}

export function printError(message: string): void {
  for (const line of message.split("\n")) console.error(`error: ${printable(line)}`);
}

export function printWarning(message: string): void {
  console.error(`warning: ${printable(message)}`);
}

export function counted(count: number, one: string, many = `${one}s`): string {
  return `${count} ${count === 1 ? one : many}`;
}

/** A line on the terminal that says what is being waited for, and is wiped afterwards. */
export async function withProgress<T>(message: string, work: () => Promise<T>): Promise<T> {
  if (!process.stderr.isTTY) return work();
  process.stderr.write(`${message}…\r`);
  return work().finally(() => process.stderr.clearLine(0));
}

/** Each word stays text in a shell, whoever chose it. */
export function shellWords(...words: string[]): string {
  return words.map((word) => (/^[-\w./=:,@]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
}
