/** The stored format, which docs/ledger.md describes. What a release has stored must open in every later one. */
import * as z from "zod";
import { ifValid, messageOf } from "../base/errors.ts";
import { parseJson } from "../base/schema.ts";
import { cidrsOf, formatCidr, parseRange, type Range } from "../ip/index.ts";
import { LedgerUnreadable } from "./errors.ts";
import type { Stored, Write } from "./store.ts";

export const FORMAT = 3;

/**
 * Format 1 had no API groups, and these are the groups that its kinds meant. Their documents keep the ids that they
 * had, so a format 1 ledger needs no conversion. Any other kind that it knew is in the core group.
 */
const FORMAT_1_GROUPS = new Map([
  ["IPAddressClaim", "ipam.cluster.x-k8s.io"],
  ["IPAddress", "ipam.cluster.x-k8s.io"],
  ["Machine", "cluster.k8s.io"],
  ["IPPrefix", "ipam.nephio.org"],
  ["IPAllocation", "ipam.nephio.org"],
]);

function impliedGroup(kind: string): string {
  return FORMAT_1_GROUPS.get(kind) ?? "";
}

const DAY_MS = 86_400_000;
/** Far longer than any function can stall, which is how long the fence has to stand. */
const EMPTY_OWNER_KEPT_MS = 30 * DAY_MS;

/** Each format only adds to the one before, so one schema reads them all. Whatever is written back has the latest. */
const storedFormat = z.literal([1, 2, FORMAT]);
export const format = storedFormat.transform((): typeof FORMAT => FORMAT);
const time = z.iso.datetime();
const strings = z.record(z.string(), z.string());

/** An owner's logical identity. It outlasts the object's UID. */
const ownerKey = z
  .object({
    cluster: z.string(),
    group: z.string().optional(),
    kind: z.string(),
    namespace: z.string(),
    name: z.string(),
  })
  .transform(({ cluster, kind, group = impliedGroup(kind), namespace, name }) => ({
    cluster,
    group,
    kind,
    namespace,
    name,
  }));
export type OwnerKey = z.infer<typeof ownerKey>;

const allocation = z.object({
  /** The allocation's id. */
  tenure: z.string(),
  space: z.string(),
  range: z.string(),
  pool: z.string(),
  uid: z.string(),
  state: z.enum(["held", "quarantined", "reserved", "withheld"]),
  since: time,
  origin: z.enum(["allocated", "assigned", "adopted", "handed-over"]),
  /** Why it is quarantined, reserved or withheld. */
  note: z.string().optional(),
  /** For a quarantine: its owner went while its cluster was detached, so another controller has most likely freed it. */
  endedWhileDetached: z.literal(true).optional(),
  /** Set when it stands in its space's `blocks`, where it may overlap others, and not in `taken`. */
  nests: z.literal(true).optional(),
  /** For a withheld address: it is no conflict if it is held too, as when a Node shows the address of its own claim. */
  mayBeHeld: z.literal(true).optional(),
  /** For a reservation: the list that it is a row of. It then stands in its space's `sources`, and not in `taken`. */
  source: z.string().optional(),
  /** For an owner that asks for several by name: which of its requests this is. */
  request: z.string().optional(),
  /** What the owner wanted the address for. */
  usedBy: z.object({ cluster: z.string().optional(), machine: z.string().optional() }).optional(),
  /** Who ran the command that recorded it. */
  by: z.string().optional(),
  /** The owning function's own record, such as where an egress address is placed. */
  detail: strings.optional(),
});
export type Allocation = z.infer<typeof allocation>;

/** A reservation that only its owner can take, and that outlasts each of that owner's allocations. */
export function isKept({ state, nests }: Allocation): boolean {
  return state === "reserved" && nests === true;
}

/** It keeps an address out of the pools without taking it, so the address may be held at the same time. */
export function isWithheld(allocation: Allocation): boolean {
  return allocation.state === "withheld" || isKept(allocation) || allocation.source !== undefined;
}

const alarm = z.object({ address: z.string(), reason: z.string(), message: z.string(), since: time });
export type Alarm = z.infer<typeof alarm>;

const coolDown = z.object({ range: z.string(), until: time });

const storedOwner = z.object({
  format: storedFormat,
  key: ownerKey,
  function: z.string(),
  revision: z.int(),
  updated: time,
  /** Its allocations. */
  holdings: z.array(allocation),
  alarms: z.array(alarm),
  /** The address that it gave back last, and that it gets again if it returns before that time. */
  coolDown: coolDown.optional(),
  /** The same for an owner that asks for several by name, by that name. */
  coolDowns: z.record(z.string(), coolDown).optional(),
});

/** Before format 3, only its note told such a quarantine from others. */
function withEnded(each: Allocation): Allocation {
  const hasEnded = each.state === "quarantined" && each.note?.includes("while the cluster was detached");
  return hasEnded ? { ...each, endedWhileDetached: true } : each;
}

export const ownerDocument = storedOwner.transform((owner) => ({
  ...owner,
  format: FORMAT as typeof FORMAT,
  holdings: owner.format < 3 ? owner.holdings.map(withEnded) : owner.holdings,
}));
export type OwnerDocument = z.infer<typeof ownerDocument>;

/** When the last cool-down ends in which the owner may return to an address, or 0 if it has none. */
export function lastCoolDownOf({ coolDown, coolDowns = {} }: OwnerDocument): number {
  return Math.max(0, ...[coolDown ?? [], Object.values(coolDowns)].flat().map(({ until }) => Date.parse(until)));
}

/** An owner has a range once at most in a space, so the two identify a block. */
export const block = z.object({
  range: z.string(),
  owner: ownerKey,
  labels: strings,
  withheld: z.literal(true).optional(),
  mayBeHeld: z.literal(true).optional(),
  kept: z.literal(true).optional(),
});
export type Block = z.infer<typeof block>;

export function blockFor(allocation: Allocation, owner: OwnerKey, labels: Record<string, string>): Block {
  const { range, mayBeHeld } = allocation;
  const [withheld, kept] = [isWithheld(allocation) || undefined, isKept(allocation) || undefined];
  return { range, owner, labels, withheld, mayBeHeld, kept };
}

/** A list of reservations that is kept elsewhere, such as in NetBox. shared/fleet/sources.ts copies it. */
const source = z.object({
  /** Packed like `taken`. It covers all the source's rows at every moment of a sync. */
  addresses: z.string(),
  /** The id of the latest sync that had something to change. An earlier one can write no more. */
  sync: z.string(),
  /** A digest of the rows, once that sync has recorded them all. */
  digest: z.string().optional(),
  /** Its rows have only been copied from another space, which does not count as a first sync. */
  isCopy: z.literal(true).optional(),
});

/** Cool-downs that end near each other are put off to one time. `earliest` is the first of their own ends. */
const ends = { until: time, earliest: time.optional() };
const packedCoolDown = z.object({ ...ends, packed: z.string() });
export type PackedCoolDown = z.infer<typeof packedCoolDown>;

/** One function of one cluster, in a space. */
const member = z.object({
  imported: z.boolean(),
  /** The time of the last import that was the first, or that found something unrecorded. */
  completeSince: time.optional(),
  /** Changes with each request for an import, so that an import which began before the request does not answer it. */
  importRequest: z.string().optional(),
  /**
   * Its cluster has come back without a registration, so another controller may have served it since the last import.
   */
  wasDetached: z.literal(true).optional(),
  /** The spaces that had no room to record all that it uses. They issue nothing, even once they have room again. */
  unrecordedIn: z.array(z.string()).optional(),
  /** What its config says, if its function has pools that can be independent. */
  independentPools: z.boolean().optional(),
  /** Only its own cluster waits for its import. */
  joining: z.literal(true).optional(),
  /** Its cluster was moved, renamed or retired. The entry stays so that a config which still names it has no effect. */
  left: z.literal(true).optional(),
  /**
   * The epoch of the cluster records at which it last changed. A process that has seen only an earlier one is refused.
   */
  epoch: z.int().optional(),
});
export type Member = z.infer<typeof member>;

/** How many addresses each namespace has from one pool. shared/ledger/tallies.ts keeps it. */
const tally = z.object({
  /** As decimal numbers. It is absent until the owners have been counted. */
  byNamespace: z.record(z.string(), z.string().regex(/^\d+$/)).optional(),
  /** Until then: the space's revision when one of the pool's allocations last began or ended. */
  changedAt: z.int().optional(),
});
export type Tally = z.infer<typeof tally>;

export const spaceDocument = z.object({
  format,
  name: z.string(),
  revision: z.int(),
  taken: z.string(),
  /** Each entry is one more owner of a range that `taken` already counts once. */
  contested: z.array(z.object({ range: z.string(), tenure: z.string(), owner: ownerKey })),
  packedCooling: z.array(packedCoolDown).optional(),
  packedBlocks: z.string().optional(),
  /**
   * Addresses that a waiter has asked for by name. Once one is free, it is kept for such a request `until` that time.
   */
  askedFor: z.array(z.object({ range: z.string(), until: time.optional() })).optional(),
  /** Format 1 and exports have these two lists in place of the packed fields. */
  cooling: z.array(z.object({ range: z.string(), ...ends })).optional(),
  blocks: z.array(block).optional(),
  /** By name. */
  sources: z.record(z.string(), source).optional(),
  /** By `cluster/pool`, for the pools that have had a quota. */
  tallies: z.record(z.string(), tally).optional(),
  /** By `cluster/function`. */
  members: z.record(z.string(), member),
  frozen: z.object({ since: time, reason: z.string() }).optional(),
  /** Each pool has a space of its own or, while they are `merging`, may still have addresses in one. */
  pools: z.enum(["independent", "merging"]).optional(),
});
export type SpaceDocument = z.infer<typeof spaceDocument>;

export const historyDocument = z.object({
  format,
  owner: ownerKey,
  holding: allocation,
  until: time,
  reason: z.string(),
  /** Who ran the command that ended it. */
  by: z.string().optional(),
});
export type HistoryDocument = z.infer<typeof historyDocument>;

/** A command that changed the ledger. */
export const commandDocument = z.object({ format, id: z.string(), at: time, by: z.string(), command: z.string() });
export type CommandDocument = z.infer<typeof commandDocument>;

/** The name of the `meta` document that holds the ledger's id. */
export const LEDGER_ID = "ledger";

export const metaDocument = z.object({ format, name: z.string(), value: z.string() });
export type MetaDocument = z.infer<typeof metaDocument>;

/** Percent-encoding keeps out the `/` that Firestore forbids, and keeps the separator unambiguous. */
export function documentId(...parts: string[]): string {
  return parts.map(encodeURIComponent).join(":");
}

export function ownerId({ cluster, group, kind, namespace, name }: OwnerKey): string {
  return documentId(cluster, group === impliedGroup(kind) ? kind : `${kind}.${group}`, namespace, name);
}

export function isSameOwner(a: OwnerKey, b: OwnerKey): boolean {
  return a.name === b.name && ownerId(a) === ownerId(b);
}

/** A reservation has no object, so it is its own owner. */
export function reservationKey(space: string, range: string): OwnerKey {
  return { cluster: "", group: "", kind: "Reservation", namespace: space, name: range };
}

export function describeOwner({ cluster, kind, namespace, name }: OwnerKey): string {
  return `${kind} ${namespace ? `${namespace}/` : ""}${name}${cluster ? ` in cluster ${cluster}` : ""}`;
}

export function memberName(cluster: string, functionName: string): string {
  return `${cluster}/${functionName}`;
}

export function clusterOf(member: string): string {
  return member.slice(0, member.indexOf("/"));
}

export const tags = {
  member: (member: string): string => `member:${member}`,
  space: (space: string): string => `space:${space}`,
  cooling: (cluster: string): string => `cooling:${cluster}`,
  block: (cidr: Range): string => `block:${formatCidr(cidr)}`,
  /** No Kubernetes name is longer, and a tag is a key in an index. */
  name: (name: string): string => `name:${name.toLowerCase().slice(0, 253)}`,
  hour: (time: string): string => `hour:${time.slice(0, 13)}`,
};

/** Whether it took its address at its `since`. One that an import has found took it at some unknown time before. */
export function wasIssued(allocation: Allocation): boolean {
  return allocation.origin !== "adopted" && !isWithheld(allocation);
}

/** An allocation is found by its blocks, by the names of those who have it, and by the hour in which it began. */
function tagsOf(owner: OwnerKey, allocation: Allocation): string[] {
  const { range, since, usedBy = {} } = allocation;
  const names = owner.cluster ? [owner.name, usedBy.machine ?? [], usedBy.cluster ?? []].flat() : [];
  const hours = wasIssued(allocation) ? [since] : [];
  return [...cidrsOf(parseRange(range)).map(tags.block), ...names.map(tags.name), ...hours.map(tags.hour)];
}

export function ownerWrite(document: OwnerDocument, expected: string | undefined): Write {
  const { key, holdings, alarms, updated } = document;
  const write = { collection: "owners", id: ownerId(key), body: JSON.stringify(document), expected } as const;
  const cooling = lastCoolDownOf(document) > 0 ? [tags.cooling(key.cluster)] : [];
  if (holdings.length + alarms.length === 0) {
    const expiresAt = Math.max(Date.parse(updated) + EMPTY_OWNER_KEPT_MS, lastCoolDownOf(document));
    return { ...write, tags: cooling, expiresAt };
  }
  const found = holdings.flatMap((each) => [tags.space(each.space), ...tagsOf(key, each)]);
  return { ...write, tags: [tags.member(memberName(key.cluster, document.function)), ...new Set(found), ...cooling] };
}

export function spaceWrite(document: SpaceDocument, expected: string | undefined): Write {
  return { collection: "spaces", id: documentId(document.name), body: JSON.stringify(document), expected, tags: [] };
}

export function historyWrite(document: HistoryDocument, keptDays: number): Write {
  const { owner, holding, until } = document;
  return {
    collection: "history",
    id: documentId(holding.tenure),
    body: JSON.stringify(document),
    expected: undefined,
    tags: [...new Set([...tagsOf(owner, holding), ...(isWithheld(holding) ? [] : [tags.hour(until)])])],
    expiresAt: Date.parse(until) + keptDays * DAY_MS,
  };
}

export function commandWrite(document: CommandDocument, keptDays: number): Write {
  const [id, body] = [documentId(document.id), JSON.stringify(document)];
  const expiresAt = Date.parse(document.at) + keptDays * DAY_MS;
  return { collection: "commands", id, body, expected: undefined, tags: [], expiresAt };
}

export function metaWrite(document: MetaDocument, expected: string | undefined): Write {
  return { collection: "meta", id: documentId(document.name), body: JSON.stringify(document), expected, tags: [] };
}

const anyFormat = z.object({ format: z.int() });

export function formatOf({ body }: Pick<Stored, "body">): number {
  return ifValid(() => parseJson(anyFormat, body).format) ?? FORMAT;
}

/** A document's `schema` has the field `format`, so a document of a later release never passes it. */
export function decode<T>(schema: z.ZodType<T>, { id, body }: Pick<Stored, "id" | "body">): T {
  try {
    return parseJson(schema, body);
  } catch (error) {
    const found = formatOf({ body });
    const cause =
      found > FORMAT
        ? `it has format ${found}, and this release reads up to ${FORMAT}: upgrade ipledger`
        : messageOf(error);
    throw new LedgerUnreadable(`cannot read ledger document ${id}: ${cause}`);
  }
}
