import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { parse } from "yaml";
import { chartAccess } from "../../scripts/generated.ts";
import { createAll, packagePath, parseManifests } from "../../testkit/manifests.ts";
import { waitFor } from "../../testkit/processes.ts";
import { toolPath } from "./tools.ts";

/** By the TestCluster's field that has their kubeconfig. The first is the pod's in mode `run`. */
export const ACCOUNTS = {
  kubeconfig: { namespace: "default", name: "ipledger" },
  forwarderKubeconfig: { namespace: "kube-public", name: "ipledger" },
  functionsKubeconfig: { namespace: "kube-public", name: "ipledger-functions" },
};

export function renderChart(release, namespace, values) {
  const args = ["template", release, packagePath("infra", "chart"), "--namespace", namespace, "--values", "-"];
  const input = JSON.stringify({ image: "ipledger:test", ...(typeof values === "string" ? parse(values) : values) });
  return parseManifests(execFileSync(toolPath("deploy", "bin", "helm"), args, { input, stdio: "pipe" }).toString());
}

/** The accounts and roles of the chart, in both its modes. */
export function accessManifests() {
  if (!toolPath("deploy")) return withoutHelm();
  const functions = Object.fromEntries(
    Object.keys(chartAccess()).map((name) => [name, name === "claim-binding" ? { metal3: true } : {}]),
  );
  const values = { cluster: "a", config: { clusters: [{ name: "a", topic: "projects/p/topics/a", functions }] } };
  const rendered = [
    ...renderChart("run", "default", { ...values, mode: "run" }),
    ...renderChart("forward", "kube-public", { ...values, functions: { token: true } }),
  ];
  return rendered.filter(({ kind }) => /Role|ServiceAccount/.test(kind));
}

function withoutHelm() {
  const access = Object.values(chartAccess()).map((each) => each.switches?.metal3 ?? each);
  const apiVersion = "rbac.authorization.k8s.io/v1";
  const subjects = Object.values(ACCOUNTS).map((account) => ({ kind: "ServiceAccount", ...account }));
  const grant = (kind, metadata, rules) => [
    { apiVersion, kind, metadata, rules },
    { apiVersion, kind: `${kind}Binding`, metadata, roleRef: { kind, name: metadata.name }, subjects },
  ];
  return [
    ...Object.values(ACCOUNTS).map((metadata) => ({ apiVersion: "v1", kind: "ServiceAccount", metadata })),
    ...grant(
      "ClusterRole",
      { name: "ipledger" },
      access.flatMap((each) => [...each.watch, ...each.act]),
    ),
  ];
}

/** Gives a new account these rules, and returns its kubeconfig. `grant` replaces the rules later. */
export async function accountWith(cluster, rules) {
  const [apiVersion, name] = ["rbac.authorization.k8s.io/v1", `account-${randomUUID().slice(0, 8)}`];
  const account = { namespace: "default", name };
  const subjects = [{ kind: "ServiceAccount", ...account }];
  await createAll(cluster.plane.admin, [
    { apiVersion: "v1", kind: "ServiceAccount", metadata: account },
    { apiVersion, kind: "ClusterRole", metadata: { name } },
    { apiVersion, kind: "ClusterRoleBinding", metadata: { name }, roleRef: { kind: "ClusterRole", name }, subjects },
  ]);
  const grant = async (next) => {
    // The authorizer learns of roles by a watch. A rule that no earlier version had shows that it has.
    const verb = randomUUID();
    const marker = { apiGroups: [""], resources: ["pods"], verbs: [verb] };
    await cluster.send("PATCH", `/apis/${apiVersion}/clusterroles/${name}`, { rules: [...next, marker] });
    const spec = { user: `system:serviceaccount:default:${name}`, resourceAttributes: { verb, resource: "pods" } };
    await waitFor(
      "RBAC",
      async () =>
        (await cluster.send("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", { spec })).status.allowed,
    );
  };
  await grant(rules);
  return { kubeconfig: cluster.plane.writeKubeconfig(name, await cluster.token(account)), grant };
}

/** The rules that the chart gives its pod in mode `run`, for a cluster with these functions. */
export function chartRules(functions) {
  const values = { mode: "run", cluster: "a", config: { clusters: [{ name: "a", functions }] } };
  return renderChart("run", "default", values).flatMap(({ kind, rules }) => (kind === "ClusterRole" ? rules : []));
}
