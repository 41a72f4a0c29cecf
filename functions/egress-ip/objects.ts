/** OpenShift SDN's objects, and the original operator's marks on them. */

import * as z from "zod";
import { InputError, ifValid } from "../../shared/base/errors.ts";
import { parse } from "../../shared/base/schema.ts";
import { contains, familyOf, parseAddress, parseRange } from "../../shared/ip/index.ts";
import type { KubeObject, Resource } from "../../shared/kube/index.ts";
import {
  ADDRESSES,
  addressesIn,
  hasNamespaceMarks,
  NAMESPACE_FINALIZER,
  PREFIX,
} from "../../shared/openshift/namespace.ts";
import { HOST_SUBNET } from "../../shared/openshift/network.ts";

export const NET_NAMESPACE: Resource = { ...HOST_SUBNET, kind: "NetNamespace", plural: "netnamespaces" };

export const FINALIZERS = {
  host: `${PREFIX}hostsubnet-handler`,
  namespace: NAMESPACE_FINALIZER,
  net: `${PREFIX}netnamespace-handler`,
};

/** On a HostSubnet: changed only so that a write which was prepared before it is refused. */
export const FENCE = "ipledger.io/fence";

const addresses = z
  .array(z.string())
  .nullish()
  .transform((list) => list ?? []);
const egressFields = z.object({ egressIPs: addresses, egressCIDRs: addresses });

export function egressIpsOf(object: KubeObject | undefined): string[] {
  return object ? parse(egressFields, object).egressIPs : [];
}

/** The SDN master places the addresses of a host that has `egressCIDRs`, and would overwrite ours. */
export function isAutomatic(host: KubeObject): boolean {
  return parse(egressFields, host).egressCIDRs.length > 0;
}

export function isAddress(text: string): boolean {
  const address = ifValid(() => parseAddress(text));
  return address !== undefined && familyOf(address) === 4;
}

/** Whether the SDN master would put an address on this host, if no other has it. */
export function offersPlaceFor(host: KubeObject, address: string): boolean {
  return parse(egressFields, host).egressCIDRs.some((cidr) =>
    ifValid(() => contains(parseRange(cidr), parseRange(address))),
  );
}

/** Whether the original, or we, ever had a hand in this Namespace or NetNamespace. Others' addresses are left alone. */
export function isMarked(object: KubeObject | undefined): boolean {
  return object !== undefined && (hasNamespaceMarks(object) || object.metadata.finalizers.includes(FINALIZERS.net));
}

export function specifiedIn(namespace: KubeObject): string[] | InputError {
  const specified = addressesIn(namespace, ADDRESSES);
  return specified instanceof InputError || specified.every(isAddress)
    ? specified
    : new InputError(`${ADDRESSES}: OpenShift SDN takes IPv4 only`);
}

const nodeFields = z.object({
  spec: z.object({ providerID: z.string().default("") }).prefault({}),
  status: z
    .object({
      conditions: z
        .array(z.object({ type: z.string(), status: z.string(), lastTransitionTime: z.string().nullish() }))
        .default([]),
    })
    .prefault({}),
});

export interface NodeFacts {
  instanceId: string | undefined;
  /** Undefined while it is Ready. */
  unreadySince: number | undefined;
}

export function readNode(node: KubeObject): NodeFacts {
  const { spec, status } = parse(nodeFields, node);
  const ready = status.conditions.find(({ type }) => type === "Ready");
  const unreadySince =
    ready?.status === "True" ? undefined : Date.parse(ready?.lastTransitionTime ?? node.metadata.creationTimestamp);
  return { instanceId: /^aws:\/\/.*\/(i-\w+)$/.exec(spec.providerID)?.[1], unreadySince };
}
