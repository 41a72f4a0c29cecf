import type { Allocation } from "../../shared/ledger/index.ts";
import { sameMembers } from "../../shared/openshift/namespace.ts";
import { placementOf } from "./detail.ts";
import { judge } from "./move.ts";
import { FINALIZERS } from "./objects.ts";
import { publications } from "./publish.ts";
import { requestOf } from "./request.ts";
import { heldIn, type Reconcile } from "./state.ts";

/** Pure. True when a reconcile would write nothing: to the ledger, to EC2 or to the cluster. */
export function isInOrder(reconcile: Reconcile): boolean {
  const [request, allocations] = [requestOf(reconcile), heldIn(reconcile)];
  const held = allocations.map(({ range }) => range);
  const isMet =
    request.mode === "these" ? sameMembers(request.addresses, held) : request.mode === "as-is" && !request.problem;
  const occupied = new Set<string>();
  const isInPlace = (allocation: Allocation): boolean => {
    const verdict = judge(reconcile, allocation, occupied);
    if (verdict === "not-ours-to-place") return true;
    return "host" in verdict && verdict.isThere && Boolean(occupied.add(verdict.host.name));
  };
  const isGuarded =
    request.mode === "as-is" ||
    (reconcile.namespace.metadata.finalizers.includes(FINALIZERS.namespace) &&
      allocations.every((each) => placementOf(each).wasAskedFor));
  const kept = request.mode === "these" ? request.addresses : held;
  return (
    isMet &&
    isGuarded &&
    reconcile.owner.alarms.length === 0 &&
    allocations.every(isInPlace) &&
    publications(reconcile, request, kept).length === 0
  );
}
