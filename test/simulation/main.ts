/**
 * `npm run simulate -- SEED` replays one schedule with its trace, and `-- FIRST LAST` runs a range. `--scenario NAME`
 * keeps to one scenario, and `--without NAME` takes a safeguard out first.
 * `--find-seeds [--without NAME]` brings seeds.json up to date.
 */
import { readFileSync, writeFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { buildSimulation, findViolation } from "./build.ts";
import { SAFEGUARDS } from "./safeguards.ts";

const SEEDS = new URL("seeds.json", import.meta.url);
const { values, positionals } = parseArgs({
  options: {
    scenario: { type: "string" },
    without: { type: "string" },
    "find-seeds": { type: "boolean" },
    tries: { type: "string", default: "1000" },
  },
  allowPositionals: true,
});

async function findSeeds(names) {
  const read = () => JSON.parse(readFileSync(SEEDS, "utf8"));
  for (const name of names) {
    const found = await findViolation(name, read()[name] ?? 0, Number(values.tries));
    console.log(`${name}: ${found?.violation ?? "NOT MISSED"}`);
    if (found) writeFileSync(SEEDS, `${JSON.stringify({ ...read(), [name]: found.seed }, undefined, 2)}\n`);
    else process.exitCode = 1;
  }
}

async function runRange(first = 0, last = undefined) {
  const { runSchedule } = await buildSimulation(values.without);
  let failures = 0;
  for (let seed = first; seed <= (last ?? first); seed++) {
    const trace = last === undefined ? [] : undefined;
    const violation = await runSchedule(seed, { trace, scenario: values.scenario });
    if (trace) console.log(trace.join("\n"));
    if (violation) console.log(violation, `(${++failures})`);
    if (seed % 1000 === 999) console.error(`up to seed ${seed}`);
  }
  console.log(`${(last ?? first) - first + 1} schedules, ${failures} violations`);
  process.exitCode = failures > 0 ? 1 : 0;
}

// Most errors are expected ones, and their stacks take a twentieth of the time. The replay of one seed has them.
if (positionals.length !== 1) Error.stackTraceLimit = 0;
if (values["find-seeds"]) await findSeeds(values.without ? [values.without] : Object.keys(SAFEGUARDS));
else await runRange(...positionals.map(Number));
