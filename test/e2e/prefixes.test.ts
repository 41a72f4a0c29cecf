import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { IpSet, parseRange, sizeOf } from "../../shared/ip/index.ts";
import { readManifests } from "../../testkit/manifests.ts";
import { numbered } from "../support/claims.ts";
import { TestCluster } from "../support/cluster.ts";
import { crdsOf, UPSTREAM } from "../support/crds.ts";
import { openRig, stopAfterTest, useCluster } from "../support/fixtures.ts";
import { describeWithEmulators } from "../support/needs.ts";
import { allocation, inheritReady, instance, N, prefix, results } from "../support/prefixes.ts";
import { newFirestore, startFunction } from "../support/processes.ts";
import { isWrite } from "../support/rig.ts";
import { describeBothWays } from "../support/ways.ts";

const cluster = useCluster("nephio");
const functions = { "prefix-allocation": {} };
const SPACE = "a/prefix-allocation/default/net";

async function apply(rig, ...objects) {
  for (const object of objects) {
    await cluster.create(object);
    await rig.reconcile(object.kind, object.metadata.name);
  }
  return rig;
}
const open = async (...objects) => apply(await openRig([{ cluster, functions }]), ...objects);
const withPrefix = (cidr, ...objects) => open(instance(), prefix("p", cidr), ...objects);
async function edit(rig, kind, name, spec) {
  await cluster.patch(kind, name, { spec });
  await rig.reconcile(kind, name);
}
async function remove(rig, kind, name) {
  await cluster.delete(kind, name);
  await rig.reconcile(kind, name);
}

describeBothWays((start) => {
  it("follows its instance and prefix, in whatever order they come and go", async () => {
    await start(cluster, functions);
    await cluster.create(allocation("x"), prefix("reserved", "10.0.0.2/32"));
    await expect.poll(() => results(cluster)).toEqual({ x: "network-instance not found" });
    await cluster.create(instance());
    await expect.poll(() => results(cluster, "IPPrefix")).toEqual({ reserved: "no parent prefix found" });
    await cluster.create(prefix("p", "10.0.0.1/24"));
    await expect.poll(async () => (await results(cluster)).x).toMatch(/^10\.0\.0\.[23]\/32$/);
    const { x } = await results(cluster);
    await expect
      .poll(async () => Object.keys((await cluster.get("NetworkInstance", "net")).status?.allocations ?? {}))
      .toContain(x);
    await cluster.delete("IPPrefix", "p");
    await expect.poll(async () => (await results(cluster)).x).toMatch(/label selector/);
    await cluster.delete("NetworkInstance", "net");
    await expect.poll(async () => (await results(cluster)).x).toMatch(/^network-instance not/);
    await cluster.kubectl(["delete", "ipallocation/x", "ipprefix/reserved"]);
  });
});

it("gives the worked example's results", async () => {
  const ofFirst = { [`${N}prefix-name`]: "network1-prefix1" };
  const written = [
    instance(),
    prefix("network1-prefix1", "10.0.0.1/24"),
    prefix("network1-prefix2", "10.0.0.0/16"),
    prefix("network1-prefix1-n3", "10.0.0.2/32", { [`${N}interface`]: "n3" }),
    allocation("ipalloc", {}, ofFirst),
    allocation("ipalloc-n3", {}, { ...ofFirst, [`${N}interface`]: "n3" }),
    allocation("ipalloc-gw", {}, { ...ofFirst, [`${N}gateway`]: "true" }),
    allocation("pool", { prefixLength: 23 }),
    allocation("ipalloc2", {}, ofFirst),
    allocation("ipalloc3", {}, ofFirst),
    prefix("network1-ipprefix1-overlap", "10.0.0.0/24"),
  ];
  // Where they are to be had, the original's own samples take the place of ours. It has none for `ipalloc`.
  const samples = UPSTREAM ? readManifests(join(UPSTREAM, "samples", "nephio-ipam-aebc2b6")) : [];
  const renamed = JSON.parse(JSON.stringify(written).replaceAll('"net"', '"network-1"'));
  const objects = renamed.map((ours) => samples.find(({ metadata }) => metadata.name === ours.metadata.name) ?? ours);
  const rig = await open(...objects, ...samples.filter((sample) => !objects.includes(sample)));

  const specs = Object.fromEntries(
    (await cluster.list("IPAllocation")).map(({ metadata, spec }) => [metadata.name, [spec.prefix, spec.parentPrefix]]),
  );
  const host = (n) => [`10.0.0.${n}/32`, "10.0.0.0/24"];
  expect(specs).toEqual({
    ipalloc: host(3),
    "ipalloc-n3": host(2),
    "ipalloc-gw": host(1),
    pool: ["10.0.2.0/23", undefined],
    ipalloc2: host(4),
    ipalloc3: host(5),
  });
  expect((await results(cluster, "IPPrefix"))["network1-ipprefix1-overlap"]).toBe(
    "cannot allocate prefix, another overlapping ip prefix exists with name: network1-prefix1",
  );
  expect(await cluster.get("IPAllocation", "ipalloc")).toMatchObject({
    metadata: { finalizers: ["ipam.nephio.org/finalizer"], labels: { [`${N}origin`]: "allocation" } },
    status: {
      conditions: [
        { kind: "Synced", status: "True", reason: "ReconcileSuccess" },
        { kind: "Ready", status: "True", reason: "Ready" },
      ],
    },
  });
  expect(await rig.furtherWrites()).toEqual([]);
  expect(Object.values(await results(cluster)).sort()).toEqual(
    Object.values(specs)
      .map(([each]) => each)
      .sort(),
  );
  expect((await cluster.get("NetworkInstance", "network-1")).status.allocations).toMatchObject({
    "10.0.0.1/32": {
      [`${N}gateway`]: "true",
      [`${N}parent-net`]: "10.0.0.0",
      [`${N}parent-prefix-length`]: "24",
      [`${N}prefix-length`]: "24",
    },
    "10.0.0.2/32": { [`${N}prefix-name`]: "network1-prefix1" },
    "10.0.0.3/32": { [`${N}origin`]: "allocation", [`${N}allocation-name`]: "ipalloc" },
  });
});

it("names the cause of bad input, and lets every such object be deleted", async () => {
  const bad = [
    allocation("junk", { prefix: "junk10.0.0.1/99" }),
    allocation("long", { prefixLength: 300 }),
    allocation("wide", { prefixLength: 8 }),
    allocation("operator", {}, {}, [{ key: "k", operator: "Like" }]),
    allocation("unmatched", {}, { zone: "b" }),
    { kind: "IPAllocation", metadata: { name: "no-selector" }, spec: {} },
    prefix("junk", "junk10.0.0.1/99"),
    prefix("parentless", "192.168.0.1/32"),
  ];
  const rig = await withPrefix("10.0.0.0/24", ...bad);
  expect(await results(cluster)).toEqual({
    junk: expect.stringMatching(/^spec.prefix: "junk10.0.0.1" is not an IP address/),
    long: "spec.prefixLength: must be from 0 to 128",
    wide: "no route found with requested prefixLength: 8",
    operator: expect.stringContaining("spec.selector.matchExpressions[0].operator"),
    unmatched: `no available routes based on the label selector: ${N}network-instance in (net),zone in (b)`,
    "no-selector": "network-instance not found in cr",
  });
  expect((await cluster.get("IPPrefix", "junk")).status).toMatchObject({
    prefix: "",
    conditions: [{ reason: "ReconcileFailure" }, { reason: "Failed" }],
  });
  await remove(rig, "NetworkInstance", "net");
  for (const { kind, metadata } of [...bad, prefix("p")]) await remove(rig, kind, metadata.name);
  expect([await results(cluster), await results(cluster, "IPPrefix"), await rig.allocations(SPACE)]).toEqual([
    {},
    {},
    [],
  ]);
});

it("checks static requests, and compares prefixes as values", async () => {
  const asks = {
    block: "10.0.0.16/28",
    host: "10.0.0.5/32",
    taken: "10.0.0.5/32",
    within: "10.0.0.17/32",
    around: "10.0.0.0/29",
    outside: "10.9.0.1/32",
    shouted: "2001:DB8::1/128",
  };
  const rig = await withPrefix(
    "10.0.0.1/24",
    prefix("v6", "2001:db8::/64"),
    ...Object.entries(asks).map(([name, cidr]) => allocation(name, { prefix: cidr })),
  );
  await apply(rig, allocation("gateway", { prefix: "10.0.0.1/32" }), prefix("late", "10.0.0.5/32"));
  expect(await results(cluster)).toEqual({
    ...asks,
    gateway: "10.0.0.1/32",
    taken: expect.stringContaining("already allocated"),
    within: "10.0.0.17/32 overlaps 10.0.0.16/28 of IPAllocation block",
    around: "10.0.0.0/29 overlaps 10.0.0.1/32 of IPPrefix p",
    outside: expect.stringContaining("is in no prefix that matches"),
  });
  expect((await results(cluster, "IPPrefix")).late).toContain("already allocated");
  expect(await rig.furtherWrites()).toEqual([]);
  expect(await rig.findings()).toEqual([]);
});

it("tells a prefix from an allocation of the same name, however long", async () => {
  const name = "n".repeat(100);
  const rig = await open(instance(), prefix(name, "10.0.0.0/24"), allocation(name));
  await remove(rig, "IPAllocation", name);
  expect(await rig.allocations(SPACE)).toEqual([`${name} 10.0.0.0/24`]);
});

it("skips network and broadcast addresses except in a pool, and tries each candidate in turn", async () => {
  await withPrefix(
    "10.0.0.0/30",
    prefix("pool", "10.0.1.0/30", {}, { pool: true }),
    prefix("v6", "2001:db8::/64"),
    ...numbered(7).map((name) => allocation(name)),
  );
  expect(Object.values(await results(cluster))).toEqual([
    ...["0.1", "0.2", "1.0", "1.1", "1.2", "1.3"].map((end) => `10.0.${end}/32`),
    "no free prefix found",
  ]);
});

it("never makes a parent of another's allocation unasked, and keeps children when their prefix goes", async () => {
  const rig = await withPrefix(
    "10.0.0.0/24",
    ...["a", "b"].map((name) => allocation(name, { prefixLength: 25 })),
    allocation("spill"),
  );
  await apply(rig, allocation("nested", {}, { [`${N}allocation-name`]: "b" }));
  expect(await results(cluster)).toMatchObject({ spill: "no free prefix found", nested: "10.0.0.129/32" });
  await remove(rig, "IPPrefix", "p");
  await apply(rig, allocation("orphan"), prefix("wider", "10.0.0.0/23"), allocation("next", { prefixLength: 25 }));
  expect(await results(cluster)).toMatchObject({
    orphan: expect.stringContaining("no available routes"),
    next: "10.0.1.0/25",
  });
});

it("follows edits without a leak, and restores a prefix that a re-apply strips", async () => {
  const rig = await withPrefix(
    "10.0.0.0/24",
    instance("other"),
    prefix("q", "10.1.0.0/24", {}, { networkInstance: "other" }),
    allocation("x"),
  );
  const has = async (expected, space = SPACE) => {
    expect((await results(cluster)).x).toBe(expected);
    expect(
      (await rig.ledger.ownersOf("a/prefix-allocation")).find(({ key }) => key.name === "x").holdings,
    ).toMatchObject([{ space, range: expected.replace("/32", "") }]);
  };
  await edit(rig, "IPAllocation", "x", { prefix: null, parentPrefix: null });
  await has("10.0.0.1/32");
  await edit(rig, "IPAllocation", "x", { selector: { matchLabels: { [`${N}prefix-name`]: "p" } } });
  await has("10.0.0.1/32");
  rig.failOnce((request) => isWrite("PATCH", "ipallocations/x")(request) && request.body.spec);
  await edit(rig, "IPAllocation", "x", { prefixLength: 28 });
  await rig.reconcile("IPAllocation", "x");
  await has("10.0.0.16/28");
  await edit(rig, "IPAllocation", "x", {
    selector: { matchLabels: { [`${N}network-instance`]: "other", [`${N}prefix-name`]: null } },
  });
  await has("10.1.0.0/28", SPACE.replace("net", "other"));
  await edit(rig, "IPAllocation", "x", { prefix: "10.1.0.64/26" });
  await has("10.1.0.64/26", SPACE.replace("net", "other"));
  await edit(rig, "IPPrefix", "p", { prefix: "10.5.0.1/24" });
  expect(await rig.allocations(SPACE)).toEqual(["p 10.5.0.0/24", "p 10.5.0.1"]);
});

it("keeps its block, and says why, when it is edited to one that it cannot have", async () => {
  const rig = await withPrefix(
    "10.0.0.0/24",
    allocation("x", { prefixLength: 28 }),
    allocation("y", { prefixLength: 28 }),
  );
  await edit(rig, "IPAllocation", "x", { prefix: "10.0.0.0/27" });
  await rig.sweep();
  expect([(await results(cluster)).x, await rig.allocations(SPACE)]).toEqual([
    expect.stringContaining("of IPAllocation y"),
    ["p 10.0.0.0/24", "x 10.0.0.0/28", "y 10.0.0.16/28"],
  ]);
});

it("evaluates matchExpressions, and takes only a 404 for a missing instance", async () => {
  const rig = await open(
    instance(),
    prefix("a", "10.0.0.0/24", { zone: "a" }),
    prefix("b", "10.1.0.0/24", { zone: "b" }),
    prefix("c", "10.2.0.0/24"),
  );
  const asking = (operator, values) => allocation(operator.toLowerCase(), {}, {}, [{ key: "zone", operator, values }]);
  await apply(rig, asking("In", ["b", "z"]), asking("NotIn", ["a", "b"]), asking("Exists"), asking("DoesNotExist"));
  expect(await results(cluster)).toEqual({
    in: "10.1.0.1/32",
    notin: "10.2.0.1/32",
    exists: "10.0.0.1/32",
    doesnotexist: "10.2.0.2/32",
  });
  rig.failOnce(isWrite("GET", "networkinstances/net"), "before", { status: 500, body: "" });
  expect(await rig.reconcile("IPAllocation", "in")).toMatchObject({ reason: "ApiError" });
  expect((await results(cluster)).in).toBe("10.1.0.1/32");
});

it("takes over existing allocations, those made over gRPC too, and reports duplicates", async () => {
  await cluster.create(instance());
  await cluster.patch(
    "NetworkInstance",
    "net",
    {
      status: { allocations: { "10.0.0.3/32": { [`${N}origin`]: "allocation", [`${N}allocation-name`]: "by-grpc" } } },
    },
    "status",
  );
  const inherited = {
    one: "10.0.0.2/32",
    two: "10.0.0.2/32",
    gateway: "10.0.0.1/32",
    net: "10.0.0.0/32",
    left: "10.0.0.64/26",
    right: "10.0.0.64/26",
  };
  await inheritReady(cluster, prefix("p", "10.0.0.1/24"));
  for (const [name, cidr] of Object.entries(inherited)) await inheritReady(cluster, allocation(name, { prefix: cidr }));
  const rig = await open(allocation("new"));
  expect(await rig.furtherWrites()).toEqual([]);
  expect(await results(cluster)).toEqual({ ...inherited, new: "10.0.0.4/32" });
  expect(await rig.findings()).toEqual([
    "Contested left",
    "Contested one",
    "Contested right",
    "Contested two",
    "Quarantined by-grpc",
  ]);
  for (const name of ["left", "two"]) expect((await cluster.events(name)).join()).toContain("Contested");
});

it("takes over an allocation that the original served and later failed", async () => {
  await inheritReady(cluster, {
    ...allocation("old", { prefix: "10.0.0.1/32" }),
    metadata: { name: "old", labels: { [`${N}origin`]: "allocation" } },
  });
  const conditions = [{ kind: "Ready", status: "False", reason: "Failed", lastTransitionTime: "2022-11-01T00:00:00Z" }];
  await cluster.patch("IPAllocation", "old", { status: { conditions } }, "status");
  await withPrefix("10.0.0.0/24", allocation("new"));
  expect((await results(cluster)).new).toBe("10.0.0.2/32");
});

it("gives a restored allocation its block back, and a copy under another name nothing", async () => {
  const rig = await withPrefix("10.0.0.0/24", allocation("x", { prefixLength: 28 }));
  const {
    kind,
    metadata: { labels, annotations },
    spec,
  } = await cluster.get("IPAllocation", "x");
  await cluster.vanish(kind, "x");
  await rig.sweep();
  await apply(rig, ...["copy", "x"].map((name) => ({ kind, metadata: { name, labels, annotations }, spec })));
  await rig.sweep();
  expect(await results(cluster)).toEqual({ x: "10.0.0.0/28", copy: expect.stringContaining("of IPAllocation x") });
  expect(await rig.findings()).toEqual([]);
});

it("does not give a recreated allocation a block that its predecessor left in quarantine", async () => {
  const rig = await withPrefix("10.0.0.0/24", allocation("x", { prefixLength: 28 }));
  await cluster.vanish("IPAllocation", "x");
  await apply(rig, allocation("x", { prefixLength: 28 }));
  expect(await rig.allocations(SPACE)).toEqual(["p 10.0.0.0/24", "x 10.0.0.0/28 quarantined", "x 10.0.0.16/28"]);
});

it("does not hand out a gateway or a reserved address while, or after, its prefix is deleted", async () => {
  const rig = await withPrefix("10.0.0.1/24", prefix("reserved", "10.0.0.2/32"));
  rig.writes = [];
  await remove(rig, "IPPrefix", "p");
  expect(rig.writes.filter((each) => each.startsWith("COMMIT"))).toHaveLength(1);
  await apply(rig, allocation("x"));
  expect((await results(cluster)).x).toContain("no available routes");
});

it("shows the lease that it holds when an edit that cannot be met overtakes the write-back", async () => {
  const rig = await withPrefix("10.0.0.0/24");
  rig.failOnce((request) => isWrite("PATCH", "ipallocations/x")(request) && request.body.spec);
  await apply(rig, allocation("x", { prefixLength: 28 }));
  await edit(rig, "IPAllocation", "x", { prefixLength: 8 });
  expect([(await cluster.get("IPAllocation", "x")).spec.prefix, await rig.findings()]).toEqual(["10.0.0.0/28", []]);
});

it("never shows a lease that a rival releases while an edit is undone", async () => {
  const rig = await withPrefix("10.0.0.0/24", allocation("x", { prefixLength: 28 }));
  const releasing = rig.stallAt(({ writes }) => writes?.some(({ collection }) => collection === "history"));
  const rival = edit(rig, "IPAllocation", "x", { prefixLength: 27 });
  await releasing.reached;
  rig.restart();
  const showing = rig.stallAt((request) => isWrite("PATCH", "ipallocations/x")(request) && request.body.spec);
  const undo = edit(rig, "IPAllocation", "x", { prefixLength: 28 });
  await showing.reached;
  releasing.resume();
  await rival;
  showing.resume();
  await undo;
  expect(await rig.ledger.historyOf(parseRange("10.0.0.0/28"))).toMatchObject([{ holding: { range: "10.0.0.0/27" } }]);
  expect([(await results(cluster)).x, await rig.findings()]).toEqual(["10.0.0.0/28", []]);
});

it("reads and stores no more for a /64 out of a /32 than for a /30 out of a /24", async () => {
  const cost = async (name, parent, prefixLength) => {
    const rig = await open(instance(name), prefix(name, parent, {}, { networkInstance: name }));
    const [get, measured] = [rig.store.get.bind(rig.store), { reads: 0 }];
    rig.store.get = (keys) => get(keys).finally(() => Object.assign(measured, { reads: measured.reads + keys.length }));
    await apply(rig, allocation(name, { prefixLength }, { [`${N}network-instance`]: name }));
    const { reads } = measured;
    const { blocks, taken } = await rig.ledger.space(SPACE.replace("net", name));
    await cluster.reset();
    return { reads, stored: blocks.length + taken.ranges.length };
  };
  expect([await cost("v6", "2001:db8::/32", 64), await cost("v4", "10.0.0.0/24", 30)]).toEqual(
    Array(2).fill({ reads: 3, stored: 2 }),
  );
});

describeWithEmulators("on four processes", () => {
  it("gives 300 requests of mixed lengths no overlap, while one prefix comes and another goes", {
    tags: ["slow"],
  }, async () => {
    const config = { ledger: newFirestore(), clusters: [{ name: "a", kubeconfig: cluster.kubeconfig, functions }] };
    const processes = await Promise.all(
      [1, 2, 3, 4].map(async () => stopAfterTest(await startFunction("prefix-allocation", config))),
    );
    const deliver = (kind, name, i = 0) =>
      expect
        .poll(() => processes[i % 4].push("a", { kind, namespace: "default", name }), { timeout: 150_000 })
        .toBe(204);
    await cluster.create(instance(), prefix("going", "10.0.0.0/22"), prefix("staying", "10.0.0.0/16"));
    for (const name of ["going", "staying"]) await deliver("IPPrefix", name);
    await cluster.createAtOnce(
      numbered(300).map((name, i) => allocation(name, { prefixLength: [0, 30, 28, 26, 24][i % 5] })),
    );
    const burst = numbered(300).map((name, i) => deliver("IPAllocation", name, i));
    await Promise.race(burst);
    await cluster.create(prefix("coming", "10.0.64.0/19"));
    await cluster.delete("IPPrefix", "going");
    await Promise.all([...burst, deliver("IPPrefix", "coming", 1), deliver("IPPrefix", "going", 2)]);
    const ranges = Object.values(await results(cluster)).map(parseRange);
    expect([ranges.length, IpSet.of(ranges).size]).toEqual([
      300,
      ranges.reduce((sum, range) => sum + sizeOf(range), 0n),
    ]);
    expect(Object.keys(await results(cluster, "IPPrefix"))).toEqual(["coming", "staying"]);
  });
});

describe("the later shape", () => {
  it("gets a condition that says so, and nothing else", async () => {
    const withKind = (crd) => {
      const { spec } = crd.spec.versions[0].schema.openAPIV3Schema.properties;
      if (spec.properties) spec.properties.kind = { type: "string", default: "network" };
      return crd;
    };
    const later = new TestCluster();
    await stopAfterTest(later).start();
    await later.install(
      UPSTREAM ? readManifests(join(UPSTREAM, "crds", "nephio-ipam-v0.0.1")) : crdsOf("nephio").map(withKind),
    );
    await later.create(instance(), prefix("p", "10.0.0.1/24"), allocation("x"));
    await (await openRig([{ cluster: later, functions }])).sweep();
    expect({ ...(await results(later)), ...(await results(later, "IPPrefix")) }).toEqual({
      x: expect.stringContaining("not supported"),
      p: expect.stringContaining("not supported"),
    });
    expect([
      (await later.get("IPAllocation", "x")).metadata.finalizers,
      (await later.get("NetworkInstance", "net")).status,
    ]).toEqual([undefined, undefined]);
  });
});
