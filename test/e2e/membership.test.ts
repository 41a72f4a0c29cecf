/** An operator edits the config or a pool, or holds the wrong config. */

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { fleetOver } from "../../app/context.ts";
import { planClusterRename } from "../../app/index.ts";
import { bindAll, bindings, claim, inCluster, inherit, ipPool, numbered, OPENSHIFT, ready } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { openRig, useCluster } from "../support/fixtures.ts";
import { instance, prefix } from "../support/prefixes.ts";
import { ipledger, writeConfig } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";

const CLAIM = "IPAddressClaim";
const [a, b] = [1, 2].map(() => useCluster("cluster-api", "ippool", "in-cluster", "nephio"));
const functions = { "claim-binding": {} };
const entry = (cluster, more) => ({ cluster, functions, ...more });
const saying = (code, stream, text) => ({ code, [stream]: expect.stringContaining(text) });

/** Opens one ledger again and again, each time with another config. */
function oneLedger() {
  const path = scratch();
  return async (...clusters) => {
    const rig = await openRig(clusters, { path });
    const cli = (...args) => inProcess([...args, "--config", rig.configFile]);
    return Object.assign(rig, { cli, json: async (...args) => JSON.parse((await cli(...args, "-o", "json")).stdout) });
  };
}

async function lose(cluster, rig, name, clusterName) {
  for (const kind of [CLAIM, "IPAddress"]) await cluster.vanish(kind, name);
  await rig.reconcile(CLAIM, name, clusterName);
}

describe("a cluster that is given a space", () => {
  it("issues nothing until it is moved, and then keeps its reservation, quarantine, cool-down and history", async () => {
    await a.create(ipPool("10.0.0.0/24", {}, { annotations: { "ipledger.io/cool-down": "1h" } }));
    const open = oneLedger();
    const old = await open(entry(a));
    await old.cli("reserve", "10.0.0.1", "--reason", "printer");
    await bindAll(a, old, ["lost", "gone", "kept"]);
    await lose(a, old, "lost");
    await a.delete(CLAIM, "gone");
    await old.reconcile(CLAIM, "gone");

    const rig = await open(entry(a, { space: "dc1" }));
    await bindAll(a, rig, ["new"]);
    const hint = 'run "ipledger cluster move a --to dc1"';
    expect([await bindings(a), rig.writes, rig.logs.at(-1).message]).toEqual([
      { kept: "10.0.0.4" },
      ["POST /api/v1/namespaces/default/events"],
      expect.stringContaining(hint),
    ]);
    for (const command of ["check", "doctor"]) expect(await rig.cli(command)).toMatchObject(saying(1, "stdout", hint));

    expect(await rig.cli("cluster", "move", "a", "--to", "dc1", "--yes")).toMatchObject({ code: 0 });
    // The old process still believes what it checked a moment ago.
    expect(await old.reconcile(CLAIM, "new")).toMatchObject({ reason: "LedgerMismatch" });
    await rig.reconcile(CLAIM, "new");
    expect([await rig.allocations("dc1"), await rig.allocations("a")]).toEqual([
      ["10.0.0.1 10.0.0.1 reserved", "kept 10.0.0.4", "lost 10.0.0.2 quarantined", "new 10.0.0.5"],
      ["10.0.0.1 10.0.0.1 reserved"],
    ]);
    expect((await rig.cli("whois", "10.0.0.3")).stdout).toMatch(/gone .*its claim was deleted/);
  });

  it("lists the conflicts in a dry run that changes nothing, and renumbers nobody", async () => {
    for (const cluster of [a, b]) await cluster.create(ipPool("10.0.0.0/24"));
    const open = oneLedger();
    const apart = await open(entry(a), entry(b));
    await bindAll(a, apart, ["first", "second"]);
    await bindAll(b, apart, ["rival"], OPENSHIFT, "b");
    const move = ["cluster", "move", "a", "--to", "b"];
    expect(await apart.cli(...move, "--yes")).toMatchObject(saying(2, "stderr", '"space: b" in the config first'));

    const rig = await open(entry(a, { space: "b" }), entry(b));
    const before = await rig.cli("export");
    expect(await rig.json(...move, "--dry-run")).toMatchObject({
      addresses: 2,
      conflicts: [
        { address: "10.0.0.1", arriving: expect.stringContaining("first"), resident: expect.stringContaining("rival") },
      ],
    });
    expect([await rig.cli(...move), await rig.cli("export")]).toMatchObject([saying(2, "stderr", "--yes"), before]);
    await rig.cli(...move, "--yes");
    await rig.sweep();
    expect([await bindings(a), await rig.findings()]).toEqual([
      { first: "10.0.0.1", second: "10.0.0.2" },
      ["Contested first", "Contested rival"],
    ]);
  });
});

it.each([["dc1"], [undefined]])("a renamed cluster in space %s is told to rename, and keeps all", async (space) => {
  await a.create(ipPool("10.0.0.0/24"));
  const open = oneLedger();
  const old = await open(entry(a, { space }));
  await bindAll(a, old, ["kept", "gone"]);
  await a.delete(CLAIM, "gone");
  await old.reconcile(CLAIM, "gone");

  const rig = await open(entry(a, { name: "prod", space }));
  const hint = 'run "ipledger cluster rename a prod"';
  expect((await rig.reconcile(CLAIM, "kept", "prod")).message).toContain(hint);
  expect(await rig.cli("import", "--rebind", "--yes")).toMatchObject(saying(1, "stderr", hint));
  expect(await rig.cli("cluster", "rename", "a", "prod", "--yes")).toMatchObject({ code: 0 });

  // Under the old name the owner seems to hold nothing, and the old process must not let the claim go on that.
  await a.delete(CLAIM, "kept");
  await old.reconcile(CLAIM, "kept");
  expect(await rig.allocations(space ?? "prod")).toEqual(["kept 10.0.0.1"]);
  await rig.sweep();
  expect([await rig.allocations(space ?? "prod"), await rig.cli("check")]).toMatchObject([[], { code: 0 }]);
  expect((await rig.json("whois", "10.0.0.2", "--cluster", "prod")).tenures).toMatchObject([{ name: "gone" }]);
});

it.each([
  [true, "10.0.0.2"],
  [false, undefined],
])("an unreachable newcomer with joining: %s leaves the others with %s", async (joining, address) => {
  for (const cluster of [a, b]) await cluster.create(ipPool("10.0.0.0/24"));
  await inherit(b, "old", "10.0.0.3");
  const open = oneLedger();
  await bindAll(a, await open(entry(a, { space: "dc1" })), ["first"]);
  const rig = await open(entry(a, { space: "dc1" }), entry(b, { space: "dc1", joining }));
  const { intercept } = rig;
  rig.intercept = (request, send) => (request.cluster === "b" ? Promise.reject(new Error("no route")) : send());
  await rig.sweep();
  await bindAll(a, rig, ["second"]);
  expect((await bindings(a)).second).toBe(address);

  rig.intercept = intercept;
  for (const _ of "ab") await rig.sweep();
  await bindAll(b, rig, ["new"], OPENSHIFT, "b");
  expect(await rig.allocations("dc1")).toEqual(["first 10.0.0.1", "new 10.0.0.4", "old 10.0.0.3", "second 10.0.0.2"]);
});

describe("a cluster that is gone", () => {
  async function withSixAddresses() {
    for (const cluster of [a, b]) await cluster.create(ipPool("10.0.0.0/24"));
    const open = oneLedger();
    const both = await open(entry(a, { space: "dc1" }), entry(b, { space: "dc1" }));
    await both.sweep();
    await bindAll(b, both, numbered(6), OPENSHIFT, "b");
    return [both, await open(entry(a, { space: "dc1" }))];
  }

  it("is reported by check, retired in one command, and refused if it comes back", async () => {
    const [both, rig] = await withSixAddresses();
    const retire = ["cluster", "retire", "b", "--reason", "scrapped", "--yes"];
    expect(await both.cli(...retire)).toMatchObject(saying(1, "stderr", "still has addresses"));
    expect(await rig.cli("check")).toMatchObject(saying(1, "stdout", "ipledger cluster retire b"));
    expect(await rig.cli(...retire)).toMatchObject(saying(0, "stdout", "freed 6 addresses"));
    expect([await rig.allocations("dc1"), await rig.cli("check")]).toMatchObject([[], { code: 0 }]);
    expect((await rig.cli("whois", "10.0.0.6")).stdout).toContain("its cluster was retired: scrapped");

    await bindAll(b, both, ["late"], OPENSHIFT, "b");
    expect([await rig.allocations("dc1"), both.logs.at(-1).message]).toEqual([
      [],
      expect.stringContaining("was retired"),
    ]);
    await both.cli("import", "--rebind", "--yes");
    expect(await rig.allocations("dc1")).toHaveLength(6);
  });

  it("is not retired while a neighbour, to which its machines may have moved, cannot be asked", async () => {
    const [both] = await withSixAddresses();
    const { ledger, clusters } = both.config;
    const entries = [{ name: "a", space: "dc1", kubeconfig: "missing", functions: { "claim-binding": {} } }];
    const config = writeConfig({ ledger: { path: ledger.path }, clusters: entries });
    const result = await ipledger(["cluster", "retire", clusters[1].name, "--reason", "moved", "--yes", "-c", config]);
    expect(result).toMatchObject(saying(1, "stderr", "cluster a may have taken over"));
    expect(await both.allocations("dc1")).toHaveLength(6);
  });

  it("has all its addresses in a range released at once", async () => {
    const [, rig] = await withSixAddresses();
    await rig.cli("release", "10.0.0.2-10.0.0.5", "--reason", "scrapped", "--retired", "--yes");
    expect(await rig.allocations("dc1")).toEqual(["c0 10.0.0.1", "c5 10.0.0.6"]);
  });
});

it("a pool that is given its own space takes its allocations along, which ends their conflict", async () => {
  const own = { ...OPENSHIFT, name: "own" };
  await a.create(ipPool("10.0.0.0/24"), ipPool("10.0.0.0/24", {}, { name: "own" }));
  await inherit(a, "stays", "10.0.0.1");
  await inherit(a, "moves", "10.0.0.1", own);
  const rig = await oneLedger()(entry(a, { allowedSpaces: ["blue"] }));
  await rig.sweep();
  await bindAll(a, rig, ["lost"], own);
  await lose(a, rig, "lost");
  await a.patch("IPPool", "own", { metadata: { annotations: { "ipledger.io/space": "blue" } } });
  await rig.reconcile("IPPool", "own");
  expect([await rig.allocations("a"), await rig.allocations("blue"), await rig.findings()]).toEqual([
    ["stays 10.0.0.1"],
    ["lost 10.0.0.2 quarantined", "moves 10.0.0.1"],
    ["Quarantined lost"],
  ]);
  await a.delete(CLAIM, "stays");
  await rig.reconcile(CLAIM, "stays");
  await bindAll(a, rig, ["next"]);
  expect(await bindings(a)).toEqual({ moves: "10.0.0.1", next: "10.0.0.1" });
});

describe("check and doctor name both spaces", () => {
  const notices = async (rig) => [
    (await rig.json("check")).filter(({ reason }) => reason === "SpaceOverlap").map(({ message }) => message),
    (await rig.json("doctor")).filter(({ check }) => check === "fleet").map(({ detail }) => detail),
  ];

  it("when two clusters have one range and gateway, and not when the gateways differ", async () => {
    for (const cluster of [a, b]) await cluster.create(ipPool("10.0.0.0/24", { gateway: "10.0.0.1" }));
    const rig = await oneLedger()(entry(a), entry(b));
    await rig.sweep();
    expect(await notices(rig)).toEqual(
      Array(2).fill([expect.stringContaining("spaces a, b offer the same addresses")]),
    );
    await b.patch("IPPool", "pool", { spec: { gateway: "10.0.0.254" } });
    expect(await notices(rig)).toEqual([[], []]);
  });

  it("when a Nephio prefix covers live nodes", async () => {
    await a.create(ipPool("10.0.0.0/24"), claim("node"), instance(), prefix("p", "10.0.0.0/16"));
    const rig = await oneLedger()(entry(a, { functions: { ...functions, "prefix-allocation": {} } }));
    for (const _ of "ab") await rig.sweep();
    const message = "in space a/prefix-allocation/default/net covers 10.0.0.1, which space a uses too";
    expect(await notices(rig)).toEqual(Array(2).fill([expect.stringContaining(message)]));
  });
});

it("commands that write refuse a colleague's empty ledger, and leave none behind", async () => {
  await a.create(ipPool("10.0.0.0/24"));
  await bindAll(a, await oneLedger()(entry(a)), ["live"]);
  const clone = await oneLedger()(entry(a));
  for (const command of [["reserve", "10.0.0.1", "--reason", "printer"], ["freeze"], ["unfreeze"]])
    expect(await clone.cli(...command)).toMatchObject(saying(1, "stderr", "it belongs to ledger"));
  expect(await clone.ledger.spaces()).toEqual([]);
});

it("an IPAddress that claims every address for a pool that does not exist is reported, and withholds one", async () => {
  const spec = { address: "10.9.9.9", prefix: 0, claimRef: { name: "x" }, poolRef: inCluster("InClusterPrefixPool") };
  await a.create(ipPool("10.9.9.8/29"), { kind: "IPAddress", metadata: { name: "x" }, spec });
  const rig = await oneLedger()(entry(a));
  await bindAll(a, rig, ["c"]);
  expect([await rig.allocations(), (await ready(a, "c")).reason]).toEqual([
    ["c 10.9.9.10", "x 10.9.9.9 quarantined"],
    "Bound",
  ]);
  expect(await rig.findings()).toContain("InvalidObject x");
});

it("export and whois filter by cluster, and such an export cannot be loaded", async () => {
  for (const cluster of [a, b]) await cluster.create(ipPool("10.0.0.0/24"));
  const rig = await oneLedger()(entry(a), entry(b));
  await bindAll(a, rig, ["in-a"]);
  await bindAll(b, rig, ["in-b"], OPENSHIFT, "b");
  const holders = async (...flags) => (await rig.json("whois", "10.0.0.1", ...flags)).tenures.map(({ name }) => name);
  expect([(await holders()).sort(), await holders("--cluster", "b")]).toEqual([["in-a", "in-b"], ["in-b"]]);
  expect((await rig.cli("export", "--cluster", "b", "-o", "csv")).stdout.match(/in-\w/g)).toEqual(["in-b"]);
  const file = join(scratch(), "part.json");
  writeFileSync(file, (await rig.cli("export", "--cluster", "b")).stdout);
  expect(await (await oneLedger()(entry(a))).cli("import", file)).toMatchObject(saying(2, "stderr", "no whole ledger"));
});

it("refuses a rename that was confirmed only after others have renamed the cluster there and back", async () => {
  const open = oneLedger();
  const [original, renamed] = [await open(entry(a, { space: "s" })), await open(entry(a, { name: "z", space: "s" }))];
  await original.sweep();
  const plan = await planClusterRename(fleetOver({ config: renamed.config, clusters: [] }, renamed.ledger), "a", "z");
  await renamed.cli("cluster", "rename", "a", "z", "--yes");
  await original.cli("cluster", "rename", "z", "a", "--yes");
  await expect(plan.apply()).rejects.toThrow("cluster a has changed meanwhile");
  expect(await original.json("cluster", "list")).toMatchObject([{ name: "a", state: "active" }]);
});
