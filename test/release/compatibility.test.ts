import { readdirSync, readFileSync } from "node:fs";
import { expect, it } from "vitest";
import * as z from "zod";
import { openStore } from "../../app/context.ts";
import { program } from "../../cli/program.ts";
import { Terminal } from "../../cli/terminal.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { compare } from "../../shared/base/text.ts";
import { defaultsOf, watchesOf } from "../../shared/controller/index.ts";
import { OUTCOMES } from "../../shared/controller/log.ts";
import { encodeMessage, SWEEP } from "../../shared/controller/message.ts";
import { configSchema } from "../../shared/host/config.ts";
import { formatRange } from "../../shared/ip/index.ts";
import { FORMAT, ownerDocument } from "../../shared/ledger/documents.ts";
import { addressesOf } from "../../shared/ledger/index.ts";
import { spaceFrom } from "../../shared/ledger/records.ts";
import { COLLECTIONS } from "../../shared/ledger/store.ts";
import { packagePath } from "../../testkit/manifests.ts";
import { ipledger, writeConfig } from "../support/processes.ts";
import { describeEachStore } from "../support/stores.ts";

const read = (...parts) => readFileSync(packagePath(...parts), "utf8");

it("keeps its commands, flags, config keys, messages, annotations and Terraform variables", async () => {
  const keysOf = ({ properties = {}, items }, path) => [
    ...(items ? keysOf(items, `${path}[]`) : []),
    ...Object.entries(properties).flatMap(([key, inner]) => [`${path}.${key}`, ...keysOf(inner, `${path}.${key}`)]),
  ];
  const source = readdirSync(packagePath("functions"), { recursive: true })
    .flatMap((file) => (file.endsWith(".ts") ? [read("functions", file)] : []))
    .concat(read("shared/allocation/marks.ts"))
    .join("\n");
  const linesOf = (parent, path) =>
    parent.commands.flatMap((command) => [
      `command ${path}${command.name()} ${command.usage()}`,
      ...command.options.map(({ flags }) => `flag ${path}${command.name()} ${flags}`),
      ...linesOf(command, `${path}${command.name()} `),
    ]);
  const watches = FUNCTIONS.flatMap((each) => watchesOf(each, defaultsOf(each)));
  const ref = { kind: "Kind", namespace: "namespace", name: "name" };
  const lines = [
    ...linesOf(program(new Terminal([])), ""),
    ...keysOf(z.toJSONSchema(configSchema(FUNCTIONS), { io: "input", unrepresentable: "any" }), "").map(
      (key) => `config ${key.slice(1)}`,
    ),
    ...[SWEEP, ref, { ...ref, group: "group" }].map((each) => `message ${encodeMessage(each)}`),
    ...source.match(/(?<=")ipledger\.io\/[-a-z]+(?=")/g).map((name) => `name ${name}`),
    ...watches.flatMap(({ resource, finalizers = [] }) =>
      finalizers.map((name) => `finalizer ${resource.kind} ${name}`),
    ),
    ...read("shared", "controller", "log.ts")
      .match(/interface LogFields \{[^}]*\}/)[0]
      .match(/\w+(?=\?:)/g)
      .map((name) => `log field ${name}`),
    ...OUTCOMES.map((name) => `log outcome ${name}`),
    ...(read("infra", "variables.tf") + read("infra", "outputs.tf"))
      .match(/^(variable|output) "\w+"/gm)
      .map((line) => `terraform ${line}`),
  ];
  await expect(`${[...new Set(lines)].sort().join("\n")}\n`).toMatchFileSnapshot("interface.txt");
});

const stored = (name) => JSON.parse(read("test", "release", name));
/** What a fixture becomes once it is written again. */
const fixture = (name) =>
  JSON.parse(read("test", "release", name), (key, value) =>
    key === "format" ? FORMAT : key === "gateRevision" ? undefined : value,
  );

/** What a load must keep. It asks for each member to be imported again, and leaves out cool-downs that have ended. */
const lasting = ({ spaces, meta, owners, history }) => ({
  owners,
  history,
  meta: meta.map(({ name, value }) => [name, name === "clusters" ? JSON.parse(value).clusters : value]),
  spaces: spaces.map(({ revision: _, cooling: __, blocks, members, ...space }) => ({
    ...space,
    blocks: blocks.toSorted((a, b) => compare(a.tenure, b.tenure)),
    members: Object.entries(members).map(([name, { completeSince, left, epoch }]) => [
      name,
      completeSince,
      left,
      epoch,
    ]),
  })),
});

describeEachStore("an export", (newLedger) => {
  async function load(name) {
    const ledger = { ...newLedger(), historyDays: 36_500 };
    const config = writeConfig({ ledger, clusters: [{ name: "new", functions: { "claim-binding": {} } }] });
    const cli = async (...args) => (await ipledger([...args, "--config", config])).stdout;
    const loaded = await ipledger(["import", packagePath("test", "release", name), "--config", config]);
    expect(loaded).toMatchObject({ stderr: "", stdout: expect.stringContaining("Loaded") });
    return { ledger, cli, exported: JSON.parse(await cli("export")) };
  }

  it("of format 1 loads whole, and is stored under the same ids and tags as ever", async () => {
    const { ledger, cli, exported } = await load("ledger-v1.json");
    expect(lasting(exported)).toMatchObject(lasting(fixture("ledger-v1.json")));
    expect(await cli("whois", "192.168.101.249")).toMatch(/worker-0 +ended .* its claim was deleted/);
    expect(await cli("cluster", "list")).toMatch(
      /demo +active +demo +- +claim-binding,egress-ip,machine-ip,prefix-all/,
    );

    const store = await openStore({
      ledger: ledger.firestore ? { firestore: { ...ledger.firestore, database: "(default)" } } : ledger,
    });
    const ids = async (collection, tags) => (await store.scan(collection, { tags, limit: 99 })).map(({ id }) => id);
    expect((await Promise.all(COLLECTIONS.map((each) => ids(each)))).flat()).toEqual(
      expect.arrayContaining(["ledger", "cluster%2Fdemo", "demo%2Fprefix-allocation%2Fdefault%2Fran"]),
    );
    expect(await ids("owners", ["block:10.20.0.0/24", "member:demo/egress-ip"])).toEqual([
      "demo:IPAllocation:default:site-1",
      "demo:Namespace::shop",
    ]);
    await store.close();
  });

  it("of format 2 loads whole, with its cluster records", async () => {
    const { cli, exported } = await load("ledger-v2.json");
    expect(lasting(exported)).toMatchObject(lasting(fixture("ledger-v2.json")));
    expect(await cli("cluster", "list")).toMatch(/lab +retired +dc1 .*scrapped\nprod +active +dc1 /);
    expect(await cli("whois", "10.0.0.3", "--cluster", "prod")).toMatch(/gone +ended .* its claim was deleted/);
  });

  it("of format 3 loads whole, with its independent pools and cool-downs", async () => {
    const [{ exported }, original] = [await load("ledger-v3.json"), fixture("ledger-v3.json")];
    const asked = ({ spaces }) =>
      spaces.map(({ cooling, members }) => [
        cooling.filter(({ until }) => until > "2100"),
        members["a/claim-binding"]?.independentPools,
      ]);
    expect(lasting(exported)).toMatchObject(lasting(original));
    expect(asked(exported)).toEqual(asked(original));
    expect(asked(original).flat(2)).toEqual([true, expect.objectContaining({ range: "10.0.0.3" }), undefined]);
  });
});

it.each([2, 3])("unpacks the cool-downs and blocks of spaces that were stored in format %i", (format) => {
  const listed = fixture(`ledger-v${format}.json`).spaces;
  const unpacked = stored(`spaces-v${format}.json`).map((document) =>
    spaceFrom({ id: "", body: JSON.stringify(document) }),
  );
  expect(
    unpacked.map((space) => [addressesOf(space.exclusions, "cooling").ranges.map(formatRange), space.blocks]),
  ).toEqual(
    listed.map(({ cooling, blocks }) => [
      cooling.map(({ range }) => range),
      blocks.map(({ tenure: _, ...block }) => block),
    ]),
  );
  expect(listed.flatMap(({ cooling, blocks }) => [...cooling, ...blocks]).length).toBeGreaterThan(3);
});

it("knows a quarantine that ended while detached by its note in format 2, and by its field alone in format 3", () => {
  const [owner] = stored("ledger-v3.json").owners.filter(({ holdings }) => holdings[0]?.endedWhileDetached);
  const holdings = [{ ...owner.holdings[0], endedWhileDetached: undefined }];
  const hasEnded = (format) => ownerDocument.parse({ ...owner, format, holdings }).holdings[0].endedWhileDetached;
  expect([hasEnded(2), hasEnded(3)]).toEqual([true, undefined]);
});
