/** The operator's tools. Commands run as processes that fail and crash like any other, and are then run again. */

import { planFreeze, planImport, planRelease, planReserve } from "../../app/index.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { logTo } from "../../shared/controller/log.ts";
import { enabledIn } from "../../shared/host/assemble.ts";
import { parseRange } from "../../shared/ip/index.ts";
import { KubeError } from "../../shared/kube/index.ts";
import { LedgerUnavailable, MembershipChanged, membershipsOf } from "../../shared/ledger/index.ts";
import { Worker } from "../../shared/worker/worker.ts";
import { Process } from "./scheduler.ts";

/** Every cluster's IPPool offers this. */
export const SHARED = "10.0.0.0/29";
/** Only this cluster's own pools offer this. */
export const privateRange = (cluster) => `10.0.${" abc".indexOf(cluster)}.0/29`;

/** Right, a little off, more than any wait or cool-down, and more than the history is kept. */
const CLOCK_ERRORS_MS = [0, 0, 5000, 90_000, 2.4 * 3_600_000, 400 * 86_400_000].flatMap((ms) => [ms, -ms]);

export class Operator {
  /** The config as it was last edited. */
  entries = [];
  /** By IPAddress UID: those that a third party's finalizer has kept while their claim was bound. */
  kept = new Map();
  machineRanges = {};
  hasRestoredLedger = false;
  movesPools = false;

  constructor(world, judge, users) {
    Object.assign(this, { world, judge, users, scheduler: world.scheduler });
  }

  /**
   * From now on the processes' clocks disagree, and jump. The functions of an embedded ledger have no other clock by
   * which to time a cool-down, so there it is only the commands' clocks.
   */
  putClocksOff(storeHasClock = this.scheduler.random() < 0.7) {
    const { scheduler, world } = this;
    world.storeHasClock = storeHasClock;
    scheduler.clockErrorOf = ({ name }) =>
      storeHasClock || !/^function/.test(name) ? scheduler.pick(CLOCK_ERRORS_MS) : 0;
  }

  machineRange(cluster) {
    return this.machineRanges[cluster] ?? SHARED;
  }

  entry(cluster, more) {
    const range = this.machineRange(cluster);
    const { kinds, pools } = this.users;
    const functions = {
      ...(kinds.includes("IPAddressClaim") && { "claim-binding": { poolKinds: pools.map(({ kind }) => kind) } }),
      ...(kinds.includes("Machine") && { "machine-ip": { networks: [`${range},${range.replace("0/29", 6)}`] } }),
      ...(kinds.includes("IPAllocation") && { "prefix-allocation": {} }),
    };
    return { name: cluster, context: cluster, space: "s", functions, ...more };
  }

  cluster(name) {
    return this.world.clusters.find((each) => each.name === name);
  }

  /** Waits for up to that long. */
  dawdle(mostMs) {
    return this.scheduler.sleep(this.scheduler.upTo(mostMs));
  }

  async until(isDone) {
    while (!isDone()) await this.scheduler.sleep(200);
  }

  /** Deploys the first config, and waits until the ledger knows each of its clusters. */
  install(entries) {
    this.entries = entries;
    return this.untilImported(this.world.deploy(entries));
  }

  async untilImported(deployment) {
    const isImported = () => {
      const members = this.documents("spaces").flatMap((space) => Object.values(space.members));
      const expected = deployment.config.clusters.flatMap((cluster) => membershipsOf(cluster));
      return members.filter(({ imported }) => imported).length === expected.length;
    };
    await this.sweepUntil(isImported);
    return deployment;
  }

  async sweepUntil(isDone) {
    do {
      for (const deployment of this.world.running) deployment.sweep();
      await this.scheduler.sleep(4000);
    } while (!isDone());
  }

  /** A pool that was never served in its first space is a new pool of the second, and has nothing to take along. */
  async untilPoolsAreServed() {
    const pools = () => this.users.clusters.flatMap((name) => this.cluster(name).list("InClusterIPPool"));
    const areServed = () => pools().every(({ metadata }) => metadata.finalizers?.length > 0);
    if (!areServed()) await this.sweepUntil(areServed);
  }

  documents(collection) {
    return [...this.world.store.written.values()].flatMap((each) =>
      each.collection === collection ? [JSON.parse(each.body)] : [],
    );
  }

  /** One try at an operation of `app/`: it is planned, and applied. Resolves to "done", "interrupted", or the error with which the command refused. */
  attempt(label, planOf, entries = this.entries, store = this.world.store) {
    const { world, scheduler } = this;
    scheduler.note(`operator: ${label}`);
    return new Promise((resolve) => {
      const process = new Process(scheduler, label, 0, () => resolve("interrupted"));
      const config = world.configOf(entries);
      const ledger = world.ledgerFor(process, config, store);
      const carryOut = async () => {
        const plan = await planOf(this.fleetFor(process, config, ledger));
        // A plan only reads, so a fault there would merely start it again. It reads so much that few tries would get past it.
        process.faultRate = world.faultRate * 2;
        const errors = [...(plan.errors ?? []), ...((await plan.apply())?.errors ?? [])];
        return errors.length > 0 ? "interrupted" : "done";
      };
      const isPassing = (error) =>
        error instanceof LedgerUnavailable || error instanceof KubeError || error.code === "Unreachable";
      carryOut().then(resolve, (error) => resolve(isPassing(error) ? "interrupted" : error));
    });
  }

  /** What `openFleet` gives an operation, over this process's faulty connections. */
  fleetFor(process, config, ledger) {
    const served = config.clusters.map((cluster) => {
      const kube = this.world.kubeFor(process, cluster);
      const parts = { cluster, kube, ledger, log: logTo(() => {}), clock: process.clock };
      const workers = enabledIn(cluster, FUNCTIONS).map(
        (definition) => new Worker({ ...parts, definition, config: cluster.functions[definition.name] }),
      );
      return { cluster, kube, workers, server: async () => cluster.context };
    });
    const fleet = { config, clusters: config.clusters, ledger, served, forWriting: async () => fleet };
    return fleet;
  }

  /** Runs a command until it ends. An impatient operator also starts it a second time, and forgets about that one. */
  async run(label, work, { isImpatient = true } = {}) {
    if (isImpatient && this.scheduler.random() < 0.5)
      void this.dawdle(100).then(() => this.attempt(`${label}, again`, (fleet) => work(this.suspended(fleet))));
    for (;;) {
      const result = await this.attempt(label, work);
      if (result === "done") return;
      if (result !== "interrupted" && !(result instanceof MembershipChanged)) throw result;
      await this.dawdle(3000);
    }
  }

  /** The laptop's lid closes before one of the command's steps, and opens up to a minute later. With `leavesPromptsOpen`, that may be before its first. */
  suspended(fleet) {
    const { ledger } = fleet;
    const editSpace = ledger.editSpace.bind(ledger);
    let stepsLeft = this.scheduler.upTo(20);
    if (this.leavesPromptsOpen && stepsLeft >= 15) {
      const editClusters = ledger.editClusters.bind(ledger);
      ledger.editClusters = (edit) => this.dawdle(60_000).then(() => editClusters(edit));
    }
    ledger.editSpace = async (...args) => {
      if (stepsLeft-- === 0) await this.dawdle(60_000);
      return editSpace(...args);
    };
    return fleet;
  }

  /** Runs a command for a new config, and deploys that before or after it. The old one runs on for a while. */
  async reshape(entries, label, work) {
    const { world, scheduler } = this;
    const old = world.running;
    this.entries = entries;
    const deploysFirst = scheduler.random() < 0.4;
    if (deploysFirst) {
      world.deploy(entries);
      await this.dawdle(8000);
    }
    await this.run(label, work);
    if (!deploysFirst) world.deploy(entries);
    await this.dawdle(scheduler.pick([1000, 15_000]));
    for (const deployment of old) deployment.stop();
    await this.dawdle(5000);
  }

  /** With any config that is in use, or has been. It may be refused. */
  async reserve(address, entries = this.entries, hesitatesMs = 5000) {
    const { space } = entries[0];
    const { reservations } = this.judge;
    if (reservations.has(address)) return;
    reservations.set(address, false);
    const work = async (fleet) => {
      const plan = await planReserve(fleet, {
        rows: [{ where: "", range: parseRange(address) }],
        space,
        reason: "a printer",
      });
      await this.dawdle(this.scheduler.pick([0, hesitatesMs]));
      return plan;
    };
    const result = await this.attempt(`reserve ${address} in ${space}`, work, entries);
    if (result === "done") reservations.set(address, true);
  }

  /** It may be refused. Whatever cool-down the address has when the command ends may be the one that it has ended. */
  async endCoolDown(address) {
    const work = async (fleet) => {
      const plan = await planRelease(fleet, { range: parseRange(address), reason: "it is not needed" });
      return "coolDowns" in plan.result ? plan : { apply() {} };
    };
    this.judge.unrested.add(address);
    await this.withoutFaults(() => this.attempt(`release ${address}`, work));
    this.judge.unrested.delete(address);
    this.judge.resting.delete(address);
  }

  /** From when the command has ended until the next one begins, no commit may issue an address. */
  async whileFrozen(space, meanwhile) {
    const { world, scheduler } = this;

    await this.run(`freeze ${space}`, (fleet) => planFreeze(fleet, { space, reason: "an audit" }), {
      isImpatient: false,
    });
    world.onCommit = (writes, before) => {
      for (const [i, { collection, body }] of writes.entries()) {
        const isNew = ({ tenure, origin }) =>
          /allocated|assigned/.test(origin) && !before[i]?.body.includes(`"${tenure}"`);
        const issued = collection === "owners" && JSON.parse(body).holdings.find((each) => each.uid && isNew(each));
        if (issued) world.violations.push(`${issued.range} was issued in frozen space ${issued.space}`);
      }
    };
    await meanwhile();
    world.onCommit = undefined;
    // An interrupted freeze may still be about to land.
    await scheduler.sleep(13_000);
    const now = this.entries[0].space;
    await this.run(`unfreeze ${now}`, (fleet) => planFreeze(fleet, { space: now }), { isImpatient: false });
  }

  copyLedger(location) {
    this.expectLosses();
    return this.world.copyOfLedger(location);
  }

  /** What the final ledger did not see happen, and what left no trace in a cluster, is lost. */
  expectLosses() {
    this.hasRestoredLedger = true;
    this.users.actions = ["create", "delete", "let go"];
    this.judge.coolDownOf = () => 0;
    this.judge.resting.clear();
  }

  /** Stops everything, and waits for what was under way. */
  async stopAll() {
    for (const deployment of this.world.running) deployment.stop();
    await this.until(() => this.scheduler.inFlight === 0);
  }

  /** Runs `import --rebind` for a cluster, on any ledger. */
  async rebind(entry, entries, store) {
    const work = (fleet) =>
      planImport(
        { ...fleet, served: fleet.served.filter(({ cluster }) => cluster.name === entry.name) },
        { rebind: true },
      );
    while ((await this.attempt(`rebind ${entry.name}`, work, entries, store)) !== "done") await this.dawdle(1000);
  }

  async withoutFaults(work) {
    this.scheduler.faults = false;
    await work();
    this.scheduler.faults = true;
  }

  /** A restored ledger has the addresses that were released since, in quarantine, and some have a new owner. */
  explains(finding, findings) {
    const { reason, address } = finding;
    const isQuarantined = findings.some(
      (each) => each.reason === "Quarantined" && each.address.split("/")[0] === address?.split("/")[0],
    );
    if (reason === "Contested" && this.movesPools && this.isLeftUnused(address)) return true;
    if (reason === "Leaked" && this.isKeptFromShowing(finding)) return true;
    return this.hasRestoredLedger && (reason === "Quarantined" || (reason === "Contested" && isQuarantined));
  }

  /** A stalled write for a vanished claim made an IPAddress of this name just after its namesake had got an address. */
  isKeptFromShowing({ cluster, ref: { kind, name }, address }) {
    const [claim, obstacle] = [kind, "IPAddress"].map((each) => this.cluster(cluster)?.get(each, name));
    return (
      claim?.status?.conditions?.[0]?.message?.includes("is in the way") &&
      obstacle?.metadata.ownerReferences?.some(({ uid }) => this.judge.abandoned.has(uid)) &&
      obstacle.spec.address !== address
    );
  }

  /** A claim was stripped while its pool moved, and a stalled reconcile then left an IPAddress that no machine has used. */
  isLeftUnused(address) {
    const { abandoned, uses } = this.judge;
    const isUnused = ({ uid }) => abandoned.has(uid) && ![...uses.values()].some((use) => use.uid === uid);
    return this.cluster("a")
      .list("IPAddress")
      .some(({ metadata, spec }) => spec.address === address && metadata.ownerReferences?.some(isUnused));
  }
}
