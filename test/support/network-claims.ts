export const poolOf = (name, addresses, { kind = "InClusterIPPool", annotations, ...spec } = {}) => ({
  kind,
  metadata: { name, annotations },
  spec: { addresses: [addresses], prefix: Number(addresses.split("/")[1] ?? 24), ...spec },
});

export const NODES = { kind: "InClusterIPPool", name: "nodes" };
export const PODS = { kind: "GlobalInClusterIPPool", name: "pods" };

/** `requests` is by name. A request takes from NODES unless it says otherwise. */
export const requestsOf = (requests) =>
  Object.entries(requests).map(([name, rest]) => ({ name, poolRef: NODES, ...rest }));

export function networkClaim(name, requests, { clusterName, ...metadata } = {}) {
  return {
    kind: "NetworkClaim",
    metadata: { name, ...metadata },
    spec: { clusterName, requests: requestsOf(requests) },
  };
}

export const WHOLE = { VIP: {}, LB: { count: 4 }, POD: { poolRef: PODS, prefixLength: 16 } };

export const readyIn = (object) => object?.status?.conditions?.find(({ type }) => type === "Ready");
