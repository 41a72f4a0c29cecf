/** The admission policy, `ipledger validate` and the function must agree on which pools are malformed. */
// @module-tag slow
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { beforeAll, expect, it } from "vitest";
import { stringify } from "yaml";
import { createAll, packagePath, readManifests } from "../../testkit/manifests.ts";
import { waitFor } from "../../testkit/processes.ts";
import { openRig, useCluster } from "../support/fixtures.ts";
import { ipledger } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";

const cluster = useCluster("cluster-api", "ippool", "in-cluster");
const POLICY = readManifests(packagePath("infra", "policy"));
const BAD = { kind: "InClusterIPPool", metadata: { name: "bad" }, spec: { addresses: ["ten"], prefix: 24 } };

const typed = (pool) => ({ apiVersion: cluster.kinds.get(pool.kind).apiVersion, ...pool });
/** Undefined if the API server would take it. */
const refusalOf = (pool) =>
  cluster.send("POST", `${cluster.path(pool.kind, "default/")}?dryRun=All`, typed(pool)).then(
    () => undefined,
    (error) => (error.code === 422 ? error.message : Promise.reject(error)),
  );

async function enforcing(work) {
  const probe = { ...BAD, metadata: { name: "probe" } };
  await createAll(cluster.plane.admin, POLICY.slice(1));
  await waitFor("the policy", () => refusalOf(probe));
  const result = await work();
  await cluster.kubectl(["delete", "validatingadmissionpolicybinding", "ipledger-pools"]);
  await waitFor("the policy's end", async () => !(await refusalOf(probe)));
  return result;
}

function fileWith(text) {
  const file = join(scratch(), "pools.yaml");
  writeFileSync(file, text);
  return file;
}

/** For each pool, whether the policy, `validate` and the function find it malformed. */
async function verdictsOn(unnamed) {
  const pools = unnamed.map((pool, i) => ({ ...pool, metadata: { ...pool.metadata, name: `p${i}` } }));
  const refusals = await enforcing(() => Promise.all(pools.map(refusalOf)));
  const file = fileWith(pools.map((pool) => stringify(typed(pool), { version: "1.1" })).join("---\n"));
  const validated = JSON.parse((await ipledger(["validate", file, "-o", "json"])).stdout);
  // Where the CRD's own schema refuses a pool, the function never sees it.
  const isStored = await Promise.all(pools.map((pool) => cluster.create(pool).then(Boolean, () => false)));
  const findings = await (await openRig([{ cluster, functions: { "claim-binding": {} } }])).findings();
  return pools.map((pool, i) => ({
    pool,
    verdicts: [
      refusals[i] !== undefined,
      validated[i].status === "invalid",
      !isStored[i] || findings.includes(`InvalidPool p${i}`),
    ],
  }));
}

beforeAll(() => createAll(cluster.plane.admin, POLICY.slice(0, 1)));

const mostly = (usual, rare) => fc.oneof({ weight: 14, arbitrary: usual }, { weight: 1, arbitrary: rare });
const JUNK = fc.constantFrom(
  "",
  " ",
  "ten",
  "10.0.0",
  "10.0.0.256",
  "010.0.0.1",
  "fd00:::1",
  "fd0g::",
  "10.0.0.1 ",
  " fd00::1",
  "fd00::1%eth0",
  "10.0.0.1%e",
  "10.0.0.1-",
  "10.0.0.1-10.0.0.2-10.0.0.3",
  "10.0.0.0/33",
  "10.0.0.0/024",
  "10.0.0.0/",
  "fd00::/129",
  "10.0.0.1-10.0.0.9/24",
  "10.0.0.1-fd00::1",
);
const ADDRESSES = {
  4: fc
    .tuple(mostly(fc.constant(0), fc.nat(2)), fc.constantFrom(0, 2, 9, 10, 100, 128, 255))
    .map(([c, d]) => `10.0.${c}.${d}`),
  6: mostly(
    fc.constantFrom(
      "fd00::",
      "fd00::9",
      "FD00::A",
      "fd00::10",
      "fd00:0:0:0:0:0:0:ff",
      "fd00::1:0",
      "fd00::a:0:0:1",
      "fd00::0.0.1.2",
    ),
    fc.constantFrom("::", "::1", "fd00:0:0:1::", "fd00:1:2:3:4:5:6:7", "ffff::"),
  ),
};
const LENGTHS = {
  4: mostly(fc.constantFrom(16, 24), fc.constantFrom(-1, 0, 25, 32, 33)),
  6: mostly(fc.constantFrom(48, 64), fc.constantFrom(0, 112, 128, 129)),
};

function poolsOf(family) {
  const address = mostly(ADDRESSES[family], ADDRESSES[10 - family]);
  const cidr = fc.tuple(address, LENGTHS[family]).map((parts) => parts.join("/"));
  const range = fc.tuple(address, fc.constantFrom("-", " - "), address).map((parts) => parts.join(""));
  const entries = (minLength) => fc.array(mostly(fc.oneof(address, cidr, range), JUNK), { minLength, maxLength: 2 });
  const gateway = fc.option(mostly(fc.oneof(address, fc.constantFrom("", "fe80::1%eth0")), JUNK), {
    nil: undefined,
    freq: 2,
  });
  const prefix = LENGTHS[family];
  const prefixes = fc.array(
    mostly(fc.constantFrom("fd00::/48", "fd00:0:0:100::/56", "fd01::/64"), fc.oneof(cidr, range, JUNK)),
    { maxLength: 2 },
  );
  const annotations = mostly(
    fc.constant({}),
    fc.record({
      "ipledger.io/drain": fc.constantFrom("true", "false", "yes"),
      "ipledger.io/cool-down": fc.constantFrom("15m", "1h30m", "15", "1w"),
      "ipledger.io/namespace-quota": fc.constantFrom("0", "10", "10", "10", "10", "-1", "1.5", "ten", ""),
    }),
  );
  const kinds = (names, spec) =>
    fc.record({ kind: fc.constantFrom(...names), metadata: fc.record({ annotations }), spec: fc.record(spec) });
  return fc.oneof(
    kinds(["IPPool"], { "address-cidr": mostly(cidr, fc.oneof(address, range, JUNK)), prefix, gateway }),
    ...Array(2).fill(
      kinds(["InClusterIPPool", "GlobalInClusterIPPool"], {
        addresses: mostly(entries(1), entries(0)),
        excludedAddresses: entries(0),
        prefix,
        gateway,
      }),
    ),
    kinds(["InClusterPrefixPool", "GlobalInClusterPrefixPool"], {
      prefixes,
      excludedPrefixes: entries(0),
      allocationPrefixLength: fc.option(LENGTHS[6], { nil: undefined }),
      gateway,
    }),
  );
}

it("agree on 800 generated pools", async () => {
  const seed = Number(process.env.IPLEDGER_TEST_SEED ?? 1);
  const pools = JSON.parse(JSON.stringify(fc.sample(fc.oneof(poolsOf(4), poolsOf(6)), { numRuns: 800, seed })));
  const results = await verdictsOn(pools);
  expect(results.filter(({ verdicts }) => new Set(verdicts).size > 1)).toEqual([]);
  const malformed = results.filter(({ verdicts }) => verdicts[0]).length;
  expect(Math.min(malformed, results.length - malformed)).toBeGreaterThan(150);
});

it("differ in the cases that the docs list", async () => {
  const pool = (spec, annotations) => ({
    kind: "InClusterIPPool",
    metadata: { annotations },
    spec: { addresses: ["10.0.0.1"], prefix: 8, ...spec },
  });
  const results = await verdictsOn([
    pool({}, { "ipledger.io/cooldown": "1h" }),
    pool({}, { "ipledger.io/space": "elsewhere" }),
    pool({ excludeAddresses: ["10.0.0.1"] }),
    pool({ addresses: Array(10_001).fill("10.0.0.1") }),
    pool({ addresses: ["ten", ...Array(1000).fill("10.0.0.1")] }),
    pool({ addresses: ["ten", ...Array(999).fill("10.0.0.1")] }),
    pool({ addresses: ["::ffff:10.0.0.1"] }),
  ]);
  expect(results.map(({ verdicts }) => verdicts)).toEqual([
    [false, true, true],
    [false, false, true],
    [false, true, false],
    [false, true, true],
    [false, true, true],
    [true, true, true],
    [true, false, false],
  ]);
});

it("never keeps a malformed pool from losing its finalizer, but refuses an edit that leaves it malformed", async () => {
  await cluster.create({ ...BAD, metadata: { name: "bad", finalizers: ["example.com/a", "example.com/b"] } });
  await enforcing(async () => {
    await cluster.patch(BAD.kind, "bad", { metadata: { finalizers: ["example.com/a"], annotations: { a: "b" } } });
    await expect(cluster.patch(BAD.kind, "bad", { spec: { prefix: 16 } })).rejects.toThrow("ten is not an address");
    await cluster.delete(BAD.kind, "bad");
    await cluster.patch(BAD.kind, "bad", { metadata: { finalizers: null }, spec: { prefix: 16 } });
  });
  expect(await cluster.get(BAD.kind, "bad")).toBeUndefined();
});

it("validates configs, lists and near misses by file and line, with no cluster", async () => {
  const list = { apiVersion: "v1", kind: "List", items: [typed(BAD), { ...typed(BAD), kind: "InclusterIPPool" }] };
  const files = [
    packagePath("examples", "claims.yaml"),
    fileWith("clusters:\n  - name: a\n    functions: {claim-binding: {independentPool: true}}\n"),
    fileWith(`# pools\n---\n${stringify(list)}---\nkind: [\n`),
  ];
  const env = { KUBECONFIG: "/nowhere" };
  expect(await ipledger(["validate", files[0]], { env })).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/valid .*IPPool\/vsphere.*\nskipped/),
  });
  expect(await ipledger(["validate", ...files.slice(1)], { env })).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(
      /yaml:3: .*did you mean "independentPools".*yaml:3 .*spec.addresses\[0\].*did you mean InClusterIPPool.*invalid .* YAML/s,
    ),
  });
});
