import { setTimeout as sleep } from "node:timers/promises";
import { IpSet, parseCidr, single } from "../../shared/ip/index.ts";
import { reservationKey } from "../../shared/ledger/index.ts";
import { waitFor } from "../../testkit/processes.ts";
import { startEc2 } from "../../testkit/stand-ins/ec2.ts";
import { bindAll, bindings, claim, ipPool, numbered, OPENSHIFT } from "../support/claims.ts";
import { addHost, addNamespace, EGRESS, listings } from "../support/egress.ts";
import { newFirestore, startByRun } from "../support/processes.ts";
import { Rig } from "../support/rig.ts";
import { median, repeat, report, spread, withCluster } from "./report.ts";

const functions = { "claim-binding": {} };

/** Counts, not times. */
export const costs = () =>
  withCluster(async (cluster) => {
    const rig = await Rig.open([{ cluster, functions }], newFirestore());
    let counts = {};
    const count = (what, more = 1) => Object.assign(counts, { [what]: (counts[what] ?? 0) + more });
    const { store } = rig;
    const get = store.get.bind(store);
    store.get = (keys) => count("reads", keys.length) && get(keys);
    rig.intercept = ({ method, writes }, send) =>
      (method === "COMMIT" ? count("writes", writes.length) : count("requests")) && send();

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
      const owner = await rig.ledger.owner(reservationKey("a", `${i}`), "");
      const filled = IpSet.of([{ first, last: first + ((last - first) * percent) / 100n }]).subtract(holes);
      await owner.change("a", (draft) =>
        filled.ranges.map((range) => draft.adopt({ uid: "", pool: "", state: "reserved" }, range)),
      );
      await bindAll(cluster, rig, [`warm${i}`], poolRef);
      counts = {};
      await bindAll(cluster, rig, [`counted${i}`], poolRef);
      samples.push({ ...counts });
    }
    const [reads, writes] = ["reads", "writes"].map((what) => Math.max(...samples.map((each) => each[what])));
    report(
      "Firestore (emulator), an allocation: the most at 1% and 99% of a /22 and a /64",
      `${reads} reads, ${writes} writes`,
      "4 and 2",
      reads <= 4 && writes <= 2,
    );

    const [worker] = rig.served[0].workers;
    const handle = worker.handle.bind(worker);
    worker.handle = (...args) => count("invocations") && handle(...args);
    rig.run();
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
    await rig.close();
  });

export async function failover(repeats) {
  const ec2 = await startEc2();
  process.env.AWS_ENDPOINT_URL = ec2.url;
  const seconds = await withCluster(async (cluster) => {
    const add = (i) => addHost(cluster, ec2.vpc, `h${i}`, { type: "m5.4xlarge" });
    const allOn = (host) =>
      waitFor(host, async () => Object.values(await listings(cluster)).filter((each) => each === host).length === 10);
    await add(0);
    for (const name of numbered(10)) await addNamespace(cluster, name);
    const { stop } = await startByRun(cluster, { "egress-ip": EGRESS });
    await allOn("h0");
    return repeat(repeats, async (i) => {
      await add(i + 1);
      await sleep(2000);
      const started = performance.now();
      await cluster.delete("HostSubnet", `h${i}`);
      await allOn(`h${i + 1}`);
      await waitFor("the finalizer", async () => !(await cluster.get("HostSubnet", `h${i}`)));
      return (performance.now() - started) / 1000;
    }).finally(stop);
  });
  ec2.stop();
  report(
    "A host with 10 egress addresses is deleted, `run` (stand-in EC2, with no delay)",
    `${spread(seconds)} s`,
    "2 s",
    median(seconds) <= 2,
  );
}
