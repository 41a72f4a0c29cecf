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
  "shared/postgres",
  "shared/controller",
  "shared/fleet",
  "shared/allocation",
  "shared/openshift",
  "shared/metal3",
  "shared/worker",
  "shared/netbox",
  "shared/host",
  "functions",
  "forwarder",
  "testkit",
  "app",
  "web",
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

/** What could write to a ledger without a plan. The demo sets up a ledger of its own. */
function bypassesApp(file, text) {
  if (/^cli\/(demo\/|syncs\.ts)/.test(file)) return false;
  const values = text.matchAll(
    /^import (?!type )\{([^}]*)\} from "[./]+(shared\/(?:ledger|fleet|allocation|netbox)\/|app\/(?!index))/gm,
  );
  const names = [...values].flatMap(([, list]) => list.split(",").map((name) => name.trim()));
  const imported = names.filter(
    (name) => name && !/^(type |describe[A-Z]|is[A-Z]|[A-Z_]+$|recordNamed$|allocationsOf$)/.test(name),
  );
  return imported.length > 0 || /\bledger\.(?!clusters\()(store\b|\w+\()/.test(text);
}

it("commands and the web page reach the ledger only through app/", () => {
  const files = [...new Set(imports.map(([from]) => from))].filter((file) => /^(cli|web)\//.test(file));
  expect(files.length).toBeGreaterThan(20);
  expect(files.filter((file) => bypassesApp(file, readFileSync(packagePath(file), "utf8")))).toEqual([]);
  for (const text of [
    'import { setFreeze } from "../../shared/fleet/freeze.ts";',
    "fleet.ledger.editSpace(name, edit)",
  ])
    expect(bypassesApp("cli/commands/freeze.ts", text)).toBe(true);
});

it("operations know nothing of a terminal", () => {
  const files = [...new Set(imports.map(([from]) => from))].filter((file) => file.startsWith("app/"));
  const usesTerminal = (file) =>
    /(?<![-/\w])(console|process)\.\w|"commander"/.test(readFileSync(packagePath(file), "utf8"));
  expect([files.filter(usesTerminal), usesTerminal("cli/terminal.ts")]).toEqual([[], true]);
});
