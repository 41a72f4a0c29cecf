import { InputError } from "../base/errors.ts";
import { quote } from "../base/text.ts";
import { type Address, bitsOf, familyOf, formatAddress, parseAddress } from "./address.ts";

/** Inclusive at both ends, and of one family. A single address and a CIDR block are ranges too. */
export interface Range {
  readonly first: Address;
  readonly last: Address;
}

/** A CIDR as it was written: `address` keeps the host bits that the range masks off. */
export interface Cidr extends Range {
  readonly address: Address;
  readonly length: number;
}

export function single(address: Address): Range {
  return { first: address, last: address };
}

export function sizeOf(range: Range): bigint {
  return range.last - range.first + 1n;
}

export function blockSize(address: Address, length: number): bigint {
  return 1n << BigInt(bitsOf(address) - length);
}

/** The block of the given prefix length around an address. */
export function blockAround(address: Address, length: number): Cidr {
  const size = blockSize(address, length);
  const first = address - (address % size);
  return { first, last: first + size - 1n, address, length };
}

export function contains(outer: Range, inner: Range): boolean {
  return outer.first <= inner.first && inner.last <= outer.last;
}

export function overlaps(a: Range, b: Range): boolean {
  return a.first <= b.last && b.first <= a.last;
}

export function sameRange(a: Range, b: Range): boolean {
  return a.first === b.first && a.last === b.last;
}

export function parseCidr(text: string): Cidr {
  const [host = "", length, ...rest] = text.split("/");
  if (length === undefined) throw new InputError(`${quote(text)} is not a CIDR: it has no prefix length, such as /24`);
  const address = parseAddress(host);
  const bits = bitsOf(address);
  if (rest.length > 0 || !/^(0|[1-9]\d{0,2})$/.test(length) || Number(length) > bits) {
    throw new InputError(`${quote(text)} is not a CIDR: the prefix length must be a number from 0 to ${bits}`);
  }
  return blockAround(address, Number(length));
}

/** An address, a CIDR (host bits are masked off), or an inclusive `first-last`. */
export function parseRange(text: string): Range {
  if (text.includes("/")) {
    const { first, last } = parseCidr(text);
    return { first, last };
  }
  const dash = text.indexOf("-");
  if (dash < 0) return single(parseAddress(text));
  const first = parseAddress(text.slice(0, dash).trimEnd());
  const last = parseAddress(text.slice(dash + 1).trimStart());
  if (familyOf(first) !== familyOf(last)) throw new InputError(`${quote(text)} mixes IPv4 and IPv6`);
  if (first > last) throw new InputError(`${quote(text)} ends before it starts`);
  return { first, last };
}

/** The fewest aligned blocks that cover a range exactly, in order. */
export function cidrsOf(range: Range): Cidr[] {
  const blocks: Cidr[] = [];
  for (let first = range.first; first <= range.last; ) {
    const fits = (range.last - first + 1n).toString(2).length - 1;
    const aligned = first === 0n ? fits : (first & -first).toString(2).length - 1;
    const block = blockAround(first, bitsOf(first) - Math.min(fits, aligned));
    blocks.push(block);
    first = block.last + 1n;
  }
  return blocks;
}

/** The prefix length of a range that is known to be one block. */
export function lengthOf(block: Range): number {
  return bitsOf(block.first) - (sizeOf(block).toString(2).length - 1);
}

export function formatCidr(block: Range): string {
  return `${formatAddress(block.first)}/${lengthOf(block)}`;
}

/** The shortest of the three forms that `parseRange` reads. Equal ranges give equal text. */
export function formatRange(range: Range): string {
  if (range.first === range.last) return formatAddress(range.first);
  if (sameRange(range, blockAround(range.first, lengthOf(range)))) return formatCidr(range);
  return `${formatAddress(range.first)}-${formatAddress(range.last)}`;
}

/**
 * What a subnet keeps for itself: its first address, which in IPv6 is the routers' anycast address, and in IPv4 its
 * broadcast address. A subnet of one or two addresses keeps none (RFC 3021, RFC 6164).
 */
export function edgesOf(subnet: Range): Range[] {
  if (sizeOf(subnet) <= 2n) return [];
  return familyOf(subnet.first) === 4 ? [single(subnet.first), single(subnet.last)] : [single(subnet.first)];
}

const MAPPED_IPV4 = parseRange("::ffff:0:0/96");

/** One address as logs and other programs write it: perhaps with a port, a zone or a length, or mapped into IPv6. */
export function parseHost(text: string): Address {
  const bare = text
    .trim()
    .replace(/^\[(.*)\](:\d+)?$/, "$1")
    .replace(/^([\d.]+):\d+$/, "$1")
    .replace(/%[^/]*/, "");
  const address = bare.includes("/") ? parseCidr(bare).address : parseAddress(bare);
  return contains(MAPPED_IPV4, single(address)) ? address - MAPPED_IPV4.first : address;
}

/** The smallest block that contains a range. With `longest`, its prefix is no longer than that. */
export function blockCovering({ first, last }: Range, longest = bitsOf(first)): Cidr {
  let length = Math.min(longest, bitsOf(first));
  while (blockAround(first, length).last < last) length--;
  return blockAround(first, length);
}
