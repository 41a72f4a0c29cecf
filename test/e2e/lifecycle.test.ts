/** What the shared lifecycle promises, for every kind that uses it. */
import { describe, expect, it } from "vitest";
import { Churn } from "../support/churn.ts";
import { asking, bindAll, bindings, CONSUMER, claim, inCluster, ipPool, numbered, ready } from "../support/claims.ts";
import { byHand, openRig, stopAfterTest, useCluster } from "../support/fixtures.ts";
import { machine, machineAddresses } from "../support/machines.ts";
import { allocation, inheritReady, instance, prefix, results } from "../support/prefixes.ts";
import { ipledger } from "../support/processes.ts";

const CLAIM = "IPAddressClaim";
const cluster = useCluster("cluster-api", "ippool", "in-cluster", "machines", "nephio");

async function open(networks = ["10.0.0.0/29,10.0.0.6"]) {
  const functions = { "claim-binding": {}, "machine-ip": { networks }, "prefix-allocation": {} };
  const rig = await openRig([{ cluster, functions }]);
  await rig.sweep();
  return rig;
}

/** Creates objects, and delivers one message for each, in order. */
const { serve, remove } = byHand(cluster);

describe("an address that a waiter asks for", () => {
  it("goes to that waiter, and not to an older one that asks for any", async () => {
    const rig = await open();
    await serve(
      rig,
      ipPool("10.0.0.0/30"),
      claim("c0"),
      claim("c1"),
      claim("older"),
      claim("picky", asking("10.0.0.1")),
    );
    await remove(rig, CLAIM, "c0");
    await rig.reconcile("IPPool", "pool");
    expect(await bindings(cluster)).toEqual({ c1: "10.0.0.2", picky: "10.0.0.1" });
  });

  it.each([
    ["at once", {}, 0],
    ["after a cool-down", { "ipledger.io/cool-down": "10m" }, 640_000],
  ])("is kept from a new claim and a Machine when it becomes free %s", async (_, annotations, laterMs) => {
    const rig = await open();
    await serve(rig, ipPool("10.0.0.0/29", {}, { annotations }), claim("first"), claim("picky", asking("10.0.0.1")));
    await remove(rig, CLAIM, "first");
    rig.skewMs = laterMs;
    await serve(rig, claim("new"), machine("m"));
    await rig.reconcile(CLAIM, "picky");
    expect(await bindings(cluster)).toEqual({ new: "10.0.0.2", picky: "10.0.0.1" });
    expect(await machineAddresses(cluster)).toEqual({ m: "10.0.0.3/29" });
  });

  it("is kept from a dynamic IPAllocation", async () => {
    const rig = await open();
    await serve(rig, instance(), prefix("p", "10.1.0.0/27"), allocation("first", { prefixLength: 28 }));
    await serve(rig, allocation("picky", { prefix: "10.1.0.0/28" }));
    await remove(rig, "IPAllocation", "first");
    await serve(rig, allocation("new", { prefixLength: 28 }));
    await rig.reconcile("NetworkInstance", "net");
    expect(await results(cluster)).toEqual({ new: "10.1.0.16/28", picky: "10.1.0.0/28" });
  });

  it("is free for anyone a minute after its release, if that waiter has gone", async () => {
    const rig = await open();
    await serve(rig, ipPool("10.0.0.0/29"), claim("first"), claim("picky", asking("10.0.0.1")));
    for (const name of ["picky", "first"]) await remove(rig, CLAIM, name);
    rig.skewMs = 60_000;
    await serve(rig, claim("new"));
    expect(await bindings(cluster)).toEqual({ new: "10.0.0.1" });
  });
});

it("serves IPAllocations oldest first, although the older ones are slower to read", async () => {
  const rig = await open();
  const names = numbered(8, "w");
  await serve(rig, instance(), ...names.map((name) => allocation(name, { prefixLength: 30 })));
  await serve(rig, prefix("p", "10.1.0.0/28"));
  // The second wave is w1 to w4, and there is room for three of them. w1 is read only after w4 has been.
  const w4 = {};
  w4.promise = new Promise((resolve) => Object.assign(w4, { resolve }));
  rig.intercept = async ({ method, path }, send) => {
    if (method === "GET" && path.endsWith("/w1")) await w4.promise;
    const response = await send();
    if (path.endsWith("/w4")) w4.resolve();
    return response;
  };
  await rig.reconcile("NetworkInstance", "net");
  expect(Object.values(await results(cluster))).toEqual([
    ...[0, 4, 8, 12].map((last) => `10.1.0.${last}/30`),
    ...Array(4).fill("no free prefix found"),
  ]);
});

it("explains a deletion that waits for another's finalizer alike for every kind", async () => {
  const rig = await open();
  const kept = [claim("c"), machine("m"), prefix("p", "10.1.0.0/24"), allocation("x")];
  for (const { metadata } of kept) metadata.finalizers = [CONSUMER];
  await serve(rig, ipPool("10.0.0.0/29"), instance(), ...kept);
  for (const { kind, metadata } of kept) {
    await remove(rig, kind, metadata.name);
    const { code, stdout } = await ipledger([
      "explain",
      `${kind}/${metadata.name}`,
      "-o",
      "json",
      "-c",
      rig.configFile,
    ]);
    expect([code, JSON.parse(stdout)]).toMatchObject([
      1,
      [
        {
          state: "waiting",
          reason: "ReleasePending",
          message: expect.stringContaining(CONSUMER),
          holds: [expect.any(String)],
        },
      ],
    ]);
  }
});

it.each(["clusters", "inclusterippools"])("sweeps all else when listing %s fails", async (plural) => {
  const rig = await open();
  await serve(rig, ipPool("10.0.0.0/29"), claim("vanishing"));
  await cluster.create(claim("new"));
  await cluster.vanish(CLAIM, "vanishing");
  rig.intercept = async ({ path }, send) => (path.includes(`/${plural}?`) ? { status: 500, body: "" } : send());
  await rig.sweep();
  expect([await bindings(cluster), await rig.allocations()]).toEqual([
    { new: "10.0.0.2" },
    ["new 10.0.0.2", "vanishing 10.0.0.1 quarantined"],
  ]);
  expect(rig.logs).toContainEqual(
    expect.objectContaining({
      outcome: "finding",
      reason: "ApiError",
      message: expect.stringContaining(`${plural} were left out`),
    }),
  );
});

describe("a subnet's edges", () => {
  it.each([
    ["2001:db8:1::/64", {}, "2001:db8:1::1/128"],
    ["2001:db8:1::/127", {}, "2001:db8:1::/128"],
    ["2001:db8:1::/64", { pool: true }, "2001:db8:1::/128"],
  ])("in the prefix %s %j, the first host is %s", async (cidr, spec, first) => {
    await serve(await open(), instance(), prefix("p", cidr, {}, spec), allocation("x"));
    expect(await results(cluster)).toEqual({ x: first });
  });

  it("stay with an owner that has one", async () => {
    await cluster.create(instance());
    await inheritReady(cluster, prefix("p", "2001:db8:1::/64"));
    await inheritReady(cluster, allocation("old", { prefix: "2001:db8:1::/128" }));
    const rig = await open();
    expect([await results(cluster), await rig.findings()]).toEqual([{ old: "2001:db8:1::/128" }, []]);
  });

  it.each(["10.0.0.7/32", "10.0.0.0/32", "2001:db8::/128"])("do not exist in the Machine network %s", async (cidr) => {
    await serve(await open([`${cidr},${cidr.includes(":") ? "fe80::1" : "10.0.1.1"}`]), machine("m"));
    expect(await machineAddresses(cluster)).toEqual({ m: cidr });
  });

  it("do not exist in a claim's pool of two addresses", async () => {
    const rig = await open();
    await cluster.create({
      kind: "InClusterIPPool",
      metadata: { name: "pool" },
      spec: { addresses: ["10.0.0.0/31"], prefix: 31 },
    });
    await bindAll(cluster, rig, numbered(3), inCluster());
    expect(await bindings(cluster)).toEqual({ c0: "10.0.0.0", c1: "10.0.0.1" });
    expect((await ready(cluster, "c2")).reason).toBe("PoolExhausted");
  });
});

it("reports nothing in sweeps while claims come and go", { tags: ["slow"] }, async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  const rig = await open(["10.0.1.0/29,10.0.1.6"]);
  rig.run();
  const churn = stopAfterTest(new Churn());
  for (const label of "wxyz") churn.start(cluster, label);
  for (let sweeps = 0; sweeps < 15; sweeps++) await rig.worker(CLAIM).handle({ kind: "Sweep", name: "all" }, "");
  await churn.goesOn(..."wxyz");
  expect(rig.logs.filter(({ outcome }) => outcome === "finding")).toEqual([]);
});
