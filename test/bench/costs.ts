import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { inChunks } from "../../shared/base/lists.ts";
import { IpSet, parseCidr, single } from "../../shared/ip/index.ts";
import { reservationKey } from "../../shared/ledger/index.ts";
import { waitFor } from "../../testkit/processes.ts";
import { bindAll, bindings, claim, ipPool, numbered, OPENSHIFT } from "../support/claims.ts";
import { newFirestore } from "../support/processes.ts";
import { Rig } from "../support/rig.ts";
import { report, round, withCluster } from "./report.ts";

const functions = { "claim-binding": {} };

/** Counts, not times. */
export const costs = () =>
  withCluster(async (cluster) => {
    const rig = await Rig.open([{ cluster, functions }], newFirestore());
    let counts = {};
    const count = (what, more = 1) => Object.assign(counts, { [what]: (counts[what] ?? 0) + more });
    const { store } = rig;
    const get = store.get.bind(store);
    const countDocuments = (what, documents) => {
      count(what, documents.length);
      for (const document of documents) count(`bytes of ${what}`, Buffer.byteLength(document?.body ?? ""));
      return documents;
    };
    store.get = async (keys) => countDocuments("reads", await get(keys));
    rig.intercept = ({ method, writes }, send) =>
      (method === "COMMIT" ? countDocuments("writes", writes) : count("requests")) && send();
    const costOfOne = async (poolRef) => {
      await bindAll(cluster, rig, [`warm-${poolRef.name}`], poolRef);
      counts = {};
      await bindAll(cluster, rig, [`counted-${poolRef.name}`], poolRef);
      return { ...counts };
    };
    const reserve = async (name, ranges) =>
      (await rig.ledger.owner(reservationKey("a", name), "")).change("a", (draft) =>
        ranges.map((range) => draft.adopt({ uid: "", pool: "", state: "reserved" }, range)),
      );

    const samples = [];
    for (const [i, [cidr, percent]] of [
      ["10.0.0.0/22", 1n],
      ["10.1.0.0/22", 99n],
      ["2001:db8::/64", 1n],
      ["2001:db8:1::/64", 99n],
    ].entries()) {
      const [{ first, last }, poolRef] = [parseCidr(cidr), { ...OPENSHIFT, name: `p${i}` }];
      await cluster.create(ipPool(cidr, {}, { name: poolRef.name }));
      const holes = IpSet.of([10n, 20n].map((offset) => single(first + offset)));
      const filled = IpSet.of([{ first, last: first + ((last - first) * percent) / 100n }]).subtract(holes);
      await reserve(`${i}`, filled.ranges);
      samples.push(await costOfOne(poolRef));
    }
    const reportCost = (where, cost) => {
      const [read, written] = ["reads", "writes"].map((what) => round(cost[`bytes of ${what}`] / 1000));
      const measured = `${cost.reads} reads of ${read} KB in all, ${cost.writes} writes of ${written} KB`;
      report(
        `An allocation in the ledger, ${where}`,
        measured,
        "4 reads, 2 writes",
        cost.reads <= 4 && cost.writes <= 2,
      );
    };
    const most = Object.keys(samples[0]).map((what) => [what, Math.max(...samples.map((each) => each[what]))]);
    reportCost("without gaps: the most at 1% and 99% of a /22 and a /64", Object.fromEntries(most));

    const [worker] = rig.served[0].workers;
    const handle = worker.handleUrgent.bind(worker);
    worker.handleUrgent = (...args) => count("invocations") && handle(...args);
    const { stop } = rig.run();
    await sleep(3000);
    counts = {};
    for (const name of numbered(20)) {
      await cluster.create(claim(name, {}, { ...OPENSHIFT, name: "p0" }));
      await waitFor(name, async () => (await bindings(cluster))[name]);
    }
    await sleep(2000);
    const [requests, invocations] = [counts.requests / 20, counts.invocations / 20];
    report(
      "A bound claim on an `IPPool`: the mean of 20",
      `${requests} API requests, ${invocations} invocations`,
      "9 and 2",
      requests <= 9 && invocations <= 2,
    );
    await stop();

    for (const [name, cidr, where] of [
      ["v4", "10.2.0.0/16", "with 10,000 addresses at random in a /16"],
      ["v6", "2001:db8:2::/64", "with 10,000 more at random in a /64"],
    ]) {
      const { first, last } = parseCidr(cidr);
      const scattered = new Set();
      while (scattered.size < 10_000)
        scattered.add(first + 1n + (randomBytes(8).readBigUInt64BE() % (last - first - 1n)));
      await cluster.create(ipPool(cidr, {}, { name }));
      for (const [i, some] of inChunks([...scattered], 500).entries()) await reserve(`${name}-${i}`, some.map(single));
      reportCost(where, await costOfOne({ ...OPENSHIFT, name }));
    }
    await rig.close();
  });
