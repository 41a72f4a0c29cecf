/** The hub, by the commands of docs/hub.md. */
// @module-tag slow

import { cpSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { packagePath } from "../../testkit/manifests.ts";
import { renderChart } from "../support/access.ts";
import { bindings, claim, ipPool, OPENSHIFT } from "../support/claims.ts";
import { crdsOf } from "../support/crds.ts";
import { addCluster } from "../support/discovery.ts";
import { useCluster } from "../support/fixtures.ts";
import { blocksOf } from "../support/guides.ts";
import { metalLb } from "../support/in-use.ts";
import { describeIf } from "../support/needs.ts";
import { networkClaim } from "../support/network-claims.ts";
import { newPostgres, PASSWORD, POSTGRES } from "../support/postgres.ts";
import { BIN } from "../support/processes.ts";
import { INSTALL_TOOLS, toolPath } from "../support/tools.ts";
import { Operator } from "./operator.ts";
import { Site } from "./site.ts";

const IMAGE = "registry.example.com/ipledger:1";

describeIf(toolPath("deploy") && POSTGRES, `install PostgreSQL, ${INSTALL_TOOLS}`, "the hub", () => {
  const workload = useCluster("metallb");

  it("serves two clusters and a workload cluster under the chart's roles, also after a restore", {
    timeout: 400_000,
  }, async () => {
    const seen = { faults: [], processes: [] };
    const [a, b] = await Promise.all(
      [0, 1].map(() => new Site().open(seen, { [IMAGE]: BIN }, "cluster-api", "ippool", "metallb")),
    );
    onTestFinished(() => Promise.all([a.stop(), b.stop()]));
    await workload.create(metalLb("ingress", "10.0.0.1-10.0.0.2"));
    await addCluster(b, "web", workload.kubeconfig);
    await b.create(metalLb("ingress", "10.0.0.3-10.0.0.4"));
    for (const site of [a, b]) await site.create(ipPool("10.0.0.0/24"));
    const operator = new Operator(seen, { "mgmt-a": a, "mgmt-b": b });
    cpSync(packagePath("infra", "chart"), join(operator.checkout, "infra", "chart"), { recursive: true });
    const variables = {
      IMAGE,
      DATABASE_URL: newPostgres().postgres.url,
      PATH: `${operator.env.PATH}:${dirname(POSTGRES)}`,
    };
    const listed = await operator.sh(blocksOf("hub.md", "Install").join("\n"), variables);
    expect(listed.match(/^mgmt-[ab] +(claim-binding|in-use) +passed/gm)).toHaveLength(4);
    await expect.poll(() => operator.sh("ipledger whois 10.0.0.2"), { interval: 500 }).toContain("web.default");
    const bind = async (site, name) => {
      await site.create(claim(name));
      await expect.poll(() => bindings(site)).toHaveProperty(name);
      return (await bindings(site))[name];
    };
    expect(await bind(a, "first")).toBe("10.0.0.5");

    const [dump, restore] = blocksOf("hub.md", "Backups");
    await operator.sh(dump);
    expect(await bind(b, "second")).toBe("10.0.0.6");
    await operator.sh(restore);
    expect(await bind(a, "third")).toBe("10.0.0.7");
    expect(await operator.sh("ipledger check")).toContain("agree");
    const stored = await operator.sh("kubectl -n ipledger get configmaps,deployments -o yaml; ipledger export");
    expect([a.pods.length, b.pods.length, seen.faults]).toEqual([2, 0, []]);
    const output = seen.processes.map((pod) => pod.output).join();
    expect(output).not.toMatch(/Forbidden|: 403/);
    expect(stored + output).not.toContain(PASSWORD.slice(0, 7));

    await a.learn(crdsOf("network-claims"));
    await a.create(networkClaim("vm", { IP: { poolRef: OPENSHIFT } }));
    await operator.sh("kubectl wait --for=condition=Ready networkclaim/vm; helm uninstall ipledger -n ipledger");
    expect((await a.get("NetworkClaim", "vm")).status.values.IP).toBe("10.0.0.8");
  });

  const functions = { "claim-binding": {} };
  const [a, b] = ["a", "b"].map((name) => ({ name, space: "dc1", functions }));
  const hub = { mode: "run", cluster: "a", kubeconfigs: { b: { secretName: "b" } }, config: { clusters: [a, b] } };
  const onLedger = (ledger) => ({ config: { ...hub.config, ledger } });
  const forwarding = (entry) => ({
    mode: "forward",
    kubeconfigs: {},
    config: { clusters: [{ ...a, topic: "t", ...entry }] },
  });

  it.each([
    [{ replicas: 2 }, "an embedded ledger is on one volume"],
    [{ kubeconfigs: {} }, 'no kubeconfig for cluster "b"'],
    [{ cluster: "" }, 'no kubeconfig for cluster "a"'],
    [
      { postgres: { secretName: "s" }, config: { clusters: [a, b, { ...b, name: "c" }] } },
      'no kubeconfig for cluster "c"',
    ],
    [{ kubeconfigs: { ...hub.kubeconfigs, bb: { secretName: "b" } } }, "kubeconfigs.bb: config.clusters has no"],
    [onLedger({ postgres: { url: "postgres://u:p@h/d" } }), "has a password"],
    [onLedger({ postgres: { url: "postgres://me@server:p@h/d" } }), "has a password"],
    [{ ...forwarding({}), ui: { enabled: true } }, "only mode run can read the ledger"],
    [onLedger({ postgres: { urlFile: "database.url" } }), "the pod has no such file"],
    [{ postgres: { secretName: "s" }, ...onLedger({ firestore: { project: "p" } }) }, "keep one"],
    [{ ...forwarding(), postgres: { secretName: "s" } }, "are for mode run"],
    [forwarding({ discover: {} }), "only mode run discovers"],
  ])("refuses the values %j", (values, cause) => {
    expect(() => renderChart("r", "n", { ...hub, ...values })).toThrow(cause);
  });

  it.each([
    [{}, []],
    [{ cluster: "", kubeconfigs: { a: { secretName: "a" }, ...hub.kubeconfigs } }, []],
    [{ kubeconfigs: {}, ...onLedger({ firestore: { project: "p" } }) }, ["--cluster=a"]],
    [{ kubeconfigs: {}, config: { clusters: [a, { ...b, space: "dc2" }] } }, ["--cluster=a"]],
  ])("with the values %j, limits the pod by %j", (values, flags) => {
    const { spec } = renderChart("r", "n", { ...hub, ...values }).find(({ kind }) => kind === "Deployment");
    expect(spec.template.spec.containers[0].args.filter((each) => each.startsWith("--cluster"))).toEqual(flags);
  });

  it.each([
    [undefined, []],
    [{}, ["everywhere"]],
    [{ namespaces: ["x", "y"] }, ["x", "y"]],
  ])("with discover %j, may get Secrets in %j", (discover, places) => {
    const rendered = renderChart("r", "n", { ...hub, config: { clusters: [{ ...a, discover }, b] } });
    const grants = rendered.filter(({ rules }) => rules?.some(({ resources }) => resources.includes("secrets")));
    expect(grants.map(({ metadata, rules }) => [metadata.namespace ?? "everywhere", rules[0].verbs])).toEqual(
      places.map((each) => [each, ["get"]]),
    );
  });
});
