/** Pure: which address a claim or an IPAddress has, and in which space. */
import { ifValid } from "../../shared/base/errors.ts";
import { familyOf, lengthOf, parseAddress, parseRange, type Range, single } from "../../shared/ip/index.ts";
import { isTerminating, type KubeObject } from "../../shared/kube/index.ts";
import type { ClusterShape } from "../../shared/ledger/index.ts";
import { type Carried, refKey } from "../../shared/runtime/index.ts";
import { ADDRESS_ANNOTATION, type Claim, type IpAddress, isBound, TENURE_ANNOTATION } from "./objects.ts";
import type { PoolKind } from "./pool-kinds.ts";
import { namesItsSpace, poolRefOf, rangeOf, spaceOf } from "./pools.ts";

export interface Binding {
  kind: PoolKind;
  claim: Claim | undefined;
  address: IpAddress | undefined;
  pool: KubeObject | undefined;
}

/** `isHeld` says that the ledger has an address for the claim. */
export function carriedBy(binding: Binding, isHeld: boolean, cluster: ClusterShape): Carried | undefined {
  const { kind, claim, address, pool } = binding;
  const [user, stated] = [claim ?? address, statedRange(binding, isHeld)];
  if (!user || !stated) return undefined;
  const isBelieved = isPlausible(stated, kind, pool);
  return {
    space: pool ? spaceOf(pool, cluster) : cluster.space,
    range: isBelieved ? stated : single(address ? parseAddress(address.spec.address) : stated.first),
    pool: refKey(poolRefOf(kind, user)),
    tenure: address?.metadata.annotations[TENURE_ANNOTATION],
    isUnconfirmed: !isBelieved || !pool || !namesItsSpace(pool, cluster),
  };
}

/** The IPAddress is the authority. Where a bound claim has lost it, and the ledger is silent, the annotation tells. */
function statedRange({ kind, claim, address }: Binding, isHeld: boolean): Range | undefined {
  if (address) return claim || !isTerminating(address) ? rangeOf(kind, address) : undefined;
  if (!claim || !isBound(claim) || isTerminating(claim) || isHeld) return undefined;
  return ifValid(() => parseRange(claim.metadata.annotations[ADDRESS_ANNOTATION] ?? ""));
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
