/** Plays OVN's cluster manager, the cloud's controller, and the network operator's migration. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { systemClock } from "../../shared/base/clock.ts";
import { ifValid } from "../../shared/base/errors.ts";
import { contains, formatAddress, parseAddress, parseCidr, parseRange } from "../../shared/ip/index.ts";
import { HttpsTransport } from "../../shared/kube/https-transport.ts";
import { Kube } from "../../shared/kube/index.ts";
import { kubeconfigEndpoints } from "../../shared/kube/kubeconfig/endpoint.ts";
import { createAll, readManifests } from "../../testkit/manifests.ts";
import { UPSTREAM } from "./crds.ts";
import { readiness } from "./egress.ts";

export const ASSIGNABLE = "k8s.ovn.org/egress-assignable";
export const MARK = "k8s.ovn.org/egressip-mark";
const OWNER = "k8s.ovn.org/egressip-owner-ref";
const IN_CLOUD = "cloud.network.openshift.io/egress-ipconfig";
const MANAGER = { namespace: "openshift-ovn-kubernetes", name: "ovn-kubernetes-control-plane" };
export const POLICY = UPSTREAM && join(UPSTREAM, "samples", "ovn-kubernetes", "egressip-admission-policy.yaml");

/** What OVN and the cloud's controller write on a Node that has the address `cidr`. */
export function nodeAnnotations(cidr, capacity) {
  const family = cidr.includes(":") ? "ipv6" : "ipv4";
  const subnet = `${formatAddress(parseCidr(cidr).first)}/${cidr.split("/")[1]}`;
  const interfaces = [{ interface: "eni-1", ifaddr: { [family]: subnet }, capacity: { [family]: capacity } }];
  return {
    "k8s.ovn.org/node-primary-ifaddr": JSON.stringify({ [family]: cidr }),
    "k8s.ovn.org/host-cidrs": JSON.stringify([cidr]),
    ...(capacity !== undefined && { [IN_CLOUD]: JSON.stringify(interfaces) }),
  };
}

/** With a `capacity` it is a node in AWS, and without one it is bare metal. */
export const ovnNode = (name, cidr, { capacity, isLabelled = true, cloud = "aws" } = {}) => ({
  kind: "Node",
  metadata: { name, labels: isLabelled ? { [ASSIGNABLE]: "" } : {}, annotations: nodeAnnotations(cidr, capacity) },
  spec: capacity === undefined ? {} : { providerID: `${cloud}:///zone/${name}` },
  status: readiness("True"),
});

export const egressIp = (name, egressIPs, matchLabels = { team: name }) => ({
  kind: "EgressIP",
  metadata: { name },
  spec: { egressIPs, namespaceSelector: { matchLabels } },
});

const canonical = (text) => ifValid(() => formatAddress(parseAddress(text)));

function cloudConfigName(address) {
  if (!address.includes(":")) return address;
  return BigInt.asUintN(128, parseAddress(address)).toString(16).padStart(32, "0").match(/.{4}/g).join(".");
}

/** Pure. By EgressIP: the `status.items` that OVN would give it. */
export function place(egressIps, nodes) {
  const hosts = nodes.map(({ metadata: { name, labels = {}, annotations = {} }, status }) => {
    const [inCloud] = JSON.parse(annotations[IN_CLOUD] ?? "[]");
    const own = JSON.parse(annotations["k8s.ovn.org/host-cidrs"] ?? "[]").map(parseCidr);
    const isUsable = ASSIGNABLE in labels && status.conditions.some((each) => each.status === "True");
    const room = Object.values(inCloud?.capacity ?? {})[0] ?? Number.POSITIVE_INFINITY;
    return { name, own, isUsable, room, isInCloud: inCloud !== undefined };
  });
  const items = egressIps.flatMap(({ metadata, spec, status }) =>
    (status?.items ?? [])
      .filter(({ egressIP }) => spec.egressIPs.map(canonical).includes(egressIP))
      .filter(({ node }) => hosts.some(({ name, isUsable }) => name === node && isUsable))
      .map((item) => ({ ...item, of: metadata.name })),
  );
  const load = ({ name }) => items.filter(({ node }) => node === name).length;
  const isStalled = nodes.some(
    ({ metadata }) =>
      !metadata.annotations?.["k8s.ovn.org/host-cidrs"] && metadata.labels?.["kubernetes.io/os"] !== "windows",
  );
  for (const { metadata, spec } of egressIps.filter(({ spec }) => !isStalled && spec.egressIPs.every(canonical))) {
    for (const egressIP of spec.egressIPs.map(canonical)) {
      const isHosts = hosts.some(({ own }) => own.some(({ address }) => address === parseAddress(egressIP)));
      if (isHosts || items.some((each) => each.egressIP === egressIP)) continue;
      const [host] = hosts
        .filter((each) => each.isUsable && load(each) < each.room)
        .filter(({ own }) => own.some((subnet) => contains(subnet, parseRange(egressIP))))
        .filter(({ name }) => !items.some(({ node, of }) => node === name && of === metadata.name))
        .sort((a, b) => load(a) - load(b));
      if (host) items.push({ egressIP, node: host.name, of: metadata.name });
    }
  }
  return items.map((item) => ({ ...item, isInCloud: hosts.find(({ name }) => name === item.node).isInCloud }));
}

export class Ovn {
  /** Addresses that the cloud has given to something else. */
  takenInCloud = new Set();
  /** While true, the cloud does not finish giving addresses back. */
  isCloudSlow = false;

  /** Installs the admission policy, where the originals' files are at hand, and the account that it lets through. */
  static async install(cluster) {
    const { namespace, name } = MANAGER;
    await createAll(cluster.plane.admin, [
      { apiVersion: "v1", kind: "Namespace", metadata: { name: namespace } },
      { apiVersion: "v1", kind: "ServiceAccount", metadata: MANAGER },
      {
        ...{ apiVersion: "rbac.authorization.k8s.io/v1", kind: "ClusterRoleBinding", metadata: { name } },
        roleRef: { kind: "ClusterRole", name: "cluster-admin" },
        subjects: [{ kind: "ServiceAccount", ...MANAGER }],
      },
      ...(POLICY && existsSync(POLICY) ? readManifests(POLICY) : []),
    ]);
    const kubeconfig = cluster.plane.writeKubeconfig("ovn", await cluster.token(MANAGER));
    const manager = new Kube(new HttpsTransport(kubeconfigEndpoints({ kubeconfig }), systemClock), systemClock);
    return () => Object.assign(new Ovn(), { cluster, manager });
  }

  async pass() {
    const { cluster } = this;
    const [egressIps, nodes, configs] = await Promise.all(
      ["EgressIP", "Node", "CloudPrivateIPConfig"].map((kind) => cluster.list(kind)),
    );
    const items = place(egressIps, nodes);
    const inCloud = items.filter(({ isInCloud }) => isInCloud);
    for (const { name, annotations } of configs.map(({ metadata }) => metadata))
      if (annotations?.[OWNER] && !this.isCloudSlow && !inCloud.some((each) => cloudConfigName(each.egressIP) === name))
        await cluster.delete("CloudPrivateIPConfig", name);
    for (const item of inCloud)
      if (!configs.some(({ metadata }) => metadata.name === cloudConfigName(item.egressIP))) await this.askCloud(item);
    for (const { metadata, status } of egressIps) {
      const own = items
        .filter(({ of, egressIP }) => of === metadata.name && !this.takenInCloud.has(egressIP))
        .map(({ egressIP, node }) => ({ egressIP, node }));
      if (JSON.stringify(own) === JSON.stringify(status?.items ?? [])) continue;
      const erased = Object.fromEntries(Object.keys(metadata.annotations ?? {}).map((key) => [key, null]));
      const annotations = metadata.annotations?.[MARK] ? {} : { ...erased, [MARK]: "50000" };
      const body = { metadata: { annotations }, status: { items: own } };
      await this.manager
        .send({ method: "PATCH", path: cluster.path("EgressIP", metadata.name), body })
        .catch((error) => {
          if (error.code !== 404) throw error;
        });
    }
  }

  async askCloud({ egressIP, node, of }) {
    const name = cloudConfigName(egressIP);
    const metadata = { name, annotations: { [OWNER]: of } };
    await this.cluster.create({ kind: "CloudPrivateIPConfig", metadata, spec: { node } });
    const refusal = `Error processing cloud assignment request, err: InvalidParameterValue: [${egressIP}] assigned, but move is not allowed.`;
    const [status, reason, message] = this.takenInCloud.has(egressIP)
      ? ["False", "CloudResponseError", refusal]
      : ["True", "CloudResponseSuccess", "assigned"];
    const conditions = [{ type: "Assigned", status, reason, message, lastTransitionTime: "2026-01-01T00:00:00Z" }];
    await this.cluster.patch("CloudPrivateIPConfig", name, { status: { conditions } }, "status");
  }

  /** Makes pass after pass, for a test in which ipledger runs by itself. */
  run() {
    let isStopped = false;
    const running = (async () => {
      while (!isStopped) await Promise.all([this.pass(), new Promise((next) => systemClock.after(100, next))]);
    })();
    return {
      stop() {
        isStopped = true;
        return running;
      },
    };
  }
}

export const setNetwork = (cluster, spec) => cluster.patch("Network", "cluster", { spec });

/** The operator's writes, in its order. `converts: false` is the pass that fails after it has emptied the hosts. */
export function migrationSteps(cluster, { converts, removeSdn }) {
  const withAddresses = async (kind) => (await cluster.list(kind)).filter(({ egressIPs }) => egressIPs?.length);
  const forEach = (kind, step) => async () => {
    for (const object of converts || kind === "HostSubnet" ? await withAddresses(kind) : [])
      await step(object.metadata.name, object);
  };
  return [
    () => setNetwork(cluster, { migration: { networkType: "OVNKubernetes" } }),
    () => setNetwork(cluster, { defaultNetwork: { type: "OVNKubernetes" } }),
    forEach("HostSubnet", async (name) => {
      await cluster.patch("Node", name, { metadata: { labels: { [ASSIGNABLE]: "" } } });
      await cluster.patch("HostSubnet", name, { egressIPs: null, egressCIDRs: null });
    }),
    forEach("NetNamespace", (name, { egressIPs }) =>
      cluster.create(egressIp(`egressip-${name}`, egressIPs, { "kubernetes.io/metadata.name": name })),
    ),
    forEach("NetNamespace", (name) => cluster.patch("NetNamespace", name, { egressIPs: null })),
    removeSdn,
    () => setNetwork(cluster, { migration: null }),
  ];
}

/** The way back. Every labelled node gets its subnet as egressCIDRs, and the SDN master then places the addresses. */
export function rollbackSteps(cluster, { restoreSdn }) {
  return [
    () => setNetwork(cluster, { migration: { networkType: "OpenShiftSDN" } }),
    () => setNetwork(cluster, { defaultNetwork: { type: "OpenShiftSDN" } }),
    restoreSdn,
    async () => {
      for (const { name, labels } of (await cluster.list("Node")).map(({ metadata }) => metadata))
        if (ASSIGNABLE in (labels ?? {})) await cluster.patch("HostSubnet", name, { egressCIDRs: ["10.0.1.0/24"] });
      for (const { spec } of await cluster.list("EgressIP")) {
        const name = spec.namespaceSelector.matchLabels["kubernetes.io/metadata.name"];
        await cluster.patch("NetNamespace", name, { egressIPs: spec.egressIPs });
      }
    },
    async () => {
      for (const kind of ["EgressIP", "CloudPrivateIPConfig"])
        for (const { metadata } of await cluster.list(kind)) await cluster.delete(kind, metadata.name);
    },
    () => setNetwork(cluster, { migration: null }),
  ];
}
