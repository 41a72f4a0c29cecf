import { InputError } from "../../shared/base/errors.ts";
import { type KubeObject, nameOf } from "../../shared/kube/index.ts";
import { type Carrier, type Finding, type Lister, type PoolView, refKey, refTo } from "../../shared/runtime/index.ts";
import { carriedBy, isPlausible } from "./carried.ts";
import { type ClaimConfig, type ClaimContext, kindOf, servedKinds } from "./config.ts";
import {
  ADDRESS,
  asAddress,
  asClaim,
  CLAIM,
  type Claim,
  type IpAddress,
  isBound,
  isMovedAway,
  ownerRefOf,
  samePool,
} from "./objects.ts";
import { poolRefOf, rangeOf, readPool } from "./pools.ts";
import { slipInPoolRef } from "./typos.ts";

async function claimsIn(list: Lister): Promise<Claim[]> {
  return (await list(CLAIM)).flatMap((object) => asClaim(object) ?? []);
}

async function addressesIn(list: Lister): Promise<IpAddress[]> {
  return (await list(ADDRESS)).flatMap((object) => asAddress(object) ?? []);
}

async function poolsIn(list: Lister, config: ClaimConfig): Promise<Map<string, KubeObject>> {
  const pools = new Map<string, KubeObject>();
  for (const { resource } of servedKinds(config))
    for (const pool of await list(resource)) pools.set(refKey(refTo(pool)), pool);
  return pools;
}

export async function inventory({ config, cluster }: ClaimContext, list: Lister): Promise<Carrier[]> {
  const pools = await poolsIn(list, config);
  const unclaimed = new Map((await addressesIn(list)).map((address) => [nameOf(address.metadata), address]));
  const carriers: Carrier[] = [];
  const add = (
    user: Claim | IpAddress,
    claim: Claim | undefined,
    address: IpAddress | undefined,
    owner: Pick<Carrier, "ref" | "uid">,
  ): void => {
    const kind = kindOf(config, user.spec.poolRef);
    if (!kind) return;
    const carried = carriedBy({ kind, claim, address, pool: pools.get(refKey(poolRefOf(kind, user))) }, false, cluster);
    if (carried) carriers.push({ ...carried, ...owner, flaw: address ? undefined : "its IPAddress is missing" });
  };
  for (const claim of await claimsIn(list)) {
    const { namespace, name, uid } = claim.metadata;
    const key = nameOf({ namespace, name: claim.status.addressRef.name || name });
    const found = unclaimed.get(key);
    const address =
      found?.spec.claimRef.name === name && samePool(found.spec.poolRef, claim.spec.poolRef) ? found : undefined;
    if (address) unclaimed.delete(key);
    if (!isMovedAway(claim)) add(claim, claim, address, { ref: refTo(claim), uid });
  }
  for (const address of unclaimed.values()) {
    const ref = ownerRefOf(address);
    add(address, undefined, address, { ref, uid: ref.kind === ADDRESS.kind ? address.metadata.uid : undefined });
  }
  return carriers;
}

export async function pools({ config, cluster }: ClaimContext, list: Lister): Promise<PoolView[]> {
  const waiting = new Map<string, number>();
  for (const claim of await claimsIn(list)) {
    const kind = kindOf(config, claim.spec.poolRef);
    const pool = kind && refKey(poolRefOf(kind, claim));
    if (pool && !isBound(claim)) waiting.set(pool, (waiting.get(pool) ?? 0) + 1);
  }
  const views: PoolView[] = [];
  for (const kind of servedKinds(config)) {
    for (const object of await list(kind.resource)) {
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

export async function audit({ config, cluster }: ClaimContext, list: Lister): Promise<Finding[]> {
  const findings: Finding[] = [];
  const found = (object: KubeObject, reason: string, message: string): number =>
    findings.push({ severity: "problem", reason, message, object, ref: refTo(object) });
  for (const kind of servedKinds(config)) {
    for (const object of await list(kind.resource)) {
      const pool = readPool(kind, object, cluster);
      if (pool instanceof InputError) found(object, "InvalidPool", pool.message);
    }
  }
  for (const claim of await claimsIn(list)) {
    const slip = slipInPoolRef(claim);
    if (slip) found(claim, "UnknownPoolKind", slip);
  }
  const pools = await poolsIn(list, config);
  for (const address of await addressesIn(list)) {
    const kind = kindOf(config, address.spec.poolRef);
    if (!kind) continue;
    const [range, pool] = [rangeOf(kind, address), refKey(poolRefOf(kind, address))];
    if (!range) found(address, "InvalidObject", "spec.address: is not an IP address, so it is not protected");
    else if (!isPlausible(range, kind, pools.get(pool))) {
      const why = pools.has(pool) ? `${pool} does not hand out such a block` : `${pool} does not exist`;
      found(address, "InvalidObject", `spec.prefix: /${address.spec.prefix} cannot be confirmed, because ${why}`);
    }
  }
  return findings;
}
