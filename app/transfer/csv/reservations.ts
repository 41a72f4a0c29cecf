/** Reservations from a CSV file. No address that a row gives as its own is dropped without an error. */

import { attempt, InputError, ifValid } from "../../../shared/base/errors.ts";
import { readText } from "../../../shared/base/files.ts";
import { suggestion } from "../../../shared/base/schema.ts";
import { listSome, quote, shorten } from "../../../shared/base/text.ts";
import {
  bitsOf,
  contains,
  familyOf,
  IpSet,
  parseAddress,
  parseCidr,
  parseRange,
  type Range,
  single,
} from "../../../shared/ip/index.ts";
import { typedRange } from "../../input.ts";
import type { Outcome } from "../../operation.ts";
import { NOTE_HEADINGS, namesAddresses, type Role, roleOf, simplified } from "./columns.ts";
import { looksLikeAddress, type Row, readRows } from "./rows.ts";

/** They are committed together, which at about a kilobyte each stays well inside Firestore's 10 MiB. */
const MOST_ROWS = 5000;

export interface Reservation {
  /** `file:line`. */
  where: string;
  range: Range;
  note: string;
  space?: string;
}

export interface CsvOptions {
  vrf?: string;
  ignoreColumn?: string[];
  /** A source's rows are committed in batches, so there may be any number of them. */
  source?: string;
}

interface Cell {
  heading: string;
  role: Role;
  text: string;
}

export function readReservations(file: string, options: CsvOptions & { encoding?: string }): Outcome<Reservation[]> {
  const warnings: string[] = [];
  const result = parseReservations(readText(file, options), file, options, (warning) => warnings.push(warning));
  const garbled = result.find(({ note }) => note.includes("\ufffd"));
  if (!garbled || options.encoding) return { result, warnings };
  throw new InputError(
    `${garbled.where}: ${quote(garbled.note)} is not UTF-8: name the file's encoding, as in --encoding windows-1252`,
  );
}

type Warn = (message: string) => void;
type CellsRow = Omit<Row, "cells"> & { cells: Cell[] };

/** The rows that are meant: those of one VRF that have an address of their own. */
function rowsIn(text: string, file: string, { vrf, ignoreColumn = [] }: CsvOptions, warn?: Warn): CellsRow[] {
  const ignored = ignoreColumn.map((heading) => heading.toLowerCase());
  const all = readRows(text, file).map((row) => ({ ...row, cells: cellsOf(row, ignored) }));
  // An Infoblox export also has objects that own no address, such as zones and aliases.
  const skipped = new Set(
    all.filter(({ type, cells }) => type && !cells.some(({ heading }) => namesAddresses(heading))),
  );
  if (skipped.size > 0) {
    const types = listSome([...new Set([...skipped].map(({ type = "" }) => type))]);
    warn?.(`${file}: skipped ${skipped.size} rows that have no address of their own (${types})`);
  }
  return inOneVrf(
    all.filter((row) => !skipped.has(row)),
    file,
    vrf,
  );
}

export function parseReservations(text: string, file: string, options: CsvOptions = {}, warn?: Warn): Reservation[] {
  const { source } = options;
  const refuseTooMany = (rows: readonly CellsRow[] = []): void => {
    const past = source ? undefined : rows[MOST_ROWS];
    if (past) throw new InputError(`${file}:${past.line}: has more than ${MOST_ROWS} rows: split it, or add --source`);
  };
  // To read all of a file that is far too long takes many seconds, and its beginning shows as much.
  const beginning = text.split("\n", 2 * MOST_ROWS);
  if (beginning.length === 2 * MOST_ROWS) refuseTooMany(ifValid(() => rowsIn(beginning.join("\n"), file, options)));
  const rows = rowsIn(text, file, options, warn);
  if (rows.length === 0) {
    const advice = source ? `. To free all that the source has, run "ipledger release --source ${source}"` : "";
    throw new InputError(`${file}: has no rows${advice}`);
  }
  refuseTooMany(rows);

  const problems: string[] = [];
  const reservations = rows.flatMap(({ line, cells }): Reservation[] => {
    const [where, ranges] = [`${file}:${line}`, attempt(() => rangesOf(cells))];
    if (ranges instanceof InputError) problems.push(`${where}: ${ranges.message}`);
    const [note, space] = [noteOf(cells), textOf(cells, "space")];
    return ranges instanceof InputError ? [] : ranges.map((range) => ({ where, range, note, space }));
  });
  if (problems.length > 0) throw new InputError([...problems.slice(0, 20), "nothing was reserved"].join("\n"));
  if (reservations.length > MOST_ROWS && !source)
    throw new InputError(`${file}: has more than ${MOST_ROWS} addresses: split it, or add --source`);
  return reservations;
}

/** Leaves out empty cells. A file without a header has the address first, and then the reason or a subnet's length. */
function cellsOf({ cells, headings, type = "" }: Row, ignored: string[]): Cell[] {
  return cells.flatMap((text, i): Cell[] => {
    const second = /^\d{1,3}$/.test(text) && /\.0$|::$/.test(cells[0] ?? "") ? "length" : "note";
    const implied =
      i === 0 ? "address" : i === 1 && !looksLikeAddress(text) && !text.startsWith("/") ? second : undefined;
    const heading = (headings.length > 0 ? headings[i] : implied) || `${i + 1}`;
    const role = roleOf(heading) === "address" && /network(container)?$/.test(type) ? "block" : roleOf(heading);
    if (!text || ignored.includes(heading.toLowerCase())) return [];
    // A column named "prefix" or "cidr" may hold only a length.
    return [{ heading, text, role: role === "block" && /^\/?\d{1,3}$|^255\./.test(text) ? "mask" : role }];
  });
}

function textOf(cells: Cell[], role: Role): string | undefined {
  return cells.find((cell) => cell.role === role)?.text;
}

function noteOf(cells: Cell[]): string {
  const notes = NOTE_HEADINGS.flatMap((name) => cells.filter(({ heading }) => simplified(heading) === name));
  return shorten((notes[0]?.text ?? "").replace(/\s+/g, " "), 500);
}

/** Each VRF is a routing domain of its own, so their addresses must not end up in one space. */
function inOneVrf<T extends { cells: Cell[]; headings: string[] }>(
  rows: T[],
  file: string,
  wanted: string | undefined,
): T[] {
  // NetBox calls the table that is in no VRF "Global", Infoblox "default", and phpIPAM "default" or nothing.
  const named = (text = ""): string =>
    text
      .normalize("NFKC")
      .toLowerCase()
      .replace(/^(default)?$/, "global");
  const vrfOf = ({ cells }: T): string => named(textOf(cells, "vrf"));
  // Infoblox's DNS records have no such column, so they may belong to any VRF.
  const saysVrf = ({ headings }: T): boolean => headings.some((heading) => roleOf(heading) === "vrf");
  const vrfsOf = (some: T[]): string[] => [...new Set(some.filter(saysVrf).map(vrfOf))];
  if (wanted !== undefined) {
    if (vrfsOf(rows).includes(named(wanted)))
      return rows.filter((row) => !saysVrf(row) || vrfOf(row) === named(wanted));
    throw new InputError(`${file}: has no VRF ${quote(wanted)}${suggestion(wanted, vrfsOf(rows))}`);
  }
  const mixed = vrfsOf(rows.filter(({ cells }) => !textOf(cells, "space")));
  if (mixed.length <= 1) return rows;
  throw new InputError(`${file}: has several VRFs (${listSome(mixed)}): pick one with --vrf, or add a column "space"`);
}

/** The one value that a row has for a role. Two, as for a second range, would need to be paired up. */
function onlyTextOf(cells: Cell[], role: Role, meaningOf: (text: string) => unknown = String): string | undefined {
  const [first, ...others] = cells.filter((cell) => cell.role === role);
  const second = first && others.find(({ text }) => meaningOf(text) !== meaningOf(first.text));
  if (second) throw new InputError(`column ${quote(second.heading)} has a second ${role}: give it a row of its own`);
  return first?.text;
}

function rangesOf(cells: Cell[]): Range[] {
  const listed = (role: Role): string[] => cells.flatMap((cell) => (cell.role === role ? itemsOf(cell.text) : []));
  const [mask, start, end] = [
    onlyTextOf(cells, "mask", lengthIn),
    onlyTextOf(cells, "start"),
    onlyTextOf(cells, "end"),
  ];
  const withMask = (text: string): string => (mask && !/[-–—/]/.test(text) ? `${text}/${lengthIn(mask)}` : text);
  const addresses = listed("address");
  const ranges = addresses.map((text) => hostOrBlock(withMask(text)));
  if (start || end) ranges.push(typedRange(`${withoutLength(start ?? addresses[0])}-${withoutLength(end)}`));
  // Beside an address, a CIDR that contains it is only its subnet, and a word is only that subnet's name.
  const own = [...ranges];
  for (const text of listed("block")
    .filter((each) => own.length === 0 || looksLikeAddress(each))
    .map(withMask)) {
    if (!isSubnetOf(own, text)) ranges.push(blockOf(text));
  }
  if (ranges.length === 0) throw new InputError("the row has no address");
  const left = cells.find((cell) => saysMore(cell, ranges));
  if (!left) return ranges;
  throw new InputError(
    `column ${quote(left.heading)} has ${quote(left.text)}, which would not be reserved: rename it to "address", "end address" or "netmask", or pass --ignore-column`,
  );
}

function isSubnetOf(ranges: Range[], text: string): boolean {
  const cidr = ifValid(() => parseCidr(text));
  return cidr !== undefined && cidr.address === cidr.first && ranges.some((range) => contains(cidr, range));
}

/** Whether a cell that has not been read would widen the row, or add an address to it. */
function saysMore({ role, text }: Cell, ranges: Range[]): boolean {
  const all = IpSet.of(ranges);
  if (role === "count") return /^\d+$/.test(text) && BigInt(text) > all.size;
  if (role !== "unknown") return false;
  if (/^\/\d{1,3}$/.test(text)) return all.size === 1n;
  const items = itemsOf(text).filter((item) => /^\d+(\.\d+){3}/.test(item) || ifValid(() => parseRange(item)));
  const isRead = (item: string): boolean =>
    isSubnetOf(ranges, item) || Boolean(ifValid(() => all.covers(hostOrBlock(item))));
  // An address in the middle of a sentence is only mentioned.
  return items[0] === itemsOf(text)[0] && !items.every(isRead);
}

/** One cell may list several addresses. Blanks around a range's dash do not separate two. */
function itemsOf(text: string): string[] {
  return text
    .replace(/\s*([-–—/])\s*/g, "$1")
    .split(/[\s,;]+/)
    .filter(Boolean);
}

function withoutLength(text = ""): string {
  return text.replace(/\/\d+$/, "");
}

/** A prefix length, from `24`, `/24` or `255.255.255.0`. */
function lengthIn(mask: string): number {
  if (/^\/?\d{1,3}$/.test(mask)) return Number(mask.replace("/", ""));
  const address = parseAddress(mask);
  const bits = address.toString(2).padStart(32, "0");
  if (familyOf(address) !== 4 || !/^1*0*$/.test(bits)) throw new InputError(`${quote(mask)} is not a netmask`);
  return bits.lastIndexOf("1") + 1;
}

/** NetBox writes an address with its subnet's length. Only a subnet's own first address stands for the whole of it. */
function hostOrBlock(text: string): Range {
  const cidr = ifValid(() => parseCidr(text));
  return cidr && (cidr.address !== cidr.first || cidr.length === bitsOf(cidr.first) - 1)
    ? single(cidr.address)
    : typedRange(text);
}

/**
 * An address that could begin a subnet, under a heading for subnets, most likely has its length in an unknown column.
 */
function blockOf(text: string): Range {
  const address = ifValid(() => parseAddress(text));
  if (address !== undefined && address % 4n === 0n)
    throw new InputError(`${quote(text)} has no prefix length or netmask: add one, or name the column "address"`);
  return typedRange(text);
}
