/** Rows of one file that name the same addresses. They agree that those are in use, but no row's reason may be lost. */

import { groupBy } from "../../../shared/base/lists.ts";
import { compare, quote, shorten } from "../../../shared/base/text.ts";
import { formatRange, IpSet, overlaps, sizeOf } from "../../../shared/ip/index.ts";
import type { Reservation } from "./reservations.ts";

const BETWEEN_REASONS = "; ";
/** As for a reason that is typed. */
const MOST_CHARACTERS = 500;
/** A file with a subnet and each of its hosts would otherwise bury the result under warnings. */
const MOST_WARNINGS = 20;

type Warn = (message: string) => void;

export function reasonsIn({ note = "" }: { note?: string }): string[] {
  return note.split(BETWEEN_REASONS).filter(Boolean);
}

export function joinReasons(rows: readonly { note?: string }[]): string {
  return shorten([...new Set(rows.flatMap(reasonsIn))].join(BETWEEN_REASONS), MOST_CHARACTERS);
}

/** For a source, whose rows may overlap: one row for each range. */
export function withoutRepeats(rows: readonly Reservation[], warn: Warn): Reservation[] {
  const groups = [...groupBy(rows, ({ range }) => formatRange(range)).values()];
  return merged(new Map(groups.map(([first, ...repeats]) => [first, repeats])), warn);
}

/** For plain reservations, which cannot overlap. The wider or earlier row is kept, and of the other what it adds. */
export function withoutOverlaps(rows: readonly Reservation[], warn: Warn): Reservation[] {
  const kept: { row: Reservation; part: Reservation; covered: Reservation[] }[] = [];
  let all = IpSet.empty;
  for (const row of rows.toSorted((a, b) => compare(sizeOf(b.range), sizeOf(a.range)))) {
    const added = [...IpSet.of([row.range]).outside(all)];
    if (added.length === 0) kept.find(({ part }) => overlaps(part.range, row.range))?.covered.push(row);
    kept.push(...added.map((range) => ({ row, part: { ...row, range }, covered: [] })));
    all = all.add(row.range);
  }
  const byRow = groupBy(kept, ({ row }) => row);
  return merged(new Map(rows.flatMap((row) => byRow.get(row) ?? []).map(({ part, covered }) => [part, covered])), warn);
}

/** Gives each row the reasons of the rows that it covers. */
function merged(coveredBy: ReadonlyMap<Reservation, Reservation[]>, warn: Warn): Reservation[] {
  const warnings: string[] = [];
  const describe = ({ where, range, note }: Reservation): string => `${where} (${formatRange(range)}, ${quote(note)})`;
  const rows = [...coveredBy].map(([row, covered]) => {
    const [first = row, ...others] = [row, ...covered].filter(({ note }) => note);
    for (const other of others.filter(({ note }) => note !== first.note))
      warnings.push(`${describe(first)} and ${describe(other)} name the same address, for different reasons`);
    return { ...row, note: joinReasons([row, ...covered]) };
  });
  for (const warning of warnings.slice(0, MOST_WARNINGS)) warn(warning);
  if (warnings.length > MOST_WARNINGS)
    warn(
      `${warnings.length - MOST_WARNINGS} more rows repeat an address. With --source, a row inside another keeps its own reason`,
    );
  return rows;
}
