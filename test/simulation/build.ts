import { randomUUID } from "node:crypto";
import { mkdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { build } from "esbuild";
import { SAFEGUARDS } from "./safeguards.ts";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));

function takeOut({ file, from, to }) {
  const [path, parts] = [join(ROOT, file), readFileSync(join(ROOT, file), "utf8").split(from)];
  if (parts.length !== 2) throw new Error(`${file} has ${JSON.stringify(from)} ${parts.length - 1} times, not once`);
  const load = (each) => (each.path === path ? { contents: parts.join(to), loader: "ts" } : undefined);
  return { name: "without", setup: (bundler) => bundler.onLoad({ filter: /\.ts$/ }, load) };
}

/** The simulation as one module, which runs much faster than through a loader. `without` names a safeguard to take out. */
export async function buildSimulation(without) {
  // Inside node_modules, so that the bundle finds the libraries.
  const folder = join(ROOT, "node_modules/.cache/simulation");
  const outfile = join(folder, `${randomUUID()}.mjs`);
  mkdirSync(folder, { recursive: true });
  await build({
    ...{ entryPoints: [join(ROOT, "test/simulation/schedule.ts")], outfile, logLevel: "error" },
    ...{ bundle: true, platform: "node", format: "esm", packages: "external" },
    plugins: without ? [takeOut(SAFEGUARDS[without])] : [],
  });
  return import(pathToFileURL(outfile).href).finally(() => rmSync(outfile));
}

/** Tries the seeds of the safeguard's scenario from `first` on, and returns the first that misses it. */
export async function findViolation(name, first, tries) {
  const { scenario, breaks } = SAFEGUARDS[name];
  const { runSchedule } = await buildSimulation(name);
  for (let seed = first; seed < first + tries; seed++) {
    const violation = await runSchedule(seed, { scenario });
    if (violation && breaks.test(violation)) return { seed, violation };
  }
  return undefined;
}
