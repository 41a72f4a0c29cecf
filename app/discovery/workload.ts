/** Follows one Cluster object: keeps its record in the ledger, runs `in-use` for its cluster, and frees its addresses at the end. */

import { isDeepStrictEqual } from "node:util";
import type { Forwarder } from "../../forwarder/forwarder.ts";
import { runInProcess } from "../../forwarder/in-process.ts";
import type { Trouble } from "../../forwarder/vitals.ts";
import { backoff, pause } from "../../shared/base/clock.ts";
import { messageOf } from "../../shared/base/errors.ts";
import type { Reason } from "../../shared/controller/index.ts";
import type { Log, Severity } from "../../shared/controller/log.ts";
import { SWEEP } from "../../shared/controller/message.ts";
import { USUAL_PLACE } from "../../shared/fleet/registration.ts";
import { freeWithheld } from "../../shared/fleet/switch-off.ts";
import { type Kube, NAMESPACE, nameOf } from "../../shared/kube/index.ts";
import {
  type ClusterRecord,
  type ClusterRecords,
  type Discovered,
  isImportedIn,
  type Ledger,
  managementOf,
  membershipsOf,
  type Problem,
} from "../../shared/ledger/index.ts";
import { reasonOf } from "../../shared/worker/errors.ts";
import { reportFailure } from "../../shared/worker/report.ts";
import type { ServedCluster } from "../context.ts";
import { kubeconfigOf, readerOf, servedDiscovered } from "./connect.ts";
import {
  adviceOnLost,
  type DiscoveredRecord,
  IN_USE,
  recordFor,
  twinOf,
  withoutRecord,
  withSighting,
} from "./records.ts";

/** As often as a waiter is reminded at the least. */
const MOST_MS_AFTER_TROUBLE = 30_000;
/** One sweep period. Only another process's change to the records needs this round. */
const MOST_MS_BETWEEN_ROUNDS = 300_000;

export interface WorkloadParts {
  management: ServedCluster;
  ledger: Ledger;
  log: Log;
  /** Changes the records once the management cluster is known to belong to this ledger. */
  editRecords(edit: (records: ClusterRecords, management: ClusterRecord) => ClusterRecords): Promise<ClusterRecords>;
}

export class Workload {
  running?: { served: ServedCluster; forwarder: Forwarder; place: unknown };
  trouble?: Trouble;
  /** Resolves once its cluster has been swept for the first time, or there is no such sweep to wait for. */
  readonly compared: Promise<void>;
  /** Resolves once it has stopped, or its Cluster is gone and nothing is left to do. */
  readonly ended: Promise<void>;
  private markCompared = (): void => {};
  private readonly kube: Kube;
  /** The UID of the cluster's kube-system namespace. */
  private uid?: string;
  private changed = new AbortController();
  private isStopped = false;

  constructor(
    private readonly cluster: Discovered["cluster"],
    private state: Discovered["state"],
    private isGone: boolean,
    private readonly parts: WorkloadParts,
  ) {
    this.kube = readerOf(parts.management.kube, cluster);
    this.compared = new Promise((resolve) => Object.assign(this, { markCompared: resolve }));
    this.ended = this.follow();
  }

  see(state: Discovered["state"], isGone: boolean): void {
    if (this.isGone || (state === this.state && !isGone)) return;
    Object.assign(this, { state, isGone });
    this.changed.abort();
  }

  /** Its Cluster is missing from a list, so its last state was not seen. */
  miss(): void {
    this.see(this.state === "deleting" ? "deleting" : "lost", true);
  }

  stop(): Promise<void> {
    this.isStopped = true;
    this.changed.abort();
    return this.ended;
  }

  private async follow(): Promise<void> {
    const { clock } = this.parts.ledger;
    for (let rounds = 0; !this.isStopped; rounds = this.changed.signal.aborted ? 0 : rounds + 1) {
      this.changed = new AbortController();
      const { state, isGone } = this;
      const trouble = await this.reconcile(state, isGone).catch(problemOf);
      if (trouble && trouble.message !== this.trouble?.message)
        this.log("warning", `Cluster ${nameOf(this.cluster)}: ${trouble.message}`, trouble);
      this.trouble = trouble && { cluster: this.parts.management.cluster.name, ...trouble };
      if (!this.running) this.markCompared();
      if (isGone && !trouble) break;
      const ms = trouble
        ? backoff(clock, rounds, 1000, MOST_MS_AFTER_TROUBLE)
        : backoff(clock, rounds, 10_000, MOST_MS_BETWEEN_ROUNDS);
      await pause(clock, ms, this.changed.signal);
    }
    await this.stopServing();
    this.kube.transport.close();
  }

  /** Returns what keeps the cluster from being served. */
  private async reconcile(state: Discovered["state"], isGone: boolean): Promise<Trouble | undefined> {
    const [{ cluster }, { ledger, editRecords }] = [this, this.parts];
    const failure = state === "active" || state === "paused" ? await this.identify() : undefined;
    if (this.isStopped) return undefined;
    const [{ uid }, configured] = [this, ledger.options.configured.map(({ name }) => name)];
    const records = await editRecords((all, management) =>
      withSighting(all, management, { cluster, uid, state }, configured),
    );
    const record = recordFor(records, cluster);
    const twin = twinOf(records, record && managementOf(records, record), uid, configured);
    if (!record || record.change) await this.stopServing();
    else if (state === "deleting" && isGone) await this.free(record, "its Cluster was deleted");
    else if (twin && (await isImported(twin, ledger)))
      await this.free(record, `its cluster is configured as ${twin.name}`);
    else if (state === "lost") await this.abandon(record);
    else if (failure) await this.report(record, failure);
    else if (uid) await this.serve(record);
    return failure && { ...failure, ...(record && { cluster: record.name }) };
  }

  private async identify(): Promise<Problem | undefined> {
    try {
      // The client would pass a fault of the Secret off as a server that does not answer.
      if (!this.uid) await kubeconfigOf(this.parts.management.kube, this.cluster);
      this.uid ??= (await this.kube.get(NAMESPACE, { name: USUAL_PLACE.namespace }))?.metadata.uid;
      return this.uid ? undefined : { reason: "ClusterUnreachable", message: "it has no kube-system namespace yet" };
    } catch (error) {
      return problemOf(error);
    }
  }

  private async serve(record: DiscoveredRecord): Promise<void> {
    const [{ management, ledger, log }, { discovered: _, ...place }] = [this.parts, record];
    if (isDeepStrictEqual(this.running?.place, place)) return;
    await this.stopServing();
    const served = servedDiscovered(record, management, ledger, log, this.kube);
    const forwarder = runInProcess(served, log, (deliver, { kind }) =>
      deliver().finally(() => kind === SWEEP.kind && this.markCompared()),
    );
    this.running = { served, forwarder, place };
    this.log("info", `discovered through Cluster ${nameOf(this.cluster)} in cluster ${management.cluster.name}`, {
      cluster: record.name,
    });
  }

  private async stopServing(): Promise<void> {
    const { running } = this;
    this.running = undefined;
    await running?.forwarder.stop();
  }

  /** The record goes last, so the next start finishes what was cut short. */
  private async free(record: DiscoveredRecord, reason: string): Promise<void> {
    await this.stopServing();
    await freeWithheld(this.parts.ledger, record, IN_USE, reason);
    await this.parts.editRecords((records) => withoutRecord(records, this.cluster));
    this.log("info", `its addresses are no longer withheld: ${reason}`, { cluster: record.name });
  }

  private async abandon(record: DiscoveredRecord): Promise<void> {
    await this.stopServing();
    const message = `its Cluster was moved, went unseen or is no longer selected, so ${adviceOnLost(record)}`;
    await this.report(record, { reason: "UnknownCluster", message });
  }

  /** Tells `ipledger status`. */
  private async report(record: DiscoveredRecord, problem: Problem): Promise<void> {
    const { management, ledger, log } = this.parts;
    for (const worker of servedDiscovered(record, management, ledger, log, this.kube).workers)
      await reportFailure(worker.parts.definition, worker.context(), problem);
  }

  private log(
    severity: Severity,
    message: string,
    { cluster = this.parts.management.cluster.name, reason = "Discovered" }: Partial<Trouble>,
  ): void {
    this.parts.log.write(severity, message, { cluster, function: IN_USE, reason: reason as Reason });
  }
}

function problemOf(error: unknown): Problem {
  return { reason: reasonOf(error), message: messageOf(error) };
}

async function isImported(record: ClusterRecord, ledger: Ledger): Promise<boolean> {
  const imports = membershipsOf(record).map(async ({ gate, member }) => isImportedIn(await ledger.space(gate), member));
  return (await Promise.all(imports)).every(Boolean);
}
