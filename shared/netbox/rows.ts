import * as z from "zod";
import { inChunks } from "../base/lists.ts";
import { parsedBy } from "../base/schema.ts";
import { shorten } from "../base/text.ts";
import type { SourceRow } from "../fleet/sources.ts";
import type { Range } from "../ip/index.ts";
import { contains, formatCidr, IpSet, overlaps, parseCidr, single } from "../ip/index.ts";
import type { NetBox, Query } from "./client.ts";
import type { NetBoxConfig } from "./config.ts";

/** NetBox's addresses, ranges and prefixes, in one shape. */

export const PATHS = { address: "ipam/ip-addresses/", range: "ipam/ip-ranges/", prefix: "ipam/prefixes/" } as const;

/** Each takes some 60 bytes of a request line, of which NetBox's server accepts 4,094. */
const PREFIXES_IN_A_REQUEST = 50;

export interface NetBoxRow {
  kind: keyof typeof PATHS;
  id: number;
  range: Range;
  /** The length of the mask that it is written with. */
  length: number;
  status: string;
  description: string;
  dnsName?: string;
  tags: string[];
  /** It says that its addresses are in use. A range or a prefix may only describe a part of the network. */
  isInUse: boolean;
}

const common = z.object({
  id: z.int(),
  vrf: z.object({ id: z.int() }).nullable(),
  status: z.object({ value: z.string() }).transform(({ value }) => value),
  description: z.string(),
  tags: z.array(z.object({ slug: z.string() }).transform(({ slug }) => slug)),
});
const cidr = z.string().transform(parsedBy(parseCidr));
/** An older NetBox lacks `mark_populated`. */
const flag = z.boolean().default(false);

const address = common.extend({ address: cidr, dns_name: z.string() });
const range = common.extend({ start_address: cidr, end_address: cidr, mark_utilized: flag, mark_populated: flag });
const prefix = common.extend({ prefix: cidr, mark_utilized: flag });

export async function readRows(netbox: NetBox): Promise<NetBoxRow[]> {
  return [...(await readSubnets(netbox)), ...(await readAddresses(netbox))];
}

/** The ranges and the prefixes. */
export async function readSubnets(netbox: NetBox): Promise<NetBoxRow[]> {
  const { prefixes: wanted } = netbox.config;
  // A filter by parent would miss a range that sticks out of it.
  const ranges = await listInVrf(netbox, "range", range, [[]]);
  const within = wanted.map((each): Query => [["within_include", formatCidr(each)]]);
  const prefixes = await listInVrf(netbox, "prefix", prefix, within);
  return [
    ...ranges
      .map(({ start_address: start, end_address: end, mark_utilized, mark_populated, ...row }) => ({
        ...{ ...row, range: { first: start.address, last: end.address }, length: start.length },
        isInUse: row.status === "reserved" || mark_utilized || mark_populated,
      }))
      .filter((row) => wanted.some((each) => overlaps(each, row.range))),
    ...prefixes
      .map(({ prefix: { first, last, length }, mark_utilized, ...row }) => ({
        ...{ ...row, range: { first, last }, length },
        isInUse: row.status === "reserved" || mark_utilized,
      }))
      .filter((row) => wanted.some((each) => contains(each, row.range))),
  ];
}

async function readAddresses(netbox: NetBox): Promise<NetBoxRow[]> {
  const { prefixes } = netbox.config;
  const parents = inChunks(prefixes, PREFIXES_IN_A_REQUEST).map(
    (some): Query => some.map((each) => ["parent", formatCidr(each)]),
  );
  const wanted = IpSet.of(prefixes);
  return (await listInVrf(netbox, "address", address, parents))
    .map(({ address: { address: its, length }, dns_name: dnsName, ...row }) => ({
      ...{ ...row, range: single(its), length, dnsName, isInUse: true },
    }))
    .filter((row) => wanted.covers(row.range));
}

/** Runs each query, and merges the rows. NetBox ignores a filter that it does not know, so each is checked again. */
async function listInVrf<Row extends z.infer<typeof common>>(
  netbox: NetBox,
  kind: NetBoxRow["kind"],
  schema: z.ZodType<Row> & { shape: object },
  queries: Query[],
): Promise<(Row & Pick<NetBoxRow, "kind">)[]> {
  const { vrfId } = netbox.config;
  const always = Object.entries({ vrf_id: `${vrfId ?? "null"}`, fields: Object.keys(schema.shape).join(",") });
  const rows = new Map<number, Row>();
  for (const query of queries)
    for (const row of await netbox.list(PATHS[kind], schema, [...query, ...always])) rows.set(row.id, row);
  return [...rows.values()].filter(({ vrf }) => vrf?.id === vrfId).map((row) => ({ ...row, kind }));
}

/** A pool's prefix or range is never reserved, whatever else it says. */
export function isPoolSource({ kind, tags }: NetBoxRow, { poolTag }: NetBoxConfig): boolean {
  return kind !== "address" && tags.includes(poolTag);
}

export function sourceRowOf({ kind, id, range: its, dnsName, description }: NetBoxRow): SourceRow {
  const text = [dnsName, description].filter(Boolean).join(", ");
  return { key: `${kind}-${id}`, range: its, note: `NetBox ${kind} ${id}${text && `: ${shorten(text, 300)}`}` };
}
