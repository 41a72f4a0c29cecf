import { expect, it } from "vitest";
import { forecastFrom } from "../../app/addresses/forecast.ts";

/** The oldest day comes first, and 0 is a day without changes. */
const growthOf = (days) => new Map(days.flatMap((change, i) => (change ? [[days.length - 1 - i, change]] : [])));
const times = (count, ...days) => Array(count).fill(days).flat();

it.each([
  ["steady growth", 24n, times(28, 2), 28, "full in about 12 days"],
  ["growth on weekdays only", 50n, times(4, 7, 7, 7, 7, 7, 0, 0), 28, "full in about 10 days"],
  ["slow growth", 200n, times(28, 1), 28, "full in about 7 months"],
  ["a pool that is vast", 2n ** 64n, times(28, 100), 28, "room for over a year"],
  ["machines that are replaced", 5n, times(14, 3, -3), 28, "not filling up"],
  ["one burst three weeks ago", 5n, [200, ...times(20, 0)], 28, "not filling up"],
  ["one burst today, amid slow growth", 20n, [...times(27, 1), 500], 28, "full in about 20 days"],
  ["a pool that is emptying", 5n, times(28, -1), 28, "not filling up"],
  ["a quiet pool", 5n, [], 28, "not filling up"],
  ["a ledger of yesterday", 5n, [], 1, "too little history"],
  ["a new pool", 5n, [40, 40, 40], 28, "too little history"],
  ["only two bursts", 5n, [40, 0, 0, 40, 0], 28, "too little history"],
  ["no free address", 0n, [], 0, "full"],
])("forecasts for %s", (_, free, days, watched, text) => {
  expect(forecastFrom(free, growthOf(days), watched).text).toBe(text);
});
