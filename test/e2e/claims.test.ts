import { describe, expect, it } from "vitest";
import { parseRange } from "../../shared/ip/index.ts";
import {
  bindAll,
  bindings,
  CONSUMER,
  claim,
  inherit,
  ipAddress,
  ipPool,
  numbered,
  OPENSHIFT,
  ready,
} from "../support/claims.ts";
import { openRig, useCluster } from "../support/fixtures.ts";
import { ipledger } from "../support/processes.ts";
import { isWrite } from "../support/rig.ts";

const CLAIM = "IPAddressClaim";
const isAllocation = ({ method, path }) => method === "COMMIT" && path.includes(CLAIM);

describe.each([
  ["openshift-claims", "v1beta1"],
  ["cluster-api", "v1beta2"],
])("claims on %s (%s)", (crds, version) => {
  const cluster = useCluster(crds, "ippool");
  const open = () => openRig([{ cluster, functions: { "claim-binding": {} } }]);
  const withPool = async (cidr = "10.0.0.0/29", spec = {}) => {
    await cluster.create(ipPool(cidr, spec));
    return open();
  };

  it("hands out a pool lowest first, then says that it is exhausted", async () => {
    const rig = await withPool("192.168.101.248/29", { prefix: 23, gateway: "192.168.100.1" });
    await bindAll(cluster, rig, numbered(7));
    expect(Object.values(await bindings(cluster))).toEqual(
      [249, 250, 251, 252, 253, 254].map((n) => `192.168.101.${n}`),
    );
    expect(await ready(cluster, "c6")).toMatchObject({ status: "False", reason: "PoolExhausted" });
    expect(await cluster.events("c6")).toEqual(["PoolExhausted: IPPool/default/pool has no free address"]);
    expect(await rig.furtherWrites()).toEqual([]);
  });

  it("gives a pool of two to two of three claims, on three instances whose lists are all stale", async () => {
    const rig = await withPool("10.0.0.0/30");
    await rig.sweep();
    await cluster.create(...numbered(3).map((name) => claim(name)));
    const empty = { status: 200, body: '{"metadata":{"resourceVersion":"1"},"items":[]}' };
    rig.intercept = async ({ path }, send) => (path.includes("?limit=") ? empty : send());
    const visits = numbered(3).map((name) => {
      rig.restart();
      return rig.reconcile("IPAddressClaim", name);
    });
    const results = await Promise.all(visits);
    expect(Object.values(await bindings(cluster)).sort()).toEqual(["10.0.0.1", "10.0.0.2"]);
    expect(results.map(({ reason }) => reason).sort()).toEqual(["Bound", "Bound", "PoolExhausted"]);
  });

  it("writes the IPAddress and the claim as the provider contract asks", async () => {
    const rig = await withPool("2001:db8::/64", { prefix: 64, gateway: "" });
    await bindAll(cluster, rig, ["c"]);
    const [bound, address] = [await cluster.get(CLAIM, "c"), await cluster.get("IPAddress", "c")];
    expect(address.spec).toEqual({ address: "2001:db8::1", prefix: 64, claimRef: { name: "c" }, poolRef: OPENSHIFT });
    expect(address.metadata.ownerReferences).toMatchObject([
      {
        apiVersion: `ipam.cluster.x-k8s.io/${version}`,
        uid: bound.metadata.uid,
        controller: true,
        blockOwnerDeletion: true,
      },
      { kind: "IPPool", controller: false, blockOwnerDeletion: true },
    ]);
    expect(bound.metadata).toMatchObject({
      finalizers: ["ipledger.io/release-address"],
      annotations: { "ipledger.io/address": "2001:db8::1" },
    });
    expect(await ready(cluster, "c")).toMatchObject({ status: "True", reason: "Bound" });
  });

  it("takes over existing bindings before it serves a waiting claim", async () => {
    await cluster.create(ipPool("10.0.0.0/29"), claim("new"));
    await inherit(cluster, "old1", "10.0.0.1");
    await inherit(cluster, "old3", "10.0.0.3");
    await cluster.create(ipAddress("orphan", "10.0.0.2"));
    const rig = await open();
    await rig.reconcile(CLAIM, "new");
    expect(await bindings(cluster)).toEqual({ old1: "10.0.0.1", old3: "10.0.0.3", new: "10.0.0.4" });
    expect(await rig.furtherWrites()).toEqual([]);
    expect(await rig.findings()).toEqual(["Quarantined orphan"]);
  });

  it("reports an inherited duplicate on both claims, and renumbers neither", async () => {
    const rig = await withPool();
    for (const name of ["x", "y"]) await inherit(cluster, name, "10.0.0.1");
    await rig.sweep();
    expect(await bindings(cluster)).toEqual({ x: "10.0.0.1", y: "10.0.0.1" });
    for (const name of ["x", "y"])
      expect((await cluster.events(name)).join()).toMatch(/Contested: .*default\/x.*default\/y/);
    await cluster.delete(CLAIM, "x");
    await rig.reconcile(CLAIM, "x");
    await bindAll(cluster, rig, ["z"]);
    expect(await bindings(cluster)).toEqual({ y: "10.0.0.1", z: "10.0.0.2" });
  });

  it.each([
    ["the finalizer", isWrite("PATCH", "claims/c")],
    ["the commit", isAllocation],
    ["the IPAddress", isWrite("POST", "ipaddresses")],
    ["the status", isWrite("PATCH", "/status")],
  ])("binds the pool's one address after a failure before, then after, writing %s", async (_, step) => {
    const rig = await withPool("10.0.0.0/30", { gateway: "10.0.0.1" });
    await cluster.create(claim("c"));
    for (const when of ["before", "after"]) {
      const fault = rig.failOnce(step, when);
      await rig.reconcile(CLAIM, "c");
      expect(fault.fired).toBe(true);
    }
    for (const _delivery of [1, 2, 3]) await rig.reconcile(CLAIM, "c");
    expect(await bindings(cluster)).toEqual({ c: "10.0.0.2" });
    expect(await rig.allocations()).toEqual(["c 10.0.0.2"]);
    expect(await rig.ledger.historyOf(parseRange("10.0.0.2"))).toEqual([]);
  });

  it("keeps the address when a create that landed reports a failure", async () => {
    const rig = await withPool();
    rig.failOnce(isWrite("POST", "ipaddresses"), "after");
    await bindAll(cluster, rig, ["a", "b"]);
    expect((await cluster.list("IPAddress")).map(({ spec }) => spec.address)).toEqual(["10.0.0.1", "10.0.0.2"]);
  });

  it("protects inherited objects, so that the sweep releases a claim deleted during downtime", async () => {
    const rig = await withPool();
    await inherit(cluster, "c", "10.0.0.5");
    await rig.sweep();
    expect((await cluster.get("IPAddress", "c")).metadata).toMatchObject({
      finalizers: ["ipledger.io/protect-address"],
      ownerReferences: [{ kind: CLAIM }, { kind: "IPPool" }],
    });
    await cluster.delete(CLAIM, "c");
    await rig.sweep();
    expect([await cluster.list(CLAIM), await cluster.list("IPAddress"), await rig.allocations()]).toEqual([[], [], []]);
  });

  it("gives a recreated claim its predecessor's IPAddress, and a late delete event frees nothing", async () => {
    const rig = await withPool();
    await bindAll(cluster, rig, ["c"]);
    await cluster.vanish(CLAIM, "c");
    const { uid } = (await cluster.create(claim("c"))).metadata;
    for (const _delivery of ["delete", "create", "delete again"]) await rig.reconcile(CLAIM, "c");
    expect(await bindings(cluster)).toEqual({ c: "10.0.0.1" });
    expect((await cluster.get("IPAddress", "c")).metadata.ownerReferences[0].uid).toBe(uid);
    expect(await rig.ledger.allocationsIn("a")).toMatchObject([{ allocation: { uid, state: "held" } }]);
  });

  it("frees an address only after its IPAddress is deleted, and drops the finalizer last", async () => {
    const rig = await withPool();
    await bindAll(cluster, rig, ["c"]);
    await cluster.delete(CLAIM, "c");
    rig.failOnce(isWrite("DELETE", "ipaddresses"));
    await rig.reconcile(CLAIM, "c");
    expect(await rig.allocations()).toEqual(["c 10.0.0.1"]);
    rig.failOnce(isAllocation);
    expect(await rig.reconcile(CLAIM, "c")).toBe("nack");
    expect(await cluster.list(CLAIM)).toHaveLength(1);
    await rig.reconcile(CLAIM, "c");
    expect([await cluster.list(CLAIM), await rig.allocations()]).toEqual([[], []]);
  });

  it("leaves alone another provider's pool of the same kind and name", async () => {
    const rig = await withPool();
    await inherit(cluster, "theirs", "10.0.0.6", { ...OPENSHIFT, apiGroup: "installer.openshift.io" });
    await rig.sweep();
    rig.writes = [];
    await rig.reconcile(CLAIM, "theirs");
    await cluster.delete(CLAIM, "theirs");
    await rig.reconcile(CLAIM, "theirs");
    expect(rig.writes).toEqual([]);
  });

  it("releases a claim whose pool is gone", async () => {
    const rig = await withPool();
    await bindAll(cluster, rig, ["c"]);
    await cluster.vanish("IPPool", "pool");
    await cluster.delete(CLAIM, "c");
    expect(await rig.reconcile(CLAIM, "c")).toMatchObject({ outcome: "released", address: "10.0.0.1" });
  });

  it.each([
    [404, "404 page not found"],
    [500, '{"reason":"InternalError","message":"etcd member not found"}'],
    [403, '{"reason":"Forbidden","message":"role not found"}'],
    [401, "Unauthorized"],
  ])("does not take a %i for a deletion", async (status, body) => {
    const rig = await withPool();
    await bindAll(cluster, rig, ["c"]);
    rig.failOnce(isWrite("GET", "claims/c"), "before", { status, body });
    expect(await rig.reconcile(CLAIM, "c")).toMatchObject({ outcome: "failed", reason: "ApiError" });
    expect(await rig.allocations()).toEqual(["c 10.0.0.1"]);
  });

  it("holds a deleted pool until it is empty, and allocates nothing from it", async () => {
    const rig = await withPool();
    await bindAll(cluster, rig, ["holder"]);
    await cluster.delete("IPPool", "pool");
    await bindAll(cluster, rig, ["late"]);
    expect(await rig.reconcile("IPPool", "pool")).toMatchObject({
      message: "it is being deleted, and waits for default/holder",
    });
    expect(await ready(cluster, "late")).toMatchObject({ reason: "PoolNotReady" });
    await cluster.delete(CLAIM, "holder");
    await rig.reconcile(CLAIM, "holder");
    await rig.reconcile("IPPool", "pool");
    expect(await cluster.list("IPPool")).toEqual([]);
  });

  it("recreates a lost IPAddress with the same address, and never renumbers when it is unknown", async () => {
    const rig = await withPool();
    await inherit(cluster, "unknown", "10.0.0.6");
    await cluster.delete("IPAddress", "unknown");
    await inherit(cluster, "known", "10.0.0.5");
    await rig.sweep();
    await cluster.vanish("IPAddress", "known");
    await rig.sweep();
    expect(await bindings(cluster)).toEqual({ known: "10.0.0.5", unknown: undefined });
    expect(await ready(cluster, "unknown")).toMatchObject({
      reason: "AllocationFailed",
      message: expect.stringContaining("is unknown"),
    });
  });

  it.each([
    [{ "address-cidr": "010.0.0.0/8" }, "spec.address-cidr: .* leading zero"],
    [{ prefix: 33 }, "spec.prefix: must be from 0 to 32"],
    [{ gateway: "router" }, "spec.gateway: .* not an IP address"],
    [{ gateway: "fd00::1" }, "spec.gateway: is not IPv4"],
  ])("names the field of a malformed pool, and serves the others (%#)", async (spec, message) => {
    const rig = await withPool();
    await cluster.create(
      ipPool("10.1.0.0/24", spec, { name: "bad" }),
      claim("stuck", {}, { ...OPENSHIFT, name: "bad" }),
      claim("fine"),
    );
    await rig.sweep();
    expect(await ready(cluster, "stuck")).toMatchObject({
      reason: "PoolNotReady",
      message: expect.stringMatching(message),
    });
    expect((await cluster.events("bad")).join()).toMatch(new RegExp(message));
    expect(await bindings(cluster)).toEqual({ fine: "10.0.0.1" });
  });

  it("follows a pool's edits, and keeps bindings that are out of range", async () => {
    const rig = await withPool();
    await bindAll(cluster, rig, ["before"]);
    await cluster.patch("IPPool", "pool", { spec: { "address-cidr": "10.0.1.0/29" } });
    await bindAll(cluster, rig, ["after"]);
    expect(await rig.furtherWrites()).toEqual([]);
    expect(await bindings(cluster)).toEqual({ before: "10.0.0.1", after: "10.0.1.1" });
  });

  it("allocates nothing while existing addresses cannot be listed", async () => {
    const rig = await withPool();
    await inherit(cluster, "old", "10.0.0.1");
    rig.failOnce(isWrite("GET", "ipaddresses?"), "before", { status: 500, body: "" });
    await bindAll(cluster, rig, ["new"]);
    expect(await bindings(cluster)).toEqual({ old: "10.0.0.1" });
    await rig.reconcile(CLAIM, "new");
    expect(await bindings(cluster)).toEqual({ old: "10.0.0.1", new: "10.0.0.2" });
  });

  it("never issues one address from two overlapping pools, and reports the overlap", async () => {
    const rig = await withPool();
    await cluster.create(
      { kind: "Namespace", metadata: { name: "other" } },
      ipPool("10.0.0.0/29", {}, { namespace: "other" }),
    );
    await cluster.create(claim("x"), claim("y", { namespace: "other" }));
    await rig.sweep();
    expect(Object.values(await bindings(cluster)).sort()).toEqual(["10.0.0.1", "10.0.0.2"]);
    expect(rig.logs).toContainEqual(expect.objectContaining({ reason: "PoolOverlap" }));
    expect(await ipledger(["check", "-c", rig.configFile])).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/PoolOverlap.*agree/s),
    });
  });

  it("gives nothing to terminating or paused claims, and keeps others' conditions", async () => {
    const rig = await withPool();
    await cluster.create(
      claim("paused", { annotations: { "cluster.x-k8s.io/paused": "false" } }),
      claim("dying", { finalizers: [CONSUMER] }),
      claim("c"),
    );
    await cluster.delete(CLAIM, "dying");
    const theirs = {
      type: "Theirs",
      status: "True",
      reason: "Fine",
      message: "m",
      lastTransitionTime: "2026-01-01T00:00:00Z",
    };
    await cluster.patch(CLAIM, "c", { status: { conditions: [theirs] } }, "status");
    await rig.sweep();
    expect(await bindings(cluster)).toEqual({ c: "10.0.0.1" });
    expect((await cluster.get(CLAIM, "c")).status.conditions).toMatchObject([theirs, { type: "Ready" }]);
    expect(rig.writes.filter((each) => each.includes("paused"))).toEqual([]);
  });

  it("waits for the consumer's finalizer and says so, but not for foregroundDeletion", async () => {
    const rig = await withPool();
    await cluster.create(claim("c", { finalizers: [CONSUMER] }));
    await rig.reconcile(CLAIM, "c");
    await cluster.delete(CLAIM, "c", { propagationPolicy: "Foreground" });
    await rig.reconcile(CLAIM, "c");
    expect(await bindings(cluster)).toEqual({ c: "10.0.0.1" });
    expect((await ready(cluster, "c")).message).toContain(CONSUMER);
    await cluster.patch(CLAIM, "c", {
      metadata: { finalizers: ["ipledger.io/release-address", "foregroundDeletion"] },
    });
    await rig.reconcile(CLAIM, "c");
    expect([await cluster.list("IPAddress"), await rig.allocations()]).toEqual([[], []]);
  });

  it("serves the oldest waiter when an address is released, and the rest when the pool grows", async () => {
    const rig = await withPool("10.0.0.0/30");
    await bindAll(cluster, rig, numbered(5));
    rig.run();
    await cluster.delete(CLAIM, "c0");
    await expect.poll(() => bindings(cluster)).toEqual({ c1: "10.0.0.2", c2: "10.0.0.1" });
    await cluster.patch("IPPool", "pool", { spec: { "address-cidr": "10.0.0.0/29" } });
    await expect.poll(async () => Object.keys(await bindings(cluster))).toEqual(["c1", "c2", "c3", "c4"]);
  });

  it.each([
    ["its commit", isAllocation],
    ["creating the IPAddress", isWrite("POST", "ipaddresses")],
  ])("undoes the late writes of an instance that froze before %s", async (_, step) => {
    const rig = await withPool();
    await cluster.create(claim("slow"));
    const freeze = rig.stallAt(step);
    const frozen = rig.reconcile(CLAIM, "slow");
    await freeze.reached;
    rig.restart();
    await cluster.delete(CLAIM, "slow");
    await rig.reconcile(CLAIM, "slow");
    await bindAll(cluster, rig, ["next"]);
    freeze.resume();
    await frozen;
    expect((await cluster.list("IPAddress")).map(({ metadata }) => metadata.name)).toEqual(["next"]);
    expect(await rig.allocations()).toEqual(["next 10.0.0.1"]);
  });

  it("acks a webhook's failure and shows it on the claim, without the object's body", async () => {
    const rig = await withPool();
    rig.failOnce(isWrite("POST", "ipaddresses"), "before", {
      status: 500,
      body: '{"message":"failed calling webhook: {\\"password\\":\\"hunter2\\"}"}',
    });
    await bindAll(cluster, rig, ["c"]);
    expect(await cluster.events("c")).toEqual([
      expect.stringMatching(/^ApiError: POST .* 500: failed calling webhook: $/),
    ]);
  });

  if (version === "v1beta1") {
    it("takes a claim without an API group for somebody else's", async () => {
      const rig = await withPool();
      await cluster.create(claim("c", {}, { kind: "IPPool", name: "pool" }));
      expect(await rig.reconcile(CLAIM, "c")).toMatchObject({ outcome: "ignored" });
    });
  } else {
    it("waits for a missing Cluster, writes nothing while it is paused, and binds when it is not", async () => {
      const rig = await withPool();
      await cluster.create(claim("c", {}, OPENSHIFT, { clusterName: "k" }));
      expect(await rig.reconcile(CLAIM, "c")).toMatchObject({ reason: "ClusterNotFound" });
      await cluster.create({ kind: "Cluster", metadata: { name: "k" }, spec: { paused: true } });
      expect(await rig.reconcile(CLAIM, "c")).toMatchObject({ reason: "Paused" });
      await cluster.patch("Cluster", "k", { spec: { paused: false } });
      await rig.reconcile("Cluster", "k");
      await cluster.patch("Cluster", "k", { spec: { paused: true } });
      await cluster.delete(CLAIM, "c");
      await rig.sweep();
      expect(await bindings(cluster)).toEqual({ c: "10.0.0.1" });
      await cluster.delete("Cluster", "k");
      await rig.sweep();
      expect(await rig.allocations()).toEqual([]);
    });
  }
});
