/** What an operator does to a fleet while its users carry on. Each story ends with one config deployed. */

import { planClusterMove, planClusterRename, planClusterRetire } from "../../app/index.ts";
import { MemoryStore } from "../../shared/ledger/memory-store.ts";
import { claim, inCluster, ipAddress, ipPool, OPENSHIFT } from "../support/claims.ts";
import { machine } from "../support/machines.ts";
import { instance, prefix } from "../support/prefixes.ts";
import { privateRange } from "./operator.ts";

const CLAIM = "IPAddressClaim";

async function twoClusters(operator, more) {
  const deployment = await operator.install(["a", "b"].map((name) => operator.entry(name, more)));
  await operator.dawdle(8000);
  return deployment;
}

function reserveAny(operator, entries) {
  return operator.reserve(`10.0.0.${1 + operator.scheduler.upTo(5)}`, entries);
}

/** Both clusters get a pool that the users leave alone. The result makes a claim on it. */
function sparePool(operator) {
  for (const name of "ab") operator.cluster(name).create(ipPool("10.0.9.0/26", {}, { name: "spare" }));
  let made = 0;
  return (cluster) => {
    const name = `spare${made++}`;
    operator.cluster(cluster).create(claim(name, {}, { ...OPENSHIFT, name: "spare" }));
    return () => operator.cluster(cluster).get(CLAIM, name).status?.addressRef;
  };
}

async function moveTo(operator, space) {
  const before = operator.entries;
  const entries = before.map((entry) => ({ ...entry, space }));
  const [{ name }] = entries;
  // A colleague, whose config is still the old one.
  void operator.dawdle(600).then(() => reserveAny(operator, before));
  await operator.reshape(entries, `move ${name} to ${space}`, (fleet) => planClusterMove(fleet, name, space));
  for (const other of entries.slice(1))
    await operator.run(`move ${other.name} to ${space}`, (fleet) => planClusterMove(fleet, other.name, space), {
      isImpatient: false,
    });
}

function renameTo(operator, to) {
  const [first, ...others] = operator.entries;
  const entries = [{ ...first, name: to }, ...others];
  return operator.reshape(entries, `rename ${first.name} to ${to}`, (fleet) =>
    planClusterRename(fleet, first.name, to),
  );
}

async function move(operator) {
  await twoClusters(operator);
  await reserveAny(operator);
  await moveTo(operator, "t");
}

async function rename(operator) {
  await twoClusters(operator);
  await renameTo(operator, "a2");
}

/** Two changes, the second often undoing the first, while a forgotten copy of the first command may still be running. */
async function reshapeTwice(operator) {
  await twoClusters(operator);
  operator.world.onCommit = (writes, before) => {
    const membersOf = (document) => (document?.collection === "spaces" ? JSON.parse(document.body).members : {});
    for (const [i, write] of writes.entries())
      for (const [name, { epoch = 0 }] of Object.entries(membersOf(before[i])))
        if ((membersOf(write)[name]?.epoch ?? 0) < epoch) operator.world.violations.push(`${name} went back a step`);
  };
  const [there, back] = operator.scheduler.pick([
    [() => moveTo(operator, "t"), () => moveTo(operator, "s")],
    [() => renameTo(operator, "a2"), () => renameTo(operator, "a")],
    [() => renameTo(operator, "a2"), () => moveTo(operator, "t")],
  ]);
  await there();
  await back();
}

/** The new cluster has a Machine already, in a range that only it uses, and cannot be reached at first. */
async function join(operator) {
  const { world, scheduler, users } = operator;
  operator.machineRanges.c = privateRange("c");
  const newcomer = operator.cluster("c");
  newcomer.create(machine("old", { network: { cidr: "10.0.3.1/29" } }, ""), claim("first", {}, inCluster()));
  const old = await twoClusters(operator);
  const joining = scheduler.random() < 0.7;
  world.onLog = (message, { cluster }) => {
    if (joining && cluster !== "c" && /until.* c\//.test(message))
      world.violations.push(`${cluster} paused: ${message}`);
  };
  newcomer.isDown = scheduler.random() < 0.5;
  operator.entries = [...operator.entries, operator.entry("c", { joining })];
  world.deploy(operator.entries);
  users.clusters = ["a", "b", "c"];
  await operator.dawdle(8000);
  newcomer.isDown = false;
  await operator.dawdle(8000);
  old.stop();
}

/** Its machines are switched off. Its API server may stay up, and the old config goes on naming it for a while. */
async function retire(operator) {
  const { judge, users, scheduler } = operator;
  await twoClusters(operator);
  const leaver = operator.cluster("b");
  leaver.isDown = scheduler.random() < 0.5;
  users.clusters = ["a"];
  for (const object of leaver.objects) judge.ignore(object);
  // The machines of its stripped objects are switched off too, and their quarantines end with no cool-down.
  for (const uid of judge.abandoned)
    if (uid.startsWith("b") && judge.abandoned.delete(uid)) judge.ignore({ metadata: { uid } });
  await operator.reshape([operator.entries[0]], "retire b", async (fleet) => {
    const plan = await planClusterRetire(fleet, "b", "switched off");
    const apply = async () => {
      await plan.apply();
      if (!leaver.get(CLAIM, "late")) leaver.create(claim("late"));
    };
    return { apply };
  });
}

/** The ledger's folder is put back from a copy while ipledger is stopped. */
async function rollBack(operator) {
  const { world, scheduler, users } = operator;
  const deployment = await twoClusters(operator);
  const copy = operator.copyLedger(world.store.location);
  const start = scheduler.pick(["run", "run for each cluster", "functions"]);
  if (start === "functions") {
    // They compare nothing at their start, so they rely on the mark of a sweep.
    users.gapMs = 30_000;
    await scheduler.sleep(160_000);
    users.gapMs = 3000;
    await operator.withoutFaults(async () => {
      await operator.until(() => world.isQuiet);
      deployment.sweep();
      await operator.until(() => world.isQuiet);
    });
  }
  if (start === "run for each cluster") {
    const a = operator.cluster("a");
    a.create(claim("since", {}, inCluster()));
    users.pools = [OPENSHIFT];
    await operator.until(() => a.get(CLAIM, "since").status?.addressRef || operator.isFull("a"));
    if (!a.get(CLAIM, "since").status?.addressRef) return;
  }
  await operator.dawdle(15_000);
  await operator.stopAll();
  world.store = copy;
  await operator.dawdle(10_000);
  if (start === "functions") world.deploy(operator.entries);
  else {
    // A cluster that cannot be compared at the start is not waited for.
    await operator.withoutFaults(async () => {
      world.deploy(operator.entries, { isRun: true, only: start === "run" ? undefined : "a" });
      await scheduler.sleep(4000);
      if (start !== "run") world.deploy(operator.entries, { isRun: true, only: "b" });
      await scheduler.sleep(4000);
    });
  }
  await operator.dawdle(5000);
}

/** A backup is restored into another database, while the functions on the first go on for any length of time. */
async function restoreElsewhere(operator) {
  const { world, scheduler, users } = operator;
  const claimIn = sparePool(operator);
  const old = await twoClusters(operator);
  await reserveAny(operator);
  const copy = operator.copyLedger("elsewhere");
  await operator.dawdle(10_000);
  world.store = copy;
  users.gapMs = 4000;
  const isByCluster = scheduler.random() < 0.5;
  const restored = [world.deploy(operator.entries, { only: isByCluster ? "a" : undefined })];
  world.onCommit = (writes, [before]) => {
    const { location, generation } = writes[0].id === "clusters" ? JSON.parse(JSON.parse(writes[0].body).value) : {};
    if (location === old.store.location && !before.body.includes(`${generation}`))
      world.violations.push("the old ledger took a cluster back");
  };
  // Bursts that the two ledgers would serve in different orders: at once, and when the restored one may first issue.
  for (const start of [1000, 33_000]) {
    for (const cluster of "abab") void scheduler.sleep(start + scheduler.upTo(300)).then(() => claimIn(cluster));
  }
  await operator.dawdle(50_000);
  if (isByCluster) restored.push(world.deploy(operator.entries, { only: "b" }));
  for (const _ of [0, 1]) {
    await operator.dawdle(45_000);
    for (const deployment of [old, ...restored]) deployment.sweep();
  }
  await operator.dawdle(10_000);
  old.stop();
}

/** A colleague rebinds a cluster to the ledger on a laptop, and it is taken back later. */
async function takenByMistake(operator) {
  const { world, scheduler, users } = operator;
  Object.assign(users, { kinds: [CLAIM], pools: [inCluster()], gapMs: 10_000 });
  operator.expectLosses();
  const claimIn = sparePool(operator);
  const deployment = await twoClusters(operator);
  const [entry, store] = [operator.entries[0], new MemoryStore(undefined, "laptop")];
  await operator.rebind(entry, [entry], store);
  const laptop = world.deploy([entry], { store, isRun: true });
  await operator.until(claimIn("a"));
  await operator.withoutFaults(async () => {
    deployment.sweep();
    await scheduler.sleep(15_000);
  });
  claimIn("b");
  await operator.dawdle(10_000);
  laptop.stop();
  await operator.rebind(entry, operator.entries, world.store);
}

async function freeze(operator) {
  const { scheduler, users } = operator;
  await twoClusters(operator);
  Object.assign(users, { kinds: [CLAIM, "Machine", "IPAllocation", "IPAllocation"], gapMs: 600 });
  scheduler.delayOf = ({ name }, write) => /^function/.test(name) && /^COMMIT/.test(write) && scheduler.upTo(1500);
  await operator.dawdle(2000);
  // The first prefix of a NetworkInstance creates that instance's space.
  operator.cluster("a").create(instance("new"), prefix("q", "10.2.0.0/24", {}, { networkInstance: "new" }));
  await operator.dawdle(400);
  await operator.whileFrozen("s", async () => {
    users.gapMs = 4000;
    await scheduler.sleep(5000);
    if (scheduler.random() < 0.4) await moveTo(operator, "t");
  });
}

/** Nothing is deleted between the snapshot and the restore: that would bring back objects whose machines are gone. */
async function restoreEtcd(operator) {
  const { judge, users } = operator;
  await twoClusters(operator);
  const cluster = operator.cluster("a");
  users.actions = ["create"];
  const restore = cluster.snapshot();
  const saved = new Map(cluster.objects.map(({ metadata }) => [metadata.uid, metadata.finalizers?.length]));
  await operator.dawdle(12_000);
  for (const object of cluster.objects) {
    const { uid, name, finalizers } = object.metadata;
    if (saved.has(uid)) judge.mayForget(object);
    else judge.abandon(object);
    // The restore takes our finalizer off it, so a deletion before its next reconcile ends in a quarantine.
    if (saved.get(uid) !== finalizers?.length) judge.abandonedNames.add(name);
  }
  operator.scheduler.note("operator: restores etcd of a");
  restore();
  users.actions = undefined;
  await operator.dawdle(12_000);
}

/** The steps of `clusterctl move`, with any time between them. */
async function clusterctlMove(operator) {
  const { world, judge } = operator;
  const [a, b] = ["a", "b"].map((name) => operator.cluster(name));
  a.create(claim("moved"));
  await twoClusters(operator);
  const address = a.get(CLAIM, "moved").status?.addressRef && a.get("IPAddress", "moved").spec.address;
  if (!address) return;
  const annotate = (cluster, kind, key, value) =>
    cluster.patch(kind, "moved", { metadata: { annotations: { [key]: value } } });
  const copy = (kind) => () => {
    const { metadata, spec } = a.get(kind, "moved");
    b.create({
      kind,
      metadata: { name: "moved", annotations: metadata.annotations, finalizers: metadata.finalizers },
      spec,
    });
  };
  const steps = [
    () => annotate(a, CLAIM, "cluster.x-k8s.io/paused", ""),
    copy(CLAIM),
    copy("IPAddress"),
    () => {
      judge.abandon(a.get(CLAIM, "moved"));
      judge.mayForget(a.get(CLAIM, "moved"));
      a.vanish("IPAddress", "moved");
    },
    () => {
      annotate(a, CLAIM, "clusterctl.cluster.x-k8s.io/delete-for-move", "");
      a.delete(CLAIM, "moved");
    },
    () => a.vanish(CLAIM, "moved"),
    () => annotate(b, CLAIM, "cluster.x-k8s.io/paused", null),
  ];
  for (const step of steps) {
    step();
    await operator.dawdle(2000);
  }
  await operator.dawdle(5000);
  if (b.get("IPAddress", "moved")?.spec.address !== address) world.violations.push(`the moved claim lost ${address}`);
}

/** A busy pool changes its space, several times. */
async function movePool(operator) {
  const { users } = operator;
  Object.assign(users, { kinds: [CLAIM], pools: [inCluster()], gapMs: 1000, clusters: ["a"] });
  operator.movesPools = true;
  const deployment = await operator.install([operator.entry("a", { allowedSpaces: ["blue"] })]);
  // A pool that was never served in its first space is a new pool of the second, and has nothing to take along.
  const isServed = () => operator.cluster("a").get("InClusterIPPool", "pool").metadata.finalizers?.length > 0;
  for (; !isServed(); deployment.sweep()) await operator.scheduler.sleep(2000);
  await operator.reserve("10.0.1.2");
  // An allocation in the old space is then often still under way when the pool has moved, and so is the fence on it.
  const { scheduler } = operator;
  scheduler.delayOf = (_, write) =>
    /^COMMIT.*"allocated".*"name":"s"/.test(write)
      ? scheduler.upTo(3000)
      : /^COMMIT.*"name":"late.*"holdings":\[\]/.test(write) && scheduler.upTo(8000);
  const cluster = operator.cluster("a");
  const annotate = (kind, name, annotations) => cluster.patch(kind, name, { metadata: { annotations } });
  cluster.create(claim("early", {}, inCluster()));
  for (const [i, space] of ["blue", "s", "blue"].entries()) {
    await operator.dawdle(scheduler.pick([300, 5000]));
    if (i === 0) {
      await operator.dawdle(8000);
      cluster.create(claim("late", {}, inCluster()));
      await operator.dawdle(600);
    }
    scheduler.note(`operator: moves the pool to ${space}`);
    annotate("InClusterIPPool", "pool", { "ipledger.io/space": space });
    annotate(CLAIM, "early", { "cluster.x-k8s.io/paused": "" });
    await operator.dawdle(300);
    annotate(CLAIM, "early", { "cluster.x-k8s.io/paused": null });
  }
  await operator.dawdle(5000);
}

/** While machine-ip is off, somebody else gives a Machine an address. */
async function switchOffAndOn(operator) {
  const { world, scheduler, users } = operator;
  operator.machineRanges.a = privateRange("a");
  Object.assign(users, { kinds: [CLAIM], pools: [OPENSHIFT] });
  await twoClusters(operator);
  await operator.stopAll();
  users.isAway = true;
  scheduler.now += 20 * 60_000;
  operator.cluster("a").create(machine("by-hand", { network: { cidr: "10.0.1.1/29" } }, ""), machine("next"));
  world.deploy(operator.entries);
  Object.assign(users, { isAway: false, kinds: [CLAIM, "Machine"] });
  await operator.dawdle(5000);
}

/** The old config runs on beside the new one for a while. The pool has another provider's address in it. */
async function switchIndependentPools(operator) {
  const { world, scheduler, users, judge } = operator;
  Object.assign(users, { kinds: [CLAIM], pools: [inCluster()], gapMs: 1000, clusters: ["a"] });
  operator.cluster("a").create(ipAddress("theirs", "10.0.1.1", { ...OPENSHIFT, apiGroup: "example.com" }));
  judge.reservations.set("10.0.1.1", true);
  const entry = (independentPools) =>
    operator.entry("a", { functions: { "claim-binding": { poolKinds: ["InClusterIPPool"], independentPools } } });
  operator.movesPools = true;
  let independent = scheduler.random() < 0.5;
  await operator.install([entry(independent)]);
  // A pool that was never served in its first space has no cool-downs there.
  const isServed = () => operator.cluster("a").get("InClusterIPPool", "pool").metadata.finalizers?.length > 0;
  for (; !isServed(); world.running[0].sweep()) await scheduler.sleep(2000);
  scheduler.delayOf = (_, write) => /^COMMIT.*"allocated"|PATCH.*recorded-in/.test(write) && scheduler.upTo(3000);
  for (const _ of [0, 1]) {
    await operator.dawdle(5000);
    const old = world.running;
    independent = !independent;
    scheduler.note(`operator: sets independentPools to ${independent}`);
    operator.entries = [entry(independent)];
    world.deploy(operator.entries);
    await operator.dawdle(10_000);
    for (const deployment of old) deployment.stop();
  }
  await operator.dawdle(5000);
}

export const STORIES = {
  move,
  rename,
  reshapeTwice,
  join,
  retire,
  rollBack,
  restoreElsewhere,
  takenByMistake,
  freeze,
  restoreEtcd,
  clusterctlMove,
  movePool,
  switchOffAndOn,
  switchIndependentPools,
};
