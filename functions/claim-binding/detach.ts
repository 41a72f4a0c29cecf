/** What `ipledger detach` must know to hand claims and pools back to an original. */

import { attempt, InputError } from "../../shared/base/errors.ts";
import { listSome } from "../../shared/base/text.ts";
import { type Reader, refKey, refTo } from "../../shared/controller/index.ts";
import { formatRange } from "../../shared/ip/index.ts";
import type { KubeObject, Patch } from "../../shared/kube/index.ts";
import { type ClaimConfig, claimConfig, kindOf } from "./config.ts";
import { addressesIn, asClaim, IPAM_GROUP, type IpAddress, isBound, readyOf } from "./objects.ts";
import { POOL_KINDS, type PoolKind } from "./pool-kinds.ts";
import { rangeOf, refersTo } from "./pools.ts";

const OUR_REASONS = ["Bound", "PoolExhausted", "PoolNotReady", "QuotaExceeded", "AllocationFailed", "ReleasePending"];

/** The originals set no conditions, so ours would stay for ever, also on a claim that has been bound since. */
export function detachedStatus(config: ClaimConfig, object: KubeObject): Patch | undefined {
  const claim = asClaim(object);
  const ready = claim && kindOf(config, claim.spec.poolRef) && readyOf(claim);
  if (!ready || !OUR_REASONS.includes(ready.reason ?? "")) return undefined;
  const others = claim.status.conditions.filter((condition) => condition !== ready);
  // v1beta2 refuses an empty status.
  return { status: others.length > 0 ? { conditions: others } : isBound(claim) ? { conditions: null } : null };
}

/** The pools that the in-cluster provider's webhook will let nobody update, so that even their deletion would hang. */
export async function wouldRefuse(read: Reader): Promise<string[]> {
  const addresses = await addressesIn(read);
  const everyKind = claimConfig.parse({});
  const refused: string[] = [];
  for (const kind of POOL_KINDS.filter(({ resource }) => resource.group === IPAM_GROUP)) {
    for (const pool of await read.list(kind.resource)) {
      const problem = objectionTo(
        kind,
        pool,
        addresses.filter((address) => refersTo(refTo(pool), address, everyKind)),
      );
      if (problem) refused.push(`${refKey(refTo(pool))}: ${problem}`);
    }
  }
  return refused;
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
