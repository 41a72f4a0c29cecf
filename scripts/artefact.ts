import { createHash } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";
import { zipSync } from "fflate";
import * as z from "zod";
import { FUNCTIONS } from "../functions/registry.ts";
import { parseJson } from "../shared/base/schema.ts";
import { NETBOX } from "../shared/ledger/index.ts";
import { BUNDLING } from "./bundling.ts";

/** The server looks for the function in its own copy of this package, so a bundled copy would never be found. */
const FRAMEWORK = "@google-cloud/functions-framework";

/** A function's folder exports its definition and nothing else, so the entry point need not be written by hand. */
export function entryOf(name: string): string {
  const others = FUNCTIONS.filter((each) => each.name !== name).map(({ name, holds, isOnByDefault, switches }) => ({
    name,
    holds,
    isOnByDefault,
    switches,
  }));
  if (name === NETBOX)
    return `import { serveNetBox } from "./shared/host/scheduled.ts"; serveNetBox(${JSON.stringify(others)});`;
  return `
    import * as concern from "./functions/${name}/index.ts";
    import { serve } from "./shared/host/push.ts";
    serve(Object.values(concern)[0], ${JSON.stringify(others)});`;
}

/** Bundles one function with all that it loads. */
export async function buildFunction(name: string, folder: string): Promise<void> {
  const stdin = { contents: entryOf(name), resolveDir: ".", loader: "ts" } as const;
  await build({ ...BUNDLING, stdin, outdir: folder, entryNames: "index", external: [FRAMEWORK] });
}

const lockedPackage = z.looseObject({
  version: z.string(),
  dependencies: z.record(z.string(), z.string()).default({}),
});
const lockfile = z.object({ packages: z.record(z.string(), lockedPackage) });

/** The part of our own lockfile that the framework needs, so that the buildpack installs what was tested. */
function lockedFramework(): Record<string, z.infer<typeof lockedPackage>> {
  const { packages } = parseJson(lockfile, readFileSync("package-lock.json", "utf8"));
  const needed: typeof packages = {};
  const visit = (from: string, name: string): void => {
    const path = `${from && `${from}/`}node_modules/${name}`;
    const locked = packages[path];
    if (!locked && !from) throw new Error(`${name} is not in package-lock.json`);
    if (!locked) visit(from.slice(0, Math.max(0, from.lastIndexOf("/node_modules/"))), name);
    else if (!needed[path]) {
      // Here it is a development dependency, which the buildpack would prune.
      needed[path] = { ...locked, dev: undefined, devOptional: undefined, peer: undefined };
      for (const dependency of Object.keys(locked.dependencies)) visit(path, dependency);
    }
  };
  visit("", FRAMEWORK);
  return needed;
}

/** Adds what the buildpack needs and zips the folder. The same source gives the same bytes, and so the same name. */
export function packFunction(name: string, folder: string): string {
  const packages = lockedFramework();
  const root = {
    name: `ipledger-${name}`,
    dependencies: { [FRAMEWORK]: packages[`node_modules/${FRAMEWORK}`]?.version },
  };
  const manifest = { ...root, private: true, type: "module", main: "index.js", scripts: { "gcp-build": "" } };
  writeFileSync(join(folder, "package.json"), JSON.stringify(manifest, null, 2));
  writeFileSync(
    join(folder, "package-lock.json"),
    JSON.stringify({ name: root.name, lockfileVersion: 3, packages: { "": root, ...packages } }, null, 2),
  );
  const files = Object.fromEntries(
    readdirSync(folder)
      .sort()
      .map((file) => [file, readFileSync(join(folder, file))]),
  );
  // In local time, as zip files keep it, so that the bytes are the same in every time zone.
  const zip = zipSync(files, { mtime: new Date(2000, 0, 1) });
  const file = `${name}-${createHash("sha256").update(zip).digest("hex").slice(0, 16)}.zip`;
  writeFileSync(join(folder, "..", file), zip);
  return file;
}
