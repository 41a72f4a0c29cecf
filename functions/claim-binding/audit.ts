import { InputError } from "../../shared/base/errors.ts";
import { type Finding, type PoolView, type Reader, type Reason, refKey, refTo } from "../../shared/controller/index.ts";
import type { KubeObject } from "../../shared/kube/index.ts";
import { type ClaimContext, kindOf, servedKinds } from "./config.ts";
import { ADDRESS, asAddress, asClaim, CLAIM, type Claim, type IpAddress, isBound } from "./objects.ts";
import { isPlausible, poolRefOf, rangeOf, readPool } from "./pools.ts";
import { REASON } from "./reasons.ts";
import { typoInPoolRef } from "./typos.ts";

async function claimsIn(read: Reader): Promise<Claim[]> {
  return (await read.list(CLAIM)).flatMap((object) => asClaim(object) ?? []);
}

async function addressesIn(read: Reader): Promise<IpAddress[]> {
  return (await read.list(ADDRESS)).flatMap((object) => asAddress(object) ?? []);
}

export async function pools({ config, cluster }: ClaimContext, read: Reader): Promise<PoolView[]> {
  const waiting = new Map<string, number>();
  for (const claim of await claimsIn(read)) {
    const kind = kindOf(config, claim.spec.poolRef);
    const pool = kind && refKey(poolRefOf(kind, claim));
    if (pool && !isBound(claim)) waiting.set(pool, (waiting.get(pool) ?? 0) + 1);
  }
  const views: PoolView[] = [];
  for (const kind of servedKinds(config)) {
    for (const object of await read.list(kind.resource)) {
      const pool = readPool(kind, object, cluster);
      if (pool instanceof InputError) continue;
      const { name, space, addresses, blockLength, gateway } = pool;
      views.push({
        name,
        space,
        addresses,
        gateway,
        blockLength: kind.issuesBlocks ? blockLength : undefined,
        waiting: waiting.get(name) ?? 0,
      });
    }
  }
  return views;
}

export async function audit({ config, cluster }: ClaimContext, read: Reader): Promise<Finding[]> {
  const findings: Finding[] = [];
  const found = (object: KubeObject, reason: Reason, message: string): number =>
    findings.push({ severity: "problem", reason, message, object, ref: refTo(object) });
  for (const kind of servedKinds(config)) {
    for (const object of await read.list(kind.resource)) {
      const pool = readPool(kind, object, cluster);
      if (pool instanceof InputError) found(object, REASON.InvalidPool, pool.message);
    }
  }
  for (const claim of await claimsIn(read)) {
    const typo = typoInPoolRef(claim);
    if (typo) found(claim, REASON.UnknownPoolKind, typo);
  }
  for (const address of await addressesIn(read)) {
    const kind = kindOf(config, address.spec.poolRef);
    if (!kind) continue;
    const [range, poolRef] = [rangeOf(kind, address), poolRefOf(kind, address)];
    const pool = await read.get(kind.resource, poolRef);
    if (!range) found(address, "InvalidObject", "spec.address: is not an IP address, so it is not protected");
    else if (!isPlausible(range, kind, pool)) {
      const why = `${refKey(poolRef)} does not ${pool ? "hand out such a block" : "exist"}`;
      found(address, "InvalidObject", `spec.prefix: /${address.spec.prefix} cannot be confirmed, because ${why}`);
    }
  }
  return findings;
}
