/**
 * The life of an allocation, for every kind whose objects each ask for addresses. A kind supplies an Allocator, and
 * `allocating` makes a controller of it, with import, repair, the audit and a queue of waiters.
 *
 * Guarantees: the writes are in an order that is safe wherever a reconcile is cut short, and the next one finishes
 * them.
 *
 *   To allocate: finalizer, ledger, address, status. Nothing shows an address before the ledger has it.
 *   To release:  others' finalizers, clean-up, ledger, our finalizer. An address is freed only once nothing uses it.
 *
 * Assumes: each hook can be repeated, and writes to the cluster only on the version of an object that it has read.
 */

import { attempt, InputError, ifValid } from "../base/errors.ts";
import type {
  Context,
  Controller,
  OwnerController,
  OwnerKind,
  Reason,
  Result,
  Subject,
  Summary,
  Waiter,
} from "../controller/index.ts";
import { failed, GONE, ignored, refTo, tell, waiting } from "../controller/index.ts";
import type { Kube, KubeObject, Patch, Resource, WantedMetadata } from "../kube/index.ts";
import { ensureMetadata, isReleasable, isTerminating, othersFinalizers } from "../kube/index.ts";
import { type Allocation, Refusal } from "../ledger/index.ts";
import { reportContest } from "./contested.ts";
import { Issuer } from "./issuer.ts";
import { heldBy, type Loaded, loadAndRepair } from "./owners.ts";
import { type ReleaseOptions, releaseAll, releaseTogether } from "./release.ts";

export interface Allocator<S extends Subject, Got, C extends Context>
  extends OwnerKind<S, C>,
    Pick<Controller, "resource" | "annotations" | "verbs"> {
  /** An object gets the first, unless `protect` names another. */
  finalizers: readonly string[];
  /** How the history names the object. The default is its kind. */
  noun?: string;
  /** For the forwarder. Undefined when the object is none of this function's business. */
  progress(object: KubeObject): Progress | undefined;

  /** For an object that does not exist. */
  whenGone?(loaded: Loaded<S>, context: C): Promise<Result>;
  /** Comes before both allocation and release. A result ends the reconcile, as for a paused object. */
  prepare?(target: Target<S>, context: C): Promise<Result | undefined>;
  /** The finalizer for this object, with any annotations that must be written together with it. */
  protect?(target: Target<S>): WantedMetadata & { add: string };
  /** Gets the object's addresses from the ledger. Throws Blocked, a Refusal or an InputError when it cannot. */
  obtain(target: Target<S>, issuer: Issuer, context: C): Promise<Got>;
  /** Writes the addresses into the cluster, unless they are there. */
  apply(target: Target<S>, got: Got, context: C): Promise<Result>;
  /** Allocations that the object gives up for the new ones. They are released once it shows the new ones. */
  replaced?(got: Got): readonly Allocation[];
  /** Shows a result in the object's status, and returns whether that was news. */
  report?(target: Target<S>, result: Result, context: C): Promise<boolean>;
  /** An annotation that repeats the object's address. No consumer waits for it, so it is written after the status. */
  addressAnnotation?: string;
  /** When the object began to wait, if that may be later than its creation. */
  waitingSince?(target: Target<S>): string | undefined;
  /** For an object that stays but no longer asks for addresses: what it did, such as "opted out". They are released. */
  withdrawal?(target: Target<S>): string | undefined;
  /** Removes what else shows the address, before it is freed. Throws `releasePending` while that cannot be done. */
  cleanUp?(target: Target<S>, context: C): Promise<void>;
  /** How long the address rests after its release. */
  coolDownMs?(target: Target<S>, allocation: Allocation): number | undefined;
}

/** An object that exists, with all that `load` has read. Write to it only through these two, which keep it current. */
export type Target<S extends Subject> = S &
  Omit<Loaded<S>, "subject"> & {
    object: KubeObject;
    /** Writes only if something differs. */
    setMetadata(wanted: WantedMetadata): Promise<void>;
    patch(patch: Patch): Promise<void>;
  };

/** The part of a Summary that is particular to a kind. */
export interface Progress extends Pick<Summary, "fields" | "state" | "queue" | "wakeSoon"> {
  /** Set once it has been refused for a cause that its pool can end. */
  waiter?: Omit<Waiter, "queue">;
  /** Overrides the state of a terminating object, which is otherwise unsettled exactly when it can be released. */
  whileTerminating?: "unsettled" | "settled";
}

/** The object must wait. */
export class Blocked extends Error {
  constructor(
    readonly reason: Reason,
    message: string,
  ) {
    super(message);
  }
}

export function releasePending(until: string): Blocked {
  return new Blocked("ReleasePending", `it is being deleted, and keeps any address until ${until}`);
}

export function allocating<S extends Subject, Got, C extends Context>(
  allocator: Allocator<S, Got, C>,
): OwnerController<C> {
  const { resource, finalizers, annotations, verbs } = allocator;
  // With nothing to clean up, the object itself shows its address until it is gone, even after the release. To record
  // that address again would contest it with its next owner.
  const isReleased = ({ object }: S): boolean =>
    !allocator.cleanUp && object !== undefined && isReleasable(object, finalizers);
  const owners: OwnerKind<S, C> = {
    ...allocator,
    addresses: (subject, context) =>
      isReleased(subject) ? [] : (ifValid(() => allocator.addresses(subject, context)) ?? []),
  };
  return {
    ...{ resource, finalizers, annotations, owners },
    verbs: { object: ["patch"], ...(allocator.report && { status: ["patch"] }), ...verbs },
    summarize: (object) =>
      summarize(
        object,
        attempt(() => allocator.progress(object)),
        finalizers,
      ),
    reconcile: async (ref, context) => reconcile(allocator, await loadAndRepair(owners, ref, context), context),
  };
}

async function reconcile<S extends Subject, Got, C extends Context>(
  allocator: Allocator<S, Got, C>,
  loaded: Loaded<S>,
  context: C,
): Promise<Result> {
  const { object } = loaded.subject;
  if (!object) return (await allocator.whenGone?.(loaded, context)) ?? GONE;
  const target = targetOf(allocator.resource, loaded, object, context);
  const issuer = new Issuer(context, loaded.owner, object, allocator.usedBy?.(object));
  let result: Result;
  try {
    result =
      (await allocator.prepare?.(target, context)) ??
      (await (isTerminating(object) || allocator.withdrawal?.(target)
        ? release(allocator, target, context)
        : allocate(allocator, target, issuer, context)));
  } catch (error) {
    if (error instanceof InputError) result = failed("InvalidObject", error.message);
    else if (error instanceof Blocked || error instanceof Refusal)
      result = { ...waiting(object, error.reason, error.message), space: issuer.space };
    else throw error;
  }
  if (result.outcome === "ignored" || result.outcome === "released") return result;

  const isNews = await allocator.report?.(target, result, context);
  if (result.outcome === "unchanged") return finish(allocator, object, result, isNews, context);
  if (result.outcome === "waiting" && allocator.waitingSince && !isTerminating(object))
    result.since = allocator.waitingSince(target);
  // Every deletion waits for its consumer for a while, which is not worth a warning on the object.
  const isWorthEvent = result.outcome === "bound" || (isNews !== false && result.reason !== "ReleasePending");
  return isWorthEvent ? tell(context, object, result) : result;
}

/**
 * The Event and the annotation of an object that shows its address. Without the annotation it counts as unfinished, so
 * that comes last: after a crash, a reminder or the sweep writes both.
 */
async function finish(
  { resource, addressAnnotation }: Pick<Allocator<Subject, unknown, Context>, "resource" | "addressAnnotation">,
  object: KubeObject,
  result: Result,
  isNews: boolean | undefined,
  context: Context,
): Promise<Result> {
  const [{ address }, news] = [result, { ...result, outcome: "bound", reason: "Bound" } as const];
  if (!addressAnnotation || !address || object.metadata.annotations[addressAnnotation] === address)
    return isNews ? tell(context, object, news) : result;
  const write = async (kube: Kube): Promise<void> => {
    await tell(context, object, news);
    // The consumer may be writing to the object by now. An object keeps its address, so its UID is condition enough.
    const patch = { metadata: { annotations: { [addressAnnotation]: address } } };
    await kube.patch(resource, object, patch, { guard: "uid" });
  };
  await (isNews ? context.later(object, write) : write(context.kube));
  return isNews ? news : result;
}

async function allocate<S extends Subject, Got, C extends Context>(
  allocator: Allocator<S, Got, C>,
  target: Target<S>,
  issuer: Issuer,
  context: C,
): Promise<Result> {
  await target.setMetadata(allocator.protect?.(target) ?? { add: allocator.finalizers[0] });
  for (const allocation of issuer.held) await reportContest(context, target.object, target.owner, allocation);
  const got = await allocator.obtain(target, issuer, context);
  const result = await allocator.apply(target, got, context);
  await releaseTogether(
    target.owner,
    allocator.replaced?.(got) ?? [],
    `its ${allocator.resource.kind} was edited`,
    restOf(allocator, target),
  );
  return result;
}

async function release<S extends Subject, Got, C extends Context>(
  allocator: Allocator<S, Got, C>,
  target: Target<S>,
  context: C,
): Promise<Result> {
  const { object, owner } = target;
  const ours = allocator.protect ? [allocator.protect(target).add] : allocator.finalizers;
  const isDeleted = isTerminating(object);
  const isProtected = object.metadata.finalizers.some((finalizer) => ours.includes(finalizer));
  if (!isProtected && heldBy(owner, object).length === 0)
    return isDeleted
      ? ignored("NotFound", "it is being deleted, and has no address")
      : ignored("NotOurs", "it asks for no address");
  const others = isDeleted ? othersFinalizers(object, ours) : [];
  if (others.length > 0) throw releasePending(`its finalizer ${others.join(", ")} goes`);
  await allocator.cleanUp?.(target, context);
  const reason = `its ${allocator.noun ?? object.kind} ${isDeleted ? "was deleted" : allocator.withdrawal?.(target)}`;
  const result = await releaseAll(context, owner, object, reason, {
    ...restOf(allocator, target),
    usedBy: allocator.usedBy?.(object),
  });
  await target.setMetadata({ remove: ours });
  return result;
}

function restOf<S extends Subject, Got, C extends Context>(
  allocator: Allocator<S, Got, C>,
  target: Target<S>,
): ReleaseOptions {
  return { coolDownMs: (allocation) => allocator.coolDownMs?.(target, allocation), mayReturn: allocator.keepsAddress };
}

function targetOf<S extends Subject>(
  resource: Resource,
  { subject, ...rest }: Loaded<S>,
  object: KubeObject,
  { kube }: Context,
): Target<S> {
  const keep = ({ metadata }: KubeObject): void => {
    target.object = { ...target.object, metadata };
  };
  const target: Target<S> = {
    ...subject,
    ...rest,
    object,
    setMetadata: (wanted) => ensureMetadata(kube, resource, target.object, wanted).then(keep),
    patch: (patch) => kube.patch(resource, target.object, patch).then(keep),
  };
  return target;
}

function summarize(
  object: KubeObject,
  progress: Progress | InputError | undefined,
  ours: readonly string[],
): Summary | undefined {
  if (!progress) return undefined;
  // An object that cannot be parsed must not end the watch. Its reconcile reports it.
  if (progress instanceof InputError) return summarize(object, { fields: progress.message, state: "settled" }, ours);
  const { fields, state, queue, waiter, wakeSoon, whileTerminating } = progress;
  const { finalizers } = object.metadata;
  // When the object goes, its pool's waiters are woken, because its address may be the one that they are waiting for.
  const common = { wake: [refTo(object)], wakeSoon, wakeWhenGone: queue && !wakeSoon ? [queue] : undefined };
  if (!isTerminating(object))
    return { ...common, fields, state, queue, waiter: queue && waiter && { ...waiter, queue } };
  const canBeReleased = isReleasable(object, ours) && finalizers.some((finalizer) => ours.includes(finalizer));
  return {
    ...common,
    fields: [fields, finalizers],
    state: whileTerminating ?? (canBeReleased ? "unsettled" : "settled"),
  };
}
