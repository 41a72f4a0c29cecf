/** Pure: what a Metal3 IPPool offers. */

import * as z from "zod";
import { InputError, within } from "../../../shared/base/errors.ts";
import { parse, typedObject } from "../../../shared/base/schema.ts";
import { shorten } from "../../../shared/base/text.ts";
import { isObjectName } from "../../../shared/controller/index.ts";
import type { Address, Range } from "../../../shared/ip/index.ts";
import {
  bitsOf,
  blockAround,
  edgesOf,
  familyOf,
  formatAddress,
  IpSet,
  parseAddress,
  parseCidr,
  single,
} from "../../../shared/ip/index.ts";
import type { KubeObject } from "../../../shared/kube/index.ts";
import { type PoolEntry, poolEntry, poolSpec, rangeOfEntry } from "../../../shared/metal3/pool.ts";
import type { Entry, Offer } from "../offer.ts";

/** With the next limit, this keeps the reading of a pool quick. */
const MOST_ENTRIES = 1000;
/** An entry has one gateway, so it seldom spans even two of the IPv4 networks that its prefix length names. */
const MOST_NETWORKS = 256;

const spec = poolSpec.extend({
  pools: z.array(poolEntry).max(MOST_ENTRIES).nullish(),
  namePrefix: z.string(),
  clusterName: z.string().optional(),
  allocationStrategy: z.enum(["sequential", "random"]).default("sequential"),
});
const fields = z.object({ spec });

/** For `validate`, which also looks for unknown fields inside the entries. */
export const METAL3_FIELDS = { ...spec.shape, pools: z.array(typedObject(poolEntry.shape)).nullish() };

export function addressNameIn(pool: KubeObject, address: Address): string {
  return `${parse(fields, pool).spec.namePrefix}-${formatAddress(address).replace(/[.:]/g, "-")}`.replace(/-+$/, "");
}

export function clusterNameIn(pool: KubeObject): string | undefined {
  return z.object({ clusterName: z.string() }).safeParse(pool.spec).data?.clusterName || undefined;
}

export function metal3Offer(pool: KubeObject): Offer {
  const { spec } = parse(fields, pool);
  if (!isObjectName(`${spec.namePrefix}-${"0".repeat(39)}`))
    throw new InputError("spec.namePrefix: cannot begin the name of an IPAddress");
  const read = (spec.pools ?? []).map((entry, i) => within(`spec.pools[${i}]`, () => readEntry(entry, spec)));
  const preAllocations = Object.entries(spec.preAllocations ?? {}).map(([claim, text]): [string, Range] => [
    claim,
    within(`spec.preAllocations.${shorten(claim, 253)}`, () => single(parseAddress(text))),
  ]);
  const gateways = [spec, ...(spec.pools ?? [])].flatMap(({ gateway }) =>
    gateway ? [within("spec.gateway", () => single(parseAddress(gateway)))] : [],
  );
  const forBlocks = IpSet.of(read.map(({ entry }) => entry.range)).subtract(IpSet.of(gateways));
  const [first, lowest] = [read[0]?.entry, forBlocks.ranges[0]];
  return {
    addresses: forBlocks.subtract(IpSet.of(read.flatMap(({ edges }) => edges))),
    forBlocks,
    blockLength: lowest ? bitsOf(lowest.first) : 32,
    prefix: first?.prefix ?? 0,
    gateway: first?.gateway,
    entries: read.map(({ entry }) => entry),
    preAllocations: new Map(preAllocations),
    isRandom: spec.allocationStrategy === "random",
  };
}

function readEntry(entry: PoolEntry, spec: z.infer<typeof poolSpec>): { entry: Entry; edges: Range[] } {
  const range = rangeOfEntry(entry, spec.prefix);
  if (!range) throw new InputError("has no address inside its subnet");
  const [prefix, gateway, bits] = [
    entry.prefix || spec.prefix || 0,
    entry.gateway ?? spec.gateway,
    bitsOf(range.first),
  ];
  if (prefix < 0 || prefix > bits) throw new InputError(`prefix: must be from 0 to ${bits}`);
  if (entry.gateway) within("gateway", () => parseAddress(entry.gateway ?? ""));
  const networks = networksOf(range, prefix || (entry.subnet ? parseCidr(entry.subnet).length : 0));
  const dnsServers = entry.dnsServers?.length ? entry.dnsServers : (spec.dnsServers ?? undefined);
  return { entry: { range, prefix, gateway: gateway || undefined, dnsServers }, edges: networks.flatMap(edgesOf) };
}

/** The networks whose first and last address must not be issued. IPv6 has no broadcast address, so one is enough there. */
function networksOf(range: Range, prefix: number): Range[] {
  const first = blockAround(range.first, prefix);
  if (familyOf(range.first) === 6 || edgesOf(first).length === 0) return [first];
  const networks = [first];
  for (let { last } = first; last < range.last; last += first.last - first.first + 1n) {
    if (networks.push(blockAround(last + 1n, prefix)) > MOST_NETWORKS)
      throw new InputError(`spans more than ${MOST_NETWORKS} networks of the prefix length ${prefix}`);
  }
  return networks;
}
