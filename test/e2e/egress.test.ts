import { describe, expect, it } from "vitest";
import { egressConfig } from "../../functions/egress-ip/config.ts";
import { parse } from "../../shared/base/schema.ts";
import { HOST_SUBNET } from "../../shared/openshift/network.ts";
import { Ec2Fault } from "../../testkit/stand-ins/vpc.ts";
import { useClouds } from "../support/clouds.ts";
import { addHost, addNamespace, assignments, EGRESS, listings, PREFIX, readiness, TAGS } from "../support/egress.ts";
import { openRig, stopAfterTest, useCluster } from "../support/fixtures.ts";
import { ipledger } from "../support/processes.ts";
import { isWrite } from "../support/rig.ts";
import { describeBothWays } from "../support/ways.ts";

const clouds = useClouds();
const cluster = useCluster("sdn");
const vpc = () => clouds.ec2.vpc;
const host = (name, options) => addHost(cluster, vpc(), name, options);
const ec2Writes = () => clouds.ec2.calls.filter(({ action }) => !action.startsWith("Describe"));
const annotate = (name, annotations) =>
  cluster.patch("Namespace", name, {
    metadata: {
      annotations: Object.fromEntries(Object.entries(annotations).map(([key, value]) => [PREFIX + key, value])),
    },
  });
const inEffect = async (name) => (await cluster.get("NetNamespace", name)).egressIPs ?? [];
const alarms = async (rig) =>
  (await rig.ledger.ownersOf("a/egress-ip")).flatMap(({ key, alarms }) =>
    alarms.map(({ reason, address }) => `${key.name} ${reason} ${address}`.trim()),
  );
const [A, B] = ["10.0.1.4", "10.0.1.5"];

/** Follows every state that the HostSubnets pass through, and fails the test if one breaks SDN's rules. */
async function watchInvariants() {
  const {
    value: { items, resourceVersion },
  } = await cluster.plane.admin.pages(HOST_SUBNET).next();
  const hosts = new Map(items.map((each) => [each.metadata.name, each]));
  const stop = new AbortController();
  const broken = [];
  const following = (async () => {
    for await (const { type, object } of cluster.plane.admin.watch(HOST_SUBNET, resourceVersion, 600, stop.signal)) {
      if (type === "BOOKMARK") continue;
      if (object.metadata.name === "last") return;
      hosts.set(object.metadata.name, type === "DELETED" ? {} : object);
      const all = [...hosts.values()].flatMap((each) => each.egressIPs ?? []);
      const namespaces = (object.egressIPs ?? []).map(
        (address) => object.metadata.annotations[PREFIX + address] ?? address,
      );
      if (new Set(all).size < all.length || new Set(namespaces).size < namespaces.length)
        broken.push(object.metadata.name);
    }
  })();
  stopAfterTest(stop, async () => {
    await cluster.create({
      kind: "HostSubnet",
      metadata: { name: "last" },
      host: "last",
      hostIP: "10.0.0.1",
      subnet: "10.0.0.0/8",
    });
    await following;
    stop.abort();
    expect(broken).toEqual([]);
  });
}

async function open(config) {
  await watchInvariants();
  return openRig([{ cluster, functions: { "egress-ip": { ...EGRESS, ...config } } }]);
}

/** Hosts, and the namespace `shop` with its address A on the first. */
async function serving(names = ["h1", "h2"], config = {}) {
  for (const name of names) await host(name);
  await addNamespace(cluster, "shop");
  const rig = await open(config);
  await rig.sweep();
  clouds.ec2.calls.length = 0;
  return rig;
}

async function expectAgreement(rig, expected) {
  expect(await listings(cluster)).toEqual(expected);
  expect(assignments(vpc())).toEqual(expected);
  expect(
    Object.fromEntries(
      (await rig.ledger.allocationsIn("a")).map(({ allocation }) => [allocation.range, allocation.detail.host]),
    ),
  ).toEqual(expected);
  expect(await rig.findings()).toEqual([]);
  expect(await rig.furtherWrites()).toEqual([]);
}

describeBothWays((start) => {
  it("gives a namespace an address, and moves it when its host is deleted", async () => {
    for (const name of ["h1", "h2"]) await host(name);
    await start(cluster, { "egress-ip": EGRESS });
    await addNamespace(cluster, "shop");
    await expect.poll(() => inEffect("shop")).toEqual([A]);
    await cluster.kubectl(["delete", "hostsubnet", "h1"]);
    expect([await listings(cluster), assignments(vpc())]).toEqual([{ [A]: "h2" }, { [A]: "h2" }]);
  });
});

describe("a namespace", () => {
  it("gets one address in each subnet that has a worker, on the original's annotations and finalizers", async () => {
    clouds.ec2.pageSize = 2;
    await host("h1");
    await host("h2", { subnet: 2 });
    await host("master", { subnet: 3, tags: { "kubernetes.io/cluster/k": "owned" } });
    vpc().interfaces.push(
      { id: "eni-lambda", subnetId: "subnet-1", addresses: [A] },
      { id: "eni-extra", subnetId: "subnet-1", instanceId: "i-h1", deviceIndex: 1, addresses: ["10.0.1.99"] },
    );
    await addNamespace(cluster, "shop");
    const rig = await open();
    await rig.sweep();
    await expectAgreement(rig, { [B]: "h1", "10.0.2.4": "h2" });
    const list = { [`${PREFIX}egressips`]: `${B},10.0.2.4` };
    expect((await cluster.get("Namespace", "shop")).metadata).toMatchObject({
      annotations: list,
      finalizers: [`${PREFIX}namespace-handler`],
    });
    expect(await cluster.get("NetNamespace", "shop")).toMatchObject({
      egressIPs: [B, "10.0.2.4"],
      metadata: { annotations: list, finalizers: [`${PREFIX}netnamespace-handler`] },
    });
    expect((await cluster.get("HostSubnet", "h1")).metadata).toMatchObject({
      annotations: { [PREFIX + B]: "shop" },
      finalizers: [`${PREFIX}hostsubnet-handler`],
    });
  });

  it("gets the addresses that it names, and an edit touches only the difference", async () => {
    for (const name of ["h1", "h2"]) await host(name);
    await addNamespace(cluster, "shop", "10.0.1.50, 10.0.1.51");
    const rig = await open();
    await rig.sweep();
    await expectAgreement(rig, { "10.0.1.50": "h1", "10.0.1.51": "h2" });
    clouds.ec2.calls.length = 0;
    await annotate("shop", { egressips: "10.0.1.50,10.0.1.52" });
    await rig.reconcile("Namespace", "shop");
    await expectAgreement(rig, { "10.0.1.50": "h1", "10.0.1.52": "h2" });
    expect(
      ec2Writes().map(({ action, parameters }) => `${action.slice(0, -18)} ${parameters.get("PrivateIpAddress.1")}`),
    ).toEqual(["Unassign 10.0.1.51", "Assign 10.0.1.52"]);
    expect(await inEffect("shop")).toEqual(["10.0.1.50", "10.0.1.52"]);
  });

  it.each([
    ["10.0.1.999", "shop InvalidRequest"],
    ["10.0.1.1", "shop NoSubnet 10.0.1.1"],
    ["10.0.1.201", "shop AddressInUse 10.0.1.201"],
    [B, `shop AddressHeld ${B}`],
  ])("keeps what it has when it is edited to %s", async (egressips, alarm) => {
    const rig = await serving();
    await addNamespace(cluster, "other");
    await rig.sweep();
    await annotate("shop", { egressips });
    await rig.reconcile("Namespace", "shop");
    expect([await inEffect("shop"), assignments(vpc()), await alarms(rig)]).toEqual([
      [A],
      { [A]: "h1", [B]: "h2" },
      [alarm],
    ]);
    await annotate("shop", { egressips: null });
    await rig.reconcile("Namespace", "shop");
    await expectAgreement(rig, { [A]: "h1", [B]: "h2" });
  });

  it("keeps its address when it is edited to one that no host can take", async () => {
    const rig = await serving();
    vpc().subnets.push({ id: "subnet-2", vpcId: "vpc-1", cidr: "10.0.2.0/24", tags: TAGS });
    await annotate("shop", { egressips: "10.0.2.9" });
    await rig.sweep();
    expect([await inEffect("shop"), await alarms(rig)]).toEqual([[A], ["shop NoRoom 10.0.2.9"]]);
    await host("h3", { subnet: 2 });
    await rig.sweep();
    await expectAgreement(rig, { "10.0.2.9": "h3" });
  });

  it("gets the room that its own edit frees on a full host, ahead of a Namespace that waits", async () => {
    await host("small", { type: "t3.micro" });
    await addNamespace(cluster, "shop", A);
    const rig = await open();
    await rig.sweep();
    await addNamespace(cluster, "waiter", "10.0.1.9");
    await annotate("shop", { egressips: B });
    await rig.reconcile("Namespace", "shop");
    await rig.sweep();
    expect([assignments(vpc()), await alarms(rig)]).toEqual([{ [B]: "small" }, ["waiter NoRoom 10.0.1.9"]]);
  });

  it("keeps its address when another Namespace of its round has taken the last room", async () => {
    await host("h1");
    for (const [name, address] of Object.entries({ one: A, two: B })) await addNamespace(cluster, name, address);
    const rig = await open();
    await rig.sweep();
    await host("small", { subnet: 2, type: "t3.micro" });
    await annotate("one", { egressips: "10.0.2.8" });
    await annotate("two", { egressips: "10.0.2.9" });
    await rig.sweep();
    const both = [await inEffect("one"), await inEffect("two")];
    expect([
      [["10.0.2.8"], [B]],
      [[A], ["10.0.2.9"]],
    ]).toContainEqual(both);
    expect(Object.keys(assignments(vpc())).sort()).toEqual(both.flat().sort());
  });

  it("chooses again when EC2 refuses an address that no interface shows", async () => {
    await host("h1");
    await addNamespace(cluster, "shop");
    const rig = await open();
    clouds.ec2.intercept = ({ parameters }, perform) =>
      parameters.get("PrivateIpAddress.1") === A
        ? Promise.reject(new Ec2Fault("InvalidParameterValue", `[${A}] assigned, but move is not allowed.`))
        : perform();
    for (const _ of "ab") await rig.reconcile("Namespace", "shop");
    await expectAgreement(rig, { [B]: "h1" });
  });

  it("releases on opt-out, and the address cools before it is reused", async () => {
    const rig = await serving();
    await annotate("shop", { egressipam: null });
    await rig.reconcile("Namespace", "shop");
    await expectAgreement(rig, {});
    expect([
      await inEffect("shop"),
      (await cluster.get("Namespace", "shop")).metadata.finalizers,
      (await cluster.get("HostSubnet", "h1")).metadata.annotations,
    ]).toEqual([[], undefined, undefined]);
    await addNamespace(cluster, "next");
    await rig.sweep();
    await expectAgreement(rig, { [B]: "h1" });
  });

  it("keeps its address if it opts in again while that is being released", async () => {
    const rig = await serving();
    await annotate("shop", { egressipam: null });
    const stalled = rig.stallAt((request) => isWrite(request) && request.path.includes("/netnamespaces/"));
    const releasing = rig.reconcile("Namespace", "shop");
    await stalled.reached;
    await annotate("shop", { egressipam: "aws" });
    stalled.resume();
    await releasing;
    expect([await inEffect("shop"), await rig.allocations(), await alarms(rig)]).toEqual([[A], [`shop ${A}`], []]);
  });

  it("keeps its finalizer until EC2 has released, also when its NetNamespace went first", async () => {
    const rig = await serving();
    await cluster.delete("NetNamespace", "shop");
    await rig.sweep();
    expect([await cluster.list("NetNamespace"), assignments(vpc())]).toEqual([[], { [A]: "h1" }]);
    await cluster.delete("Namespace", "shop");
    const { intercept } = clouds.ec2;
    clouds.ec2.intercept = ({ action }, perform) =>
      action.startsWith("Unassign") ? Promise.reject(new Ec2Fault("UnauthorizedOperation", "no", 403)) : perform();
    await rig.reconcile("Namespace", "shop");
    expect([(await cluster.get("Namespace", "shop")).metadata.finalizers?.length, await alarms(rig)]).toEqual([
      1,
      ["shop CloudDenied"],
    ]);
    clouds.ec2.intercept = intercept;
    await rig.reconcile("Namespace", "shop");
    expect((await cluster.get("Namespace", "shop")).metadata.finalizers).toBeUndefined();
    await expectAgreement(rig, {});
  });

  it("leaks nothing when an assignment lands but fails, and ignores a twin in another VPC", async () => {
    await host("h1");
    vpc().subnets.push({ id: "subnet-twin", vpcId: "vpc-2", cidr: "10.0.1.0/24", tags: {} });
    vpc().interfaces.push({ id: "eni-twin", subnetId: "subnet-twin", addresses: [A] });
    await addNamespace(cluster, "shop");
    const rig = await open();
    const { intercept } = clouds.ec2;
    clouds.ec2.intercept = async ({ action }, perform) => {
      const result = perform();
      if (action.startsWith("Assign")) throw new Ec2Fault("InternalError", "lost", 500);
      return result;
    };
    await rig.reconcile("Namespace", "shop");
    clouds.ec2.intercept = intercept;
    await rig.sweep();
    await expectAgreement(rig, { [A]: "h1" });
    expect(vpc().holderOf(A, "vpc-2").id).toBe("eni-twin");
  });

  it("gets another address if EC2 gives away the chosen one before anyone was told of it", async () => {
    await host("h1");
    await addNamespace(cluster, "shop");
    const rig = await open();
    clouds.ec2.intercept = ({ action }, perform) => {
      if (action.startsWith("Assign") && !vpc().holderOf(A))
        vpc().interfaces.push({ id: "eni-lambda", subnetId: "subnet-1", addresses: [A] });
      return perform();
    };
    await rig.sweep();
    await rig.sweep();
    await expectAgreement(rig, { [B]: "h1" });
  });

  it("is adopted as it is, with or without owner annotations, and hand-set addresses are left alone", async () => {
    await host("h1", {
      fields: { egressIPs: ["10.0.1.57", "10.0.1.58", A] },
      metadata: { annotations: { [`${PREFIX}10.0.1.9`]: "long-gone" } },
    });
    await host("h2");
    await addNamespace(cluster, "shop", "10.0.1.57", { egressIPs: ["10.0.1.57"] });
    await addNamespace(cluster, "opted-out-long-ago", "10.0.1.58", { egressIPs: ["10.0.1.58"] }, false);
    await addNamespace(cluster, "by-hand", undefined, { egressIPs: [A] }, false);
    const rig = await open();
    expect(await rig.furtherWrites()).toEqual([]);
    expect([ec2Writes(), await rig.allocations()]).toEqual([[], ["opted-out-long-ago 10.0.1.58", "shop 10.0.1.57"]]);
    expect((await cluster.get("HostSubnet", "h1")).metadata.annotations).toEqual({
      [`${PREFIX}10.0.1.57`]: "shop",
      [`${PREFIX}10.0.1.58`]: "opted-out-long-ago",
    });
    expect((await cluster.get("NetNamespace", "by-hand")).metadata.finalizers).toBeUndefined();
  });
});

describe("when a host goes", () => {
  const remove = async (rig, ...names) => {
    for (const name of names) await cluster.delete("HostSubnet", name);
    return Promise.all(names.map((name) => rig.reconcile("HostSubnet", name)));
  };

  it("spreads its addresses by load, by reassignment alone, and none moves back", async () => {
    await host("h1");
    for (const name of ["n1", "n2", "n3", "n4"]) await addNamespace(cluster, name);
    const rig = await open();
    await rig.sweep();
    for (const name of ["h2", "h3"]) await host(name);
    await host("elsewhere", { subnet: 2 });
    await host("automatic", { fields: { egressCIDRs: ["10.0.1.128/28"] } });
    clouds.ec2.calls.length = 0;
    await remove(rig, "h1");
    const moved = await listings(cluster);
    expect([Object.values(moved).sort(), await cluster.get("HostSubnet", "h1")]).toEqual([
      ["h2", "h2", "h3", "h3"],
      undefined,
    ]);
    expect(ec2Writes().map(({ parameters }) => parameters.get("AllowReassignment"))).toEqual(Array(4).fill("true"));
    await host("h0");
    await rig.sweep();
    await expectAgreement(rig, moved);
  });

  it.each([0, 1, 2, 3, 4, 5])("finishes a move whose function died after write %i", async (last) => {
    const rig = await serving();
    let writes = 0;
    const dieAfterLast = async (isAWrite, perform) => {
      if (writes > last) throw new Ec2Fault("Dead", "the function died");
      const result = await perform();
      if (isAWrite && ++writes > last) throw new Ec2Fault("Dead", "the function died");
      return result;
    };
    const before = [rig.intercept, clouds.ec2.intercept];
    rig.intercept = ({ method, path }, send) => dieAfterLast(method !== "GET" && !path.includes("events"), send);
    clouds.ec2.intercept = ({ action }, perform) => dieAfterLast(action.startsWith("Assign"), perform);
    await remove(rig, "h1");
    expect(writes).toBe(last + 1);
    [rig.intercept, clouds.ec2.intercept] = before;
    rig.restart();
    await rig.reconcile("HostSubnet", "h1");
    expect(await cluster.get("HostSubnet", "h1")).toBeUndefined();
    await expectAgreement(rig, { [A]: "h2" });
  });

  it("refuses the late write of a frozen move whose target has since been given up", async () => {
    const rig = await serving(["h1", "h2", "h3"]);
    const freeze = rig.stallAt(isWrite("PATCH", "hostsubnets/h2"));
    const frozen = remove(rig, "h1");
    await freeze.reached;
    rig.restart();
    await cluster.patch("Node", "h2", { status: readiness("False", 60) }, "status");
    await rig.reconcile("Namespace", "shop");
    freeze.resume();
    await frozen;
    await expectAgreement(rig, { [A]: "h3" });
  });

  it("takes an address back that a late EC2 call has put on a host which has since left", async () => {
    const rig = await serving(["h1", "h2", "h3"]);
    await remove(rig, "h1");
    await remove(rig, "h2");
    vpc().assign("eni-h2", A, true);
    await rig.sweep();
    await expectAgreement(rig, { [A]: "h3" });
  });

  it("takes no address off a NetNamespace that another pass has added since this one read the ledger", async () => {
    await host("h1");
    await addNamespace(cluster, "shop", `${A},${B}`);
    const rig = await open();
    await rig.sweep();
    const freeze = rig.stallAt(isWrite("GET", "netnamespaces/shop"));
    const slow = rig.reconcile("Namespace", "shop");
    await freeze.reached;
    rig.restart();
    await host("h2");
    await rig.reconcile("Namespace", "shop");

    freeze.resume();
    await slow;
    expect(await inEffect("shop")).toEqual([A, B]);
  });

  it("survives two hosts going at once, on two instances, with late reads", async () => {
    for (const name of ["h1", "h2"]) await host(name);
    await addNamespace(cluster, "shop", `${A},${B}`);
    const rig = await open();
    await rig.sweep();
    for (const name of ["h3", "h4"]) await host(name);
    vpc().lateReads = 4;
    const first = remove(rig, "h1");
    rig.restart();
    await Promise.all([first, remove(rig, "h2")]);
    const { stop } = rig.run();
    await expect.poll(() => cluster.list("HostSubnet")).toHaveLength(2);
    await expect.poll(() => rig.findings()).toEqual([]);
    await stop();
    const moved = await listings(cluster);
    expect(Object.values(moved).sort()).toEqual(["h3", "h4"]);
    await expectAgreement(rig, moved);
  });

  it.each(["deleted", "still there"])(
    "takes the address back when the instance was terminated first, and its HostSubnet is %s",
    async (state) => {
      const rig = await serving();
      vpc().terminate("i-h1");
      await cluster.vanish("Node", "h1");
      await (state === "deleted" ? remove(rig, "h1") : rig.sweep());
      expect(ec2Writes().map(({ parameters }) => parameters.has("AllowReassignment"))).toEqual([false]);
      await expectAgreement(rig, { [A]: "h2" });
    },
  );

  it("never takes an address that a foreign interface has got", async () => {
    const rig = await serving();
    vpc().terminate("i-h1");
    vpc().interfaces.push({ id: "eni-database", subnetId: "subnet-1", addresses: ["10.0.1.77", A] });
    await remove(rig, "h1");
    expect([ec2Writes(), await alarms(rig), await rig.allocations()]).toEqual([
      [],
      [`shop ForeignHolder ${A}`],
      [`shop ${A}`],
    ]);
  });

  it("moves after the grace period of a NotReady Node, with no further event", async () => {
    const rig = await serving(["h1", "h2"], { notReadyGraceSeconds: 3600 });
    await cluster.patch("Node", "h1", { status: readiness("Unknown") }, "status");
    await rig.sweep();
    expect(ec2Writes()).toEqual([]);
    rig.run();
    await expect.poll(() => rig.logs.filter(({ object }) => object === "HostSubnet/h1").length).toBeGreaterThan(3);
    rig.skewMs = 3_601_000;
    await expect.poll(() => listings(cluster)).toEqual({ [A]: "h2" });
  });

  it("keeps the address and the finalizer when there is no room, raises an alarm, and uses a host that joins", async () => {
    await host("h1");
    for (const name of ["n1", "n2"]) await addNamespace(cluster, name, { n1: A, n2: B }[name]);
    const rig = await open();
    await rig.sweep();
    await host("small", { type: "t3.micro" });
    await cluster.delete("HostSubnet", "h1");
    for (const name of ["n1", "n2"]) await rig.reconcile("Namespace", name);
    expect(await rig.reconcile("HostSubnet", "h1")).toMatchObject({
      message: `it is being deleted, and waits for ${B} (n2) to move`,
    });
    rig.restart();
    await rig.sweep();
    expect([assignments(vpc()), await alarms(rig)]).toEqual([{ [A]: "small", [B]: "h1" }, [`n2 NoRoom ${B}`]]);
    expect(rig.logs).toContainEqual(expect.objectContaining({ outcome: "alarm", object: "Namespace/n2", address: B }));
    const { stop } = rig.run();
    await host("joiner");
    await expect.poll(() => cluster.get("HostSubnet", "h1")).toBeUndefined();
    await stop();
    await expectAgreement(rig, { [A]: "small", [B]: "joiner" });
    expect((await cluster.events("n2")).join()).toMatch(/(?=.*NoRoom: namespace n2)(?=.*AlarmCleared)/);
  });

  it("tries the next host when EC2 calls one full", async () => {
    const rig = await serving(["h1", "h2", "h3"]);
    clouds.ec2.intercept = ({ parameters }, perform) =>
      parameters.get("NetworkInterfaceId") === "eni-h2"
        ? Promise.reject(new Ec2Fault("PrivateIpAddressLimitExceeded", "full"))
        : perform();
    await remove(rig, "h1");
    await expectAgreement(rig, { [A]: "h3" });
  });

  it.each([
    ["RequestLimitExceeded", 503, "Describe"],
    ["InternalError", 500, "Describe"],
    ["RequestLimitExceeded", 503, "Assign"],
    ["InternalError", 500, "Assign"],
  ])("unassigns nothing on %s (%i) from %s calls", async (code, status, failing) => {
    const rig = await serving();
    const { intercept } = clouds.ec2;
    clouds.ec2.intercept = ({ action }, perform) =>
      action.startsWith(failing) ? Promise.reject(new Ec2Fault(code, "no", status)) : perform();
    expect(await remove(rig, "h1")).toMatchObject([{ reason: "AddressesRemain" }]);
    expect([await listings(cluster), assignments(vpc())]).toEqual([{ [A]: "h1" }, { [A]: "h1" }]);
    clouds.ec2.intercept = intercept;
    await rig.reconcile("HostSubnet", "h1");
    await expectAgreement(rig, { [A]: "h2" });
    expect(clouds.ec2.calls.filter(({ action }) => action.startsWith("Unassign"))).toEqual([]);
  });

  it("gives a host without addresses or an instance its finalizer, and lets it go", async () => {
    const rig = await serving();
    await cluster.create({
      kind: "HostSubnet",
      metadata: { name: "ghost" },
      host: "ghost",
      hostIP: "10.9.9.9",
      subnet: "10.0.0.0/23",
    });
    await rig.reconcile("HostSubnet", "ghost");
    expect((await cluster.get("HostSubnet", "ghost")).metadata.finalizers).toHaveLength(1);
    await remove(rig, "ghost");
    expect(await cluster.get("HostSubnet", "ghost")).toBeUndefined();
  });

  it("writes only the Kubernetes objects in the mode without EC2 writes", async () => {
    const rig = await serving(["h1", "h2"], { ec2Writes: false });
    await remove(rig, "h1");
    expect([await listings(cluster), await inEffect("shop"), assignments(vpc())]).toEqual([{ [A]: "h2" }, [A], {}]);
  });
});

it.each([
  ["has lost it", () => vpc().unassign("eni-h1", A)],
  ["has it on another host", () => vpc().assign("eni-h2", A, true)],
])("repairs a healthy host in place when EC2 %s", async (_, disturb) => {
  const rig = await serving();
  disturb();
  expect(await rig.findings()).toEqual(["EgressDrift shop"]);
  await rig.sweep();
  await expectAgreement(rig, { [A]: "h1" });
});

it("finds an instance by its DNS name where the Node has no providerID", async () => {
  vpc().subnets.push({ id: "subnet-1", vpcId: "vpc-1", cidr: "10.0.1.0/24", tags: TAGS });
  vpc().launch("named", "subnet-1", "10.0.1.200", { tags: TAGS });
  await cluster.create(
    { kind: "Node", metadata: { name: "named" }, status: readiness("True") },
    { kind: "HostSubnet", metadata: { name: "named" }, host: "named", hostIP: "10.0.1.200", subnet: "10.0.0.0/23" },
  );
  await expectAgreement(await serving([]), { [A]: "named" });
});

it("requires the cluster's name and region", () => {
  expect(() => parse(egressConfig, {})).toThrow("clusterName: is required; region: is required");
});

describe("explain and check", () => {
  const explain = async (rig) => {
    const { code, stdout } = await ipledger(["explain", "namespace/shop", "-o", "json", "-c", rig.configFile]);
    return { code, ...JSON.parse(stdout)[0] };
  };

  it("both say that EC2 has lost an address, and write nothing to it", async () => {
    const rig = await serving();
    expect(await explain(rig)).toMatchObject({ code: 0, state: "fine", findings: [] });
    vpc().unassign("eni-h1", A);
    const [{ reason, message }] = JSON.parse((await ipledger(["check", "-o", "json", "-c", rig.configFile])).stdout);
    expect(await explain(rig)).toMatchObject({ code: 1, state: "pending", findings: [`${reason}: ${message}`] });
    expect([reason, ec2Writes()]).toEqual(["EgressDrift", []]);
  });

  it("say that a Namespace's deletion waits for another's finalizer", async () => {
    const rig = await serving();
    const { finalizers } = (await cluster.get("Namespace", "shop")).metadata;
    await cluster.patch("Namespace", "shop", { metadata: { finalizers: [...finalizers, "example.com/backup"] } });
    await cluster.delete("Namespace", "shop");
    expect(await explain(rig)).toMatchObject({ code: 1, state: "waiting", reason: "ReleasePending" });
  });

  it("show only the alarm for an address that waits for a host", async () => {
    await host("h1");
    await addNamespace(cluster, "shop", `${A},${B}`);
    const rig = await open();
    await rig.sweep();
    expect([await alarms(rig), await rig.findings()]).toEqual([[`shop NoRoom ${B}`], ["Alarm shop"]]);
  });
});

it("keeps a NetNamespace's addresses in the order of its Namespace's list", async () => {
  for (const name of ["h1", "h2"]) await host(name);
  await addNamespace(cluster, "shop", `${A},${B}`);
  const rig = await open();
  await rig.sweep();
  clouds.ec2.calls.length = 0;
  await annotate("shop", { egressips: `${B},${A}` });
  await rig.reconcile("Namespace", "shop");
  expect([await inEffect("shop"), ec2Writes(), await rig.furtherWrites()]).toEqual([[B, A], [], []]);
});
