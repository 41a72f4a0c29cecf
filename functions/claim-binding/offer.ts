/** Pure: what a pool of any kind offers, and which of that a claim gets. */

import { createHash } from "node:crypto";
import { bitsOf, contains, IpSet, type Range, sizeOf } from "../../shared/ip/index.ts";

/** What an IPAddress says of its network. */
export interface Network {
  prefix: number;
  gateway: string | undefined;
  dnsServers?: string[];
}

export interface Entry extends Network {
  range: Range;
}

export interface Offer extends Network {
  addresses: IpSet;
  /** What a NetworkClaim's blocks are cut from. It has the subnet's first and last address, and never the gateway. */
  forBlocks: IpSet;
  /** The prefix length of what a claim gets: 32 or 128 for one address. */
  blockLength: number;
  /** For a pool whose parts are tried in order, and each have a network of their own. */
  entries?: Entry[];
  /** By the name of the only claim that may get it. */
  preAllocations?: ReadonlyMap<string, Range>;
  isRandom?: boolean;
}

export function entryOf({ entries }: Pick<Offer, "entries">, range: Range): Entry | undefined {
  return entries?.find((entry) => contains(entry.range, range));
}

/** A pool with entries may have addresses of both families. */
export function blockLengthAt({ entries, blockLength }: Offer, { first }: Range): number {
  return entries ? bitsOf(first) : blockLength;
}

export function preAllocatedIn({ preAllocations }: Pick<Offer, "preAllocations">): IpSet {
  return IpSet.of([...(preAllocations?.values() ?? [])]);
}

/** The lowest free address or block. A random pool begins at a place that `seed` gives, so that a retry picks the same. */
export function nextFree(offer: Offer, taken: IpSet, seed: string): Range | undefined {
  if (!offer.entries) return offer.addresses.lowestBlock(offer.blockLength, taken);
  const open = offer.addresses.subtract(preAllocatedIn(offer));
  const offset = offer.isRandom ? BigInt(`0x${createHash("sha256").update(seed).digest("hex")}`) : 0n;
  const lowestIn = (part: Range): Range | undefined => open.intersect(IpSet.of([part])).lowestRange(1n, taken);
  for (const { range } of offer.entries) {
    const found = lowestIn({ ...range, first: range.first + (offset % sizeOf(range)) }) ?? lowestIn(range);
    if (found) return found;
  }
  return undefined;
}
