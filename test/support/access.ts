import { execFileSync } from "node:child_process";
import { parse } from "yaml";
import { chartAccess } from "../../scripts/generated.ts";
import { packagePath, parseManifests } from "../../testkit/manifests.ts";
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
  const functions = Object.fromEntries(Object.keys(chartAccess()).map((name) => [name, {}]));
  const values = { cluster: "a", config: { clusters: [{ name: "a", topic: "projects/p/topics/a", functions }] } };
  const rendered = [
    ...renderChart("run", "default", { ...values, mode: "run" }),
    ...renderChart("forward", "kube-public", { ...values, functions: { token: true } }),
  ];
  return rendered.filter(({ kind }) => /Role|ServiceAccount/.test(kind));
}

function withoutHelm() {
  const access = Object.values(chartAccess());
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
