/** What a Node's label and annotations say about the egress addresses that it can host. */
import * as z from "zod";
import { ifValid } from "../../shared/base/errors.ts";
import { memoized } from "../../shared/base/memoized.ts";
import { parse, parseJson } from "../../shared/base/schema.ts";
import {
  type Cidr,
  edgesOf,
  type Family,
  familyOf,
  IpSet,
  parseCidr,
  type Range,
  single,
} from "../../shared/ip/index.ts";
import type { KubeObject } from "../../shared/kube/index.ts";

export const ASSIGNABLE = "k8s.ovn.org/egress-assignable";
export const HOST_CIDRS = "k8s.ovn.org/host-cidrs";

/** By the scheme of a providerID: how many addresses at the start and at the end of a subnet the cloud keeps. */
const KEPT_BY_CLOUD: Record<string, [bigint, bigint]> = { aws: [4n, 1n], azure: [4n, 1n], gce: [2n, 2n] };
/** For any other cloud, all that any of those keeps. */
const KEPT_BY_ANY: [bigint, bigint] = [4n, 2n];

const texts = z.array(z.string());
const families = z.object({ ipv4: z.string().optional(), ipv6: z.string().optional() });
const capacity = z.object({ ipv4: z.number().optional(), ipv6: z.number().optional(), ip: z.number().optional() });
const cloudInterfaces = z.array(z.object({ ifaddr: families, capacity: capacity.default({}) }));
const nodeFields = z.object({
  spec: z.object({ providerID: z.string().default("") }).prefault({}),
  status: z
    .object({ conditions: z.array(z.object({ type: z.string(), status: z.string() })).default([]) })
    .prefault({}),
});

export interface EgressNode {
  name: string;
  isAssignable: boolean;
  isReady: boolean;
  /** OVN compares a new address with the own addresses of every node, and gives up if it cannot read one node's. */
  stallsPlacement: boolean;
  /** The networks in which OVN would place an address on it. */
  subnets: IpSet;
  /** The addresses of those networks that no host can have. */
  unusable: IpSet;
  /** Its own addresses. */
  addresses: IpSet;
  /** How many egress addresses it takes: of each family, or as `ip` of both together. Empty outside a cloud. */
  capacity: z.infer<typeof capacity>;
}

/** An annotation that cannot be read counts as absent, as it does for OVN. */
export const readNode = memoized((node: KubeObject): EgressNode => {
  const { name, labels, annotations } = node.metadata;
  const { spec, status } = parse(nodeFields, node);
  const read = <T>(key: string, schema: z.ZodType<T>): T | undefined =>
    ifValid(() => parseJson(schema, annotations[key] ?? ""));
  const cidrsIn = (all: (string | undefined)[]) => all.flatMap((text) => ifValid(() => parseCidr(text ?? "")) ?? []);
  const [inCloud] = read("cloud.network.openshift.io/egress-ipconfig", cloudInterfaces) ?? [];
  const hostCidrs = read(HOST_CIDRS, texts);
  const own = cidrsIn([
    ...Object.values(read("k8s.ovn.org/node-primary-ifaddr", families) ?? {}),
    ...(hostCidrs ?? []),
  ]);
  const subnets = inCloud ? cidrsIn(Object.values(inCloud.ifaddr)) : own;
  const [atStart, atEnd] = KEPT_BY_CLOUD[spec.providerID.split(":")[0] ?? ""] ?? KEPT_BY_ANY;
  const keptIn = ({ first, last }: Cidr): Range[] => [
    { first, last: first + atStart - 1n },
    { first: last - atEnd + 1n, last },
  ];
  return {
    name,
    isAssignable: ASSIGNABLE in labels,
    isReady: status.conditions.some((each) => each.type === "Ready" && each.status === "True"),
    // OpenShift puts its Windows nodes on the hybrid overlay, and OVN passes over those.
    stallsPlacement: labels["kubernetes.io/os"] !== "windows" && cidrsIn(hostCidrs ?? []).length !== hostCidrs?.length,
    subnets: IpSet.of(subnets),
    unusable: IpSet.of(subnets.flatMap(inCloud ? keptIn : edgesOf)),
    addresses: IpSet.of(own.map(({ address }) => single(address))),
    capacity: inCloud?.capacity ?? {},
  };
});

/** `others` are the egress addresses that it has. */
export function hasRoom({ capacity }: EgressNode, family: Family, others: readonly Range[]): boolean {
  const ofFamily = others.filter(({ first }) => familyOf(first) === family).length;
  const limit = family === 4 ? capacity.ipv4 : capacity.ipv6;
  return ofFamily < (limit ?? Number.POSITIVE_INFINITY) && others.length < (capacity.ip ?? Number.POSITIVE_INFINITY);
}

export function unionOf(nodes: readonly EgressNode[], field: "subnets" | "unusable" | "addresses"): IpSet {
  return IpSet.of(nodes.flatMap((node) => node[field].ranges));
}
