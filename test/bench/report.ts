import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { TestCluster } from "../support/cluster.ts";
import { scratch } from "../support/scratch.ts";

export const percentile = (values, share) => values.toSorted((a, b) => a - b)[Math.ceil(values.length * share) - 1];
export const median = (values) => percentile(values, 0.5);
export const round = (value) => Number(value.toPrecision(3));
export const spread = (values) =>
  `${round(median(values))} (${round(Math.min(...values))} to ${round(Math.max(...values))})`;

export function report(work, measured, target, isMet) {
  console.log(`| ${work} | ${measured} | ${target} | ${isMet ? "yes" : "**no**"} |`);
}

/** The most memory that a process has had resident, in MB. Linux only. */
export const peakMegabytes = ({ child }) =>
  (Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${child.pid}/status`, "utf8"))[1]) * 1024) / 1e6;

/** The processor time that a process has used, in milliseconds. Linux counts it in hundredths of a second. */
export function cpuMs({ child }) {
  const fields = readFileSync(`/proc/${child.pid}/stat`, "utf8").split(") ")[1].split(" ");
  return (Number(fields[11]) + Number(fields[12])) * 10;
}

export async function withCluster(
  work,
  crdSets = ["cluster-api", "in-cluster", "ippool", "machines", "nephio", "sdn"],
) {
  const cluster = await new TestCluster().start(...crdSets);
  try {
    return await work(cluster, cluster.plane.admin);
  } finally {
    await cluster.stop();
  }
}

export async function repeat(times, measure) {
  const results = [];
  for (let i = 0; i < times; i++) results.push(await measure(i));
  return results;
}

export async function seconds(work) {
  const started = performance.now();
  await work();
  return (performance.now() - started) / 1000;
}

/** A kubeconfig for a stand-in that asks for no credentials. */
export function kubeconfigFor(server) {
  const file = join(scratch(), "kubeconfig");
  const kubeconfig = {
    clusters: [{ name: "x", cluster: { server } }],
    users: [{ name: "x", user: { token: "none" } }],
    contexts: [{ name: "x", context: { cluster: "x", user: "x" } }],
    "current-context": "x",
  };
  writeFileSync(file, JSON.stringify(kubeconfig));
  return file;
}
