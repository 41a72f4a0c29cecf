import { isIPv4, isIPv6 } from "node:net";
import { ip2long, long2ip, Netmask } from "netmask";
import { InputError } from "../base/errors.ts";
import { quote } from "../base/text.ts";

/**
 * Both families share one number line: IPv4 from 0, IPv6 from 2^128. So one set can hold both, the two never touch,
 * and a block is aligned on the line exactly when it is aligned in its family.
 */
export type Address = bigint;
export type Family = 4 | 6;

const IPV6_ORIGIN = 1n << 128n;

export function familyOf(address: Address): Family {
  return address < IPV6_ORIGIN ? 4 : 6;
}

export function bitsOf(address: Address): number {
  return address < IPV6_ORIGIN ? 32 : 128;
}

/** Strict where netmask is lenient: it would read `010.0.0.1` as 8.0.0.1, and `fd0g::` as `fd0::`. */
export function parseAddress(text: string): Address {
  if (isIPv4(text)) return BigInt(ip2long(text));
  if (!isIPv6(text) || text.includes("%"))
    throw new InputError(`${quote(text)} is not an IP address: ${problemWith(text)}`);
  const [head = [], tail = []] = new Netmask(text).base.split("::").map((half) => (half ? half.split(":") : []));
  const groups = [...head, ...Array<string>(8 - head.length - tail.length).fill("0"), ...tail];
  return IPV6_ORIGIN + BigInt(`0x${groups.map((group) => group.padStart(4, "0")).join("")}`);
}

function problemWith(text: string): string {
  if (text === "") return "it is empty";
  if (/\s/.test(text)) return "it contains white space";
  if (text.includes("/")) return "a prefix length is not allowed here";
  if (text.includes("%")) return "a zone is not allowed";
  if (text.includes(":")) return "IPv6 needs eight groups of up to four hex digits, or one ::";
  const octets = text.split(".");
  if (octets.some((octet) => !/^\d+$/.test(octet))) return "IPv4 octets must be decimal numbers";
  if (octets.length !== 4) return `IPv4 needs four octets, not ${octets.length}`;
  if (octets.some((octet) => /^0\d/.test(octet))) return "a leading zero may be read as octal";
  return "an octet is above 255";
}

/** Dotted decimal, or the RFC 5952 form. */
export function formatAddress(address: Address): string {
  if (familyOf(address) === 4) return long2ip(Number(address));
  const digits = address.toString(16).slice(1);
  return new Netmask(digits.replace(/.{4}(?!$)/g, "$&:")).base;
}
