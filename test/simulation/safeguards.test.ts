// @module-tag slow
import { expect, it } from "vitest";
import { buildSimulation, findViolation } from "./build.ts";
import { SAFEGUARDS } from "./safeguards.ts";
import seeds from "./seeds.json" with { type: "json" };

const { runSchedule } = await buildSimulation();

it.each(Object.keys(SAFEGUARDS))("finds a violation without %s, and none with it", async (name) => {
  const found = await findViolation(name, seeds[name] ?? 0, 200);
  expect(found?.violation).toMatch(SAFEGUARDS[name].breaks);
  expect(await runSchedule(found.seed, { scenario: SAFEGUARDS[name].scenario })).toBeUndefined();
});
