import { timestamp } from "../../shared/base/clock.ts";
import { ifValid } from "../../shared/base/errors.ts";
import { quote } from "../../shared/base/text.ts";
import { ensureMetadata, isTerminating, othersFinalizers } from "../../shared/kube/index.ts";
import {
  type Decision,
  failed,
  GONE,
  ignored,
  isObjectName,
  type Ref,
  releaseAll,
  tell,
  waiting,
} from "../../shared/runtime/index.ts";
import { deleteAddress } from "./address.ts";
import { bind } from "./bind.ts";
import { type ClaimContext, passesFilter, servedKinds } from "./config.ts";
import {
  ADDRESS,
  asClaim,
  CLAIM,
  CLUSTER,
  type Claim,
  clusterNameOf,
  isBound,
  isMovedAway,
  isPaused,
  TENURE_ANNOTATION,
} from "./objects.ts";
import type { PoolKind } from "./pool-kinds.ts";
import { coolDownOf } from "./pools.ts";
import { setReady } from "./status.ts";
import { type LiveClaim, type Survey, survey } from "./survey.ts";
import { slipInPoolRef } from "./typos.ts";

export async function reconcileClaim(ref: Ref, context: ClaimContext): Promise<Decision> {
  const state = await survey(ref, context);
  const { kind, claim, stale } = state;
  if (!kind) return notOurs(asClaim(state.foreign), context);
  const live = claim && { ...state, kind, claim };

  const hold = live && (await reasonToHoldStill(live, context));
  if (hold) return hold;
  if (stale) await deleteAddress(kind, stale, context);
  if (!live) return tidyOrphan(state, kind, context);
  if (isMovedAway(live.claim)) return letGo(live, context);
  return isTerminating(live.claim) ? release(live, context) : bind(live, context);
}

async function notOurs(claim: Claim | undefined, context: ClaimContext): Promise<Decision> {
  if (!claim) return GONE;
  const slip = slipInPoolRef(claim);
  if (slip) return tell(context, claim, failed("UnknownPoolKind", slip));
  const { apiGroup = "", kind } = claim.spec.poolRef;
  const served = servedKinds(context.config).map(({ resource }) => `${resource.kind}.${resource.group}`);
  return ignored("NotOurs", `spec.poolRef: ${quote(`${kind}.${apiGroup}`)} is not among ${served.join(", ")}`);
}

/** Pause stops every write to the cluster, release included: `clusterctl move` relies on that. */
async function reasonToHoldStill({ claim, pool }: LiveClaim, context: ClaimContext): Promise<Decision | undefined> {
  if (!passesFilter(context.config, claim)) return ignored("Filtered", "it lacks the configured watch-filter label");
  if (isPaused(claim)) return ignored("Paused", "it is paused");
  if (pool && isPaused(pool)) return ignored("Paused", "its pool is paused");
  const name = clusterNameOf(claim);
  // OpenShift has claims without a Cluster API, so there is nothing that could be paused.
  if (!name || !(await context.kube.serves(CLUSTER))) return undefined;
  const cluster = isObjectName(name)
    ? await context.kube.get(CLUSTER, { namespace: claim.metadata.namespace, name })
    : undefined;
  if (cluster) return isPaused(cluster) ? ignored("Paused", `Cluster ${name} is paused`) : undefined;
  return isTerminating(claim)
    ? undefined
    : tell(context, claim, waiting(claim, "ClusterNotFound", `Cluster ${name} does not exist`));
}

/** IPAddress, ledger, finalizer: the address is free only once nothing in the cluster shows it. */
async function release({ kind, claim, pool, address, owner }: LiveClaim, context: ClaimContext): Promise<Decision> {
  const consumers = othersFinalizers(claim, [kind.finalizers.claim]);
  const graceSeconds = (pool && address && !isTerminating(pool) && ifValid(() => kind.offer(pool).graceSeconds)) || 0;
  const graceEnds = Date.parse(claim.metadata.deletionTimestamp ?? "") + graceSeconds * 1000;
  if (consumers.length > 0 || (graceSeconds > 0 && context.clock.now() < graceEnds)) {
    const until = consumers.length > 0 ? `its finalizer ${consumers.join(", ")} goes` : timestamp(graceEnds);
    return releasePending(claim, until, context);
  }
  const hasAnything = address || claim.metadata.finalizers.includes(kind.finalizers.claim) || owner.holdings.length > 0;
  if (!hasAnything) return GONE;
  if (address) await deleteAddress(kind, address, context);
  const keepers = address ? othersFinalizers(address, [kind.finalizers.address]) : [];
  if (keepers.length > 0) return releasePending(claim, `its IPAddress's finalizer ${keepers.join(", ")} goes`, context);
  const decision = await releaseAll(
    context,
    owner,
    claim,
    "its claim was deleted",
    (pool && ifValid(() => coolDownOf(pool))) ?? 0,
  );
  await ensureMetadata(context.kube, CLAIM, claim, { remove: [kind.finalizers.claim] });
  return decision;
}

async function releasePending(claim: Claim, until: string, context: ClaimContext): Promise<Decision> {
  const decision = waiting(claim, "ReleasePending", `it is being deleted, and keeps any address until ${until}`);
  await setReady(context, claim, isBound(claim), decision.reason, decision.message);
  return decision;
}

/** The survey has quarantined the address, or handed it over. */
async function letGo({ kind, claim }: LiveClaim, { kube }: ClaimContext): Promise<Decision> {
  await ensureMetadata(kube, CLAIM, claim, { remove: [kind.finalizers.claim] });
  return ignored("MovedAway", "it was deleted by clusterctl move, so its address is not freed");
}

/** An IPAddress without a claim stays until someone deletes it, or an operator ends the tenure that it is marked with. */
async function tidyOrphan({ address, owner }: Survey, kind: PoolKind, context: ClaimContext): Promise<Decision> {
  if (!address) return GONE;
  const holding = owner.holdings.at(-1);
  const wanted = isTerminating(address)
    ? { remove: [kind.finalizers.address] }
    : { annotations: { [TENURE_ANNOTATION]: holding?.tenure ?? null } };
  await ensureMetadata(context.kube, ADDRESS, address, wanted);
  const message = `${address.spec.address} has no claim, and is kept from reuse`;
  if (holding?.state === "quarantined")
    await context.event(address, { type: "Warning", reason: "Quarantined", message });
  return ignored("NoClaim", message);
}
