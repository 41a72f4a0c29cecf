/** All that a replica does while it is no standby, under one config and on one connection to the ledger. */

import { setMaxListeners } from "node:events";
import type { Forwarder } from "../../forwarder/forwarder.ts";
import { runInProcess } from "../../forwarder/in-process.ts";
import type { Vitals } from "../../forwarder/vitals.ts";
import { pause } from "../../shared/base/clock.ts";
import { snapshotOf } from "../../shared/controller/index.ts";
import type { Log } from "../../shared/controller/log.ts";
import { netBoxesOf } from "../../shared/host/assemble.ts";
import { gatesOf, type Ledger } from "../../shared/ledger/index.ts";
import { keepSyncing } from "../../shared/netbox/report.ts";
import { keepTokensAhead } from "../../shared/worker/witness.ts";
import { Worker } from "../../shared/worker/worker.ts";
import { type ServedCluster, servedCluster } from "../context.ts";
import { Discovery } from "../discovery/discovery.ts";
import { describeLeftovers, leftoversOf } from "../fleet/original/leftovers.ts";
import type { Selection } from "../selection.ts";
import { type Unserved, unservedNeighbours } from "./neighbours.ts";

/** Processes that start together have all reported a sweep by then. */
const NEIGHBOURS_SOON_MS = 5000;
/** One sweep period. Each look costs a read for every neighbour. */
const NEIGHBOURS_LATER_MS = 300_000;
const REPEAT_COMPLAINT_MS = 60_000;

export class Work {
  private readonly served: ServedCluster[];
  private readonly workers: Worker[];
  private readonly forwarders: Forwarder[];
  private readonly discoveries: Discovery[];
  private readonly stopping = new AbortController();
  private unserved: Unserved[] = [];

  constructor(
    { config, clusters }: Selection,
    private readonly ledger: Ledger,
    private readonly log: Log,
  ) {
    const { signal } = this.stopping;
    setMaxListeners(0, signal);
    this.served = clusters.map((cluster) => servedCluster(cluster, ledger, log));
    this.workers = this.served.flatMap((each) => each.workers);
    Worker.startTogether(this.workers);
    this.discoveries = this.served.flatMap((each) => (each.cluster.discover ? [new Discovery(each, ledger, log)] : []));
    this.forwarders = this.served.map((each) => {
      const gates = gatesOf(each.cluster);
      const nearby = this.discoveries.filter(({ management }) =>
        gatesOf(management.cluster).some((gate) => gates.includes(gate)),
      );
      const headStart = Promise.all(nearby.map((discovery) => discovery.headStart));
      return runInProcess(each, log, (deliver) => headStart.then(deliver));
    });
    for (const each of this.served) void warnOfOriginals(each, log);
    if (!config.ledger.firestore) void keepTokensAhead(this.workers, ledger, signal);
    for (const entry of netBoxesOf(config, clusters).filter(({ scheduled }) => !scheduled))
      void keepSyncing(entry, ledger, log, signal);
    void this.watchNeighbours(signal);
  }

  /** Whether each function has swept its cluster, and nothing keeps it from serving that now. */
  get canServe(): boolean {
    const isSound = ({ lastSweep, problem }: Worker): boolean => lastSweep !== undefined && !problem;
    const isDiscovering = this.discoveries.every(({ problem }) => !problem);
    return this.workers.every(isSound) && isDiscovering && this.forwarders.every((each) => each.health().fresh);
  }

  vitals(): Required<Omit<Vitals, "isStandby">> {
    const workloads = this.discoveries.flatMap((each) => [...each.workloads.values()]);
    const unserved = (wanted: boolean) =>
      this.unserved.flatMap(({ isUnsafe, ...rest }) => (isUnsafe === wanted ? [rest] : []));
    return {
      forwarders: this.forwarders,
      discovered: workloads.flatMap(({ running }) => running?.forwarder ?? []),
      workers: [...this.workers, ...workloads.flatMap(({ running }) => running?.served.workers ?? [])],
      problems: [...unserved(true), ...this.discoveries.flatMap(({ problem }) => problem ?? [])],
      warnings: [...unserved(false), ...workloads.flatMap(({ trouble }) => trouble ?? [])],
    };
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await Promise.all([...this.forwarders, ...this.discoveries].map((each) => each.stop()));
    for (const { kube } of this.served) kube.transport.close();
  }

  private async watchNeighbours(signal: AbortSignal): Promise<void> {
    const { ledger, log } = this;
    const [{ clock }, complainedAt] = [ledger, new Map<string, number>()];
    await pause(clock, NEIGHBOURS_SOON_MS, signal);
    while (!signal.aborted) {
      // The functions report a ledger that does not answer.
      const found = await unservedNeighbours(
        ledger,
        this.served.map(({ cluster }) => cluster),
      ).catch(() => undefined);
      this.unserved = found ?? this.unserved;
      for (const { cluster, message } of this.unserved) {
        if (clock.monotonic() < (complainedAt.get(message) ?? Number.NEGATIVE_INFINITY) + REPEAT_COMPLAINT_MS) continue;
        complainedAt.set(message, clock.monotonic());
        log.write("error", message, { cluster, reason: "ClusterUnserved" });
      }
      await pause(clock, found?.length === 0 ? NEIGHBOURS_LATER_MS : NEIGHBOURS_SOON_MS, signal);
    }
  }
}

/** Silent where it cannot look: the chart's roles do not let it list workloads. */
async function warnOfOriginals({ cluster, kube, workers }: ServedCluster, log: Log): Promise<void> {
  const read = snapshotOf(kube);
  for (const definition of workers.map(({ parts }) => parts.definition)) {
    const leftovers = await leftoversOf(definition, cluster.functions[definition.name], kube, read).catch(
      () => undefined,
    );
    const fields = { cluster: cluster.name, function: definition.name, reason: "OldController" } as const;
    for (const found of leftovers ? describeLeftovers(leftovers, definition.replaces?.caveat) : [])
      log.write("warning", `${found}. "ipledger doctor" says what to do`, fields);
  }
}
