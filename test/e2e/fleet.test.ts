import { execFileSync } from "node:child_process";
import { cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { parseRange } from "../../shared/ip/index.ts";
import { findProgram } from "../../testkit/servers.ts";
import { bindAll, bindings, claim, ipPool, numbered, OPENSHIFT, ready } from "../support/claims.ts";
import { openRig, useCluster } from "../support/fixtures.ts";
import { machine, machineAddresses } from "../support/machines.ts";
import { allocation, instance, prefix, results } from "../support/prefixes.ts";
import { ipledger } from "../support/processes.ts";
import { isWrite } from "../support/rig.ts";
import { scratch } from "../support/scratch.ts";

const CLAIM = "IPAddressClaim";
const [a, b] = [1, 2].map(() => useCluster("cluster-api", "ippool", "machines", "nephio"));
const claims = { "claim-binding": {} };
const openBoth = (functions = claims) => openRig([a, b].map((cluster) => ({ cluster, space: "dc1", functions })));
const openOne = (ledger) => openRig([{ cluster: a, functions: claims }], ledger);

/** As a backup or clusterctl keeps an object: no UID, no status. */
const copyOf = ({ kind, metadata: { name, labels, annotations, finalizers, ownerReferences }, spec }) => ({
  kind,
  metadata: { name, labels, annotations, finalizers, ownerReferences },
  spec,
});

describe("two clusters in one space", () => {
  it("fill one subnet exactly with identical names, and a deletion in one leaves the other alone", async () => {
    for (const cluster of [a, b])
      await cluster.createAtOnce([ipPool("10.0.0.0/26"), ...numbered(31).map((name) => claim(name))]);
    const rig = await openBoth();
    rig.run();
    const all = async () => [...Object.values(await bindings(a)), ...Object.values(await bindings(b))];
    await expect.poll(async () => new Set(await all()).size).toBe(62);
    const before = await bindings(b);
    await b.create(claim("waiter"));
    await expect.poll(() => ready(b, "waiter")).toMatchObject({ reason: "PoolExhausted" });
    const freed = (await bindings(a)).c0;
    await a.delete(CLAIM, "c0");
    await expect.poll(() => bindings(b)).toEqual({ ...before, waiter: freed });
  });

  it("never collide, whatever the function", async () => {
    const rig = await openBoth({
      ...claims,
      "prefix-allocation": {},
      "machine-ip": { networks: ["10.0.0.0/24,10.0.0.254"] },
    });
    for (const cluster of [a, b])
      await cluster.create(
        ipPool("10.0.0.0/24"),
        claim("c"),
        machine("m"),
        instance(),
        prefix("p", "10.1.0.1/24"),
        allocation("x"),
        allocation("y", { prefixLength: 28 }),
      );
    rig.run();
    const all = async () =>
      (
        await Promise.all([a, b].flatMap((cluster) => [bindings(cluster), machineAddresses(cluster), results(cluster)]))
      ).flatMap(Object.values);
    await expect.poll(async () => (await all()).filter((each) => /^10\./.test(each))).toHaveLength(8);
    expect(new Set((await all()).map((each) => each.split("/")[0])).size).toBe(8);
    await expect.poll(() => rig.findings()).toEqual([]);
  });

  it("issue nothing until both are imported, and say which is missing", async () => {
    await b.create(ipPool("10.0.0.0/24"));
    await bindAll(b, await openBoth(), ["c"], OPENSHIFT, "b");
    expect((await ready(b, "c")).message).toBe("space dc1 issues nothing until a/claim-binding is imported");
  });

  it("go on in one while the other is down, and free nothing of it", async () => {
    for (const cluster of [a, b]) await cluster.create(ipPool("10.0.0.0/24"));
    const rig = await openBoth();
    await rig.sweep();
    await bindAll(a, rig, ["c"]);
    await a.plane.stop();
    try {
      rig.restart();
      await rig.sweep();
      expect(await rig.reconcile(CLAIM, "c", "a")).toBe("nack");
      await bindAll(b, rig, ["c"], OPENSHIFT, "b");
    } finally {
      await a.plane.start();
    }
    expect(await rig.allocations("dc1")).toEqual(["c 10.0.0.1", "c 10.0.0.2"]);
  });
});

describe("clusterctl move", () => {
  const pause = (cluster, paused) => cluster.patch("Cluster", "k", { spec: { paused } });
  const deleteForMove = async (kind) => {
    await a.patch(kind, "c", { metadata: { annotations: { "clusterctl.cluster.x-k8s.io/delete-for-move": "" } } });
    await a.delete(kind, "c");
  };
  const copy = async (kind, name) => b.create(copyOf(await a.get(kind, name)));
  const steps = [
    () => pause(a, true),
    () => copy("Cluster", "k"),
    () => copy(CLAIM, "c"),
    () => copy("IPAddress", "c"),
    () => deleteForMove("IPAddress"),
    () => a.vanish("IPAddress", "c"),
    () => deleteForMove(CLAIM),
    () => a.vanish(CLAIM, "c"),
    () => a.vanish("Cluster", "k"),
    () => pause(b, false),
  ];
  async function prepare() {
    for (const cluster of [a, b]) await cluster.create(ipPool("10.0.0.0/24"));
    await a.create(
      { kind: "Cluster", metadata: { name: "k" }, spec: { paused: false } },
      claim("c", {}, OPENSHIFT, { clusterName: "k" }),
    );
    const rig = await openBoth();
    for (const _ of "ab") await rig.sweep();
    await bindAll(a, rig, ["stays"]);
    return rig;
  }

  it.each([true, false])("keeps the address, with ipledger acting after every step: %s", async (isWatching) => {
    const rig = await prepare();
    for (const [i, step] of steps.entries()) {
      await step();
      if (!isWatching) continue;
      rig.writes = [];
      await rig.sweep();
      if (i < steps.length - 1) expect(rig.writes.filter((each) => /^[PD].*\/c(\/|$)/.test(each))).toEqual([]);
      // Wherever the move stops, nobody else gets the address.
      await bindAll(b, rig, [`probe${i}`], OPENSHIFT, "b");
      expect((await bindings(b))[`probe${i}`]).toBe(`10.0.0.${i + 3}`);
    }
    expect(await rig.furtherWrites()).toEqual([]);
    expect([await bindings(a), (await bindings(b)).c, await rig.findings()]).toEqual([
      { stays: "10.0.0.2" },
      "10.0.0.1",
      [],
    ]);
    expect(await rig.ledger.historyOf(parseRange("10.0.0.1"))).toMatchObject([
      { owner: { cluster: "a" }, reason: expect.stringContaining("handed over") },
    ]);
  });

  it("keeps the address when the move is abandoned half-way, and the copies are removed", async () => {
    const rig = await prepare();
    for (const step of steps.slice(0, 4)) await step();
    await rig.sweep();
    expect(await rig.findings()).toEqual(["Contested c", "Contested c"]);
    for (const kind of [CLAIM, "IPAddress"]) await b.vanish(kind, "c");
    await pause(a, false);
    await rig.sweep();
    expect([await bindings(a), await rig.allocations("dc1"), await rig.findings()]).toEqual([
      { c: "10.0.0.1", stays: "10.0.0.2" },
      ["c 10.0.0.1", "stays 10.0.0.2"],
      [],
    ]);
  });

  it("keeps the address of a claim whose pool and IPAddress did not travel", async () => {
    const rig = await prepare();
    await b.vanish("IPPool", "pool");
    for (const step of steps.toSpliced(3, 1)) await step();
    await rig.sweep();
    expect(await ready(b, "c")).toMatchObject({ reason: "PoolNotReady" });
    await b.create(ipPool("10.0.0.0/24"));
    await rig.sweep();
    expect([await bindings(b), await rig.findings()]).toEqual([{ c: "10.0.0.1" }, []]);
  });
});

it.each([
  [["IPPool", CLAIM, "IPAddress"]],
  [["IPPool", "IPAddress", CLAIM]],
  [[CLAIM, "IPPool", "IPAddress"]],
  [[CLAIM, "IPAddress", "IPPool"]],
  [["IPAddress", "IPPool", CLAIM]],
  [["IPAddress", CLAIM, "IPPool"]],
])("gives objects that are restored in the order %j their own addresses back", async (order) => {
  await a.create(ipPool("10.0.0.0/24"));
  const rig = await openOne();
  await bindAll(a, rig, ["z", "y", "x"]);
  const before = await bindings(a);
  const backup = Object.fromEntries(
    await Promise.all(order.map(async (kind) => [kind, (await a.list(kind)).map(copyOf)])),
  );
  for (const { kind, metadata } of Object.values(backup).flat()) await a.vanish(kind, metadata.name);
  for (const kind of order) {
    await rig.sweep();
    // As Velero does, it skips what exists already.
    for (const object of backup[kind]) if (!(await a.get(kind, object.metadata.name))) await a.create(object);
  }
  expect(await rig.furtherWrites()).toEqual([]);
  expect([await bindings(a), await rig.findings()]).toEqual([before, []]);
});

it("quarantines what was bound since the snapshot from which etcd is restored", async () => {
  const { folder, ports } = a.plane;
  const tool = (name) => findProgram(name, [join(a.servers.etcd, "..")]);
  const snapshot = join(scratch(), "snapshot.db");
  await a.create(ipPool("10.0.0.0/24"));
  const rig = await openOne();
  await bindAll(a, rig, ["before"]);
  // Where there is no etcdctl, as in envtest's release, a copy of the stopped member's folder is the snapshot.
  if (tool("etcdctl"))
    execFileSync(tool("etcdctl"), ["--endpoints", `127.0.0.1:${ports.etcd}`, "snapshot", "save", snapshot], {
      stdio: "pipe",
    });
  else
    await a.plane
      .stop()
      .then(() => cpSync(join(folder, "etcd"), snapshot, { recursive: true }))
      .then(() => a.plane.start());
  rig.run();
  await a.create(claim("since"));
  await expect.poll(() => bindings(a)).toHaveProperty("since");

  await a.plane.stop();
  rmSync(join(folder, "etcd"), { recursive: true });
  const peer = `http://127.0.0.1:${ports.peer}`;
  const restore = [
    "snapshot",
    "restore",
    snapshot,
    "--data-dir",
    join(folder, "etcd"),
    "--initial-cluster",
    `default=${peer}`,
    "--initial-advertise-peer-urls",
    peer,
  ];
  if (tool("etcdctl")) execFileSync(tool("etcdutl") ?? tool("etcdctl"), restore, { stdio: "pipe" });
  else cpSync(snapshot, join(folder, "etcd"), { recursive: true });
  await a.plane.start();
  await a.create(claim("after"));
  await expect
    .poll(() => rig.allocations())
    .toEqual(["after 10.0.0.3", "before 10.0.0.1", "since 10.0.0.2 quarantined"]);
});

describe("the sweep", () => {
  it("quarantines nothing when a claim binds after its list, or when a list fails", async () => {
    await a.create(ipPool("10.0.0.0/24"));
    const rig = await openOne();
    await bindAll(a, rig, ["old"]);
    const { intercept } = rig;
    rig.intercept = async (request, send) => {
      const listed = await send();
      if (!request.path.includes("ipaddressclaims?")) return listed;
      rig.intercept = intercept;
      await bindAll(a, rig, ["new"]);
      return listed;
    };
    await rig.sweep();
    const firstPage = {
      status: 200,
      body: JSON.stringify({ metadata: { resourceVersion: "1", continue: "expired" }, items: [] }),
    };
    const fault = rig.failOnce(isWrite("GET", "ipaddressclaims?"), "before", firstPage);
    await rig.sweep();
    expect([fault.fired, await rig.allocations()]).toEqual([true, ["new 10.0.0.2", "old 10.0.0.1"]]);
  });

  it("repairs both ways for every function that holds addresses", async () => {
    const rig = await openRig([
      {
        cluster: a,
        functions: { ...claims, "prefix-allocation": {}, "machine-ip": { networks: ["10.2.0.0/24,10.2.0.1"] } },
      },
    ]);
    await a.create(
      ipPool("10.0.0.0/24"),
      claim("c"),
      machine("m"),
      instance(),
      prefix("p", "10.1.0.0/24"),
      allocation("x"),
    );
    for (const _ of "ab") await rig.sweep();
    for (const [kind, name] of [
      [CLAIM, "c"],
      ["Machine", "m"],
      ["IPAllocation", "x"],
    ])
      await a.vanish(kind, name);
    await a.create(machine("by-hand", { network: { cidr: "10.2.0.9/24" } }, ""));
    expect(await rig.findings()).toEqual(["Leaked m", "Leaked x", "Unrecorded by-hand", "Unrecorded c"]);
    await rig.sweep();
    expect(await rig.findings()).toEqual(["Quarantined c", "Quarantined m", "Quarantined x"]);
  });

  it("carries on from its cursor when it runs out of time", async () => {
    await a.createAtOnce([
      ipPool("10.0.0.0/24"),
      ...numbered(70).map((name) => claim(name, { annotations: { "cluster.x-k8s.io/paused": "" } })),
      claim("last"),
    ]);
    const rig = await openOne();
    rig.intercept = (request, send) => {
      if (request.path.endsWith("claims/c0")) rig.skewMs += 50_000;
      return send();
    };
    await rig.sweep();
    expect(await bindings(a)).toEqual({});
    await rig.sweep();
    expect(await bindings(a)).toEqual({ last: "10.0.0.1" });
  });
});

describe("a cluster and its ledger", () => {
  const importWith = (rig, ...flags) => ipledger(["import", "--config", rig.configFile, ...flags]);

  it("are rebuilt with import --rebind after the ledger is wiped, and nothing is written until then", {
    tags: ["slow"],
  }, async () => {
    await a.create(ipPool("10.0.0.0/24"));
    await bindAll(a, await openOne(), ["old"]);
    const wiped = await openOne();
    await a.create(claim("new"));
    await wiped.sweep();
    expect([await wiped.reconcile(CLAIM, "new"), wiped.writes]).toMatchObject([{ reason: "LedgerMismatch" }, []]);
    expect(await importWith(wiped)).toMatchObject({ code: 1, stderr: expect.stringContaining("import --rebind") });
    expect(await importWith(wiped, "--rebind", "--yes")).toMatchObject({ code: 0 });
    await wiped.sweep();
    expect([await bindings(a), await wiped.findings()]).toEqual([{ old: "10.0.0.1", new: "10.0.0.2" }, []]);
  });

  it("are brought together again by import after the ledger is rolled back", { tags: ["slow"] }, async () => {
    await a.create(ipPool("10.0.0.0/24"));
    const [path, backup] = [scratch(), scratch()];
    const rig = await openOne({ path });
    await bindAll(a, rig, ["kept", "released"]);
    cpSync(join(path, "data.mdb"), join(backup, "data.mdb"));
    await bindAll(a, rig, ["since"]);
    await a.delete(CLAIM, "released");
    await rig.reconcile(CLAIM, "released");

    const restored = await openOne({ path: backup });
    expect(await importWith(restored)).toMatchObject({ code: 0, stdout: expect.stringContaining("10.0.0.3") });
    await bindAll(a, restored, ["new"]);
    await restored.sweep();
    expect([await bindings(a), await restored.findings()]).toEqual([
      { kept: "10.0.0.1", since: "10.0.0.3", new: "10.0.0.4" },
      ["Quarantined released"],
    ]);
  });

  it("refuse a kubeconfig that leads to another cluster", async () => {
    const path = scratch();
    await (await openOne({ path })).sweep();
    await b.create(ipPool("10.0.0.0/24"), claim("c"));
    const astray = await openRig([{ cluster: b, functions: claims }], { path });
    expect([await astray.reconcile(CLAIM, "c"), astray.writes]).toMatchObject([
      { message: expect.stringContaining("another cluster by that name") },
      ["POST /api/v1/namespaces/default/events"],
    ]);
  });
});
