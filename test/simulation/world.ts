import { FUNCTIONS } from "../../functions/registry.ts";
import { ledgerOver } from "../../shared/host/assemble.ts";
import { configSchema } from "../../shared/host/config.ts";
import { Kube } from "../../shared/kube/index.ts";
import { MemoryStore } from "../../shared/ledger/memory-store.ts";
import { absentIn, SimulatedCluster } from "./cluster.ts";
import { Deployment } from "./deployment.ts";

const SCHEMA = configSchema(FUNCTIONS);

/** The real forwarder, functions and ledger, over clusters, stores and queues in memory that misbehave. */
export class World {
  store = new MemoryStore();
  deployments = [];
  /** What was seen to go wrong outside the judge's sight. */
  violations = [];
  commits = 0;
  /** Firestore has a clock of its own. An embedded ledger only knows how much time has surely passed. */
  storeHasClock = true;
  /** A scenario may set these two, to see every log line, and every commit with the documents that it replaced. */
  onLog = undefined;
  onCommit = undefined;

  constructor(scheduler, scenario) {
    Object.assign(this, { scheduler, scenario, faultRate: scheduler.pick(scenario.faultRates ?? [0.005, 0.02, 0.04]) });
    this.clusters = (scenario.clusters ?? ["a"]).map(
      (name) => new SimulatedCluster(name, () => scheduler.now, absentIn(scenario)),
    );
  }

  /** An entry's `context` names the simulated cluster that it leads to. */
  configOf(entries) {
    // Only the scenario that has Nodes and load balancers pays for in-use's watches and sweeps.
    return SCHEMA.parse({
      clusters: entries.map((each) => ({ ...each, functions: { "in-use": false, ...each.functions } })),
    });
  }

  deploy(entries, options) {
    this.scheduler.note(`operator: deploys ${JSON.stringify(entries.map(({ functions: _, ...rest }) => rest))}`);
    const deployment = new Deployment(this, this.configOf(entries), options);
    this.deployments.push(deployment);
    return deployment;
  }

  get running() {
    return this.deployments.filter(({ isRunning }) => isRunning);
  }

  hear(message, fields) {
    if (fields.reason === "InternalError") this.violations.push(`a function threw: ${message}`);
    this.onLog?.(message, fields);
  }

  kubeFor(process, { context }) {
    const cluster = this.clusters.find(({ name }) => name === context);
    const reachable = (perform) => () => {
      if (cluster.isDown) throw new Error("the cluster is down");
      return perform();
    };
    const describe = ({ method, path, body }) =>
      `${cluster.name} ${method} ${path.replace(/.*\/(\w+\/[^/]+(\/status)?|default\/\w+)$/, "$1")} ${JSON.stringify(body) ?? ""}`;
    const send = (request) =>
      process.effect(
        () => describe(request),
        request.method !== "GET" && !request.path.endsWith("/events"),
        reachable(() => cluster.answer(request)),
      );
    const stream = async (path, signal) => {
      const { restores } = cluster;
      return {
        status: 200,
        lines: cluster.watch(
          path,
          signal,
          () =>
            process.effect(
              () => "watch",
              false,
              reachable(() => {}),
            ),
          () => cluster.restores > restores,
        ),
      };
    };
    return new Kube({ send, stream }, process.clock);
  }

  ledgerFor(process, config, store) {
    const read = (label, perform) => process.effect(() => label, false, perform);
    const faulty = {
      location: store.location,
      get: (keys) => read("ledger get", () => store.get(keys)),
      scan: (...args) => read("ledger scan", () => store.scan(...args)),
      time: (own) => {
        const now = this.storeHasClock ? this.scheduler.now : own;
        return { now, reached: this.scheduler.now };
      },
      commit: (writes, reads) =>
        process.effect(
          () => `COMMIT ${store.location} ${writes.map(({ body }) => body).join(" ")}`,
          true,
          () => this.commit(store, writes, reads),
        ),
    };
    return ledgerOver(faulty, config, process.clock);
  }

  async commit(store, writes, reads) {
    const before = writes.map(({ collection, id }) => store.written.get(`${collection}/${id}`));
    const result = await store.commit(writes, reads);
    // A report says when a sweep ended, so it changes although nothing else does.
    if (result === "conflict" || writes[0].collection === "reports") return result;
    this.commits++;
    this.onCommit?.(writes, before);
    return result;
  }

  /** A copy of the ledger as it is now. Its versions go on from the original's, as no real store reuses one. */
  copyOfLedger(location) {
    const copy = new MemoryStore(undefined, location);
    for (const [key, document] of this.store.written) copy.written.set(key, document);
    return Object.assign(copy, { commits: this.store.commits + 1e6 });
  }

  get isQuiet() {
    return this.running.every(({ deliveries }) => deliveries.size === 0) && this.scheduler.inFlight === 0;
  }

  /** Changes whenever anything is stored, anywhere. */
  get revision() {
    return this.clusters.reduce((sum, { version }) => sum + version, this.commits + (this.scenario.cloudWrites ?? 0));
  }
}
