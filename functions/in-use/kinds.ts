/** The kinds that show addresses in use, and which addresses each shows. */

import * as z from "zod";
import { shorten } from "../../shared/base/text.ts";
import type { Role } from "../../shared/controller/index.ts";
import { parseHost, parseRange, type Range, single } from "../../shared/ip/index.ts";
import { CONFIG_MAP, NODE, type Resource } from "../../shared/kube/index.ts";
import { metal3Resource, poolSpec, rangeOfEntry } from "../../shared/metal3/pool.ts";
import { type Source, source, type Value } from "./source.ts";

function kind(group: string, versions: string[], name: string, plural: string, namespaced = true): Resource {
  return { group, versions, kind: name, plural, namespaced };
}

const list = <T>(item: z.ZodType<T>) =>
  z
    .array(item)
    .nullish()
    .transform((items) => items ?? []);
const text = z.string().optional();

function host(written: string | undefined): Range | undefined {
  return written ? single(parseHost(written)) : undefined;
}

/** A CIDR with host bits means its whole block, as these controllers read it. */
function poolEntry(field: string, written: string, note: string): Value {
  return { field, role: "load-balancer-pool", note, read: () => parseRange(written.trim()) };
}

const hostFields = z.object({
  status: z.object({ addresses: list(z.object({ type: z.string(), address: z.string() })) }).prefault({}),
});

function hosts(resource: Resource, role: Role): Source {
  return source(resource, hostFields, ({ status: { addresses } }) => {
    const primary = addresses.findIndex(({ type }) => type === "InternalIP");
    const values = addresses.flatMap(({ type, address }, i): Value[] =>
      type === "InternalIP" || type === "ExternalIP"
        ? [
            {
              field: `status.addresses[${i}]`,
              role,
              note: `its ${type}`,
              isPrimary: i === primary,
              read: () => host(address),
            },
          ]
        : [],
    );
    // vSphere shows one address under both types, and it must count as the primary one.
    return values.sort((a, b) => Number(b.isPrimary) - Number(a.isPrimary));
  });
}

export const nodes = hosts(NODE, "node");

/** These show a management cluster the nodes of all its workload clusters. */
const machines = hosts(kind("cluster.x-k8s.io", ["v1beta2", "v1beta1"], "Machine", "machines"), "machine");

/** `spec.externalIPs` and `spec.loadBalancerIP` do not count, since any tenant can write those. */
export const services = source(
  kind("", ["v1"], "Service", "services"),
  z.object({
    spec: z.object({ type: text }).prefault({}),
    status: z.object({ loadBalancer: z.object({ ingress: list(z.object({ ip: text })) }).prefault({}) }).prefault({}),
  }),
  ({ spec, status }) =>
    (spec.type === "LoadBalancer" ? status.loadBalancer.ingress : []).map(({ ip }, i) => ({
      field: `status.loadBalancer.ingress[${i}]`,
      role: "service",
      note: "its load balancer",
      read: () => host(ip),
    })),
);

const endpoints = source(
  kind("cluster.x-k8s.io", ["v1beta2", "v1beta1"], "Cluster", "clusters"),
  z.object({
    spec: z
      .object({ controlPlaneEndpoint: z.object({ host: text, port: z.int().optional() }).prefault({}) })
      .prefault({}),
  }),
  ({ spec: { controlPlaneEndpoint: endpoint } }) => [
    {
      field: "spec.controlPlaneEndpoint.host",
      role: "endpoint",
      note: "its control plane endpoint",
      port: endpoint.port,
      // A DNS name has a letter and, apart from a port, no colon. It is not resolved.
      read: () => (/^[^:]*[a-z][^:]*(:\d+)?$/i.test(endpoint.host ?? "") ? undefined : host(endpoint.host)),
    },
  ],
);

const metalLbPools = source(
  kind("metallb.io", ["v1beta1"], "IPAddressPool", "ipaddresspools"),
  z.object({ spec: z.object({ addresses: list(z.string()) }) }),
  ({ spec }) => spec.addresses.map((entry, i) => poolEntry(`spec.addresses[${i}]`, entry, "a MetalLB pool")),
);

/** A disabled pool counts, since it can be enabled at any time. */
const ciliumPools = source(
  kind("cilium.io", ["v2", "v2alpha1"], "CiliumLoadBalancerIPPool", "ciliumloadbalancerippools", false),
  z.object({ spec: z.object({ blocks: list(z.object({ cidr: text, start: text, stop: text })) }).prefault({}) }),
  ({ spec }) =>
    spec.blocks.map(({ cidr, start = "", stop }, i) =>
      poolEntry(`spec.blocks[${i}]`, cidr || `${start}-${stop || start}`, "a Cilium pool"),
    ),
);

/** kube-vip's way to say that DHCP gives the addresses. */
const DHCP = ["0.0.0.0/32", "::/128"];

const kubeVipPools = source(
  { ...CONFIG_MAP, only: { namespace: "kube-system", name: "kubevip" } },
  z.object({ data: z.record(z.string(), z.string()).default({}) }),
  ({ data }) =>
    Object.entries(data).flatMap(([key, value]) =>
      (/^(cidr|range)-/.test(key) ? value.split(",") : [])
        .filter((entry) => !["", ...DHCP].includes(entry.trim()))
        .map((entry) => poolEntry(`data.${key}`, entry, `kube-vip's pool ${key}`)),
    ),
);

const metal3Addresses = source(
  metal3Resource("IPAddress", "ipaddresses"),
  z.object({ spec: z.object({ address: text }).prefault({}) }),
  ({ spec }) => [
    { field: "spec.address", role: "foreign-address", note: "issued by Metal3", read: () => host(spec.address) },
  ],
);

const metal3Pools = source(
  metal3Resource("IPPool", "ippools"),
  z.object({ spec: poolSpec.prefault({}) }),
  ({ spec }) => {
    const one = (field: string, written: string | undefined, role: Role, note: string): Value => ({
      field,
      role,
      note,
      read: () => host(written),
    });
    return [
      one("spec.gateway", spec.gateway, "gateway", "its gateway"),
      ...(spec.pools ?? []).flatMap((entry, i): Value[] => [
        one(`spec.pools[${i}].gateway`, entry.gateway, "gateway", "its gateway"),
        {
          field: `spec.pools[${i}]`,
          role: "foreign-pool",
          note: "a Metal3 pool",
          read: () => rangeOfEntry(entry, spec.prefix),
        },
      ]),
      ...Object.entries(spec.preAllocations ?? {}).map(([claim, address]) =>
        one(`spec.preAllocations.${shorten(claim, 253)}`, address, "foreign-address", "pre-allocated by Metal3"),
      ),
    ];
  },
);

/** claim-binding serves these once it is switched on. */
export const METAL3_SOURCES = [metal3Addresses, metal3Pools];

/** A cluster may lack any of these, and a CRD that is installed later is noticed. */
export const OPTIONAL_SOURCES = [endpoints, machines, metalLbPools, ciliumPools, kubeVipPools, ...METAL3_SOURCES];

/** Kubernetes has this kind from 1.33 on. Nothing of it is withheld. */
export const SERVICE_CIDR = kind("networking.k8s.io", ["v1", "v1beta1"], "ServiceCIDR", "servicecidrs", false);
