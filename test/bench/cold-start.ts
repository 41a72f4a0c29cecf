import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { startEc2 } from "../../testkit/stand-ins/ec2.ts";
import { startGce } from "../../testkit/stand-ins/gce.ts";
import { claim, ipPool } from "../support/claims.ts";
import { addHost, addNamespace, EGRESS, PREFIX } from "../support/egress.ts";
import { node } from "../support/in-use.ts";
import { machine } from "../support/machines.ts";
import { ovnNode } from "../support/ovn.ts";
import { allocation, instance, prefix } from "../support/prefixes.ts";
import { newFirestore, startFunction } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { toolPath } from "../support/tools.ts";
import { median, peakMegabytes, repeat, report, round, withCluster } from "./report.ts";

/** A function that acknowledges every push, and does nothing else. */
function emptyFunction() {
  const folder = scratch();
  writeFileSync(join(folder, "index.js"), "exports.reconcile = (_, response) => response.status(204).end();");
  return folder;
}

/** `cases` has, by function, its config and how to make an object for it. */
async function measure(cluster, cases, repeats) {
  const functions = Object.fromEntries(Object.entries(cases).map(([name, [config]]) => [name, config]));
  const config = {
    ledger: newFirestore(),
    logLevel: "in-use" in cases ? "debug" : "info",
    clusters: [{ name: "a", kubeconfig: cluster.kubeconfig, functions: { "in-use": false, ...functions } }],
  };
  for (const name of Object.keys(cases)) {
    const served = await startFunction(name, config);
    await served.push("a", { kind: "Sweep", name: "all" });
    await served.stop();
  }

  let made = 0;
  for (const [name, [, create]] of Object.entries(cases)) {
    const once = async (folder) => {
      const { kind, metadata } = await create(`o${made++}`);
      const started = performance.now();
      const served = await startFunction(name, config, { folder, node: toolPath("deploy", "bin", "node") });
      await served.push("a", { kind, namespace: metadata.namespace, name: metadata.name });
      const sample = { ms: performance.now() - started, megabytes: peakMegabytes(served) };
      await served.stop("SIGTERM");
      if (!folder && !served.output.includes(name === "in-use" ? "are withheld" : '"outcome":"bound"'))
        throw new Error(`${name} bound nothing:\n${served.output}`);
      return sample;
    };
    const pairs = await repeat(repeats, async () => [await once(undefined), await once(emptyFunction())]);
    const [ours, empty] = [0, 1].map((side) => ({
      ms: round(median(pairs.map((pair) => pair[side].ms))),
      megabytes: round(median(pairs.map((pair) => pair[side].megabytes))),
    }));
    report(
      `Cold start to first ack, ${name}, deployed`,
      `${ours.ms} ms and ${ours.megabytes} MB, against an empty function's ${empty.ms} ms and ${empty.megabytes} MB`,
      "160 MB",
      ours.megabytes <= 160,
    );
  }
}

export async function coldStart(repeats) {
  await withCluster(async (cluster) => {
    const [gce, ec2] = await Promise.all([startGce(), startEc2()]);
    process.env.AWS_ENDPOINT_URL = ec2.url;
    gce.instances.set("p/z/n", [{ name: "nic0", ipv6Address: "fd20::", internalIpv6PrefixLength: 96 }]);
    await addHost(cluster, ec2.vpc, "h", { type: "m5.4xlarge" });
    await cluster.create(ipPool("10.9.0.0/24"), instance(), prefix("p", "10.8.0.0/24"));
    const cases = {
      "claim-binding": [{}, (name) => cluster.create(claim(name))],
      "machine-ip": [{ networks: ["10.7.0.0/24,10.7.0.1"] }, (name) => cluster.create(machine(name))],
      "node-pod-cidr": [
        { gceEndpoint: gce.url },
        (name) => cluster.create({ kind: "Node", metadata: { name }, spec: { providerID: "gce://p/z/n" } }),
      ],
      "prefix-allocation": [{}, (name) => cluster.create(allocation(name))],
      "egress-ip": [EGRESS, (name) => addNamespace(cluster, name)],
    };
    await measure(cluster, cases, repeats);
    for (const cloud of [gce, ec2]) cloud.stop();
  });
  // A cluster that has OpenShift SDN's hosts is not egress-ovn's to serve.
  await withCluster(
    async (cluster) => {
      await cluster.create(ovnNode("host", "10.0.1.10/24"));
      const annotations = { [`${PREFIX}egressipam`]: "" };
      let nodes = 0;
      const cases = {
        "egress-ovn": [
          { ranges: ["10.0.1.128/25"] },
          (name) => cluster.create({ kind: "Namespace", metadata: { name, annotations } }),
        ],
        "in-use": [{}, (name) => cluster.create(node(name, `10.6.0.${++nodes}`))],
      };
      await measure(cluster, cases, repeats);
    },
    ["ovn"],
  );
}
