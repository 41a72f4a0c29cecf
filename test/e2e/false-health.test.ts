/** Ways in which a command or a probe could say that all is well when it is not. */

import { spawnSync } from "node:child_process";
import { copyFileSync, cpSync, existsSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { bindAll, bindings, claim, inherit, ipPool, numbered } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { crdsOf } from "../support/crds.ts";
import { openRig, stopAfterTest, useCluster } from "../support/fixtures.ts";
import { capiCluster, metalLb } from "../support/in-use.ts";
import { allocation } from "../support/prefixes.ts";
import { BIN, ipledger, logLines, startService, writeConfig } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { describeEachStore } from "../support/stores.ts";

const cluster = useCluster("cluster-api", "ippool", "metallb");
const other = useCluster("cluster-api", "ippool", "later-nephio");
const functions = { "claim-binding": {} };
const entry = { name: "a", functions };

async function open(ledger, its = functions) {
  const rig = await openRig([{ cluster, functions: its }], ledger);
  const cli = (...args) => inProcess([...args, "-c", rig.configFile]);
  return Object.assign(rig, { cli, json: async (...args) => JSON.parse((await cli(...args, "-o", "json")).stdout) });
}

function file(...lines) {
  const path = join(scratch(), "rows.csv");
  writeFileSync(path, lines.flat().join("\n"));
  return path;
}

it("fails status for a duplicate, before and after a sweep has found it, and for any other problem", async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  await inherit(cluster, "one", "10.0.0.7");
  const rig = await open();
  await rig.sweep();
  expect((await rig.cli("status")).code).toBe(0);
  await inherit(cluster, "two", "10.0.0.7");
  await rig.cli("import");
  expect(await rig.cli("status")).toMatchObject({ code: 1, stdout: expect.stringContaining("contested: 10.0.0.7") });
  await rig.sweep();
  expect((await rig.json("status")).functions).toMatchObject([{ state: "problems", findings: { Contested: 2 } }]);

  for (const name of ["one", "two"])
    for (const kind of ["IPAddressClaim", "IPAddress"]) await cluster.vanish(kind, name);
  await rig.sweep();
  expect(await rig.cli("status")).toMatchObject({ code: 1, stdout: expect.stringMatching(/problems .* Quarantined/) });
  await rig.cli("release", "10.0.0.7", "--reason", "gone", "--yes");
  await rig.sweep();
  expect((await rig.cli("status")).code).toBe(0);
});

it("fails status on a copy of the ledger", async () => {
  const rig = await open();
  await rig.sweep();
  const path = join(scratch(), "copy");
  cpSync(rig.config.ledger.path, path, { recursive: true });
  const config = writeConfig({
    ledger: { path },
    clusters: [{ ...entry, kubeconfig: cluster.kubeconfig, functions: { ...functions, "in-use": false } }],
  });
  expect(await ipledger(["status", "-c", config])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("is a copy"),
  });
});

it.each([["export"], ["export -o csv"], ["whois --range 10.0.0.0/16"], ["whois --range 10.0.0.0/16 -o json"]])(
  "fails %s when only a part of its output fits on the disk",
  async (command) => {
    const rig = await open();
    await rig.cli("reserve", "--file", file("address", numbered(100, "10.0.0.")));
    const target = join(scratch(), "out");
    // A limit on a file's size cuts a write short, as a disk does that fills up. The ledger's lock file needs 8 KiB.
    const script = `head -c 15000 /dev/zero > "$0"; ulimit -f 16; exec "$1" "$2" ${command} -c "$3" >> "$0"`;
    const { status, stderr } = spawnSync("bash", ["-c", script, target, process.execPath, BIN, rig.configFile], {
      encoding: "utf8",
    });
    expect([status, stderr, statSync(target).size]).toEqual([
      1,
      expect.stringContaining("the output is incomplete"),
      16_384,
    ]);
  },
);

it.runIf(existsSync("/dev/full"))("fails and says why when none of its output can be written", () => {
  const { status, stderr } = spawnSync("sh", ["-c", 'exec "$0" "$1" --help > /dev/full', process.execPath, BIN], {
    encoding: "utf8",
  });
  expect([status, stderr]).toEqual([1, expect.stringMatching(/the output is incomplete.*no space left/)]);
});

describeEachStore("where there is no ledger", (newLedger) => {
  it("exports no empty one, not even after a refused command has left its own files there", async () => {
    await (await open()).sweep();
    const config = writeConfig({ ledger: newLedger(), clusters: [{ ...entry, kubeconfig: cluster.kubeconfig }] });
    const requireFailures = async () => {
      for (const command of ["export", "export -o csv"])
        expect(await ipledger([...command.split(" "), "-c", config]), command).toMatchObject({
          code: 1,
          stdout: "",
          stderr: expect.stringContaining("there is no ledger"),
        });
    };
    await requireFailures();
    expect((await ipledger(["import", "-c", config])).stderr).toContain("it belongs to ledger");
    await requireFailures();
  });
});

it("explains nothing from a ledger that is not there", async () => {
  await cluster.create(ipPool("10.0.0.0/24"), claim("c"));
  const config = writeConfig({ clusters: [{ ...entry, kubeconfig: cluster.kubeconfig }] });
  expect((await ipledger(["explain", "claim/c", "-c", config])).stderr).toContain("there is no ledger");
});

it.each([
  ["moved away", (path) => renameSync(path, `${path}.aside`), (path) => renameSync(`${path}.aside`, path)],
  ["deleted", (path) => rmSync(path, { recursive: true })],
  [
    "replaced",
    (path) => {
      copyFileSync(join(path, "data.mdb"), join(path, "copy"));
      renameSync(join(path, "copy"), join(path, "data.mdb"));
    },
  ],
])("issues nothing, says why and is not ready once its ledger is %s", async (_, spoil, mend) => {
  const path = join(scratch(), "ledger");
  await cluster.create(ipPool("10.0.0.0/24"), claim("before"));
  const service = stopAfterTest(
    await startService("run", { ledger: { path }, clusters: [{ ...entry, kubeconfig: cluster.kubeconfig }] }),
  );
  await expect.poll(() => bindings(cluster)).toHaveProperty("before");
  await expect.poll(service.health).toBe(200);
  spoil(path);
  const answer = await service.get("/healthz");
  expect([answer.status, await answer.text()]).toEqual([503, expect.stringContaining("data.mdb has been")]);
  await cluster.create(claim("after"));
  await expect
    .poll(() => logLines(service))
    .toContainEqual(
      expect.objectContaining({
        object: "IPAddressClaim/default/after",
        message: expect.stringContaining("data.mdb has been"),
      }),
    );
  expect(await bindings(cluster)).toEqual({ before: "10.0.0.1" });
  if (!mend) return;
  mend(path);
  await expect.poll(() => bindings(cluster)).toHaveProperty("after", "10.0.0.2");
});

it("keeps both reasons of a double booking, and takes a file again that has gained one", async () => {
  const rig = await open();
  const rows = ["address,description", "10.10.2.20,db01", "10.10.2.20,db02"];
  expect(await rig.cli("reserve", "--file", file(rows))).toMatchObject({
    code: 0,
    stderr: expect.stringMatching(/rows.csv:2 .*db01.* and .*rows.csv:3 .*db02/),
  });
  expect((await rig.cli("reserve", "--file", file(rows))).stdout).toContain("Skipped 1");
  await rig.cli("reserve", "--file", file(rows, "10.10.2.20,db03"));
  expect((await rig.json("whois", "10.10.2.20")).tenures).toMatchObject([{ reason: "db01; db02; db03" }]);
});

it("takes a source of more than 5,000 rows, and reports a row that a load balancer pool offers", async () => {
  await cluster.create(metalLb("lb", "10.9.0.0/28"));
  const rig = await open(undefined, { ...functions, "in-use": {} });
  await rig.sweep();
  const rows = Array.from({ length: 5001 }, (_, i) => `10.1.${i >> 8}.${i & 255}`);
  expect((await rig.cli("reserve", "--file", file("address", rows), "--source", "git")).code).toBe(0);
  expect((await rig.excluded("source")).size).toBe(5001n);
  expect(await rig.cli("reserve", "--file", file("address", rows, "10.9.0.5"), "--source", "git")).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/InUseElsewhere: 10.9.0.5 .*IPAddressPool default\/lb/),
  });
  expect(await rig.findings()).toEqual(["InUseElsewhere lb"]);
});

it("keeps a claim off its own Cluster's endpoint before in-use has seen that Cluster", async () => {
  const rig = await open(undefined, { ...functions, "in-use": {} });
  await rig.sweep();
  await cluster.create(
    ipPool("10.0.0.0/24"),
    capiCluster("c", "10.0.0.1"),
    claim("m", { labels: { "cluster.x-k8s.io/cluster-name": "c" } }),
  );
  await rig.reconcile("IPAddressClaim", "m");
  expect(await bindings(cluster)).toEqual({ m: "10.0.0.2" });
});

it("keeps a claim off the DNS server of a Machine network", async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  const rig = await open(undefined, { ...functions, "machine-ip": { networks: ["10.0.0.0/24,10.0.0.1,10.0.0.2"] } });
  await rig.sweep();
  await bindAll(cluster, rig, ["c"]);
  expect(await bindings(cluster)).toEqual({ c: "10.0.0.3" });
});

it("says in doctor and check that a version of the CRDs is not served", async () => {
  const [{ spec, ...crd }] = crdsOf("cilium");
  await other.install([{ ...crd, spec: { ...spec, versions: [{ ...spec.versions[0], name: "v9", storage: true }] } }]);
  const config = writeConfig({
    clusters: [{ name: "a", kubeconfig: other.plane.kubeconfig, functions: { ...functions, "prefix-allocation": {} } }],
  });
  const cli = (...args) => inProcess([...args, "-c", config]);
  // The API server publishes a new CRD's schema a moment after it serves the kind.
  await expect
    .poll(() => cli("doctor"))
    .toMatchObject({
      code: 1,
      stdout: expect.stringMatching(/problem .* prefix-allocation: APIs .* is not served: .* spec.kind/),
    });
  expect((await cli("doctor")).stdout).toMatch(/problem .* in-use: APIs .* is not served: .*cilium.io at v9/);
  await other.create(allocation("x", { kind: "network" }));
  await cli("import");
  expect(await cli("check")).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/IPAllocation\/default\/x +Unsupported/),
  });
});

it("serves the other clusters while one's kubeconfig is missing, and that one once it is there", async () => {
  const kubeconfig = join(scratch(), "b.kubeconfig");
  for (const each of [cluster, other]) await each.create(ipPool("10.0.0.0/24"), claim("c"));
  const service = stopAfterTest(
    await startService("run", {
      clusters: [
        { ...entry, kubeconfig: cluster.kubeconfig },
        { name: "b", kubeconfig, functions },
      ],
    }),
  );
  await expect.poll(() => bindings(cluster)).toHaveProperty("c");
  expect(logLines(service)).toContainEqual(
    expect.objectContaining({
      cluster: "b",
      severity: "ERROR",
      message: expect.stringContaining(`${kubeconfig} does not exist`),
    }),
  );
  expect(await service.health()).toBe(503);
  copyFileSync(other.kubeconfig, kubeconfig);
  await expect.poll(() => bindings(other)).toHaveProperty("c");
  await expect.poll(service.health).toBe(200);
});
