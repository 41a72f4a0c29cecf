/** Finds the tables in a CSV file, and gives each row of data the headings that apply to it. */

import { CsvError, parse as parseCsv } from "csv-parse/sync";
import * as z from "zod";
import { InputError, ifValid } from "../../../shared/base/errors.ts";
import { parse } from "../../../shared/base/schema.ts";
import { quote } from "../../../shared/base/text.ts";
import { contains, parseCidr, parseRange } from "../../../shared/ip/index.ts";
import { namesAddresses, roleOf } from "./columns.ts";

const MOST_TITLE_LINES = 20;
const DELIMITERS = [",", ";", "\t", "|"];

interface Line {
  line: number;
  cells: string[];
}

export interface Row extends Line {
  /** Empty in a file that has no header. */
  headings: string[];
  /** In an Infoblox export: the kind of object, such as `network`. */
  type?: string;
}

const records = z.array(z.object({ record: z.array(z.string()), info: z.object({ lines: z.number() }) }));

/** Loose, so that a mistyped address counts as data and is reported. Dates and times do not count. */
export function looksLikeAddress(text = ""): boolean {
  return (
    /^\d+\.\d+\.\d{1,3}(?!\d)|^[\da-f]*:[\da-f]*:[\da-f:./ -]*$/i.test(text) &&
    !/^\d\d?:\d\d:\d\d(\.\d+)?$|^([\da-f]{2}:){5}[\da-f]{2}$/i.test(text)
  );
}

/** Infoblox has a header for each type of object. Each row begins with its type. */
function infobloxTypeOf([first = ""]: string[]): string | undefined {
  return /^header-(\w+)$/i.exec(first)?.[1]?.toLowerCase();
}

function isHeader(cells: string[]): boolean {
  return infobloxTypeOf(cells) !== undefined || (cells.some(namesAddresses) && !cells.some(looksLikeAddress));
}

function filled(cells: string[]): number {
  return cells.filter(Boolean).length;
}

/** The first header or, without one, the first row of data decides what separates the cells. */
function findTable(text: string, file: string): { start: number; delimiter: string } {
  const splits = text.split("\n", MOST_TITLE_LINES).flatMap((line, start) =>
    DELIMITERS.map((delimiter) => ({
      start,
      delimiter,
      cells: line.split(delimiter).map((cell) => cell.replaceAll('"', "").trim()),
    })).sort((a, b) => b.cells.length - a.cells.length),
  );
  const headers = splits.filter(({ cells }) => isHeader(cells));
  const data = splits.find(({ cells }) => cells.some(looksLikeAddress));
  // A title such as "IP addresses" looks like a header of one column, but has the real header below it.
  const found = headers.find(({ cells }) => filled(cells) > 1) ?? headers[0] ?? data;
  // A line that has a mistyped address is data too, and must be reported.
  const mistyped = splits.find(({ cells }) => /^\S*\d\.\w+\.\w+\.\w/.test(cells[0] ?? ""));
  if (found)
    return {
      delimiter: found.delimiter,
      start: Math.min(...[found, data, mistyped].map((each) => (each ?? found).start)),
    };
  throw new InputError(
    `${file}: has no header with a column "address", "prefix" or "range", or "start address" and "end address"`,
  );
}

function linesOf(text: string, file: string): Line[] {
  const { start, delimiter } = findTable(text, file);
  const options = { delimiter, info: true, trim: true, relax_column_count: true, relax_quotes: true };
  // A no-break space in a file that is not UTF-8 has become U+FFFD, and must not spoil the address beside it.
  const cleaned = (cell: string): string => cell.replace(/[\u200b\ufeff]|^\ufffd+(?=\d)|(?<=\d)\ufffd+$/g, "").trim();
  try {
    const parsed = parse(records, parseCsv(text.split("\n").slice(start).join("\n"), options));
    const joined = parsed.find(({ record }) =>
      record.some((cell) => cell.match(/\n[\da-f.:/]{7,}(.)/i)?.[1] === delimiter),
    );
    if (joined)
      throw new InputError(`${file}:${joined.info.lines + start}: a stray quote has joined this row to the one above`);
    return parsed
      .map(({ record, info }) => ({ line: info.lines + start, cells: record.map(cleaned) }))
      .filter(({ cells }) => filled(cells) > 0);
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    throw new InputError(`${file}:${Number(error.lines) + start}: ${error.message.split(":")[0]?.toLowerCase()}`);
  }
}

/**
 * A title fills one cell, a few lines above a header. phpIPAM puts a subnet there, with its addresses in the table
 * below. Any other address is data wherever it stands.
 */
function isTitle([title, ...below]: Line[]): boolean {
  const header = below.findIndex(({ cells }) => filled(cells) > 1 || isHeader(cells));
  if (!title || filled(title.cells) > 1 || !isHeader(below[header]?.cells ?? [])) return false;
  const text = title.cells.find(Boolean) ?? "";
  if (!looksLikeAddress(text)) return true;
  const subnet = ifValid(() => parseCidr(text.split(" ")[0] ?? ""));
  const first = below[header + 1]?.cells.find(looksLikeAddress);
  const range = first === undefined ? undefined : ifValid(() => parseRange(first));
  const hasEmptyTable = !range || isTitle(below.slice(header + 1));
  return subnet !== undefined && (hasEmptyTable || contains(subnet, range));
}

export function readRows(text: string, file: string): Row[] {
  const lines = linesOf(text, file);
  const byType = new Map<string, string[]>();
  let headings: string[] = [];
  return lines.flatMap(({ line, cells }, i): Row[] => {
    const [declared, type = ""] = [infobloxTypeOf(cells), cells[0]?.toLowerCase()];
    const isComment = type.startsWith("#") && !cells.slice(1).some(looksLikeAddress) && !isHeader(cells.slice(1));
    const isBlock = roleOf(headings[0] ?? "") === "block" && looksLikeAddress(type);
    if (declared) byType.set(declared, cells);
    else if (byType.has(type)) return [{ line, cells, type, headings: byType.get(type) ?? [] }];
    else if (isComment || (!isBlock && isTitle(lines.slice(i, i + MOST_TITLE_LINES)))) return [];
    else if (byType.size > 0) throw new InputError(`${file}:${line}: no header is given for ${quote(type)}`);
    // Under a header, a row whose address is missing may have a word such as "network" in another column.
    else if (isHeader(cells) && (headings.length === 0 || cells.every((cell, column) => cell || !headings[column])))
      headings = cells;
    else return [{ line, cells, headings }];
    return [];
  });
}
