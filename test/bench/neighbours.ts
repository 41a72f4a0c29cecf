/** How long a healthy claim takes beside a neighbour that hangs, and how long a failover takes. */

import { once } from "node:events";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import { waitFor } from "../../testkit/processes.ts";
import { startEc2 } from "../../testkit/stand-ins/ec2.ts";
import { ADDRESS_LIMITS } from "../../testkit/stand-ins/vpc.ts";
import { bindings, claim, ipPool, numbered } from "../support/claims.ts";
import { addHost, addNamespace, EGRESS, listings } from "../support/egress.ts";
import { newFirestore, startByRun, startFunction } from "../support/processes.ts";
import { prepare } from "./claims.ts";
import { kubeconfigFor, median, repeat, report, seconds, spread, withCluster } from "./report.ts";
import { startRun } from "./throughput.ts";

/** Accepts connections, and never answers. */
async function silentServer() {
  const sockets = [];
  const server = createServer((socket) => sockets.push(socket.on("error", () => {})));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const stop = () => [server.close(), ...sockets.map((socket) => socket.destroy())];
  return { url: `https://127.0.0.1:${server.address().port}`, sockets, stop };
}

function reportDelay(work, alone, beside) {
  const measured = `${spread(beside)} s, against ${spread(alone)} s alone`;
  report(work, measured, "3 s more", Math.max(...beside) - median(alone) <= 3);
}

export const hangingWebhook = (repeats) =>
  withCluster(async (cluster, kube) => {
    const [stop, webhook] = [await startRun(cluster), await silentServer()];
    const [healthy, stuck] = [await prepare(kube, 100), await prepare(kube, 100)];
    await healthy.bind(["warm"]);
    const alone = await repeat(repeats, (i) => seconds(() => healthy.bind([`alone${i}`])));
    const rule = { apiGroups: ["*"], apiVersions: ["*"], operations: ["UPDATE"], resources: ["ipaddressclaims"] };
    await cluster.send("POST", "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations", {
      metadata: { name: "hangs" },
      webhooks: [
        {
          ...{ name: "hangs.example.com", clientConfig: { url: webhook.url }, rules: [rule], timeoutSeconds: 30 },
          ...{ admissionReviewVersions: ["v1"], sideEffects: "None" },
          namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": stuck.namespace } },
        },
      ],
    });
    // The API server learns of a webhook by a watch.
    await sleep(2000);
    await Promise.all(numbered(100).map(stuck.create));
    await waitFor("the webhook to be called", async () => webhook.sockets.length > 0);
    const beside = await repeat(repeats, (i) => seconds(() => healthy.bind([`beside${i}`])));
    await stuck.requireAddresses(0);
    for (const each of [healthy, stuck, webhook]) each.stop();
    await stop();
    reportDelay("A claim, while a webhook hangs for 100 claims of another namespace, `run`", alone, beside);
  });

export const silentCluster = (repeats) =>
  withCluster(async (cluster) => {
    await cluster.create(ipPool("10.9.0.0/24"));
    const timeClaim = async (served, inSlot, name) => {
      await cluster.create(claim(name));
      const time = await seconds(() =>
        inSlot(() => served.push("a", { kind: "IPAddressClaim", namespace: "default", name })),
      );
      if (!(await bindings(cluster))[name]) throw new Error(`${name} was not bound`);
      return time;
    };
    const ledger = newFirestore();
    const runs = await repeat(repeats, async (i) => {
      const silent = await silentServer();
      const clusters = Object.entries({ a: cluster.kubeconfig, silent: kubeconfigFor(silent.url) }).map(
        ([name, kubeconfig]) => ({ name, kubeconfig, functions: { "claim-binding": {}, "in-use": false } }),
      );
      const served = await startFunction("claim-binding", { ledger, clusters });
      // Cloud Run gives an instance 250 requests at a time.
      const inSlot = pLimit(250);
      await timeClaim(served, inSlot, `warm${i}`);
      const alone = await timeClaim(served, inSlot, `alone${i}`);
      for (const name of numbered(500))
        inSlot(() => served.push("silent", { kind: "IPAddressClaim", namespace: "default", name })).catch(() => {});
      const beside = await timeClaim(served, inSlot, `beside${i}`);
      await served.stop();
      silent.stop();
      return [alone, beside];
    });
    const [alone, beside] = [0, 1].map((i) => runs.map((run) => run[i]));
    reportDelay("A claim behind 500 messages for a cluster that has just gone silent, deployed", alone, beside);
  });

export async function failover(repeats) {
  const ec2 = await startEc2();
  process.env.AWS_ENDPOINT_URL = ec2.url;
  // The largest real interface holds 50 addresses, its primary one included.
  ADDRESS_LIMITS["large enough"] = 60;
  ec2.intercept = (_, perform) => sleep(250).then(perform);
  const times = await withCluster(async (cluster) => {
    const add = (i) => addHost(cluster, ec2.vpc, `h${i}`, { type: "large enough" });
    const allOn = (host) =>
      waitFor(host, async () => Object.values(await listings(cluster)).filter((each) => each === host).length === 50);
    await add(0);
    for (const name of numbered(50)) await addNamespace(cluster, name);
    const { stop } = await startByRun(cluster, { "egress-ip": EGRESS });
    await allOn("h0");
    return repeat(repeats, async (i) => {
      await add(i + 1);
      await sleep(5000);
      return seconds(async () => {
        await cluster.delete("HostSubnet", `h${i}`);
        await waitFor("the finalizer", async () => !(await cluster.get("HostSubnet", `h${i}`)));
        await allOn(`h${i + 1}`);
      });
    }).finally(stop);
  });
  ec2.stop();
  report(
    "50 egress Namespaces leave one host, at 250 ms an EC2 call, `run`",
    `${spread(times)} s`,
    "5 s",
    median(times) <= 5,
  );
}
