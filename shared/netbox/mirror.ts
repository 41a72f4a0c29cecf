import { groupBy } from "../base/lists.ts";
import { printable } from "../base/text.ts";
import type { PoolView } from "../controller/index.ts";
import type { Cidr, Range } from "../ip/index.ts";
import { cidrsOf, formatRange, IpSet, lengthOf, overlaps, parseRange, single, sizeOf } from "../ip/index.ts";
import type { OwnedAllocation } from "../ledger/index.ts";
import { describeOwner, isKept } from "../ledger/index.ts";
import type { NetBoxRow } from "./rows.ts";

/**
 * Decides which rows NetBox should have for a space's allocations. A row is ours only if it has our tag and, at the end
 * of its description, the mark of this ledger and space. So a tag that somebody puts on a printer's row, or that a second
 * ledger uses too, gets no row deleted and no address freed.
 */

const MOST_DESCRIPTION = 200;
const MOST_ADDRESS_ROWS = 256n;
const ANY_MARK = / \[ledger [^\]]*\]$/;

/** A row as NetBox should have it. */
export interface MirrorRow {
  kind: "address" | "prefix";
  range: Range;
  length: number;
  status: "active" | "reserved";
  description: string;
  /** A cluster's object has it, as against a reservation or a cool-down. */
  isHeld: boolean;
}

export interface MirrorInput {
  prefixes: readonly Cidr[];
  mark: string;
  allocations: readonly OwnedAllocation[];
  cooling: IpSet;
  pools: readonly PoolView[];
}

export interface MirrorPlan {
  created: MirrorRow[];
  changed: { row: NetBoxRow; to: MirrorRow }[];
  deleted: NetBoxRow[];
  /** Blocks of ours for which NetBox has a prefix of somebody else's. */
  duplicates: NetBoxRow[];
}

export function markOf(ledgerId: string, space: string): string {
  return ` [ledger ${ledgerId.slice(0, 8)}/${space}]`;
}

function keyOf({ kind, range }: NetBoxRow | MirrorRow): string {
  return `${kind} ${formatRange(range)}`;
}

/** By kind and range. Of several allocations of one address, the row shows the one that is held. */
export function wantedRows({ prefixes, mark, allocations, cooling, pools }: MirrorInput): Map<string, MirrorRow> {
  const [wanted, mirrored] = [new Map<string, MirrorRow>(), IpSet.of(prefixes)];
  const want = (range: Range, text: string, state: string, pool?: string): void => {
    if (!mirrored.covers(range) || cidrsOf(range).length > 1) return;
    const offering = pools.filter(({ addresses, subnetLength }) => subnetLength && addresses.covers(range));
    const mask =
      (offering.find(({ name }) => name === pool) ?? offering[0])?.subnetLength ??
      Math.max(...prefixes.flatMap((each) => (overlaps(each, range) ? [each.length] : [])));
    const row: MirrorRow = {
      ...(range.first === range.last ? { kind: "address", length: mask } : { kind: "prefix", length: lengthOf(range) }),
      range,
      status: state === "held" ? "active" : "reserved",
      description: [...printable(text)].slice(0, MOST_DESCRIPTION - mark.length).join("") + mark,
      isHeld: state === "held" || state === "quarantined",
    };
    if (!wanted.has(keyOf(row))) wanted.set(keyOf(row), row);
  };
  for (const state of ["held", "quarantined", "reserved"]) {
    for (const { owner, allocation } of allocations.filter((each) => each.allocation.state === state)) {
      const holder = owner.cluster ? describeOwner(owner) : allocation.note;
      const text = state === "held" ? holder : `${isKept(allocation) ? "reserved for" : `${state}:`} ${holder}`;
      const range = parseRange(allocation.range);
      for (const part of allocation.detail?.value?.includes("-") ? rowsFor(range) : [range])
        want(part, text ?? "", state, allocation.pool);
    }
  }
  for (const part of cooling.intersect(mirrored).ranges.flatMap(rowsFor)) want(part, "cooling down", "cooling");
  return wanted;
}

/** Consecutive addresses get a row each, unless they are so many that they must be shown as prefixes. */
function rowsFor(range: Range): Range[] {
  if (sizeOf(range) > MOST_ADDRESS_ROWS) return cidrsOf(range);
  return Array.from({ length: Number(sizeOf(range)) }, (_, i) => single(range.first + BigInt(i)));
}

/**
 * A tagged row without a mark is taken over if we hold its address. One with another mark is taken over only if it names
 * the same holder too, as it does after a move to another space or into a new ledger.
 */
export function isOurs(row: NetBoxRow, tag: string, mark: string, wanted: ReadonlyMap<string, MirrorRow>): boolean {
  if (row.kind === "range" || !row.tags.includes(tag)) return false;
  if (row.description.endsWith(mark)) return true;
  const { isHeld = false, description = "" } = wanted.get(keyOf(row)) ?? {};
  if (!ANY_MARK.test(row.description)) return isHeld;
  return isHeld && description.replace(ANY_MARK, "") === row.description.replace(ANY_MARK, "");
}

/** Nothing is created where NetBox says already that the address is in use, since NetBox would refuse it at every sync. */
export function planMirror(
  wanted: ReadonlyMap<string, MirrorRow>,
  ours: readonly NetBoxRow[],
  others: readonly NetBoxRow[],
): MirrorPlan {
  const present = groupBy(ours, keyOf);
  const inUse = IpSet.of(others.flatMap(({ isInUse, range }) => (isInUse ? [range] : [])));
  const subnets = groupBy(
    others.filter(({ isInUse }) => !isInUse),
    keyOf,
  );
  const missing = [...wanted.values()].filter(
    (row) =>
      !present.has(keyOf(row)) && !(row.kind === "address" ? inUse.overlaps(row.range) : inUse.covers(row.range)),
  );
  return {
    created: missing.filter((row) => !subnets.has(keyOf(row))),
    changed: [...present].flatMap(([key, [row]]) => {
      const to = wanted.get(key);
      const isSame = to?.length === row.length && to.status === row.status && to.description === row.description;
      return to && !isSame ? [{ row, to }] : [];
    }),
    // Where a VRF allows duplicates, two syncs at once can each have created the row.
    deleted: [...present].flatMap(([key, rows]) => (wanted.has(key) ? rows.slice(1) : rows)),
    duplicates: missing.flatMap((row) => (row.isHeld && subnets.get(keyOf(row))) || []),
  };
}
