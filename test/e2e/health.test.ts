import { execFileSync } from "node:child_process";
import { cpSync, openSync, readFileSync, statSync, truncateSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "csv-parse/sync";
import { expect, it } from "vitest";
import { freePort } from "../../testkit/processes.ts";
import { findProgram } from "../../testkit/servers.ts";
import { bindAll, bindings, claim, inCluster, ipPool, numbered } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { openRig, stopAfterTest, useCluster } from "../support/fixtures.ts";
import { machine } from "../support/machines.ts";
import { describeIf } from "../support/needs.ts";
import { ipledger, logLines, startService, writeConfig } from "../support/processes.ts";
import { isWrite } from "../support/rig.ts";
import { scratch } from "../support/scratch.ts";
import { describeEachStore } from "../support/stores.ts";

const cluster = useCluster("cluster-api", "ippool", "in-cluster", "machines");
const CLAIMS = { "claim-binding": {}, "in-use": false };
const configOf = (ledger, entry) => ({
  ledger,
  clusters: [{ name: "a", kubeconfig: cluster.kubeconfig, functions: CLAIMS, ...entry }],
});
const run = async (...args) => stopAfterTest(await startService("run", configOf(...args)));

async function status(configFile, ...args) {
  const { code, stdout } = await inProcess(["status", "--config", configFile, "-o", "json", ...args]);
  return { code, ...JSON.parse(stdout) };
}

describeEachStore("status", (newLedger) => {
  it("tells never run, problems, failing and overdue apart, with waiters, findings and spaces, and asks no cluster", async () => {
    const ledger = newLedger();
    const functions = { ...CLAIMS, "node-pod-cidr": {} };
    const rig = await openRig([{ cluster, space: "s", functions }], ledger);
    // In PostgreSQL the first write makes the ledger's table.
    await rig.ledger.editMeta("anything", () => "1");
    const nowhere = writeConfig(configOf(ledger, { kubeconfig: "none", space: "s", functions }));
    expect(await status(nowhere)).toMatchObject({ code: 1, functions: [{ state: "never run" }, { state: "unknown" }] });

    await cluster.create(ipPool("10.0.0.0/30"));
    await bindAll(cluster, rig, ["held", "lost", "first", "second", "third"]);
    for (const kind of ["IPAddressClaim", "IPAddress"]) await cluster.vanish(kind, "lost");
    await rig.sweep();
    const oldestWaitSince = new Date(
      (await cluster.get("IPAddressClaim", "first")).metadata.creationTimestamp,
    ).toISOString();
    const version = (await ipledger(["--version"])).stdout.trim();
    await inProcess(["freeze", "--config", rig.configFile, "--reason", "audit"]);
    expect(await status(nowhere)).toMatchObject({
      code: 1,
      functions: [
        { state: "problems", version, config: "same", waiters: 3, oldestWaitSince, findings: { Quarantined: 1 } },
        {},
      ],
      spaces: [
        { space: "s", taken: 2, frozen: { reason: "audit" }, subnets: [{ subnet: "10.0.0.0/24", size: 2, free: 0 }] },
      ],
    });

    rig.failOnce(({ path }) => path.includes("ipaddressclaims?"), "before", { status: 401, body: "" });
    await rig.sweep();
    expect(await inProcess(["status", "--config", nowhere])).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(
        /claim-binding +failing .* 3 .* 1 Quarantined[\s\S]*frozen for \d+s: audit[\s\S]*ApiError: .*401[\s\S]*cannot know of node-pod-cidr/,
      ),
    });

    // The last sweep now lies a little over three periods back.
    rig.skewMs = -16 * 60_000;
    await rig.sweep();
    expect(await status(nowhere)).toMatchObject({ code: 1, functions: [{ state: "overdue" }, {}] });
    for (const command of ["doctor", "check"])
      expect((await inProcess([command, "--config", rig.configFile])).stdout).toContain(
        "has not finished a sweep for 16m",
      );
  });
});

it("writes the same report only once in half a sweep period", async () => {
  const rig = await openRig([{ cluster, functions: CLAIMS }]);
  const counts = [];
  for (const skewMs of [0, 0, 3 * 60_000]) {
    await Object.assign(rig, { skewMs }).sweep();
    counts.push(rig.reports.length);
  }
  expect(counts).toEqual([1, 1, 2]);
});

it("is failing while the cluster refuses every write, although the sweeps come to their end", async () => {
  const rig = await openRig([{ cluster, functions: CLAIMS }]);
  await cluster.create(ipPool("10.0.0.0/24"), claim("c"));
  rig.intercept = (request, send) =>
    isWrite("PATCH", "ipaddressclaims")(request) ? { status: 400, body: "" } : send();
  await rig.sweep();
  expect(await status(rig.configFile)).toMatchObject({
    code: 1,
    functions: [{ state: "failing", findings: { ReconcilesFail: 1 } }],
  });
  expect(rig.logs).toContainEqual(
    expect.objectContaining({ outcome: "finding", message: expect.stringContaining("IPAddressClaim/default/c") }),
  );
});

it("fits a large fleet on one screen, with what needs attention first", async () => {
  const ledger = { path: scratch() };
  const rig = await openRig([{ cluster, space: "s", functions: CLAIMS }], ledger);
  await rig.sweep();
  const report = await rig.ledger.reports.sweep("a", "claim-binding").read();
  const names = numbered(60);
  for (const name of names.slice(0, -1))
    await rig.ledger.reports.sweep(name, "claim-binding").edit(() => ({ ...report, cluster: name }));
  const config = writeConfig({
    ledger,
    clusters: ["a", ...names].map((name) => ({ name, space: "s", functions: CLAIMS })),
  });
  const { code, stdout } = await inProcess(["status", "--config", config]);
  expect([code, stdout]).toEqual([
    1,
    expect.stringMatching(
      /^CLUSTER.*\nc59 +claim-binding +never run.*\n1 of 61 functions need attention[\s\S]*waits for the import of c0\//,
    ),
  ]);
  expect((await inProcess(["status", "--config", config, "--all"])).stdout.match(/ ok /g)).toHaveLength(60);
  // Its own function is well, but its space issues nothing.
  expect(await status(config, "--cluster", "a")).toMatchObject({ code: 1, functions: [{ cluster: "a", state: "ok" }] });
});

it("shows that a function runs with other settings, and not that the same ones are written another way", async () => {
  const ledger = { path: scratch() };
  const withNetwork = (network) => ({ functions: { "machine-ip": { networks: [network] }, "in-use": false } });
  const rig = await openRig([{ cluster, ...withNetwork("10.0.0.0/30,10.0.0.1") }], ledger);
  for (const name of ["m0", "m1"]) {
    await cluster.create(machine(name));
    await rig.sweep();
  }
  const respelt = writeConfig(configOf(ledger, withNetwork({ gateway: "10.0.0.1", cidr: "10.0.0.0/30" })));
  expect(await status(respelt)).toMatchObject({ functions: [{ config: "same", waiters: 1 }] });
  const widened = writeConfig(configOf(ledger, withNetwork("10.0.0.0/24,10.0.0.1")));
  expect(await status(widened)).toMatchObject({ functions: [{ config: "differs" }] });
  expect((await inProcess(["explain", "machine/m1", "--config", widened])).stdout).toContain(
    "runs with other settings",
  );
});

it("counts a range that several pools offer once, prints CSV, and does without a cluster that is down", async () => {
  const ledger = { path: scratch() };
  const pool = (name, range) => ({
    kind: "InClusterIPPool",
    metadata: { name },
    spec: { addresses: [range], prefix: 24 },
  });
  await cluster.create(
    pool("x", "10.0.0.10-10.0.0.19"),
    pool("y", "10.0.0.15-10.0.0.29"),
    pool("z", "10.0.1.10-10.0.1.11"),
  );
  const rig = await openRig([{ cluster, functions: CLAIMS }], ledger);
  await bindAll(cluster, rig, ["c"], inCluster(undefined, "y"));
  await rig.sweep();
  const bySubnet = async (config) => {
    const { stdout, ...rest } = await inProcess(["pools", "--by-subnet", "-o", "csv", "--config", config]);
    return { ...rest, rows: parse(stdout, { columns: true }) };
  };
  const rows = (asOf) => [
    {
      subnet: "10.0.0.0/24",
      pools: "a/InClusterIPPool/default/x a/InClusterIPPool/default/y",
      size: "20",
      used: "1",
      free: "19",
      asOf,
    },
    { subnet: "10.0.1.0/24", size: "2", used: "0", asOf },
  ];
  expect(await bySubnet(rig.configFile)).toMatchObject({ code: 0, rows: rows("") });
  const down = writeConfig(
    configOf(ledger, { kubeconfig: cluster.plane.writeKubeconfig("down", "token", await freePort()) }),
  );
  expect(await bySubnet(down)).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/cluster a: .*ECONNREFUSED[\s\S]*as a sweep saw them/),
    rows: rows(expect.stringMatching(/^20.*Z$/)),
  });
  expect((await inProcess(["pools", "y", "-o", "csv", "--config", rig.configFile])).stdout).toBe(
    "range,state,holder\n10.0.0.15,held,IPAddressClaim default/c in cluster a\n10.0.0.16-10.0.0.29,free,\n",
  );
});

it("is unhealthy while it refuses a cluster, and says why on the claim unless another ledger serves that", async () => {
  const ledger = { path: scratch() };
  await (await openRig([{ cluster, functions: CLAIMS }], ledger)).sweep();
  await cluster.create(ipPool("10.0.0.0/24"), claim("c"));
  const isRefusal = ({ reason, object }) => reason === "LedgerMismatch" && object.endsWith("/c");

  const stranger = await run({ path: scratch() });
  await expect.poll(() => logLines(stranger).filter(isRefusal).length).toBeGreaterThan(1);
  expect([await stranger.health(), await cluster.events("c")]).toEqual([503, []]);
  await stranger.stop();

  const moved = await run(ledger, { space: "other" });
  await expect
    .poll(() => cluster.events("c"))
    .toEqual([expect.stringMatching(/^LedgerMismatch: .*cluster move a --to other/)]);
  await expect
    .poll(async () => (await moved.get("/healthz")).json())
    .toMatchObject({ healthy: false, fresh: true, clusters: [{ problems: [{ reason: "LedgerMismatch" }] }] });
  expect([await moved.health(), (await moved.get("/livez")).status]).toEqual([503, 200]);
  expect(await status(moved.configFile)).toMatchObject({ code: 1, functions: [{ state: "failing" }] });
  expect((await ipledger(["verify", "--config", moved.configFile])).stdout).toMatch(
    /FAILED[\s\S]*cluster move a --to other/,
  );
  await inProcess(["cluster", "move", "a", "--to", "other", "--yes", "--config", moved.configFile]);
  await expect.poll(moved.health).toBe(200);
});

describeIf(findProgram("prlimit"), "install util-linux", "with no room on the ledger's disk", () => {
  it("stays up and unhealthy, says why on the claim, and recovers", async () => {
    const daemon = await run({ path: scratch() });
    await cluster.create(ipPool("10.0.0.0/24"), claim("before"));
    await expect.poll(() => bindings(cluster)).toEqual({ before: "10.0.0.1" });
    // Past this limit a write fails as it does on a full disk, and it can be lifted without privileges.
    const limitFiles = (bytes) => execFileSync("prlimit", [`--pid=${daemon.child.pid}`, `--fsize=${bytes}:`]);
    limitFiles(0);
    await cluster.create(claim("c"));
    await expect
      .poll(() => cluster.events("c"))
      .toContainEqual(expect.stringMatching(/^LedgerUnavailable: .*data.mdb.*disk may be full/));
    expect([await daemon.health(), await bindings(cluster)]).toEqual([503, { before: "10.0.0.1" }]);
    limitFiles("unlimited");
    await expect.poll(() => bindings(cluster)).toEqual({ before: "10.0.0.1", c: "10.0.0.2" });
    await expect.poll(daemon.health).toBe(200);
  });

  it("goes on while its log cannot be written, and logs again afterwards however much it missed", () => {
    const script = `
      import { execFileSync } from "node:child_process";
      import { createLog } from "./shared/host/log-sinks.ts";
      const log = createLog(() => "info");
      for (const [limit, lines] of [[0, 5000], ["unlimited", 2]]) {
        execFileSync("prlimit", ["--pid=" + process.pid, "--fsize=" + limit + ":"]);
        for (let i = 0; i < lines; i++) log.write("info", (limit + " ").padEnd(300, "x"));
      }`;
    const file = join(scratch(), "log");
    const stdio = ["ignore", openSync(file, "w"), "inherit"];
    execFileSync(process.execPath, ["--import=tsx", "--input-type=module", "-e", script], { stdio });
    const lines = readFileSync(file, "utf8").trim().split("\n");
    expect(lines.map((line) => JSON.parse(line).message).at(-1)).toMatch(/^unlimited/);
  });
});

it("names a damaged ledger file and the runbook, and changes nothing in it", async () => {
  const path = scratch();
  await cluster.create(ipPool("10.0.0.0/24"));
  await bindAll(cluster, await openRig([{ cluster, functions: CLAIMS }], { path }), numbered(5));
  const { size } = statSync(join(path, "data.mdb"));
  const cut = (bytes) => (file) => truncateSync(file, bytes);
  const damages = [
    cut(0),
    cut(100),
    cut(8192),
    cut(Math.floor(size / 3)),
    (file) => writeFileSync(file, Buffer.alloc(size, "x")),
  ];
  for (const [i, damage] of damages.entries()) {
    const copy = scratch();
    const file = join(copy, "data.mdb");
    cpSync(join(path, "data.mdb"), file);
    damage(file);
    utimesSync(file, 0, 0);
    const result = await ipledger([i % 2 ? "doctor" : "run", "--config", writeConfig(configOf({ path: copy }))]);
    expect([result.code, result.stderr, statSync(file).mtimeMs]).toEqual([
      1,
      expect.stringMatching(new RegExp(`${file} is damaged: .*docs/runbook.md`)),
      0,
    ]);
  }
});

it("leaves reports out of an export, and loads one into a ledger that has only reports", async () => {
  const source = await openRig([{ cluster, functions: CLAIMS }]);
  await source.sweep();
  const file = join(scratch(), "export.json");
  writeFileSync(file, (await inProcess(["export", "--config", source.configFile])).stdout);
  const target = await openRig([{ cluster, functions: CLAIMS }]);
  await target.sweep();
  expect(await inProcess(["import", file, "--config", target.configFile])).toMatchObject({ code: 0, stderr: "" });
  expect(await target.ledger.reports.sweeps()).toMatchObject([{ failure: { reason: "LedgerMismatch" } }]);
});
