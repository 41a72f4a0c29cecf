import {
  type Address,
  type Cidr,
  edgesOf,
  type Family,
  familyOf,
  type IpSet,
  type Range,
  single,
  sizeOf,
} from "../../shared/ip/index.ts";

export interface Network {
  name: string;
  cidr: Cidr;
  gateway: Address;
  dnsServers: Address[];
  addresses: IpSet;
}

/**
 * The original skips every address whose last byte is 0 or 255. We do too, so that the order stays familiar, except in
 * a network so small that it keeps no edges for itself.
 */
function isByteEdge(address: Address, cidr: Cidr): boolean {
  return (address % 256n === 0n || address % 256n === 255n) && edgesOf(cidr).length > 0;
}

/**
 * These are taken out of a network so that its size is exact. Above a /16 they are too many, and only `lowestFree`
 * skips them.
 */
export function byteEdgesOf(cidr: Cidr): Range[] {
  if (sizeOf(cidr) > 65_536n || edgesOf(cidr).length === 0) return [];
  const edges: Range[] = [];
  for (let base = cidr.first - (cidr.first % 256n); base <= cidr.last; base += 256n)
    edges.push(single(base), single(base + 255n));
  return edges;
}

export function lowestFree({ addresses, cidr }: Network, taken: IpSet): Range | undefined {
  for (const { first, last } of addresses.outside(taken)) {
    for (let candidate = first; candidate <= last; candidate++)
      if (!isByteEdge(candidate, cidr)) return single(candidate);
  }
  return undefined;
}

/** In their configured order. The other family serves only where no network has the Machine's own. */
export function networksFor(family: Family, { networks }: { networks: Network[] }): Network[] {
  const own = networks.filter(({ cidr }) => familyOf(cidr.first) === family);
  return own.length > 0 ? own : networks;
}
