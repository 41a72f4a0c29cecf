/** The reading half of a claim's reconcile. It ends with the ledger in line with the cluster, and writes nothing else. */
import { formatRange } from "../../shared/ip/index.ts";
import { isTerminating, type KubeObject } from "../../shared/kube/index.ts";
import type { Holding, Owner } from "../../shared/ledger/index.ts";
import { heldBy, isObjectName, type Presence, type Ref, repairOwner } from "../../shared/runtime/index.ts";
import { carriedBy } from "./carried.ts";
import { type ClaimContext, kindOf, servedKinds } from "./config.ts";
import {
  ADDRESS,
  asAddress,
  asClaim,
  CLAIM,
  type Claim,
  claimRefOf,
  type IpAddress,
  isBound,
  isMovedAway,
  samePool,
  TENURE_ANNOTATION,
} from "./objects.ts";
import type { PoolKind } from "./pool-kinds.ts";
import { namesItsSpace, poolRefOf, RECORDED_ANNOTATION, rangeOf, spaceOf } from "./pools.ts";

export interface Survey {
  owner: Owner;
  /** Undefined when neither object exists with a pool of ours. */
  kind: PoolKind | undefined;
  claim: Claim | undefined;
  pool: KubeObject | undefined;
  /** The claim's IPAddress or, with no claim, the one that it left. */
  address: IpAddress | undefined;
  /** An IPAddress whose tenure has ended, which a frozen or crashed pass left. Its address may be another's by now. */
  stale: IpAddress | undefined;
  /** An IPAddress that has the name that the claim needs, but another pool or claim, or an unreadable address. */
  obstacle: KubeObject | undefined;
  adopted: boolean;
  /** The claim, when it names no pool of ours. */
  foreign: KubeObject | undefined;
}

export type LiveClaim = Survey & { kind: PoolKind; claim: Claim };

export async function survey(ref: Ref, context: ClaimContext): Promise<Survey> {
  const owner = await context.owner(ref);
  const found = await readObjects(ref, context);
  const stale = found.address && (await isStale(found, found.address, owner, context)) ? found.address : undefined;
  const objects = { ...found, address: stale ? undefined : found.address };
  const presence = presenceOf(objects, owner, context);
  const repairs = presence ? await repairOwner(context, owner, presence) : [];
  return { ...objects, owner, stale, adopted: repairs.some(({ action }) => action === "adopt") };
}

type Objects = Pick<Survey, "kind" | "claim" | "pool" | "address" | "obstacle" | "foreign">;

async function readObjects(ref: Ref, { kube, config }: ClaimContext): Promise<Objects> {
  const claimObject = ref.kind === CLAIM.kind ? await kube.get(CLAIM, ref) : undefined;
  const parsed = asClaim(claimObject);
  const claimKind = parsed && kindOf(config, parsed.spec.poolRef);
  const claim = claimKind && parsed;
  const readPool = async (
    kind: PoolKind | undefined,
    user: Claim | IpAddress | undefined,
  ): Promise<KubeObject | undefined> =>
    kind && user && isObjectName(user.spec.poolRef.name)
      ? kube.getIfServed(kind.resource, poolRefOf(kind, user))
      : undefined;

  const named = claim?.status.addressRef.name ?? "";
  const [addressObject, claimPool] = await Promise.all([
    kube.get(ADDRESS, { namespace: ref.namespace, name: isObjectName(named) ? named : ref.name }),
    readPool(claimKind, claim),
  ]);
  const candidate = asAddress(addressObject);
  const kind = claimKind ?? (candidate && kindOf(config, candidate.spec.poolRef));
  const fits = candidate && kind && rangeOf(kind, candidate) && belongsTo(candidate, ref, claim);
  const address = fits ? candidate : undefined;
  const pool = claim ? claimPool : await readPool(kind, address);
  const foreign = claim ? undefined : claimObject;
  return { kind, claim, pool, address, obstacle: fits ? undefined : addressObject, foreign };
}

function belongsTo(address: IpAddress, ref: Ref, claim: Claim | undefined): boolean {
  if (ref.kind === ADDRESS.kind) return true;
  return address.spec.claimRef.name === ref.name && (!claim || samePool(address.spec.poolRef, claim.spec.poolRef));
}

async function isStale(
  { kind, claim }: Objects,
  address: IpAddress,
  owner: Owner,
  context: ClaimContext,
): Promise<boolean> {
  const tenure = address.metadata.annotations[TENURE_ANNOTATION];
  const range = kind && rangeOf(kind, address);
  if (!tenure || !range || owner.holdings.some((holding) => holding.range === formatRange(range))) return false;
  // A restored etcd brings back bindings whose tenures have since ended. Their machines may be back too.
  const isInUse = claim && isBound(claim) && !isTerminating(claim) && heldBy(owner, claim).length === 0;
  return !isInUse && context.ledger.hasEnded(tenure);
}

/** Undefined when the owner's holdings are not this function's to judge. */
function presenceOf(
  { kind, claim, pool, address, foreign }: Objects,
  owner: Owner,
  context: ClaimContext,
): Presence | undefined {
  // The claim lives, and its pool kind has been taken out of the config.
  if (owner.holdings.some(({ uid }) => uid === foreign?.metadata.uid)) return undefined;
  if (claim && isMovedAway(claim))
    return { uid: undefined, carries: [], whyGone: "its claim was deleted by clusterctl move" };
  const uid = (owner.key.kind === ADDRESS.kind ? address : claim)?.metadata.uid;
  const isHeld = claim !== undefined && heldBy(owner, claim).length > 0;
  const carried = kind && carriedBy({ kind, claim, address, pool }, isHeld, context.cluster);
  return { uid, carries: carried ? [carried] : [], single: true, homeOf: (holding) => homeOf(holding, context) };
}

/** Until its pool is recorded in the new space, a stalled pass could still allocate from that pool in the old one. */
async function homeOf(holding: Holding, { kube, config, cluster }: ClaimContext): Promise<string | undefined> {
  const [kindName, ...path] = holding.pool.split("/");
  const [name = "", namespace] = path.reverse();
  const kind = servedKinds(config).find(({ resource }) => resource.kind === kindName);
  const pool = kind && isObjectName(name) ? await kube.getIfServed(kind.resource, { namespace, name }) : undefined;
  const space = pool && namesItsSpace(pool, cluster) ? spaceOf(pool, cluster) : undefined;
  return pool?.metadata.annotations[RECORDED_ANNOTATION] === space ? space : undefined;
}

/** For an IPAddress that is not named after its claim: that claim, if its status names this IPAddress. */
export async function userOf(ref: Ref, { kube }: ClaimContext): Promise<Ref | undefined> {
  const address = asAddress(await kube.get(ADDRESS, ref));
  const claimRef = address && claimRefOf(address);
  if (!claimRef || claimRef.name === ref.name) return claimRef;
  return asClaim(await kube.get(CLAIM, claimRef))?.status.addressRef.name === ref.name ? claimRef : undefined;
}

export async function record(ref: Ref, context: ClaimContext): Promise<Survey> {
  return survey((ref.kind === ADDRESS.kind && (await userOf(ref, context))) || ref, context);
}
