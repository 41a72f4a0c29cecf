/** Compiles the function that docs/architecture.md shows, and versions of it that would be unsafe. */
import { spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { packagePath } from "../../testkit/manifests.ts";

const [, example] = /```ts\n(.*?)```/s.exec(readFileSync(packagePath("docs", "architecture.md"), "utf8"));

const UNSAFE = {
  "nothing-to-import": ["[tickets, queueFor", "[queueFor"],
  "no-observed-addresses": [/ {2}addresses\(\{ object.*?\n {2}\},\n/s, ""],
  "allocates-but-holds-nothing": ['"in-cluster-space"', '"nothing"'],
  "cloud-without-dry-run": [
    "  sweepMinutes:",
    '  cloud: { connect: () => ({}), probe: async () => "" },\n  sweepMinutes:',
  ],
  "undeclared-reason": ['"PoolNotReady"', '"NoSuchRange"'],
};

it("compiles the documented function, and no unsafe version of it", () => {
  // Two folders deep, like a function, and inside the checkout, so that the libraries are found.
  mkdirSync(packagePath("dist"), { recursive: true });
  const folder = mkdtempSync(packagePath("dist", "types-"));
  writeFileSync(join(folder, "tsconfig.json"), JSON.stringify({ extends: "../../tsconfig.json", include: ["."] }));
  writeFileSync(join(folder, "safe.ts"), example);
  for (const [name, [from, to]] of Object.entries(UNSAFE))
    writeFileSync(join(folder, `${name}.ts`), example.replace(from, to));
  const { stdout } = spawnSync(packagePath("node_modules", ".bin", "tsc"), { cwd: folder, encoding: "utf8" });
  rmSync(folder, { recursive: true });
  const refused = new Set([...stdout.matchAll(/^(\S+)\.ts\(/gm)].map(([, name]) => name));
  expect(refused, stdout).toEqual(new Set(Object.keys(UNSAFE)));
});
