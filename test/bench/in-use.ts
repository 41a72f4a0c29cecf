import { forEachInParallel } from "../../shared/controller/index.ts";
import { numbered } from "../support/claims.ts";
import { crdsOf } from "../support/crds.ts";
import { addMachine, node } from "../support/in-use.ts";
import { logLines, startByRun } from "../support/processes.ts";
import { burst } from "./claims.ts";
import { cpuMs, median, report, round, spread, withCluster } from "./report.ts";

const HOSTS = 500;

/** Every other address, so that no two merge into one range, and none in a pool of the bursts. */
const addressOf = (i) => `172.16.${i >> 7}.${(i % 128) * 2}`;

/** Seconds and processor milliseconds for one burst, by a new process on a new ledger. */
async function measure(cluster, kube, more) {
  const { forwarder: daemon, stop } = await startByRun(cluster, { "claim-binding": {}, ...more });
  const swept = () => new Set(logLines(daemon).flatMap((line) => (line.outcome === "swept" ? [line.function] : [])));
  await daemon.ready(() => swept().size === (more ? 1 : 2));
  await burst(kube, 200);
  const before = cpuMs(daemon);
  const { bind } = await burst(kube, 1000);
  const cpu = cpuMs(daemon) - before;
  await stop();
  await cluster.delete("ConfigMap", "kube-system/ipledger");
  return { bind, cpu };
}

/** The two settings take turns on one API server, each going first in every other pair, so that a drift hits both. */
export function inUseCost(repeats) {
  return withCluster(async (cluster, kube) => {
    cluster.kinds.delete("Machine");
    await cluster.install(crdsOf("cluster-api-machines"));
    await forEachInParallel(numbered(HOSTS, ""), 16, async (i) => {
      await cluster.create(node(`node-${i}`, addressOf(Number(i))));
      await addMachine(cluster, `machine-${i}`, addressOf(HOSTS + Number(i)));
    });
    const [on, off] = [[], []];
    const turns = [
      async () => on.push(await measure(cluster, kube)),
      async () => off.push(await measure(cluster, kube, { "in-use": false })),
    ];
    await measure(cluster, kube);
    for (let pair = 0; pair < 2 * repeats; pair++)
      for (const turn of pair % 2 ? turns : turns.toReversed()) await turn();
    const [binds, cpus] = ["bind", "cpu"].map((key) => [on, off].map((runs) => runs.map((run) => run[key])));
    const percent = ([a, b]) => round((median(a) / median(b) - 1) * 100);
    report(
      "1,000 claims are created and bound beside 500 Nodes and 500 Machines, `run`",
      `${percent(binds)}% longer with in-use: ${spread(binds[0])} s against ${spread(binds[1])} s; ${percent(cpus)}% more processor time`,
      "5%",
      percent(binds) < 5,
    );
  });
}
