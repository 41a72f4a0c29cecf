/** Pure: when a pool will be full, if it goes on as it has in the last weeks. */

import { firstIndex, groupBy } from "../../shared/base/lists.ts";
import { compare } from "../../shared/base/text.ts";
import type { PoolView } from "../../shared/controller/index.ts";
import { blockSize, contains, sizeOf } from "../../shared/ip/index.ts";
import { gateOf, type Space } from "../../shared/ledger/index.ts";
import { counted } from "../text.ts";
import { type Change, DAY_MS, RECENT_DAYS } from "./changes.ts";

/** A pool must have been watched for this many days. To count as filling, it must also have changed on that many. */
const LEAST_DAYS = 4;
/** Four weeks say nothing about what lies further ahead. */
const MOST_DAYS_AHEAD = 365;

export interface Forecast {
  state: "full" | "filling" | "steady" | "unknown";
  /** While it is filling: in how many days it will be full. */
  days?: number;
  text: string;
}

const UNKNOWN: Forecast = { state: "unknown", text: "too little history" };

/** The median of the slopes between all pairs of days, which one burst of claims does not sway. */
function growthPerDay(levels: readonly number[]): number {
  const slopes = levels.flatMap((level, i) => levels.slice(0, i).map((before, j) => (level - before) / (i - j)));
  return slopes.sort((a, b) => a - b)[Math.floor((slopes.length - 1) / 2)] ?? 0;
}

function inWords(days: number): string {
  if (days > 90) return counted(Math.round(days / 30), "month");
  return days > 21 ? counted(Math.round(days / 7), "week") : counted(days, "day");
}

/** `growth` is by the number of days ago, and has no entry for a day without changes. */
export function forecastFrom(free: bigint, growth: ReadonlyMap<number, number>, watchedDays: number): Forecast {
  if (free === 0n) return { state: "full", text: "full" };
  // The days before its first change are left out, since the pool may not have existed then.
  const days = growth.size > 0 ? Math.max(...growth.keys()) + 1 : watchedDays;
  if (days < LEAST_DAYS) return UNKNOWN;
  let level = 0;
  const levels = Array.from({ length: days }, (_, i) => {
    level += growth.get(days - 1 - i) ?? 0;
    return level;
  });
  const perDay = growthPerDay(levels);
  if (perDay > 0 && growth.size < LEAST_DAYS) return UNKNOWN;
  if (perDay <= 0) return { state: "steady", text: "not filling up" };
  const left = Math.max(1, Math.round(Number(free) / perDay));
  if (left > MOST_DAYS_AHEAD) return { state: "steady", text: "room for over a year" };
  return { state: "filling", days: left, text: `full in about ${inWords(left)}` };
}

/** Every change to a pool's addresses counts, whichever cluster or pool of the space made it. */
export function forecaster(
  changes: readonly Change[],
  now: number,
  spaces: readonly Space[],
): (pool: Omit<PoolView, "waiting">, free: bigint) => Forecast {
  const bySpace = groupBy(
    changes.toSorted((a, b) => compare(a.range.first, b.range.first)),
    ({ space }) => space,
  );
  const daysAgo = (time: number): number => Math.min(RECENT_DAYS - 1, Math.max(0, Math.floor((now - time) / DAY_MS)));
  const imports = new Map(
    spaces.map(({ name, members }) => [
      name,
      Object.values(members)
        .map(({ completeSince }) => completeSince)
        .sort()[0],
    ]),
  );
  return ({ space, addresses, blockLength, nested }, free) => {
    const [here, growth] = [bySpace.get(space) ?? ([] as Change[]), new Map<number, number>()];
    for (const own of addresses.ranges) {
      const unit = Number(blockLength === undefined ? 1n : blockSize(own.first, blockLength));
      const [start, end] = [own.first, own.last + 1n].map((edge) =>
        firstIndex(here, ({ range }) => range.first >= edge),
      );
      // A prefix that others nest in takes no room in itself.
      for (const { kind, at, range } of here
        .slice(start, end)
        .filter(({ range }) => !nested || !contains(range, own))) {
        const size = Number(sizeOf(range)) / unit;
        growth.set(daysAgo(at), (growth.get(daysAgo(at)) ?? 0) + (kind === "allocated" ? size : -size));
      }
    }
    const imported = imports.get(space) ?? imports.get(gateOf(space));
    return forecastFrom(free, growth, imported ? daysAgo(Date.parse(imported)) : 0);
  };
}
