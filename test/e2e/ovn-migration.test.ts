import { beforeAll, expect, it } from "vitest";
import { allocationsOf } from "../../shared/ledger/index.ts";
import { useClouds } from "../support/clouds.ts";
import { inProcess } from "../support/commands.ts";
import { crdsOf } from "../support/crds.ts";
import { addHost, addNamespace, EGRESS, listings, PREFIX } from "../support/egress.ts";
import { openRig, stopAfterTest, useCluster } from "../support/fixtures.ts";
import { migrationSteps, nodeAnnotations, Ovn, rollbackSteps, setNetwork } from "../support/ovn.ts";

const clouds = useClouds();
const cluster = useCluster("sdn", "ovn", "network-operator");
let [newOvn] = [];
beforeAll(async () => {
  newOvn = await Ovn.install(cluster);
});

const BOTH = { "egress-ip": EGRESS, "egress-ovn": { ranges: ["10.0.1.0/28"] } };
const BEGAN = { bank: ["10.0.1.50", "10.0.1.51"], shop: ["10.0.1.4"] };
const HELD = ["bank 10.0.1.50", "bank 10.0.1.51", "shop 10.0.1.4"];
const SDN_CRDS = crdsOf("sdn").filter(({ spec }) => spec.group === "network.openshift.io");
const crdPath = ({ metadata }) => `/apis/apiextensions.k8s.io/v1/customresourcedefinitions/${metadata.name}`;
const ec2Writes = () => clouds.ec2.calls.filter(({ action }) => !action.startsWith("Describe"));

async function onSdn(functions = BOTH) {
  await cluster.create({
    kind: "Network",
    metadata: { name: "cluster" },
    spec: { defaultNetwork: { type: "OpenShiftSDN" } },
  });
  for (const name of ["h1", "h2"]) {
    const { addresses } = await addHost(cluster, clouds.ec2.vpc, name);
    await cluster.patch("Node", name, { metadata: { annotations: nodeAnnotations(`${addresses[0]}/24`, 14) } });
  }
  await addNamespace(cluster, "shop");
  await addNamespace(cluster, "bank", BEGAN.bank.join());
  const rig = await openRig([{ cluster, functions }]);
  // In the first sweep, one function waits for the other's import.
  for (const _ of [0, 1]) await rig.sweep();
  expect(await rig.allocations()).toEqual(HELD);
  clouds.ec2.calls.length = 0;
  rig.logs.length = 0;
  return rig;
}

async function removeCrd(crd) {
  await cluster.send("DELETE", crdPath(crd));
  await expect.poll(() => cluster.send("GET", crdPath(crd)).catch(({ code }) => code)).toBe(404);
}

/** Deletes SDN's CRDs, which ends only if no finalizer stands in the way, and can put them back with bare objects. */
async function sdnApi() {
  const bare = [];
  for (const kind of ["HostSubnet", "NetNamespace"])
    for (const { metadata, egressIPs: _, ...fields } of await cluster.list(kind))
      bare.push({ ...fields, kind, metadata: { name: metadata.name } });
  let isRemoved = false;
  const restoreSdn = async () => {
    if (!isRemoved) return;
    isRemoved = false;
    await cluster.install(SDN_CRDS);
    await cluster.create(...bare);
  };
  const removeSdn = async () => {
    isRemoved = true;
    for (const crd of SDN_CRDS) await removeCrd(crd);
  };
  stopAfterTest({ stop: restoreSdn });
  return { removeSdn, restoreSdn };
}

/**
 * Sweeps with new instances that are killed just after their first write, again and again until they have nothing left
 * to write. So they die once after every write that they make, and the addresses are looked at each time.
 */
async function sweepKilledAtEachWrite(rig) {
  for (let [hasWritten, lives] = [true, 0]; hasWritten; lives++) {
    expect(lives).toBeLessThan(40);
    hasWritten = false;
    rig.restart();
    rig.intercept = async (request, send) => {
      if (hasWritten) throw new Error("killed");
      const before = rig.writes.length;
      const response = await send();
      if (rig.writes.length > before && !request.path.endsWith("/events")) hasWritten = true;
      if (hasWritten) throw new Error("killed");
      return response;
    };
    await rig.sweep().catch(() => {});
    rig.intercept = (_, send) => send();
    expect(await rig.allocations()).toEqual(expect.arrayContaining(HELD));
  }
}

async function expectQuiet(rig, functionName, began) {
  expect(began.map(([, id]) => typeof id)).toEqual(HELD.map(() => "string"));
  expect(await tenures(rig)).toEqual(began.map(([range, id]) => [range, id, functionName]));
  expect([await rig.findings(), await rig.furtherWrites()]).toEqual([[], []]);
  expect(rig.logs.filter(({ outcome }) => ["alarm", "released", "quarantined"].includes(outcome))).toEqual([]);
}

async function tenures(rig) {
  const found = [];
  for (const name of Object.keys(BOTH))
    for (const { allocation } of allocationsOf(await rig.ledger.ownersOf(`a/${name}`)))
      found.push([allocation.range, allocation.tenure, name]);
  return found.sort();
}

async function placedByNamespace() {
  const egressIps = await cluster.list("EgressIP");
  return Object.fromEntries(
    egressIps.map(({ metadata, status }) => [metadata.name.slice(9), status.items.map((each) => each.egressIP).sort()]),
  );
}

it.each([
  ["converts every Namespace", true],
  ["converts none", false],
])("keeps every address through a migration that %s, and through its rollback", async (_, converts) => {
  // OVN's own CRD comes only with the migration.
  const [egressIps] = crdsOf("ovn").filter(({ spec }) => spec.names.kind === "EgressIP");
  await removeCrd(egressIps);
  const [rig, ovn] = [await onSdn(), newOvn()];
  expect(await rig.findings()).toEqual([]);
  await rig.sweep();
  expect(rig.logs.filter(({ severity }) => ["warning", "error"].includes(severity))).toEqual([]);
  await cluster.install([egressIps]);
  const [began, api] = [await tenures(rig), await sdnApi()];
  const steps = migrationSteps(cluster, { converts, ...api });
  for (const step of steps) {
    await step();
    await sweepKilledAtEachWrite(rig);
    if (step === steps[4]) {
      const sdn = [...(await cluster.list("HostSubnet")), ...(await cluster.list("NetNamespace"))];
      expect(sdn.flatMap(({ metadata }) => metadata.finalizers ?? [])).toEqual([]);
      expect(await listings(cluster)).toEqual({});
    }
    await ovn.pass();
  }
  await sweepKilledAtEachWrite(rig);
  expect([await placedByNamespace(), ec2Writes()]).toEqual([BEGAN, []]);
  await expectQuiet(rig, "egress-ovn", began);

  for (const step of rollbackSteps(cluster, api)) {
    await step();
    await sweepKilledAtEachWrite(rig);
  }
  const nets = await cluster.list("NetNamespace");
  expect(Object.fromEntries(nets.map(({ netname, egressIPs }) => [netname, egressIPs]))).toEqual(BEGAN);
  expect([await cluster.list("EgressIP"), ec2Writes()]).toEqual([[], []]);
  await expectQuiet(rig, "egress-ip", began);
});

it("hands over by events alone, and serves a Namespace that opted in meanwhile", async () => {
  const rig = await onSdn();
  const steps = migrationSteps(cluster, { converts: false, removeSdn: () => addNamespace(cluster, "late") });
  stopAfterTest(newOvn().run());
  rig.run();
  for (const step of steps) await step();
  await expect.poll(() => placedByNamespace().catch(String)).toEqual({ ...BEGAN, late: ["10.0.1.5"] });
});

it("releases nothing for a Namespace that opts out during a migration, until that has ended", async () => {
  const rig = await onSdn();
  const steps = migrationSteps(cluster, { converts: true, removeSdn() {} });
  for (const step of steps.slice(0, -1)) await step();
  await cluster.patch("Namespace", "shop", { metadata: { annotations: { [`${PREFIX}egressipam`]: null } } });
  await rig.sweep();
  expect(await rig.allocations()).toEqual(HELD);
  await steps.at(-1)();
  await rig.sweep();
  expect([await rig.allocations(), await cluster.get("EgressIP", "egressip-shop")]).toEqual([
    HELD.slice(0, 2),
    undefined,
  ]);
});

it("keeps the addresses with egress-ip alone, with no alarm, for an egress-ovn that replaces it afterwards", async () => {
  const rig = await onSdn({ "egress-ip": EGRESS });
  const began = await tenures(rig);
  for (const step of migrationSteps(cluster, { converts: true, ...(await sdnApi()) })) {
    await step();
    await rig.sweep();
  }
  await expectQuiet(rig, "egress-ip", began);

  const next = await openRig([{ cluster, functions: { "egress-ovn": BOTH["egress-ovn"] } }], rig.config.ledger);
  await newOvn().pass();
  await next.sweep();
  expect(await placedByNamespace()).toEqual(BEGAN);
  await expectQuiet(next, "egress-ovn", began);
});

it("keeps an address that was set by hand held through a rollback, with no finding", async () => {
  const rig = await onSdn();
  await addNamespace(cluster, "own", undefined, { egressIPs: ["10.0.1.60"] }, false);
  const unchanged = { removeSdn() {}, restoreSdn() {} };
  for (const step of [
    ...migrationSteps(cluster, { converts: true, ...unchanged }),
    ...rollbackSteps(cluster, unchanged),
  ]) {
    await step();
    await rig.sweep();
  }
  expect([await rig.allocations(), await rig.findings()]).toEqual([[...HELD, "egressip-own 10.0.1.60"].sort(), []]);
});

it("lets a Namespace go that never got an address, with egress-ip alone on OVN", async () => {
  const rig = await onSdn({ "egress-ip": EGRESS });
  await addNamespace(cluster, "late", "10.9.9.9");
  await rig.sweep();
  const finalizers = async () => (await cluster.get("Namespace", "late")).metadata.finalizers;
  expect(await finalizers()).toHaveLength(1);
  await setNetwork(cluster, { defaultNetwork: { type: "OVNKubernetes" } });
  await cluster.delete("Namespace", "late");
  await rig.sweep();
  expect(await finalizers()).toBeUndefined();
});

it("puts the addresses back on hosts when a migration is called off halfway", async () => {
  const rig = await onSdn();
  const began = await tenures(rig);
  for (const step of migrationSteps(cluster, { converts: false }).slice(0, 3)) await step();
  await rig.sweep();
  await setNetwork(cluster, { defaultNetwork: { type: "OpenShiftSDN" }, migration: null });
  await rig.sweep();
  expect(Object.keys(await listings(cluster)).sort()).toEqual(began.map(([range]) => range));
  await expectQuiet(rig, "egress-ip", began);
});

it("fights no migration under roles that cannot read the operator's object, and doctor says so", async () => {
  const path = "/apis/rbac.authorization.k8s.io/v1/clusterroles";
  const isOperators = ({ apiGroups }) => apiGroups?.includes("operator.openshift.io");
  const roles = (await cluster.send("GET", path)).items.filter(({ rules }) => rules?.some(isOperators));
  const setRules = async (keep) => {
    for (const { metadata, rules } of roles)
      await cluster.send("PATCH", `${path}/${metadata.name}`, { rules: rules.filter(keep) });
  };
  const rig = await onSdn({ "egress-ip": EGRESS });
  await setRules((rule) => !isOperators(rule));
  stopAfterTest({ stop: () => setRules(() => true) });
  const doctor = async () => (await inProcess(["doctor", "--config", rig.configFile])).stdout;
  await expect.poll(doctor).toMatch(/problem.*may not get networks.operator.openshift.io/);
  for (const step of migrationSteps(cluster, { converts: false }).slice(0, 3)) await step();
  const before = await listings(cluster);
  await rig.sweep();
  expect([await listings(cluster), await rig.allocations()]).toEqual([before, HELD]);
});
