import { formatRange, IpSet, parseRange } from "../../shared/ip/index.ts";
import { FLEET_SCENARIOS } from "./fleet.ts";
import { Judge, Violation } from "./judge.ts";
import { metal3 } from "./metal3.ts";
import { networkClaims } from "./network-claims.ts";
import { FUNCTION_SCENARIOS } from "./scenarios.ts";
import { Scheduler } from "./scheduler.ts";
import { World } from "./world.ts";

const LONGEST_COOL_DOWN_MS = 15 * 60_000;
/** A cool-down of 20 s, a head start of 45 s for a waiter that has gone, then two reminders at their slowest. */
const FORWARDER_ALONE_MS = 135_000;

/** Unless a scenario is named, a seed's remainder picks one of these. */
export const SCENARIOS = Object.entries({ ...FUNCTION_SCENARIOS, ...FLEET_SCENARIOS, networkClaims, metal3 });

/** Runs the schedule that a seed stands for, and returns the first violation, if any. */
export async function runSchedule(seed, { trace, scenario: name = SCENARIOS[seed % SCENARIOS.length][0] } = {}) {
  const makeScenario = Object.fromEntries(SCENARIOS)[name];
  const scheduler = Object.assign(new Scheduler(seed), { trace });
  try {
    await new Schedule(scheduler, makeScenario(scheduler)).run();
    return undefined;
  } catch (error) {
    if (!(error instanceof Violation)) throw error;
    return `seed ${seed} (${name}): ${error.message}. Replay: npm run simulate -- --scenario ${name} ${seed}`;
  }
}

class Schedule {
  judged = -1;

  constructor(scheduler, scenario) {
    Object.assign(this, { scheduler, scenario, world: new World(scheduler, scenario) });
    this.judge = new Judge(scheduler);
  }

  async run() {
    await this.underFaults();
    await this.bySweepsAlone();
    if (this.scenario.checksForwarders ?? true) await this.byForwardersAlone();
  }

  /** The clusters that users act on, and that are to be served in the end. */
  get clusters() {
    return this.world.clusters.filter((cluster) => this.scenario.isInUse?.(cluster) ?? true);
  }

  get hasWaiters() {
    return this.clusters.flatMap(this.scenario.shown).some(([, address]) => !address);
  }

  async underFaults() {
    const { scheduler, scenario, world, judge } = this;
    for (const [i, cluster] of world.clusters.entries()) scenario.setUp?.(cluster, i, judge);
    let isOperating = scenario.operate !== undefined;
    if (scenario.operate) {
      scenario.operate(world, judge).then(
        () => (isOperating = false),
        (error) => world.violations.push(`the operator failed: ${error.stack}`),
      );
    } else {
      world.deploy(
        world.clusters.map(({ name }) => ({ name, context: name, space: "s", functions: scenario.functions })),
      );
    }
    await this.act(4 + scheduler.upTo(5), () => isOperating);
    Object.assign(scheduler, { faults: false, delayOf: undefined, clockErrorOf: undefined });
    this.finish();
    await this.settle();
  }

  async bySweepsAlone() {
    const { scheduler, scenario, world, judge } = this;
    for (const deployment of world.running) deployment.stopForwarders();
    // A release in the first round starts a cool-down, for which somebody may wait until the second.
    for (let round = 0; round < 1 || (round < 2 && this.hasWaiters); round++) {
      scheduler.now += LONGEST_COOL_DOWN_MS;
      for (let sweeps = 0, before = -1; before !== world.revision; sweeps++) {
        if (sweeps > 5) throw new Violation("every sweep writes again");
        before = world.revision;
        for (const deployment of world.running) deployment.sweep();
        await this.settle();
      }
    }
    const findings = await this.audit();
    const isExplained = (finding) =>
      // A stripped claim leaves its IPAddress behind, which still shows the address after a namesake has inherited it.
      (["Quarantined", "InUseElsewhere"].includes(finding.reason) && judge.abandonedNames.has(finding.ref.name)) ||
      scenario.explains?.(finding, findings);
    const unexplained = findings.find((finding) => !isExplained(finding));
    if (unexplained) throw new Violation(`the audit finds ${unexplained.reason}: ${unexplained.message}`);
    await this.awaited(this.requireNoLeak());
    this.requireServed(findings, "");
  }

  /** No sweep comes after the one at the start, and messages are lost, so only the reminders can make up for that. */
  async byForwardersAlone() {
    const { scheduler, world } = this;
    for (const deployment of world.running) deployment.startForwarders();
    await this.pass(3000);
    scheduler.losesMessages = true;
    await this.act(3, () => false);
    this.finish();
    await this.pass(1000);
    scheduler.losesMessages = false;
    await this.pass(FORWARDER_ALONE_MS);
    await this.settle();
    this.requireServed(await this.audit(), " with no sweep");
  }

  async act(least, isOperating) {
    const { scheduler, scenario, judge } = this;
    let isDone = false;
    const act = (left) => {
      scenario.act(scheduler.pick(this.clusters), judge);
      isDone = left <= 1 && !isOperating();
      if (!isDone)
        scheduler.after(scenario.pace?.() ?? scheduler.upTo(scheduler.pick([100, 600, 2000])), () => act(left - 1));
    };
    scheduler.after(scheduler.upTo(600), () => act(least));
    await this.until(() => isDone);
  }

  finish() {
    for (const cluster of this.clusters) this.scenario.finish?.(cluster);
  }

  audit() {
    return this.awaited(Promise.all(this.world.running.map((each) => each.audit())).then((all) => all.flat()));
  }

  async requireNoLeak() {
    const { ledger } = this.world.running[0].instances[0].workers[0].parts;
    const served = this.world.running.flatMap(({ served }) => served.map(({ name }) => name));
    for (const { name, taken } of await ledger.spaces()) {
      const allocations = await ledger.allocationsIn(name);
      const stray = allocations.find(({ owner }) => owner.cluster && !served.includes(owner.cluster));
      if (stray) throw new Violation(`${stray.allocation.range} is leaked to cluster ${stray.owner.cluster}`);
      const held = IpSet.of(
        allocations.flatMap(({ allocation }) => (allocation.nests ? [] : [parseRange(allocation.range)])),
      );
      const [leaked] = taken.subtract(held).ranges;
      if (leaked) throw new Violation(`${formatRange(leaked)} is leaked in space ${name}`);
    }
  }

  requireServed(findings, when) {
    const { scenario, judge } = this;
    const unavailable = [...judge.unavailable, ...findings.map(({ address }) => address)];
    for (const cluster of this.clusters) {
      for (const [waiter, address] of scenario.shown(cluster)) {
        const isExcused = () =>
          scenario.excuses?.(cluster, waiter) ||
          scenario.offered?.(cluster, waiter)?.every((each) => unavailable.includes(each));
        if (!address && !isExcused()) throw new Violation(`${waiter.metadata.name} still waits${when}`);
        const { annotations = {}, deletionTimestamp, name } = waiter.metadata;
        if (address && scenario.annotation && !deletionTimestamp && annotations[scenario.annotation] !== address)
          throw new Violation(`${name} still lacks its annotation${when}`);
      }
      const stuck = cluster.objects.find(({ metadata }) => metadata.deletionTimestamp);
      if (stuck) throw new Violation(`${stuck.kind} ${stuck.metadata.name} is still terminating${when}`);
    }
  }

  check() {
    const { world, scenario, judge } = this;
    if (world.violations.length > 0) throw new Violation(world.violations[0]);
    if (this.judged === world.revision) return;
    this.judged = world.revision;
    judge.see(world.clusters.flatMap(scenario.shown));
    const broken = world.clusters.map((cluster) => scenario.invariant?.(cluster, judge)).find(Boolean);
    if (broken) throw new Violation(broken);
  }

  until(isDone) {
    const limit = this.scheduler.now + 7_200_000;
    return this.scheduler.runUntil(isDone, () => {
      if (this.scheduler.now > limit) throw new Violation("it never goes quiet");
      this.check();
    });
  }

  settle() {
    return this.until(() => this.world.isQuiet);
  }

  pass(ms) {
    return this.awaited(this.scheduler.sleep(ms));
  }

  /** Keeps virtual time going until a promise has settled. */
  async awaited(promise) {
    let isSettled = false;
    const settle = () => (isSettled = true);
    promise.then(settle, settle);
    await this.until(() => isSettled);
    return promise;
  }
}
