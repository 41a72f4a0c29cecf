import { expect, it } from "vitest";
import { Forwarder } from "../../forwarder/forwarder.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { watchesOf } from "../../shared/controller/index.ts";
import { logTo } from "../../shared/controller/log.ts";
import { connect } from "../../shared/host/assemble.ts";
import { Ec2Fault } from "../../testkit/stand-ins/vpc.ts";
import { external, useClouds } from "../support/clouds.ts";
import { openRig, stopAfterTest, useCluster } from "../support/fixtures.ts";
import { ipledger } from "../support/processes.ts";
import { isWrite } from "../support/rig.ts";
import { describeBothWays } from "../support/ways.ts";

const clouds = useClouds();
const cluster = useCluster();
const functions = (more) => ({ "node-pod-cidr": { gceEndpoint: clouds.gce.url, ...more } });
const open = (more) => openRig([{ cluster, functions: functions(more) }]);
const node = (name, providerID = `gce://p/z/${name}`, spec = {}, metadata = {}) => ({
  kind: "Node",
  metadata: { name, ...metadata },
  spec: { providerID, ...spec },
});
const podCidrs = async () =>
  Object.fromEntries(
    (await cluster.list("Node")).flatMap(({ metadata, spec }) =>
      spec.podCIDRs ? [[metadata.name, spec.podCIDRs.join()]] : [],
    ),
  );
const onGce = (name, ...interfaces) =>
  clouds.gce.instances.set(`p/z/${name}`, typeof interfaces[0] === "number" ? interfaces[0] : interfaces);
const onAws = (name, ...ipv6Prefixes) =>
  Object.assign(clouds.ec2.vpc.launch(name, "subnet", "10.0.0.9"), { ipv6Prefixes });

describeBothWays((start) => {
  it("picks up a late providerID and a late range unaided, on both clouds", async () => {
    onGce("g", external("2001:db8:1::"));
    const late = onAws("a");
    await cluster.create(node("g", ""), node("a", "aws:///eu-central-1a/i-a"));
    await start(cluster, functions());
    await expect.poll(() => cluster.events("a")).toEqual(["NoIPv6Range: its VM has no IPv6 range"]);
    late.ipv6Prefixes = ["2001:db8:2::/80"];
    await cluster.patch("Node", "g", { spec: { providerID: "gce://p/z/g" } });
    await expect.poll(podCidrs).toEqual({ g: "2001:db8:1::/96", a: "2001:db8:2::/80" });
    expect(clouds.gce.requests.filter(({ authorization }) => authorization)).toEqual([]);
  });
});

const internal = { name: "nic0", ipv6Address: "fd20::", internalIpv6PrefixLength: 96 };
it.each([
  ["an internal range", [internal], {}, "fd20::/96"],
  ["an external range before an internal one", [internal, external("2001:db8::", "nic1")], {}, "2001:db8::/96"],
  ["the primary interface of two", [external("2001:db8:1::", "nic1"), external("2001:db8::")], {}, "2001:db8::/96"],
  [
    "the configured interface of two",
    [external("2001:db8:1::", "nic1"), external("2001:db8::")],
    { gceInterface: "nic1" },
    "2001:db8:1::/96",
  ],
  ["the masked, canonical form", [external("2600:1900:4010:08B2:0:0:0:5")], {}, "2600:1900:4010:8b2::/96"],
])("takes %s", async (_, interfaces, config, expected) => {
  onGce("n", ...interfaces);
  await cluster.create(node("n"));
  await (await open(config)).reconcile("Node", "n");
  expect(await podCidrs()).toEqual({ n: expected });
});

it("writes nothing for a Node with a fault, reports it there, and serves the rest", async () => {
  const faults = {
    "no-nics": [[], "NoIPv6Range"],
    ambiguous: [
      [external("2001:db8:1::", "nic1"), external("2001:db8:2::", "nic2")],
      "2001:db8:1::/96 on nic1, 2001:db8:2::/96 on nic2",
    ],
    "no-length": [[{ name: "nic0", ipv6AccessConfigs: [{ externalIpv6: "2001:db8::" }] }], "prefix length"],
    "zero-length": [[external("2001:db8::", "nic0", 0)], "length 1 to 128"],
    "not-v6": [[external("10.0.0.0", "nic0", 24)], "not an IPv6 range"],
    e403: [[403], "CloudDenied: GCE: Required 'compute.instances.get'"],
    e404: [[404], "InstanceNotFound"],
    e429: [[429], "CloudUnavailable: GCE: Rate Limit"],
    e500: [[500], "CloudUnavailable: GCE: Internal"],
  };
  for (const [name, [interfaces]] of Object.entries(faults)) onGce(name, ...interfaces);
  onGce("fine", external("2001:db8:f::"));
  clouds.gce.instances.set("example.com:p/z/scoped", [external("2001:db8:e::")]);
  await cluster.createAtOnce([...Object.keys(faults), "fine"].map((name) => node(name)));
  await cluster.create(
    node("scoped", "gce://example.com:p/z/scoped"),
    node("short", "gce://p/n"),
    node("azure", "azure:///p/z/fine"),
  );
  await cluster.create(node("dying", "gce://p/z/fine", {}, { finalizers: ["example.com/hold"] }));
  await cluster.delete("Node", "dying");
  const rig = await open();
  await rig.sweep();
  expect(await podCidrs()).toEqual({ fine: "2001:db8:f::/96", scoped: "2001:db8:e::/96" });
  for (const [name, [, text]] of Object.entries(faults))
    expect(await cluster.events(name)).toEqual([expect.stringContaining(text)]);
  expect(await cluster.events("short")).toEqual([expect.stringContaining("is not gce://PROJECT/ZONE/INSTANCE")]);
  expect(await cluster.events("azure")).toEqual([]);
  expect(await rig.reconcile("Node", "e500")).not.toBe("nack");
});

it("reads the primary interface on AWS through pages, in the zone's or the configured region", async () => {
  clouds.ec2.pageSize = 1;
  clouds.ec2.vpc.interfaces.push({
    id: "eni-second",
    subnetId: "subnet",
    instanceId: "i-a",
    deviceIndex: 1,
    addresses: [],
    ipv6Prefixes: ["2001:db8:bad::/80"],
  });
  onAws("a", "2001:db8:a::/80");
  onAws("b", "2001:db8:b::/80");
  await cluster.create(node("a", "aws:///us-west-2-lax-1a/i-a"), node("b", "aws:///i-b"));
  const rig = await open();
  await rig.reconcile("Node", "a");
  expect(clouds.ec2.calls.at(-1).authorization).toContain("/us-west-2/ec2/");
  expect(await rig.reconcile("Node", "b")).toMatchObject({
    message: expect.stringContaining("the config must give a region"),
  });
  await (await open({ region: "eu-north-1" })).reconcile("Node", "b");
  expect(clouds.ec2.calls.at(-1).authorization).toContain("/eu-north-1/ec2/");
  expect(await podCidrs()).toEqual({ a: "2001:db8:a::/80", b: "2001:db8:b::/80" });
});

it.each([
  ["UnauthorizedOperation", 403, "CloudDenied"],
  ["InvalidInstanceID.NotFound", 400, "CloudRefused"],
  ["RequestLimitExceeded", 503, "CloudUnavailable"],
  ["InternalError", 500, "CloudUnavailable"],
])("reports EC2's %s on that Node alone", async (code, status, reason) => {
  onAws("fine", "2001:db8:a::/80");
  clouds.ec2.intercept = ({ parameters }, perform) =>
    `${parameters}`.includes("i-bad") ? Promise.reject(new Ec2Fault(code, "no", status)) : perform();
  await cluster.create(node("bad", "aws:///eu-central-1a/i-bad"), node("fine", "aws:///eu-central-1a/i-fine"));
  await (await open()).sweep();
  expect([await podCidrs(), await cluster.events("bad")]).toEqual([
    { fine: "2001:db8:a::/80" },
    [`${reason}: EC2: ${code}: no`],
  ]);
});

it.each([
  [
    "was recreated for another VM",
    () => cluster.vanish("Node", "n").then(() => cluster.create(node("n", "gce://p/z/other"))),
    "2001:db8:2::/96",
  ],
  [
    "got a pod CIDR from someone else",
    () => cluster.patch("Node", "n", { spec: { podCIDR: "10.0.0.0/24" } }),
    "10.0.0.0/24",
  ],
  ["sent a heartbeat", () => cluster.patch("Node", "n", { status: { phase: "Running" } }, "status"), "2001:db8:1::/96"],
])("does the right thing when the Node %s during the cloud call", async (_, meanwhile, expected) => {
  onGce("n", external("2001:db8:1::"));
  onGce("other", external("2001:db8:2::"));
  await cluster.create(node("n"));
  const rig = await open();
  const freeze = rig.stallAt(isWrite("PATCH", "nodes"));
  const pass = rig.reconcile("Node", "n");
  await freeze.reached;
  await meanwhile();
  freeze.resume();
  expect((await pass).outcome).not.toBe("failed");
  expect(await podCidrs()).toEqual({ n: expected });
});

it("reports drift and overlaps, compares ranges and not text, and rewrites nothing", async () => {
  onGce("evicted", external("2001:db8:9::"));
  onGce("heir", external("2001:db8:1::"));
  onGce("verbatim", external("2001:db8:2::"));
  await cluster.create(
    node("evicted", undefined, { podCIDR: "2001:db8:1::/96" }),
    node("verbatim", undefined, { podCIDR: "2001:db8:2:0:0:0:0:0/96" }),
    node("heir"),
  );
  const rig = await open();
  expect(await rig.furtherWrites()).toEqual([]);
  expect(await rig.findings()).toEqual(["PodCIDRDrift evicted", "PodCIDROverlap evicted", "PodCIDROverlap heir"]);
  expect((await cluster.events("evicted")).join()).toContain("its VM has 2001:db8:9::/96: drain and delete the Node");
  const explained = await ipledger(["explain", "node/evicted", "-c", rig.configFile]);
  expect(explained).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("Check:  PodCIDRDrift: its pod CIDR is"),
  });
});

it("publishes nothing for 1,000 heartbeats, to any function", async () => {
  const heartbeat = (i) => ({
    status: { conditions: [{ type: "Ready", status: "True", lastHeartbeatTime: new Date(i * 1000).toISOString() }] },
  });
  await cluster.create({ ...node("n", undefined, { podCIDR: "2001:db8::/96" }), ...heartbeat(0) });
  const published = [];
  const routes = FUNCTIONS.filter(({ name }) => ["node-pod-cidr", "egress-ip"].includes(name)).map((definition) => ({
    function: definition.name,
    watches: watchesOf(definition, {}).filter(({ resource }) => resource.kind === "Node"),
    publish: async (ref) => published.push(ref.name),
  }));
  const forwarder = stopAfterTest(
    new Forwarder({ cluster: "a", kube: connect(cluster), routes, clock: systemClock, log: logTo(() => {}) }),
  );
  await expect.poll(() => forwarder.health()).toMatchObject({ fresh: true, queued: 0 });
  published.length = 0;
  for (let i = 1; i <= 1000; i++) await cluster.patch("Node", "n", heartbeat(i), "status");
  await cluster.create(node("marker"));
  await expect.poll(() => published.length).toBeGreaterThanOrEqual(routes.length);
  expect(new Set(published)).toEqual(new Set(["marker"]));
});
