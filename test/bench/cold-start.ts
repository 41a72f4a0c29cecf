import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";
import { entryOf } from "../../scripts/artefact.ts";
import { packagePath } from "../../testkit/manifests.ts";
import { startEc2 } from "../../testkit/stand-ins/ec2.ts";
import { startGce } from "../../testkit/stand-ins/gce.ts";
import { claim, ipPool } from "../support/claims.ts";
import { addHost, addNamespace, EGRESS } from "../support/egress.ts";
import { machine } from "../support/machines.ts";
import { allocation, instance, prefix } from "../support/prefixes.ts";
import { newFirestore, startFunction } from "../support/processes.ts";
import { toolPath } from "../support/tools.ts";
import { median, peakMegabytes, repeat, report, round, withCluster } from "./report.ts";

/** The same code with its packages left in node_modules, and each imported whole, at start. */
async function unbundled(name, sdks) {
  const folder = packagePath("dist", "unbundled", name);
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "package.json"), '{"type":"module","main":"index.js"}');
  const contents = sdks.map((each) => `import "${each}";`).join("") + entryOf(name);
  await build({
    stdin: { contents, resolveDir: packagePath(), loader: "ts" },
    outfile: join(folder, "index.js"),
    bundle: true,
    packages: "external",
    platform: "node",
    format: "esm",
  });
  return folder;
}

export const coldStart = (repeats) =>
  withCluster(async (cluster) => {
    const [gce, ec2] = await Promise.all([startGce(), startEc2()]);
    process.env.AWS_ENDPOINT_URL = ec2.url;
    gce.instances.set("p/z/n", [{ name: "nic0", ipv6Address: "fd20::", internalIpv6PrefixLength: 96 }]);
    await addHost(cluster, ec2.vpc, "h", { type: "m5.4xlarge" });
    await cluster.create(ipPool("10.9.0.0/24"), instance(), prefix("p", "10.8.0.0/24"));
    const [compute, aws] = ["@google-cloud/compute", "@aws-sdk/client-ec2"];
    const cases = {
      "claim-binding": [{}, [], (name) => cluster.create(claim(name))],
      "machine-ip": [{ networks: ["10.7.0.0/24,10.7.0.1"] }, [], (name) => cluster.create(machine(name))],
      "node-pod-cidr": [
        { gceEndpoint: gce.url },
        [compute, aws],
        (name) => cluster.create({ kind: "Node", metadata: { name }, spec: { providerID: "gce://p/z/n" } }),
      ],
      "prefix-allocation": [{}, [], (name) => cluster.create(allocation(name))],
      "egress-ip": [EGRESS, [aws], (name) => addNamespace(cluster, name)],
    };
    const functions = Object.fromEntries(Object.entries(cases).map(([name, [config]]) => [name, config]));
    const config = { ledger: newFirestore(), clusters: [{ name: "a", kubeconfig: cluster.kubeconfig, functions }] };
    for (const name of Object.keys(cases)) {
      const served = await startFunction(name, config);
      await served.push("a", { kind: "Sweep", name: "all" });
      await served.stop();
    }

    let made = 0;
    for (const [name, [, sdks, create]] of Object.entries(cases)) {
      const once = async (folder) => {
        const { kind, metadata } = await create(`o${made++}`);
        const started = performance.now();
        const served = await startFunction(name, config, { folder, node: toolPath("deploy", "bin", "node") });
        await served.push("a", { kind, namespace: metadata.namespace, name: metadata.name });
        const sample = { ms: performance.now() - started, megabytes: peakMegabytes(served) };
        await served.stop("SIGTERM");
        if (!served.output.includes('"outcome":"bound"')) throw new Error(`${name} bound nothing:\n${served.output}`);
        return sample;
      };
      const plain = await unbundled(name, sdks);
      const pairs = await repeat(repeats, async () => [await once(undefined), await once(plain)]);
      const [ours, theirs] = [0, 1].map((side) => median(pairs.map((pair) => pair[side].ms)));
      const megabytes = median(pairs.map(([each]) => each.megabytes));
      report(
        `Cold start to first ack, ${name}`,
        `${round(ours / theirs)} of unbundled: ${round(ours)} ms against ${round(theirs)} ms; ${round(megabytes)} MB`,
        "0.65; 160 MB",
        ours <= 0.65 * theirs && megabytes <= 160,
      );
    }
    for (const cloud of [gce, ec2]) cloud.stop();
  });
