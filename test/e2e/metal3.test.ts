/** Metal3's pools, for its own IPClaims and for Cluster API's claims. */

import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { formatRange, parseRange } from "../../shared/ip/index.ts";
import { createAll, parseManifests } from "../../testkit/manifests.ts";
import { bindings, claim, inCluster, numbered, ready } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { UPSTREAM } from "../support/crds.ts";
import { byHand, openRig, useCluster } from "../support/fixtures.ts";
import { between, ipClaim, METAL3, metal3Pool, SERVING_METAL3 } from "../support/metal3.ts";
import { networkClaim, poolOf } from "../support/network-claims.ts";
import { startDeployment } from "../support/originals.ts";
import { writeConfig } from "../support/processes.ts";

const [cluster, other] = [0, 1].map(() => useCluster("cluster-api", "in-cluster", "metal3", "network-claims"));
const [CAPI, ADDRESS, POOL] = ["IPAddressClaim", "IPAddress.ipam.metal3.io", "Metal3IPPool"];
const WITH_IN_USE = { ...SERVING_METAL3, "in-use": {} };
const ADDRESS_FINALIZER = { IPClaim: "ipaddress.ipam.metal3.io", [CAPI]: "ipam.metal3.io/ipaddress" };
const PAUSED = "cluster.x-k8s.io/paused";

const open = (functions = SERVING_METAL3, ledger) => openRig([{ cluster, functions }], ledger);
const capiClaim = (name, metadata) => claim(name, metadata, METAL3);
const asking = (ipAddress) => ({ annotations: { ipAddress } });
const statusOf = async (name) => (await cluster.get("IPClaim", name)).status;
const cli = (rig, ...args) => inProcess([...args, "-c", rig.configFile]);

/** What the consumers of IPClaims see. */
async function bound(where = cluster) {
  const addresses = new Map((await where.list(ADDRESS)).map(({ metadata, spec }) => [metadata.name, spec.address]));
  const claims = (await where.list("IPClaim")).filter(({ status }) => status?.address);
  return Object.fromEntries(claims.map(({ metadata, status }) => [metadata.name, addresses.get(status.address.name)]));
}

const { serve, remove } = byHand(cluster);

/** A binding as the original leaves it. */
async function inherit(kind, name, address) {
  const [isOwn, addressName] = [kind === "IPClaim", `m3-${address.replaceAll(".", "-")}`];
  const finalizers = [isOwn ? "ipclaim.ipam.metal3.io" : "ipam.metal3.io/ipaddressclaim"];
  const owners = [
    await cluster.get("IPPool", "pool"),
    await cluster.create((isOwn ? ipClaim : capiClaim)(name, { finalizers })),
  ];
  const ownerReferences = owners.map(({ apiVersion, kind, metadata: { name, uid } }) => ({
    apiVersion,
    kind,
    name,
    uid,
  }));
  await cluster.create({
    kind: isOwn ? ADDRESS : "IPAddress",
    metadata: { name: addressName, finalizers: [ADDRESS_FINALIZER[kind]], ownerReferences },
    spec: {
      address,
      prefix: 24,
      ...(isOwn ? { claim: { name }, pool: { name: "pool" } } : { claimRef: { name }, poolRef: METAL3 }),
    },
  });
  const status = isOwn
    ? { address: { name: addressName, namespace: "default" } }
    : { addressRef: { name: addressName } };
  await cluster.patch(kind, name, { status }, "status");
}

describe("a pool", () => {
  it.each([
    ["entries in their order", { pools: [{ start: "10.0.0.9", end: "10.0.0.9" }, ...between(2, 3).pools] }, "9 2 3"],
    ["a subnet, from after the address that is written", { pools: [{ subnet: "10.0.0.5/29" }] }, "6 7"],
    ["a start, as far as its subnet", { pools: [{ start: "10.0.0.14", subnet: "10.0.0.0/28" }] }, "14 15"],
    ["a start alone, without an end", { prefix: 0, pools: [{ start: "10.0.0.253" }] }, "253 254 255 10.0.1.0"],
    ["a start alone, as far as its network", { pools: [{ start: "10.0.0.253" }] }, "253 254"],
    ["no gateway, network or broadcast address", { prefix: 30, gateway: "10.0.0.1", ...between(0, 7) }, "2 5 6"],
    ["both families", { pools: [...between(2, 2).pools, { start: "fd00::2", end: "fd00::2" }] }, "2 fd00::2"],
  ])("offers %s", async (_, spec, expected) => {
    await cluster.create(metal3Pool(spec));
    await serve(await open(), ...numbered(4).map((name) => ipClaim(name)));
    expect(
      Object.values(await bound())
        .join(" ")
        .replaceAll("10.0.0.", ""),
    ).toBe(expected);
  });

  it("gives each kind of claim the original's objects, with its entry's network", async () => {
    const own = { prefix: 25, gateway: "10.0.0.126", dnsServers: ["10.9.9.9"] };
    const pools = [
      { start: "10.0.0.2", end: "10.0.0.3", ...own },
      { start: "fd00::", end: "fd00::", prefix: 128 },
    ];
    const pool = await cluster.create(metal3Pool({ gateway: "10.0.0.1", dnsServers: ["10.8.8.8"], pools }));
    const [rig, labels] = [await open(), { rack: "1", "cluster.x-k8s.io/cluster-name": "absent" }];
    await serve(rig, ipClaim("a", { labels }), capiClaim("b", { labels }), ipClaim("c"));
    await rig.reconcile(POOL, "pool");
    const metadataFor = async (kind, name) => ({
      labels,
      finalizers: [ADDRESS_FINALIZER[kind]],
      ownerReferences: [{ uid: pool.metadata.uid }, { uid: (await cluster.get(kind, name)).metadata.uid }],
    });
    const named = (name) => ({ name, namespace: "default" });
    expect(await cluster.get(ADDRESS, "m3-10-0-0-2")).toMatchObject({
      metadata: await metadataFor("IPClaim", "a"),
      spec: { address: "10.0.0.2", ...own, claim: named("a"), pool: named("pool") },
    });
    expect(await cluster.get("IPAddress", "m3-10-0-0-3")).toMatchObject({
      metadata: await metadataFor(CAPI, "b"),
      spec: { address: "10.0.0.3", prefix: 25, gateway: own.gateway, claimRef: { name: "b" }, poolRef: METAL3 },
    });
    expect((await cluster.get(ADDRESS, "m3-fd00")).spec).toMatchObject({ prefix: 128, dnsServers: ["10.8.8.8"] });
    expect(await cluster.get("IPClaim", "a")).toMatchObject({
      metadata: { finalizers: ["ipclaim.ipam.metal3.io"] },
      status: { address: named("m3-10-0-0-2") },
    });
    expect(await cluster.get(CAPI, "b")).toMatchObject({
      metadata: { finalizers: ["ipam.metal3.io/ipaddressclaim"] },
      status: { addressRef: { name: "m3-10-0-0-3" }, conditions: [{ type: "Ready", status: "True" }] },
    });
    expect(await cluster.get("IPPool", "pool")).toMatchObject({
      metadata: { finalizers: ["ippool.ipam.metal3.io"] },
      status: { indexes: { a: "10.0.0.2", b: "10.0.0.3", c: "fd00::" }, lastUpdated: expect.any(String) },
    });
    expect([await rig.furtherWrites(), await rig.findings()]).toEqual([[], []]);
  });

  it("picks at random, fills exactly, and needs no search in a large IPv6 pool", async () => {
    const large = { namePrefix: "v6", prefix: 48, pools: [{ subnet: "fd00::/48" }], allocationStrategy: "random" };
    await cluster.create(
      metal3Pool({ ...between(2, 5), allocationStrategy: "random" }),
      metal3Pool(large, { name: "v6" }),
    );
    const far = ipClaim("far", asking("fd00:0:0:ffff::1"), "v6");
    await serve(await open(), ...numbered(5).map((name) => ipClaim(name)), far, ipClaim("any", {}, "v6"));
    const { far: exact, any, ...small } = await bound();
    expect(Object.values(small).sort()).toEqual(["10.0.0.2", "10.0.0.3", "10.0.0.4", "10.0.0.5"]);
    expect([exact, parseRange(any).first - parseRange("fd00::").first > 2n ** 32n]).toEqual(["fd00:0:0:ffff::1", true]);
  });

  it("keeps a pre-allocation for its claim of either kind, also from other pools", async () => {
    const preAllocations = { own: "10.0.0.2", capi: "10.0.0.3", outside: "10.0.0.99", torn: "10.0.0.5" };
    await cluster.create(metal3Pool({ ...between(2, 6), preAllocations }), poolOf("vms", "10.0.0.2-10.0.0.4"));
    const rig = await open(WITH_IN_USE);
    await rig.sweep();
    await serve(
      rig,
      claim("vm", {}, inCluster("InClusterIPPool", "vms")),
      ipClaim("any"),
      ipClaim("thief", asking("10.0.0.2")),
    );
    await serve(rig, ipClaim("own"), capiClaim("capi"), ipClaim("outside"), ipClaim("torn", asking("10.0.0.6")));
    expect({ ...(await bound()), ...(await bindings(cluster)) }).toEqual({
      ...{ vm: "10.0.0.4", any: "10.0.0.6", own: "10.0.0.2", capi: "10.0.0.3" },
    });
    expect(await Promise.all(["thief", "outside", "torn"].map(statusOf))).toEqual([
      { errorMessage: "InvalidRequest: ipAddress: 10.0.0.2 is pre-allocated for another claim" },
      { errorMessage: "InvalidRequest: its pre-allocation: Metal3IPPool/default/pool does not offer 10.0.0.99" },
      { errorMessage: "InvalidRequest: ipAddress names 10.0.0.6, but its pre-allocation names 10.0.0.5" },
    ]);
    await remove(rig, "IPClaim", "own");
    await serve(rig, ipClaim("late"), ipClaim("own"));
    await rig.sweep();
    expect([(await bound()).own, (await bound()).late, await rig.findings()]).toEqual(["10.0.0.2", undefined, []]);
  });

  it("serves a waiter that gets a pre-allocation, although older waiters find the pool full", async () => {
    await cluster.create(metal3Pool(between(2, 2)));
    const rig = await open();
    await serve(rig, ...["a", "b", "c"].map((name) => ipClaim(name)));
    await cluster.patch("IPPool", "pool", { spec: { ...between(2, 3), preAllocations: { c: "10.0.0.3" } } });
    await rig.reconcile(POOL, "pool");
    expect(await bound()).toEqual({ a: "10.0.0.2", c: "10.0.0.3" });
  });

  it("belongs to its Cluster, and waits while that is missing or paused", async () => {
    await cluster.create(metal3Pool({ ...between(2, 9), clusterName: "prod" }), ipClaim("c"));
    const rig = await open();
    const reasons = async () => [
      (await rig.reconcile(POOL, "pool")).reason,
      (await rig.reconcile("IPClaim", "c")).reason,
    ];
    expect(await reasons()).toEqual(["ClusterNotFound", "ClusterNotFound"]);
    const { metadata } = await cluster.create({ kind: "Cluster", metadata: { name: "prod" }, spec: { paused: true } });
    expect([await reasons(), await statusOf("c")]).toEqual([["Paused", "Paused"], undefined]);
    await cluster.patch("Cluster", "prod", { spec: { paused: false } });
    await rig.reconcile("Cluster", "prod");
    expect(await bound()).toEqual({ c: "10.0.0.2" });
    expect((await cluster.get("IPPool", "pool")).metadata).toMatchObject({
      labels: { "cluster.x-k8s.io/cluster-name": "prod", "cluster.x-k8s.io/provider": "ipam-metal3" },
      ownerReferences: [{ kind: "Cluster", uid: metadata.uid }],
    });
  });

  it("stays until it is empty, and a claim keeps its address while it has another finalizer", async () => {
    await cluster.create(metal3Pool(between(2, 9)));
    const rig = await open();
    await serve(rig, ipClaim("a", { finalizers: ["example.com/host"] }), capiClaim("b"));
    await remove(rig, CAPI, "b");
    expect(await remove(rig, "IPClaim", "a")).toMatchObject({ reason: "ReleasePending" });
    await cluster.delete("IPPool", "pool");
    expect(await rig.reconcile(POOL, "pool")).toMatchObject({ reason: "PoolInUse" });
    expect([await bound(), (await cluster.get("IPPool", "pool")).status.indexes]).toEqual([
      { a: "10.0.0.2" },
      { a: "10.0.0.2" },
    ]);
    await cluster.patch("IPClaim", "a", { metadata: { finalizers: ["ipclaim.ipam.metal3.io"] } });
    await rig.reconcile("IPClaim", "a");
    await rig.reconcile(POOL, "pool");
    const left = await Promise.all(["IPPool", "IPClaim", ADDRESS, CAPI, "IPAddress"].map((kind) => cluster.list(kind)));
    expect([left.flat(), await rig.allocations()]).toEqual([[], []]);
  });

  it("has cool-downs, quotas and NetworkClaims, and shows in the commands", async () => {
    const annotations = { "ipledger.io/cool-down": "1h", "ipledger.io/namespace-quota": "4" };
    await cluster.create(
      metal3Pool({ ...between(2, 9), gateway: "10.0.0.1", preAllocations: { x: "10.0.0.5" } }, { annotations }),
    );
    const rig = await open();
    await serve(rig, ipClaim("a"));
    await remove(rig, "IPClaim", "a");
    await serve(
      rig,
      networkClaim("n", { VIP: { poolRef: METAL3 }, LB: { poolRef: METAL3, count: 2 } }),
      ipClaim("a"),
      ipClaim("b"),
    );
    expect((await cluster.get("NetworkClaim", "n")).status.values).toMatchObject({
      ...{ VIP: "10.0.0.3", VIP_GATEWAY: "10.0.0.1", LB: "10.0.0.6-10.0.0.7" },
    });
    expect([await bound(), (await statusOf("b")).errorMessage]).toEqual([
      { a: "10.0.0.2" },
      expect.stringMatching(/^QuotaExceeded/),
    ]);
    expect([await rig.furtherWrites(), await rig.findings()]).toEqual([[], []]);
    expect((await cli(rig, "pools")).stdout).toContain("Metal3IPPool/default/pool");
    expect((await cli(rig, "explain", "ipclaim/b")).stdout).toContain("QuotaExceeded");
    expect((await cli(rig, "whois", "10.0.0.5")).stdout).toContain("pre-allocated for x");
    expect((await cli(rig, "reserve", "10.0.0.9", "--for", "ipclaim/default/z")).code).toBe(0);
    expect((await cli(rig, "reserve", "10.0.0.8", "--for", "claim/default/z")).code).toBe(0);
  });

  it.each([
    [{ pools: [{ start: "10.0.0.9", end: "10.0.0.2" }] }, "spec.pools[0]"],
    [{ pools: [{ start: "10.0.0.2", edn: "10.0.0.9" }] }, "edn"],
    [{ pools: [{ end: "10.0.0.9" }] }, "has neither start nor subnet"],
    [{ pools: [{ start: "10.0.0.2", prefix: 64 }] }, "prefix: must be from 0 to 32"],
    [{ ...between(2, 9), namePrefix: "Not a name" }, "spec.namePrefix"],
    [{ ...between(2, 9), preAllocations: { a: "ten" } }, "spec.preAllocations.a"],
  ])("is refused by validate with %j", async (spec, cause) => {
    const file = writeConfig({ apiVersion: "ipam.metal3.io/v1alpha1", ...metal3Pool(spec) });
    const { code, stdout, stderr } = await inProcess(["validate", file]);
    expect([code > 0, stdout + stderr]).toEqual([true, expect.stringContaining(cause)]);
  });
});

describe("a claim", () => {
  it("that has failed holds up no other, binds by itself, and shows no error for a short wait", async () => {
    const rig = await open();
    rig.run();
    await cluster.create(ipClaim("early"));
    await expect.poll(() => cluster.events("early")).toContainEqual(expect.stringContaining("PoolNotReady"));
    expect(await statusOf("early")).toBeUndefined();
    await cluster.create(metal3Pool(between(2, 3)));
    await expect.poll(bound).toEqual({ early: "10.0.0.2" });
    await cluster.create(ipClaim("bad", asking("ten")), ipClaim("exact", asking("10.0.0.3")), ipClaim("full"));
    await expect.poll(() => statusOf("full")).toEqual({ errorMessage: expect.stringMatching(/^PoolExhausted/) });
    await cluster.create(capiClaim("capi"), capiClaim("taken", asking("10.0.0.2")));
    await expect.poll(() => ready(cluster, "capi")).toMatchObject({ status: "False", reason: "PoolExhausted" });
    await expect.poll(() => ready(cluster, "taken")).toMatchObject({ status: "False", reason: "AllocationFailed" });
    await cluster.patch("IPPool", "pool", { spec: between(2, 5) });
    await expect.poll(() => statusOf("full")).toEqual({ address: { name: "m3-10-0-0-4", namespace: "default" } });
    await expect.poll(() => bindings(cluster)).toEqual({ capi: "10.0.0.5" });
    await expect
      .poll(async () => (await cluster.get("IPPool", "pool")).status.indexes)
      .toEqual({ early: "10.0.0.2", exact: "10.0.0.3", full: "10.0.0.4", capi: "10.0.0.5" });
  });

  it("of each kind with one name has an address and an index of its own, and another kind of pool is not ours", async () => {
    const sample = UPSTREAM && join(UPSTREAM, "samples/metal3-ipam/ippool.yaml");
    const name = "provisioning-pool";
    if (sample && existsSync(sample))
      await createAll(
        cluster.plane.admin,
        parseManifests(readFileSync(sample, "utf8").replace(/\$\{NAMESPACE\}/g, "default")).slice(1),
      );
    else {
      const pool = metal3Pool({ pools: [{ start: "192.168.0.10", end: "192.168.0.50" }] }, { name: "pool1" });
      await cluster.create(pool, ipClaim(name, {}, "pool1"), claim(name, {}, { ...METAL3, name: "pool1" }));
    }
    await cluster.create(claim("foreign", {}, { apiGroup: "example.com", kind: "Pool", name: "pool1" }));
    const rig = await open();
    for (const kind of ["IPClaim", CAPI]) await rig.reconcile(kind, name);
    await rig.sweep();
    expect([await bound(), await bindings(cluster)]).toEqual([{ [name]: "192.168.0.10" }, { [name]: "192.168.0.11" }]);
    expect((await cluster.get("IPPool", "pool1")).status.indexes).toEqual({
      ...{ [name]: "192.168.0.10", [`IPAddressClaim/${name}`]: "192.168.0.11" },
    });
    const config = writeConfig({
      clusters: [{ name: "a", kubeconfig: cluster.plane.kubeconfig, functions: SERVING_METAL3 }],
    });
    expect((await inProcess(["detach", "--dry-run", "-c", config])).stderr).toContain("cannot tell apart");
  });

  it.each(["IPClaim", CAPI])("of the kind %s keeps its address through every loss", async (kind) => {
    await cluster.create(metal3Pool(between(2, 9)));
    const [rig, isOwn] = [await open(), kind === "IPClaim"];
    const [make, addressKind, shown] = isOwn
      ? [ipClaim, ADDRESS, bound]
      : [capiClaim, "IPAddress", () => bindings(cluster)];
    await serve(rig, make("first"));
    rig.failOnce(({ method, path }) => method === "POST" && path.endsWith("ipaddresses"), "after");
    await serve(rig, make("c"));
    await remove(rig, kind, "first");
    await rig.reconcile(kind, "c");
    await cluster.vanish(addressKind, "m3-10-0-0-3");
    await rig.sweep();
    expect(await shown()).toEqual({ c: "10.0.0.3" });
    await cluster.vanish(kind, "c");
    await rig.sweep();
    expect(await rig.allocations()).toEqual(["c 10.0.0.3 quarantined"]);
    await serve(rig, make("c"));
    expect([await shown(), await rig.furtherWrites(), await rig.findings()]).toEqual([{ c: "10.0.0.3" }, [], []]);
  });
});

describe("the switch", () => {
  async function asLeft() {
    const spec = { ...between(2, 9), gateway: "10.0.0.1", preAllocations: { booked: "10.0.0.3" } };
    await cluster.create(
      metal3Pool(spec, { finalizers: ["ippool.ipam.metal3.io"] }),
      poolOf("vms", "10.0.0.1-10.0.0.6"),
    );
    await inherit("IPClaim", "a", "10.0.0.2");
    await inherit(CAPI, "b", "10.0.0.4");
    await cluster.create(ipClaim("failed", { finalizers: ["ipclaim.ipam.metal3.io"] }));
    await cluster.patch("IPClaim", "failed", { status: { errorMessage: "Exhausted IP Pools" } }, "status");
  }

  it("is off by default, and on leaves no address unprotected after any commit", async () => {
    await asLeft();
    const rig = await open({ "claim-binding": {}, "in-use": {} });
    await rig.sweep();
    expect([await rig.allocations(), await statusOf("failed")]).toEqual([[], { errorMessage: "Exhausted IP Pools" }]);
    const switched = await open(WITH_IN_USE, rig.config.ledger);
    const gaps = [];
    switched.intercept = async ({ method }, send) => {
      const answer = await send();
      if (
        method === "COMMIT" &&
        !(await switched.excluded(["held", "withheld"])).covers(parseRange("10.0.0.1-10.0.0.4"))
      )
        gaps.push(answer);
      return answer;
    };
    await serve(switched, ipClaim("new"));
    expect(await statusOf("new")).toBeUndefined();
    for (let sweeps = 0; sweeps < 3; sweeps++) await switched.sweep();
    expect(Object.values(await bound()).sort()).toEqual(["10.0.0.2", "10.0.0.5", "10.0.0.6"]);
    expect([gaps, await switched.findings(), await switched.furtherWrites()]).toEqual([[], [], []]);
    expect((await switched.excluded("withheld")).ranges.map(formatRange)).toEqual(["10.0.0.1", "10.0.0.3"]);
    expect((await switched.ledger.ownersOf("a/in-use")).flatMap(({ holdings }) => holdings)).toEqual([]);
  });

  it("takes the original's objects over unchanged, and hands them back", async () => {
    await asLeft();
    const addresses = async () =>
      [...(await cluster.list(ADDRESS)), ...(await cluster.list("IPAddress"))].map(({ metadata, spec }) => [
        ...[metadata.uid, metadata.finalizers, metadata.ownerReferences, spec],
      ]);
    const [before, rig] = [await addresses(), await open(WITH_IN_USE)];
    expect((await cli(rig, "import", "--yes")).code).toBe(0);
    expect([await rig.allocations(), await rig.findings()]).toEqual([["a 10.0.0.2", "b 10.0.0.4"], []]);
    await rig.sweep();
    await serve(rig, ipClaim("waits", asking("10.0.0.2")), capiClaim("waits-too", asking("10.0.0.2")));
    expect(await addresses()).toEqual(expect.arrayContaining(before));

    const config = writeConfig({
      clusters: [{ name: "a", kubeconfig: cluster.plane.kubeconfig, functions: SERVING_METAL3 }],
    });
    const held = await addresses();
    expect((await inProcess(["detach", "--keep-original-finalizers", "--yes", "-c", config])).code).toBe(0);
    expect([await addresses(), await bound(), await bindings(cluster)]).toEqual([
      ...[held, { a: "10.0.0.2", failed: "10.0.0.5" }, { b: "10.0.0.4" }],
    ]);
    expect([
      (await statusOf("waits")).errorMessage,
      await ready(cluster, "waits-too"),
      await ready(cluster, "b"),
    ]).toMatchObject([...[undefined, undefined, { status: "True" }]]);
    expect((await cluster.get("IPPool", "pool")).metadata).not.toHaveProperty([
      "annotations",
      "ipledger.io/recorded-in",
    ]);
    await inProcess(["detach", "--yes", "-c", config]);
    expect((await cluster.list("IPClaim")).flatMap(({ metadata }) => metadata.finalizers ?? [])).toEqual([]);
  });

  it("can be turned off again, and the ledger's records of Metal3's claims released", async () => {
    await cluster.create(metal3Pool({ ...between(2, 9), gateway: "10.0.0.1" }));
    const on = await open(WITH_IN_USE);
    await on.sweep();
    await serve(on, ipClaim("a"), capiClaim("b"));
    const off = await open({ "claim-binding": {}, "in-use": {} }, on.config.ledger);
    await off.sweep();
    expect(await cli(off, "release", "10.0.0.0/24", "--reason", "back to Metal3", "--yes")).toMatchObject({ code: 0 });
    expect([await off.allocations(), await off.findings()]).toEqual([[], []]);
    expect((await off.excluded("withheld")).ranges.map(formatRange)).toEqual(["10.0.0.1-10.0.0.9"]);
  });

  it("has doctor find the running original, only when it is on", async () => {
    await startDeployment(cluster, "ipam-controller-manager", "quay.io/metal3-io/ip-address-manager:main");
    const stepsWith = async (functions) => {
      const config = writeConfig({ clusters: [{ name: "a", kubeconfig: cluster.plane.kubeconfig, functions }] });
      return (await inProcess(["doctor", "-o", "sh", "-c", config])).stdout;
    };
    const [off, on] = [await stepsWith({ "claim-binding": {} }), await stepsWith(SERVING_METAL3)];
    expect([off.trim(), on]).toEqual([
      "set -e",
      expect.stringContaining("deployment/ipam-controller-manager --replicas=0"),
    ]);
  });
});

it("fills one subnet exactly, with an InClusterIPPool in another cluster", async () => {
  await cluster.create(metal3Pool({ prefix: 27, gateway: "10.0.0.1", pools: [{ subnet: "10.0.0.0/27" }] }));
  await other.create(poolOf("pool", "10.0.0.0/27", { gateway: "10.0.0.1" }));
  const rig = await openRig([
    { cluster, space: "s", functions: WITH_IN_USE },
    { cluster: other, space: "s", functions: { "claim-binding": {}, "in-use": {} } },
  ]);
  rig.run();
  await Promise.all([
    cluster.createAtOnce(numbered(18).map((name) => ipClaim(name))),
    other.createAtOnce(numbered(18).map((name) => claim(name, {}, inCluster()))),
  ]);
  const all = async () => [...Object.values(await bound()), ...Object.values(await bindings(other))].sort();
  await expect.poll(all).toEqual(
    numbered(29, "")
      .map((i) => `10.0.0.${Number(i) + 2}`)
      .sort(),
  );
});

describe("as the in-cluster provider does,", () => {
  it("claims get their addresses in the order of their creation, although the first is slow and all run at once", async () => {
    await cluster.create(poolOf("pool", "10.0.0.1-10.0.0.5"));
    const [rig, names] = [await open(), numbered(8).reverse()];
    const { forwarders } = rig.run();
    await expect.poll(() => forwarders[0].health().fresh && rig.worker(CAPI).lastSweep !== undefined).toBe(true);
    const slow = rig.stallAt(({ method, path }) => method === "PATCH" && path.endsWith("/c7"));
    await cluster.create(...names.map((name) => claim(name, {}, inCluster())));
    await expect
      .poll(async () => (await cluster.list(CAPI)).filter(({ metadata }) => metadata.finalizers))
      .toHaveLength(7);
    slow.resume();
    const inOrder = (count) => Object.fromEntries(names.slice(0, count).map((name, i) => [name, `10.0.0.${i + 1}`]));
    await expect.poll(() => bindings(cluster)).toEqual(inOrder(5));
    await expect.poll(async () => (await cluster.list(CAPI)).filter(({ status }) => status)).toHaveLength(8);
    await cluster.patch("InClusterIPPool", "pool", { spec: { addresses: ["10.0.0.1-10.0.0.7"] } });
    await expect.poll(() => bindings(cluster)).toEqual(inOrder(7));
  });

  it("a new claim on a paused pool gets its finalizer, and nothing else", async () => {
    await cluster.create(poolOf("pool", "10.0.0.0/24", { annotations: { [PAUSED]: "" } }));
    const rig = await open();
    await serve(rig, claim("c", {}, inCluster()));
    expect(await remove(rig, CAPI, "c")).toMatchObject({ reason: "Paused" });
    expect([(await cluster.get(CAPI, "c")).status, await rig.allocations()]).toEqual([undefined, []]);
    await cluster.patch("InClusterIPPool", "pool", { metadata: { annotations: null } });
    await rig.reconcile(CAPI, "c");
    expect(await cluster.list(CAPI)).toEqual([]);
  });
});
