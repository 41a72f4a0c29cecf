import { listSome } from "../../shared/base/text.ts";
import {
  GONE,
  ignored,
  type Ref,
  type Result,
  reconcileAll,
  released,
  tell,
  unchanged,
  waiting,
} from "../../shared/controller/index.ts";
import { ensureMetadata, isTerminating, type KubeObject, NAMESPACE, NODE } from "../../shared/kube/index.ts";
import { type Allocation, memberName, type OwnerDocument } from "../../shared/ledger/index.ts";
import { PREFIX } from "../../shared/openshift/namespace.ts";
import { HOST_SUBNET, readState } from "../../shared/openshift/network.ts";
import type { EgressContext } from "./cloud.ts";
import { placementOf } from "./detail.ts";
import { egressIpsOf, FINALIZERS, isAddress, isAutomatic } from "./objects.ts";
import { stateOfNode } from "./placement.ts";
import { REASON } from "./reasons.ts";

/** Twice what the largest interface holds, so that the Namespaces of one host share their rounds. */
const NAMESPACES_AT_ONCE = 100;

/** Addresses are moved a Namespace at a time. A host's event wakes the Namespaces that it concerns. */
export async function reconcileHost(ref: Ref, context: EgressContext): Promise<Result> {
  const { kube, clock, config } = context;
  const [found, node] = await Promise.all([kube.getIfServed(HOST_SUBNET, ref), kube.get(NODE, ref)]);
  const state = (await readState(kube, context)) ?? "sdn";
  if (state !== "sdn") {
    // Our finalizer would block the deletion of the CRD, with which a migration ends.
    if (found) await ensureMetadata(kube, HOST_SUBNET, found, { remove: [FINALIZERS.host] });
    return ignored(
      state === "migrating" ? "NetworkMigrating" : "NotOurs",
      "OpenShift SDN is not in charge of egress now",
    );
  }
  if (found && isAutomatic(found) && !isTerminating(found))
    return ignored("NotOurs", "it has egressCIDRs, so the SDN places its addresses");
  const host =
    found &&
    (await ensureMetadata(kube, HOST_SUBNET, found, { add: FINALIZERS.host, annotations: staleAnnotations(found) }));
  const isLeaving =
    !host || isTerminating(host) || stateOfNode(node, clock.now(), config.notReadyGraceSeconds) === "lost";

  // A sweep reconciles every Namespace anyway.
  if (isLeaving || !context.sweep) {
    const concerned = (await ownersOf(context)).filter((owner) => concerns(owner, ref.name, host, isLeaving));
    const refs = concerned.map(({ key }) => ({ kind: NAMESPACE.kind, name: key.name }));
    await reconcileAll(context, refs, NAMESPACES_AT_ONCE);
  }
  if (!host) return GONE;
  return isTerminating(host) ? letGo(ref, context) : unchanged("its namespaces were reconciled");
}

function ownersOf({ ledger, cluster, functionName }: EgressContext): Promise<OwnerDocument[]> {
  return ledger.ownersOf(memberName(cluster.name, functionName));
}

/** The original never removed the annotation of an address that had left. */
function staleAnnotations(host: KubeObject): Record<string, null> {
  const isStale = (address: string): boolean => isAddress(address) && !egressIpsOf(host).includes(address);
  return Object.fromEntries(
    Object.keys(host.metadata.annotations).flatMap((key) =>
      key.startsWith(PREFIX) && isStale(key.slice(PREFIX.length)) ? [[key, null]] : [],
    ),
  );
}

function isTiedTo(allocation: Allocation, name: string, host: KubeObject | undefined): boolean {
  const { host: target, formerHosts } = placementOf(allocation);
  return (
    allocation.state === "held" &&
    ([target, ...formerHosts].includes(name) || egressIpsOf(host).includes(allocation.range))
  );
}

function concerns(
  { holdings: allocations, alarms }: OwnerDocument,
  name: string,
  host: KubeObject | undefined,
  isLeaving: boolean,
): boolean {
  // This host may be the room that an alarm is waiting for.
  if (alarms.length > 0 && !isLeaving) return true;
  return allocations.some((allocation) => {
    const { phase, host: target } = placementOf(allocation);
    const isAtRest =
      !isLeaving && phase === "placed" && target === name && egressIpsOf(host).includes(allocation.range);
    // A move to this host is what changed the HostSubnet, and the reconcile that began the move will finish it.
    const isArriving = !isLeaving && phase === "moving" && target === name;
    return isTiedTo(allocation, name, host) && !isAtRest && !isArriving;
  });
}

async function letGo(ref: Ref, context: EgressContext): Promise<Result> {
  const host = await context.kube.get(HOST_SUBNET, ref);
  if (!host) return GONE;
  const staying = (await ownersOf(context)).flatMap(({ key, holdings: allocations }) =>
    allocations
      .filter((allocation) => !isAutomatic(host) && isTiedTo(allocation, ref.name, host))
      .map(({ range }) => `${range} (${key.name})`),
  );
  if (staying.length > 0)
    return tell(
      context,
      host,
      waiting(host, REASON.AddressesRemain, `it is being deleted, and waits for ${listSome(staying)} to move`),
    );
  await ensureMetadata(context.kube, HOST_SUBNET, host, { remove: [FINALIZERS.host] });
  return released("it has no address of ours, and may go");
}
