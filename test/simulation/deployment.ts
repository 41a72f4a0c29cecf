import { Forwarder } from "../../forwarder/forwarder.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { fullAudit } from "../../shared/allocation/audit.ts";
import { watchesOf } from "../../shared/controller/index.ts";
import { logTo } from "../../shared/controller/log.ts";
import { refKey, SWEEP } from "../../shared/controller/message.ts";
import { enabledIn } from "../../shared/host/assemble.ts";
import { keepTokensAhead } from "../../shared/worker/witness.ts";
import { Worker } from "../../shared/worker/worker.ts";
import { absentIn, isServedWithout } from "./cluster.ts";
import { Process } from "./scheduler.ts";

/** Then Pub/Sub gives a message up to the dead-letter topic. */
const MOST_DELIVERIES = 20;

/** One config on one store: its forwarders, its queue and two function instances. */
export class Deployment {
  deliveries = new Set();
  forwarders = new Set();
  isRunning = true;

  /** With `isRun` it starts as `ipledger run` does. `only` is that command's `--cluster`. */
  constructor(world, config, { store = world.store, isRun = false, only } = {}) {
    Object.assign(this, { world, config, store, isRun, scheduler: world.scheduler });
    this.served = config.clusters.filter(({ name }) => name === (only ?? name));
    this.instances = (isRun ? [0] : [0, 1]).map((slot) => this.startInstance(slot));
    this.startForwarders();
  }

  startInstance(slot) {
    const { world, scheduler } = this;
    const process = new Process(scheduler, `function ${slot}.${scheduler.ids++}`, world.faultRate, () => {
      this.instances[slot] = this.startInstance(slot);
      for (const delivery of [...this.deliveries]) if (delivery.process === process) delivery.retry();
    });
    const ledger = world.ledgerFor(process, this.config, this.store);
    const log = logTo((_, message, fields) => {
      world.hear(message, fields);
      scheduler.note(`${process.name} says: ${fields.cluster} ${fields.object} ${fields.reason} ${message}`);
    });
    const workers = this.served.flatMap((cluster) => {
      const kube = world.kubeFor(process, cluster);
      return enabledIn(cluster, FUNCTIONS).map((definition) => {
        const [config, cloud] = [cluster.functions[definition.name], world.scenario.cloudFor?.(process)];
        return new Worker({ definition, config, cloud, cluster, kube, ledger, log, clock: process.clock });
      });
    });
    if (this.isRun) {
      Worker.startTogether(workers);
      void keepTokensAhead(workers, ledger);
    }
    return { process, workers };
  }

  startForwarders() {
    this.isForwarding = true;
    for (const entry of this.served) this.startForwarder(entry);
  }

  startForwarder(entry) {
    const { world, scheduler } = this;
    if (!this.isForwarding) return;
    const process = new Process(scheduler, `forwarder ${entry.name}`, world.faultRate / 2, () =>
      scheduler.after(scheduler.upTo(3000), () => this.forwarders.has(process) && this.startForwarder(entry)),
    );
    const routes = enabledIn(entry, FUNCTIONS).map((definition) => {
      const { name } = definition;
      const route = this.instances[0].workers.findIndex(
        ({ parts }) => parts.cluster === entry && parts.definition.name === name,
      );
      const enqueue = (ref) => {
        // Lost, delivered once, or twice, and in any order.
        const copies = scheduler.faults || scheduler.losesMessages ? scheduler.pick([0, 1, 1, 1, 1, 1, 2, 2]) : 1;
        for (let copy = 0; copy < copies; copy++)
          this.deliver(route, ref, scheduler.upTo(scheduler.pick([20, 20, 1500])));
      };
      return {
        function: name,
        watches: watchesOf(definition, entry.functions[name]).filter(isServedWithout(absentIn(world.scenario))),
        publish: (ref) =>
          process.effect(
            () => `publish ${refKey(ref)}`,
            false,
            () => enqueue(ref),
          ),
      };
    });
    this.forwarders.add(process);
    new Forwarder({
      cluster: entry.name,
      kube: world.kubeFor(process, entry),
      routes,
      clock: process.clock,
      log: logTo(() => {}),
      timing: { watchSeconds: 3600, idleMs: 3_600_000 },
    });
  }

  stopForwarders() {
    for (const process of this.forwarders) process.alive = false;
    this.forwarders.clear();
    this.isForwarding = false;
  }

  /** What its processes have already sent may still land. */
  stop() {
    this.stopForwarders();
    for (const { process } of this.instances) process.alive = false;
    this.deliveries.clear();
    this.isRunning = false;
  }

  deliver(route, ref, delay, tries = 1) {
    if (!this.isRunning || tries > MOST_DELIVERIES) return;
    const delivery = { retry: () => this.deliveries.delete(delivery) && this.deliver(route, ref, 1000, tries + 1) };
    this.deliveries.add(delivery);
    this.scheduler.after(delay, () => {
      if (!this.isRunning) return;
      const { process, workers } = this.scheduler.pick(this.instances);
      delivery.process = process;
      workers[route]
        .handle(ref, "")
        .then((verdict) => (verdict === "ack" ? this.deliveries.delete(delivery) : delivery.retry()));
    });
  }

  sweep() {
    for (const route of this.instances[0].workers.keys()) this.deliver(route, SWEEP, 0);
  }

  async audit() {
    const { workers } = this.instances[0];
    await Promise.all(workers.map(({ preflight }) => preflight.readPools()));
    const findingsOf = async (worker) => {
      const { definition, cluster } = worker.parts;
      return (await fullAudit(definition, worker.context())).map((each) => ({ ...each, cluster: cluster.name }));
    };
    const findings = await Promise.all(workers.map(findingsOf));
    return findings.flat().filter(({ severity }) => severity === "problem");
  }
}
