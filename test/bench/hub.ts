/** A hub: its ledger in PostgreSQL, its replicas, and its discovered clusters. */

import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { forEachInParallel } from "../../shared/controller/index.ts";
import { waitFor } from "../../testkit/processes.ts";
import { SimulatedCluster } from "../simulation/cluster.ts";
import { numbered } from "../support/claims.ts";
import { addCluster } from "../support/discovery.ts";
import { node } from "../support/in-use.ts";
import { newDatabase, TestPostgres } from "../support/postgres.ts";
import { logLines, startService } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { burst, prepare } from "./claims.ts";
import { cpuMs, median, peakMegabytes, report, round, seconds, spread, withCluster } from "./report.ts";

const functions = { "claim-binding": {} };

/** It syncs its disk at each commit, as the embedded ledger does. */
async function withPostgres(work) {
  const server = await new TestPostgres().create("fsync=on");
  return work(() => newDatabase(server.port)).finally(() => server.stop());
}

/** Returns them once one works and the others stand by, that one first. */
async function startReplicas(count, config) {
  const replicas = [];
  while (replicas.length < count) {
    const replica = await startService("run", config);
    await replica.ready(() => replica.output.includes(config.ledger.path ? '"swept"' : "this replica does the work"));
    for (const other of replicas) await other.ready(() => other.output.includes("this one stands by"));
    replicas.unshift(replica);
  }
  return replicas;
}

/** The three take turns on one API server, in an order that rotates, each with new processes and a new ledger. */
export const postgresCost = (repeats) =>
  withPostgres((newLedger) =>
    withCluster(async (cluster, kube) => {
      const clusters = [{ name: "a", kubeconfig: cluster.kubeconfig, functions }];
      const measure = async (count, ledger) => {
        const replicas = await startReplicas(count, { ledger, clusters });
        await burst(kube, 200);
        const { bind } = await burst(kube, 1000);
        await Promise.all(replicas.map((each) => each.stop()));
        await cluster.delete("ConfigMap", "kube-system/ipledger");
        return bind;
      };
      const ways = [
        () => measure(1, { path: scratch() }),
        () => measure(1, newLedger()),
        () => measure(2, newLedger()),
      ];
      const times = ways.map(() => []);
      for (let turn = 0; turn < repeats; turn++)
        for (const i of ways.keys()) times[(i + turn) % 3].push(await ways[(i + turn) % 3]());
      for (const [work, own, other] of [
        ["on PostgreSQL against the embedded ledger", times[1], times[0]],
        ["with two replicas on PostgreSQL against one", times[2], times[1]],
      ]) {
        const ratio = median(own) / median(other);
        report(
          `1,000 claims are created and bound, ${work}`,
          `${round(ratio)} times as long: ${spread(own)} s against ${spread(other)} s`,
          "1.2 times",
          ratio <= 1.2,
        );
      }
    }),
  );

export const takeover = (repeats) =>
  withPostgres((newLedger) =>
    withCluster(async (cluster, kube) => {
      const config = { ledger: newLedger(), clusters: [{ name: "a", kubeconfig: cluster.kubeconfig, functions }] };
      const [work, times] = [await prepare(kube, 1100), []];
      for (const name of numbered(repeats, "after-")) {
        const [holder, standby] = await startReplicas(2, config);
        if (times.length === 0) await work.bind(numbered(1000));
        await holder.stop("SIGKILL");
        times.push((await work.bind([name])) / 1000);
        await standby.stop();
      }
      work.stop();
      report(
        "From the kill of the working replica until a new claim is bound, beside 1,000 others",
        `${spread(times)} s`,
        "15 s",
        Math.max(...times) <= 15,
      );
    }),
  );

/** API servers in memory behind one HTTPS port. Their watches stay open and silent, as an idle cluster's do. */
async function serveWorkloads(clusters, { folder }) {
  const [key, cert] = ["key", "crt"].map((type) => readFileSync(join(folder, `apiserver.${type}`)));
  const server = createServer({ key, cert, keepAliveTimeout: 90_000 }, ({ method, url }, response) => {
    const [, name, path] = /^\/([^/]+)(.*)$/.exec(url);
    const watchSeconds = /watch=true.*timeoutSeconds=(\d+)/.exec(path)?.[1];
    const { status, body } = watchSeconds ? { status: 200 } : clusters.get(name).answer({ method, path });
    response.writeHead(status).flushHeaders();
    setTimeout(() => response.end(body), (watchSeconds ?? 0) * 1000).unref();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { port: server.address().port, stop: () => server.close().closeAllConnections() };
}

const NODES = 50;
/** Every cluster is swept again in this time. */
const IDLE_SECONDS = 450;

export const discoveredFleet = (size) =>
  withPostgres((newLedger) =>
    withCluster(async (management, kube) => {
      const clusters = new Map(numbered(size).map((name) => [name, new SimulatedCluster(name, Date.now)]));
      const images = numbered(40).map((name) => ({ names: [`registry.example.com/${name}@sha256:${"0".repeat(64)}`] }));
      const { plane } = management;
      const server = await serveWorkloads(clusters, plane);
      await forEachInParallel([...[...clusters.keys()].entries()], 8, async ([i, name]) => {
        for (const n of numbered(NODES, "")) {
          const { status, ...object } = node(`${name}-md-0-${n}`, `172.16.${i}.${2 * n + 1}`);
          clusters.get(name).create({ ...object, status: { ...status, images } });
        }
        const file = plane.writeKubeconfig(name, "token", server.port);
        writeFileSync(file, readFileSync(file, "utf8").replace(`:${server.port}`, `$&/${name}`));
        await addCluster(management, name, file);
      });
      const hub = await startService("run", {
        ledger: newLedger(),
        clusters: [{ name: "a", kubeconfig: plane.kubeconfig, discover: {}, functions }],
      });
      const swept = () =>
        new Set(
          logLines(hub).flatMap(({ outcome, message, cluster }) =>
            outcome === "swept" && message.endsWith("found 0") ? [cluster] : [],
          ),
        );
      const start = await seconds(() =>
        waitFor("every cluster's sweep", () => sleep(1000).then(() => swept().size > size), 900_000),
      );
      const cpu = cpuMs(hub);
      await sleep(IDLE_SECONDS * 1000);
      const idle = (cpuMs(hub) - cpu) / IDLE_SECONDS / 10;
      await hub.metrics();
      const { bind } = await burst(kube, 1000);
      const megabytes = peakMegabytes(hub);
      await hub.stop();
      server.stop();
      report(
        `A hub with ${size} simulated workload clusters of ${NODES} Nodes (one run)`,
        `${round(megabytes)} MB; all read in ${round(start)} s; ${round(idle)}% of a core afterwards; 1,000 claims bound in ${round(bind)} s`,
        "400 MB",
        megabytes <= 400,
      );
    }),
  );
