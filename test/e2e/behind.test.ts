/** A ledger that knows less than its clusters, and commits that an operator's step overtakes. */
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { register } from "../../shared/fleet/register.ts";
import { ledgerOver } from "../../shared/host/assemble.ts";
import { metaWrite, ownerWrite, spaceWrite } from "../../shared/ledger/documents.ts";
import { awaiting } from "../../shared/ledger/index.ts";
import { COLLECTIONS } from "../../shared/ledger/store.ts";
import { bindAll, bindings, claim, ipPool, numbered, OPENSHIFT, ready } from "../support/claims.ts";
import { openRig, stopAfterTest, useCluster } from "../support/fixtures.ts";
import { machine, machineAddresses } from "../support/machines.ts";
import { describeWithEmulators } from "../support/needs.ts";
import { allocation, instance, prefix, results } from "../support/prefixes.ts";
import { ipledger, logLines, newFirestore, startIpledger, writeConfig } from "../support/processes.ts";
import { isWrite } from "../support/rig.ts";
import { scratch } from "../support/scratch.ts";

const CLAIM = "IPAddressClaim";
const [a, b] = [1, 2].map(() => useCluster("cluster-api", "ippool", "machines", "nephio"));
const functions = { "claim-binding": {} };
const shared = [a, b].map((cluster) => ({ cluster, space: "dc1", functions }));
const distinct = async (...clusters) =>
  new Set((await Promise.all(clusters.map(bindings))).flatMap(Object.values)).size;

it("run gives new claims free addresses after its folder is put back from a copy, with no import", {
  tags: ["slow"],
}, async () => {
  const [path, copy] = [scratch(), scratch()];
  const config = writeConfig({ ledger: { path }, clusters: [{ name: "a", kubeconfig: a.kubeconfig, functions }] });
  const serve = async (names, total) => {
    await a.createAtOnce(names.map((name) => claim(name)));
    const daemon = stopAfterTest(startIpledger(["run", "-c", config]));
    await expect.poll(async () => Object.keys(await bindings(a)).length).toBe(total);
    await daemon.stop("SIGTERM");
    return logLines(daemon).map(({ reason }) => reason);
  };
  await a.create(ipPool("10.0.0.0/24"));
  await serve(numbered(5, "first"), 5);
  cpSync(path, copy, { recursive: true });
  expect(await serve(numbered(30, "since"), 35)).not.toContain("LedgerBehind");
  cpSync(copy, path, { recursive: true });
  expect(await serve(numbered(10, "a-new"), 45)).toContain("LedgerBehind");
  expect([await distinct(a), await ipledger(["check", "-c", config])]).toMatchObject([45, { code: 0 }]);
});

it("run issues none of a neighbour's addresses after its file is put back, although that neighbour is down", {
  tags: ["slow"],
}, async () => {
  const [path, copy, down] = [scratch(), join(scratch(), "data.mdb"), join(scratch(), "kubeconfig")];
  writeFileSync(down, readFileSync(b.kubeconfig, "utf8").replace(/127\.0\.0\.1:\d+/, "127.0.0.1:9"));
  const run = (kubeconfigOfB) => {
    const clusters = [a.kubeconfig, kubeconfigOfB].map((kubeconfig, i) => ({
      name: "ab"[i],
      kubeconfig,
      space: "dc1",
      functions: { ...functions, "in-use": false },
    }));
    return stopAfterTest(startIpledger(["run", "-c", writeConfig({ ledger: { path }, clusters })]));
  };
  const counter = async () => Number((await a.get("ConfigMap", "kube-system/ipledger")).data.mark);
  for (const cluster of [a, b]) await cluster.create(ipPool("10.0.0.0/24"));
  await a.create(claim("first"));
  const first = run(b.kubeconfig);
  await expect.poll(() => bindings(a)).toEqual({ first: "10.0.0.1" });
  await first.stop("SIGTERM");

  // An ordinary restart does not wait for the neighbour.
  await a.create(claim("second"));
  const restarted = run(down);
  await expect.poll(() => bindings(a)).toHaveProperty("second");
  await restarted.stop("SIGTERM");

  const serving = run(b.kubeconfig);
  const atStart = await counter();
  await expect.poll(counter).toBeGreaterThan(atStart);
  cpSync(join(path, "data.mdb"), copy);
  const atBackup = await counter();
  await b.createAtOnce(numbered(5).map((name) => claim(name)));
  await expect.poll(() => distinct(b)).toBe(5);
  await expect.poll(counter).toBeGreaterThan(atBackup);
  await serving.stop("SIGKILL");
  cpSync(copy, join(path, "data.mdb"));

  await a.createAtOnce(numbered(5).map((name) => claim(name)));
  const restored = run(down);
  await expect
    .poll(() => ready(a, "c0"))
    .toMatchObject({ message: expect.stringContaining("until b/claim-binding is imported") });
  await restored.stop("SIGTERM");
  run(b.kubeconfig);
  await expect.poll(() => distinct(a, b)).toBe(12);
});

it("deployed functions notice by the sweep's token that their ledger was put back in place", async () => {
  for (const cluster of [a, b]) await cluster.create(ipPool("10.0.0.0/24"));
  const [path, copy] = [scratch(), scratch()];
  const old = await openRig(shared, { path });
  await old.sweep();
  cpSync(join(path, "data.mdb"), join(copy, "data.mdb"));
  await bindAll(b, old, ["since"], OPENSHIFT, "b");
  old.skewMs = 5 * 60_000;
  await old.sweep();
  await old.close();
  cpSync(join(copy, "data.mdb"), join(path, "data.mdb"));

  const rig = await openRig(shared, { path });
  expect((await ipledger(["check", "-c", rig.configFile])).stdout).toContain("LedgerBehind");
  await bindAll(a, rig, ["new"]);
  expect((await ready(a, "new")).message).toContain("until b/claim-binding is imported");
  for (const _ of "ab") await rig.sweep();
  expect(await rig.allocations("dc1")).toEqual(["new 10.0.0.2", "since 10.0.0.1"]);
});

it.each(["a first import that a crash cut short", "a second import"])(
  "the token gives away a copy of the ledger from before %s",
  async (which) => {
    for (const cluster of [a, b]) await cluster.create(ipPool("10.0.0.0/24"));
    const [path, copy] = [scratch(), scratch()];
    const old = await openRig(shared, { path });
    const isSecond = which === "a second import";
    if (isSecond) {
      await old.sweep();
      await old.ledger.editSpace("dc1", (space) => awaiting(space, ["a/claim-binding"], "again"));
    } else {
      await old.reconcile(CLAIM, "none", "b");
      await register(old.served[0].workers[0].parts);
    }
    cpSync(join(path, "data.mdb"), join(copy, "data.mdb"));
    if (!isSecond) {
      const { reached } = old.stallAt(isWrite("PATCH", "configmaps/ipledger"));
      void old.reconcile(CLAIM, "none");
      await reached;
    }
    old.restart();
    await bindAll(a, old, ["first"]);
    await bindAll(b, old, ["since"], OPENSHIFT, "b");
    await old.close();
    cpSync(join(copy, "data.mdb"), join(path, "data.mdb"));

    const rig = await openRig(shared, { path });
    await bindAll(a, rig, ["new"]);
    expect((await ready(a, "new")).message).toContain("until b/claim-binding is imported");
    for (const _ of "ab") await rig.sweep();
    expect(await rig.allocations("dc1")).toEqual(["first 10.0.0.1", "new 10.0.0.3", "since 10.0.0.2"]);
  },
);

it("a namesake's IPAddress under a claim that is being deleted gives away a ledger that was put back", async () => {
  for (const cluster of [a, b]) await cluster.create(ipPool("10.0.0.0/24"));
  const [path, copy] = [scratch(), scratch()];
  const old = await openRig(shared, { path });
  await old.sweep();
  cpSync(join(path, "data.mdb"), join(copy, "data.mdb"));
  await bindAll(a, old, ["c"]);
  await bindAll(b, old, ["since"], OPENSHIFT, "b");
  await old.close();
  cpSync(join(copy, "data.mdb"), join(path, "data.mdb"));
  const { metadata, status } = await a.get(CLAIM, "c");
  await a.vanish(CLAIM, "c");
  await a.create(claim("c", { finalizers: metadata.finalizers }));
  await a.patch(CLAIM, "c", { status }, "status");
  await a.delete(CLAIM, "c");

  const rig = await openRig(shared, { path });
  await rig.reconcile(CLAIM, "c");
  await bindAll(a, rig, ["new"]);
  expect((await ready(a, "new")).message).toContain("until b/claim-binding is imported");
});

describeWithEmulators("a Firestore database that is restored beside the one in use", () => {
  async function restoreFrom({ store }) {
    const restored = await openRig(shared, newFirestore());
    for (const collection of COLLECTIONS) {
      const writes = (await store.scan(collection, { limit: 500 })).map(({ id, body }) => {
        const document = JSON.parse(body);
        const write = { owners: ownerWrite, spaces: spaceWrite, meta: metaWrite }[collection];
        return write ? write(document, undefined) : { collection, id, body, tags: [] };
      });
      if (writes.length > 0) await restored.store.commit(writes);
    }
    return restored;
  }

  it.each([["a first"], ["both at once"]])("issues no address twice while both run, taking %s", async (order) => {
    for (const cluster of [a, b]) await cluster.create(ipPool("10.9.0.0/24"));
    const old = await openRig(shared, newFirestore());
    await old.sweep();
    await bindAll(a, old, ["before"]);
    const restored = await restoreFrom(old);
    await bindAll(b, old, ["since"], OPENSHIFT, "b");

    // The old functions go on for as long as they trust what they last read, and then get one more message each.
    let handovers = 0;
    restored.onHandover = async () => {
      const n = handovers++;
      await bindAll(a, old, [`during${n}`]);
      old.skewMs += 11_000;
      await bindAll(a, old, [`late${n}`]);
      await bindAll(b, old, [`late${n}`], OPENSHIFT, "b");
    };
    await bindAll(a, restored, ["new"]);
    if (order === "a first") await bindAll(b, old, ["between"], OPENSHIFT, "b");
    for (const _ of "ab") await restored.sweep();
    await old.sweep();

    const claims = [...(await a.list(CLAIM)), ...(await b.list(CLAIM))];
    expect([handovers, await distinct(a, b), await restored.findings()]).toEqual([2, claims.length, []]);
    expect(old.logs.at(-1).message).toContain("a copy of this ledger has taken it over");
  });
});

it("a function that was switched off records what it missed before it issues", async () => {
  const path = scratch();
  const open = () =>
    openRig([{ cluster: a, functions: { "machine-ip": { networks: ["10.0.0.0/24,10.0.0.254"] } } }], { path });
  await (await open()).sweep();
  await a.create(machine("by-hand", { network: { cidr: "10.0.0.1/24" } }, ""), machine("next"));
  const later = Object.assign(await open(), { skewMs: 16 * 60_000 });
  await later.reconcile("Machine", "next");
  expect(await machineAddresses(a)).toEqual({ "by-hand": "10.0.0.1/24", next: "10.0.0.2/24" });
});

it("an import starts again if another is asked for after it has listed the cluster", async () => {
  const rig = await openRig([{ cluster: a, functions: { "machine-ip": { networks: ["10.0.0.0/24,10.0.0.254"] } } }]);
  await a.create(machine("next"));
  const stalled = rig.stallAt(({ writes }) => writes?.some(({ body }) => body.includes('"imported":true')));
  const reconcile = rig.reconcile("Machine", "next");
  await stalled.reached;
  await a.create(machine("by-hand", { network: { cidr: "10.0.0.1/24" } }, ""));
  await ledgerOver(rig.store, rig.config).editSpace("a", (space) =>
    awaiting(space, ["a/machine-ip"], "a later request"),
  );
  stalled.resume();
  await reconcile;
  expect(await machineAddresses(a)).toEqual({ "by-hand": "10.0.0.1/24", next: "10.0.0.2/24" });
});

it.each([
  ["an allocation", ["p"], "IPAllocation", "x"],
  ["an instance's first prefix", [], "IPPrefix", "p"],
])("a freeze refuses %s whose commit is in flight", async (_, earlier, kind, name) => {
  await a.create(instance());
  const rig = await openRig([{ cluster: a, functions: { "prefix-allocation": {} } }]);
  await rig.sweep();
  await a.create(prefix("p", "10.1.0.0/24"), allocation("x"));
  for (const each of earlier) await rig.reconcile("IPPrefix", each);
  const stalled = rig.stallAt(({ method }) => method === "COMMIT");
  const reconcile = rig.reconcile(kind, name);
  await stalled.reached;
  await ipledger(["freeze", "-c", rig.configFile]);
  stalled.resume();
  expect([await reconcile, (await results(a, kind))[name]]).toMatchObject([
    { reason: "SpaceFrozen" },
    expect.stringContaining("frozen"),
  ]);
  expect(await rig.allocations("a/prefix-allocation/default/net")).toHaveLength(earlier.length);
});

it("an address is freed only once a third party's finalizer has let its IPAddress go", async () => {
  await a.create(ipPool("10.0.0.0/24"));
  const rig = await openRig([{ cluster: a, functions }]);
  await bindAll(a, rig, ["kept"]);
  const { finalizers } = (await a.get("IPAddress", "kept")).metadata;
  await a.patch("IPAddress", "kept", { metadata: { finalizers: [...finalizers, "example.com/backup"] } });
  rig.run();
  await a.delete(CLAIM, "kept");
  await expect.poll(() => ready(a, "kept")).toMatchObject({ message: expect.stringContaining("example.com/backup") });
  await a.create(claim("next"));
  await expect.poll(async () => (await bindings(a)).next).toBe("10.0.0.2");
  await a.patch("IPAddress", "kept", { metadata: { finalizers: null } });
  await expect.poll(() => rig.allocations()).toEqual(["next 10.0.0.2"]);
  await expect.poll(() => a.get(CLAIM, "kept")).toBeUndefined();
});
