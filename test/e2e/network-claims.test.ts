/** NetworkClaims and namespace quotas. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, describe, expect, it } from "vitest";
import { stringify } from "yaml";
import { register } from "../../shared/fleet/register.ts";
import { IpSet, parseRange, sizeOf } from "../../shared/ip/index.ts";
import { bindings, claim, inCluster, ipPool, numbered, ready } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { openRig, useCluster } from "../support/fixtures.ts";
import { NODES, networkClaim, PODS, poolOf, readyIn, requestsOf, WHOLE } from "../support/network-claims.ts";
import { isWrite } from "../support/rig.ts";
import { scratch } from "../support/scratch.ts";
import { describeBothWays } from "../support/ways.ts";

const KIND = "NetworkClaim";
const [cluster, other] = [0, 1].map(() =>
  useCluster("cluster-api", "in-cluster", "ippool", "metallb", "network-claims"),
);
const functions = { "claim-binding": {} };
const QUOTA = "ipledger.io/namespace-quota";
const VALUES = {
  ...{ VIP: "10.0.0.2", VIP_PREFIX: "24", VIP_GATEWAY: "10.0.0.1" },
  ...{ LB: "10.0.0.3-10.0.0.6", LB_FIRST: "10.0.0.3", LB_LAST: "10.0.0.6", POD: "10.128.0.0/16" },
};

const pools = (annotations) => [
  poolOf("nodes", "10.0.0.0/24", { gateway: "10.0.0.1", annotations }),
  poolOf("pods", "10.128.0.0/14", { kind: PODS.kind, annotations }),
];
const clusterNamed = (name, spec = {}) => ({ kind: "Cluster", metadata: { name }, spec: { paused: false, ...spec } });
const dataOf = async (name, where = cluster) => (await where.get("ConfigMap", name))?.data;
const statusOf = async (name, where = cluster) => (await where.get(KIND, name))?.status;
const conditionOf = async (name, where = cluster) => readyIn(await where.get(KIND, name));
const ask = (name, requests) => cluster.patch(KIND, name, { spec: { requests: requestsOf(requests) } });
/** What clusterctl and backup tools create again. */
const portable = ({ kind, metadata: { name, annotations, finalizers }, spec }) => ({
  kind,
  metadata: { name, annotations, finalizers },
  spec,
});

let rig = null;
const command = (...args) => inProcess(args, { config: rig.configFile });
const json = async (...args) => JSON.parse((await command(...args, "-o", "json")).stdout);

async function serve(object, where = cluster) {
  await where.create(object);
  const { namespace = "default", name } = object.metadata;
  return rig.reconcile(object.kind, `${namespace}/${name}`, where === cluster ? "a" : "b");
}

async function remove(name, kind = KIND) {
  await cluster.delete(kind, name);
  return rig.reconcile(kind, name);
}

describeBothWays((start) => {
  it("gives a cluster its network, puts the ConfigMap right, and frees all for a waiter", async () => {
    await cluster.create(...pools(), networkClaim("c", WHOLE));
    await start(cluster, functions);
    await cluster.kubectl(["wait", "--for=condition=Ready", "--timeout=60s", "netclaim/c"]);
    const { metadata, status } = await cluster.get(KIND, "c");
    expect(status.values).toEqual(VALUES);
    expect(await cluster.get("ConfigMap", "c")).toMatchObject({
      metadata: { ownerReferences: [{ kind: KIND, uid: metadata.uid }] },
      data: VALUES,
    });
    expect(await cluster.kubectl(["get", "networkclaims"])).toMatch(/READY +REASON.*\nc +True +Bound .*10.128.0.0\/16/);
    await expect.poll(async () => (await cluster.get(NODES.kind, "nodes")).status?.ipAddresses.used).toBe(5);

    await cluster.patch("ConfigMap", "c", { data: { VIP: "10.9.9.9", LB: null, MORE: "x" } });
    await expect.poll(() => dataOf("c")).toEqual(VALUES);
    await cluster.patch("ConfigMap", "c", { metadata: { labels: null }, data: { VIP: "" } });
    await expect.poll(() => dataOf("c")).toEqual(VALUES);
    await cluster.delete("ConfigMap", "c");
    await expect.poll(() => dataOf("c")).toEqual(VALUES);

    await cluster.create(networkClaim("big", { POD: { poolRef: PODS, prefixLength: 14 } }));
    await expect.poll(() => conditionOf("big")).toMatchObject({ reason: "PoolExhausted" });
    await cluster.delete(KIND, "c");
    await expect.poll(() => dataOf("big")).toEqual({ POD: "10.128.0.0/14" });
    await expect.poll(async () => [await statusOf("c"), await dataOf("c")]).toEqual([undefined, undefined]);
  });
});

it("serves 28 of 30 in two clusters beside ordinary claims, and the other two once there is room", async () => {
  const both = [cluster, other];
  rig = await openRig(both.map((each) => ({ cluster: each, space: "s", functions })));
  const pods = poolOf("pods", "10.128.0.0-10.155.255.255", { kind: PODS.kind, prefix: 8 });
  for (const each of both) await each.create(pools()[0], pods);
  rig.run();
  const made = (i) => [
    ...numbered(15, `n${i}-`).map((name) => networkClaim(name, WHOLE)),
    ...numbered(15, `c${i}-`).map((name) => claim(name, {}, inCluster(NODES.kind, "nodes"))),
  ];
  await Promise.all(both.map((each, i) => each.createAtOnce(made(i))));
  const all = async () =>
    (await Promise.all(both.map(async (where) => (await where.list(KIND)).map((each) => ({ ...each, where }))))).flat();
  const withReason = async (reason) => (await all()).filter((each) => readyIn(each)?.reason === reason);
  const ordinary = async () => (await Promise.all(both.map(bindings))).flatMap(Object.values);
  const counts = async () =>
    [await withReason("Bound"), await withReason("PoolExhausted"), await ordinary()].map(({ length }) => length);
  const requireApart = async () => {
    const values = (await withReason("Bound")).flatMap(({ status }) => status.allocations.map(({ value }) => value));
    const ranges = [...values, ...(await ordinary())].map(parseRange);
    expect(ranges).toHaveLength(28 * 3 + 30);
    expect(IpSet.of(ranges).size).toBe(ranges.reduce((sum, range) => sum + sizeOf(range), 0n));
  };
  await expect.poll(counts).toEqual([28, 2, 30]);
  await requireApart();
  for (const { metadata, status, where } of await withReason("PoolExhausted")) {
    expect([status.waitingFor, status.allocations, await dataOf(metadata.name, where)]).toEqual(["POD", [], undefined]);
    expect((await rig.allocations("s")).filter((each) => each.startsWith(`${metadata.name} `))).toEqual([]);
  }
  for (const { metadata, where } of (await withReason("Bound")).slice(0, 2)) await where.delete(KIND, metadata.name);
  await expect.poll(async () => [(await all()).length, ...(await counts())]).toEqual([28, 28, 0, 30]);
  await requireApart();
});

describe("in one cluster", () => {
  beforeEach(async () => {
    await cluster.create(...pools());
    rig = await openRig([{ cluster, functions }]);
  });

  it("is known to whois, explain, pools, check and detach", async () => {
    await serve(networkClaim("c", WHOLE, { clusterName: "prod" }));
    expect((await json("whois", "10.0.0.5")).tenures).toMatchObject([
      { kind: KIND, name: "c", request: "LB", range: "10.0.0.3-10.0.0.6", usedBy: { cluster: "prod" } },
    ]);
    expect((await command("whois", "10.128.7.7")).stdout).toMatch(/REQUEST.*\n.*NetworkClaim\/default\/c .* POD /);
    expect((await command("explain", "netclaim/c")).stdout).toMatch(/fine.*10.128.0.0\/16 \(held in a, for POD\)/s);
    expect(await json("pools", "nodes")).toMatchObject({ used: 5 });
    expect([await rig.furtherWrites(), await rig.findings()]).toEqual([[], []]);
    await cluster.delete("ConfigMap", "c");
    expect(await rig.findings()).toHaveLength(1);
    await rig.sweep();
    expect(await dataOf("c")).toEqual(VALUES);

    const detached = await command("detach", "--yes", "--kubeconfig", cluster.plane.kubeconfig);
    expect(detached.stderr).toContain("NetworkClaim/default/c has 10.0.0.2, 10.0.0.3-10.0.0.6, 10.128.0.0/16");
    expect([(await cluster.get(KIND, "c")).metadata.finalizers, await dataOf("c")]).toEqual([undefined, VALUES]);
  });

  it("takes from every kind of pool, in both families, and keeps a deleted pool until it has gone", async () => {
    const prefixes = { prefixes: ["2001:db8::/32"], allocationPrefixLength: 64 };
    await cluster.create(ipPool("10.7.0.0/29"), poolOf("six", "fd00::/64"), {
      ...{ kind: "InClusterPrefixPool", metadata: { name: "sites" }, spec: prefixes },
    });
    const sites = { kind: "InClusterPrefixPool", name: "sites" };
    await serve(
      networkClaim("c", {
        OLD: { poolRef: { kind: "IPPool", name: "pool" } },
        SIX: { poolRef: { ...NODES, name: "six" }, count: 256 },
        SITE: { poolRef: sites, prefixLength: 56 },
        LINK: { poolRef: sites },
      }),
    );
    expect(await dataOf("c")).toMatchObject({
      ...{ OLD: "10.7.0.1", SIX: "fd00::1-fd00::100", SITE: "2001:db8::/56", LINK: "2001:db8:0:100::/64" },
    });
    await cluster.delete(sites.kind, "sites");
    expect(await rig.reconcile(sites.kind, "sites")).toMatchObject({ reason: "PoolInUse" });
    await remove("c");
    await rig.reconcile(sites.kind, "sites");
    expect(await cluster.get(sites.kind, "sites")).toBeUndefined();
  });

  it("makes the same requests and commits for a /56 of a /32 as for one address", async () => {
    await cluster.create(poolOf("six", "2001:db8::/32"));
    const costOf = async (name, request) => {
      const seen = [];
      rig.intercept = ({ method, writes }, send) => seen.push([method, writes?.length]) && send();
      await serve(networkClaim(name, { A: { poolRef: { ...NODES, name: "six" }, ...request } }));
      return seen.sort();
    };
    await costOf("first", {});
    expect(await costOf("block", { prefixLength: 56 })).toEqual(await costOf("address", {}));
    expect(await dataOf("block")).toEqual({ A: "2001:db8:0:100::/56" });
    expect((await rig.ledger.space("a")).bytes).toBeLessThan(1000);
  });

  it("gets nothing from one space while a pool in another is full", async () => {
    rig = await openRig([{ cluster, functions: { "claim-binding": { independentPools: true } } }]);
    await serve(networkClaim("all", { POD: { poolRef: PODS, prefixLength: 14 } }));
    expect(await serve(networkClaim("c", WHOLE))).toMatchObject({
      message: "request POD: GlobalInClusterIPPool/pods has no free /16",
    });
    expect([await rig.allocations("a/pools/InClusterIPPool/default/nodes"), await dataOf("c")]).toEqual([
      [],
      undefined,
    ]);
    await remove("all");
    await rig.reconcile(PODS.kind, "pods");
    expect(await dataOf("c")).toEqual(VALUES);
  });

  it("never gives a block the gateway, and breaks no large block while a small one is free", async () => {
    await serve(networkClaim("c", { A: { prefixLength: 26 }, B: { prefixLength: 25 }, C: { prefixLength: 28 } }));
    expect(await dataOf("c")).toEqual({ A: "10.0.0.64/26", B: "10.0.0.128/25", C: "10.0.0.16/28" });
  });

  it.each([
    [{ A: { prefixLength: 24 } }, "InClusterIPPool/default/nodes would have no /24 even if it were empty"],
    [{ A: { prefixLength: 64 } }, "would have no /64"],
    [{ A: { count: 254 } }, "would have no range of 254 addresses"],
    [{ B: { count: 200 }, A: { count: 200 } }, "beside this claim's other requests"],
    [{ A: { address: "10.0.0.1" } }, "does not offer 10.0.0.1"],
    [{ A: { address: "10.0.0.9/28" } }, "has host bits set"],
    [{ A: { address: "ten" } }, "ten"],
    [{ B: { address: "10.0.0.8/29" }, A: { address: "10.0.0.9" } }, "overlaps another request"],
  ])("says at once that %j can never be met", async (requests, message) => {
    await serve(networkClaim("c", requests));
    expect(await conditionOf("c")).toMatchObject({
      reason: "InvalidRequest",
      message: expect.stringContaining(message),
    });
    expect([(await statusOf("c")).waitingFor, await rig.allocations()]).toEqual(["A", []]);
  });

  it("adds a request, and shows all that it had while the new one waits", async () => {
    await serve(networkClaim("c", WHOLE));
    const more = { ...WHOLE, MORE: {}, SERVICES: { poolRef: { ...PODS, name: "services" }, prefixLength: 20 } };
    await ask("c", more);
    await rig.reconcile(KIND, "c");
    expect([await statusOf("c"), await dataOf("c")]).toMatchObject([{ waitingFor: "SERVICES" }, VALUES]);
    expect(await rig.allocations()).toHaveLength(3);
    await cluster.create(poolOf("services", "10.96.0.0/12", { kind: PODS.kind }));
    await rig.reconcile(PODS.kind, "services");
    expect(await dataOf("c")).toMatchObject({ ...VALUES, MORE: "10.0.0.7", SERVICES: "10.96.0.0/20" });
  });

  it("shows what it has got, if a request that must wait is added before it could", async () => {
    rig.failOnce(({ method, path }) => method === "COMMIT" && path.includes(KIND), "after");
    await serve(networkClaim("c", WHOLE));
    await ask("c", { ...WHOLE, MORE: { poolRef: PODS, prefixLength: 14 } });
    // This sweep shows the values. The next one counts them in their pools' status.
    await rig.sweep();
    expect([await rig.furtherWrites(), await rig.findings(), await dataOf("c")]).toEqual([[], [], VALUES]);
  });

  it("releases a removed request, and a deleted claim, only once the Cluster has gone", async () => {
    await serve(networkClaim("c", WHOLE, { clusterName: "prod" }));
    await cluster.create(clusterNamed("prod"));
    await ask("c", { POD: WHOLE.POD, VIP: {} });
    await rig.reconcile(KIND, "c");
    expect([Object.keys(await dataOf("c")).includes("LB"), (await rig.allocations()).length]).toEqual([false, 3]);
    await ask("c", WHOLE);
    await rig.reconcile(KIND, "c");
    expect(await dataOf("c")).toEqual(VALUES);
    await ask("c", { POD: WHOLE.POD });
    await remove("prod", "Cluster");
    expect(await rig.allocations()).toEqual(["c 10.128.0.0/16"]);

    await cluster.create(clusterNamed("prod"));
    expect(await remove("c")).toMatchObject({ reason: "ReleasePending" });
    expect(await dataOf("c")).toEqual({ POD: VALUES.POD });
    await remove("prod", "Cluster");
    expect([await rig.allocations(), await statusOf("c")]).toEqual([[], undefined]);
  });

  it.each([
    [KIND, "c"],
    [PODS.kind, "pods"],
    ["Cluster", "prod"],
  ])("writes nothing while its %s is paused", async (kind, name) => {
    await cluster.create(clusterNamed("prod"), networkClaim("c", WHOLE, { clusterName: "prod" }));
    const pause = (value) =>
      cluster.patch(kind, name, { metadata: { annotations: { "cluster.x-k8s.io/paused": value } } });
    await pause("");
    expect([await rig.reconcile(KIND, "c"), await statusOf("c")]).toMatchObject([{ reason: "Paused" }, undefined]);
    await pause(null);
    await rig.reconcile(kind, name);
    await rig.sweep();
    expect(await dataOf("c")).toEqual(VALUES);
  });

  it("leaves somebody else's ConfigMap alone, and holds nothing meanwhile", async () => {
    await cluster.create({ kind: "ConfigMap", metadata: { name: "c" }, data: { mine: "yes" } });
    expect(await serve(networkClaim("c", WHOLE))).toMatchObject({ reason: "ConfigMapInTheWay" });
    expect(await rig.allocations()).toEqual([]);
    await remove("c");
    expect([await statusOf("c"), await dataOf("c")]).toEqual([undefined, { mine: "yes" }]);
  });

  it("gives a rebuilt claim its values again during their cool-down, and nobody else", async () => {
    for (const { kind, metadata } of pools())
      await cluster.patch(kind, metadata.name, { metadata: { annotations: { "ipledger.io/cool-down": "1h" } } });
    await serve(networkClaim("c", WHOLE));
    await remove("c");
    await serve(networkClaim("d", WHOLE));
    await serve(networkClaim("c", WHOLE));
    expect([(await dataOf("d")).POD, await dataOf("c")]).toEqual(["10.129.0.0/16", VALUES]);
  });

  it("brings in what a running cluster shows, but not what another has", async () => {
    const range = "10.0.0.200-10.0.0.220";
    await cluster.create(clusterNamed("prod", { controlPlaneEndpoint: { host: "10.0.0.9", port: 6443 } }), {
      ...{ kind: "IPAddressPool", metadata: { name: "lb" }, spec: { addresses: [range] } },
    });
    rig = await openRig([{ cluster, functions: { ...functions, "in-use": {} } }]);
    await rig.sweep();
    expect(await serve(networkClaim("thief", { VIP: { address: "10.0.0.9" } }, { clusterName: "lab" }))).toMatchObject({
      reason: "AddressHeld",
    });
    await remove("thief");
    await serve(networkClaim("c", { VIP: { address: "10.0.0.9" }, LB: { address: range } }, { clusterName: "prod" }));
    expect(await dataOf("c")).toMatchObject({ VIP: "10.0.0.9", LB: range });
    expect(await rig.findings()).toEqual([]);
  });

  it("does not believe an annotation that was copied from another claim", async () => {
    await serve(networkClaim("c", WHOLE));
    const { annotations } = (await cluster.get(KIND, "c")).metadata;
    expect(await serve(networkClaim("copy", WHOLE, { annotations }))).toMatchObject({
      message: expect.stringMatching(/NetworkClaim.*ipledger.io\/allocations asks for it/),
    });
    expect([await dataOf("copy"), (await rig.allocations()).length]).toEqual([undefined, 3]);
  });

  it.each([
    ["the ledger's commit", ({ method, path }) => method === "COMMIT" && path.includes(KIND)],
    ["the ConfigMap", ({ method, body }) => method === "POST" && body.data?.POD],
    ["the status", isWrite("PATCH", "networkclaims/c/status")],
  ])("finishes with the same values after it lost the answer to %s", async (_, matches) => {
    const fault = rig.failOnce(matches, "after");
    await serve(networkClaim("c", WHOLE));
    await rig.reconcile(KIND, "c");
    expect([fault.fired, await dataOf("c"), (await rig.allocations()).length]).toEqual([true, VALUES, 3]);
  });
});

it("keeps a claim from the address that its namesake left, while another holds it and while it cools down", async () => {
  await cluster.create(...pools({ "ipledger.io/cool-down": "1h" }));
  rig = await openRig([{ cluster, functions }]);
  await serve(networkClaim("rival", { VIP: {} }));
  await cluster.create(networkClaim("c", { VIP: {} }));
  await cluster.patch(KIND, "c", { status: await statusOf("rival") }, "status");
  await rig.reconcile(KIND, "c");
  await cluster.vanish(KIND, "c");
  await serve(networkClaim("c", { VIP: { address: "10.0.0.2" } }));
  expect((await conditionOf("c")).message).toContain("10.0.0.2 is also held by NetworkClaim default/rival");

  await remove("rival");
  await rig.reconcile(KIND, "c");
  expect((await conditionOf("c")).message).toContain("10.0.0.2 is cooling down");
  expect((await statusOf("c")).allocations ?? []).toEqual([]);
});

it("keeps a claim from a namesake's address that another cluster has inherited, though the ledger missed that", async () => {
  const entries = [cluster, other].map((each) => ({ cluster: each, space: "s", functions }));
  for (const each of [cluster, other]) await each.create(...pools());
  rig = await openRig(entries);
  await rig.sweep();
  await serve(networkClaim("c", { VIP: {} }), other);

  rig = await openRig(entries);
  for (const { workers } of rig.served) await register(workers[0].parts, { rebind: true });
  await cluster.create(networkClaim("c", { VIP: {} }));
  await cluster.patch(KIND, "c", { status: await statusOf("c", other) }, "status");
  await rig.reconcile(KIND, "c");
  await cluster.vanish(KIND, "c");
  await serve(networkClaim("c", { VIP: { address: "10.0.0.2" } }));
  expect((await conditionOf("c")).message).toMatch(/until b\/claim-binding.* is imported/);
  await rig.sweep();
  await rig.reconcile(KIND, "c");
  expect((await conditionOf("c")).message).toContain("10.0.0.2 is also held by NetworkClaim default/c in cluster b");
  expect((await statusOf("c")).allocations ?? []).toEqual([]);
});

describe("values that a first claim would not get", () => {
  let values = null;
  beforeEach(async () => {
    rig = await openRig([cluster, other].map((each) => ({ cluster: each, space: "s", functions })));
    for (const each of [cluster, other]) await each.create(...pools());
    await rig.sweep();
    for (const name of ["early", "c"]) await serve(networkClaim(name, WHOLE, { clusterName: name }));
    await remove("early");
    values = await dataOf("c");
    expect(values.POD).toBe("10.129.0.0/16");
  });

  async function requireSame(where) {
    await rig.sweep();
    await serve(networkClaim("next", WHOLE), where);
    await serve(networkClaim("after", WHOLE), where);
    expect([await dataOf("c", where), (await statusOf("c", where)).values]).toEqual([values, values]);
    expect([(await dataOf("after", where)).POD, await rig.findings()]).toEqual(["10.130.0.0/16", []]);
  }

  it("are the same after clusterctl move", async () => {
    await cluster.create(clusterNamed("c", { paused: true }));
    await other.create(clusterNamed("c", { paused: true }), portable(await cluster.get(KIND, "c")));
    await rig.sweep();
    const mark = { "clusterctl.cluster.x-k8s.io/delete-for-move": "" };
    await cluster.patch(KIND, "c", { metadata: { annotations: mark } });
    for (const kind of [KIND, "ConfigMap", "Cluster"]) await cluster.vanish(kind, "c");
    await rig.sweep();
    await other.patch("Cluster", "c", { spec: { paused: false } });
    await requireSame(other);
  });

  it.each([false, true])("are the same after a restore without status (ledger lost too: %s)", async (isLost) => {
    const saved = await cluster.get(KIND, "c");
    for (const kind of [KIND, "ConfigMap"]) await cluster.vanish(kind, "c");
    await rig.sweep();
    await cluster.create(portable(saved));
    if (isLost) await loseLedger();
    await requireSame(cluster);
  });

  it("are the same after the ledger is lost", async () => {
    await loseLedger();
    await requireSame(cluster);
  });

  async function loseLedger() {
    rig = await openRig([cluster, other].map((each) => ({ cluster: each, space: "s", functions })));
    for (const { workers } of rig.served) await register(workers[0].parts, { rebind: true });
  }
});

describe("a namespace quota", () => {
  const shared = { ...PODS, name: "shared" };
  const ordinary = (name, namespace) => claim(name, { namespace }, inCluster(shared.kind, "shared"));
  const setQuota = (text) => cluster.patch(shared.kind, "shared", { metadata: { annotations: { [QUOTA]: text } } });
  beforeEach(async () => {
    await cluster.create(poolOf("shared", "10.5.0.0/24", { kind: shared.kind, annotations: { [QUOTA]: "5" } }));
    rig = await openRig([{ cluster, functions }]);
  });

  it("is exact over both kinds of claim in two processes, and holds up no other namespace", async () => {
    await rig.sweep();
    const first = rig.worker(KIND);
    rig.restart();
    const instances = [first, rig.worker(KIND)];
    const claims = [
      ...numbered(12).map((name) => ordinary(name, "default")),
      ...numbered(6, "n").map((name) =>
        networkClaim(name, { A: { poolRef: shared, count: 2 } }, { namespace: "default" }),
      ),
      ...numbered(3, "other").map((name) => ordinary(name, "kube-public")),
    ];
    await cluster.createAtOnce(claims);
    const deliver = ({ kind, metadata }) => instances.map((each) => each.handle({ kind, ...metadata }, ""));
    await Promise.all(claims.flatMap(deliver));
    await rig.sweep();
    expect((await json("pools", "shared")).quota).toEqual({
      limit: 5,
      namespaces: [
        { namespace: "default", used: 5 },
        { namespace: "kube-public", used: 3 },
      ],
    });
  });

  it("says why a claim waits, takes nothing away when lowered, and serves waiters as room comes", async () => {
    await setQuota(null);
    await serve(networkClaim("n", { A: { poolRef: shared, count: 4 } }));
    await serve(ordinary("first"));
    await setQuota("2");
    await serve(ordinary("second"));
    const message = "namespace default may have no more than 2 addresses from GlobalInClusterIPPool/shared";
    expect(await ready(cluster, "second")).toMatchObject({ reason: "QuotaExceeded", message });
    expect((await command("explain", "claim/second")).stdout).toMatch(new RegExp(`${message}.*raise ${QUOTA}`, "s"));
    expect((await command("pools", "shared")).stdout).toMatch(/QUOTA.* 2 +\[.*NAMESPACE +USED +QUOTA\ndefault +5 +2/s);
    await serve(ordinary("elsewhere", "kube-public"));
    await remove("n");
    await rig.reconcile(shared.kind, "shared");
    expect(await bindings(cluster)).toEqual({ first: "10.5.0.5", elsewhere: "10.5.0.6", second: "10.5.0.1" });
  });

  it("stops a pool when it is mistyped", async () => {
    await setQuota("five");
    expect(await serve(ordinary("c"))).toMatchObject({ message: expect.stringContaining("must be a whole number") });
  });
});

describe("the CRD and validate", () => {
  const many = (count) => Object.fromEntries(numbered(count, "R").map((name) => [name, {}]));
  const twice = { ...networkClaim("c", {}), spec: { requests: [...requestsOf({ A: {} }), ...requestsOf({ A: {} })] } };

  it.each([
    ["32 requests", many(32), false],
    ["names that only look alike", { A: { prefixLength: 28 }, A_PREFIX: {}, B: {}, B_FIRST: {} }, false],
    ["33 requests", many(33), true],
    ["no request", {}, true],
    ["a repeated name", twice, true],
    ["an address's key", { A: {}, A_GATEWAY: {} }, true],
    ["a range's key", { A_LAST: {}, A: { count: 2 } }, true],
    ["an exact range's key", { A: { address: "10.0.0.1-10.0.0.2" }, A_FIRST: {} }, true],
    ["a count with a prefix length", { A: { count: 2, prefixLength: 31 } }, true],
    ["a name that is no variable's", { "a-b": {} }, true],
    ["an unknown kind", { A: { poolRef: { ...NODES, kind: "InclusterIPPool" } } }, true],
  ])("agree on %s", async (_, requests, isRefused) => {
    const object = { apiVersion: "ipledger.io/v1alpha1", ...(requests.kind ? requests : networkClaim("c", requests)) };
    const file = join(scratch(), "claim.yaml");
    writeFileSync(file, stringify(object));
    const refusal = await cluster.create(object).then(
      () => undefined,
      ({ code }) => code,
    );
    expect([refusal, (await inProcess(["validate", file])).code]).toEqual(isRefused ? [422, 1] : [undefined, 0]);
  });

  it("refuses an edit to a request, and explains its fields", async () => {
    await cluster.create(networkClaim("c", WHOLE));
    await expect(ask("c", { ...WHOLE, LB: { count: 5 } })).rejects.toThrow("a request cannot be edited");
    await expect
      .poll(() => cluster.kubectl(["explain", "networkclaim.spec.requests.count"]).catch(String))
      .toContain("consecutive addresses");
  });
});
