/** What ten times the work costs `run` and the commands, in processor time. */

import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { closeSync, openSync, rmSync, statSync, writeSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { openLedger } from "../../app/context.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { forEachInParallel } from "../../shared/controller/index.ts";
import { readConfig } from "../../shared/host/config.ts";
import { parseRange } from "../../shared/ip/index.ts";
import { exportLedger } from "../../shared/ledger/transfer.ts";
import { waitFor } from "../../testkit/processes.ts";
import { claim, inCluster, numbered } from "../support/claims.ts";
import { PREFIX } from "../support/egress.ts";
import { node } from "../support/in-use.ts";
import { ovnNode, place } from "../support/ovn.ts";
import { BIN, logLines, startByRun, writeConfig } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { cpuMs, peakMegabytes, report, round, withCluster } from "./report.ts";

const addressOf = (i) => `10.${i >> 16}.${(i >> 8) & 255}.${i & 255}`;
const linesOf = (daemon, outcome) => logLines(daemon).filter((line) => line.outcome === outcome);

function reportGrowth(work, [few, many], more = "") {
  const measured = `${round(many / few)} times the processor time: ${round(many / 1000)} s against ${round(few / 1000)} s${more}`;
  report(`${work} (one run)`, measured, "12 times", many <= 12 * few);
}

/** On a new API server. `work` gets a `run` that has swept it, and what is returned is the processor time until `work` ends. */
function costOf(crdSets, functions, objects, work) {
  return withCluster(async (cluster) => {
    const create = (all) => forEachInParallel(all, 32, (object) => cluster.create(object));
    await create(objects);
    const { forwarder: daemon, stop } = await startByRun(cluster, functions);
    await daemon.ready(() => linesOf(daemon, "swept").length > 0);
    let before = 0;
    await work({ cluster, daemon, create, begin: () => (before = cpuMs(daemon)) });
    const cost = { ms: cpuMs(daemon) - before, megabytes: peakMegabytes(daemon) };
    await stop();
    return cost;
  }, crdSets);
}

function egressCost(count, others) {
  const hosts = numbered(4, "host").map((name, i) => ovnNode(name, `10.0.0.${i + 10}/16`));
  const rest = numbered(others).map((name, i) => ovnNode(name, `${addressOf(512 + 2 * i)}/16`, { isLabelled: false }));
  const functions = { "egress-ovn": { ranges: ["10.0.128.0/20"] }, "in-use": false };
  return costOf(["ovn"], functions, [...hosts, ...rest], async ({ cluster, create, begin }) => {
    begin();
    const annotations = { [`${PREFIX}egressipam`]: "" };
    await create(numbered(count).map((name) => ({ kind: "Namespace", metadata: { name, annotations } })));
    await waitFor("the EgressIPs", async () => (await cluster.list("EgressIP")).length === count);
    await forEachInParallel(place(await cluster.list("EgressIP"), hosts), 32, ({ of, egressIP, node }) =>
      cluster.patch("EgressIP", of, { status: { items: [{ egressIP, node }] } }),
    );
    const isServed = ({ metadata }) => metadata.annotations?.[`${PREFIX}egressips`];
    await waitFor("the annotations", async () => (await cluster.list("Namespace")).filter(isServed).length === count);
  });
}

/** From the start of the process until its first sweep has ended. */
function inUseCost(count) {
  const nodes = numbered(count).map((name, i) => node(name, addressOf(2 * i + 1)));
  return costOf([], { "in-use": {} }, nodes, async () => {});
}

/** Twenty addresses are freed one after another, and each goes to a waiter. */
function waitersCost(count) {
  const claims = (names) => names.map((name) => claim(name, {}, inCluster()));
  const spec = { addresses: ["10.0.0.1-10.0.0.20"], prefix: 24 };
  const objects = [{ kind: "InClusterIPPool", metadata: { name: "pool" }, spec }, ...claims(numbered(20, "held"))];
  return costOf(["cluster-api", "in-cluster"], { "claim-binding": {} }, objects, async (parts) => {
    const { cluster, daemon, create, begin } = parts;
    await daemon.ready(() => linesOf(daemon, "bound").length === 20);
    await create(claims(numbered(count)));
    await waitFor("the refusals", async () => (await cluster.list("IPAddressClaim")).every(({ status }) => status));
    begin();
    for (const [i, name] of numbered(20, "held").entries()) {
      await cluster.delete("IPAddressClaim", name);
      await daemon.ready(() => daemon.output.split('"outcome":"bound"').length > 21 + i);
    }
  });
}

export async function growth() {
  const [few, many, crowded] = [await egressCost(30, 0), await egressCost(300, 0), await egressCost(300, 500)];
  reportGrowth("300 egress Namespaces on OVN against 30, `run`", [few.ms, many.ms]);
  reportGrowth(
    "Those 300 beside 500 other Nodes against none",
    [many.ms, crowded.ms],
    `; ${round(crowded.megabytes)} MB`,
  );
  const [none, some, all] = [await inUseCost(0), await inUseCost(300), await inUseCost(3000)];
  reportGrowth("`in-use`'s first sweep of 3,000 Nodes against 300, `run`", [some.ms - none.ms, all.ms - none.ms]);
  const waiters = [await waitersCost(100), await waitersCost(1000)].map(({ ms }) => ms);
  reportGrowth("20 freed addresses go to the oldest of 1,000 waiters against 100, `run`", waiters);
}

const newConfig = () => writeConfig({ clusters: [{ name: "a", functions: { "claim-binding": {} } }] });

/** An export whose owners' addresses are not adjacent, with five past allocations for each. */
async function writeExport(file, count) {
  const ledger = await openLedger(readConfig(newConfig(), FUNCTIONS));
  const key = { cluster: "a", group: "ipam.cluster.x-k8s.io", kind: "IPAddressClaim", namespace: "default", name: "c" };
  await (await ledger.owner(key, "claim-binding")).change("a", (draft) => {
    const details = { uid: randomUUID(), pool: "InClusterIPPool/default/pool" };
    draft.release(draft.adopt(details, parseRange("10.0.0.1")), "its claim was deleted");
    draft.adopt(details, parseRange("10.0.0.2"));
  });
  const { owners, history, ...head } = await exportLedger(ledger);
  const [[owner], [past]] = [owners, (await history().next()).value];
  await ledger.store.close();
  const another = (allocation, i) => ({ ...allocation, tenure: randomUUID(), uid: randomUUID(), range: addressOf(i) });
  const fd = openSync(file, "w");
  const writeList = (name, length, make) => {
    for (let i = 0; i < length; i++) writeSync(fd, `,${i === 0 ? `"${name}":[` : ""}${JSON.stringify(make(i))}`);
    writeSync(fd, "]");
  };
  writeSync(fd, JSON.stringify(head).slice(0, -1));
  writeList("owners", count, (i) => ({
    ...owner,
    key: { ...key, name: `c${i}` },
    holdings: [another(owner.holdings[0], 2 * i)],
  }));
  writeList("history", 5 * count, (i) => ({
    ...past,
    owner: { ...key, name: `h${i}` },
    holding: another(past.holding, i % (2 * count)),
  }));
  writeSync(fd, "}");
  closeSync(fd);
}

/** Runs a command with a heap of 512 MB and its output in a file, and returns its processor time in milliseconds. */
async function capped(output, ...args) {
  const script = 'TIMEFORMAT="%U %S"; time "$@" > "$0"';
  const command = [process.execPath, "--max-old-space-size=512", BIN, ...args];
  const { stderr } = await promisify(execFile)("bash", ["-c", script, output, ...command]);
  return stderr
    .trim()
    .split("\n")
    .at(-1)
    .split(" ")
    .reduce((sum, seconds) => sum + seconds * 1000, 0);
}

async function transferCost(count) {
  const [folder, config] = [scratch(), newConfig()];
  const [input, output] = ["in.json", "out.json"].map((name) => join(folder, name));
  await writeExport(input, count);
  const cost = { import: await capped(output, "import", input, "--yes", "-c", config) };
  cost.export = await capped(output, "export", "-c", config);
  const { stdout } = await promisify(execFile)("grep", ["-c", '"tenure"', output]);
  if (Number(stdout) !== 6 * count) throw new Error(`the export has ${Number(stdout)} of ${6 * count} allocations`);
  const megabytes = statSync(output).size / 1e6;
  for (const each of [folder, join(config, "..")]) rmSync(each, { recursive: true });
  return { ...cost, megabytes };
}

export async function transfer() {
  const [few, many] = [await transferCost(20_000), await transferCost(200_000)];
  const size = "200,000 owners and 1,000,000 past allocations against a tenth, with a heap of 512 MB";
  reportGrowth(`\`import\` of ${size}`, [few.import, many.import]);
  reportGrowth("`export` of the same", [few.export, many.export], `; ${round(many.megabytes)} MB`);
}
