/** Addresses that come back after a rebuild, and what an audit can find out afterwards. */

import { writeFileSync } from "node:fs";
import { hostname } from "node:os";
import { join } from "node:path";
import { expect, it } from "vitest";
import { bindAll, bindings, claim, inCluster, ipPool, OPENSHIFT, ready } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { openRig, useCluster } from "../support/fixtures.ts";
import { blocksOf, shellIn } from "../support/guides.ts";
import { node } from "../support/in-use.ts";
import { machine, machineAddresses } from "../support/machines.ts";
import { ipledger, writeConfig } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { describeEachStore } from "../support/stores.ts";

const CLAIM = "IPAddressClaim";
const cluster = useCluster("cluster-api", "ippool", "in-cluster", "machines");
const COOLING = { annotations: { "ipledger.io/cool-down": "1h" } };
const YES = ["--reason", "r", "--yes"];

async function open(functions = { "claim-binding": {} }, ledger = undefined) {
  const rig = await openRig([{ cluster, functions }], ledger);
  const cli = (...args) => inProcess([...args, "-c", rig.configFile], { by: "ops" });
  const bind = (...names) => bindAll(cluster, rig, names);
  const remove = async (name, kind = CLAIM) => {
    await cluster.delete(kind, name);
    await rig.reconcile(kind, name);
  };
  const json = async (...args) => JSON.parse((await cli(...args, "-o", "json")).stdout);
  return Object.assign(rig, { cli, bind, remove, json });
}

it("gives a claim its old address during the cool-down, even from a full pool, and no other claim", async () => {
  await cluster.create(ipPool("10.0.0.0/30", {}, COOLING));
  const rig = await open();
  rig.run();
  for (const name of ["first", "db"]) {
    await cluster.create(claim(name));
    await expect.poll(() => bindings(cluster)).toHaveProperty(name);
  }
  await cluster.create(claim("waiter"));
  for (const _ of [0, 1]) {
    await cluster.delete(CLAIM, "db");
    await expect.poll(() => cluster.get(CLAIM, "db")).toBeUndefined();
    await cluster.create(claim("db"));
    await expect.poll(() => bindings(cluster)).toEqual({ first: "10.0.0.1", db: "10.0.0.2" });
  }
  expect(await rig.findings()).toEqual([]);
});

it("gives any address after the cool-down, or if the old one is no longer on offer", async () => {
  await cluster.create(ipPool("10.0.0.0/24", {}, COOLING));
  const rig = await open();
  await rig.bind("a", "b", "c");
  for (const name of ["a", "b"]) await rig.remove(name);
  rig.skewMs += 3_601_000;
  await rig.bind("b");
  await rig.remove("c");
  await cluster.patch("IPPool", "pool", { spec: { "address-cidr": "10.0.0.0/30" } });
  await rig.bind("c");
  expect(await bindings(cluster)).toEqual({ b: "10.0.0.1", c: "10.0.0.2" });
});

it("shows a cool-down and its end, and ends one for good", async () => {
  await cluster.create(ipPool("10.0.0.0/24", {}, COOLING));
  const rig = await open();
  await rig.bind("old");
  await rig.remove("old");
  const { tenures, coolDowns } = await rig.json("whois", "10.0.0.1");
  expect(coolDowns).toEqual([{ space: "a", range: "10.0.0.1", until: expect.any(String) }]);
  expect(Math.round((Date.parse(coolDowns[0].until) - Date.parse(tenures[0].until)) / 1000)).toBe(3600);
  expect((await rig.cli("whois", "old")).stdout).toContain("10.0.0.1 is cooling down in space a until 20");

  expect((await rig.cli("release", "10.0.0.1", "--reason", "r", "--dry-run")).stdout).toContain(
    "Would end the cool-down",
  );
  expect(await rig.cli("release", "10.0.0.1", "--reason", "r")).toMatchObject({ code: 2 });
  expect((await rig.cli("release", "10.0.0.0/24", ...YES)).stdout).toBe(
    "Ended the cool-down of 10.0.0.1 in space a.\n",
  );
  await rig.bind("new");
  await rig.remove("new");
  await rig.bind("old", "new");
  expect(await bindings(cluster)).toEqual({ new: "10.0.0.1", old: "10.0.0.2" });
});

it.each([
  ["value", { "ipledger.io/cool-down": "1 hour" }, "1 hour"],
  ["name", { "ipledger.io/cool-down": null, "ipledger.io/cooldown": "1h" }, "did you mean"],
])(
  "keeps a deleted claim's address while the %s of its pool's cool-down is mistyped",
  async (_, annotations, cause) => {
    await cluster.create(ipPool("10.0.0.0/24", {}, COOLING));
    const rig = await open();
    await rig.bind("db");
    await cluster.patch("IPPool", "pool", { metadata: { annotations } });
    await rig.remove("db");
    expect(await ready(cluster, "db")).toMatchObject({
      reason: "ReleasePending",
      message: expect.stringContaining(cause),
    });
    await cluster.patch("IPPool", "pool", {
      metadata: { annotations: { ...COOLING.annotations, "ipledger.io/cooldown": null } },
    });
    await rig.reconcile(CLAIM, "db");
    await rig.bind("stranger", "db");
    expect(await bindings(cluster)).toEqual({ db: "10.0.0.1", stranger: "10.0.0.2" });
  },
);

it("keeps a pool's grace period whatever else is wrong with the pool", async () => {
  const spec = { addresses: ["10.1.0.0/24"], prefix: 24, addressReuseGracePeriodSeconds: 3600 };
  await cluster.create({ kind: "InClusterIPPool", metadata: { name: "pool" }, spec });
  const rig = await open();
  await bindAll(cluster, rig, ["db"], inCluster());
  await cluster.patch("InClusterIPPool", "pool", { spec: { gateway: "10.1.0" } });
  await rig.remove("db");
  expect(await rig.allocations()).toEqual(["db 10.1.0.1"]);
});

it("lets a Node's own address cool down for ten minutes after the Node goes, but not a claim's", async () => {
  const nodes = { returns: "10.0.0.1", released: "10.0.0.2", gone: "10.0.0.3" };
  await cluster.create(ipPool("10.0.0.0/24"), ...Object.entries(nodes).map((each) => node(...each)));
  const rig = await open({ "claim-binding": {}, "in-use": {} });
  await rig.sweep();
  await rig.bind("vm");
  await cluster.create(node("vm", "10.0.0.4"));
  await rig.sweep();
  await rig.remove("vm");
  for (const name of [...Object.keys(nodes), "vm"]) await rig.remove(name, "Node");
  await rig.bind("a", "b");
  await cluster.create(node("returns", "10.0.0.1"));
  await rig.sweep();
  expect((await rig.cli("release", "10.0.0.2", ...YES)).stdout).toContain("Ended the cool-down");
  rig.skewMs += 9 * 60_000;
  await rig.bind("c", "d");
  rig.skewMs += 60_000;
  await rig.bind("e");
  expect(await bindings(cluster)).toEqual({
    a: "10.0.0.4",
    b: "10.0.0.5",
    c: "10.0.0.2",
    d: "10.0.0.6",
    e: "10.0.0.3",
  });
});

it("knows an address that ended while its cluster was detached by a field, and not by its note", async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  const rig = await open();
  await rig.bind("ended", "lost");
  const vanish = (name) => Promise.all([CLAIM, "IPAddress"].map((kind) => cluster.vanish(kind, name)));
  await vanish("lost");
  await rig.sweep();
  await cluster.delete("ConfigMap", "kube-system/ipledger");
  await vanish("ended");
  await rig.cli("import", "--yes");
  const quarantines = await rig.ledger.allocationsIn("a");
  for (const [i, { owner, allocation }] of quarantines.entries()) {
    const { note } = quarantines[1 - i].allocation;
    await (await rig.ledger.owner(owner, "claim-binding")).change("a", (draft) => draft.amend(allocation, { note }));
  }
  await rig.cli("import", "--release-ended", "--yes");
  expect(await rig.allocations()).toEqual(["lost 10.0.0.2 quarantined"]);
});

describeEachStore("an address that is reserved for an object", (newLedger) => {
  it("goes to that object each time, and to no other", async () => {
    await cluster.create(ipPool("10.0.0.0/24"));
    const rig = await open(undefined, newLedger());
    expect(await rig.cli("reserve", "10.0.0.2", "--for", "claim/default/db")).toMatchObject({ code: 0 });
    await rig.sweep();
    await rig.bind("a", "b");
    expect(await rig.json("pools")).toMatchObject([{ used: 2, reserved: 1, withheld: 0, free: 251 }]);
    for (const other of ["c", "d"]) {
      await rig.bind("db");
      expect([(await bindings(cluster)).db, await rig.findings()]).toEqual(["10.0.0.2", []]);
      await rig.remove("db");
      await rig.sweep();
      await rig.bind(other);
    }
    expect(await rig.furtherWrites()).toEqual([]);
    expect(await rig.cli("release", "10.0.0.2", ...YES)).toMatchObject({ code: 0 });
    await rig.bind("e");
    expect(await bindings(cluster)).toEqual({
      a: "10.0.0.1",
      b: "10.0.0.3",
      c: "10.0.0.4",
      d: "10.0.0.5",
      e: "10.0.0.2",
    });
  });
});

it("reserves an address that is held, by the object or by another, and renumbers neither", async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  const rig = await open();
  await rig.bind("db", "tenant", "moves");
  const keep = (address, name) => rig.cli("reserve", address, "--for", `IPAddressClaim/default/${name}`);
  expect(await keep("10.0.0.1", "db")).toMatchObject({ code: 0, stderr: "" });
  expect((await keep("10.0.0.2", "heir")).stderr).toContain("default/tenant in cluster a has 10.0.0.2 now");
  expect((await keep("10.0.0.9", "moves")).stderr).toContain("keeps 10.0.0.3");
  await rig.bind("heir");
  await rig.sweep();
  expect(await bindings(cluster)).toEqual({ db: "10.0.0.1", tenant: "10.0.0.2", moves: "10.0.0.3" });
  expect((await ready(cluster, "heir")).message).toContain("default/tenant");
  expect(await rig.json("pools")).toMatchObject([{ used: 3, reserved: 1, withheld: 0, free: 250 }]);

  for (const name of ["db", "tenant", "moves"]) await rig.remove(name);
  await rig.bind("other", "db", "moves");
  await rig.sweep();
  expect(await bindings(cluster)).toEqual({ db: "10.0.0.1", heir: "10.0.0.2", other: "10.0.0.3", moves: "10.0.0.9" });
  expect(await rig.cli("check")).toMatchObject({ code: 0 });
});

it(
  "keeps the reservation through a quarantine, an export, a rename and a move",
  { tags: ["slow"] },
  async () => {
    await cluster.create(ipPool("10.0.0.0/24"));
    const rig = await open();
    await rig.cli("reserve", "10.0.0.7", "--for", "claim/default/db");
    await rig.bind("db");
    for (const kind of [CLAIM, "IPAddress"]) await cluster.vanish(kind, "db");
    await rig.sweep();
    expect((await rig.cli("release", "10.0.0.7", ...YES)).code).toBe(0);
    expect(await rig.allocations()).toEqual(["db 10.0.0.7 reserved"]);

    const [path, file] = [scratch(), join(scratch(), "export.json")];
    writeFileSync(file, (await rig.cli("export")).stdout);
    const config = (entry) =>
      writeConfig({
        ledger: { path },
        clusters: [{ kubeconfig: cluster.kubeconfig, space: "a", functions: { "claim-binding": {} }, ...entry }],
      });
    for (const [entry, ...args] of [
      [{ name: "a" }, "import", file],
      [{ name: "a" }, "import"],
      [{ name: "z" }, "cluster", "rename", "a", "z", "--yes"],
      [{ name: "z", space: "dc" }, "cluster", "move", "z", "--to", "dc", "--yes"],
    ]) {
      const result = await inProcess([...args, "-c", config(entry)]);
      expect(result.code, result.stderr).toBe(0);
    }
    const moved = await openRig([{ cluster, name: "z", space: "dc", functions: { "claim-binding": {} } }], { path });
    await bindAll(cluster, moved, ["db"], undefined, "z");
    expect([await bindings(cluster), await moved.findings()]).toEqual([{ db: "10.0.0.7" }, []]);
  },
  120_000,
);

it("serves a Machine and an independent pool too, and lets an object wait whose pool lacks the address", async () => {
  await cluster.create({
    kind: "InClusterIPPool",
    metadata: { name: "pool" },
    spec: { addresses: ["10.1.0.0/24"], prefix: 24 },
  });
  const rig = await open({
    "claim-binding": { independentPools: true },
    "machine-ip": { networks: ["10.2.0.0/24,10.2.0.1"] },
  });
  for (const [address, object] of Object.entries({
    "10.2.0.9": "machine/default/m",
    "10.1.0.1": "claim/default/db",
    "10.9.0.1": "claim/default/lost",
  }))
    expect((await rig.cli("reserve", address, "--for", object)).code).toBe(0);
  await rig.sweep();
  await cluster.create(machine("m"));
  await rig.sweep();
  await bindAll(cluster, rig, ["other", "db", "lost"], inCluster());
  expect([await machineAddresses(cluster), await bindings(cluster)]).toEqual([
    { m: "10.2.0.9/24" },
    { other: "10.1.0.2", db: "10.1.0.1" },
  ]);
  expect((await ready(cluster, "lost")).message).toContain("10.9.0.1 in space a is reserved for it");
});

it("refuses what it could not keep", async () => {
  const rig = await open();
  await rig.cli("reserve", "10.0.0.7", "--for", "claim/default/db");
  await rig.cli("reserve", "10.0.0.16/28", "--reason", "DHCP");
  const before = await rig.allocations();
  for (const [args, code, message] of [
    ["10.0.0.8 --for claim/default/db", 1, "10.0.0.7 in space a is reserved for IPAddressClaim default/db"],
    ["10.0.0.7 --for claim/default/rival", 1, "is reserved already (for IPAddressClaim default/db"],
    ["10.0.0.7 --reason printer", 1, "10.0.0.7 is reserved for IPAddressClaim default/db"],
    ["10.0.0.17 --for claim/default/x", 1, "is reserved already (DHCP)"],
    ["10.0.0.0/30 --for claim/default/x", 2, "takes one address"],
    ["10.0.0.8 --for x", 2, "is not claim/NAMESPACE/NAME"],
    ["10.0.0.8 --for machine/default/x", 2, "machine needs machine-ip"],
  ])
    expect(await rig.cli("reserve", ...args.split(" ")), args).toMatchObject({
      code,
      stderr: expect.stringContaining(message),
    });
  expect((await rig.cli("reserve", "10.0.0.7", "--for", "claim/default/db")).stdout).toContain("Skipped 1");
  expect(await rig.allocations()).toEqual(before);
});

describeEachStore("an audit", (newLedger) => {
  it("finds addresses by name and by range, with their Cluster and machine, and who ran each command", async () => {
    const owner = { apiVersion: "infrastructure.cluster.x-k8s.io/v1beta1", kind: "VSphereVM", name: "vm-1", uid: "1" };
    const metadata = { labels: { "cluster.x-k8s.io/cluster-name": "shop" }, ownerReferences: [owner] };
    await cluster.create(
      ipPool("10.0.0.0/24"),
      { kind: "Cluster", metadata: { name: "shop" }, spec: { paused: false } },
      claim("db", metadata),
    );
    const rig = await open(undefined, newLedger());
    await rig.reconcile(CLAIM, "db");
    await rig.bind("web");
    await rig.remove("db");
    for (const args of [
      ["reserve", "10.0.0.128/25", "--reason", "it's DHCP"],
      ["reserve", "10.0.9.9", "--reason", "r", "--dry-run"],
      ["freeze", "--reason", "r"],
      ["check"],
    ])
      await rig.cli(...args);
    await ipledger(["release", "10.0.0.128/25", ...YES, "-c", rig.configFile], {
      env: { USER: "root", IPLEDGER_OPERATOR: "" },
    });
    await ipledger(["unfreeze", "-c", rig.configFile], { env: { IPLEDGER_OPERATOR: "pipeline" } });

    const found = async (...args) => (await rig.json("whois", ...args)).tenures;
    const db = { range: "10.0.0.1", name: "db", state: "ended", usedBy: { cluster: "shop", machine: "vm-1" } };
    for (const name of ["db", "default/db", "claim/default/db", "IPAddressClaim/db", "vm-1", "cluster/shop"])
      expect(await found(name), name).toMatchObject([db]);
    expect([await found("other/db"), (await rig.cli("whois", "10.0.0.x")).code]).toEqual([[], 2]);
    const reservation = { range: "10.0.0.128/25", by: "ops", endedBy: `root@${hostname()}` };
    for (const range of ["10.0.0.0/24", "10.0.0.0/8", "10.0.0.1-10.0.0.130"])
      expect(await found("--range", range), range).toMatchObject([db, { name: "web", state: "held" }, reservation]);
    expect(await found("--range", "10.0.0.3-10.0.0.127")).toEqual([]);
    expect((await rig.cli("whois", "10.0.0.1")).stdout).toContain("machine vm-1 of Cluster shop");
    expect((await rig.cli("export", "-o", "csv", "--wide")).stdout).toMatch(
      /,ended,a,IPAddressClaim,default,db,.*,shop,vm-1,,\n/,
    );

    expect((await rig.json("history")).map(({ by, command }) => `${by}: ${command.replace(/ -c .*/, "")}`)).toEqual([
      `ops: reserve 10.0.0.128/25 --reason 'it'\\''s DHCP'`,
      "ops: freeze --reason r",
      `root@${hostname()}: release 10.0.0.128/25 --reason r --yes`,
      "pipeline: unfreeze",
    ]);
  });
});

it("keeps an address, and finds out who did, as the docs say", async () => {
  await cluster.create(ipPool("10.0.0.0/24", {}, { name: "vsphere" }));
  const rig = await open();
  await rig.sweep();
  const follow = (heading) => shellIn(cluster, rig.configFile)(blocksOf("addresses.md", heading).join(""));
  const pool = { ...OPENSHIFT, name: "vsphere" };
  await follow("Keep an address through a rebuild");
  await bindAll(cluster, rig, ["db-0", "web"], pool);
  await rig.remove("web");
  await bindAll(cluster, rig, ["other", "web"], pool);
  expect(await bindings(cluster)).toEqual({ "db-0": "10.0.0.7", web: "10.0.0.1", other: "10.0.0.2" });
  expect(await follow("Find out who has an address")).toMatch(/IPAddressClaim\/default\/db-0 +held/);
  expect(await follow("Find out who changed the ledger")).toContain("reserve 10.0.0.7 --for claim/default/db-0");
});
