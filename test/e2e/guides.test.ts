// @module-tag slow
import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { createAll, packagePath, readManifests } from "../../testkit/manifests.ts";
import { asking, bindAll, bindings, claim, inCluster, inherit, ipPool } from "../support/claims.ts";
import { external, useClouds } from "../support/clouds.ts";
import { addHost, addNamespace, assignments, EGRESS, listings } from "../support/egress.ts";
import { openRig, useCluster } from "../support/fixtures.ts";
import { blocksOf, shellIn } from "../support/guides.ts";
import { machine, machineAddresses } from "../support/machines.ts";
import { startDeployment } from "../support/originals.ts";
import { allocation, inheritReady, instance, prefix, results } from "../support/prefixes.ts";
import { ipledger, logLines, writeConfig } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";

const clouds = useClouds();
const cluster = useCluster(
  "cluster-api",
  "ippool",
  "in-cluster",
  "machines",
  "nephio",
  "sdn",
  "metallb",
  "network-claims",
  "metal3",
);
const admin = () => ({ kubeconfig: cluster.plane.kubeconfig });

const shell = (...args) => shellIn(cluster, ...args);

it("takes a cluster from every original controller to ipledger and back, with no address changed", async () => {
  await cluster.create(ipPool("10.0.0.0/24"), {
    kind: "InClusterIPPool",
    metadata: { name: "pool" },
    spec: { addresses: ["10.3.0.0/24"], prefix: 24 },
  });
  await inherit(cluster, "openshift", "10.0.0.7");
  await inherit(cluster, "provider", "10.3.0.7", inCluster(), { finalizers: ["ipam.cluster.x-k8s.io/ReleaseAddress"] });
  await cluster.create(machine("m", { network: { cidr: "10.2.0.7/24" } }, ""), instance());
  for (const object of [prefix("p", "10.4.0.1/24"), allocation("x", { prefix: "10.4.0.7/32" })])
    await inheritReady(cluster, object);
  clouds.gce.instances.set("p/z/n", [external("2001:db8::")]);
  await cluster.create({
    kind: "Node",
    metadata: { name: "n" },
    spec: { providerID: "gce://p/z/n", podCIDR: "2001:db8::/96" },
  });
  await addHost(cluster, clouds.ec2.vpc, "h", { fields: { egressIPs: ["10.0.1.7"] } });
  await addNamespace(cluster, "shop", "10.0.1.7", { egressIPs: ["10.0.1.7"] });
  await startDeployment(cluster, "old", "example.com/machine-ipam-controller");
  const addresses = () =>
    Promise.all([
      bindings(cluster),
      machineAddresses(cluster),
      results(cluster),
      listings(cluster),
      assignments(clouds.ec2.vpc),
      cluster.get("Node", "n").then(({ spec }) => spec.podCIDRs),
    ]);
  const before = await addresses();

  const functions = {
    "claim-binding": {},
    "prefix-allocation": {},
    "machine-ip": { networks: ["10.2.0.0/24,10.2.0.1"] },
    "node-pod-cidr": { gceEndpoint: clouds.gce.url },
    "egress-ip": EGRESS,
  };
  const config = writeConfig({ clusters: [{ name: "a", ...admin(), functions }] });
  expect(await ipledger(["doctor", "--config", config])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("Deployment default/old is running"),
  });
  const sh = shell(config);
  const [look, stop, run, check] = blocksOf("migrating.md", "To ipledger");
  expect(await sh(look + stop)).toContain("Would record 7 addresses");
  const running = sh.start(run);
  await expect
    .poll(() => new Set(logLines(running).flatMap((line) => (line.outcome === "swept" ? [line.function] : []))).size)
    .toBe(5);
  await sh(check);
  expect(await addresses()).toEqual(before);

  await running.stop("SIGTERM");
  await sh(blocksOf("migrating.md", "And back").join(""));
  expect(await addresses()).toEqual(before);
  const finalizers = (await Promise.all([...cluster.kinds.keys()].map((kind) => cluster.list(kind))))
    .flat()
    .flatMap(({ metadata }) => metadata.finalizers ?? []);
  expect([
    finalizers.filter((each) => each.startsWith("ipledger.io/")),
    finalizers.includes("ipam.cluster.x-k8s.io/ReleaseAddress"),
  ]).toEqual([[], true]);
});

it("has examples that the API server accepts as they are", async () => {
  const examples = readManifests(packagePath("examples"));
  expect(await createAll(cluster.plane.admin, examples)).toHaveLength(examples.length);
});

async function incident(heading, variables, ledger) {
  const rig = await openRig([{ cluster: admin(), functions: { "claim-binding": {} } }], ledger);
  return Object.assign(rig, {
    follow: () => shell(rig.configFile, variables)(blocksOf("runbook.md", heading).join("")),
  });
}

it("finds out whether anything is served, and why a cluster is refused", async () => {
  const rig = await incident("Nothing is served");
  rig.run();
  expect(await rig.follow()).toMatch(/claim-binding +passed/);
  expect(await (await incident("A cluster is refused")).follow()).toContain("it belongs to ledger");
});

it("gets a waiter out of a full pool", async () => {
  await cluster.create(ipPool("10.0.0.0/30"));
  const rig = await incident("A pool is full", { POOL: "pool", WIDER_CIDR: "10.0.0.0/29" });
  await bindAll(cluster, rig, ["a", "b", "waiter"]);
  rig.run();
  expect(await rig.follow()).toContain("[##########] 100%");
  await expect.poll(() => bindings(cluster)).toHaveProperty("waiter", "10.0.0.3");
});

it("finds out why a claim is stuck", async () => {
  await cluster.create(ipPool("10.0.0.0/24"), claim("stuck", asking("10.0.0.1")));
  const rig = await incident("A claim is stuck", { CLAIM: "stuck", ADDRESS: "10.0.0.1" });
  await bindAll(cluster, rig, ["holder"]);
  expect(await rig.follow()).toMatch(/AddressHeld[\s\S]*IPAddressClaim\/default\/holder +held/);
});

it("frees what an etcd restore left in quarantine", async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  const rig = await incident("etcd was restored", { ADDRESS: "10.0.0.1" });
  await bindAll(cluster, rig, ["since"]);
  for (const kind of ["IPAddressClaim", "IPAddress"]) await cluster.vanish(kind, "since");
  await rig.sweep();
  const look = blocksOf("runbook.md", "An address is contested or quarantined").join("");
  expect(await shell(rig.configFile, { ADDRESS: "10.0.0.1" })(look)).toMatch(/since +quarantined/);
  expect([await rig.follow(), await rig.allocations()]).toEqual([expect.stringContaining("Quarantined"), []]);
});

it.each(["The ledger is lost", "The ledger is rolled back"])("recovers when: %s", async (heading) => {
  await cluster.create(ipPool("10.0.0.0/24"));
  const [path, replacement, RESERVATIONS] = [scratch(), scratch(), join(scratch(), "reserved.csv")];
  writeFileSync(RESERVATIONS, "address\n10.0.0.99\n");
  const old = await incident(heading, {}, { path });
  await bindAll(cluster, old, ["first"]);
  if (heading.includes("rolled back")) cpSync(join(path, "data.mdb"), join(replacement, "data.mdb"));
  await bindAll(cluster, old, ["second"]);
  const rig = await incident(heading, { RESERVATIONS }, { path: replacement });
  await rig.follow();
  await bindAll(cluster, rig, ["third"]);
  expect(await bindings(cluster)).toEqual({ first: "10.0.0.1", second: "10.0.0.2", third: "10.0.0.3" });
});

it("lets deletions go on when the cloud side is gone", async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  await bindAll(cluster, await incident(""), ["kept", "deleted"]);
  await cluster.delete("IPAddressClaim", "deleted");
  const config = writeConfig({
    ledger: { firestore: { project: "gone" } },
    clusters: [{ name: "a", ...admin(), functions: { "claim-binding": {} } }],
  });
  expect(
    await shell(config, { FIRESTORE_EMULATOR_HOST: "127.0.0.1:9" })(
      blocksOf("runbook.md", "Google Cloud or AWS is down").join(""),
    ),
  ).toMatch(/problem .* ledger .* unavailable/);
  expect(await bindings(cluster)).toEqual({ kept: "10.0.0.1" });
});
