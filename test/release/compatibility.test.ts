import { readdirSync, readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import * as z from "zod";
import { packagePath } from "../../cli/demo/manifests.ts";
import { openStore } from "../../cli/fleet.ts";
import { program } from "../../cli/program.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { COLLECTIONS } from "../../shared/ledger/store.ts";
import { configSchema } from "../../shared/runtime/config.ts";
import { OUTCOMES } from "../../shared/runtime/log.ts";
import { encodeMessage, SWEEP } from "../../shared/runtime/message.ts";
import { describeWithEmulators } from "../support/needs.ts";
import { ipledger, newFirestore, writeConfig } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";

const read = (...parts) => readFileSync(packagePath(...parts), "utf8");

it("keeps its commands, flags, config keys, messages, annotations and Terraform variables", async () => {
  const keysOf = ({ properties = {}, items }, path) => [
    ...(items ? keysOf(items, `${path}[]`) : []),
    ...Object.entries(properties).flatMap(([key, inner]) => [`${path}.${key}`, ...keysOf(inner, `${path}.${key}`)]),
  ];
  const source = readdirSync(packagePath("functions"), { recursive: true })
    .flatMap((file) => (file.endsWith(".ts") ? [read("functions", file)] : []))
    .join("\n");
  const linesOf = (parent, path) =>
    parent.commands.flatMap((command) => [
      `command ${path}${command.name()} ${command.usage()}`,
      ...command.options.map(({ flags }) => `flag ${path}${command.name()} ${flags}`),
      ...linesOf(command, `${path}${command.name()} `),
    ]);
  const watches = FUNCTIONS.flatMap((each) => each.watches(each.config.safeParse({}).data));
  const ref = { kind: "Kind", namespace: "namespace", name: "name" };
  const lines = [
    ...linesOf(program(), ""),
    ...keysOf(z.toJSONSchema(configSchema(FUNCTIONS), { io: "input", unrepresentable: "any" }), "").map(
      (key) => `config ${key.slice(1)}`,
    ),
    ...[SWEEP, ref, { ...ref, group: "group" }].map((each) => `message ${encodeMessage(each)}`),
    ...source.match(/(?<=")ipledger\.io\/[-a-z]+(?=")/g).map((name) => `name ${name}`),
    ...watches.flatMap(({ resource, finalizers = [] }) =>
      finalizers.map((name) => `finalizer ${resource.kind} ${name}`),
    ),
    ...read("shared", "runtime", "log.ts")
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

function loadsVersionOne(newLedger) {
  it("loads whole, and is stored under the same ids and tags as ever", async () => {
    const ledger = { ...newLedger(), historyDays: 36_500 };
    const config = writeConfig({ ledger, clusters: [{ name: "new", functions: { "claim-binding": {} } }] });
    const cli = async (...args) => (await ipledger([...args, "--config", config])).stdout;
    const fixture = packagePath("test", "release", "ledger-v1.json");
    expect(await cli("import", fixture)).toContain("Loaded");
    const comparable = ({ spaces, ...rest }) => ({
      ...rest,
      spaces: spaces.map(({ revision: _, cooling: __, blocks, ...space }) => ({ ...space, blocks: new Set(blocks) })),
    });
    expect(comparable(JSON.parse(await cli("export")))).toEqual(comparable(JSON.parse(readFileSync(fixture, "utf8"))));
    expect(await cli("whois", "192.168.101.249")).toMatch(/worker-0 +ended .* its claim was deleted/);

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
}
describe("a version 1 ledger, embedded", () => loadsVersionOne(() => ({ path: scratch() })));
describeWithEmulators("a version 1 ledger, on Firestore", () => loadsVersionOne(newFirestore));
