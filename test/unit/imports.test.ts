import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, it } from "vitest";
import { packagePath } from "../../testkit/manifests.ts";

/** A folder may import from itself and from those before it. */
const LAYERS = [
  "shared/base",
  "shared/ip",
  "shared/aws",
  "shared/kube",
  "shared/ledger",
  "shared/controller",
  "shared/fleet",
  "shared/allocation",
  "shared/openshift",
  "shared/worker",
  "shared/netbox",
  "shared/host",
  "functions",
  "forwarder",
  "testkit",
  "cli",
  "scripts",
];
const layerOf = (file) => LAYERS.findIndex((layer) => file.startsWith(`${layer}/`));
const concernOf = (file) => /^functions\/([^/]+)\//.exec(file)?.[1];

function isAllowed(from, to) {
  if (layerOf(from) < 0 || layerOf(to) < 0 || layerOf(to) > layerOf(from)) return false;
  // Only the registry, and the demo, know a concern by name.
  return (
    !concernOf(to) ||
    concernOf(to) === concernOf(from) ||
    from === "functions/registry.ts" ||
    from.startsWith("cli/demo/")
  );
}

const imports = LAYERS.flatMap((folder) =>
  readdirSync(packagePath(folder), { recursive: true }).flatMap((file) =>
    file.endsWith(".ts") ? [join(folder, file)] : [],
  ),
).flatMap((from) =>
  [
    ...readFileSync(packagePath(from), "utf8").matchAll(/(?:^(?:import|export|\}).* from |import\()"(\.[^"]+\.ts)"/gm),
  ].map(([, path]) => [from, join(dirname(from), path)]),
);

/** Drops the imports that are in no circle, until only the circles are left. */
function circlesIn(edges) {
  const [importers, imported] = [0, 1].map((end) => new Set(edges.map((edge) => edge[end])));
  const left = edges.filter(([from, to]) => imported.has(from) && importers.has(to));
  return left.length === edges.length ? left : circlesIn(left);
}

it("no files import each other in a circle", () => {
  expect(circlesIn(imports)).toEqual([]);
  expect(circlesIn(["ab", "bc", "cb", "cd"].map((edge) => [...edge]))).toHaveLength(2);
});

it("imports point one way, and no function imports another", () => {
  expect(imports.length).toBeGreaterThan(300);
  expect(imports.filter(([from, to]) => !isAllowed(from, to))).toEqual([]);
  expect([isAllowed("shared/ip/set.ts", "cli/main.ts"), isAllowed("functions/a/x.ts", "functions/b/x.ts")]).toEqual([
    false,
    false,
  ]);
});
