/** Two tenants that use one range on purpose. */

import { expect, it } from "vitest";
import { bindAll, bindings, claim, inCluster, inherit, ipAddress, numbered, OPENSHIFT } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { openRig, useCluster } from "../support/fixtures.ts";
import { node } from "../support/in-use.ts";
import { scratch } from "../support/scratch.ts";
import { describeEachStore } from "../support/stores.ts";

const CLAIM = "IPAddressClaim";
const [cluster, other] = [0, 1].map(() => useCluster("cluster-api", "in-cluster"));
const [RED, BLUE] = ["red", "blue"].map((name) => inCluster("InClusterIPPool", name));
const OWN = "a/pools/InClusterIPPool/default/red";
const pool = (name, last, annotations) => ({
  kind: "InClusterIPPool",
  metadata: { name, annotations },
  spec: { addresses: [`192.168.0.1-192.168.0.${last}`], prefix: 24 },
});

async function open(independentPools, ledger, more) {
  const rig = await openRig([{ cluster, functions: { "claim-binding": { independentPools } }, ...more }], ledger);
  return Object.assign(rig, { cli: (...args) => inProcess([...args, "-c", rig.configFile]) });
}

it.each([
  ["independentPools", async (ledger) => open(true, ledger)],
  [
    "ipledger.io/space",
    async (ledger) => {
      await cluster.patch(BLUE.kind, "blue", { metadata: { annotations: { "ipledger.io/space": "other" } } });
      return open(false, ledger, { allowedSpaces: ["other"] });
    },
  ],
])("are told of both cures, and %s is one", async (_, cure) => {
  await cluster.create(pool("red", 2), pool("blue", 2));
  for (const [name, address, from] of [
    ["r1", 1, RED],
    ["r2", 2, RED],
    ["b1", 1, BLUE],
  ])
    await inherit(cluster, name, `192.168.0.${address}`, from);
  const ledger = { path: scratch() };
  const shared = await open(false, ledger);
  const BOTH = expect.stringMatching(/independentPools.*ipledger.io\/space/);
  expect((await shared.cli("import")).stderr).toEqual(BOTH);
  await bindAll(cluster, shared, ["b2"], BLUE);
  for (const name of ["b1", "b2"])
    expect(await shared.cli("explain", `claim/${name}`)).toMatchObject({ code: 1, stdout: BOTH });

  const cured = await cure(ledger);
  cured.run();
  await expect
    .poll(() => bindings(cluster))
    .toEqual({ r1: "192.168.0.1", r2: "192.168.0.2", b1: "192.168.0.1", b2: "192.168.0.2" });
  await expect.poll(() => cured.findings()).toEqual([]);
});

describeEachStore("switching", (newLedger) => {
  it("on and off again keeps every allocation, quarantine, reservation, cool-down and withheld address", async () => {
    const ledger = newLedger();
    await cluster.create(pool("red", 20, { "ipledger.io/cool-down": "1h" }));
    await cluster.create(ipAddress("theirs", "192.168.0.4", { ...OPENSHIFT, apiGroup: "example.com" }));
    /** Leaves one address held, one quarantined and one cooling down. */
    const use = async (rig, suffix) => {
      const [kept, lost, gone] = ["kept", "lost", "gone"].map((name) => name + suffix);
      await bindAll(cluster, rig, [kept, lost, gone], RED);
      for (const kind of [CLAIM, "IPAddress"]) await cluster.vanish(kind, lost);
      await cluster.delete(CLAIM, gone);
      await rig.sweep();
    };
    const off = await open(false, ledger);
    await use(off, 1);
    const on = await open(true, ledger);
    await on.sweep();
    expect([await on.allocations(), await on.allocations(OWN)]).toEqual([
      [],
      ["kept1 192.168.0.1", "lost1 192.168.0.2 quarantined"],
    ]);
    await on.cli("reserve", "192.168.0.5", "--reason", "for every pool");
    await on.cli("reserve", "192.168.0.6", "--reason", "for this pool", "--space", OWN);
    await use(on, 2);
    off.restart();
    await bindAll(cluster, off, ["last"], RED);
    expect(await bindings(cluster)).toEqual({ kept1: "192.168.0.1", kept2: "192.168.0.7", last: "192.168.0.10" });
    expect([await off.findings(), await off.furtherWrites()]).toEqual([["Quarantined lost1", "Quarantined lost2"], []]);
  });
});

it.each([true, false])(
  "issues nothing twice while a process with the other setting, %s, still runs",
  async (setting) => {
    const ledger = { path: scratch() };
    await cluster.create(pool("red", 20));
    const [old, current] = [await open(setting, ledger), await open(!setting, ledger)];
    await bindAll(cluster, old, ["first"], RED);
    await cluster.create(claim("second", {}, RED));
    // The old process has chosen an address when the new one switches the pool, and gives that address to another claim.
    const issuing = old.stallAt(({ writes }) => writes?.some(({ body }) => body.includes("192.168.0.2")));
    const second = old.reconcile(CLAIM, "second");
    await issuing.reached;
    await bindAll(cluster, current, ["third"], RED);
    issuing.resume();
    await second;
    await bindAll(cluster, old, ["fourth"], RED);
    await current.sweep();
    expect(Object.values(await bindings(cluster)).sort()).toEqual([1, 2, 3, 4].map((i) => `192.168.0.${i}`));
    expect(await current.findings()).toEqual([]);
  },
);

it("obeys a freeze of the cluster's space, and goes along when the cluster moves", async () => {
  const ledger = { path: scratch() };
  await cluster.create(pool("red", 20));
  const rig = await open(true, ledger);
  await bindAll(cluster, rig, ["first"], RED);
  await cluster.create(claim("second", {}, RED));
  const stall = rig.stallAt(({ method }) => method === "COMMIT");
  const second = rig.reconcile(CLAIM, "second");
  await stall.reached;
  await rig.cli("freeze");
  stall.resume();
  expect(await second).toMatchObject({ reason: "SpaceFrozen" });
  await rig.cli("unfreeze");
  const moved = await open(true, ledger, { space: "b" });
  expect(await moved.cli("cluster", "move", "a", "--to", "b", "--yes")).toMatchObject({ code: 0 });
  await moved.sweep();
  expect([await moved.allocations(OWN.replace("a", "b")), await moved.findings()]).toEqual([
    ["first 192.168.0.1", "second 192.168.0.2"],
    [],
  ]);
});

it("keeps clear of a neighbour's addresses that have yet to follow, and refuses clusters that differ", async () => {
  const ledger = { path: scratch() };
  const fleet = (...settings) =>
    openRig(
      [cluster, other].map((each, i) => ({
        cluster: each,
        space: "a",
        functions: { "claim-binding": { independentPools: settings[i] } },
      })),
      ledger,
    );
  for (const each of [cluster, other]) await each.create(pool("red", 20));
  const on = await fleet(true, true);
  await on.sweep();
  await bindAll(other, on, ["theirs"], RED, "b");
  await bindAll(cluster, await fleet(false, false), ["ours"], RED);
  expect([await bindings(other), await bindings(cluster)]).toEqual([
    { theirs: "192.168.0.1" },
    { ours: "192.168.0.2" },
  ]);
  await expect(fleet(true, false)).rejects.toThrow("independentPools: must be as for cluster a");
});

it("refuses to reserve an independent pool's address, and takes reservations along to another space", async () => {
  await cluster.create(pool("red", 20));
  const rig = await open(true, undefined, { allowedSpaces: ["other"] });
  await bindAll(cluster, rig, ["first"], RED);
  expect(await rig.cli("reserve", "192.168.0.1", "--reason", "r")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(OWN),
  });
  await rig.cli("reserve", "192.168.0.2", "--reason", "printer");
  await cluster.patch(RED.kind, "red", { metadata: { annotations: { "ipledger.io/space": "other" } } });
  await bindAll(cluster, rig, ["second"], RED);
  expect(await bindings(cluster)).toEqual({ first: "192.168.0.1", second: "192.168.0.3" });
});

it("issues nothing twice while two clusters of a space disagree, says so, and switches once they agree", async () => {
  const ledger = { path: scratch() };
  const serve = (each, name, independentPools) =>
    openRig([{ cluster: each, name, space: "a", functions: { "claim-binding": { independentPools } } }], ledger);
  for (const each of [cluster, other]) await each.create(pool("red", 200));
  const rigs = [await serve(cluster, "a", true), await serve(other, "b", false)];
  for (const rig of rigs) await rig.sweep();
  const running = rigs.map((rig) => rig.run());
  await Promise.all(
    [cluster, other].map((each) => each.createAtOnce(numbered(60).map((name) => claim(name, {}, RED)))),
  );
  const addresses = async () => (await Promise.all([cluster, other].map(bindings))).flatMap(Object.values);
  await expect.poll(addresses).toHaveLength(120);
  const before = await addresses();
  expect(new Set(before).size).toBe(120);
  for (const { stop } of running) await stop();
  for (const { configFile } of rigs)
    expect(await inProcess(["check", "-c", configFile])).toMatchObject({
      stdout: expect.stringContaining("IndependentPoolsDiffer"),
    });

  for (const rig of [await serve(other, "b", true), rigs[0]]) await rig.sweep();
  expect([await addresses(), await rigs[0].allocations(), await rigs[0].findings()]).toEqual([before, [], []]);
});

it("keeps every pool clear of what another has yet to bring along, and stops reading those spaces afterwards", async () => {
  const ledger = { path: scratch() };
  await cluster.create(pool("red", 20), pool("blue", 20));
  await bindAll(cluster, await open(true, ledger), ["b"], BLUE);
  const off = await open(false, ledger);
  await bindAll(cluster, off, ["r"], RED);
  expect([await bindings(cluster), (await off.ledger.space("a")).pools]).toEqual([
    { b: "192.168.0.1", r: "192.168.0.2" },
    "merging",
  ]);
  await off.sweep();
  expect([(await off.ledger.space("a")).pools, await off.findings()]).toEqual([undefined, []]);
});

it("gives a stalled claim another address when its choice has been reserved meanwhile", async () => {
  await cluster.create(pool("red", 20));
  const rig = await open(true);
  await bindAll(cluster, rig, ["first"], RED);
  await cluster.create(claim("second", {}, RED));
  const stall = rig.stallAt(({ method }) => method === "COMMIT");
  const second = rig.reconcile(CLAIM, "second");
  await stall.reached;
  expect(await rig.cli("reserve", "192.168.0.2", "--reason", "printer")).toMatchObject({ code: 0 });
  stall.resume();
  await second;
  expect(await bindings(cluster)).toEqual({ first: "192.168.0.1", second: "192.168.0.3" });
});

it("ends a cool-down in one pool's space, and leaves the same address to its owner in another's", async () => {
  await cluster.create(...["red", "blue"].map((name) => pool(name, 20, { "ipledger.io/cool-down": "1h" })));
  const rig = await open(true);
  for (const from of [RED, BLUE]) {
    await bindAll(cluster, rig, [from.name], from);
    await cluster.delete(CLAIM, from.name);
    await rig.reconcile(CLAIM, from.name);
  }
  expect(await rig.cli("release", "192.168.0.1", "--space", OWN, "--reason", "r", "--yes")).toMatchObject({ code: 0 });
  for (const from of [RED, BLUE]) await bindAll(cluster, rig, [`not-${from.name}`, from.name], from);
  expect(await bindings(cluster)).toEqual({
    "not-red": "192.168.0.1",
    red: "192.168.0.2",
    "not-blue": "192.168.0.2",
    blue: "192.168.0.1",
  });
});

it("is not switched by a command whose config says otherwise", async () => {
  const ledger = { path: scratch() };
  await cluster.create(pool("red", 20));
  const rig = await open(true, ledger);
  await bindAll(cluster, rig, ["first"], RED);
  expect(await (await open(false, ledger)).cli("import")).toMatchObject({ code: 0 });
  expect([(await rig.ledger.space("a")).pools, await rig.allocations()]).toEqual(["independent", []]);
});

it("brings along the reservations and cool-downs of a pool that is gone", async () => {
  const ledger = { path: scratch() };
  await cluster.create(pool("red", 20, { "ipledger.io/cool-down": "1h" }), pool("blue", 20));
  const on = await open(true, ledger);
  await bindAll(cluster, on, ["gone"], RED);
  await on.cli("reserve", "192.168.0.2", "--reason", "printer", "--space", OWN);
  await cluster.delete(CLAIM, "gone");
  await on.reconcile(CLAIM, "gone");
  await cluster.vanish(RED.kind, "red");
  const off = await open(false, ledger);
  await off.sweep();
  await bindAll(cluster, off, ["new"], BLUE);
  expect([await bindings(cluster), (await off.ledger.space("a")).pools]).toEqual([{ new: "192.168.0.3" }, undefined]);
});

it("has a replaced machine's address free as soon as its claim and its Node are gone", async () => {
  await cluster.create(pool("red", 20));
  const rig = await openRig([{ cluster, functions: { "claim-binding": { independentPools: true }, "in-use": {} } }]);
  await rig.sweep();
  await bindAll(cluster, rig, ["old"], RED);
  await cluster.create(node("old", "192.168.0.1"));
  await rig.reconcile("Node", "old");
  for (const kind of [CLAIM, "Node"]) {
    await cluster.delete(kind, "old");
    await rig.reconcile(kind, "old");
  }
  await bindAll(cluster, rig, ["new"], RED);
  expect(await bindings(cluster)).toEqual({ new: "192.168.0.1" });
});
