/** Exports of many pages, and files that are too large to read. */

import { truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { openLedger } from "../../app/context.ts";
import { readExport } from "../../app/index.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { readConfig } from "../../shared/host/config.ts";
import { parseRange } from "../../shared/ip/index.ts";
import { exportLedger, loadExport } from "../../shared/ledger/transfer.ts";
import { numbered } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { stopAfterTest } from "../support/fixtures.ts";
import { writeConfig } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";

async function open() {
  const file = writeConfig({
    ledger: { path: scratch() },
    clusters: [{ name: "a", functions: { "claim-binding": {} } }],
  });
  const ledger = await openLedger(readConfig(file, FUNCTIONS));
  return stopAfterTest({ ledger, cli: (...args) => inProcess([...args, "-c", file]) }, () => ledger.store.close());
}

const ownerOf = (ledger, name) =>
  ledger.owner({ cluster: "a", group: "", kind: "Node", namespace: "", name }, "claim-binding");

/** Each owner holds an address that touches no other, and has had one before. */
async function filled(count) {
  const { ledger, cli } = await open();
  const change = async (name, i) =>
    (await ownerOf(ledger, name)).change("a", (draft) => {
      const details = { uid: name, pool: "p" };
      draft.release(draft.adopt(details, parseRange(`10.1.${i >> 7}.${2 * (i % 128)}`)), "gelöscht 😀");
      draft.adopt(details, parseRange(`10.0.${i >> 7}.${2 * (i % 128)}`));
    });
  await Promise.all(numbered(count).map(change));
  return { ledger, cli };
}

function fileWith(text, name = "ledger.json") {
  const file = join(scratch(), name);
  writeFileSync(file, text);
  return file;
}

it("exports page by page what one piece would be, and loads it whole after an interruption", async () => {
  const source = await filled(1100);
  const { stdout } = await source.cli("export");
  const exported = JSON.parse(stdout);
  expect([exported.owners.length, exported.history.length]).toEqual([1100, 1100]);
  expect(stdout).toBe(`${JSON.stringify(exported, undefined, 2)}\n`);
  const csv = (await source.cli("export", "-o", "csv")).stdout;
  expect(csv.trim().split("\n")).toHaveLength(2201);

  const [target, file] = [await open(), fileWith(stdout)];
  const { records } = target.ledger;
  let commits = 0;
  const commit = records.commit.bind(records);
  records.commit = (writes) => (++commits > 2 ? Promise.reject(new Error("cut short")) : commit(writes));
  await expect(loadExport(target.ledger, readExport(file))).rejects.toThrow("cut short");
  expect(await target.cli("import", file)).toMatchObject({ code: 0 });
  expect((await target.cli("export", "-o", "csv")).stdout).toBe(csv);
  expect((await target.ledger.space("a")).taken.ranges).toEqual((await source.ledger.space("a")).taken.ranges);
});

it("has an allocation only once, if it ends while the export is being written", async () => {
  const { ledger } = await filled(1);
  const exported = await exportLedger(ledger);
  const owner = await ownerOf(ledger, "c0");
  await owner.change("a", (draft) => draft.release(owner.allocations[0], "deleted"));
  const ranges = exported.owners[0].holdings.map(({ range }) => range);
  for await (const page of exported.history()) ranges.push(...page.map(({ holding }) => holding.range));
  expect(ranges).toEqual(["10.0.0.0", "10.1.0.0"]);
});

it("loads nothing from an export that is cut off, or has a bad item at its end", async () => {
  const [{ stdout }, target] = [await (await filled(600)).cli("export"), await open()];
  const damaged = JSON.parse(stdout);
  damaged.history[599].until = 1;
  for (const [text, cause] of [
    [stdout.slice(0, -200), "is not JSON"],
    [JSON.stringify(damaged), "history[599]: until"],
  ])
    expect((await target.cli("import", fileWith(text))).stderr).toContain(cause);
  expect(await target.ledger.records.scan("history")).toEqual([]);
});

it("refuses a file of any size that would have to be read whole", async () => {
  const [file, { cli }] = [fileWith("", "large.csv"), await filled(1)];
  truncateSync(file, 3e9);
  for (const { stderr } of [await inProcess(["validate", file]), await cli("reserve", "--file", file)])
    expect(stderr).toContain("large.csv: is larger than 10 MB");
});

it.each([
  ["JSON", `${"[".repeat(100_000)}${"]".repeat(100_000)}`, "is nested more than 200 levels deep"],
  ["YAML", "- ".repeat(100_000), "is nested more than 200 levels deep"],
  ["a long list", `[${"1,".repeat(400_000)}]`, "has more than a million tokens"],
])("refuses %s that would exhaust the parser, by the limit's name", async (_, text, cause) => {
  const file = fileWith(text, "large.yaml");
  for (const args of [
    ["validate", file],
    ["status", "-c", file],
  ])
    expect((await inProcess(args)).stderr).toContain(`large.yaml: ${cause}`);
});

it("refuses a CSV at its first row past the limit, without reading on to its end", async () => {
  const file = fileWith(`address\n${"10.0.0.1\n".repeat(20_000)}"unclosed`, "long.csv");
  const { stderr } = await (await open()).cli("reserve", "--file", file);
  expect(stderr).toContain("long.csv:5002: has more than 5000 rows");
});
