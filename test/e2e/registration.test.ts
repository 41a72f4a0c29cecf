/** The cluster's side of the registration, where kube-system is read-only as on GKE Autopilot. */
import { expect, it } from "vitest";
import { accessManifests } from "../support/access.ts";
import { makeReadOnly } from "../support/autopilot.ts";
import { bindAll, bindings, ipPool } from "../support/claims.ts";
import { openRig, stopAfterTest, useCluster } from "../support/fixtures.ts";
import { ipledger } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";

const cluster = useCluster("cluster-api", "ippool");
const open = (path = scratch()) => openRig([{ cluster, functions: { "claim-binding": {} } }], { path });
const makeKubeSystemReadOnly = async () => stopAfterTest(undefined, await makeReadOnly(cluster, "kube-system"));

const registrations = async () =>
  (await cluster.list("ConfigMap")).flatMap(({ metadata: { namespace, name } }) =>
    name.startsWith("ipledger") ? [`${namespace}/${name}`] : [],
  );

it("registers with no setting, shuts out another ledger, and detaches with no config", async () => {
  await makeKubeSystemReadOnly();
  await cluster.create(ipPool("10.0.0.0/24"));
  const rig = await open();
  await bindAll(cluster, rig, ["c"]);
  await bindAll(cluster, await open(), ["astray"]);
  expect([await bindings(cluster), await registrations()]).toEqual([
    { c: "10.0.0.1" },
    ["default/ipledger-registration"],
  ]);
  expect((await ipledger(["doctor", "-c", rig.configFile])).stdout).toContain("bound to this ledger");
  await ipledger(["detach", "--yes", "--kubeconfig", cluster.plane.kubeconfig], { cwd: scratch() });
  expect(await registrations()).toEqual([]);
});

it("keeps a registration that was made before kube-system became read-only, and still leaves its marks", async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  const path = scratch();
  await bindAll(cluster, await open(path), ["before"]);
  await makeKubeSystemReadOnly();
  const rig = Object.assign(await open(path), { skewMs: 5 * 60_000 });
  await rig.sweep();
  await bindAll(cluster, rig, ["after"]);
  const markIn = async (name) => Number((await cluster.get("ConfigMap", name)).data.mark);
  expect(await bindings(cluster)).toEqual({ before: "10.0.0.1", after: "10.0.0.2" });
  expect(await markIn("ipledger-registration")).toBeGreaterThan(await markIn("kube-system/ipledger"));
});

it("is not overruled by a ConfigMap that somebody puts into the default namespace", async () => {
  await cluster.create(ipPool("10.0.0.0/24"));
  const rig = await open();
  await rig.sweep();
  await cluster.create({ kind: "ConfigMap", metadata: { name: "ipledger-registration" }, data: { ledger: "another" } });
  rig.restart();
  await bindAll(cluster, rig, ["c"]);
  expect(await bindings(cluster)).toEqual({ c: "10.0.0.1" });
});

it("needs nothing installed in kube-system", () => {
  expect(accessManifests().filter(({ metadata }) => metadata.namespace === "kube-system")).toEqual([]);
});
