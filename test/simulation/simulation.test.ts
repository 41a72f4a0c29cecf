import { expect, it } from "vitest";
import { runSchedule, SCENARIOS } from "./schedule.ts";

const SCHEDULES = Number(process.env.IPLEDGER_TEST_SCHEDULES ?? 20);
const seedsOf = (scenario, count) => Array.from({ length: count }, (_, i) => scenario + i * SCENARIOS.length);

it.each(SCENARIOS.map(([name], i) => [name, i]))(
  `keeps every guarantee through ${SCHEDULES} schedules: %s`,
  async (_, i) => {
    for (const seed of seedsOf(i, SCHEDULES)) expect(await runSchedule(seed)).toBeUndefined();
  },
);

it("replays a seed exactly", async () => {
  for (const seed of [...SCENARIOS.keys()].slice(0, SCHEDULES)) {
    const [first, second] = [[], []];
    for (const trace of [first, second]) await runSchedule(seed, { trace });
    expect([first.length > 10, second]).toEqual([true, first]);
  }
});
