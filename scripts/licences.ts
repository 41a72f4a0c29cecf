import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Metafile } from "esbuild";

/** A bundle is a copy of its packages, and their licences must travel with it. */
export function writeLicences(folder: string, { inputs }: Pick<Metafile, "inputs">): void {
  const packages = new Set(
    Object.keys(inputs).flatMap((file) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0] ?? []),
  );
  const texts = [...packages].sort().flatMap((root) =>
    readdirSync(root, { withFileTypes: true })
      .filter((entry) => entry.isFile() && /^(licen[cs]e|notice)/i.test(entry.name))
      .map(
        ({ name }) =>
          `==== ${root.replace(/.*node_modules\//, "")}: ${name}\n\n${readFileSync(join(root, name), "utf8")}`,
      ),
  );
  writeFileSync(join(folder, "THIRD-PARTY-LICENCES.txt"), texts.join("\n\n"));
}
