/** The forwarder's part in a probe. shared/controller/probe.ts describes the whole. */

import { messageOf } from "../shared/base/errors.ts";
import { listSome } from "../shared/base/text.ts";
import { type Ref, refKey } from "../shared/controller/index.ts";
import type { Log } from "../shared/controller/log.ts";
import type { Entries } from "../shared/controller/probe.ts";
import { dataFor, entriesOf, PROBE_KIND, type ProbeId, patchProbes, probesIn } from "../shared/controller/probe.ts";
import { type Kube, type KubeObject, missingPermissions } from "../shared/kube/index.ts";
import type { Problem } from "../shared/ledger/index.ts";
import { permissionsToWatch } from "../shared/worker/permissions.ts";
import type { Lane } from "./lane.ts";
import type { Sink } from "./list-watch.ts";

/** In one change of the ConfigMap: the probes of ten operators. Whoever may write to the default namespace must not be able to keep the functions busy. */
const MOST_PROBES = 60;

/** Puts each new request into its function's outbox, and tells the ConfigMap what became of it. */
export class Probes implements Sink {
  private seen = new Set<string>();
  private configMap?: KubeObject;

  constructor(
    private readonly lanes: readonly Lane[],
    private readonly kube: Kube,
    private readonly log: Log,
  ) {}

  listing(): void {}
  listComplete(): void {}
  deleted(): void {}

  listed(objects: readonly KubeObject[]): void {
    for (const object of objects) this.changed(object);
  }

  changed(configMap: KubeObject): void {
    const [probes, before] = [probesIn(configMap), this.seen];
    this.configMap = configMap;
    this.seen = new Set(probes.map(({ trace }) => trace));
    const unanswered = probes.filter((id) => {
      const { request, forwarder } = before.has(id.trace) ? ({} as Entries) : entriesOf(configMap, id);
      return request && !forwarder;
    });
    for (const id of unanswered.slice(0, MOST_PROBES)) {
      // A function that this forwarder does not serve may be another process's.
      const lane = this.lanes.find(({ route }) => route.function === id.function);
      if (lane) void this.accept(id, lane);
    }
  }

  /** Stands between the outbox and the route. A failure is not tried again: it is the probe's result. */
  async publish(ref: Ref, lane: Lane): Promise<void> {
    const id = { function: lane.route.function, trace: ref.name };
    const [ofPublish, ofWatches] = await Promise.all([
      lane.route.publish(ref, id.trace).then(
        () => undefined,
        (error: unknown): Problem => ({ reason: "PublishFailed", message: messageOf(error) }),
      ),
      this.problemOfWatches(lane),
    ]);
    await this.write(id, lane, !ofPublish, ofPublish ?? ofWatches);
  }

  private async accept(id: ProbeId, lane: Lane): Promise<void> {
    await this.write(id, lane, false);
    lane.outbox.add({ kind: PROBE_KIND, name: id.trace });
  }

  /** The probe came by a watch of its own, which proves nothing of the function's watches. */
  private async problemOfWatches({ route, loops }: Lane): Promise<Problem | undefined> {
    try {
      const missing = await missingPermissions(this.kube, permissionsToWatch(route.watches));
      if (missing.length > 0) return { reason: "Forbidden", message: `the forwarder may not ${listSome(missing)}` };
    } catch (error) {
      return { reason: "WatchFailed", message: messageOf(error) };
    }
    const failing = loops.find(({ health }) => health.state === "failing")?.health;
    return failing && { reason: "WatchFailed", message: `the watch of ${failing.resource} fails: ${failing.error}` };
  }

  private async write(id: ProbeId, { route, loops }: Lane, isSent: boolean, problem?: Problem): Promise<void> {
    const fields = { function: id.function, object: refKey({ kind: PROBE_KIND, name: id.trace }), trace: id.trace };
    if (problem) this.log.write("warning", `the probe failed: ${problem.message}`, { ...fields, reason: "Probed" });
    try {
      const notServed = loops.flatMap(({ health }, i) =>
        health.state === "not-installed" && !route.watches[i]?.optional ? [health.resource] : [],
      );
      const data = dataFor(id, { forwarder: { topic: route.topic, isSent, notServed, problem } });
      // Once `ipledger verify` has taken its request away, it would not remove this entry either.
      if (this.configMap && this.seen.has(id.trace)) await patchProbes(this.kube, this.configMap, data);
    } catch (error) {
      this.log.write("warning", `cannot answer a probe: ${messageOf(error)}`, { ...fields, reason: "ApiError" });
    }
  }
}
