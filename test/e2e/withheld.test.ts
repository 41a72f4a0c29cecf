/** Addresses that the cluster shows and ipledger did not issue, and what else a cluster brings from its original. */

import { expect, it } from "vitest";
import { register } from "../../shared/fleet/register.ts";
import { exportLedger, loadExport } from "../../shared/ledger/transfer.ts";
import {
  asking,
  bindAll,
  bindings,
  claim,
  inCluster,
  inherit,
  ipAddress,
  ipPool,
  OPENSHIFT,
  ready,
} from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { openRig, useCluster } from "../support/fixtures.ts";
import { machine, machineAddresses } from "../support/machines.ts";
import { ipledger } from "../support/processes.ts";

const CLAIM = "IPAddressClaim";
const INSTALLER = { ...OPENSHIFT, apiGroup: "installer.openshift.io" };
const [cluster, other] = [0, 1].map(() => useCluster("cluster-api", "ippool", "in-cluster", "machines"));
const pool = (name, spec, kind = "InClusterIPPool") => ({
  kind,
  metadata: { name },
  spec: { addresses: ["10.0.0.1-10.0.0.4"], prefix: 24, ...spec },
});

async function open(...entries) {
  const all = (entries.length > 0 ? entries : [{}]).map((entry) => ({
    cluster,
    space: "a",
    functions: { "claim-binding": {} },
    ...entry,
  }));
  const rig = await openRig(all);
  return Object.assign(rig, { cli: (...args) => inProcess([...args, "-c", rig.configFile]) });
}

it("withholds another provider's addresses from every cluster and function of the space, while they exist", async () => {
  await inherit(cluster, "master-0", "10.0.0.2", INSTALLER);
  await other.create(ipPool("10.0.0.0/29"), machine("m"));
  const rig = await open(
    {},
    { cluster: other, functions: { "claim-binding": {}, "machine-ip": { networks: ["10.0.0.0/29,10.0.0.1"] } } },
  );
  rig.run();
  await expect.poll(() => machineAddresses(other)).toEqual({ m: "10.0.0.3/29" });
  await other.create(claim("worker"), claim("exact", asking("10.0.0.2")));
  await expect.poll(() => bindings(other)).toEqual({ worker: "10.0.0.4" });
  await expect
    .poll(async () => (await ready(other, "exact"))?.message)
    .toContain("by IPAddress default/master-0 in cluster a");
  const [counts] = JSON.parse((await rig.cli("pools", "-o", "json")).stdout);
  expect([counts, await rig.findings()]).toMatchObject([{ size: 6, used: 2, withheld: 2, free: 2 }, []]);
  expect((await cluster.get("IPAddress", "master-0")).metadata).not.toHaveProperty("annotations");
  expect(await rig.cli("release", "10.0.0.2", "--reason", "r", "--yes")).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/is withheld, because .* shows it in use/),
  });

  await cluster.delete("IPAddress", "master-0");
  await expect.poll(() => bindings(other)).toHaveProperty("exact", "10.0.0.2");
  expect((await rig.cli("whois", "10.0.0.2")).stdout).toMatch(
    /exact +held.*IPAddress\/default\/master-0 +ended .*no longer in use/s,
  );
});

it("withholds an IPAddress that appears later, or that is in the way of a claim", async () => {
  await cluster.create(ipPool("10.0.0.0/24"), claim("c"), ipAddress("c", "10.0.0.1", { ...OPENSHIFT, name: "gone" }));
  const rig = await open();
  rig.run();
  await expect.poll(async () => (await ready(cluster, "c"))?.message).toContain("in the way");
  await cluster.create(ipAddress("theirs", "10.0.0.2", INSTALLER));
  await expect.poll(async () => (await rig.excluded("withheld")).size).toBe(2n);
  await cluster.create(claim("next"));
  await expect.poll(() => bindings(cluster)).toEqual({ next: "10.0.0.3" });
});

it("deletes the IPAddress that a stalled reconcile left for an earlier claim of the name, on another pool", async () => {
  await cluster.create(ipPool("10.0.0.0/24"), pool("pool"), claim("c"));
  const rig = await open();
  const stall = rig.stallAt(({ method, path }) => method === "POST" && path.endsWith("/ipaddresses"));
  const stalled = rig.reconcile(CLAIM, "c");
  await stall.reached;
  rig.restart();
  await cluster.delete(CLAIM, "c");
  await rig.reconcile(CLAIM, "c");
  await cluster.create(claim("c", {}, inCluster()));
  const dies = rig.stallAt(({ method }) => method === "GET");
  stall.resume();
  await dies.reached;
  expect((await cluster.get("IPAddress", "c")).spec.poolRef).toEqual(OPENSHIFT);
  await rig.reconcile(CLAIM, "c");
  await rig.sweep();
  expect((await cluster.get("IPAddress", "c")).spec.poolRef).toEqual(inCluster());
  expect([await bindings(cluster), await rig.findings()]).toEqual([{ c: "10.0.0.1" }, []]);
  dies.resume();
  await stalled;
});

it.each([
  ["its pool", OPENSHIFT],
  ["its independent pool's gate", inCluster()],
])("keeps a claim from a namesake's address, while that is held or cools down in %s", async (_, poolRef) => {
  const annotations = { "ipledger.io/cool-down": "1h", "ipledger.io/space": "a" };
  await cluster.create(ipPool("10.0.0.0/24", {}, { annotations }), pool("pool"));
  const rig = await open({ functions: { "claim-binding": { independentPools: true } } });
  await bindAll(cluster, rig, ["rival"]);
  const { metadata } = await cluster.get("IPAddress", "rival");
  const earlier = { apiVersion: "ipam.cluster.x-k8s.io/v1beta2", kind: CLAIM, name: "c", uid: "gone" };
  await cluster.create(
    ipAddress("c", "10.0.0.1", poolRef, { annotations: metadata.annotations, ownerReferences: [earlier] }),
    claim("c", {}, poolRef),
  );
  await rig.reconcile(CLAIM, "c");
  expect((await ready(cluster, "c")).message).toContain("10.0.0.1 is also held by IPAddressClaim default/rival");

  await cluster.delete(CLAIM, "rival");
  for (const name of ["rival", "c"]) await rig.reconcile(CLAIM, name);
  expect(await bindings(cluster)).toEqual({});
  expect((await ready(cluster, "c")).message).toContain("10.0.0.1 is cooling down");
});

it("keeps a claim from a namesake's address that another cluster has inherited, though the ledger missed that", async () => {
  for (const each of [cluster, other]) await each.create(ipPool("10.0.0.0/24"));
  const lost = await open({}, { cluster: other });
  await lost.sweep();
  await bindAll(cluster, lost, ["c"]);
  await cluster.vanish(CLAIM, "c");
  await lost.reconcile(CLAIM, "c");
  await other.create(claim("c", asking("10.0.0.1")));
  await lost.reconcile(CLAIM, "c", "b");

  const rig = await open({}, { cluster: other });
  for (const { workers } of rig.served) await register(workers[0].parts, { rebind: true });
  await bindAll(cluster, rig, ["c"]);
  expect((await ready(cluster, "c")).message).toMatch(/an earlier claim .* until b\/claim-binding.* is imported/);
  await rig.sweep();
  await rig.reconcile(CLAIM, "c");
  expect((await ready(cluster, "c")).message).toContain(
    "10.0.0.1 is also held by IPAddressClaim default/c in cluster b",
  );
  expect([await bindings(cluster), await bindings(other)]).toEqual([{}, { c: "10.0.0.1" }]);

  await cluster.delete(CLAIM, "c");
  await rig.reconcile(CLAIM, "c");
  await bindAll(cluster, rig, ["c"]);
  expect([await bindings(cluster), await rig.findings()]).toEqual([{ c: "10.0.0.2" }, []]);
});

it("frees no address for a restored claim that is being deleted, and finds its successor's IPAddress", async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  const rig = await open();
  await bindAll(cluster, rig, ["c"]);
  const { metadata, status } = await cluster.get(CLAIM, "c");
  await cluster.vanish(CLAIM, "c");
  await cluster.create(claim("c", { finalizers: metadata.finalizers }));
  await cluster.patch(CLAIM, "c", { status }, "status");
  await cluster.delete(CLAIM, "c");
  await rig.reconcile(CLAIM, "c");
  await rig.sweep();
  expect([await cluster.list(CLAIM), await rig.allocations()]).toEqual([[], ["c 10.0.0.1 quarantined"]]);
});

it("frees nothing while the cluster cannot be read, and withholds again what a stalled reconcile has freed", async () => {
  await cluster.create(ipAddress("theirs", "10.0.0.1", INSTALLER));
  const rig = await open();
  await rig.sweep();
  const withheld = async () => (await rig.excluded("withheld")).size;
  await cluster.delete("IPAddress", "theirs");
  rig.failOnce(({ path }) => path.includes("ipaddresses/theirs"));
  expect([await rig.reconcile("IPAddress", "theirs"), await withheld()]).toEqual(["nack", 1n]);
  const stall = rig.stallAt(({ method }) => method === "COMMIT");
  const stalled = rig.reconcile("IPAddress", "theirs");
  await stall.reached;
  await cluster.create(ipAddress("theirs", "10.0.0.1", INSTALLER));
  stall.resume();
  await stalled;
  expect([await withheld(), await rig.furtherWrites()]).toEqual([1n, []]);
});

it("withholds every pool's gateway, also through an export and a move, and lets it be reserved", async () => {
  await cluster.create(ipPool("10.0.0.0/24"), pool("routed", { gateway: "10.0.0.1" }));
  const first = await open();
  await first.sweep();
  const rig = await open({ space: "b" });
  await loadExport(rig.ledger, await exportLedger(first.ledger));
  expect(await rig.cli("cluster", "move", "a", "--to", "b", "--yes")).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("0 addresses"),
  });
  expect([(await rig.excluded("withheld")).size, (await rig.excluded("withheld", "b")).size]).toEqual([0n, 1n]);
  await bindAll(cluster, rig, ["c"]);
  expect(await bindings(cluster)).toEqual({ c: "10.0.0.2" });
  expect([(await rig.cli("reserve", "10.0.0.1", "--reason", "router")).code, await rig.findings()]).toEqual([0, []]);
});

it("finds a gateway or another provider's address on a held one, a deleted pool in use, and a missing pool", async () => {
  await cluster.create(pool("blue"));
  const rig = await open();
  await bindAll(cluster, rig, ["one", "two"], inCluster("InClusterIPPool", "blue"));
  await cluster.patch("InClusterIPPool", "blue", { spec: { gateway: "10.0.0.1" } });
  await cluster.create(
    ipAddress("theirs", "10.0.0.2", INSTALLER),
    claim("lost", {}, inCluster("GlobalInClusterIPPool", "bleu")),
  );
  await cluster.delete("InClusterIPPool", "blue");
  await rig.sweep();
  expect(await rig.findings()).toEqual([
    "InUseElsewhere one",
    "InUseElsewhere two",
    "PoolInUse blue",
    "PoolNotReady lost",
  ]);
  expect(await bindings(cluster)).toEqual({ one: "10.0.0.1", two: "10.0.0.2" });
  expect(await rig.cli("explain", "claim/one")).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("also used by InClusterIPPool default/blue in cluster a (its gateway)"),
  });
  expect((await rig.cli("explain", "claim/lost")).stdout).toContain("the nearest is InClusterIPPool/default/blue");
});

it("serves a gateway with a zone, and gives a malformed pool's error in place of its map", async () => {
  await cluster.create(
    pool("pool", { addresses: ["fd00::10-fd00::20"], prefix: 64, gateway: "fe80::1%eth0" }),
    pool("bad", { gateway: "x" }),
  );
  const rig = await open();
  await bindAll(cluster, rig, ["c"], inCluster());
  expect((await cluster.get("IPAddress", "c")).spec).toMatchObject({ address: "fd00::10", gateway: "fe80::1%eth0" });
  expect(await rig.cli("pools", "bad")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('malformed: spec.gateway: "x"'),
  });
});

it("recounts a pool when another pool over its range takes or frees an address", async () => {
  await cluster.create(ipPool("10.0.0.0/24"), pool("idle"));
  const rig = await open();
  const free = async () => (await cluster.get("InClusterIPPool", "idle")).status?.ipAddresses.free;
  rig.run();
  await expect.poll(free).toBe(4);
  await expect.poll(() => rig.logs.map(({ outcome }) => outcome)).toContain("swept");
  await cluster.create(claim("c"));
  await expect.poll(free).toBe(3);
  await cluster.delete(CLAIM, "c");
  await expect.poll(free).toBe(4);
});

it("leaves other owners of an IPAddress as and where they are, unless one is a controller", async () => {
  const owner = (name, more) => ({ apiVersion: "v1", kind: "ConfigMap", name, uid: name, ...more });
  await cluster.create(ipPool("10.0.0.0/24"), claim("c"));
  const former = { ...owner("c"), apiVersion: "ipam.cluster.x-k8s.io/v1beta1", kind: CLAIM };
  await cluster.create(
    ipAddress("c", "10.0.0.7", OPENSHIFT, { ownerReferences: [owner("x"), former, owner("y", { controller: true })] }),
  );
  await (await open()).reconcile(CLAIM, "c");
  expect((await cluster.get("IPAddress", "c")).metadata.ownerReferences).toEqual([
    owner("x"),
    expect.objectContaining({ uid: (await cluster.get(CLAIM, "c")).metadata.uid, controller: true }),
    owner("y", { controller: false }),
    expect.objectContaining({ kind: "IPPool" }),
  ]);
});

it.each([
  ["source", ["a", "b", "a"]],
  ["target", ["b", "a"]],
])("passes its check after clusterctl has moved a global pool's claims, if the %s is swept first", async (_, order) => {
  const global = inCluster("GlobalInClusterIPPool");
  await cluster.create(pool("pool", {}, global.kind));
  const rig = await open({}, { cluster: other });
  await rig.sweep();
  await bindAll(cluster, rig, ["c"], global);
  const { annotations } = (await cluster.get("IPAddress", "c")).metadata;
  await other.create(
    pool("pool", {}, global.kind),
    claim("c", {}, global),
    ipAddress("c", "10.0.0.1", global, { annotations }),
  );
  await cluster.vanish(CLAIM, "c");
  for (const name of order) await rig.sweep(name);
  expect([await rig.findings(), await rig.allocations(), await bindings(other)]).toEqual([
    [],
    ["c 10.0.0.1"],
    { c: "10.0.0.1" },
  ]);
});

it("lists the pools that the in-cluster provider will refuse, before a detach", async () => {
  await cluster.create(
    pool("pool"),
    pool("fine"),
    pool("spaced", { addresses: ["10.1.0.1 - 10.1.0.9"] }),
    pool("bad", { gateway: "x" }),
  );
  const rig = await open();
  await bindAll(cluster, rig, ["c"], inCluster());
  await cluster.patch("InClusterIPPool", "pool", { spec: { excludedAddresses: ["10.0.0.1"] } });
  const { code, stderr } = await rig.cli("detach", "--dry-run");
  expect([code, stderr.match(/(?<=every update of InClusterIPPool\/default\/).*(?=\. Correct)/g)]).toEqual([
    0,
    [
      expect.stringMatching(/^bad: spec.gateway/),
      "pool: it no longer offers 10.0.0.1, which a claim still has",
      'spaced: the range "10.1.0.1 - 10.1.0.9" has blanks around its dash',
    ],
  ]);
});

it("lists another provider's address that a move would bring together with a claim's", async () => {
  await cluster.create(ipAddress("master-0", "10.0.0.1", INSTALLER));
  await other.create(ipPool("10.0.0.0/24"));
  const before = await open({}, { cluster: other, space: "b" });
  await before.sweep();
  await bindAll(other, before, ["worker"], OPENSHIFT, "b");
  const { configFile } = await openRig(
    [cluster, other].map((each) => ({ cluster: each, space: "b", functions: { "claim-binding": {} } })),
    before.config.ledger,
  );
  const { stdout } = await ipledger(["cluster", "move", "a", "--to", "b", "--dry-run", "-c", configFile]);
  expect(stdout).toMatch(/10.0.0.1 +IPAddress default\/master-0 in cluster a +IPAddressClaim default\/worker/);
});
