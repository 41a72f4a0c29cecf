/** What a user gets who sets nothing: the built command with no config, under the roles that the chart then grants. */

import { beforeAll, expect, it } from "vitest";
import { accountWith, chartRules } from "../support/access.ts";
import { asking, bindings, claim, inCluster, ipAddress, ready } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { crdsOf } from "../support/crds.ts";
import { stopAfterTest, useCluster } from "../support/fixtures.ts";
import { addMachine, addService, capiCluster, internal, metalLb, node } from "../support/in-use.ts";
import { describeIf } from "../support/needs.ts";
import { ipledger, logLines, startIpledger, writeConfig } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { toolPath } from "../support/tools.ts";

const CLAIM = "IPAddressClaim";
const cluster = useCluster("cluster-api", "in-cluster", "cluster-api-machines", "metal3", "metallb");
const WITHOUT_CONFIG = { "claim-binding": {}, "prefix-allocation": {} };
const the = {};

const pool = (addresses = "10.1.0.0/24", spec = {}) => ({
  kind: "InClusterIPPool",
  metadata: { name: "pool" },
  spec: { addresses: [addresses], prefix: 24, gateway: "10.1.0.1", ...spec },
});
const object = (kind, name, spec) => ({ kind, metadata: { name }, spec });
const kubeVip = (data) => ({ kind: "ConfigMap", metadata: { namespace: "kube-system", name: "kubevip" }, data });
const metal3Pool = (spec) => object("IPPool", "m3", { namePrefix: "m3", ...spec });
const metal3Address = (address) =>
  object("IPAddress.ipam.metal3.io", "m3-1", { address, pool: { name: "m3" }, claim: { name: "c" } });

async function bind(name, metadata, spec) {
  await cluster.create(claim(name, metadata, inCluster(), spec));
  await expect.poll(() => bindings(cluster)).toHaveProperty(name);
  return (await bindings(cluster))[name];
}

/** A terminal in an empty folder. */
function terminal(kubeconfig = the.kubeconfig, env = {}) {
  const options = { cwd: scratch(), env: { ...process.env, KUBECONFIG: kubeconfig, ...env } };
  const cli = (...args) => ipledger(args, options);
  const here = { cwd: options.cwd, kubeconfig, config: env.IPLEDGER_CONFIG_FILE };
  const json = async (...args) => JSON.parse((await inProcess([...args, "-o", "json"], here)).stdout || "null");
  const withheld = async (address) =>
    ((await json("whois", address))?.tenures ?? []).flatMap(({ state, kind, name }) =>
      state === "withheld" ? [`${kind}/${name}`] : [],
    );
  const findings = async () =>
    (await json("check")).map(({ severity, reason, object: its }) => `${severity} ${reason} ${its}`).sort();
  const run = (...args) => stopAfterTest(startIpledger(["run", ...args], options));
  return { cli, json, withheld, findings, run, folder: options.cwd };
}

describeIf(toolPath("deploy"), "run npx tsx test/support/tools.ts", "with no setting changed", () => {
  beforeAll(async () => {
    the.rules = chartRules(WITHOUT_CONFIG);
    Object.assign(the, await accountWith(cluster, the.rules));
  });

  // It comes first, because the CRD stays for the tests below.
  it("notices a CRD that is installed later, with the objects that come along", async () => {
    await cluster.create(pool("10.1.0.192-10.1.0.220"));
    const { run, withheld } = terminal();
    const daemon = run();
    await expect
      .poll(() => logLines(daemon).filter(({ outcome }) => outcome === "swept").length)
      .toBeGreaterThanOrEqual(3);
    await cluster.install(crdsOf("cilium"));
    await cluster.create(object("CiliumLoadBalancerIPPool", "lb", { blocks: [{ cidr: "10.1.0.200/28" }] }));
    await expect.poll(() => withheld("10.1.0.192")).toEqual(["CiliumLoadBalancerIPPool/lb"]);
    expect(await bind("c")).toBe("10.1.0.208");
  });

  const created =
    (...objects) =>
    () =>
      cluster.create(...objects);
  it.each([
    ["a Node", "Node/n", created(node("n", "10.1.0.2")), 3],
    ["a Service", "Service/web", () => addService(cluster, "web", [{ ip: "10.1.0.2" }]), 3],
    [
      "a control plane endpoint",
      "Cluster/c",
      created(capiCluster("c", "10.1.0.2"), capiCluster("d", "api.example.com")),
      3,
    ],
    ["a Machine", "Machine/m", () => addMachine(cluster, "m", "10.1.0.2", "10.1.0.3/24", "fe80::1%eth0"), 4],
    ["a MetalLB pool", "IPAddressPool/lb", created(metalLb("lb", "10.1.0.2/31")), 4],
    [
      "a disabled Cilium pool",
      "CiliumLoadBalancerIPPool/lb",
      created(
        object("CiliumLoadBalancerIPPool", "lb", {
          disabled: true,
          blocks: [{ start: "10.1.0.2", stop: "10.1.0.5" }, { start: "10.1.0.6" }],
        }),
      ),
      7,
    ],
    [
      "kube-vip",
      "ConfigMap/kubevip",
      created(
        kubeVip({
          "cidr-a": "10.1.0.3/31, 0.0.0.0/32",
          "range-b": "10.1.0.4-10.1.0.5,10.1.0.6-10.1.0.6",
          "search-order": "desc",
        }),
      ),
      7,
    ],
    ["a Metal3 pool", "IPPool/m3", created(metal3Pool({ pools: [{ start: "10.1.0.2", end: "10.1.0.9" }] })), 10],
    [
      "a Metal3 pool's subnet, gateways and pre-allocations",
      "IPPool/m3",
      created(
        metal3Pool({
          gateway: "10.1.0.2",
          pools: [{ subnet: "10.1.0.3/29", gateway: "10.1.0.3" }],
          preAllocations: { a: "10.1.0.8" },
        }),
      ),
      9,
    ],
    [
      "a Metal3 pool without an end",
      "IPPool/m3",
      created(metal3Pool({ prefix: 28, pools: [{ start: "10.1.0.2" }] })),
      16,
    ],
    ["a Metal3 address", "IPAddress/m3-1", created(metal3Address("10.1.0.2")), 3, "IPAddress.ipam.metal3.io"],
    [
      "another provider's address with a length",
      "IPAddress/other",
      created(ipAddress("other", "10.1.0.2/24", { apiGroup: "example.com", kind: "Pool", name: "p" })),
      3,
    ],
  ])("keeps a claim off %s until that goes", async (_, holder, create, next, kind = holder.split("/")[0]) => {
    await create();
    await cluster.create(pool());
    const { run, cli, withheld, findings } = terminal();
    run();
    expect(await bind("first")).toBe(`10.1.0.${next}`);
    expect([await withheld("10.1.0.2"), await findings()]).toEqual([[holder], []]);

    await cluster.delete(kind, `${kind === "ConfigMap" ? "kube-system" : "default"}/${holder.split("/")[1]}`);
    await expect.poll(() => withheld("10.1.0.2")).toEqual([]);
    if (kind === "Node" || kind === "Machine")
      expect((await cli("release", "10.1.0.2", "--reason", "r", "--yes")).stdout).toContain("Ended the cool-down");
    expect(await bind("second")).toBe("10.1.0.2");
  });

  it("does not reissue a deleted claim's address while a Node shows it", async () => {
    await cluster.create(pool());
    const { run, withheld } = terminal();
    run();
    await cluster.create(node("n", await bind("first")));
    await expect.poll(() => withheld("10.1.0.2")).toEqual(["Node/n"]);
    await cluster.delete(CLAIM, "first");
    await expect.poll(() => cluster.get(CLAIM, "first")).toBeUndefined();
    expect(await bind("second")).toBe("10.1.0.3");
  });

  it("gives a Cluster's endpoint only to a claim of that Cluster which asks for it", async () => {
    await cluster.create(pool(), capiCluster("c", "10.1.0.2"), claim("stranger", asking("10.1.0.2"), inCluster()));
    const { run, findings } = terminal();
    run();
    await expect.poll(async () => (await ready(cluster, "stranger"))?.message).toContain("its control plane endpoint");
    expect(await bind("machine", {}, { clusterName: "c" })).toBe("10.1.0.3");
    expect(await bind("vip", asking("10.1.0.2"), { clusterName: "c" })).toBe("10.1.0.2");
    expect(await findings()).toEqual([]);
  });

  it("reports each value that it cannot read, and still withholds the object's others", async () => {
    await cluster.create(pool(), node("n", "10.1.0.2", "10.1.0.300"), kubeVip({ "cidr-a": "oops,10.1.0.3/32" }));
    await cluster.create(
      capiCluster("c", "10.1.0.256"),
      ipAddress("other", "ten", { apiGroup: "example.com", kind: "Pool", name: "p" }),
    );
    const { run, findings } = terminal();
    run();
    expect(await bind("first")).toBe("10.1.0.4");
    expect(await findings()).toEqual(
      ["Cluster/default/c", "ConfigMap/kube-system/kubevip", "IPAddress/default/other", "Node/n"].map(
        (each) => `problem InvalidObject ${each}`,
      ),
    );
  });

  it("publishes nothing for the status noise of Machines and Clusters", async () => {
    await addMachine(cluster, "m", "10.1.0.2");
    await cluster.create(capiCluster("c", "10.1.0.3"));
    const config = writeConfig({ logLevel: "debug", clusters: [{ name: "a", functions: { "claim-binding": {} } }] });
    const { run, withheld } = terminal(the.kubeconfig, { IPLEDGER_CONFIG_FILE: config });
    const daemon = run();
    const mark = async (n) => {
      await addMachine(cluster, `marker-${n}`, `10.1.1.${n}`);
      await cluster.create(capiCluster(`marker-${n}`, `10.1.1.${n}`));
      await expect.poll(async () => (await withheld(`10.1.1.${n}`)).length).toBe(2);
    };
    const lines = () =>
      logLines(daemon).filter((line) => line.function === "in-use" && /default\/[mc]$/.test(line.object));
    await mark(1);
    const before = lines().length;
    for (const phase of ["Provisioning", "Provisioned"])
      for (const [kind, name] of [
        ["Machine", "m"],
        ["Cluster", "c"],
      ])
        await cluster.patch(kind, name, { status: { phase } }, kind === "Machine" ? "status" : undefined);
    // A watch is in order, so the noise has been seen once the next object of each kind has.
    await mark(2);
    expect(lines()).toHaveLength(before);
    await cluster.patch("Machine", "m", { status: internal("10.1.0.7") }, "status");
    await expect.poll(() => lines().length).toBeGreaterThan(before);
  });

  it("finds clashes in check, the sweep and reserve alike, and none in ordinary overlaps", async () => {
    await cluster.create(pool(), node("n", "10.1.0.50", "10.1.0.9"), capiCluster("c", "10.1.0.9"));
    await addMachine(cluster, "m", "10.1.0.50", "10.1.0.9");
    for (const name of ["far-1", "far-2"]) await addMachine(cluster, name, "192.168.0.5");
    const { cli, run, findings, json } = terminal();
    await cli("import");
    for (const range of ["10.1.1.100", "10.1.2.0/27"]) await cli("reserve", range, "--reason", "the printer");
    await cluster.create(metalLb("set-aside", "10.1.2.0/28"));
    await cli("import");
    expect(await findings()).toEqual([]);

    await cluster.create(metalLb("lb", "10.1.1.96/28"), metalLb("on-gateway", "10.1.0.0/31"));
    await cluster.create(node("twin", "10.1.0.50"), capiCluster("twin", "10.1.0.9"));
    await addMachine(cluster, "twin", "10.1.0.50");
    await cli("import");
    const clashing = [
      "Cluster/default/c",
      "Cluster/default/twin",
      "IPAddressPool/default/lb",
      "IPAddressPool/default/on-gateway",
    ];
    clashing.push("Machine/default/m", "Machine/default/twin", "Node/n", "Node/twin");
    expect(await findings()).toEqual(clashing.map((each) => `problem InUseElsewhere ${each}`));
    for (const args of [
      ["--reason", "x"],
      ["--for", "claim/default/db"],
    ])
      expect(await cli("reserve", "10.1.1.101", ...args)).toMatchObject({
        code: 1,
        stderr: expect.stringContaining("IPAddressPool default/lb"),
      });

    const first = run();
    await expect
      .poll(() => logLines(first).some((line) => line.outcome === "swept" && line.function === "claim-binding"))
      .toBe(true);
    await first.stop("SIGTERM");
    run();
    await expect
      .poll(async () => (await json("status")).functions.find((each) => each.function === "in-use"))
      .toMatchObject({ state: "problems", findings: { InUseElsewhere: 8 } });
    expect(await cluster.events("lb")).toEqual([expect.stringContaining("the printer")]);
  });

  it("warns of a pool in the range for Services, or in a range of a Cluster that draws from it", async () => {
    const clusterNetwork = { pods: { cidrBlocks: ["10.96.0.128/25"] }, services: { cidrBlocks: ["10.200.0.0/16"] } };
    await cluster.create(pool("10.96.0.0/24", { gateway: "10.96.0.254" }));
    await cluster.create(
      ...["draws", "apart"].map((name) => capiCluster(name, `${name}.example.com`, { clusterNetwork })),
    );
    const { cli, run } = terminal();
    run();
    await bind("c", {}, { clusterName: "draws" });
    const { code, stdout } = await cli("check");
    expect([code, stdout.match(/^warning.*/gm)]).toEqual([
      0,
      [
        /InClusterIPPool\/default\/pool offers .* for pods of Cluster default\/draws/,
        /InClusterIPPool\/default\/pool offers .* ServiceCIDR kubernetes/,
      ].map((each) => expect.stringMatching(each)),
    ]);
  });

  it("issues nothing while it may not read a kind that the cluster has, and names the right", async () => {
    const account = await accountWith(
      cluster,
      the.rules.filter(({ resources }) => !resources.includes("machines")),
    );
    await addMachine(cluster, "m", "10.1.0.2");
    await cluster.create(pool(), claim("c", {}, inCluster()));
    const { cli, run } = terminal(account.kubeconfig);
    const named = /cannot list resource .?"machines.?" in API group .?"cluster.x-k8s.io/;
    expect(await cli("import")).toMatchObject({ code: 1, stderr: expect.stringMatching(named) });
    expect((await cli("doctor")).stdout).toMatch(/problem .* in-use: RBAC .* list machines.cluster.x-k8s.io/);
    const daemon = run();
    await expect.poll(async () => (await ready(cluster, "c"))?.message).toContain("/in-use is imported");
    await expect.poll(() => cli("status")).toMatchObject({ code: 1, stdout: expect.stringMatching(named) });
    expect(logLines(daemon)).toContainEqual(
      expect.objectContaining({ severity: "ERROR", message: expect.stringMatching(named) }),
    );

    await account.grant(the.rules);
    await expect.poll(() => bindings(cluster)).toEqual({ c: "10.1.0.3" });
  });

  it.each([
    ["was imported", (rules) => rules],
    ["could never be imported", (rules) => rules.filter(({ resources }) => !resources.includes("machines"))],
  ])("is switched off by in-use: false, after it %s", async (_, limit) => {
    const { kubeconfig, grant } = await accountWith(cluster, limit(the.rules));
    await cluster.create(pool(), node("n", "10.1.0.2"));
    const { cli, run, folder } = terminal(kubeconfig);
    const before = run("--cluster", "a");
    await expect
      .poll(() => before.output)
      .toMatch(
        /"function":"in-use".*"reason":"(Swept|Forbidden|ApiError)"|"reason":"(Swept|Forbidden|ApiError)".*"function":"in-use"/,
      );
    await before.stop("SIGTERM");
    const functions = { ...WITHOUT_CONFIG, "in-use": false };
    await grant(chartRules(functions));
    expect(chartRules(functions).flatMap(({ resources }) => resources)).not.toContain("nodes");
    const config = writeConfig({ ledger: { path: `${folder}/.ipledger` }, clusters: [{ name: "a", functions }] });
    run("-c", config);
    expect(await bind("c")).toBe("10.1.0.2");
    await expect
      .poll(() => cli("status", "-c", config))
      .toMatchObject({ code: 0, stdout: expect.not.stringContaining("in-use") });
    expect((await cli("check", "-c", config)).code).toBe(0);
  });

  it("finds a host's address with reserve --next, or says how to claim one", async () => {
    await cluster.create(pool("10.1.0.2-10.1.0.200"));
    const { cli, json } = terminal();
    await cli("import");
    const next = (length, within) => ["reserve", "--next", length, "--within", within, "--reason", "x"];
    for (const [length, within, range] of [
      ["32", "10.1.0.0/24", "10.1.0.201"],
      ["32", "10.1.0.0-10.1.1.9", "10.1.0.202"],
      ["32", "10.2.0.0/24", "10.2.0.1"],
      ["128", "fd00::/64", "fd00::1"],
      ["27", "10.1.0.0/16", "10.1.1.0/27"],
    ])
      expect(await json(...next(length, within))).toMatchObject([{ range }]);
    await cluster.patch("InClusterIPPool", "pool", { spec: { addresses: ["10.1.0.0/24"] } });
    expect(await cli(...next("32", "10.1.0.0/24"))).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/InClusterIPPool\/default\/pool, create an IPAddressClaim/),
    });
  });
});
