/** Objects that show addresses which ipledger did not issue. */

export const internal = (...shown) => ({ addresses: shown.map((address) => ({ type: "InternalIP", address })) });
export const node = (name, ...shown) => ({ kind: "Node", metadata: { name }, status: internal(...shown) });
export const metalLb = (name, ...ranges) => ({
  kind: "IPAddressPool",
  metadata: { name },
  spec: { addresses: ranges },
});
export const capiCluster = (name, host, spec) => ({
  kind: "Cluster",
  metadata: { name },
  spec: { controlPlaneEndpoint: { host, port: 6443 }, ...spec },
});

export async function addService(cluster, name, ingress, spec) {
  await cluster.create({
    kind: "Service",
    metadata: { name },
    spec: { type: "LoadBalancer", ports: [{ port: 80 }], ...spec },
  });
  await cluster.patch("Service", name, { status: { loadBalancer: { ingress } } }, "status");
}

export async function addMachine(cluster, name, ...shown) {
  const infrastructureRef = { apiGroup: "infrastructure.cluster.x-k8s.io", kind: "VSphereMachine", name };
  await cluster.create({
    kind: "Machine",
    metadata: { name },
    spec: { clusterName: "workload", bootstrap: { dataSecretName: name }, infrastructureRef },
  });
  await cluster.patch("Machine", name, { status: internal(...shown) }, "status");
}
