/** What a pool means, whatever its kind: its offer, with the annotations of ours that every kind takes. */

import { attempt, InputError, ifValid, within } from "../../shared/base/errors.ts";
import { parseDuration } from "../../shared/base/schema.ts";
import { quote } from "../../shared/base/text.ts";
import { type Ref, refKey, refTo } from "../../shared/controller/index.ts";
import { bitsOf, blockAround, familyOf, lengthOf, parseAddress, type Range, single } from "../../shared/ip/index.ts";
import type { KubeObject } from "../../shared/kube/index.ts";
import type { ClusterShape } from "../../shared/ledger/index.ts";
import type { Claim, IpAddress } from "./objects.ts";
import type { Offer, PoolKind } from "./pool-kinds.ts";
import { checkAnnotations } from "./typos.ts";

const SPACE_ANNOTATION = "ipledger.io/space";
const COOL_DOWN_ANNOTATION = "ipledger.io/cool-down";
const DRAIN_ANNOTATION = "ipledger.io/drain";
/** Written by us: the space in which all of this pool's existing addresses have been recorded. */
export const RECORDED_ANNOTATION = "ipledger.io/recorded-in";

export interface Pool extends Offer {
  object: KubeObject;
  name: string;
  space: string;
  draining: boolean;
}

export function readPool(kind: PoolKind, object: KubeObject, cluster: ClusterShape): Pool | InputError {
  return attempt(() => {
    checkAnnotations(object, [SPACE_ANNOTATION, COOL_DOWN_ANNOTATION, DRAIN_ANNOTATION]);
    const { [SPACE_ANNOTATION]: chosen, [DRAIN_ANNOTATION]: drain = "false" } = object.metadata.annotations;
    const space = spaceOf(object, cluster);
    if (chosen !== undefined && chosen !== space) {
      const allowed = [cluster.space, ...cluster.allowedSpaces].join(", ");
      throw new InputError(`${SPACE_ANNOTATION}: ${quote(chosen)} is not among this cluster's spaces (${allowed})`);
    }
    if (drain !== "true" && drain !== "false") throw new InputError(`${DRAIN_ANNOTATION}: must be "true" or "false"`);
    coolDownOf(object);
    return { ...kind.offer(object), object, name: refKey(refTo(object)), space, draining: drain === "true" };
  });
}

/** Answers for a malformed pool too, whose existing addresses must be recorded all the same. */
export function spaceOf({ metadata: { annotations } }: KubeObject, cluster: ClusterShape): string {
  const named = [annotations[SPACE_ANNOTATION] ?? cluster.space, annotations[RECORDED_ANNOTATION]];
  return named.find((space) => space === cluster.space || cluster.allowedSpaces.includes(space ?? "")) ?? cluster.space;
}

/** False where `spaceOf` is only a fallback. The pool's addresses then stay in whichever space the ledger has them. */
export function namesItsSpace(object: KubeObject, cluster: ClusterShape): boolean {
  const isMisspelt = attempt(() => checkAnnotations(object, [SPACE_ANNOTATION])) instanceof InputError;
  return !isMisspelt && (object.metadata.annotations[SPACE_ANNOTATION] ?? cluster.space) === spaceOf(object, cluster);
}

export function coolDownOf({ metadata }: KubeObject): number {
  return within(COOL_DOWN_ANNOTATION, () => parseDuration(metadata.annotations[COOL_DOWN_ANNOTATION] ?? "0s"));
}

export function poolRefOf({ resource }: PoolKind, { metadata, spec }: Claim | IpAddress): Ref {
  return {
    kind: resource.kind,
    namespace: resource.namespaced ? metadata.namespace : undefined,
    name: spec.poolRef.name,
  };
}

/** Undefined when the IPAddress is unreadable. */
export function rangeOf(kind: PoolKind, { spec }: IpAddress): Range | undefined {
  const address = ifValid(() => parseAddress(spec.address));
  if (address === undefined) return undefined;
  if (!kind.issuesBlocks) return single(address);
  return spec.prefix >= 0 && spec.prefix <= bitsOf(address) ? blockAround(address, spec.prefix) : undefined;
}

/**
 * Anyone who may create an IPAddress can write `prefix: 0` into it, and would then hold every address of the space. So a
 * range counts for more than one address only if its pool could have handed it out.
 */
export function isPlausible(range: Range, kind: PoolKind, pool: KubeObject | undefined): boolean {
  if (range.first === range.last) return true;
  const offer = pool && kind.issuesBlocks && familyOf(range.first) === 6 ? ifValid(() => kind.offer(pool)) : undefined;
  return offer !== undefined && (lengthOf(range) >= offer.blockLength || offer.addresses.covers(range));
}
