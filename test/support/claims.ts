export const OPENSHIFT = { apiGroup: "ipamcontroller.openshift.io", kind: "IPPool", name: "pool" };
export const inCluster = (kind = "InClusterIPPool", name = "pool") => ({
  apiGroup: "ipam.cluster.x-k8s.io",
  kind,
  name,
});
export const CONSUMER = "machine.openshift.io/ip-claim-protection";

export const ipPool = (cidr, spec, metadata) => ({
  kind: "IPPool",
  metadata: { name: "pool", ...metadata },
  spec: { "address-cidr": cidr, prefix: 24, ...spec },
});

export const claim = (name, metadata, poolRef = OPENSHIFT, spec = {}) => ({
  kind: "IPAddressClaim",
  metadata: { name, ...metadata },
  spec: { poolRef, ...spec },
});

export const asking = (address) => ({ annotations: { "ipledger.io/address": address } });

export const ipAddress = (name, address, poolRef = OPENSHIFT, metadata = {}) => ({
  kind: "IPAddress",
  metadata: { name, ...metadata },
  spec: { address, prefix: 24, claimRef: { name }, poolRef },
});

/** A binding as OpenShift's controller leaves it: no owners, finalizers or conditions. */
export async function inherit(cluster, name, address, poolRef = OPENSHIFT, metadata = {}) {
  await cluster.create(claim(name, metadata, poolRef), ipAddress(name, address, poolRef));
  await cluster.patch("IPAddressClaim", name, { status: { addressRef: { name } } }, "status");
}

/** What consumers see: for each bound claim, the address of the IPAddress that its status names. */
export async function bindings(cluster) {
  const claims = await cluster.list("IPAddressClaim");
  const addresses = new Map(
    (await cluster.list("IPAddress")).map(({ metadata, spec }) => [
      `${metadata.namespace}/${metadata.name}`,
      spec.address,
    ]),
  );
  const bound = claims.filter(({ status }) => status?.addressRef?.name);
  return Object.fromEntries(
    bound.map(({ metadata, status }) => [
      metadata.name,
      addresses.get(`${metadata.namespace}/${status.addressRef.name}`),
    ]),
  );
}

export async function ready(cluster, name) {
  return (await cluster.get("IPAddressClaim", name))?.status?.conditions?.find(({ type }) => type === "Ready");
}

/** Creates claims and delivers one message for each, in order. */
export async function bindAll(cluster, rig, names, poolRef = OPENSHIFT, clusterName = "a") {
  for (const name of names) {
    await cluster.create(claim(name, {}, poolRef));
    await rig.reconcile("IPAddressClaim", name, clusterName);
  }
}

export const numbered = (count, prefix = "c") => Array.from({ length: count }, (_, i) => `${prefix}${i}`);
