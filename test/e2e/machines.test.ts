import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { isDeepStrictEqual } from "node:util";
import { expect, it } from "vitest";
import { machineConfig } from "../../functions/machine-ip/config.ts";
import { parse } from "../../shared/base/schema.ts";
import { parseRange } from "../../shared/ip/index.ts";
import { createAll } from "../../testkit/manifests.ts";
import { bindings, claim, ipPool, numbered } from "../support/claims.ts";
import { openRig, stopAfterTest, useCluster } from "../support/fixtures.ts";
import { INITIALIZERS, machine, machineAddresses } from "../support/machines.ts";
import { isWrite } from "../support/rig.ts";
import { describeBothWays } from "../support/ways.ts";

const BYPASS = "kubermatic.io/bypass-no-spec-mutation-requirement";
const cluster = useCluster("machines", "cluster-api", "ippool");
const open = (networks = ["192.168.0.0/16,192.168.0.1,8.8.8.8"], more = {}) =>
  openRig([{ cluster, functions: { "machine-ip": { networks, ...more } } }]);
const addresses = () => machineAddresses(cluster);
const annotations = async (name) => (await cluster.get("Machine", name)).metadata.annotations;

async function serve(rig, ...machines) {
  for (const each of machines) {
    await cluster.create(typeof each === "string" ? machine(each) : each);
    await rig.reconcile("Machine", each.metadata?.name ?? each);
  }
}

describeBothWays((start) => {
  it("gives a Machine its network, and releases it when the Machine goes", async () => {
    await start(cluster, {
      "machine-ip": { networks: [{ cidr: "10.0.0.0/30", gateway: "10.0.0.1", dnsServers: ["8.8.8.8"] }] },
    });
    await cluster.create(machine("first"));
    await expect.poll(addresses).toEqual({ first: "10.0.0.2/30" });
    await cluster.create(machine("second"));
    await expect.poll(() => cluster.events("second")).toEqual(["PoolExhausted: cidr exhausted: 10.0.0.0/30"]);
    await cluster.delete("Machine", "first");
    await expect.poll(addresses).toEqual({ second: "10.0.0.2/30" });
  });
});

const small = "192.168.0.0/30,192.168.0.1,8.8.8.8";
it.each([
  [["192.168.0.0/16,192.168.0.1,8.8.8.8"], false, ["192.168.0.2/16", "192.168.0.3/16", "192.168.0.4/16"]],
  [[small, "10.0.0.0/24,10.0.0.1,8.8.8.8"], true, ["192.168.0.2/30", "192.168.0.3/30", "10.0.0.2/24"]],
  [[small, "10.0.0.0/24,10.0.0.1,8.8.8.8"], false, ["192.168.0.2/30", "10.0.0.2/24", "10.0.0.3/24"]],
  [[small], true, ["192.168.0.2/30", "192.168.0.3/30"]],
  [[small], false, ["192.168.0.2/30"]],
  [["10.0.0.0/24, 10.0.0.1, 10.0.0.3,", "10.0.0.0/16,10.0.0.4"], false, ["10.0.0.2/24", "10.0.0.5/24", "10.0.0.6/24"]],
])("gives three Machines on %j, with issueSubnetEdges %s: %j", async (networks, issueSubnetEdges, expected) => {
  await serve(await open(networks, { issueSubnetEdges }), ...numbered(3));
  expect(Object.values(await addresses())).toEqual(expected);
});

it.each(["192.168.0.0/16", "192.0.0.0/8"])("goes from .254 to .1 of the next block in %s", async (cidr) => {
  const rig = await open([`${cidr},1.1.1.1`]);
  const base = cidr.split(".0/")[0];
  const owner = await rig.ledger.owner({ cluster: "", kind: "Reservation", namespace: "", name: "r" }, "");
  await owner.change("a", (draft) => draft.adopt({ uid: "", pool: "" }, parseRange(`${base}.1-${base}.253`)));
  await serve(rig, "x", "y");
  expect(Object.values(await addresses()).map((each) => each.split("/")[0])).toEqual([
    `${base}.254`,
    `${base.slice(0, -1)}1.1`,
  ]);
});

it("matches whole initializer entries, and leaves no stray comma", async () => {
  await serve(
    await open(),
    machine("lookalike", {}, "my-ipam,noipam"),
    machine("first", {}, "ipam,foo"),
    machine("spaced", {}, " , ipam ,"),
  );
  expect(Object.keys(await addresses())).toEqual(["first", "spaced"]);
  expect(await Promise.all(["lookalike", "first", "spaced"].map(annotations))).toEqual(
    ["my-ipam,noipam", "foo", ""].map((value) => ({ [INITIALIZERS]: value })),
  );
});

it("patches three fields, keeps every other, and prefers the Machine's family", async () => {
  const rig = await open(["10.0.0.0/24,10.0.0.1", "2001:db8::/32,2001:db8::1,2001:db8::53"]);
  const value = {
    cloudProviderSpec: { password: "hunter2", future: [1] },
    network: { cidr: "", gateway: "", dns: { servers: null }, ipFamily: "IPv6+IPv4" },
  };
  await serve(rig, machine("m", value));
  expect((await cluster.get("Machine", "m")).spec.providerSpec.value).toEqual({
    ...value,
    network: {
      cidr: "2001:db8::2/32",
      gateway: "2001:db8::1",
      dns: { servers: ["2001:db8::53"] },
      ipFamily: "IPv6+IPv4",
    },
  });
  expect(await rig.furtherWrites()).toEqual([]);
  expect(JSON.stringify(rig.logs)).not.toContain("hunter2");
});

it("reports an unreadable Machine on that Machine alone", async () => {
  await cluster.create(
    { ...machine("no-value"), spec: { providerSpec: {} } },
    machine("junk", { network: { cidr: "10.0.0.999/8" } }),
    machine("fine", { unknown: 1 }),
  );
  await (await open()).sweep();
  expect((await addresses()).fine).toBe("192.168.0.2/16");
  expect(await cluster.events("no-value")).toEqual(["InvalidObject: spec.providerSpec.value: is required"]);
  expect(await cluster.events("junk")).toEqual([expect.stringContaining("spec.providerSpec.value.network.cidr")]);
});

it("adopts hand-set addresses, never renumbers, and reports a duplicate", async () => {
  const handSet = { network: { cidr: "192.168.0.2/24" } };
  await cluster.create(machine("hand-set", handSet, "", { namespace: "kube-system" }));
  await serve(await open(), machine("twin", handSet), "new");
  expect(await addresses()).toEqual({ "hand-set": "192.168.0.2/24", twin: "192.168.0.2/24", new: "192.168.0.3/16" });
  expect(await annotations("twin")).toEqual({ [INITIALIZERS]: "" });
  expect(await cluster.events("twin")).toEqual([expect.stringMatching(/^Contested: .*kube-system\/hand-set/)]);
});

it("holds a terminating Machine's address until its VM is gone, and then reuses it", async () => {
  const rig = await open();
  await serve(rig, machine("old", {}, "ipam", { finalizers: ["machine-delete-finalizer"] }));
  await cluster.delete("Machine", "old");
  await rig.reconcile("Machine", "old");
  await serve(rig, "during");
  await cluster.patch("Machine", "old", { metadata: { finalizers: ["ipledger.io/release-address"] } });
  await rig.reconcile("Machine", "old");
  await serve(rig, "after");
  expect(await addresses()).toEqual({ during: "192.168.0.3/16", after: "192.168.0.2/16" });
});

it("clears its entry from a terminating Machine, and gives it nothing", async () => {
  await cluster.create(machine("m", {}, "ipam", { finalizers: ["machine-delete-finalizer"] }));
  await cluster.delete("Machine", "m");
  await (await open()).sweep();
  expect([await addresses(), await annotations("m")]).toEqual([{}, { [INITIALIZERS]: "" }]);
});

it.each(["before", "after"])("reuses its reservation after a failure %s the write", async (when) => {
  const rig = await open();
  const fault = rig.failOnce((request) => isWrite("PATCH", "machines")(request) && request.body.spec, when);
  await serve(rig, "unlucky", "next");
  await rig.reconcile("Machine", "unlucky");
  expect([fault.fired, await addresses()]).toEqual([true, { unlucky: "192.168.0.2/16", next: "192.168.0.3/16" }]);
  expect(await annotations("unlucky")).toEqual({ [INITIALIZERS]: "" });
});

it("quarantines the address of a Machine whose finalizer was stripped", async () => {
  const rig = await open();
  await serve(rig, "m");
  await cluster.vanish("Machine", "m");
  await rig.sweep();
  expect(await rig.allocations()).toEqual(["m 192.168.0.2 quarantined"]);
});

it("keeps an address held while a namesake that is being deleted shows it, and quarantines it then", async () => {
  const rig = await open();
  await serve(rig, "m");
  const { spec } = await cluster.get("Machine", "m");
  await cluster.vanish("Machine", "m");
  await cluster.create(machine("m", spec.providerSpec.value, "", { finalizers: ["example.com/drain"] }));
  await cluster.delete("Machine", "m");
  await rig.sweep();
  expect([await rig.allocations(), await rig.findings()]).toEqual([["m 192.168.0.2"], []]);
  await cluster.vanish("Machine", "m");
  await rig.sweep();
  expect(await rig.allocations()).toEqual(["m 192.168.0.2 quarantined"]);
});

it("shares a subnet with claims without a collision", async () => {
  await cluster.create(ipPool("10.0.0.0/26", { gateway: "10.0.0.1" }));
  await cluster.createAtOnce([
    ...numbered(30).map((name) => claim(name)),
    ...numbered(31, "m").map((name) => machine(name)),
  ]);
  (
    await openRig([
      { cluster, functions: { "claim-binding": {}, "machine-ip": { networks: ["10.0.0.0/26,10.0.0.1"] } } },
    ])
  ).run();
  const all = async () =>
    Object.values({ ...(await bindings(cluster)), ...(await addresses()) }).map((each) => each?.split("/")[0]);
  await expect.poll(all).toHaveLength(61);
  expect(new Set(await all()).size).toBe(61);
});

it.each([
  ["10.0.0.0/24", "networks[0]: must be CIDR,GATEWAY,DNS"],
  ["10.0.0.0/24,fd00::1", "networks[0].gateway: is not of the CIDR's family"],
  ["10.0.0.0/24,10.0.0.1,dns", "networks[0].dnsServers[0]:"],
  ["10/8,10.0.0.1", "networks[0].cidr:"],
])("refuses the network %s", (network, message) => {
  expect(() => parse(machineConfig, { networks: [network] })).toThrow(message);
});

it("gets its write past a webhook that keeps the spec immutable", async () => {
  const [cert, key] = ["crt", "key"].map((ending) => readFileSync(join(cluster.plane.folder, `apiserver.${ending}`)));
  const webhook = createServer({ cert, key }, async (request, reply) => {
    const {
      apiVersion,
      kind,
      request: { uid, object, oldObject },
    } = await json(request);
    const strip = [{ op: "remove", path: `/metadata/annotations/${BYPASS.replace("/", "~1")}` }];
    const verdict =
      object.metadata.annotations[BYPASS] === "true"
        ? { allowed: true, patchType: "JSONPatch", patch: Buffer.from(JSON.stringify(strip)).toString("base64") }
        : { allowed: isDeepStrictEqual(object.spec, oldObject.spec), status: { message: "machine.spec is immutable" } };
    reply
      .setHeader("content-type", "application/json")
      .end(JSON.stringify({ apiVersion, kind, response: { uid, ...verdict } }));
  });
  await once(webhook.listen(0, "127.0.0.1"), "listening");
  const clientConfig = { url: `https://127.0.0.1:${webhook.address().port}`, caBundle: cert.toString("base64") };
  const rules = [
    { apiGroups: ["cluster.k8s.io"], apiVersions: ["*"], operations: ["UPDATE"], resources: ["machines"] },
  ];
  // Only for labelled Machines, so that it cannot outlast this test's.
  const hook = {
    name: "machines.test.ipledger.io",
    clientConfig,
    rules,
    objectSelector: { matchLabels: { guarded: "yes" } },
    sideEffects: "None",
    admissionReviewVersions: ["v1"],
  };
  await createAll(cluster.plane.admin, [
    {
      apiVersion: "admissionregistration.k8s.io/v1",
      kind: "MutatingWebhookConfiguration",
      metadata: { name: "machines" },
      webhooks: [hook],
    },
  ]);
  stopAfterTest(webhook, () => cluster.vanish("Machine", "m").then(() => webhook.close()));
  await cluster.create(machine("m", {}, "ipam", { labels: { guarded: "yes" } }));
  const changeSpec = () =>
    cluster
      .send("PATCH", `${cluster.path("Machine", "m")}?dryRun=All`, { spec: { x: 1 } })
      .catch(({ message }) => message);
  await expect.poll(changeSpec).toContain("machine.spec is immutable");

  const rig = await open();
  await rig.reconcile("Machine", "m");
  expect([await addresses(), await annotations("m")]).toEqual([{ m: "192.168.0.2/16" }, { [INITIALIZERS]: "" }]);
  expect(rig.writes.filter((each) => /^PATCH .*machines/.test(each))).toHaveLength(2);
});
