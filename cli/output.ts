import { fstatSync, fsyncSync, writeFileSync } from "node:fs";
import { styleText } from "node:util";
import { stringify } from "csv-stringify/sync";
import { messageOf } from "../shared/base/errors.ts";
import { printable } from "../shared/base/text.ts";

export type Colour = "red" | "yellow" | "green";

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

export function csv(columns: readonly string[], rows: readonly (readonly string[])[]): string {
  return csvRows([columns, ...rows]);
}

/** For a spreadsheet: no cell can start a formula. */
export function csvRows(rows: readonly (readonly string[])[]): string {
  const cells = rows.map((row) => row.map(printable));
  // Unquoted, `;=` would start a formula in a spreadsheet that splits at semicolons.
  return stringify(cells, { escape_formulas: true, quoted_match: /[;\t]/ });
}

/** The count of an IPv6 range would take half a line. */
export function briefCount(count: bigint): string {
  return count < 10n ** 10n ? `${count}` : Number(count).toExponential(1);
}
