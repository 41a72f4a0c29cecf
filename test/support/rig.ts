import { openStore } from "../../app/context.ts";
import { runInProcess } from "../../forwarder/in-process.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { fullAudit } from "../../shared/allocation/audit.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { logTo } from "../../shared/controller/log.ts";
import { connect, enabledIn, ledgerOver, workerFor } from "../../shared/host/assemble.ts";
import { readConfig } from "../../shared/host/config.ts";
import { Kube } from "../../shared/kube/index.ts";
import { addressesOf } from "../../shared/ledger/index.ts";
import { withCommit } from "../../shared/ledger/store.ts";
import { Worker } from "../../shared/worker/worker.ts";
import { writeConfig } from "./processes.ts";

/**
 * The real functions in this process, on real API servers and an embedded ledger, driven one message at a time.
 * `intercept` sees every API request and ledger commit, and may delay it, fail it, or fail it after it has landed.
 */
export class Rig {
  logs = [];
  writes = [];
  /** The commits of reports, which change no state and are not among the writes. */
  reports = [];
  skewMs = 0;
  intercept = (_request, send) => send();
  onHandover = async () => {};
  cleanUps = [];

  /**
   * Each of `clusters` is a config entry, with the TestCluster as `cluster`. `settings` is the rest of the config. A test
   * that delivers one function's messages by hand would wait for in-use's import, so that is off unless the entry names it.
   */
  static async open(clusters, ledger, settings) {
    const rig = new Rig();
    const entries = clusters.map(({ cluster, ...rest }, i) => ({
      name: "abc"[i],
      kubeconfig: cluster.kubeconfig,
      ...rest,
      functions: { "in-use": false, ...rest.functions },
    }));
    rig.configFile = writeConfig({ ledger, clusters: entries, ...settings });
    rig.config = readConfig(rig.configFile, FUNCTIONS);
    rig.store = await openStore(rig.config);
    rig.restart();
    return rig;
  }

  /** New function instances, which remember nothing. */
  restart() {
    // A handover is the only wait of more than 15 s. The clock jumps over it.
    const after = (ms, action) => {
      if (ms <= 15_000) return systemClock.after(ms, action);
      return systemClock.after(0, async () => {
        await this.onHandover();
        this.skewMs += ms;
        action();
      });
    };
    const clock = {
      ...systemClock,
      now: () => Date.now() + this.skewMs,
      monotonic: () => systemClock.monotonic() + this.skewMs,
      after,
    };
    const effect = (request, send) =>
      this.intercept(request, async () => {
        const response = await send();
        if (request.method !== "GET" && response !== "conflict" && !(response.status >= 300))
          (request.writes?.[0].collection === "reports" ? this.reports : this.writes).push(
            `${request.method} ${request.path}`,
          );
        return response;
      });
    const { store } = this;
    const commit = (writes, reads) =>
      effect({ method: "COMMIT", path: writes.map(({ id }) => id).join(), writes }, () => store.commit(writes, reads));
    this.ledger = ledgerOver(
      Object.assign(withCommit(store, commit), { get: (keys) => store.get(keys), fault: undefined }),
      this.config,
      clock,
    );
    this.log = logTo((severity, message, fields) => this.logs.push({ severity, message, ...fields }));
    this.served = this.config.clusters.map((cluster) => {
      const real = connect(cluster).transport;
      this.cleanUps.push(() => real.close());
      const send = (request) => effect({ ...request, cluster: cluster.name }, () => real.send(request));
      const kube = new Kube({ send, stream: (...args) => real.stream(...args) }, clock);
      const workers = enabledIn(cluster, FUNCTIONS).map((definition) =>
        workerFor(definition, cluster, kube, this.ledger, this.log),
      );
      return { cluster, kube, workers };
    });
  }

  worker(kind, clusterName = "a") {
    const { workers } = this.served.find(({ cluster }) => cluster.name === clusterName);
    return workers.find(({ watches }) => watches.some(({ resource }) => resource.kind === kind)) ?? workers[0];
  }

  /** Delivers one message, and returns the decision, or "nack". */
  reconcile(kind, name, clusterName) {
    const [own, namespace = /^(Global.*|Node|Namespace|HostSubnet)$/.test(kind) ? undefined : "default"] = name
      .split("/")
      .reverse();
    return this.worker(kind, clusterName)
      .context()
      .reconcile({ kind, namespace, name: own })
      .catch(() => "nack");
  }

  async sweep(clusterName) {
    for (const { cluster, workers } of this.served) {
      for (const worker of (clusterName ?? cluster.name) === cluster.name ? workers : [])
        await worker.handle({ kind: "Sweep", name: "all" }, "sweep");
    }
  }

  /** Starts the real forwarder in front of the functions. */
  run() {
    Worker.startTogether(this.served.flatMap(({ workers }) => workers));
    const forwarders = this.served.map((each) => runInProcess(each, this.log));
    const stop = () => Promise.all(forwarders.map((forwarder) => forwarder.stop()));
    this.cleanUps.unshift(stop);
    return { forwarders, stop };
  }

  /** Fails the first request that matches, before it is sent or after it has landed. */
  failOnce(matches, when = "before", response = undefined) {
    const before = this.intercept;
    const fault = { fired: false };
    this.intercept = async (request, send) => {
      if (fault.fired || !matches(request)) return before(request, send);
      fault.fired = true;
      if (when === "after") await send();
      if (response) return response;
      throw new Error("injected fault");
    };
    return fault;
  }

  /** Freezes the pass that first makes a matching request, until `resume`. */
  stallAt(matches) {
    const before = this.intercept;
    const freeze = {};
    const resumed = new Promise((resume) => Object.assign(freeze, { resume }));
    freeze.reached = new Promise((reach) => {
      this.intercept = async (request, send) => {
        if (!matches(request)) return before(request, send);
        this.intercept = before;
        reach();
        await resumed;
        return send();
      };
    });
    return freeze;
  }

  /** "name range [state]" for all that a space holds. */
  async allocations(space = "a") {
    const allocations = await this.ledger.allocationsIn(space);
    return allocations
      .filter(({ allocation }) => allocation.state !== "withheld")
      .map(
        ({ owner, allocation }) =>
          `${owner.name} ${allocation.range}${allocation.state === "held" ? "" : ` ${allocation.state}`}`,
      )
      .sort();
  }

  /** The addresses that a space excludes for one of these reasons. */
  async excluded(reasons, space = "a") {
    return addressesOf((await this.ledger.space(space)).exclusions, ...[reasons].flat());
  }

  /** The problems that `ipledger check` would list, as "Reason name". */
  async findings() {
    const found = [];
    for (const worker of this.served.flatMap(({ workers }) => workers)) {
      found.push(...(await fullAudit(worker.parts.definition, worker.context())));
    }
    return found
      .filter(({ severity }) => severity === "problem")
      .map(({ reason, ref }) => `${reason} ${ref?.name}`)
      .sort();
  }

  /** What one more sweep writes, by instances that remember nothing. */
  async furtherWrites() {
    await this.sweep();
    this.restart();
    this.writes = [];
    await this.sweep();
    return this.writes;
  }

  async close() {
    for (const cleanUp of this.cleanUps.splice(0)) await cleanUp();
    await this.store.close();
  }
}

export const isWrite = (method, part) => (request) => request.method === method && request.path.includes(part);
