/** `npm run build`: the `ipledger` command and, unless the argument is `cli`, one artefact a function. */

import { chmodSync, rmSync, writeFileSync } from "node:fs";
import { build } from "esbuild";
import { FUNCTIONS } from "../functions/registry.ts";
import { buildFunction, packFunction } from "./artefact.ts";
import { BUNDLING } from "./bundling.ts";
import { writeLicences } from "./licences.ts";

rmSync("dist/cli", { recursive: true, force: true });
// lmdb has a native part. The rest is bundled, so the installed package is small and starts quickly.
const { metafile } = await build({
  ...BUNDLING,
  entryPoints: { ipledger: "cli/main.ts" },
  outdir: "dist/cli",
  external: ["lmdb"],
});
writeLicences("dist/cli", metafile);
chmodSync("dist/cli/ipledger.js", 0o755);

if (process.argv[2] !== "cli") {
  rmSync("dist/functions", { recursive: true, force: true });
  const manifest: Record<string, string> = {};
  for (const { name } of FUNCTIONS) {
    await buildFunction(name, `dist/functions/${name}`);
    manifest[name] = packFunction(name, `dist/functions/${name}`);
  }
  writeFileSync("dist/functions/manifest.json", JSON.stringify(manifest, null, 2));
}
