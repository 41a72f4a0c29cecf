/** One reconcile of one Namespace: what was read, and what has been found or begun so far. */

import { heldBy, type Raised } from "../../shared/allocation/index.ts";
import { compare } from "../../shared/base/text.ts";
import type { Reason } from "../../shared/controller/index.ts";
import { parseAddress } from "../../shared/ip/index.ts";
import type { KubeObject } from "../../shared/kube/index.ts";
import type { Allocation, Owner, Space } from "../../shared/ledger/index.ts";
import type { EgressContext } from "./cloud.ts";
import { detailOf, type Placement } from "./detail.ts";
import type { Layout } from "./placement.ts";

export interface Reconcile {
  context: EgressContext;
  owner: Owner;
  namespace: KubeObject;
  net: KubeObject | undefined;
  layout: Layout;
  space: Space;
  alarms: Raised[];
}

export function heldIn({ owner, namespace, context }: Reconcile): Allocation[] {
  return heldBy(owner, namespace)
    .filter(({ space }) => space === context.cluster.space)
    .sort((a, b) => compare(parseAddress(a.range), parseAddress(b.range)));
}

export function raise({ alarms, namespace }: Reconcile, address: string, reason: Reason, problem: string): undefined {
  alarms.push({ address, reason, message: `namespace ${namespace.metadata.name}: ${problem}` });
}

/** Of two namespaces that inherited one address, the later one does not place it, or each would undo the other. */
export function isSecondOwner({ space }: Reconcile, { tenure }: Allocation): boolean {
  return space.contested.some((entry) => entry.tenure === tenure);
}

/** If this commit lands, no other reconcile has decided anything for this Namespace since the layout was read. */
export function commitPlacement(
  { owner }: Reconcile,
  allocation: Allocation,
  placement: Placement,
): Promise<Allocation> {
  return owner.change(allocation.space, (draft) => draft.amend(allocation, { detail: detailOf(placement) }));
}
