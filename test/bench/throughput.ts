import { setTimeout as sleep } from "node:timers/promises";
import { logLines, startByRun } from "../support/processes.ts";
import { burst, oneByOne } from "./claims.ts";
import { CLAIMS_ALONE, startDeployed, startForwarder } from "./deployed.ts";
import { cpuMs, median, peakMegabytes, percentile, repeat, report, round, spread, withCluster } from "./report.ts";

export async function startRun(cluster) {
  const { forwarder, stop } = await startByRun(cluster, { "claim-binding": {} });
  await forwarder.ready(() => forwarder.output.includes('"swept"'));
  return Object.assign(stop, { daemon: forwarder });
}

/** On an API server of its own, after 200 claims that warm up both it and the controller. No `start` is the floor. */
const measure = (start, work) =>
  withCluster(async (cluster, kube) => {
    const stop = await start?.(cluster);
    await burst(kube, 200, start ? "ipledger" : "floor");
    return work(kube, stop?.daemon).finally(stop);
  });

const series = (repeats, start) =>
  measure(start, async (kube, daemon) => {
    const before = daemon && cpuMs(daemon);
    const runs = await repeat(repeats, () => burst(kube, 1000, start ? "ipledger" : "floor"));
    return {
      bind: runs.map(({ bind }) => bind),
      lastWrite: runs.map(({ lastWrite }) => lastWrite),
      release: runs.map(({ release }) => release),
      ...(daemon && { megabytes: peakMegabytes(daemon), cpu: (cpuMs(daemon) - before) / (2000 * repeats) }),
    };
  });

function against(name, seconds, floor, target) {
  const ratio = median(floor) / median(seconds);
  const measured = `${round(ratio)} of the floor's rate: ${spread(seconds)} s against ${spread(floor)} s`;
  report(name, measured, target ? `${target} or more` : "None", !target || ratio >= target);
}

export async function throughput(repeats) {
  const [floor, run] = [await series(repeats, undefined), await series(repeats, startRun)];
  against("1,000 claims are created and bound, `run`", run.bind, floor.bind, 0.6);
  against("The same, until ipledger's last write", run.lastWrite, floor.bind);
  against("1,000 claims are deleted and released, `run`", run.release, floor.release, 0.55);
  report(
    "`run` in those bursts: peak memory, and processor time for each bind or release",
    `${round(run.megabytes)} MB; ${round(run.cpu)} ms`,
    "130 MB",
    run.megabytes <= 130,
  );
}

export async function deployedThroughput(repeats) {
  const [floor, deployed] = [await series(repeats, undefined), await series(repeats, startDeployed)];
  against("1,000 claims are created and bound, deployed", deployed.bind, floor.bind, 0.35);
  against("The same, until ipledger's last write", deployed.lastWrite, floor.bind);
}

export async function largeBurst() {
  const [small, large] = await measure(startRun, async (kube) => [
    (await burst(kube, 1000)).bind,
    (await burst(kube, 10_000, "ipledger", true)).bind,
  ]);
  report(
    "10,000 claims, `run` (one run)",
    `${round(large / small)} times 1,000: ${round(large)} s`,
    "12 times",
    large <= 12 * small,
  );
}

export const idleForwarder = () =>
  withCluster(async (cluster, kube) => {
    const stop = await startRun(cluster);
    await burst(kube, 5000, "ipledger", true);
    await stop();
    const { forwarder } = await startForwarder(cluster, CLAIMS_ALONE);
    const announced = () => logLines(forwarder).filter(({ outcome }) => outcome === "announced").length;
    await forwarder.ready(() =>
      ["ipaddressclaims", "ipaddresses"].every((plural) => forwarder.output.includes(`watching ${plural}.`)),
    );
    await sleep(3000);
    const before = announced();
    // Longer than the longest reminder.
    await sleep(32_000);
    const [published, megabytes] = [announced() - before, peakMegabytes(forwarder)];
    await forwarder.stop();
    report(
      "Forwarder, 10,000 objects: 5,000 bound claims and their IPAddresses (one run)",
      `${round(megabytes)} MB at most; ${published} published in 32 idle seconds`,
      "150 MB; 0",
      megabytes <= 150 && published === 0,
    );
  });

export async function latency(repeats) {
  const times = (start) => measure(start, (kube) => repeat(repeats, () => oneByOne(kube, 200, !start)));
  const sides = [await times(undefined), await times(startRun)];
  for (const [name, share, target] of [
    ["median", 0.5, 1.6],
    ["p99", 0.99, 3],
  ]) {
    const [floor, run] = sides.map((runs) => runs.map((each) => percentile(each, share)));
    const ratio = median(run) / median(floor);
    report(
      `One claim, warm, \`run\`: ${name}`,
      `${round(ratio)} times the floor's: ${spread(run)} ms against ${spread(floor)} ms`,
      `${target} times`,
      ratio <= target,
    );
  }
}

export async function congestion(counts, label) {
  const { bind } = await withCluster(async (cluster, kube) => {
    const stop = await startDeployed(cluster, counts);
    await burst(kube, 200, "ipledger", true);
    return burst(kube, 1000, "ipledger", true).finally(stop);
  });
  report(`1,000 claims, deployed, with ${label} (one run)`, `${round(bind)} s`, "60 s", bind <= 60);
}
