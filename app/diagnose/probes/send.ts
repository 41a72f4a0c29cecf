/** Sends probes into one cluster, and collects the traces that they leave. */

import { randomBytes } from "node:crypto";
import { pause, systemClock } from "../../../shared/base/clock.ts";
import { messageOf } from "../../../shared/base/errors.ts";
import { dataFor, entriesOf, PROBE_PLACE, patchProbes, probesIn } from "../../../shared/controller/probe.ts";
import { withRestarts } from "../../../shared/controller/restart.ts";
import { CONFIG_MAP, type Kube, KubeError, type KubeObject } from "../../../shared/kube/index.ts";
import type { Ledger } from "../../../shared/ledger/index.ts";
import { configDigest } from "../../../shared/worker/report.ts";
import type { ServedCluster } from "../../context.ts";
import { isSettled, type Probe } from "./judge.ts";

/** Without `ledger`, the functions' word on their commits is taken. */
export async function sendProbes(
  { cluster, kube, workers, server }: ServedCluster,
  ledger: Ledger | undefined,
  timeoutMs: number,
): Promise<Probe[]> {
  const probes = workers.map(
    ({ parts: { definition, config } }): Probe => ({
      ...{ cluster: cluster.name, function: definition.name, trace: randomBytes(16).toString("hex") },
      expected: {
        topic: cluster.topic,
        config: configDigest(cluster, config),
        ledger: definition.holds === "nothing" ? undefined : ledger?.store.location,
      },
      entries: {},
      durationMs: 0,
    }),
  );
  try {
    await server();
    const before = await withRestarts(systemClock, () => configMapIn(kube));
    const started = Date.now();
    const request = { expires: new Date(started + timeoutMs).toISOString() };
    const data = [...expiredIn(before), ...probes.map((probe) => dataFor(probe, { request }))];
    const configMap = await patchProbes(kube, before, Object.assign({}, ...data));
    for (const probe of probes) probe.entries = { request };
    await follow(probes, kube, ledger, started, timeoutMs);
    // What cannot be removed now has expired by the next time, and is removed then.
    await patchProbes(kube, configMap, Object.assign({}, ...probes.map((probe) => dataFor(probe)))).catch(() => {});
  } catch (error) {
    for (const probe of probes) probe.ownError = ownErrorOf(error);
  }
  return probes;
}

function ownErrorOf(error: unknown): Probe["ownError"] {
  return { message: messageOf(error), isDenial: error instanceof KubeError && error.code === 403 };
}

async function configMapIn(kube: Kube): Promise<KubeObject> {
  return (await kube.get(CONFIG_MAP, PROBE_PLACE)) ?? kube.createByName(CONFIG_MAP, { metadata: PROBE_PLACE });
}

/** The patches that remove the probes of a command that was killed, and answers that came too late. */
function expiredIn(configMap: KubeObject): object[] {
  // An hour is more than two operators' clocks differ by.
  const hasExpired = (time = ""): boolean => !(Date.parse(time) > Date.now() - 3_600_000);
  return probesIn(configMap).flatMap((id) =>
    hasExpired(entriesOf(configMap, id).request?.expires) ? [dataFor(id)] : [],
  );
}

async function follow(
  probes: Probe[],
  kube: Kube,
  ledger: Ledger | undefined,
  started: number,
  timeoutMs: number,
): Promise<void> {
  for (
    let open = probes;
    open.length > 0 && Date.now() - started < timeoutMs;
    open = open.filter((each) => !isSettled(each))
  ) {
    // A tenth of the time so far keeps each measured time within a tenth, and a long wait cheap.
    await pause(systemClock, Math.min(Math.max((Date.now() - started) / 10, 10), 1000));
    // A read that fails is tried again in the next round, and counts only if it is the last.
    const ownError = await look(open, kube, ledger, started).then(() => undefined, ownErrorOf);
    for (const probe of open) probe.ownError = isSettled(probe) ? undefined : ownError;
  }
}

async function look(probes: Probe[], kube: Kube, ledger: Ledger | undefined, started: number): Promise<void> {
  const configMap = await kube.get(CONFIG_MAP, PROBE_PLACE);
  if (!configMap) throw new Error(`the ConfigMap ${PROBE_PLACE.name} was deleted meanwhile`);
  const durationMs = Date.now() - started;
  // The ledger is read after the cluster, because the function writes to it before.
  await Promise.all(
    probes.map(async (probe) => {
      const entries = entriesOf(configMap, probe);
      const isUnderWay = entries.forwarder || entries.function;
      const report = isUnderWay && probe.expected.ledger ? await ledger?.reports.probe(probe.trace).read() : undefined;
      Object.assign(probe, { entries, report, durationMs });
    }),
  );
}
