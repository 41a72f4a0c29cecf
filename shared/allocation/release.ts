import type { Context, Result } from "../controller/index.ts";
import { released } from "../controller/results.ts";
import type { KubeObject } from "../kube/index.ts";
import { type Allocation, gatesOf, type Owner } from "../ledger/index.ts";

export interface ReleaseOptions {
  coolDownMs?(allocation: Allocation): number | undefined;
  /** The owner gets the address again if it asks during the cool-down. */
  mayReturn?: boolean;
  /** What the object says now. It may have got its machine only after its address. */
  usedBy?: Allocation["usedBy"];
}

/**
 * Frees all that an object holds. The caller has seen that it withdrew its request, and has undone its outside effects.
 * With nothing to free it still commits: a stalled reconcile that read this owner earlier then cannot allocate.
 */
export async function releaseAll(
  context: Context,
  owner: Owner,
  object: KubeObject,
  reason: string,
  options?: ReleaseOptions,
): Promise<Result> {
  const own = owner.allocations.filter(({ uid }) => uid === object.metadata.uid);
  // A process that still uses a cluster's name from before a rename finds no allocation, and would remove the finalizer
  // without releasing anything. The ledger refuses a commit under the old name, so this empty commit stops that process
  // first.
  const [gate = context.cluster.space] = gatesOf(context.cluster, context.functionName);
  if (own.length === 0) await owner.change(gate, (draft) => draft.fence());
  await releaseTogether(owner, own, reason, options);
  const address = own.map(({ range }) => range).join(",");
  const message = address ? `released ${address}: ${reason}` : `nothing to release: ${reason}`;
  return released(message, { space: own[0]?.space, address: address || undefined });
}

/**
 * Uses one commit for each space, so that nobody sees half of what an owner held, such as a gateway without its prefix.
 */
export function releaseTogether(
  owner: Owner,
  allocations: readonly Allocation[],
  reason: string,
  { coolDownMs, mayReturn, usedBy }: ReleaseOptions = {},
): Promise<void> {
  return owner.changeEach(allocations, (draft, allocation) => {
    const described = usedBy ? { ...allocation, usedBy: { ...allocation.usedBy, ...usedBy } } : allocation;
    draft.release(described, reason, coolDownMs?.(allocation), mayReturn && allocation.state === "held");
  });
}
