/**
 * A source is a list of reservations that is kept elsewhere: in NetBox, or in a CSV file. A sync makes the ledger's
 * copy equal to it, in three steps:
 *
 * 1. One commit reserves all the list's addresses in the space's document, beside those that it had before.
 * 2. Batches of commits record each row, for `whois` and the history.
 * 3. One commit frees what the list no longer has.
 *
 * So a sync that is cut short has freed nothing, and the next one finishes it.
 */

import { createHash } from "node:crypto";
import { groupBy, inChunks } from "../base/lists.ts";
import { compare, listSome } from "../base/text.ts";
import type { Finding } from "../controller/index.ts";
import { withRestarts } from "../controller/restart.ts";
import { formatRange, IpSet, overlaps, parseRange, type Range } from "../ip/index.ts";
import type { OwnedAllocation } from "../ledger/index.ts";
import {
  allocationsOf,
  type Draft,
  describeOwner,
  isOutdated,
  type Ledger,
  MembershipChanged,
  MOST_SPACE_BYTES,
  memberName,
  OWNERS_AT_ONCE,
  Refusal,
  reservationKey,
  type Source,
  type Space,
} from "../ledger/index.ts";

/** More than anybody deletes by hand between two syncs. */
const MOST_FREED_ADDRESSES = 100n;
/** A few rows are everyday work in a short list too. */
const FEW_ROWS = 4;

export interface SourceRow {
  /** What the source calls the row. */
  key: string;
  range: Range;
  note: string;
}

export interface SyncPlan {
  name: string;
  /** The space as it was before the source was read. */
  before: Space;
  rows: SourceRow[];
  added: SourceRow[];
  updated: SourceRow[];
  dropped: SourceRow[];
}

/** Another sync of the same source has begun since this one read it, and has the newer list. */
export class Superseded extends Error {}

function functionOf(space: string, name: string): string {
  return `source/${space}/${name}`;
}

function identityOf({ key, range }: SourceRow): string {
  return `${key} ${formatRange(range)}`;
}

function digestOf(rows: readonly SourceRow[]): string {
  const lines = rows.map((row) => `${identityOf(row)} ${row.note}`).sort(compare);
  return createHash("sha256").update(JSON.stringify(lines)).digest("hex").slice(0, 32);
}

function addressesOf(rows: readonly SourceRow[]): IpSet {
  return IpSet.of(rows.map(({ range }) => range));
}

async function storedRows(ledger: Ledger, space: string, name: string): Promise<SourceRow[]> {
  return allocationsOf(await ledger.ownersOf(memberName("", functionOf(space, name)))).map(({ owner, allocation }) => ({
    key: owner.name.slice(name.length + 1),
    range: parseRange(allocation.range),
    note: allocation.note ?? "",
  }));
}

/** `before` must have been read before the rows were, so that a slow sync cannot undo a later one. */
export async function planSync(ledger: Ledger, before: Space, name: string, rows: SourceRow[]): Promise<SyncPlan> {
  const isSame = before.sources.get(name)?.digest === digestOf(rows);
  const stored = new Map(
    (isSame ? rows : await storedRows(ledger, before.name, name)).map((row) => [identityOf(row), row]),
  );
  const wanted = new Set(rows.map(identityOf));
  return {
    ...{ name, before, rows },
    added: rows.filter((row) => !stored.has(identityOf(row))),
    updated: rows.filter((row) => (stored.get(identityOf(row)) ?? row).note !== row.note),
    dropped: [...stored.values()].filter((row) => !wanted.has(identityOf(row))),
  };
}

/** The addresses that pools could issue after this sync, and not before. */
function freedBy({ before, name, rows }: SyncPlan): IpSet {
  return (before.sources.get(name)?.addresses ?? IpSet.empty).subtract(addressesOf(rows)).subtract(before.taken);
}

/** A list that has been cut short, or that a permission hides a part of, looks just like one with rows deleted. */
function isMassRelease(plan: SyncPlan): boolean {
  const { rows, added, dropped } = plan;
  const freed = freedBy(plan);
  const freeing = dropped.filter(({ range }) => freed.overlaps(range)).length;
  const rowsBefore = rows.length - added.length + dropped.length;
  return freed.size > MOST_FREED_ADDRESSES || (freeing > FEW_ROWS && freeing > rowsBefore / 5);
}

export function describeChanges({ added, updated, dropped }: SyncPlan): string {
  return `${added.length} added, ${updated.length} updated, ${dropped.length} dropped`;
}

/** Holds a mass release back unless it is confirmed. What the list has gained is reserved either way. */
export async function withoutMassRelease(
  plan: SyncPlan,
  confirm: (question: string) => Promise<boolean>,
  howToConfirm: string,
): Promise<{ plan: SyncPlan; findings: Finding[] }> {
  if (!isMassRelease(plan)) return { plan, findings: [] };
  const space = plan.before.name;
  const some = listSome(
    plan.dropped.map(({ range }) => formatRange(range)),
    3,
  );
  const lost = `source ${plan.name} of space ${space} has lost ${freedBy(plan).size} addresses (${some})`;
  if (await confirm(`The ${lost}. Free them?`)) return { plan, findings: [] };
  const message = `${lost}, which stay reserved. To free them, ${howToConfirm}`;
  return { plan: withoutDrops(plan), findings: [{ severity: "problem", reason: "MassRelease", message, space }] };
}

/** The same sync, but that it keeps every row. */
export function withoutDrops(plan: SyncPlan): SyncPlan {
  return { ...plan, rows: [...plan.rows, ...plan.dropped], dropped: [] };
}

export interface SyncOptions {
  /** Of the cluster records. The sync fails if a cluster has since begun to leave the space, without the new rows. */
  epoch?: number;
  whyDropped?: string;
  /** The source as the last commit leaves it. */
  finally?(source: Source): Source | undefined;
  isCopy?: true;
}

export async function applySync(ledger: Ledger, plan: SyncPlan, options: SyncOptions = {}): Promise<void> {
  const { name, before, rows } = plan;
  const { epoch, isCopy, whyDropped = `it is no longer in source ${name}` } = options;
  const [seen, addresses, digest] = [before.sources.get(name), addressesOf(rows), digestOf(rows)];
  if (seen?.digest === digest && seen.isCopy === isCopy && !options.finally) return;
  const sync = ledger.clock.uniqueId();
  const requireTurn = (space: Space, ...ids: (string | undefined)[]): void => {
    if (!ids.includes(space.sources.get(name)?.sync))
      throw new Superseded(`another sync of source ${name} in space ${space.name} has begun meanwhile`);
    if (epoch !== undefined && isOutdated(space, { epoch }))
      throw new MembershipChanged(`the clusters of space ${space.name} have just changed: try again`);
  };

  await ledger.editSpace(before.name, (space) => {
    requireTurn(space, seen?.sync, sync);
    const own = space.sources.get(name)?.addresses ?? IpSet.empty;
    const both = addresses.union(own);
    const growth = both.pack().length - own.pack().length;
    if (growth > 0 && space.bytes + growth >= MOST_SPACE_BYTES)
      throw new Refusal("SpaceFull", `space ${space.name} has no room for the rows of source ${name}: split it`);
    return space.withSource(name, { addresses: both, sync, isCopy });
  });

  const byKey = groupBy(rows, ({ key }) => key);
  // A superseded sync may have recorded further rows after this one planned, and before the commit above.
  const { added, updated, dropped } = await planSync(ledger, await ledger.space(before.name), name, rows);
  const keys = [...new Set([...added, ...updated, ...dropped].map(({ key }) => key))];
  for (const batch of inChunks(keys, OWNERS_AT_ONCE)) {
    await withRestarts(ledger.clock, async () => {
      const owners = await Promise.all(
        batch.map((key) => ledger.owner(reservationKey(before.name, `${name}/${key}`), functionOf(before.name, name))),
      );
      await ledger.changeAll(owners, before.name, (drafts) => {
        for (const [i, draft] of drafts.entries()) {
          requireTurn(draft.space, sync);
          record(draft, name, byKey.get(batch[i] ?? "") ?? [], whyDropped);
        }
      });
    });
  }

  await ledger.editSpace(before.name, (space) => {
    const source = { addresses, sync, digest, isCopy };
    const last = options.finally ? options.finally(source) : source;
    requireTurn(space, sync, last?.sync);
    return space.withSource(name, last);
  });
}

function record(draft: Draft, source: string, rows: readonly SourceRow[], whyDropped: string): void {
  for (const allocation of draft.allocations)
    if (!rows.some(({ range }) => formatRange(range) === allocation.range)) draft.release(allocation, whyDropped);
  for (const { range, note } of rows) {
    const known = draft.allocations.find((allocation) => allocation.range === formatRange(range));
    if (!known) draft.exclude({ state: "reserved", note, source }, range);
    else if (known.note !== note) draft.amend(known, { note });
  }
}

/** For a move: adds a source's rows, or those that touch `within`, to the source of that name in another space. */
export function copySource(ledger: Ledger, name: string, from: string, to: string, within?: IpSet): Promise<void> {
  const copy = async (): Promise<void> => {
    const before = await ledger.space(to);
    const [own, arriving] = [await storedRows(ledger, to, name), await storedRows(ledger, from, name)];
    const rows = [...arriving.filter(({ range }) => within?.overlaps(range) ?? true), ...own];
    const plan = await planSync(ledger, before, name, [...new Map(rows.map((row) => [identityOf(row), row])).values()]);
    const target = before.sources.get(name);
    if (plan.added.length > 0) await applySync(ledger, plan, { isCopy: target ? target.isCopy : true });
  };
  return withRestarts(ledger.clock, copy, [Superseded]);
}

export interface Overlap {
  row: SourceRow;
  held: OwnedAllocation;
}

/** The rows that cover an address which a cluster's object has. The object keeps it. */
export function overlapsOf(rows: readonly SourceRow[], allocations: readonly OwnedAllocation[]): Overlap[] {
  const reserved = addressesOf(rows);
  const byRange = new Map(rows.map((row) => [formatRange(row.range), row]));
  return allocations.flatMap((held) => {
    const { range: text, state } = held.allocation;
    const range = parseRange(text);
    if ((state !== "held" && state !== "quarantined") || !reserved.overlaps(range)) return [];
    const row = byRange.get(text) ?? rows.find((each) => overlaps(each.range, range));
    return row ? [{ row, held }] : [];
  });
}

export function overlapFinding({ row, held: { owner, allocation } }: Overlap): Omit<Finding, "ref" | "object"> {
  const { space, range: address } = allocation;
  const message = `${formatRange(row.range)} (${row.note}) is reserved, but ${describeOwner(owner)} has ${address}`;
  return { severity: "problem", reason: "InUseElsewhere", message, space, address };
}
