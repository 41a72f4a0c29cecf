import { expect, it } from "vitest";
import { runSchedule, SCENARIOS } from "./schedule.ts";

// The quick tests run one schedule of every second scenario.
const [SCHEDULES, EVERY] = process.env.IPLEDGER_TEST_QUICK ? [1, 2] : [20, 1];
const seedsOf = (scenario, count) => Array.from({ length: count }, (_, i) => scenario + i * SCENARIOS.length);

it.each(SCENARIOS.flatMap(([name], i) => (i % EVERY === 0 ? [[name, i]] : [])))(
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
