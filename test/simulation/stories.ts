/** What an operator does to a fleet while its users carry on. Each story ends with one config deployed. */

import { planClusterMove, planClusterRename, planClusterRetire } from "../../app/index.ts";
import { MemoryStore } from "../../shared/ledger/memory-store.ts";
import { asking, CONSUMER, claim, inCluster, ipAddress, ipPool, OPENSHIFT } from "../support/claims.ts";
import { machine } from "../support/machines.ts";
import { instance, prefix } from "../support/prefixes.ts";
import { privateRange, SHARED } from "./operator.ts";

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
  Object.assign(operator.users, { kinds: [CLAIM], pools: [OPENSHIFT] });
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
  operator.leavesPromptsOpen = true;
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
  Object.assign(users, { kinds: scheduler.pick([["Machine"], ["Machine"], [CLAIM, "Machine"]]), pools: [inCluster()] });
  newcomer.create(machine("old", { network: { cidr: "10.0.3.1/29" } }, ""));
  newcomer.create(users.kinds.includes(CLAIM) ? claim("first", {}, inCluster()) : machine("first"));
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
      // An object of b may have taken its namesake's machine over since, which the judge does not see.
      for (const { key, holdings } of operator.documents("owners"))
        if (key.cluster === "b") for (const { range } of holdings) judge.succeed(key.name, range);
      await plan.apply();
      leaver.create(users.kinds.includes(CLAIM) ? claim("late", {}, users.pools[0]) : machine("late"));
    };
    return { apply };
  });
}

/**
 * The ledger is copied at any moment, ipledger is killed at any later one, and the copy is put back in place. Each shape
 * is one of the cases in which docs/guarantees.md promises that this is noticed.
 */
async function rollBack(operator) {
  const { world, scheduler, users } = operator;
  const [sign, shape] = scheduler.pick([
    ["any cluster", "run"],
    ["any cluster", "run"],
    ["its own cluster", "run for each cluster"],
    ["a token", "run for each cluster"],
    ["a token", "run with b down"],
    ["a token", "functions"],
  ]);
  const claimIn = sign === "its own cluster" || scheduler.random() < 0.5 ? sparePool(operator) : undefined;
  const start = (names = ["a", "b"]) =>
    (shape === "run for each cluster" ? names : [undefined]).map((only) =>
      world.deploy(operator.entries, { isRun: shape !== "functions", only }),
    );
  operator.entries = ["a", "b"].map((name) => operator.entry(name));
  operator.expectLosses();
  let changedAt = scheduler.now;
  world.onCommit = (writes) => {
    if (writes.some(({ collection }) => collection === "spaces")) changedAt = scheduler.now;
  };
  const [first] = start();
  const isEarly = scheduler.random() < 0.2;
  await (isEarly ? operator.until(() => operator.documents("spaces").length > 0) : operator.untilImported(first));
  await operator.dawdle(isEarly ? 1000 : 8000);
  const copy = operator.copyLedger(world.store.location);
  const areBound = [...(sign === "its own cluster" ? "ab" : "b")].flatMap((name) => claimIn?.(name) ?? []);
  await operator.until(() => areBound.every((isBound) => isBound()));
  await operator.dawdle(scheduler.pick([0, 15_000]));
  if (sign === "a token") {
    users.isAway = true;
    await operator.withoutFaults(async () => {
      // A stall lasts up to 12 s. A sweep advances the token unless another has done so within half its period.
      await scheduler.sleep(shape === "functions" ? 160_000 : 13_000);
      if (shape === "functions") first.sweep();
      await operator.until(() => world.isQuiet && scheduler.now - changedAt >= 5000);
    });
    users.isAway = false;
  }
  await operator.stopAll();
  world.store = copy;
  await operator.dawdle(10_000);
  operator.cluster("b").isDown = shape === "run with b down";
  claimIn?.("a");
  if (sign === "a token") start();
  else {
    // A cluster whose first answer fails counts as not reached.
    await operator.withoutFaults(() => start(["a"]) && scheduler.sleep(8000));
    if (shape !== "run") start(["b"]);
  }
  await operator.dawdle(10_000);
  operator.cluster("b").isDown = false;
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
  const claimIn = sparePool(operator);
  // The laptop knows nothing of b, so the users keep to the pools that only one cluster has.
  const functions = { "claim-binding": { poolKinds: ["IPPool", "InClusterIPPool"] } };
  Object.assign(users, { pools: [inCluster()], gapMs: 10_000 });
  operator.expectLosses();
  const deployment = await twoClusters(operator, { functions });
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
  if (scheduler.random() < 0.3) users.kinds = ["IPAllocation"];
  await twoClusters(operator);
  users.gapMs = 600;
  scheduler.delayOf = ({ name }, write) => /^function/.test(name) && /^COMMIT/.test(write) && scheduler.upTo(1500);
  await operator.dawdle(2000);
  // The first prefix of a NetworkInstance creates that instance's space.
  operator.cluster("a").create(instance("new"), prefix("q", "10.2.0.0/24", {}, { networkInstance: "new" }));
  await operator.dawdle(400);
  await operator.whileFrozen("s", async () => {
    users.gapMs = 4000;
    await scheduler.sleep(5000);
    if (scheduler.random() < 0.25) await moveTo(operator, "t");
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

/** Two claims of one name have one address in turn. A restore leaves the ledger with one, and etcd with the other being deleted. */
async function restoreWhileDeleting(operator) {
  const { world, judge, users, scheduler } = operator;
  const [a, b] = ["a", "b"].map((name) => operator.cluster(name));
  const newClaim = (name, finalizers) =>
    claim(name, { finalizers, ...asking("10.0.9.1") }, { ...OPENSHIFT, name: "spare" });
  const bind = async (finalizers) => {
    await operator.sweepUntil(() => !a.get(CLAIM, "again"));
    a.create(newClaim("again", finalizers));
    await operator.sweepUntil(() => a.get(CLAIM, "again").status?.addressRef);
  };
  sparePool(operator);
  operator.expectLosses();
  users.isAway = true;
  await twoClusters(operator);
  await bind([]);
  a.delete(CLAIM, "again");
  const [restoreEtcd, copy] = [a.snapshot(), operator.copyLedger(world.store.location)];
  await bind([CONSUMER]);
  await operator.dawdle(5000);
  if (scheduler.random() < 0.5) {
    judge.abandon(a.get(CLAIM, "again"));
    scheduler.note("operator: restores etcd of a");
    restoreEtcd();
    b.create(newClaim("other"));
  } else {
    a.delete(CLAIM, "again");
    await operator.stopAll();
    world.store = copy;
    b.create(newClaim("again"));
    world.deploy(operator.entries, { isRun: true });
  }
  users.isAway = false;
  await operator.dawdle(12_000);
}

/** The steps of `clusterctl move`, with any time between them. */
async function clusterctlMove(operator) {
  const { world, judge } = operator;
  const [a, b] = ["a", "b"].map((name) => operator.cluster(name));
  Object.assign(operator.users, { kinds: [CLAIM], pools: [OPENSHIFT] });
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
  await operator.install([operator.entry("a", { allowedSpaces: ["blue"] })]);
  await operator.untilPoolsAreServed();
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
  Object.assign(users, { kinds: ["Machine"], isAway: true });
  // The first run may date its sweeps so far ahead that they are still in the future at the second.
  const isAhead = scheduler.random() < 0.3;
  if (isAhead) Object.assign(world, { storeHasClock: false }).scheduler.clockErrorOf = () => 25 * 60_000;
  await twoClusters(operator);
  await operator.stopAll();
  if (isAhead) scheduler.clockErrorOf = undefined;
  scheduler.now += 20 * 60_000;
  operator.cluster("a").create(machine("by-hand", { network: { cidr: "10.0.1.1/29" } }, ""), machine("next"));
  world.deploy(operator.entries);
  users.isAway = false;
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
  await operator.untilPoolsAreServed();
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

const withPools = (operator, names, independentPools) =>
  names.map((name) =>
    operator.entry(name, { functions: { "claim-binding": { poolKinds: ["InClusterIPPool"], independentPools } } }),
  );
const inClusterPool = (name, range) => ({
  kind: "InClusterIPPool",
  metadata: { name, annotations: { "ipledger.io/cool-down": "20s" } },
  spec: { addresses: [range], prefix: Number(range.split("/")[1]) },
});

/** Two clusters on one subnet, each with a deployment of its own, get another `independentPools` one after the other. */
async function disagreeOnPools(operator) {
  const { world, scheduler, users } = operator;
  // Pools of two names are one network only while somebody says that they are not independent, so then b always does.
  const names = scheduler.pick([["red"], ["red"], ["red", "blue"]]);
  for (const cluster of "ab")
    operator
      .cluster(cluster)
      .create(...names.map((name) => inClusterPool(name, SHARED)), inClusterPool("spare", "10.0.9.0/27"));
  Object.assign(users, { kinds: [CLAIM], pools: names.map((name) => inCluster(undefined, name)), gapMs: 2000 });
  operator.movesPools = true;
  const running = {};
  const deploy = (only, value) => {
    scheduler.note(`operator: sets independentPools of ${only} to ${value}`);
    const old = running[only];
    operator.entries = withPools(operator, ["a", "b"], value && (names.length === 1 || only === "a"));
    running[only] = world.deploy(operator.entries, { only });
    // The users' pool is soon full of addresses that only their former owners can get.
    operator.cluster(only).create(claim(`spare${scheduler.ids++}`, {}, inCluster(undefined, "spare")));
    return operator.dawdle(3000).then(() => old?.stop());
  };
  for (const only of "ab") void deploy(only, scheduler.random() < 0.6);
  await operator.untilImported(running.a);
  await operator.untilPoolsAreServed();
  scheduler.delayOf = (_, write) => /^COMMIT.*"allocated"/.test(write) && scheduler.upTo(2000);
  void operator.dawdle(10_000).then(() => reserveAny(operator));
  for (const value of [scheduler.random() < 0.5, names.length === 1 && scheduler.random() < 0.5]) {
    for (const only of scheduler.pick(["ab", "ba"])) {
      await operator.dawdle(4000);
      await deploy(only, value);
    }
  }
}

/** The operator reserves the very addresses that new claims of independent pools are about to get. */
async function raceReservations(operator) {
  const { scheduler, users } = operator;
  Object.assign(users, { kinds: [CLAIM], pools: [inCluster()], clusters: ["a"] });
  await operator.install(withPools(operator, ["a"], true));
  scheduler.delayOf = (_, write) => /^COMMIT.*"(allocated|reserved)"/.test(write) && scheduler.upTo(1500);
  const cluster = operator.cluster("a");
  for (const subnet of ["10.0.20", "10.0.21"]) {
    cluster.create(inClusterPool(subnet, `${subnet}.0/29`));
    for (const host of [1, 2]) {
      const made = claim(`${subnet}.${host}`, {}, inCluster(undefined, subnet));
      await Promise.all([
        operator.dawdle(1200).then(() => cluster.create(made)),
        operator.reserve(`${subnet}.${host}`, operator.entries, 0),
      ]);
    }
  }
}

/** While claims come and go, the operator mistypes their cool-down, ends some, and runs commands with a wrong clock. */
async function tendCoolDowns(operator) {
  const { scheduler, users, judge } = operator;
  Object.assign(users, {
    kinds: [CLAIM],
    pools: [inCluster()],
    gapMs: 1000,
    clusters: ["a"],
    actions: ["create", "delete", "let go"],
  });
  operator.putClocksOff();
  await operator.install(withPools(operator, ["a"], false));
  const annotate = (value) =>
    operator
      .cluster("a")
      .patch("InClusterIPPool", "pool", { metadata: { annotations: { "ipledger.io/cool-down": value } } });
  for (const i of [1, 2, 3, 4]) {
    await operator.dawdle(4000);
    const [action, resting] = [
      scheduler.pick(["mistype", "end", "end", "reserve"]),
      scheduler.pick([...judge.resting.keys()]),
    ];
    if (action === "reserve") await operator.reserve(`10.0.8.${i}`, operator.entries, 0);
    if (action === "end" && resting) await operator.endCoolDown(resting);
    if (action !== "mistype") continue;
    annotate("20 seconds");
    await operator.dawdle(3000);
    annotate("20s");
  }
  await operator.dawdle(10_000);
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
  restoreWhileDeleting,
  clusterctlMove,
  movePool,
  switchOffAndOn,
  switchIndependentPools,
  disagreeOnPools,
  raceReservations,
  tendCoolDowns,
};
