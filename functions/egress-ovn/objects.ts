/** OVN-Kubernetes' EgressIP, and the CloudPrivateIPConfig by which OpenShift has a cloud assign each of its addresses. */
import * as z from "zod";
import { ifValid } from "../../shared/base/errors.ts";
import { memoized } from "../../shared/base/memoized.ts";
import { parse } from "../../shared/base/schema.ts";
import { formatAddress, parseAddress } from "../../shared/ip/index.ts";
import type { KubeObject, Resource } from "../../shared/kube/index.ts";
import { type Selector, selectorSchema, selects, termsOf } from "../../shared/kube/selector.ts";
import { ADDRESSES, IN_EFFECT, validAddressesIn } from "../../shared/openshift/namespace.ts";

const clusterScoped = { versions: ["v1"], namespaced: false };
export const EGRESS_IP: Resource = { ...clusterScoped, group: "k8s.ovn.org", kind: "EgressIP", plural: "egressips" };
export const CLOUD_CONFIG: Resource = {
  ...clusterScoped,
  group: "cloud.network.openshift.io",
  kind: "CloudPrivateIPConfig",
  plural: "cloudprivateipconfigs",
};

/** On an EgressIP that we have made. It is a label because OVN erases annotations when it first places an address. */
export const MADE_FOR = "ipledger.io/namespace";
const NAME_LABEL = "kubernetes.io/metadata.name";
const NAME_PREFIX = "egressip-";

const egressIpFields = z.object({
  spec: z
    .object({
      egressIPs: z.array(z.string()).default([]),
      namespaceSelector: z.unknown().optional(),
      podSelector: z.record(z.string(), z.unknown()).default({}),
    })
    .prefault({}),
  status: z.object({ items: z.array(z.object({ node: z.string(), egressIP: z.string() })).nullish() }).nullish(),
});

export interface EgressIp {
  object: KubeObject;
  name: string;
  /** Those of `spec.egressIPs`, in canonical form. */
  wanted: string[];
  /** Entries of `spec.egressIPs` that are no address. One of them stalls the whole object. */
  unparsable: string[];
  /** Undefined if it is malformed. */
  namespaceSelector: Selector | undefined;
  hasPodSelector: boolean;
  /** By address: the node on which it works. */
  placed: Map<string, string>;
}

export function canonical(text: string): string | undefined {
  return ifValid(() => formatAddress(parseAddress(text)));
}

export const readEgressIp = memoized((object: KubeObject): EgressIp => {
  const { spec, status } = parse(egressIpFields, object);
  return {
    object,
    name: object.metadata.name,
    wanted: [...new Set(spec.egressIPs.flatMap((text) => canonical(text) ?? []))],
    unparsable: spec.egressIPs.filter((text) => !canonical(text)),
    namespaceSelector: selectorSchema.safeParse(spec.namespaceSelector).data,
    hasPodSelector: Object.keys(spec.podSelector).length > 0,
    placed: new Map((status?.items ?? []).map(({ egressIP, node }) => [canonical(egressIP) ?? egressIP, node])),
  };
});

/** The name and the selector are those that the network operator gives in a migration. Its rollback needs that selector. */
export function nameFor(namespace: string): string {
  return NAME_PREFIX + namespace;
}

export function selectorFor(namespace: string): object {
  return { matchLabels: { [NAME_LABEL]: namespace } };
}

/** The Namespace whose EgressIP it would be, going by its name alone. */
export function namespaceNamedBy(name: string): string | undefined {
  return /^egressip-([a-z0-9][-a-z0-9]{0,62})$/.exec(name)?.[1];
}

export function selectsNamespace({ namespaceSelector: selector }: EgressIp, { metadata }: KubeObject): boolean {
  return selector !== undefined && selects(termsOf(selector), { ...metadata.labels, [NAME_LABEL]: metadata.name });
}

/** Whether it selects every pod of this Namespace, by the Namespace's name, and no other pod. */
export function isFor({ namespaceSelector, hasPodSelector }: EgressIp, namespace: string): boolean {
  const [only, ...more] = namespaceSelector ? termsOf(namespaceSelector) : [];
  const isByName = only?.key === NAME_LABEL && only.operator === "In" && only.values.join() === namespace;
  return isByName && more.length === 0 && !hasPodSelector;
}

/**
 * Whether we made it, or it is as a migration makes it: for this Namespace, with only addresses that the Namespace's
 * annotations name. Any other is hand-made.
 */
export function belongsTo(egressIp: EgressIp, namespace: KubeObject | undefined): boolean {
  const { object, name, wanted } = egressIp;
  const named = namespaceNamedBy(name);
  if (named === undefined) return false;
  if (object.metadata.labels[MADE_FOR] === named) return true;
  const annotated = [ADDRESSES, IN_EFFECT].flatMap((key) => validAddressesIn(namespace, key));
  return isFor(egressIp, named) && wanted.length > 0 && wanted.every((address) => annotated.includes(address));
}

/** The merge patch that makes `isFor` hold. It has to name each label that is to go. */
export function selectorPatch({ namespaceSelector: present }: EgressIp, namespace: string): object {
  const dropped = Object.fromEntries(Object.keys(present?.matchLabels ?? {}).map((key) => [key, null]));
  return {
    namespaceSelector: { matchLabels: { ...dropped, [NAME_LABEL]: namespace }, matchExpressions: null },
    podSelector: null,
  };
}

const cloudConfigFields = z.object({
  status: z.object({ conditions: z.array(z.object({ reason: z.string(), message: z.string() })).nullish() }).nullish(),
});

export interface CloudConfig {
  address: string;
  /** The name of the EgressIP that it serves. OpenShift SDN's name none. */
  egressIp: string | undefined;
  /** What the cloud said, if it has refused. */
  refusal: string | undefined;
}

/** Its name is the address. IPv6 is written in full, with dots for colons. */
export const readCloudConfig = memoized((object: KubeObject): CloudConfig => {
  const { name, annotations } = object.metadata;
  const failure = parse(cloudConfigFields, object).status?.conditions?.find(
    ({ reason }) => reason === "CloudResponseError",
  );
  return {
    address: canonical(name) ?? canonical(name.replaceAll(".", ":")) ?? name,
    egressIp: annotations["k8s.ovn.org/egressip-owner-ref"],
    refusal: failure?.message.replace(/^Error processing cloud assignment request, err: /, ""),
  };
});

/** The addresses that an EgressIP of this name asks for, has working, or still has in the cloud. */
export function inUseBy(name: string, egressIp: EgressIp | undefined, cloudConfigs: readonly CloudConfig[]): string[] {
  const inCloud = cloudConfigs.flatMap((each) => (each.egressIp === name ? [each.address] : []));
  return [...new Set([...(egressIp?.wanted ?? []), ...(egressIp?.placed.keys() ?? []), ...inCloud])].filter(canonical);
}
