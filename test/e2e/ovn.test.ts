import { beforeAll, beforeEach, describe, expect, it } from "vitest";
import { ovnConfig } from "../../functions/egress-ovn/config.ts";
import { readCloudConfig } from "../../functions/egress-ovn/objects.ts";
import { parse } from "../../shared/base/schema.ts";
import { claim, inCluster, numbered } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { idleSweep, readsOf } from "../support/costs.ts";
import { PREFIX } from "../support/egress.ts";
import { openRig, stopAfterTest, useCluster } from "../support/fixtures.ts";
import { ASSIGNABLE, egressIp, MARK, Ovn, ovnNode, POLICY } from "../support/ovn.ts";
import { ipledger } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { describeBothWays } from "../support/ways.ts";

const cluster = useCluster("ovn", "cluster-api", "in-cluster");
let [newOvn, ovn] = [];
beforeAll(async () => {
  newOvn = await Ovn.install(cluster);
});
beforeEach(() => {
  ovn = newOvn();
});

const [OPT_IN, ADDRESSES] = [`${PREFIX}egressipam`, `${PREFIX}egressips`];
const RANGES = { ranges: ["10.0.1.240/28", "10.0.2.240/28"], graceSeconds: 0 };
const [A, B] = ["10.0.1.240", "10.0.2.240"];
const AWS = { capacity: 14 };

const namespace = (name, addresses) => ({
  kind: "Namespace",
  metadata: { name, annotations: { [OPT_IN]: "", [ADDRESSES]: addresses } },
});
const annotate = (name, annotations) => cluster.patch("Namespace", name, { metadata: { annotations } });
const label = (name) => cluster.patch("Node", name, { metadata: { labels: { [ASSIGNABLE]: "" } } });
const annotated = async (name) => (await cluster.get("Namespace", name)).metadata.annotations?.[ADDRESSES];
const listed = async (name) => (await cluster.get("EgressIP", `egressip-${name}`))?.spec.egressIPs;
const placed = async (name) =>
  ((await cluster.get("EgressIP", name))?.status?.items ?? []).map((each) => each.egressIP);
const alarms = async (rig) =>
  (await rig.ledger.ownersOf("a/egress-ovn")).flatMap(({ alarms }) => alarms.map((each) => each.message));
const open = (config, others) =>
  openRig([{ cluster, functions: { "egress-ovn": { ...RANGES, ...config }, ...others } }]);

async function settle(rig, rounds = 1) {
  await rig.sweep();
  for (let round = 0; round < rounds; round++) {
    await ovn.pass();
    await rig.sweep();
  }
}

/** A node in each subnet, and the Namespace `shop` with A and B placed. */
async function serving(config, others) {
  await cluster.create(ovnNode("n1", "10.0.1.10/24", AWS), ovnNode("n2", "10.0.2.10/24", AWS), namespace("shop"));
  const rig = await open(config, others);
  await settle(rig);
  return rig;
}

describeBothWays((start) => {
  it("chooses around a hand-made EgressIP, writes its own again when it is deleted, and releases on opt-out", async () => {
    const handMade = egressIp("printers", [A]);
    await cluster.create(ovnNode("n1", "10.0.1.10/24", AWS), ovnNode("n2", "10.0.2.10/24", AWS), handMade);
    stopAfterTest(ovn.run());
    const { configFile } = await start(cluster, { "egress-ovn": RANGES });
    await cluster.create(namespace("shop"));
    await expect.poll(() => annotated("shop")).toBe(`10.0.1.241,${B}`);
    const made = await cluster.get("EgressIP", "egressip-shop");
    expect([made.spec, made.metadata.labels, made.metadata.annotations]).toEqual([
      { egressIPs: ["10.0.1.241", B], namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": "shop" } } },
      { "ipledger.io/namespace": "shop" },
      { [MARK]: "50000" },
    ]);
    expect((await inProcess(["whois", A, "--config", configFile])).stdout).toMatch(/EgressIP.*printers/);

    await cluster.delete("EgressIP", "egressip-shop");
    await expect.poll(() => placed("egressip-shop")).toEqual(["10.0.1.241", B]);
    await annotate("shop", { [OPT_IN]: null });
    await expect.poll(async () => (await cluster.get("Namespace", "shop")).metadata.finalizers).toBeUndefined();
    expect([await listed("shop"), await annotated("shop")]).toEqual([undefined, undefined]);
    const { metadata, spec } = await cluster.get("EgressIP", "printers");
    expect([spec, metadata.labels, metadata.finalizers]).toEqual([handMade.spec, undefined, undefined]);
  });

  it("never chooses the last address of an AWS subnet, nor one that a CloudPrivateIPConfig names", async () => {
    const metadata = { name: "fc00.f853.0ccd.e793.0000.0000.0000.0054" };
    await cluster.create(
      { kind: "CloudPrivateIPConfig", metadata, spec: { node: "six" } },
      ovnNode("four", "10.0.1.10/24", AWS),
      ovnNode("six", "fc00:f853:ccd:e793::2/64", AWS),
    );
    stopAfterTest(ovn.run());
    await start(cluster, { "egress-ovn": { ranges: ["10.0.1.254/31", "fc00:f853:ccd:e793::54/126"] } });
    await cluster.create(namespace("first"));
    await expect.poll(() => annotated("first")).toBe("10.0.1.254,fc00:f853:ccd:e793::55");
    await cluster.create(namespace("second"));
    await expect.poll(async () => (await cluster.events("second")).join()).toMatch(/PoolExhausted/);
    expect(await listed("second")).toBeUndefined();
  });

  it("records hand-made EgressIPs, and says why each address is not placed until it is", async () => {
    await cluster.create(
      ovnNode("n1", "192.168.126.12/24"),
      ovnNode("n2", "192.168.126.13/24", { isLabelled: false }),
      ovnNode("far", "192.168.128.202/24"),
      ovnNode("near", "192.168.127.51/24", { isLabelled: false }),
      ovnNode("six", "::feff:c0a8:8e0c/64"),
      egressIp("a-first", ["192.168.126.77"]),
      egressIp("b-second", ["192.168.126.77"]),
      egressIp("cidr", ["192.168.126.99/32"]),
      egressIp("elsewhere", ["192.168.127.101"]),
      egressIp("nodes-own", ["192.168.126.12"]),
      egressIp("pair", ["192.168.126.25", "192.168.126.30"]),
      egressIp("upper", ["::FEFF:C0A8:8D32"]),
    );
    await ovn.pass();
    stopAfterTest(ovn.run());
    const { configFile } = await start(cluster, { "egress-ovn": RANGES });
    const told = (name, text) => expect.poll(async () => (await cluster.events(name)).join("\n")).toMatch(text);
    await told("pair", /NotPlaced: 192.168.126.30 .*has another address of this EgressIP \(n1\)/);
    await told("elsewhere", /NotPlaced: .*in the subnet of no labelled node/);
    await told("nodes-own", /NotPlaced: .*an address of node n1 itself/);
    await told("cidr", /InvalidObject: .*"192.168.126.99\/32" is no address/);
    await told("b-second", /NotPlaced: .*EgressIP a-first has it/);
    for (const name of ["n2", "near"]) await label(name);
    for (const name of ["pair", "elsewhere"]) await told(name, /AlarmCleared/);
    expect(await placed("upper")).toEqual(["::feff:c0a8:8d32"]);
    expect((await inProcess(["whois", "::feff:c0a8:8d32", "--config", configFile])).stdout).toMatch(/upper/);
    expect((await cluster.events("upper")).join()).not.toMatch(/NotPlaced/);
    expect((await inProcess(["check", "--config", configFile])).stdout).toMatch(/Contested.*192.168.126.77/);
  });
});

it.runIf(POLICY)("runs under an admission policy that keeps everyone else from OVN's mark", async () => {
  const marked = { ...egressIp("marked", [A]), metadata: { name: "marked", annotations: { [MARK]: "1" } } };
  const attempt = () => cluster.create(marked).then(() => cluster.delete("EgressIP", "marked"), String);
  await expect.poll(attempt).toMatch(/cannot be created with/);
});

describe("choosing", () => {
  it.each([
    ["aws", "10.0.1.252/30", ["10.0.1.252", "10.0.1.253", "10.0.1.254"]],
    ["azure", "10.0.1.0/29", ["10.0.1.4", "10.0.1.6", "10.0.1.7"]],
    ["gce", "10.0.1.252/30", ["10.0.1.252", "10.0.1.253"]],
    [undefined, "10.0.1.0/30", ["10.0.1.1", "10.0.1.2", "10.0.1.3"]],
  ])("on %s offers of %s only %j, and the next Namespace waits", async (cloud, range, expected) => {
    const names = ["a", "b", "c", "d"].slice(0, expected.length + 1);
    await cluster.create(
      ovnNode("n1", "10.0.1.5/24", cloud && { ...AWS, cloud }),
      ...names.map((name) => namespace(name)),
    );
    const rig = await open({ ranges: [range] });
    await settle(rig);
    expect((await Promise.all(names.map(annotated))).sort()).toEqual([...expected, undefined]);
    expect(await alarms(rig)).toEqual([expect.stringMatching(/no free address/)]);
  });

  it("names the node whose missing host-cidrs keeps OVN from placing anything, and no Windows node", async () => {
    const bare = (name, labels) => ({ kind: "Node", metadata: { name, labels } });
    await cluster.create(ovnNode("n1", "10.0.1.10/24"), bare("new"), bare("win", { "kubernetes.io/os": "windows" }));
    await cluster.create(namespace("shop"));
    const rig = await open();
    await settle(rig);
    expect(await alarms(rig)).toEqual([expect.stringMatching(/k8s.ovn.org\/host-cidrs annotation \(new\)$/)]);
    await cluster.delete("Node", "new");
    await settle(rig);
    expect([await placed("egressip-shop"), await alarms(rig)]).toEqual([[A], []]);
  });

  it("takes several of a range, skips a range that no labelled node can host, and then writes nothing more", async () => {
    await cluster.create(ovnNode("n1", "10.0.1.10/24"), ovnNode("n2", "10.0.1.11/24"), namespace("shop"));
    const rig = await open({ addressesPerRange: 2 });
    await settle(rig);
    expect([await placed("egressip-shop"), await rig.findings()]).toEqual([[A, "10.0.1.241"], []]);
    await cluster.create(ovnNode("n3", "10.0.2.10/24"));
    expect([await rig.furtherWrites(), await annotated("shop")]).toEqual([[], `${A},10.0.1.241`]);
  });

  it("skips the name of a CloudPrivateIPConfig, which for IPv6 is written with dots", async () => {
    const metadata = { name: "fc00.f853.0ccd.e793.0000.0000.0000.0054" };
    const config = await cluster.create({ kind: "CloudPrivateIPConfig", metadata, spec: { node: "n1" } });
    expect(readCloudConfig({ metadata: { annotations: {}, ...config.metadata } }).address).toBe(
      "fc00:f853:ccd:e793::54",
    );
    await cluster.create(ovnNode("n1", "fc00:f853:ccd:e793::2/64", AWS), namespace("shop"));
    await settle(await open({ ranges: ["fc00:f853:ccd:e793::54/126"] }));
    expect(await annotated("shop")).toBe("fc00:f853:ccd:e793::55");
  });

  it("chooses anew what the cloud refuses before it was ever placed, and nothing that was placed or asked for", async () => {
    for (const address of [A, "10.0.1.250"]) ovn.takenInCloud.add(address);
    const rig = await serving();
    await cluster.create(namespace("asks", "10.0.1.250"));
    await settle(rig, 3);
    expect(await annotated("shop")).toBe(`${B},10.0.1.241`);

    ovn.takenInCloud.add(B);
    await cluster.delete("CloudPrivateIPConfig", B);
    await settle(rig, 2);
    expect(await rig.allocations()).toEqual(["asks 10.0.1.250", "shop 10.0.1.241", `shop ${B}`]);
    expect(await alarms(rig)).toEqual(
      ["10.0.1.250", B].map((each) => expect.stringMatching(`^${each} .*the cloud refuses it: InvalidParameterValue`)),
    );
  });

  it("writes nothing for a Namespace that somebody else's EgressIP selects", async () => {
    const selected = namespace("shop");
    selected.metadata.labels = { team: "theirs" };
    await cluster.create(ovnNode("n1", "10.0.1.10/24"), egressIp("theirs", ["10.0.1.9"]), selected);
    const rig = await open();
    await settle(rig);
    expect([await listed("shop"), await rig.allocations(), await alarms(rig)]).toEqual([
      undefined,
      ["theirs 10.0.1.9"],
      [expect.stringMatching(/^namespace shop: EgressIP theirs is not ours/)],
    ]);
    await cluster.delete("EgressIP", "theirs");
    await settle(rig);
    expect([await rig.allocations(), await rig.findings()]).toEqual([[`shop ${A}`], []]);
  });

  it("never gives a claim and a Namespace of one subnet the same address", async () => {
    const names = Array.from({ length: 6 }, (_, i) => `x${i}`);
    await cluster.create(ovnNode("n1", "10.0.1.10/24"), egressIp("printers", ["10.0.1.242"]));
    await cluster.create({
      kind: "InClusterIPPool",
      metadata: { name: "pool" },
      spec: { addresses: ["10.0.1.240-10.0.1.252"], prefix: 24 },
    });
    const rig = await open({}, { "claim-binding": {} });
    await rig.sweep();
    stopAfterTest(ovn.run());
    rig.run();
    await cluster.createAtOnce(names.flatMap((name) => [namespace(name), claim(name, {}, inCluster())]));
    const shown = async () => [
      ...(await cluster.list("IPAddress")).map(({ spec }) => spec.address),
      ...(await cluster.list("EgressIP")).flatMap(({ spec }) => spec.egressIPs),
    ];
    await expect.poll(async () => (await shown()).length).toBe(13);
    expect(new Set(await shown()).size).toBe(13);
  });
});

describe("bad input", () => {
  it.each([
    [{}, /ranges/],
    [{ ranges: [] }, /ranges: names no range/],
    [{ ranges: ["10.0.1.0/24", "10.0.2.300/28"] }, /ranges\[1\].*10.0.2.300/],
    [{ ranges: ["10.0.1.9-10.0.1.2"] }, /ranges\[0\].*10.0.1.9-10.0.1.2/],
  ])("in the config %j is named", (config, message) => {
    expect(() => parse(ovnConfig, config)).toThrow(message);
  });

  it.each([
    [`${A},10.0.2.x`, /egressips: .*10.0.2.x/],
    [`${A},10.0.2.99`, /10.0.2.99 is not a usable address of 10.0.1.240\/28/],
    ["10.0.1.245,10.0.2.98", /10.0.2.98 is not a usable address/],
    [`${A},10.0.2.255`, /10.0.2.255 is not a usable address/],
    [`${A},10.0.2.241`, /10.0.2.241.*printers/],
  ])("in the annotation, %s, is named and takes nothing away", async (text, message) => {
    await cluster.create(egressIp("printers", ["10.0.2.241"]));
    const rig = await serving();
    await annotate("shop", { [ADDRESSES]: text });
    await settle(rig);
    expect([await placed("egressip-shop"), await alarms(rig)]).toEqual([[A, B], [expect.stringMatching(message)]]);
    expect([await annotated("shop"), await rig.furtherWrites()]).toEqual([text, []]);
  });
});

it("puts back the selectors of its own EgressIP", async () => {
  const rig = await serving();
  const { spec } = await cluster.get("EgressIP", "egressip-shop");
  const other = { matchLabels: { team: "x" }, matchExpressions: [{ key: "a", operator: "Exists" }] };
  await cluster.patch("EgressIP", "egressip-shop", { spec: { namespaceSelector: other, podSelector: other } });
  await rig.sweep();
  expect((await cluster.get("EgressIP", "egressip-shop")).spec).toEqual(spec);
});

it("leaves alone a hand-made EgressIP of the name that ours would have, when it has other addresses too", async () => {
  const theirs = egressIp("egressip-shop", [A, B], { "kubernetes.io/metadata.name": "shop" });
  await cluster.create(ovnNode("n1", "10.0.1.10/24"), ovnNode("n2", "10.0.2.10/24"), theirs, namespace("shop", A));
  const rig = await open();
  await settle(rig);
  const { metadata, spec } = await cluster.get("EgressIP", "egressip-shop");
  expect([spec, metadata.labels, await alarms(rig)]).toEqual([
    theirs.spec,
    undefined,
    [expect.stringMatching(/EgressIP egressip-shop is not ours/)],
  ]);
});

describe("releasing", () => {
  it("keeps the old address while the cloud refuses the new one, so that the edit can be undone", async () => {
    const rig = await serving();
    ovn.takenInCloud.add("10.0.1.245");
    await annotate("shop", { [ADDRESSES]: `10.0.1.245,${B}` });
    await settle(rig);
    expect([await rig.findings(), await rig.furtherWrites()]).toEqual([["Alarm shop", "Alarm shop"], []]);
    await annotate("shop", { [ADDRESSES]: `${A},${B}` });
    await settle(rig);
    expect([await rig.allocations(), await rig.findings()]).toEqual([[`shop ${A}`, `shop ${B}`], []]);
    expect((await placed("egressip-shop")).sort()).toEqual([A, B]);
  });

  it("lets a Namespace opt out whose EgressIP somebody has made their own", async () => {
    const rig = await serving();
    await cluster.patch("EgressIP", "egressip-shop", {
      metadata: { labels: null },
      spec: { podSelector: { matchLabels: { app: "web" } } },
    });
    await annotate("shop", { [OPT_IN]: null });
    await settle(rig);
    expect([await rig.allocations(), await rig.findings()]).toEqual([[`egressip-shop ${A}`, `egressip-shop ${B}`], []]);
    expect((await cluster.get("Namespace", "shop")).metadata.finalizers).toBeUndefined();
  });

  it.each([
    ["an edit", () => annotate("shop", { [ADDRESSES]: `10.0.1.245,${B}` }), ["shop 10.0.1.245", `shop ${B}`]],
    ["a deletion", () => cluster.delete("Namespace", "shop"), []],
  ])("after %s waits until the cloud has let go, and then the address rests", async (_, change, left) => {
    const rig = await serving();
    ovn.isCloudSlow = true;
    await change();
    await settle(rig);
    expect(await rig.allocations()).toContain(`shop ${A}`);
    ovn.isCloudSlow = false;
    await settle(rig);
    expect([await rig.allocations(), await rig.findings()]).toEqual([left, []]);
    await cluster.create(namespace("next"));
    await settle(rig);
    expect(await annotated("next")).toMatch(/^10.0.1.241,/);
  });

  it("quarantines the addresses of a Namespace whose finalizer was stripped, and removes its EgressIP", async () => {
    const rig = await serving();
    await cluster.vanish("Namespace", "shop");
    await settle(rig);
    expect([await rig.allocations(), await listed("shop")]).toEqual([
      [`shop ${A} quarantined`, `shop ${B} quarantined`],
      undefined,
    ]);
  });

  it("finds every address again from the cluster after the ledger is lost", async () => {
    await cluster.create(egressIp("printers", ["10.0.2.9"]));
    const before = await (await serving()).allocations();
    const rig = await open();
    await cluster.delete("ConfigMap", "kube-system/ipledger");
    await settle(rig);
    expect([await rig.allocations(), before.length]).toEqual([before, 3]);
  });
});

it("is covered by explain, check, doctor and detach", async () => {
  await cluster.create(ovnNode("n1", "10.0.1.10/24", { capacity: 1 }), namespace("shop"));
  const rig = await open();
  await settle(rig);
  await cluster.create(namespace("late"));
  await settle(rig);
  const run = (...args) => inProcess([...args, "--config", rig.configFile]);
  const FULL = /10.0.1.241 .*each labelled node of its subnet is full \(n1\)/;
  expect((await run("explain", "namespace/late")).stdout).toMatch(FULL);
  expect(await run("check")).toMatchObject({ code: 1, stdout: expect.stringMatching(FULL) });
  expect((await run("check")).stdout).toMatch(/NoSpareNode.*10.0.1.240 is on n1/);
  expect((await run("doctor")).stdout).toMatch(/ok .*egress-ovn: APIs +EgressIP v1.*\nok .*egress-ovn: RBAC/);

  const detached = await ipledger(["detach", "--kubeconfig", cluster.plane.kubeconfig, "--yes"], { cwd: scratch() });
  expect(detached).toMatchObject({ code: 0, stdout: expect.stringContaining("Detached 2 objects") });
  const { finalizers, annotations } = (await cluster.get("Namespace", "shop")).metadata;
  expect([finalizers, annotations, await placed("egressip-shop")]).toEqual([
    undefined,
    { [OPT_IN]: "", [ADDRESSES]: A },
    [A],
  ]);
});

describe("the cost", () => {
  it("of an idle sweep is the same with twelve Namespaces and a hand-made EgressIP as with one", async () => {
    const rig = await serving();
    const few = await idleSweep(rig);
    await cluster.createAtOnce([...numbered(11).map((name) => namespace(name)), egressIp("printers", ["10.0.1.99"])]);
    await settle(rig);
    const many = await idleSweep(rig);
    expect(await placed("egressip-c10")).toHaveLength(2);
    expect(many.answers).toHaveLength(few.answers.length);
    expect(rig.logs.at(-1).message).toMatch(/^visited 0,/);
  });

  it("of a new Namespace has no list of the other Nodes, whose addresses it still avoids", async () => {
    const others = numbered(50).map((name, i) => ovnNode(name, `10.0.1.${191 + i}/24`, { isLabelled: false }));
    await cluster.createAtOnce([
      ...others,
      ovnNode("n1", "10.0.1.10/24", AWS),
      namespace("first"),
      namespace("second"),
    ]);
    const rig = await open();
    await rig.reconcile("Namespace", "first");
    await cluster.create(ovnNode("n2", "10.0.2.10/24", AWS));
    const { answers } = await readsOf(rig, () => rig.reconcile("Namespace", "second"));
    expect(answers.filter(({ body }) => body.includes('"c7"'))).toEqual([]);
    expect([await listed("first"), await listed("second")]).toEqual([["10.0.1.241"], ["10.0.1.242", B]]);
  });
});
