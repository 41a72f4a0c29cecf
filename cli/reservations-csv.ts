/** Reservations from a CSV file, as a spreadsheet or NetBox saves it. */
import { CsvError, parse as parseCsv } from "csv-parse/sync";
import * as z from "zod";
import { InputError, ifValid, within } from "../shared/base/errors.ts";
import { parse } from "../shared/base/schema.ts";
import { shorten } from "../shared/base/text.ts";
import { bitsOf, parseCidr, type Range, single } from "../shared/ip/index.ts";
import { typedRange } from "./arguments.ts";

/** They are committed together, which at about a kilobyte each stays well inside Firestore's 10 MiB. */
const MOST_ROWS = 5000;
const MOST_BYTES = 10_000_000;
const MOST_TITLE_LINES = 20;

export interface Reservation {
  /** `file:line`. */
  where: string;
  range: Range;
  note: string;
  space?: string;
}

const COLUMNS = {
  address: ["address", "ipaddress", "ip", "addresses", "ipaddresses"],
  block: ["prefix", "cidr", "range", "subnet", "network"],
  start: ["startaddress", "start", "firstaddress", "from"],
  end: ["endaddress", "end", "lastaddress", "to"],
  note: ["reason", "note", "notes", "description", "comment", "comments", "dnsname", "hostname", "name"],
  space: ["space"],
  vrf: ["vrf"],
};

const records = z.array(z.object({ record: z.array(z.string()), info: z.object({ lines: z.number() }) }));

const simplified = (heading: string): string => heading.toLowerCase().replace(/[^a-z]/g, "");
const isHeader = (cells: string[]): boolean =>
  cells.some((cell) => [...COLUMNS.address, ...COLUMNS.block, ...COLUMNS.start].includes(simplified(cell)));

/** The header, or else the first row of data, decides where the table starts and what separates its cells. */
function findTable(lines: string[]): { start: number; delimiter: string; header: string[] | undefined } {
  for (const [start, line] of lines.slice(0, MOST_TITLE_LINES).entries()) {
    const splits = [",", ";", "\t", "|"].map((delimiter) => ({
      delimiter,
      cells: line.split(delimiter).map((cell) => cell.replaceAll('"', "").trim()),
    }));
    for (const { delimiter, cells } of splits.sort((a, b) => b.cells.length - a.cells.length)) {
      if (
        /^[\d.]{7,}([-/\s].*)?$|^[\da-f]*:[\da-f]*:[\da-f:./-]*$/i.test(cells[0] ?? "") &&
        !/^\d+\.\d+\.\d{4}|^\d\d?:\d\d:\d\d$/.test(cells[0] ?? "")
      )
        return { start, delimiter, header: undefined };
      // A title such as "IP addresses" is one word in a row of its own, with the real header below it.
      const isTitle =
        cells.filter(Boolean).length === 1 &&
        lines.slice(start + 1, MOST_TITLE_LINES).some((below) => isHeader(below.split(/[,;\t|]/)));
      if (isHeader(cells) && !isTitle) return { start, delimiter, header: cells };
    }
  }
  throw new InputError(
    'has no header with a column "address", "prefix" or "range", or "start address" and "end address"',
  );
}

export function parseReservations(text: string, file: string): Reservation[] {
  if (text.length > MOST_BYTES) throw new InputError(`${file}: is larger than 10 MB`);
  const lines = text.split("\n");
  const { start, delimiter, header } = within(file, () => findTable(lines));
  const rows = readRows(lines.slice(start).join("\n"), delimiter, file, start);
  const headings = (header ? (rows.shift()?.cells ?? []) : ["address", "note"]).map(simplified);
  if (rows.length === 0) throw new InputError(`${file}: has no rows`);
  if (rows.length > MOST_ROWS) throw new InputError(`${file}: has more than ${MOST_ROWS} rows: split it`);

  const cell = (cells: string[], column: keyof typeof COLUMNS): string =>
    COLUMNS[column].map((name) => cells[headings.indexOf(name)]).find(Boolean) ?? "";
  const vrfs = new Set(rows.map(({ cells }) => cell(cells, "vrf")));
  if (vrfs.size > 1 && !headings.includes("space"))
    throw new InputError(`${file}: has several VRFs: split it, or add a column "space"`);

  const problems: string[] = [];
  const reservations = rows.flatMap(({ line, cells }): Reservation[] => {
    const where = `${file}:${line}`;
    try {
      const [address, block, first, last] = [
        cell(cells, "address"),
        cell(cells, "block"),
        cell(cells, "start"),
        cell(cells, "end"),
      ];
      const range = address
        ? hostOrBlock(address)
        : first || last
          ? typedRange(`${withoutLength(first)}-${withoutLength(last)}`)
          : typedRange(block);
      return [
        {
          where,
          range,
          note: shorten(cell(cells, "note").replace(/\s+/g, " "), 500),
          space: cell(cells, "space") || undefined,
        },
      ];
    } catch (error) {
      if (!(error instanceof InputError)) throw error;
      problems.push(`${where}: ${error.message}`);
      return [];
    }
  });
  if (problems.length > 0) throw new InputError([...problems.slice(0, 20), "nothing was reserved"].join("\n"));
  return reservations;
}

function readRows(
  text: string,
  delimiter: string,
  file: string,
  linesAbove: number,
): { line: number; cells: string[] }[] {
  try {
    const rows = parse(
      records,
      parseCsv(text, { delimiter, info: true, trim: true, relax_column_count: true, relax_quotes: true }),
    );
    // A no-break space in a file that is not UTF-8 has become U+FFFD, and must not spoil the address beside it.
    const cleaned = (cell: string): string => cell.replace(/[\u200b\ufeff]|^\ufffd+(?=\d)|(?<=\d)\ufffd+$/g, "").trim();
    return rows
      .map(({ record, info }) => ({
        line: info.lines + linesAbove,
        cells: record.map(cleaned),
      }))
      .filter(({ cells }) => cells.some(Boolean) && !cells[0]?.startsWith("#"));
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    throw new InputError(`${file}:${Number(error.lines) + linesAbove}: ${error.message.split(":")[0]?.toLowerCase()}`);
  }
}

function withoutLength(text: string): string {
  return text.replace(/\/\d+$/, "");
}

/** NetBox writes an address with its subnet's length. Only a subnet's own first address stands for the whole of it. */
function hostOrBlock(text: string): Range {
  const cidr = ifValid(() => parseCidr(text));
  return cidr && (cidr.address !== cidr.first || cidr.length === bitsOf(cidr.first) - 1)
    ? single(cidr.address)
    : typedRange(text);
}
