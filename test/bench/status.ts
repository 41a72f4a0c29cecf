import { openLedger } from "../../app/context.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { readConfig } from "../../shared/host/config.ts";
import { IpSet, parseRange } from "../../shared/ip/index.ts";
import { membershipsOf, withRecord } from "../../shared/ledger/index.ts";
import { configDigest } from "../../shared/worker/report.ts";
import { ipledger, newFirestore, writeConfig } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { median, repeat, report, spread } from "./report.ts";

const CLUSTERS = 200;
const functions = {
  "claim-binding": {},
  "machine-ip": { networks: ["172.16.0.0/24,172.16.0.1"] },
  "node-pod-cidr": {},
  "prefix-allocation": {},
  "egress-ip": { clusterName: "k", region: "eu-central-1" },
};

/** What the sweeps of such a fleet would leave: a space for each cluster, with five pools and 500 scattered addresses. */
async function fill(ledger, clusters) {
  const ranges = [0, 1, 2, 3, 4].map((i) => parseRange(`10.0.${i}.0/24`));
  const records = clusters.map(({ functions: _, ...cluster }) => ({
    ...cluster,
    uid: cluster.name,
    epoch: 1,
    formerNames: [],
  }));
  await ledger.editClusters((before) => records.reduce((all, record) => withRecord(all, record), before));
  for (const cluster of clusters) {
    for (const { gate, member } of membershipsOf(cluster))
      await ledger.editSpace(gate, (space) => space.withMember(member, { imported: true }));
    const taken = Array.from({ length: 500 }, (_, i) => ranges[0].first + BigInt(2 * i));
    await ledger.editSpace(cluster.space, (space) =>
      taken.reduce((all, first) => all.take({ first, last: first }, "", {}), space),
    );
    for (const name of Object.keys(cluster.scopes)) {
      const pools = (name === "claim-binding" ? ranges : []).map((range, i) => ({
        ...{ name: `IPPool/default/p${i}`, space: cluster.space, addresses: IpSet.of([range]).pack(), waiting: 0 },
      }));
      await ledger.reports.sweep(cluster.name, name).edit(() => ({
        ...{
          cluster: cluster.name,
          function: name,
          version: "0",
          config: configDigest(cluster, cluster.functions[name]),
        },
        sweep: { at: new Date().toISOString(), waiters: 0, findings: {}, pools, poolsLeftOut: 0 },
      }));
    }
  }
}

export async function status(repeats) {
  for (const [kind, where] of Object.entries({
    "the embedded ledger": { path: scratch() },
    "Firestore (emulator)": newFirestore(),
  })) {
    const clusters = Array.from({ length: CLUSTERS }, (_, i) => ({
      name: `c${i}`,
      functions: { ...structuredClone(functions), "in-use": false },
    }));
    const file = writeConfig({ ledger: where, clusters });
    const config = readConfig(file, FUNCTIONS);
    const ledger = await openLedger(config);
    await fill(ledger, config.clusters);
    await ledger.store.close();
    const times = await repeat(repeats, async () => {
      const started = performance.now();
      const { stdout, stderr } = await ipledger(["status", "--config", file]);
      if (!stdout.includes(`0 of ${CLUSTERS * 5} functions`)) throw new Error(stdout + stderr);
      return (performance.now() - started) / 1000;
    });
    report(
      `\`status\`, ${CLUSTERS} clusters with five functions, on ${kind}`,
      `${spread(times)} s`,
      "3 s",
      median(times) < 3,
    );
  }
}
