import { expect, it } from "vitest";
import { runSchedule, SCENARIOS } from "./schedule.ts";

const seedsOf = (scenario, count) => Array.from({ length: count }, (_, i) => scenario + i * SCENARIOS.length);

it.each(SCENARIOS.map(([name], i) => [name, i]))("keeps every guarantee through 20 schedules: %s", async (_, i) => {
  for (const seed of seedsOf(i, 20)) expect(await runSchedule(seed)).toBeUndefined();
});

it("replays a seed exactly", async () => {
  for (const seed of SCENARIOS.keys()) {
    const [first, second] = [[], []];
    for (const trace of [first, second]) await runSchedule(seed, { trace });
    expect([first.length > 10, second]).toEqual([true, first]);
  }
});
