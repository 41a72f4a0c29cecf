import {
  heldBy,
  loadAndRepair,
  releaseAll,
  releasePending,
  releaseTogether,
  setAlarms,
} from "../../shared/allocation/index.ts";
import type { Ref, Result } from "../../shared/controller/index.ts";
import { bound, GONE, ignored, released, tell, unchanged, waiting } from "../../shared/controller/index.ts";
import { ensureMetadata, isTerminating, NAMESPACE, othersFinalizers } from "../../shared/kube/index.ts";
import type { Allocation } from "../../shared/ledger/index.ts";
import {
  ADDRESSES,
  COOL_DOWN_MS,
  IN_EFFECT,
  isOptedIn,
  OPT_IN,
  standBy,
  takeOver,
} from "../../shared/openshift/namespace.ts";
import { alarmIfDenied } from "./alarms.ts";
import type { EgressContext } from "./cloud.ts";
import { placementOf } from "./detail.ts";
import { isInOrder } from "./in-order.ts";
import { NAMESPACE_OWNERS, POOL, readLayout } from "./load.ts";
import { beginMoves, beginRelease, confirmMove, confirmRelease, judge } from "./move.ts";
import { FINALIZERS, isMarked, NET_NAMESPACE } from "./objects.ts";
import { publications } from "./publish.ts";
import { REASON } from "./reasons.ts";
import { obtain, type Request, requestOf } from "./request.ts";
import { roundsOf } from "./rounds.ts";
import { commitPlacement, heldIn, type Reconcile } from "./state.ts";

export async function reconcileNamespace(ref: Ref, context: EgressContext): Promise<Result> {
  const first = await read(ref, context);
  if ("outcome" in first) return first;
  const held = heldIn(first).map(({ range }) => range);
  if (isInOrder(first)) {
    const others = isTerminating(first.namespace) ? othersFinalizers(first.namespace, [FINALIZERS.namespace]) : [];
    if (others.length === 0) return unchanged(`it has ${held.join(", ")}`);
    const { reason, message } = releasePending(`its finalizer ${others.join(", ")} goes`);
    return waiting(first.namespace, reason, message);
  }
  // EC2's reads may be late, so the layout is read again, and we act only on what the second read shows too.
  const begun = await roundsOf(context.cloud).join(context, needsFailover(first), (layout) =>
    alarmIfDenied(first, async () => begin({ ...first, layout: await layout })),
  );
  return finish(begun);
}

/** Whether an address that has carried traffic is out of place, and some host can take it. */
function needsFailover(reconcile: Reconcile): boolean {
  return heldIn(reconcile).some((allocation) => {
    const verdict = judge(reconcile, allocation, new Set());
    return placementOf(allocation).wasLive && typeof verdict === "object" && "host" in verdict && !verdict.isThere;
  });
}

async function read(ref: Ref, context: EgressContext): Promise<Reconcile | Result> {
  const { owner, subject } = await loadAndRepair(NAMESPACE_OWNERS, ref, context);
  const { object: namespace, net, state = "ovn" } = subject;
  if (subject.isDormant || subject.isForeign) {
    // Our finalizer would block the deletion of the CRD, with which a migration ends.
    if (net && subject.isDormant) await ensureMetadata(context.kube, NET_NAMESPACE, net, { remove: [FINALIZERS.net] });
    return standBy(context, { owner, subject }, state);
  }
  await takeOver(context, owner, () => POOL);
  const holdsNothing = !namespace || heldBy(owner, namespace).length === 0;
  const isWanted = namespace && isOptedIn(namespace) && !isTerminating(namespace);
  const hasOurMarks = isMarked(net) || namespace?.metadata.finalizers.includes(FINALIZERS.namespace);
  if (!namespace || (holdsNothing && !isWanted && !hasOurMarks)) {
    await setAlarms(context, owner, namespace, []);
    // Its Namespace is gone, so nothing else would ever remove our finalizer from this NetNamespace.
    if (net && isTerminating(net)) await ensureMetadata(context.kube, NET_NAMESPACE, net, { remove: [FINALIZERS.net] });
    return namespace ? ignored("NotOurs", "it has not opted in") : GONE;
  }
  if (!net && holdsNothing && isWanted)
    return tell(
      context,
      namespace,
      waiting(namespace, REASON.NoNetNamespace, "the SDN has not made its NetNamespace yet"),
    );
  const reading = { context, owner, namespace };
  const [layout, space] = await alarmIfDenied(reading, () =>
    Promise.all([readLayout(context.kube, context), context.ledger.space(context.cluster.space)]),
  );
  return { ...reading, net, layout, space, alarms: [] };
}

interface Begun {
  reconcile: Reconcile;
  request: Request;
  kept: string[];
  moving: Allocation[];
  releasing: Allocation[];
  isNew: boolean;
}

async function begin(reconcile: Reconcile): Promise<Begun> {
  const request = requestOf(reconcile);
  if (isOptedIn(reconcile.namespace) && request.mode !== "none") {
    reconcile.namespace = await ensureMetadata(reconcile.context.kube, NAMESPACE, reconcile.namespace, {
      add: FINALIZERS.namespace,
    });
    for (const allocation of heldIn(reconcile)) {
      if (!placementOf(allocation).wasAskedFor)
        await commitPlacement(reconcile, allocation, { ...placementOf(allocation), wasAskedFor: true });
    }
  }
  const kept = await obtain(reconcile, request);
  const isNew = heldIn(reconcile).some((allocation) => !placementOf(allocation).wasLive);
  // Releases come first: they make room, and a host takes only one address of a namespace.
  const releasing: Allocation[] = [];
  for (const allocation of heldIn(reconcile))
    if (!kept.includes(allocation.range)) releasing.push(await beginRelease(reconcile, allocation));
  return { reconcile, request, kept, releasing, isNew, moving: await beginMoves(reconcile, kept) };
}

/** Waits for EC2 outside the round, so that the next round need not wait for it. */
async function finish(begun: Begun): Promise<Result> {
  const { reconcile, request, kept, moving, releasing } = begun;
  const { context, owner, namespace } = reconcile;
  const unconfirmed: string[] = [];
  for (const allocation of moving) if (!(await confirmMove(reconcile, allocation))) unconfirmed.push(allocation.range);
  for (const allocation of releasing)
    if (!(await confirmRelease(reconcile, allocation))) unconfirmed.push(allocation.range);
  // The objects were read after the owner's document. If another reconcile has added an address in between, the patches
  // below would take it off again, so this throws in that case.
  await owner.confirm();
  for (const { resource, object, patch } of publications(reconcile, request, kept))
    await context.kube.patch(resource, object, patch);
  await setAlarms(context, owner, namespace, reconcile.alarms);
  if (unconfirmed.length > 0) {
    const message = `EC2 does not show the change to ${unconfirmed.join(", ")} yet`;
    return tell(context, namespace, { outcome: "waiting", reason: REASON.Unconfirmed, message });
  }
  if (request.mode === "none") return letGo(reconcile);

  await releaseTogether(owner, releasing, "taken off its Namespace's list", { coolDownMs: () => COOL_DOWN_MS });
  if (moving.length + releasing.length > 0) return tell(context, namespace, summaryOf(begun));
  const [alarm] = reconcile.alarms;
  return alarm
    ? { ...waiting(namespace, alarm.reason, alarm.message), since: owner.alarms[0]?.since }
    : unchanged("its objects are in step");
}

function summaryOf({ reconcile, moving, releasing, isNew }: Begun): Result {
  const message = [
    ...moving.map((allocation) => `${allocation.range} is on ${placementOf(allocation).host}`),
    ...releasing.map(({ range }) => `released ${range}`),
  ].join("; ");
  const address = [...moving, ...releasing].map(({ range }) => range).join(",");
  const about = { space: reconcile.context.cluster.space, address };
  if (moving.length === 0) return released(message, about);
  return isNew ? bound(message, about) : { outcome: "moved", reason: "Moved", message, ...about };
}

async function letGo({ context, owner, namespace }: Reconcile): Promise<Result> {
  const isDeleted = isTerminating(namespace);
  // This write fails if the Namespace has opted in again, which would otherwise ask for addresses that are cooling down.
  const annotations = { [ADDRESSES]: null, [IN_EFFECT]: null, ...(isDeleted && { [OPT_IN]: null }) };
  const cleared = await ensureMetadata(context.kube, NAMESPACE, namespace, { annotations });
  const reason = isDeleted ? "its Namespace was deleted" : "its Namespace opted out";
  const result = await releaseAll(context, owner, namespace, reason, { coolDownMs: () => COOL_DOWN_MS });
  await ensureMetadata(context.kube, NAMESPACE, cleared, { remove: [FINALIZERS.namespace] });
  return result;
}
