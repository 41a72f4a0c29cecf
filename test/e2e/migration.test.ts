/** Follows docs/migrating.md on a cluster with all that the in-cluster provider leaves. */
// @module-tag slow
import { expect, it } from "vitest";
import { waitFor } from "../../testkit/processes.ts";
import { bindings, claim, inCluster, inherit, ipPool } from "../support/claims.ts";
import { TestCluster } from "../support/cluster.ts";
import { stopAfterTest } from "../support/fixtures.ts";
import { blocksOf, shellIn } from "../support/guides.ts";
import { installProvider, POOL_CRD, restartApiServer, startDeployment } from "../support/originals.ts";
import { ipledger, logLines, writeConfig } from "../support/processes.ts";

const CLAIM = "IPAddressClaim";
const OLD = inCluster("InClusterIPPool", "old");
const RELEASE = { finalizers: ["ipam.cluster.x-k8s.io/ReleaseAddress"] };

async function setUp() {
  const cluster = stopAfterTest(await new TestCluster().start("cluster-api", "ippool"));
  const provider = await installProvider(cluster);
  for (const [i, name] of ["a", "b", "c"].entries()) await inherit(cluster, name, `10.3.0.${i + 1}`, OLD, RELEASE);
  const config = writeConfig({
    clusters: [{ name: "a", kubeconfig: cluster.plane.kubeconfig, functions: { "claim-binding": {} } }],
  });
  const sh = shellIn(cluster, config);
  const cli = (...args) => ipledger([...args, "-c", config]);
  return { cluster, provider, sh, cli };
}

const hasSwept = (daemon) => expect.poll(() => logLines(daemon).map(({ outcome }) => outcome)).toContain("swept");

it("goes there, back, and there again", async () => {
  const { cluster, provider, sh, cli } = await setUp();
  const [look, stop, run, check] = blocksOf("migrating.md", "To ipledger");
  const { spec: before } = await cluster.send("GET", POOL_CRD);
  expect(await cli("doctor")).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/is running.*mutating-webhook-configuration is left.*stored as v1alpha1.*in order/s),
  });

  // Neither another project's controller nor one whose pools ipledger is not to serve may be stopped.
  await startDeployment(cluster, "ipam-controller-manager", "example.com/ip-address-manager");
  const functions = { "claim-binding": { poolKinds: ["IPPool"] }, "prefix-allocation": {} };
  const narrow = writeConfig({ clusters: [{ name: "a", kubeconfig: cluster.plane.kubeconfig, functions }] });
  expect((await ipledger(["doctor", "-o", "sh", "-c", narrow])).stdout.trim()).toBe("set -e");

  expect(await sh(look)).toContain("Would record 3 addresses");
  await sh(stop);
  await sh("sh stop-original.sh");
  expect(provider.isUp).toBe(false);
  await restartApiServer(cluster);
  let running = sh.start(run);
  await cluster.create(claim("d", {}, OLD), claim("waiting", {}, inCluster("InClusterIPPool", "later")));
  await expect.poll(() => bindings(cluster)).toEqual({ a: "10.3.0.1", b: "10.3.0.2", c: "10.3.0.3", d: "10.3.0.4" });
  await expect.poll(async () => (await cluster.get(CLAIM, "waiting")).status?.conditions).toHaveLength(1);
  expect((await cli("check")).stdout).toContain(
    "InClusterIPPool/default/later does not exist; the nearest is InClusterIPPool/default/old",
  );
  await running.stop("SIGTERM");

  await sh(blocksOf("migrating.md", "And back").join(""));
  expect([provider.isUp, (await cluster.send("GET", POOL_CRD)).spec]).toEqual([true, before]);
  expect((await cluster.list(CLAIM)).flatMap(({ status }) => status?.conditions ?? [])).toEqual([]);
  provider.admitted = 0;
  await waitFor(
    "the webhooks",
    async () => (await cluster.patch("InClusterIPPool", "old", {})) && provider.admitted >= 4,
  );

  // The provider releases b and d, and gives b's address to e.
  for (const name of ["b", "d", "waiting"]) await cluster.vanish(CLAIM, name);
  for (const name of ["b", "d"]) await cluster.vanish("IPAddress", name);
  await inherit(cluster, "e", "10.3.0.2", OLD, RELEASE);

  await sh(look + stop);
  const imported = await cli("import", "--yes");
  expect(imported).toMatchObject({
    stdout: expect.stringMatching(/ADDRESS\na +IPAddressClaim\/default\/e +a +10.3.0.2\n\nRecorded 1 address\./),
    stderr: expect.stringMatching(/cluster a was detached.*keeps 2 addresses .*\(10.3.0.2, 10.3.0.4\)/s),
  });
  await sh(blocksOf("migrating.md", "To ipledger again").join(""));
  running = sh.start(run);
  await hasSwept(running);
  await sh(check);
  await cluster.create(claim("f", {}, OLD));
  await expect.poll(() => bindings(cluster)).toEqual({ a: "10.3.0.1", c: "10.3.0.3", e: "10.3.0.2", f: "10.3.0.4" });
});

it("serves other kinds beside a pool that nobody can convert, and says how to get that back", async () => {
  const { cluster, provider, sh, cli } = await setUp();
  await provider.scale(0);
  await expect.poll(() => provider.isUp).toBe(false);
  await restartApiServer(cluster);
  const running = sh.start("ipledger run");
  await cluster.create(ipPool("10.3.0.0/24"), claim("other"), claim("stuck", {}, OLD));
  await expect.poll(() => bindings(cluster)).toHaveProperty("other", "10.3.0.4");
  await expect.poll(() => logLines(running)).toContainEqual(expect.objectContaining({ reason: "OldController" }));
  expect(await cli("doctor")).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/inclusterippools cannot be listed.*stored as v1alpha1/s),
  });
  expect(await cli("check")).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("inclusterippools were left out"),
  });
  await running.stop("SIGTERM");

  await sh(blocksOf("migrating.md", "To ipledger")[1]);
  sh.start("ipledger run");
  await expect.poll(() => bindings(cluster)).toHaveProperty("stuck", "10.3.0.5");
});
