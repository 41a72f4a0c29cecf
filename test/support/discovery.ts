import { readFileSync } from "node:fs";

/** Creates or replaces the Secret in which Cluster API keeps a workload cluster's kubeconfig. */
export async function setKubeconfig(management, name, file) {
  management.kinds.set("Secret", { apiVersion: "v1", root: "/api/v1", plural: "secrets", namespaced: true });
  const secret = {
    kind: "Secret",
    metadata: { name: `${name}-kubeconfig` },
    data: { value: readFileSync(file, "base64") },
  };
  const exists = await management.get("Secret", secret.metadata.name);
  await (exists ? management.patch("Secret", secret.metadata.name, secret) : management.create(secret));
}

/** A Cluster and its Secret. */
export async function addCluster(management, name, file, { paused = false, ...metadata } = {}) {
  await setKubeconfig(management, name, file);
  await management.create({ kind: "Cluster", metadata: { name, ...metadata }, spec: { paused } });
}
