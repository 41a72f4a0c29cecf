/** What the columns of a CSV file mean, by the headings that spreadsheets, NetBox, phpIPAM and Infoblox give them. */

export type Role = "address" | "block" | "start" | "end" | "mask" | "count" | "space" | "vrf" | "other" | "unknown";

/** The first of these that a row fills is its reason. */
export const NOTE_HEADINGS = "reason note notes description comment comments dnsname hostname fqdn name".split(" ");

const ROLES: [Role, RegExp][] = [
  ["address", /^(new|primary|secondary|oob|virtual|v)?(ipv?s?|(ipv?)?addr(ess(es)?)?)$/],
  ["block", /^(ipv?)?(prefix|cidr|range|(subnet|network)(address|id)?)$/],
  ["start", /^((start|first)(ip|ipaddress|address)|start|from)$/],
  ["end", /^((end|last)(ip|ipaddress|address)|end|to)$/],
  ["mask", /^((net|subnet|network|cidr)?mask(bits|length)?|prefixlen(gth)?|length|bits|slash)$/],
  ["count", /^(size|count)$/],
  ["space", /^space$/],
  ["vrf", /^(vrf|networkview)$/],
  // These may hold addresses, but of other devices than the row's own.
  ["other", /gateway|router|^dns|server|^nat(inside|outside)|^parent|^option|member|broadcast|^exclusion|^discover/],
];

export function simplified(heading: string): string {
  return heading.toLowerCase().replace(/[^a-z]/g, "");
}

export function roleOf(heading: string): Role {
  const name = simplified(heading);
  return NOTE_HEADINGS.includes(name) ? "other" : (ROLES.find(([, pattern]) => pattern.test(name))?.[0] ?? "unknown");
}

export function namesAddresses(heading: string): boolean {
  return ["address", "block", "start"].includes(roleOf(heading));
}
