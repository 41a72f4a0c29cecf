import { describe, expect, it } from "vitest";
import { buildSimulation } from "./build.ts";
import { FUNCTION_SCENARIOS } from "./scenarios.ts";

const { runSchedule, SCENARIOS } = await buildSimulation();

// The short form runs one schedule of every second scenario. A fleet's schedule takes longer than a function's.
describe.each([
  ["in short", []],
  ["in full", ["slow"]],
])("%s", (_, tags) => {
  const isShort = tags.length === 0;
  const schedulesOf = (name) => (isShort ? 1 : name in FUNCTION_SCENARIOS ? 20 : 10);

  it.each(SCENARIOS.flatMap(([name], i) => (isShort && i % 2 ? [] : [[schedulesOf(name), name, i]])))(
    "keeps every guarantee through %i schedules: %s",
    { tags },
    async (count, _, i) => {
      for (let n = 0; n < count; n++) expect(await runSchedule(i + n * SCENARIOS.length)).toBeUndefined();
    },
  );

  it("replays a seed exactly", { tags }, async () => {
    for (const seed of [...SCENARIOS.keys()].slice(0, isShort ? 1 : undefined)) {
      const [first, second] = [[], []];
      for (const trace of [first, second]) await runSchedule(seed, { trace });
      expect([first.length > 10, second]).toEqual([true, first]);
    }
  });
});
