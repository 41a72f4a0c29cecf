/** What an IPPrefix and an IPAllocation have in common: everything but the choice of what they hold. */

import { allocating, Blocked, heldBy, type Issuer, type Progress, type Target } from "../../shared/allocation/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import type { OwnerController, Result, Waiter } from "../../shared/controller/index.ts";
import { bound, defineReasons, failed, refKey, unchanged, waiting } from "../../shared/controller/index.ts";
import { isTerminating, type KubeObject, metadataPatch, type Resource } from "../../shared/kube/index.ts";
import type { Allocation, OwnerKey, Refusal } from "../../shared/ledger/index.ts";
import type { PrefixContext } from "./objects.ts";
import {
  FINALIZER,
  fieldsOf,
  GRANTED,
  hasSpecKind,
  INSTANCE,
  IP_ALLOCATION,
  IP_PREFIX,
  instanceRefOf,
  NOTHING,
  readyOf,
  spaceOf,
} from "./objects.ts";
import { load, type PrefixSubject, withoutObjects } from "./observed.ts";
import { setStatus } from "./status.ts";

const REASON = defineReasons({
  InstanceNotReady: "Create the NetworkInstance that it names, in its own namespace, or correct that name.",
  Unsupported: "Use the version of Nephio's CRDs whose IPAllocation has no spec.kind.",
});

export const UNSUPPORTED = failed(
  REASON.Unsupported,
  "spec.kind is set: this later shape of ipam.nephio.org/v1alpha1, with results in status, is not supported",
);

/** An object with a readable spec, in a NetworkInstance that is ready. */
export interface PrefixRequest<Spec> {
  context: PrefixContext;
  issuer: Issuer;
  owner: OwnerKey;
  object: KubeObject;
  spec: Spec;
  space: string;
  pool: string;
}

/** What an object is to show. */
export interface Answer {
  /** Whatever else the object holds is given up. */
  allocations: Allocation[];
  address: string;
  annotation: string;
  labels?: Record<string, string>;
  spec?: Record<string, unknown>;
  /** It keeps what it has, although its request is no longer met. */
  problem?: Refusal;
}

export interface Kind<Spec extends { instance: string }> {
  resource: Resource;
  read(object: KubeObject): Spec | InputError;
  /** See Waiter. */
  asks(spec: Spec): Pick<Waiter, "isExact" | "wants">;
  /** Throws a Refusal. */
  answer(request: PrefixRequest<Spec>): Promise<Answer>;
}

type Got = Answer & { space: string; replaced: Allocation[] };

export function problemWith(instance: KubeObject | undefined): string | undefined {
  return !instance ? "network-instance not found" : isTerminating(instance) ? "network-instance not ready" : undefined;
}

export function controllerFor<Spec extends { instance: string }>(kind: Kind<Spec>): OwnerController<PrefixContext> {
  const { resource } = kind;
  return allocating<PrefixSubject, Got, PrefixContext>({
    resource,
    finalizers: [FINALIZER],
    annotations: [GRANTED],
    hasMany: true,
    declaresOnly: resource === IP_PREFIX,
    load: (ref, read, context, owner) => load(resource, ref, read, context, owner),
    addresses: ({ addresses }) => addresses,
    remnants: resource === IP_ALLOCATION ? withoutObjects : undefined,
    progress: (object) => progress(kind, object),
    prepare: async ({ object }) => (hasSpecKind(object) ? UNSUPPORTED : undefined),
    // The annotation tells a later reconcile that the status is ours, and so is no sign of an address from the
    // original.
    protect: ({ owner, object }) => ({
      add: FINALIZER,
      annotations: heldBy(owner, object).length > 0 || isTerminating(object) ? undefined : { [GRANTED]: NOTHING },
    }),
    obtain: (target, issuer, context) => obtain(kind, target, issuer, context),
    apply,
    replaced: ({ replaced }) => replaced,
    report,
    waitingSince({ object }) {
      const ready = readyOf(object);
      return ready?.status === "False" ? ready.lastTransitionTime : undefined;
    },
  });
}

async function obtain<Spec extends { instance: string }>(
  kind: Kind<Spec>,
  { object, owner }: Target<PrefixSubject>,
  issuer: Issuer,
  context: PrefixContext,
): Promise<Got> {
  const spec = kind.read(object);
  if (spec instanceof InputError) throw spec;
  const instance = instanceRefOf(object);
  const problem = problemWith(instance && (await context.kube.get(INSTANCE, instance)));
  if (problem || !instance) throw new Blocked(REASON.InstanceNotReady, problem ?? "");

  const [space, before] = [spaceOf(context, instance.namespace, spec.instance), issuer.held];
  const answer = await kind.answer({ context, issuer, owner: owner.key, object, spec, space, pool: refKey(instance) });
  // Another reconcile may have read the object before an edit, and be about to release what this one is going to show.
  if (before.length > 0 && answer.annotation !== object.metadata.annotations[GRANTED])
    await owner.change(space, (draft) => draft.fence());
  const replaced = issuer.held.filter(({ tenure }) => !answer.allocations.some((kept) => kept.tenure === tenure));
  return { ...answer, space, replaced };
}

async function apply({ object, patch }: Target<PrefixSubject>, got: Got): Promise<Result> {
  const { annotation, labels, spec, problem, space, address } = got;
  const metadata = metadataPatch(object, { annotations: { [GRANTED]: annotation }, labels });
  const isWritten = !spec && Object.keys(metadata).length === 0;
  if (!isWritten) await patch({ metadata, spec });
  if (problem) return waiting(object, problem.reason, problem.message);
  return (isWritten ? unchanged : bound)(`it has ${address}`, { space, address });
}

async function report(
  { object }: Target<PrefixSubject>,
  { outcome, reason, message }: Result,
  context: PrefixContext,
): Promise<boolean> {
  if (reason === "ReleasePending") return false;
  const [isPrefix, { spec, status }] = [object.kind === IP_PREFIX.kind, fieldsOf(object)];
  const failure =
    outcome === "waiting" || outcome === "failed"
      ? { message, isUnreadable: isPrefix && reason === "InvalidObject" }
      : undefined;
  // The CRD refuses an IPPrefix's status without a prefix.
  const fields = isPrefix ? { prefix: failure ? (status.prefix ?? "") : spec.prefix } : {};
  return setStatus(context, isPrefix ? IP_PREFIX : IP_ALLOCATION, object, failure, fields);
}

function progress<Spec extends { instance: string }>(kind: Kind<Spec>, object: KubeObject): Progress {
  const [ready, instance, spec] = [readyOf(object), instanceRefOf(object), kind.read(object)];
  const granted = object.metadata.annotations[GRANTED];
  const isWaiting = ready?.status === "False" && instance && !hasSpecKind(object) && !(spec instanceof InputError);
  return {
    // What it was given, and its status, are among the fields because the NetworkInstance's status shows them.
    fields: [object.spec, object.metadata.labels, granted !== NOTHING && (granted ?? false), ready?.status],
    // It is never `done`: the conditions have no `observedGeneration`, so an edited object looks as Ready as before.
    state: !ready || isWaiting ? "unsettled" : "settled",
    whileTerminating: hasSpecKind(object) ? "settled" : undefined,
    queue: instance,
    waiter: isWaiting ? { ...kind.asks(spec), shown: ready.message } : undefined,
    wakeSoon: instance && [instance],
  };
}
