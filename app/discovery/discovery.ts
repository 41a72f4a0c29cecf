/** Watches the Clusters of one management cluster, and has a Workload follow each. */

import pLimit from "p-limit";
import { ListWatch, type Sink, WATCH_TIMING } from "../../forwarder/list-watch.ts";
import type { Trouble } from "../../forwarder/vitals.ts";
import { backoff, pause } from "../../shared/base/clock.ts";
import type { Log } from "../../shared/controller/log.ts";
import type { KubeObject, Resource } from "../../shared/kube/index.ts";
import {
  type Discovered,
  type Ledger,
  LedgerUnavailable,
  MembershipChanged,
  recordNamed,
} from "../../shared/ledger/index.ts";
import type { ServedCluster } from "../context.ts";
import { discoveredIn, stateOf } from "./records.ts";
import { Workload, type WorkloadParts } from "./workload.ts";

const CLUSTER: Resource = {
  ...{ group: "cluster.x-k8s.io", versions: ["v1beta2", "v1beta1"] },
  ...{ kind: "Cluster", plural: "clusters", namespaced: true },
};

/** With the 8 s that a standby may take to notice, a takeover stays within 15 s. */
const HEAD_START_MS = 3000;
/** A ledger that is new or restored may lack any of their addresses. The benchmark reads 200 clusters in about a minute. */
const HEAD_START_AFTER_IMPORT_MS = 120_000;

export class Discovery implements Sink {
  /** By the UID of the Cluster. */
  readonly workloads = new Map<string, Workload>();
  /** After a start, claims wait for this, so that they seldom get an address which a workload cluster already uses. */
  readonly headStart: Promise<unknown>;
  private readonly watch: ListWatch;
  private readonly stopping = new AbortController();
  /** All the records are one document, so edits at the same time would only lose to each other. */
  private readonly inTurn = pLimit(1);
  private unlisted = new Set<string>();
  private markListed = (): void => {};

  constructor(
    readonly management: ServedCluster,
    private readonly ledger: Ledger,
    private readonly log: Log,
  ) {
    const [{ clock }, { kube, cluster }] = [ledger, management];
    const listed = new Promise((resolve) => Object.assign(this, { markListed: resolve }));
    const compared = listed.then(() => Promise.all([...this.workloads.values()].map((each) => each.compared)));
    this.headStart = this.untilRead(compared);
    const parts = { kube, clock, log: log.with({ cluster: cluster.name }), timing: WATCH_TIMING };
    this.watch = new ListWatch(CLUSTER, this, parts);
    void this.watch.run(this.stopping.signal);
    void listed.then(() => this.findMissing());
  }

  get problem(): Trouble | undefined {
    const [{ state, error }, { name }] = [this.watch.health, this.management.cluster];
    return state === "failing"
      ? { cluster: name, reason: "WatchFailed", message: `nothing is discovered: ${error}` }
      : undefined;
  }

  listing(): void {
    this.unlisted = new Set(this.workloads.keys());
  }

  listed(objects: readonly KubeObject[]): void {
    for (const object of objects) this.changed(object);
  }

  listComplete(): void {
    for (const uid of this.unlisted) this.workloads.get(uid)?.miss();
    this.markListed();
  }

  changed(object: KubeObject, isGone = false): void {
    const { namespace = "", name, uid } = object.metadata;
    this.unlisted.delete(uid);
    this.see({ namespace, name, uid }, stateOf(object, this.management.cluster.discover, isGone), isGone);
  }

  deleted(object: KubeObject): void {
    this.changed(object, true);
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await Promise.all([...this.workloads.values()].map((each) => each.stop()));
  }

  private see(cluster: Discovered["cluster"], state: Discovered["state"], isGone: boolean): void {
    const known = this.workloads.get(cluster.uid);
    known?.see(state, isGone);
    if (known || this.stopping.signal.aborted) return;
    const { management, ledger, log, editRecords } = this;
    const workload = new Workload(cluster, state, isGone, { management, ledger, log, editRecords });
    this.workloads.set(cluster.uid, workload);
    void workload.ended.then(() => this.workloads.delete(cluster.uid));
  }

  /** Finds the Clusters that have gone while nothing watched. */
  private async findMissing(): Promise<void> {
    const [{ clock }, { signal }] = [this.ledger, this.stopping];
    for (let failures = 0; !signal.aborted; failures++) {
      const records = await this.ledger.clusters().catch(() => undefined);
      const management = records && recordNamed(records, this.management.cluster.name);
      for (const { discovered } of records ? discoveredIn(records) : []) {
        if (discovered.management !== management?.uid || this.workloads.has(discovered.cluster.uid)) continue;
        this.see(discovered.cluster, discovered.state === "deleting" ? "deleting" : "lost", true);
      }
      if (records) return;
      await pause(clock, backoff(clock, failures, 1000, 30_000), signal);
    }
  }

  /** A management cluster that is down must not hold up its neighbours. Its own functions report why it is not admitted. */
  private async untilRead(compared: Promise<unknown>): Promise<void> {
    const [{ clock }, { signal }] = [this.ledger, this.stopping];
    while (!signal.aborted) {
      try {
        await this.admit();
        const isUnknown = this.management.workers.some(({ preflight }) => preflight.hasImported);
        await Promise.race([compared, pause(clock, HEAD_START_MS, signal)]);
        if (isUnknown && !this.problem && this.workloads.size > 0)
          await Promise.race([compared, pause(clock, HEAD_START_AFTER_IMPORT_MS, signal)]);
        return;
      } catch (error) {
        if (!(error instanceof LedgerUnavailable)) return;
        await pause(clock, 1000, signal);
      }
    }
  }

  /** Throws unless the management cluster belongs to this ledger. */
  private async admit(): Promise<void> {
    await this.management.workers.find(({ parts }) => parts.definition.holds !== "nothing")?.preflight.ensure();
  }

  private readonly editRecords: WorkloadParts["editRecords"] = async (edit) => {
    await this.admit();
    return this.inTurn(() =>
      this.ledger.editClusters((records) => {
        const management = recordNamed(records, this.management.cluster.name);
        if (!management || management.retired)
          throw new MembershipChanged("its management cluster was renamed or retired");
        return edit(records, management);
      }),
    );
  };
}
