/** The addresses of Nodes, load balancers and MetalLB pools, across two API servers. */

import { expect, it } from "vitest";
import { formatRange } from "../../shared/ip/index.ts";
import { asking, bindAll, bindings, claim, inherit, ipPool, numbered, ready } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { openRig, useCluster } from "../support/fixtures.ts";
import { blocksOf, shellIn } from "../support/guides.ts";
import { addService, internal, metalLb, node } from "../support/in-use.ts";
import { ipledger } from "../support/processes.ts";
import { describeBothWays } from "../support/ways.ts";

const CLAIM = "IPAddressClaim";
const management = useCluster("cluster-api", "ippool");
const workload = useCluster("metallb");

async function open() {
  const rig = await openRig([
    { cluster: management, space: "a", functions: { "claim-binding": {}, "in-use": {} } },
    { cluster: workload, space: "a", functions: { "in-use": {} } },
  ]);
  const withheld = async () => (await rig.excluded("withheld")).ranges.map(formatRange);
  return Object.assign(rig, { withheld, cli: (...args) => inProcess([...args, "-c", rig.configFile]) });
}

it("issues none of one cluster's Nodes, Services and MetalLB pools to the other's claims, until they go", async () => {
  await management.create(ipPool("10.0.0.0/28"), ...numbered(4).map((name) => claim(name)));
  const external = [
    { type: "ExternalIP", address: "10.0.0.2" },
    { type: "Hostname", address: "10.0.0.9" },
  ];
  await workload.create(node("n", "10.0.0.1"), { ...node("m"), status: { addresses: external } });
  await workload.create(metalLb("lb", "10.0.0.4/31", "10.0.0.6 - 10.0.0.7", "fd00::/120"));
  await addService(workload, "web", [{ hostname: "example.com" }, { ip: "10.0.0.3" }], {
    externalIPs: ["10.0.0.8"],
    loadBalancerIP: "10.0.0.9",
  });
  const objects = () => Promise.all(["Node", "Service", "IPAddressPool"].map((kind) => workload.list(kind)));
  const before = await objects();
  const rig = await open();
  rig.run();
  await expect
    .poll(async () => Object.values(await bindings(management)).sort())
    .toEqual(["10.0.0.10", "10.0.0.11", "10.0.0.8", "10.0.0.9"]);
  expect([await objects(), await rig.findings()]).toEqual([before, []]);
  expect(JSON.parse((await rig.cli("pools", "-o", "json")).stdout)).toMatchObject([{ used: 4, withheld: 7, free: 3 }]);

  await management.create(...[1, 3, 6].map((n) => claim(`wants-${n}`, asking(`10.0.0.${n}`))));
  for (const [n, user] of [
    [1, "Node n"],
    [3, "Service default/web"],
    [6, "IPAddressPool default/lb"],
  ])
    await expect.poll(async () => (await ready(management, `wants-${n}`))?.message).toContain(`${user} in cluster b`);
  await workload.patch("Node", "n", { status: internal("10.0.0.14") }, "status");
  await workload.delete("Service", "web");
  await workload.patch("IPAddressPool", "lb", { spec: { addresses: ["10.0.0.4/31"] } });
  await expect
    .poll(() => bindings(management))
    .toMatchObject({ "wants-1": "10.0.0.1", "wants-3": "10.0.0.3", "wants-6": "10.0.0.6" });
  expect((await rig.cli("whois", "10.0.0.1")).stdout).toMatch(/wants-1 +held.*\n.* b +Node\/n +ended/);
});

it("sees no conflict in a Node that shows its own claim's address, and withholds it while the Node outlives the claim", async () => {
  await management.create(ipPool("10.0.0.0/24"), claim("machine"));
  const rig = await open();
  rig.run();
  await expect.poll(() => bindings(management)).toEqual({ machine: "10.0.0.1" });
  await workload.create(node("n", "10.0.0.1"));
  await addService(workload, "vip", [{ ip: "10.0.0.1" }]);
  await expect.poll(async () => (await rig.ledger.space("a")).blocks.length).toBe(2);
  expect(await rig.cli("check")).toMatchObject({ code: 0, stdout: expect.stringContaining("agree") });
  expect(JSON.parse((await rig.cli("pools", "-o", "json")).stdout)).toMatchObject([
    { used: 1, withheld: 0, free: 253 },
  ]);

  await management.delete(CLAIM, "machine");
  await expect.poll(() => rig.allocations()).toEqual([]);
  await management.create(claim("next"));
  await expect.poll(() => bindings(management)).toEqual({ next: "10.0.0.2" });
});

it("reports MetalLB pools that overlap or cover another's address, and one address on Services of two clusters", async () => {
  await management.create(ipPool("10.0.0.0/24"), node("covered", "10.0.2.1"));
  await inherit(management, "held", "10.0.0.7");
  await workload.create(
    metalLb("one", "10.0.1.0/28"),
    metalLb("two", "10.0.1.15-10.0.1.20"),
    metalLb("apart", "10.0.1.21/32"),
  );
  await workload.create(
    metalLb("on-a-node", "10.0.2.0/30"),
    metalLb("on-a-claim", "10.0.0.7/32"),
    metalLb("bad", "x", "10.0.4.1/32"),
  );
  for (const name of ["tcp", "udp"]) await addService(workload, name, [{ ip: "10.0.1.21" }]);
  await addService(workload, "here", [{ ip: "10.0.3.1" }]);
  await addService(management, "there", [{ ip: "10.0.3.1" }]);
  const rig = await open();
  for (const _ of [0, 1]) await rig.sweep();
  expect(await rig.findings()).toEqual([
    ...["held", "here", "on-a-node", "one", "there", "two"].map((name) => `InUseElsewhere ${name}`),
    "InvalidObject bad",
  ]);
  expect(await rig.withheld()).toContain("10.0.4.1");
  expect(await rig.cli("check")).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(
      /default\/one +InUseElsewhere +10.0.1.0\/28 is also used by IPAddressPool default\/two in cluster b/,
    ),
  });
  expect(await rig.furtherWrites()).toEqual([]);
});

it("issues nothing before a cluster has been read, and frees nothing while it cannot be", async () => {
  await management.create(ipPool("10.0.0.0/24"));
  await workload.create(node("n", "10.0.0.1"));
  const rig = await open();
  const cutOff = (request, send) => (request.cluster === "b" ? { status: 403, body: "{}" } : send());
  rig.intercept = cutOff;
  await rig.sweep();
  await bindAll(management, rig, ["first"]);
  expect((await ready(management, "first")).message).toContain("b/in-use");

  rig.intercept = (_, send) => send();
  for (const _ of [0, 1]) await rig.sweep();
  rig.intercept = cutOff;
  await workload.delete("Node", "n");
  await rig.sweep();
  await bindAll(management, rig, ["second"]);
  expect(await bindings(management)).toEqual({ first: "10.0.0.2", second: "10.0.0.3" });
});

it("sends nothing for a Node's heartbeat", async () => {
  await workload.create(node("n", "10.0.0.1"));
  const rig = await open();
  rig.run();
  await expect.poll(rig.withheld).toEqual(["10.0.0.1"]);
  await workload.create(node("marker-1", "10.0.0.3"));
  await expect.poll(rig.withheld).toContain("10.0.0.3");
  const reconciles = () => rig.logs.filter(({ object }) => object === "Node/n").length;
  const before = reconciles();
  for (const second of [1, 2, 3]) {
    const conditions = [{ type: "Ready", status: "True", lastHeartbeatTime: `2026-01-01T00:00:0${second}Z` }];
    await workload.patch("Node", "n", { status: { conditions } }, "status");
  }
  // A watch is in order, so the heartbeats have been seen once the next Node has.
  await workload.create(node("marker-2", "10.0.0.5"));
  await expect.poll(rig.withheld).toContain("10.0.0.5");
  expect(reconciles()).toBe(before);
  await workload.patch("Node", "n", { status: internal("10.0.0.7") }, "status");
  await expect.poll(reconciles).toBeGreaterThan(before);
});

it("shows what it withholds as its page says", async () => {
  await management.create(ipPool("10.0.0.0/24"));
  await workload.create(node("n", "10.0.0.2"));
  const { configFile } = await open();
  const printed = await shellIn(management, configFile)(blocksOf("in-use.md", "See what is withheld").join(""));
  expect(printed).toMatch(/10\.0\.0\.2 +b +Node\/n +withheld[\s\S]*agree/);
});

describeBothWays((start) => {
  it("keeps a claim off a Node's address, and passes verify", async () => {
    await management.create(ipPool("10.0.0.0/24"), node("n", "10.0.0.1"), claim("first"));
    const { configFile } = await start(management, { "claim-binding": {} });
    await expect.poll(() => bindings(management)).toEqual({ first: "10.0.0.2" });
    await management.create(claim("second", asking("10.0.0.1")));
    await management.patch("Node", "n", { status: node("n", "10.0.0.9").status }, "status");
    await expect.poll(() => bindings(management)).toHaveProperty("second", "10.0.0.1");
    const verified = await ipledger(["verify", "-c", configFile, "--kubeconfig", management.plane.kubeconfig]);
    expect(verified).toMatchObject({ code: 0, stdout: expect.stringMatching(/in-use +passed/) });
  });
});
