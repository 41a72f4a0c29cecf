/**
 * `npm run build` builds the `ipledger` command, and one artefact for each function. The argument `cli` or
 * `functions [FOLDER]` builds only that part.
 */

import { chmodSync, rmSync, writeFileSync } from "node:fs";
import { build } from "esbuild";
import { FUNCTIONS } from "../functions/registry.ts";
import { NETBOX } from "../shared/ledger/index.ts";
import { buildFunction, packFunction } from "./artefact.ts";
import { BUNDLING, billOfLibraries } from "./bundling.ts";
import { writeLicences } from "./licences.ts";

const FUNCTIONS_FOLDER = "dist/functions";
const [part, folder = FUNCTIONS_FOLDER] = process.argv.slice(2);

if (part !== "functions") {
  rmSync("dist/cli", { recursive: true, force: true });
  // lmdb has a native part. The rest is bundled, so the installed package is small and starts quickly.
  const { metafile } = await build({
    ...BUNDLING,
    entryPoints: { ipledger: "cli/main.ts" },
    outdir: "dist/cli",
    external: ["lmdb"],
  });
  const page = await build({
    ...{ bundle: true, minify: true, metafile: true, format: "esm", logLevel: "error" },
    entryPoints: ["page.tsx", "page.css", "index.html", "icon.svg"].map((name) => `web/page/${name}`),
    loader: { ".html": "copy", ".svg": "copy" },
    outdir: "dist/cli/page",
    plugins: [billOfLibraries()],
  });
  writeLicences("dist/cli", { inputs: { ...metafile.inputs, ...page.metafile.inputs } });
  chmodSync("dist/cli/ipledger.js", 0o755);
}

if (part !== "cli") {
  // A folder that the caller has named is not ours to empty.
  if (folder === FUNCTIONS_FOLDER) rmSync(folder, { recursive: true, force: true });
  const manifest: Record<string, string> = {};
  for (const name of [...FUNCTIONS.map((each) => each.name), NETBOX]) {
    await buildFunction(name, `${folder}/${name}`);
    manifest[name] = packFunction(name, `${folder}/${name}`);
  }
  writeFileSync(`${folder}/manifest.json`, JSON.stringify(manifest, null, 2));
}
