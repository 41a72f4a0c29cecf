/**
 * One built function serves a fleet of simulated clusters. The claims' ledger is in a stand-in for Firestore, and the
 * Nodes' is in the emulator.
 */

import { openStore } from "../../app/context.ts";
import { claimBinding } from "../../functions/claim-binding/index.ts";
import { ADDRESS, CLAIM } from "../../functions/claim-binding/objects.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { logTo } from "../../shared/controller/log.ts";
import { SWEEP } from "../../shared/controller/message.ts";
import { forEachInParallel } from "../../shared/controller/restart.ts";
import { ledgerOver, workerFor } from "../../shared/host/assemble.ts";
import { readConfig } from "../../shared/host/config.ts";
import { Kube } from "../../shared/kube/client.ts";
import { waitFor } from "../../testkit/processes.ts";
import { serveOnLoopback } from "../../testkit/stand-ins/http.ts";
import { SimulatedCluster } from "../simulation/cluster.ts";
import { claim, inCluster, numbered } from "../support/claims.ts";
import { logLines, newFirestore, startFunction, writeConfig } from "../support/processes.ts";
import { CLAIMS_ALONE } from "./deployed.ts";
import { proxyFirestore } from "./firestore-proxy.ts";
import { IndexedStore, serveAsFirestore } from "./firestore-stand-in.ts";
import { cpuMs, kubeconfigFor, peakMegabytes, report, round, seconds } from "./report.ts";

const OBJECTS = 500;
/** Terraform spreads a function's sweeps over five minutes, so this is one minute's share of 200 clusters. */
const SWEEPS_AT_ONCE = 40;

/** API servers in memory, behind one HTTP port. */
async function simulatedFleet(size, entry) {
  const fleet = { requests: 0 };
  const clusters = new Map(numbered(size).map((name) => [name, new SimulatedCluster(name, Date.now)]));
  // Nothing watches, so no history of changes is kept.
  for (const cluster of clusters.values()) cluster.log = { push() {} };
  const server = await serveOnLoopback("application/json", ({ method, url, headers }, body) => {
    const [, name, path] = /^\/([^/]+)(.*)$/.exec(url);
    const isApply = headers["content-type"]?.includes("apply");
    fleet.requests++;
    return clusters.get(name).answer({ method, path, isApply, body: body ? JSON.parse(body) : undefined });
  });
  const entries = [...clusters.keys()].map((name) => ({
    name,
    kubeconfig: kubeconfigFor(`${server.url}/${name}`),
    ...entry,
  }));
  return Object.assign(fleet, { clusters, config: { ledger: newFirestore(), clusters: entries }, stop: server.stop });
}

/** Returns the processor time, in milliseconds. Throws unless every sweep ends and finds nothing. */
async function sweepAll(served, { clusters }) {
  const clean = () =>
    logLines(served).filter(({ outcome, message }) => outcome === "swept" && message.endsWith("found 0")).length;
  const [cleanBefore, cpuBefore] = [clean(), cpuMs(served)];
  await forEachInParallel([...clusters.keys()], SWEEPS_AT_ONCE, (name) => served.push(name, SWEEP));
  const cpu = cpuMs(served) - cpuBefore;
  await waitFor("every sweep's line", async () => clean() === cleanBefore + clusters.size).catch(() => {
    const failures = logLines(served).filter(({ severity }) => severity !== "INFO");
    throw new Error(`${clean() - cleanBefore} sweeps were clean: ${JSON.stringify(failures.slice(0, 5))}`);
  });
  return cpu;
}

/** The function's own code binds the claims, but in this process, which saves half a million HTTP requests. */
async function bindClaims({ clusters, config: written }) {
  const config = readConfig(writeConfig(written), FUNCTIONS);
  // A ledger that is opened at another location counts as restored, and its clusters would be imported again.
  const firestore = await openStore(config);
  const store = new IndexedStore(undefined, firestore.location);
  await firestore.close();
  const ledger = ledgerOver(store, config);
  const workers = config.clusters.map((entry, i) => {
    const cluster = clusters.get(entry.name);
    cluster.create({
      kind: "InClusterIPPool",
      metadata: { name: "pool" },
      spec: { addresses: [`10.${i}.0.0/22`], prefix: 22 },
    });
    cluster.create(...numbered(OBJECTS).map((name) => claim(name, {}, inCluster())));
    const kube = new Kube({ send: async (request) => cluster.answer(request) }, systemClock);
    return workerFor(
      claimBinding,
      entry,
      kube,
      ledger,
      logTo(() => {}),
    );
  });
  for (const { preflight } of workers) await preflight.ensure();
  for (const worker of workers) {
    await Promise.all(
      numbered(OBJECTS).map((name) => worker.handle({ kind: CLAIM.kind, namespace: "default", name }, "")),
    );
    await worker.handle(SWEEP, "");
    const cluster = clusters.get(worker.parts.cluster.name);
    if (cluster.list(ADDRESS.kind).length !== OBJECTS) throw new Error("not every claim was bound");
    cluster.collection("events").clear();
  }
  return store;
}

async function measureClaims(size) {
  const fleet = await simulatedFleet(size, { space: "fleet", functions: CLAIMS_ALONE });
  const firestore = await serveAsFirestore(await bindClaims(fleet));
  let ledger = { calls: 0, bytes: 0 };
  const proxy = await proxyFirestore(async ({ body }, forward) => {
    const { reply } = await forward();
    ledger = { calls: ledger.calls + 1, bytes: ledger.bytes + body.length + reply.length };
  }, firestore.host);
  const served = await startFunction("claim-binding", fleet.config, { env: proxy.env });
  // The first round also loads the code, and checks each cluster's identity.
  await sweepAll(served, fleet);
  const cpu = await sweepAll(served, fleet);
  if (logLines(served).some(({ outcome }) => outcome === "imported"))
    throw new Error("a cluster was imported again, so more than sweeps was measured");
  const first = fleet.clusters.get("c0");
  for (const name of ["warm", "counted"]) {
    first.create(claim(name, {}, inCluster()));
    [fleet.requests, ledger] = [0, { calls: 0, bytes: 0 }];
    await served.push("c0", { kind: CLAIM.kind, namespace: "default", name });
    if (!first.get(ADDRESS.kind, name)) throw new Error(`${name} was not bound`);
  }
  const result = { ...ledger, requests: fleet.requests, cpu, megabytes: peakMegabytes(served) };
  await served.stop();
  for (const each of [proxy, firestore, fleet]) each.stop();
  return result;
}

export async function fleetOfClaims(size) {
  const tenth = Math.ceil(size / 10);
  const [one, few, all] = [await measureClaims(1), await measureClaims(tenth), await measureClaims(size)];
  const times = all.cpu / few.cpu;
  report(
    `A round of sweeps, ${size} simulated clusters of 500 claims in one space, deployed (one run)`,
    `${round(all.cpu / 1000)} s of processor time, ${round(times)} times that of ${tenth} clusters; ${round(all.megabytes)} MB`,
    "Linear (12 times); 300 MB",
    times <= 12 && all.megabytes <= 300,
  );
  const cost = ({ requests, calls, bytes }) =>
    `${requests} API requests and ${calls} ledger calls of ${round(bytes / 1000)} KB`;
  report(
    "One more claim in that fleet, deployed",
    `${cost(all)}; with 1 cluster, ${cost(one)}`,
    "The same calls",
    all.requests === one.requests && all.calls === one.calls,
  );
}

export async function fleetOfNodes() {
  const fleet = await simulatedFleet(40, { functions: { "node-pod-cidr": {}, "in-use": false } });
  const images = numbered(40).map((name) => ({
    names: [`registry.example.com/${name}@sha256:${"0".repeat(64)}`, `registry.example.com/${name}:v1`],
    sizeBytes: 1e8,
  }));
  for (const cluster of fleet.clusters.values())
    for (const [i, name] of numbered(OBJECTS).entries())
      cluster.create({
        kind: "Node",
        metadata: { name },
        spec: { podCIDRs: [`2001:db8:${i}::/64`] },
        status: { images },
      });
  const served = await startFunction("node-pod-cidr", fleet.config);
  const time = await seconds(() => sweepAll(served, fleet));
  const megabytes = peakMegabytes(served);
  await served.stop();
  fleet.stop();
  report(
    "40 simulated clusters of 500 Nodes are swept at once, deployed (one run)",
    `${round(time)} s; ${round(megabytes)} MB`,
    "300 MB",
    megabytes <= 300,
  );
}
