/** What `ipledger detach` must know to hand claims and pools back to an original. */

import { attempt, InputError } from "../../shared/base/errors.ts";
import { groupBy } from "../../shared/base/lists.ts";
import { listSome } from "../../shared/base/text.ts";
import { type Reader, refKey, refTo } from "../../shared/controller/index.ts";
import { formatRange } from "../../shared/ip/index.ts";
import type { KubeObject, Patch } from "../../shared/kube/index.ts";
import { type ClaimConfig, claimConfig, kindOf } from "./config.ts";
import { isOfMetal3 } from "./metal3/objects.ts";
import { apiOf, asClaim, CLUSTER_API, IPAM_GROUP, type IpAddress, isBound, readinessOf } from "./objects.ts";
import { POOL_KINDS, type PoolKind } from "./pool-kinds.ts";
import { rangeOf, refersTo } from "./pools.ts";
import { addressesIn } from "./users.ts";

const OUR_REASONS = ["Bound", "PoolExhausted", "PoolNotReady", "QuotaExceeded", "AllocationFailed", "ReleasePending"];

/**
 * Most originals set no conditions, so ours would stay for ever, also on a claim that has been bound since. Metal3 sets
 * Ready itself, and never looks again at a claim that shows a failure.
 */
export function detachedStatus(config: ClaimConfig, object: KubeObject): Patch | undefined {
  const claim = asClaim(object);
  const ready = claim && kindOf(config, claim.spec.poolRef) && readinessOf(claim);
  if (!ready) return undefined;
  // The original's own messages begin with no reason.
  if (apiOf(claim) !== CLUSTER_API)
    return /^\w+: /.test(claim.status.errorMessage ?? "") ? { status: { errorMessage: null } } : undefined;
  if (!OUR_REASONS.includes(ready.reason ?? "")) return undefined;
  const isOurFailure = ready.status === "False" && ("observedGeneration" in ready || "severity" in ready);
  if (isOfMetal3(claim) && !isOurFailure) return undefined;
  const others = claim.status.conditions.filter((condition) => condition !== ready);
  // v1beta2 refuses an empty status.
  return { status: others.length > 0 ? { conditions: others } : isBound(claim) ? { conditions: null } : null };
}

export async function objections(read: Reader, config: ClaimConfig): Promise<string[]> {
  const [addresses, everyKind] = [await addressesIn(read, config), claimConfig.parse({})];
  const found: string[] = [];
  // The in-cluster provider's webhook will let nobody update these pools, so that even their deletion would hang.
  for (const kind of POOL_KINDS.filter(({ resource }) => resource.group === IPAM_GROUP)) {
    for (const pool of await read.list(kind.resource)) {
      const its = addresses.filter((address) => refersTo(refTo(pool), address, everyKind));
      const problem = objectionTo(kind, pool, its);
      if (problem) found.push(`the original will refuse every update of ${refKey(refTo(pool))}: ${problem}`);
    }
  }
  const byClaim = groupBy(addresses.filter(isOfMetal3), ({ metadata, spec }) =>
    config.metal3 ? `${metadata.namespace}/${spec.claimRef.name} in pool ${spec.poolRef.name}` : undefined,
  );
  for (const [claim, its] of byClaim)
    if (claim && its.length > 1)
      found.push(`Metal3 cannot tell apart the two claims ${claim}, and will leak an address`);
  return found;
}

function objectionTo(kind: PoolKind, pool: KubeObject, addresses: IpAddress[]): string | undefined {
  const offer = attempt(() => kind.offer(pool));
  if (offer instanceof InputError) return offer.message;
  const [spaced] = /"[^"]*( -|- )[^"]*"/.exec(JSON.stringify(pool.spec)) ?? [];
  if (spaced) return `the range ${spaced} has blanks around its dash`;
  const ranges = addresses.flatMap((address) => rangeOf(kind, address) ?? []);
  const outside = ranges.filter((range) => !offer.addresses.covers(range)).map(formatRange);
  return outside.length > 0 ? `it no longer offers ${listSome(outside)}, which a claim still has` : undefined;
}
