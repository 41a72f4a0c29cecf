/** The map of one pool: which of its addresses are in which state. */

import { compare } from "../../shared/base/text.ts";
import { contains, formatAddress, IpSet, parseRange, type Range, single, sizeOf } from "../../shared/ip/index.ts";
import { describeOwner } from "../../shared/ledger/index.ts";
import type { Pool } from "../fleet-findings.ts";
import { table } from "../output.ts";
import { allocationsWithin, type SpaceState } from "./counts.ts";

const SYMBOLS = { held: "#", reserved: "R", quarantined: "Q", withheld: "W", cooling: "~", free: "." };
/** Sixteen rows of the grid. */
const MOST_CELLS = 1024n;

interface Segment {
  range: Range;
  state: keyof typeof SYMBOLS;
  holder: string;
}

export function segmentsOf(pool: Pool, { space, allocations, withheld }: SpaceState): Segment[] {
  const held = allocationsWithin(pool, allocations).map(({ owner, allocation: { range, state, note } }) => ({
    range: parseRange(range),
    state,
    holder: state === "reserved" ? (note ?? "") : describeOwner(owner),
  }));
  const unheld = pool.addresses.subtract(IpSet.of(held.map(({ range }) => range)));
  const [unused, cooling] = [unheld.subtract(withheld), space.cooling(Date.now())];
  const of = (set: IpSet, state: Segment["state"]): Segment[] =>
    set.ranges.map((range) => ({ range, state, holder: "" }));
  return [
    ...held,
    ...of(unheld.intersect(withheld), "withheld"),
    ...of(unused.intersect(cooling), "cooling"),
    ...of(unused.subtract(cooling), "free"),
  ].sort((a, b) => compare(a.range.first, b.range.first));
}

/** One character an address, for a pool that is small enough. */
export function grid({ addresses }: Pool, segments: Segment[]): string {
  const [first, last] = [addresses.ranges[0]?.first, addresses.ranges.at(-1)?.last];
  if (first === undefined || last === undefined || sizeOf({ first, last }) > MOST_CELLS) return "";
  const rows: string[][] = [];
  for (let start = first - (first % 64n); start <= last; start += 64n) {
    const cells = Array.from({ length: 64 }, (_, i) => {
      const segment = segments.findLast(({ range }) => contains(range, single(start + BigInt(i))));
      return (i > 0 && i % 16 === 0 ? " " : "") + (segment ? SYMBOLS[segment.state] : "_");
    });
    rows.push([formatAddress(start), cells.join("")]);
  }
  return table(
    [
      "FROM",
      `${Object.entries(SYMBOLS)
        .map(([state, symbol]) => `${symbol} ${state}`)
        .join("  ")}  _ not in the pool`,
    ],
    rows,
  );
}
