/** What a pool means, whatever its kind: its offer, with the annotations of ours that every kind takes. */

import { Blocked, RECORDED_ANNOTATION } from "../../shared/allocation/index.ts";
import { attempt, InputError, ifValid, within } from "../../shared/base/errors.ts";
import { parseDuration } from "../../shared/base/schema.ts";
import { quote } from "../../shared/base/text.ts";
import {
  type ObservedAddress,
  type PoolView,
  type Reader,
  type Ref,
  refKey,
  refTo,
} from "../../shared/controller/index.ts";
import {
  bitsOf,
  blockAround,
  blockSize,
  familyOf,
  lengthOf,
  parseAddress,
  type Range,
  single,
} from "../../shared/ip/index.ts";
import { isTerminating, type KubeObject, refKindOf } from "../../shared/kube/index.ts";
import { poolSpacesOf, type Quota } from "../../shared/ledger/index.ts";
import { type ClaimConfig, type ClaimContext, kindOf, servedKinds } from "./config.ts";
import type { Claim, IpAddress, PoolRef } from "./objects.ts";
import type { Offer } from "./offer.ts";
import type { PoolKind } from "./pool-kinds.ts";
import { checkAnnotations } from "./typos.ts";

const SPACE_ANNOTATION = "ipledger.io/space";
const COOL_DOWN_ANNOTATION = "ipledger.io/cool-down";
const DRAIN_ANNOTATION = "ipledger.io/drain";
const QUOTA_ANNOTATION = "ipledger.io/namespace-quota";

/** Written by us while some of the pool's IPAddresses lack the label by which they are counted. */
export const UNLABELLED_ANNOTATION = "ipledger.io/has-unlabelled";

/** An earlier release may have left `moving-to` on a pool, where it now means nothing. */
export const POOL_MARKS = [RECORDED_ANNOTATION, "ipledger.io/moving-to", UNLABELLED_ANNOTATION];

type Setting = Pick<ClaimContext, "cluster" | "config" | "independentPools">;

/** What names a pool. */
export interface PoolUser {
  metadata: { namespace?: string };
  spec: { poolRef: PoolRef };
}

export interface Pool extends Offer {
  object: KubeObject;
  name: string;
  space: string;
  draining: boolean;
  quota: Quota | undefined;
}

export function readPool(kind: PoolKind, object: KubeObject, context: Setting): Pool | InputError {
  return attempt(() => {
    const offer = checkedOffer(kind, object);
    const { [SPACE_ANNOTATION]: chosen, [DRAIN_ANNOTATION]: drain } = object.metadata.annotations;
    const space = spaceOf(object, context);
    if (chosen !== undefined && chosen !== space)
      throw new InputError(
        `${SPACE_ANNOTATION}: ${quote(chosen)} is not among this cluster's spaces (${spacesOf(context).join(", ")})`,
      );
    return {
      ...offer,
      object,
      name: refKey(refTo(object)),
      space,
      draining: drain === "true",
      quota: quotaOf(object, offer),
    };
  });
}

/** Throws an InputError for whatever makes a pool malformed in any cluster. */
export function checkedOffer(kind: PoolKind, object: KubeObject): Offer {
  checkAnnotations(object, [SPACE_ANNOTATION, COOL_DOWN_ANNOTATION, DRAIN_ANNOTATION, QUOTA_ANNOTATION]);
  if (!["true", "false"].includes(object.metadata.annotations[DRAIN_ANNOTATION] ?? "false"))
    throw new InputError(`${DRAIN_ANNOTATION}: must be "true" or "false"`);
  coolDownOf(object);
  if (!/^\d{1,39}$/.test(object.metadata.annotations[QUOTA_ANNOTATION] ?? "0"))
    throw new InputError(`${QUOTA_ANNOTATION}: must be a whole number, such as "10"`);
  return kind.offer(object);
}

/** How many addresses the pool counts as one: a pool of prefixes counts its blocks. */
export function unitOf({ addresses, blockLength }: Offer): bigint {
  return addresses.ranges[0] ? blockSize(addresses.ranges[0].first, blockLength) : 1n;
}

export function viewOf({ issuesBlocks }: PoolKind, pool: Pool): Omit<PoolView, "waiting"> {
  const { name, space, addresses, gateway, blockLength, prefix, quota } = pool;
  const lengths = issuesBlocks ? { blockLength } : { subnetLength: prefix };
  return { name, space, addresses, gateway, ...lengths, namespaceQuota: quota && quota.addresses / unitOf(pool) };
}

function quotaOf({ metadata }: KubeObject, offer: Offer): Quota | undefined {
  const [text, unit] = [metadata.annotations[QUOTA_ANNOTATION], unitOf(offer)];
  if (text === undefined) return undefined;
  const nouns = unit === 1n ? ["address", "addresses"] : ["block", "blocks"];
  return { addresses: BigInt(text) * unit, text: `${BigInt(text)} ${nouns[BigInt(text) === 1n ? 0 : 1]}` };
}

/** Throws Blocked unless the pool can issue addresses. */
export function requireIssuing(kind: PoolKind, ref: Ref, object: KubeObject | undefined, context: Setting): Pool {
  const pool = requireReadable(kind, ref, object, context);
  if (!pool.draining && !isTerminating(pool.object)) return pool;
  throw new Blocked("PoolNotReady", `${pool.name} is ${pool.draining ? "draining" : "being deleted"}`);
}

/** Throws Blocked if the pool is missing or malformed. */
export function requireReadable(kind: PoolKind, ref: Ref, object: KubeObject | undefined, context: Setting): Pool {
  const pool = object ? readPool(kind, object, context) : new InputError("it does not exist");
  if (pool instanceof InputError) throw new Blocked("PoolNotReady", `${refKey(ref)}: ${pool.message}`);
  return pool;
}

export async function allPools(
  context: Setting,
  read: Reader,
): Promise<{ kind: PoolKind; object: KubeObject; pool: Pool | InputError }[]> {
  const lists = servedKinds(context.config).map(async (kind) =>
    (await read.list(kind.resource)).map((object) => ({ kind, object, pool: readPool(kind, object, context) })),
  );
  return (await Promise.all(lists)).flat();
}

function spacesOf({ cluster }: Setting): string[] {
  return [cluster.space, ...cluster.allowedSpaces];
}

/** The space that a pool has to itself under `independentPools`. */
export function ownSpaceOf(pool: Ref, { cluster }: Setting): string {
  return `${poolSpacesOf(cluster.space)}/${refKey(pool)}`;
}

/** The space of a pool that names none. */
export function defaultSpaceOf(pool: Ref, context: Setting): string {
  return context.independentPools ? ownSpaceOf(pool, context) : context.cluster.space;
}

/** Answers for a malformed pool too, whose existing addresses must be recorded all the same. */
export function spaceOf(pool: KubeObject, context: Setting): string {
  const { [SPACE_ANNOTATION]: chosen, [RECORDED_ANNOTATION]: recorded } = pool.metadata.annotations;
  const named =
    chosen === undefined ? undefined : [chosen, recorded].find((space) => spacesOf(context).includes(space ?? ""));
  return named ?? defaultSpaceOf(refTo(pool), context);
}

/** False where `spaceOf` is only a fallback. The pool's addresses then stay in whichever space the ledger has them. */
export function namesItsSpace(pool: KubeObject, context: Setting): boolean {
  const isMisspelt = attempt(() => checkAnnotations(pool, [SPACE_ANNOTATION])) instanceof InputError;
  return !isMisspelt && [undefined, ...spacesOf(context)].includes(pool.metadata.annotations[SPACE_ANNOTATION]);
}

/** Where the ledger should have an address that an object shows from this pool, which may be missing. */
export function placeOf(
  ref: Ref,
  pool: KubeObject | undefined,
  context: Setting,
): Pick<ObservedAddress, "space" | "pool" | "isUnconfirmed"> {
  const space = pool ? spaceOf(pool, context) : defaultSpaceOf(ref, context);
  return { space, pool: refKey(ref), isUnconfirmed: !pool || !namesItsSpace(pool, context) };
}

/** Whether all of the pool's addresses are recorded in this space. */
export function isRecordedIn({ metadata: { annotations } }: KubeObject, space: string): boolean {
  return annotations[RECORDED_ANNOTATION] === space;
}

/** Throws an InputError if the annotation's name or its value is mistyped. */
export function coolDownOf(pool: KubeObject): number {
  checkAnnotations(pool, [COOL_DOWN_ANNOTATION]);
  return within(COOL_DOWN_ANNOTATION, () => parseDuration(pool.metadata.annotations[COOL_DOWN_ANNOTATION] ?? "0s"));
}

export function poolRefOf({ resource }: PoolKind, { metadata, spec }: PoolUser): Ref {
  return {
    kind: refKindOf(resource),
    namespace: resource.namespaced ? metadata.namespace : undefined,
    name: spec.poolRef.name,
  };
}

export function refersTo(pool: Ref, user: Claim | IpAddress, config: ClaimConfig): boolean {
  const kind = kindOf(config, user.spec.poolRef);
  return kind !== undefined && refKey(poolRefOf(kind, user)) === refKey(pool);
}

/** Undefined when the IPAddress is unreadable. */
export function rangeOf(kind: PoolKind, { spec }: IpAddress): Range | undefined {
  const address = ifValid(() => parseAddress(spec.address));
  if (address === undefined) return undefined;
  if (!kind.issuesBlocks) return single(address);
  return spec.prefix >= 0 && spec.prefix <= bitsOf(address) ? blockAround(address, spec.prefix) : undefined;
}

/**
 * Anyone who may create an IPAddress can write `prefix: 0` into it, and would then hold every address of the space. So
 * a range counts for more than one address only if its pool could have handed it out.
 */
export function isPlausible(range: Range, kind: PoolKind, pool: KubeObject | undefined): boolean {
  if (range.first === range.last) return true;
  const offer = pool && kind.issuesBlocks && familyOf(range.first) === 6 ? ifValid(() => kind.offer(pool)) : undefined;
  return offer !== undefined && (lengthOf(range) >= offer.blockLength || offer.addresses.covers(range));
}
