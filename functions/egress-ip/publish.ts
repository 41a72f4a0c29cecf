/** What the Namespace and its NetNamespace should say. */

import {
  isTerminating,
  type KubeObject,
  metadataPatch,
  NAMESPACE,
  type Patch,
  type Resource,
} from "../../shared/kube/index.ts";
import { ADDRESSES, IN_EFFECT, sameMembers } from "../../shared/openshift/namespace.ts";
import { placementOf } from "./detail.ts";
import { egressIpsOf, FINALIZERS, NET_NAMESPACE } from "./objects.ts";
import { REASON } from "./reasons.ts";
import type { Request } from "./request.ts";
import { heldIn, type Reconcile } from "./state.ts";

export interface Publication {
  resource: Resource;
  object: KubeObject;
  patch: Patch;
}

/**
 * Pure. An address is published only once it works, since SDN drops the traffic of a namespace whose addresses don't.
 */
export function publications(reconcile: Reconcile, request: Request, kept: readonly string[]): Publication[] {
  const { namespace, net } = reconcile;
  const live = kept.filter((address) =>
    heldIn(reconcile).some((allocation) => allocation.range === address && placementOf(allocation).wasLive),
  );
  const list = live.join(",") || null;
  const found: Publication[] = [];
  const want = (resource: Resource, object: KubeObject, metadata: Record<string, unknown>, rest?: object): void => {
    if (rest || Object.keys(metadata).length > 0) found.push({ resource, object, patch: { metadata, ...rest } });
  };

  if (request.mode === "any" || request.mode === "these") {
    // Once the annotation is written, it is the request. So it is not written while an address may still be chosen
    // anew.
    const isFinal =
      list &&
      kept.every(
        (address) =>
          live.includes(address) ||
          reconcile.alarms.some((alarm) => alarm.address === address && alarm.reason === REASON.NoRoom),
      );
    const chosen = request.mode === "any" && isFinal ? { [ADDRESSES]: kept.join(",") } : undefined;
    want(NAMESPACE, namespace, metadataPatch(namespace, { annotations: { ...chosen, [IN_EFFECT]: list } }));
  }
  if (!net) return found;
  // The namespace keeps its addresses: a NetNamespace that is made anew gets them back.
  if (isTerminating(net) && request.mode !== "none")
    want(NET_NAMESPACE, net, metadataPatch(net, { remove: [FINALIZERS.net] }));
  else if (request.mode !== "as-is") {
    const marks = metadataPatch(net, {
      annotations: { [ADDRESSES]: list },
      ...(list ? { add: FINALIZERS.net } : { remove: [FINALIZERS.net] }),
    });
    // OpenShift SDN up to 4.7 prefers the first address, so a list that is in effect is published in its own order.
    const isOrdered = request.mode === "these" && kept.join() === request.addresses.join();
    const isPublished = isOrdered ? egressIpsOf(net).join() === live.join() : sameMembers(egressIpsOf(net), live);
    want(NET_NAMESPACE, net, marks, isPublished ? undefined : { egressIPs: live });
  }
  return found;
}
