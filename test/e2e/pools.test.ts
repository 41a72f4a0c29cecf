import { expect, it } from "vitest";
import {
  asking,
  bindAll,
  bindings,
  claim,
  inCluster,
  inherit,
  ipAddress,
  ipPool,
  numbered,
  OPENSHIFT,
  ready,
} from "../support/claims.ts";
import { openRig, useCluster } from "../support/fixtures.ts";

const CLAIM = "IPAddressClaim";
const cluster = useCluster("cluster-api", "ippool", "in-cluster");
const pool = (spec, metadata = {}, kind = "InClusterIPPool") => ({
  kind,
  metadata: { name: "pool", ...metadata },
  spec: { ...(!kind.includes("Prefix") && { prefix: 24 }), ...spec },
});
const open = (config = {}, more = {}) => openRig([{ cluster, functions: { "claim-binding": config }, ...more }]);
const addresses = async () => Object.values(await bindings(cluster));
async function counts(rig, kind = "InClusterIPPool") {
  await rig.reconcile(kind, "pool");
  return (await cluster.get(kind, "pool")).status.ipAddresses;
}
async function remove(rig, name) {
  await cluster.delete(CLAIM, name);
  return rig.reconcile(CLAIM, name);
}

it.each([
  [{ addresses: ["10.0.0.0/24"], gateway: "10.0.0.1" }, 253, ["0.2", "0.3", "0.4", "0.5", "0.6"]],
  [
    { addresses: ["10.0.0.0/24"], gateway: "10.0.0.1", allocateReservedIPAddresses: true },
    255,
    ["0.0", "0.2", "0.3", "0.4", "0.5"],
  ],
  [
    { addresses: ["10.0.0.0/29"], prefix: 29, gateway: "10.0.0.1", excludedAddresses: ["10.0.0.3"] },
    4,
    ["0.2", "0.4", "0.5", "0.6"],
  ],
  [
    { addresses: ["10.0.0.90", "10.0.0.17/31", "10.0.0.5-10.0.0.9"], excludedAddresses: ["9.0.0.0-10.0.0.7"] },
    5,
    ["0.8", "0.9", "0.16", "0.17", "0.90"],
  ],
])("hands out %j lowest first, and counts it", async (spec, total, ends) => {
  await cluster.create(pool(spec));
  const rig = await open();
  await bindAll(cluster, rig, numbered(5), inCluster());
  expect(await addresses()).toEqual(ends.map((end) => `10.0.${end}`));
  expect(await counts(rig)).toEqual({ total, used: ends.length, free: total - ends.length, outOfRange: 0 });
  expect(await rig.furtherWrites()).toEqual([]);
});

it.each(["InClusterPrefixPool", "GlobalInClusterPrefixPool"])("hands out whole blocks of a %s", async (kind) => {
  await cluster.create(pool({ prefixes: ["2001:db8::/62"], excludedPrefixes: ["2001:db8:0:1::5"] }, {}, kind));
  const rig = await open();
  await bindAll(cluster, rig, numbered(4), inCluster(kind));
  expect((await cluster.list("IPAddress")).map(({ spec }) => `${spec.address}/${spec.prefix}`)).toEqual([
    "2001:db8::/64",
    "2001:db8:0:2::/64",
    "2001:db8:0:3::/64",
  ]);
  expect(await counts(rig, kind)).toEqual({ total: 3, used: 3, free: 0, outOfRange: 0 });
  expect(await rig.findings()).toEqual([]);
});

it("serves a global pool to any namespace, under the provider's finalizers, with counts that the API server takes", async () => {
  const kind = "GlobalInClusterIPPool";
  const labels = { "cluster.x-k8s.io/cluster-name": "" };
  await cluster.create(
    pool({ addresses: ["2001:db8::/48"], prefix: 48 }, {}, kind),
    { kind: "Namespace", metadata: { name: "other" } },
    claim("c", { namespace: "other", labels }, inCluster(kind)),
  );
  (await open()).run();
  await expect
    .poll(async () => (await cluster.get(kind, "pool")).status?.ipAddresses)
    .toMatchObject({ used: 1, total: Number.MAX_SAFE_INTEGER });
  const objects = await Promise.all([
    cluster.get(CLAIM, "other/c"),
    cluster.get("IPAddress", "other/c"),
    cluster.get(kind, "pool"),
  ]);
  expect(objects.map(({ metadata }) => metadata.finalizers)).toEqual(
    ["ReleaseAddress", "ProtectAddress", "ProtectPool"].map((name) => [`ipam.cluster.x-k8s.io/${name}`]),
  );
  expect(objects[1].metadata.labels).toEqual({ ...labels, "ipledger.io/pool-id": "2660b546a0635dc9" });
});

it.each([
  [pool({ addresses: [] }), "spec.addresses: is empty"],
  [pool({ addresses: ["10.0.0.1", "10.0.1.1"] }), "spec.addresses[1]: 10.0.1.1 is outside the subnet 10.0.0.0/24"],
  [pool({ addresses: ["10.0.0.9-10.0.0.1"] }), "spec.addresses[0]:"],
  [pool({ addresses: ["10.0.0.1"], excludedAddresses: ["::1"] }), "spec.excludedAddresses[0]: is not IPv4"],
  [pool({ addresses: ["10.0.0.1"] }, { annotations: { "ipledger.io/cool-down": "soon" } }), "ipledger.io/cool-down:"],
  [
    pool({ addresses: ["10.0.0.1"] }, { annotations: { "ipledger.io/space": "theirs" } }),
    "is not among this cluster's spaces",
  ],
  [pool({ prefixes: ["2001:db8::/80"] }, {}, "InClusterPrefixPool"), "spec.prefixes[0]: is smaller than the /64"],
])("issues nothing from a malformed pool (%#)", async (bad, message) => {
  await cluster.create(bad);
  await bindAll(cluster, await open(), ["c"], inCluster(bad.kind));
  expect(await ready(cluster, "c")).toMatchObject({
    reason: "PoolNotReady",
    message: expect.stringContaining(message),
  });
});

it("keeps claim and IPAddress for the grace period, and an IPAddress that is deleted by hand until its claim goes", async () => {
  await cluster.create(pool({ addresses: ["10.0.0.1"], addressReuseGracePeriodSeconds: 3600 }));
  const rig = await open();
  await bindAll(cluster, rig, ["c"], inCluster());
  await cluster.delete("IPAddress", "c");
  await rig.sweep();
  expect(await remove(rig, "c")).toMatchObject({ reason: "ReleasePending" });
  expect(await addresses()).toEqual(["10.0.0.1"]);
  rig.skewMs = 3_601_000;
  await rig.sweep();
  expect([await cluster.list("IPAddress"), await rig.allocations()]).toEqual([[], []]);
});

it("binds a waiter when a cool-down ends, although nothing happens in the cluster", async () => {
  await cluster.create(
    ipPool("10.0.0.0/30", { gateway: "10.0.0.1" }, { annotations: { "ipledger.io/cool-down": "1h" } }),
  );
  const rig = await open();
  await bindAll(cluster, rig, ["old"]);
  await remove(rig, "old");
  rig.run();
  await cluster.create(claim("new"));
  await expect.poll(() => ready(cluster, "new")).toMatchObject({ reason: "PoolExhausted" });
  rig.skewMs = 3_600_000;
  await expect.poll(() => bindings(cluster)).toEqual({ new: "10.0.0.2" });
});

it("neither allocates nor releases from a paused pool, but still counts it", async () => {
  await cluster.create(pool({ addresses: ["10.0.0.1-10.0.0.2"] }));
  const rig = await open();
  await bindAll(cluster, rig, ["old"], inCluster());
  await cluster.patch("InClusterIPPool", "pool", { metadata: { annotations: { "cluster.x-k8s.io/paused": "" } } });
  await remove(rig, "old");
  await bindAll(cluster, rig, ["new"], inCluster());
  expect([await bindings(cluster), (await counts(rig)).used]).toEqual([{ old: "10.0.0.1" }, 1]);
});

it("writes only to what passes the watch filter and is of a served kind, but protects filtered addresses", async () => {
  const labels = { "cluster.x-k8s.io/watch-filter": "mine" };
  await cluster.create(pool({ addresses: ["10.0.0.0/24"] }, { labels }), ipPool("10.1.0.0/24", {}, { labels }));
  await inherit(cluster, "theirs", "10.0.0.1", inCluster());
  await cluster.create(
    claim("mine", { labels }, inCluster()),
    claim("unlabelled", {}, inCluster()),
    claim("other-kind", { labels }, OPENSHIFT),
  );
  const rig = await open({ watchFilter: "mine", poolKinds: ["InClusterIPPool"] });
  await rig.sweep();
  expect(await bindings(cluster)).toEqual({ theirs: "10.0.0.1", mine: "10.0.0.2" });
  expect(rig.writes.filter((each) => /^P.*(theirs|unlabelled|other-kind|\/ippools)/.test(each))).toEqual([]);
});

it("warns when another controller still writes to a pool of ours, and records its address", async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  const rig = await open();
  await bindAll(cluster, rig, ["ours"]);
  await inherit(cluster, "theirs", "10.0.0.2");
  await rig.reconcile(CLAIM, "theirs");
  await bindAll(cluster, rig, ["next"]);
  expect([(await bindings(cluster)).next, await cluster.events("pool")]).toEqual([
    "10.0.0.3",
    [expect.stringMatching(/^ForeignWriter: IPAddress theirs/)],
  ]);
});

it("gives a claim the address that it asks for, or none", async () => {
  await cluster.create(ipPool("10.0.0.0/24", { gateway: "10.0.0.1" }));
  const rig = await open();
  for (const [name, address] of Object.entries({
    a: "10.0.0.10",
    b: "10.0.0.10",
    gateway: "10.0.0.1",
    outside: "fd00::1",
    junk: "ten",
    block: "10.0.0.16/30",
  })) {
    await cluster.create(claim(name, asking(address)));
    await rig.reconcile(CLAIM, name);
  }
  expect(await bindings(cluster)).toEqual({ a: "10.0.0.10" });
  const expected = {
    b: "already held in space a, by IPAddressClaim default/a",
    gateway: "does not offer",
    outside: "does not offer",
    junk: "not an IP address",
    block: "is not one /32",
  };
  for (const [name, text] of Object.entries(expected))
    expect(await ready(cluster, name)).toMatchObject({
      reason: "AllocationFailed",
      message: expect.stringContaining(text),
    });
});

it("grows, shrinks and drains while it is in use", async () => {
  await cluster.create(pool({ addresses: ["10.0.0.1"] }));
  const rig = await open();
  await bindAll(cluster, rig, ["first", "second"], inCluster());
  await cluster.patch("InClusterIPPool", "pool", { spec: { addresses: ["10.0.0.50-10.0.0.51"] } });
  expect(await counts(rig)).toEqual({ total: 2, used: 2, free: 1, outOfRange: 1 });
  await cluster.patch("InClusterIPPool", "pool", { metadata: { annotations: { "ipledger.io/drain": "true" } } });
  await bindAll(cluster, rig, ["third"], inCluster());
  expect([await bindings(cluster), (await ready(cluster, "third")).message]).toEqual([
    { first: "10.0.0.1", second: "10.0.0.50" },
    "InClusterIPPool/default/pool is draining",
  ]);
});

it("lets overlapping pools in different spaces issue one address, and takes a pool's addresses along to a new space", async () => {
  const other = { ...OPENSHIFT, name: "other" };
  const inSpace = (space) => ({ annotations: { "ipledger.io/space": space } });
  await cluster.create(ipPool("10.0.0.0/29"), ipPool("10.0.0.0/29", {}, { name: "other", ...inSpace("blue") }));
  const rig = await open({}, { allowedSpaces: ["blue", "green"] });
  await bindAll(cluster, rig, ["x"]);
  await bindAll(cluster, rig, ["y"], other);
  await cluster.patch("IPPool", "other", { metadata: inSpace("green") });
  await bindAll(cluster, rig, ["z"], other);
  expect(await bindings(cluster)).toEqual({ x: "10.0.0.1", y: "10.0.0.1", z: "10.0.0.2" });
  await remove(rig, "y");
  expect([await rig.allocations("blue"), await rig.allocations("green")]).toEqual([[], ["z 10.0.0.2"]]);
});

it("protects an IPAddress that is not named after its claim", async () => {
  const named = (name, address, claimName) => ({ ...ipAddress(claimName, address), metadata: { name } });
  await cluster.create(
    ipPool("10.0.0.0/29"),
    claim("c"),
    named("odd", "10.0.0.1", "c"),
    named("by-hand", "10.0.0.2", "nobody"),
  );
  await cluster.patch(CLAIM, "c", { status: { addressRef: { name: "odd" } } }, "status");
  const rig = await open();
  await bindAll(cluster, rig, ["new"]);
  expect(await rig.furtherWrites()).toEqual([]);
  expect([await rig.allocations(), await rig.findings()]).toEqual([
    ["by-hand 10.0.0.2", "c 10.0.0.1", "new 10.0.0.3"],
    [],
  ]);
});

it("says why a restored prefix of another length is not ready, and keeps the old one", async () => {
  const kind = "InClusterPrefixPool";
  await cluster.create(pool({ prefixes: ["2001:db8::/48"] }, {}, kind));
  const rig = await open();
  await bindAll(cluster, rig, ["c"], inCluster(kind));
  for (const each of [CLAIM, "IPAddress"]) await cluster.vanish(each, "c");
  await cluster.create(claim("c", asking("2001:db8::/63"), inCluster(kind)));
  await rig.reconcile(CLAIM, "c");
  expect([(await ready(cluster, "c")).message, await rig.allocations()]).toEqual([
    expect.stringContaining("is not one /64"),
    ["c 2001:db8::/64 quarantined"],
  ]);
});

it("says so on a claim whose poolRef is nearly ours, and leaves other providers' claims alone", async () => {
  const slips = {
    kind: inCluster("InClusterIpPool"),
    group: { ...OPENSHIFT, apiGroup: "ipamcontroler.openshift.io" },
    swapped: inCluster("IPPool"),
  };
  const others = {
    infoblox: inCluster("InfobloxIPPool"),
    metal3: { ...OPENSHIFT, apiGroup: "ipam.metal3.io" },
    unserved: inCluster("GlobalInClusterIPPool"),
  };
  for (const [name, poolRef] of Object.entries({ ...slips, ...others })) await cluster.create(claim(name, {}, poolRef));
  const rig = await open({ poolKinds: ["IPPool", "InClusterIPPool"] });
  rig.run();
  await expect
    .poll(() => cluster.events("swapped"))
    .toEqual([expect.stringContaining('did you mean "IPPool.ipamcontroller.openshift.io"')]);
  expect(await rig.findings()).toEqual(["group", "kind", "swapped"].map((name) => `UnknownPoolKind ${name}`));
  for (const name of Object.keys(others)) expect(await rig.reconcile(CLAIM, name)).toMatchObject({ reason: "NotOurs" });
});

it("issues nothing on the strength of a misspelt annotation", async () => {
  await cluster.create(ipPool("10.0.0.0/24"), claim("vip", { annotations: { "ipledger.io/adress": "10.0.0.5" } }));
  const rig = await open();
  await rig.reconcile(CLAIM, "vip");
  expect((await ready(cluster, "vip")).message).toContain('did you mean "ipledger.io/address"');
  await cluster.patch(CLAIM, "vip", {
    metadata: {
      annotations: { "ipledger.io/adress": null, "ipledger.io/address": "10.0.0.5", "ipledger.io/note": "" },
    },
  });
  await rig.reconcile(CLAIM, "vip");
  await cluster.patch("IPPool", "pool", { metadata: { annotations: { "ipledger.io/cooldown": "15m" } } });
  await bindAll(cluster, rig, ["c"]);
  expect((await ready(cluster, "c")).message).toContain('did you mean "ipledger.io/cool-down"');
  expect(await bindings(cluster)).toEqual({ vip: "10.0.0.5" });
});
