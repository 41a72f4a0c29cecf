import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { stringify } from "yaml";
import { freePort } from "../../testkit/processes.ts";
import { bindings, claim, ipPool, numbered } from "../support/claims.ts";
import { stopAfterTest, useCluster } from "../support/fixtures.ts";
import { describeWithEmulators } from "../support/needs.ts";
import {
  ipledger,
  logLines,
  newFirestore,
  startByPush,
  startByRun,
  startFunction,
  startIpledger,
  writeConfig,
} from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";

const cluster = useCluster("cluster-api", "ippool", "in-cluster");
const functions = { "claim-binding": {} };
const ref = (name) => ({ kind: "IPAddressClaim", namespace: "default", name });

async function bindAndReleaseWithKubectl() {
  await cluster.create(ipPool("10.0.0.0/29"));
  await cluster.kubectl(
    ["create", "-f", "-"],
    stringify({ apiVersion: "ipam.cluster.x-k8s.io/v1beta2", ...claim("c") }),
  );
  await expect.poll(() => bindings(cluster)).toEqual({ c: "10.0.0.1" });
  await cluster.kubectl(["delete", "ipaddressclaim", "c"]);
  expect(await cluster.list("IPAddress")).toEqual([]);
}

/** An in-cluster pool, since no single CIDR has exactly 500 addresses. */
async function createFiveHundred() {
  const poolRef = { apiGroup: "ipam.cluster.x-k8s.io", kind: "InClusterIPPool", name: "pool" };
  await cluster.create({
    kind: poolRef.kind,
    metadata: { name: "pool" },
    spec: { addresses: ["10.0.0.1-10.0.1.244"], prefix: 16 },
  });
  await cluster.createAtOnce(numbered(500).map((name) => claim(name, {}, poolRef)));
}
const distinctAddresses = async () => new Set(Object.values(await bindings(cluster))).size;

describeWithEmulators("by push", () => {
  it("binds a claim by way of Pub/Sub, the built function and Firestore, under one trace", async () => {
    const port = await freePort();
    const { forwarder, processes } = stopAfterTest(await startByPush(cluster, functions, ["--health", `${port}`]));
    const health = () =>
      fetch(`http://127.0.0.1:${port}/healthz`).then(
        (response) => response.json(),
        () => {},
      );
    await expect.poll(health).toMatchObject({ fresh: true });
    await bindAndReleaseWithKubectl();
    await expect.poll(() => logLines(processes[0]).map(({ outcome }) => outcome)).toContain("bound");
    const bound = logLines(processes[0]).find(({ outcome }) => outcome === "bound");
    expect(bound).toMatchObject({
      severity: "INFO",
      cluster: "a",
      function: "claim-binding",
      object: "IPAddressClaim/default/c",
      space: "a",
      address: "10.0.0.1",
      reason: "Bound",
    });
    expect(logLines(forwarder)).toContainEqual(expect.objectContaining({ outcome: "announced", trace: bound.trace }));
    expect(await forwarder.stop("SIGTERM")).toBe(0);
  });

  const config = () => ({
    ledger: newFirestore(),
    clusters: [{ name: "a", kubeconfig: cluster.kubeconfig, functions: { ...functions, "in-use": false } }],
  });

  it("binds 500 claims to 500 addresses, each delivered twice across four processes", { tags: ["slow"] }, async () => {
    await createFiveHundred();
    const shared = config();
    const processes = await Promise.all([1, 2, 3, 4].map(() => startFunction("claim-binding", shared)));
    for (const each of processes) stopAfterTest(each);
    // As Pub/Sub does, a nacked message is delivered again.
    const deliver = (name, i) =>
      expect.poll(() => processes[i % 4].push("a", ref(name)), { timeout: 150_000 }).toBe(204);
    await Promise.all(numbered(500).flatMap((name, i) => [deliver(name, i), deliver(name, i + 1)]));
    expect(await distinctAddresses()).toBe(500);
    expect(await cluster.list("IPAddress")).toHaveLength(500);
    expect(processes.flatMap(logLines).filter(({ reason }) => reason === "PoolExhausted")).toEqual([]);
  });

  it("works outside the framework's domains, which would make Node track every promise", async () => {
    const witness = join(scratch(), "witness.cjs");
    writeFileSync(witness, `require("node:domain").Domain.prototype.enter = () => process.exit(3);`);
    const served = stopAfterTest(await startFunction("claim-binding", config(), { nodeArgs: ["--require", witness] }));
    await cluster.create(ipPool("10.0.0.0/29"), claim("c"));
    expect(await served.push("a", ref("c"))).toBe(204);
    expect(await bindings(cluster)).toEqual({ c: "10.0.0.1" });
  });

  it("acks a malformed message and names the field, and nacks only for a cluster that it cannot reach", async () => {
    const both = config();
    both.clusters.push({
      name: "down",
      space: "other",
      kubeconfig: cluster.plane.writeKubeconfig("down", "token", await freePort()),
      functions,
    });
    const served = stopAfterTest(await startFunction("claim-binding", both));
    expect(await served.push("a", { kind: "IPAddressClaim" })).toBe(204);
    expect(await served.post("/clusters/a", { nonsense: true })).toBe(204);
    expect(await served.push("nowhere", ref("c"))).toBe(204);
    expect(await served.push("down", ref("c"))).toBe(503);
    await cluster.create(ipPool("10.0.0.0/29"), claim("c"));
    expect(await served.push("a", ref("c"))).toBe(204);
    expect(await bindings(cluster)).toEqual({ c: "10.0.0.1" });
    const problems = logLines(served)
      .filter(({ reason }) => reason === "MalformedMessage")
      .map(({ message }) => message);
    expect(problems).toEqual(
      ["message.data: name: is required", "message: is required", 'path: "/clusters/nowhere"'].map((text) =>
        expect.stringContaining(text),
      ),
    );
  });
});

describe("through ipledger run", () => {
  it("binds a claim with the embedded ledger, and stops cleanly", async () => {
    const { forwarder } = stopAfterTest(await startByRun(cluster, functions));
    await bindAndReleaseWithKubectl();
    expect(await forwarder.stop("SIGTERM")).toBe(0);
  });

  it("follows KUBECONFIG when there is no config, and says which cluster it serves", async () => {
    const daemon = stopAfterTest(startIpledger(["run"], { cwd: scratch(), env: { KUBECONFIG: cluster.kubeconfig } }));
    await bindAndReleaseWithKubectl();
    expect(logLines(daemon)[0].message).toContain(`serving https://127.0.0.1:${cluster.plane.ports.api}`);
  });

  it("binds 500 claims to 500 addresses although it is killed in the middle", { tags: ["slow"] }, async () => {
    await createFiveHundred();
    const { forwarder, configFile } = stopAfterTest(await startByRun(cluster, functions));
    await new Promise((resolve) =>
      forwarder.child.stdout.on(
        "data",
        () => forwarder.output.includes('"outcome":"bound"') && resolve(forwarder.stop("SIGKILL")),
      ),
    );
    const before = await bindings(cluster);
    expect(Object.keys(before).length).toBeLessThan(500);
    stopAfterTest(startIpledger(["run", "--config", configFile]));
    await expect.poll(distinctAddresses, { interval: 500 }).toBe(500);
    expect(await bindings(cluster)).toMatchObject(before);
  });

  it("refuses a malformed config or a missing kubeconfig, and names it", async () => {
    const run = (entry) =>
      ipledger(["run", "--config", writeConfig({ clusters: [{ name: "a", functions, ...entry }] })]);
    expect(await run({ spaec: "x" })).toMatchObject({
      code: 2,
      stderr: expect.stringMatching(/ipledger.yaml:5: clusters\[0\]: unknown key "spaec"; did you mean "space"/),
    });
    expect(await run({ kubeconfig: "nope" })).toMatchObject({
      code: 2,
      stderr: expect.stringMatching(/kubeconfig .*nope does not exist/),
    });
  });
});
