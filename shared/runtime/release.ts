import { ensureMetadata, type KubeObject, othersFinalizers, type Resource } from "../kube/index.ts";
import { gatesOf, type Holding, type Owner } from "../ledger/index.ts";
import { GONE, released, unchanged } from "./decisions.ts";
import type { Context, Decision } from "./function.ts";
import { heldBy } from "./repair.ts";

/** The end of a terminating object with no outside effects to undo: other finalizers, then the ledger, then ours. */
export async function finalize(
  context: Context,
  owner: Owner,
  resource: Resource,
  object: KubeObject,
  finalizer: string,
): Promise<Decision> {
  const others = othersFinalizers(object, [finalizer]);
  if (others.length > 0)
    return unchanged(`it is being deleted, and keeps any address until its finalizer ${others.join(", ")} goes`);
  if (!object.metadata.finalizers.includes(finalizer) && heldBy(owner, object).length === 0) return GONE;
  const decision = await releaseAll(context, owner, object, `its ${resource.kind} was deleted`);
  await ensureMetadata(context.kube, resource, object, { remove: [finalizer] });
  return decision;
}

/**
 * Frees all that an object holds. The caller has seen that it withdrew its request, and has undone its outside
 * effects. With nothing to free it still commits, so that an allocation which read this owner earlier cannot land.
 */
export async function releaseAll(
  context: Context,
  owner: Owner,
  object: KubeObject,
  reason: string,
  coolDownMs = 0,
): Promise<Decision> {
  const own = owner.holdings.filter(({ uid }) => uid === object.metadata.uid);
  // In a space that lists this function: under a cluster's former name, an owner only seems to hold nothing.
  const [gate = context.cluster.space] = gatesOf(context.cluster, context.functionName);
  if (own.length === 0) await owner.change(gate, (draft) => draft.fence());
  await releaseTogether(owner, own, reason, coolDownMs);
  const address = own.map(({ range }) => range).join(",");
  const message = address ? `released ${address}: ${reason}` : `nothing to release: ${reason}`;
  return released(message, { space: own[0]?.space, address: address || undefined });
}

/** One commit a space, so that nobody decides anything on half of what an owner held, such as a gateway without its prefix. */
export async function releaseTogether(
  owner: Owner,
  holdings: readonly Holding[],
  reason: string,
  coolDownMs = 0,
): Promise<void> {
  for (const space of new Set(holdings.map((holding) => holding.space))) {
    await owner.change(space, (draft) => {
      for (const holding of holdings) if (holding.space === space) draft.release(holding, reason, coolDownMs);
    });
  }
}
