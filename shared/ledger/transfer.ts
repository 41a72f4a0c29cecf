/** A whole ledger as one JSON value: its backup, and the way from one kind of store to the other. */

import * as z from "zod";
import { Failure, InputError, within } from "../base/errors.ts";
import { groupBy, inChunks } from "../base/lists.ts";
import { parse } from "../base/schema.ts";
import { compare, quote } from "../base/text.ts";
import { formatRange, IpSet, parseRange, type Range } from "../ip/index.ts";
import { CLUSTERS, parseClusters } from "./clusters.ts";
import { endsOf } from "./cool-downs.ts";
import {
  blockFor,
  commandDocument,
  commandWrite,
  decode,
  FORMAT,
  format,
  type HistoryDocument,
  historyDocument,
  historyWrite,
  LEDGER_ID,
  type MetaDocument,
  metaDocument,
  metaWrite,
  type OwnerDocument,
  ownerDocument,
  ownerId,
  ownerWrite,
  type SpaceDocument,
  spaceDocument,
  spaceWrite,
} from "./documents.ts";
import { allocationsOf, type Ledger, type OwnedAllocation } from "./ledger.ts";
import { awaiting } from "./members.ts";
import { Space } from "./space.ts";
import {
  bytesOf,
  COLLECTIONS,
  type Collection,
  MOST_BYTES_IN_A_BATCH,
  type Stored,
  type Time,
  type Write,
} from "./store.ts";

const MOST_WRITES_IN_A_COMMIT = 400;

const exportSchema = z.object({
  format,
  /** Set in an export that has only this cluster's owners and history. */
  cluster: z.string().optional(),
  meta: z.array(metaDocument),
  spaces: z.array(spaceDocument),
  owners: z.array(ownerDocument),
  history: z.array(historyDocument),
  commands: z.array(commandDocument).optional(),
});
/** The history of a busy year does not fit in memory, so it comes in pages. Each call begins it anew. */
export type Export = Omit<z.infer<typeof exportSchema>, "history"> & {
  history(): AsyncIterable<HistoryDocument[]> | Iterable<HistoryDocument[]>;
};

export async function exportLedger(ledger: Ledger): Promise<Export> {
  const all = async <T>(collection: Collection, schema: z.ZodType<T>): Promise<T[]> => {
    const found: T[] = [];
    for await (const page of ledger.records.pages(collection)) found.push(...page.map((each) => decode(schema, each)));
    return found;
  };
  const shapes = async (): Promise<string> =>
    (await ledger.clusters()).clusters.map(({ epoch, change }) => `${epoch} ${change?.epoch}`).join();
  for (;;) {
    const [before, startedAt] = [await shapes(), ledger.now()];
    const owners = await all("owners", ownerDocument);
    const meta = await all("meta", metaDocument);
    const bySpace = groupBy(allocationsOf(owners), ({ allocation }) => allocation.space);
    const spaces = (await ledger.spaces()).map((space) =>
      unpacked(space, bySpace.get(space.name) ?? [], ledger.records.time),
    );
    const commands = await all("commands", commandDocument);
    const history = (): AsyncIterable<HistoryDocument[]> => historyBeside(owners, startedAt, ledger);
    // Had a `cluster` command begun or ended meanwhile, the records would not fit the members and the owners.
    if (before === (await shapes())) return { format: FORMAT, meta, spaces, owners, history, commands };
  }
}

/** An allocation that has ended since its owner was read is left out, so that none is in the export twice. */
async function* historyBeside(
  owners: readonly OwnerDocument[],
  readAt: number,
  ledger: Ledger,
): AsyncGenerator<HistoryDocument[]> {
  const standing = new Set(owners.flatMap(({ holdings }) => holdings.map(({ tenure }) => tenure)));
  for await (const page of ledger.records.pages("history")) {
    yield page
      .map((each) => decode(historyDocument, each))
      .filter(({ holding, until }) => !standing.has(holding.tenure) || Date.parse(until) < readAt);
  }
}

/** Programs read exports, so cool-downs and blocks are lists there, and each block names its allocation. */
function unpacked(space: Space, its: readonly OwnedAllocation[], time: Time): SpaceDocument {
  const { packedCooling: _, packedBlocks: __, tallies: ___, ...document } = space.toDocument(time);
  const cooling = space.coolDowns
    .filter(({ until }) => until > time.reached)
    .flatMap((each) => each.addresses.ranges.map((range) => ({ range: formatRange(range), ...endsOf(each) })));
  const nested = space.blocks.length > 0 ? its : [];
  const allocations = new Map(
    nested.map(({ owner, allocation }) => [`${ownerId(owner)} ${allocation.range}`, allocation.tenure]),
  );
  const blocks = space.blocks.map((block) => ({
    tenure: allocations.get(`${ownerId(block.owner)} ${block.range}`) ?? "",
    ...block,
  }));
  return { ...document, revision: space.revision, cooling, blocks };
}

type Pages = () => Iterable<unknown[]>;

/** The items of the two long lists have been taken out of `rest`. All are checked here, before anything is loaded. */
export function parseExport(rest: unknown, owners: Pages, history: Pages): Export {
  const value = parse(z.looseObject({ format: z.int() }), rest);
  if (value.format > FORMAT)
    throw new InputError(`has format ${value.format}, and this release reads up to ${FORMAT}: upgrade ipledger`);
  const exported = parse(exportSchema, value);
  if (exported.cluster !== undefined)
    throw new InputError(
      `has only cluster ${quote(exported.cluster)}, so it is no whole ledger: export without --cluster`,
    );
  for (const _ of checked("history", historyDocument, history));
  return {
    ...exported,
    owners: [...checked("owners", ownerDocument, owners)].flat(),
    history: () => checked("history", historyDocument, history),
  };
}

function* checked<T>(field: string, schema: z.ZodType<T>, pages: Pages): Generator<T[]> {
  let count = 0;
  for (const page of pages()) yield page.map((item) => within(`${field}[${count++}]`, () => parse(schema, item)));
}

/**
 * An export of a ledger in use is no snapshot, so each space is rebuilt from its owners' allocations. And it may be
 * old, so each space stays closed until its members have been imported again.
 */
function spacesOf({ spaces, owners }: Export, ledger: Ledger): Space[] {
  const emptied = spaces.map((document) =>
    Space.from(document).with({ taken: IpSet.empty, contested: [], blocks: [], tallies: {} }),
  );
  const rebuilt = new Map(emptied.map((space) => [space.name, space]));
  const labels = new Map(
    spaces.flatMap(({ name, blocks = [] }) =>
      blocks.map((block) => [`${name} ${ownerId(block.owner)} ${block.range}`, block.labels] as const),
    ),
  );
  // Whoever was the second owner of a contested address stays the second.
  const seconds = new Set(spaces.flatMap(({ contested }) => contested.map(({ tenure }) => tenure)));
  for (const [name, its] of groupBy(allocationsOf(owners), ({ allocation }) => allocation.space)) {
    const blocks = its
      .filter(({ allocation }) => allocation.nests && !allocation.source)
      .map(({ owner, allocation }) =>
        blockFor(allocation, owner, labels.get(`${name} ${ownerId(owner)} ${allocation.range}`) ?? {}),
      );
    const plain = its.filter(({ allocation }) => !allocation.nests && !allocation.source);
    let space = withTaken((rebuilt.get(name) ?? new Space(name)).with({ blocks }), plain, seconds);
    for (const [key, rows] of groupBy(its, ({ allocation }) => allocation.source)) {
      if (!key) continue;
      const source = space.sources.get(key) ?? { addresses: IpSet.empty, sync: "" };
      const addresses = source.addresses.union(IpSet.of(rows.map(({ allocation }) => parseRange(allocation.range))));
      space = space.withSource(key, { ...source, addresses, digest: undefined });
    }
    rebuilt.set(name, space);
  }
  return [...rebuilt.values()].map((space) => {
    const members = [...Object.keys(space.members), ...ledger.expectedMembers(space.name).map(({ member }) => member)];
    return awaiting(space, members, "loaded");
  });
}

/** To take an address copies the whole set, so those that overlap no other are taken together. */
function withTaken(space: Space, allocations: readonly OwnedAllocation[], seconds: ReadonlySet<string>): Space {
  const sorted = allocations
    .map(({ owner, allocation: { range, tenure } }) => ({ owner, tenure, range: parseRange(range) }))
    .sort((a, b) => compare(a.range.first, b.range.first));
  const [apart, overlapping]: [Range[], typeof sorted] = [[], []];
  for (const each of sorted) {
    if (seconds.has(each.tenure) || each.range.first <= (apart.at(-1)?.last ?? -1n)) overlapping.push(each);
    else apart.push(each.range);
  }
  return overlapping
    .sort((a, b) => Number(seconds.has(a.tenure)) - Number(seconds.has(b.tenure)))
    .reduce(
      (taken, { range, tenure, owner }) => taken.take(range, tenure, owner),
      space.with({ taken: IpSet.of(apart) }),
    );
}

/** With the old location, the loaded ledger would count as a copy. It records its own location at first use. */
function withoutLocation(document: MetaDocument): MetaDocument {
  if (document.name !== CLUSTERS) return document;
  return { ...document, value: JSON.stringify({ ...parseClusters(document.value), location: undefined }) };
}

/**
 * The ledger's id is written last. Until then no cluster accepts this ledger, and a load that was cut short can be
 * repeated.
 */
export async function loadExport(
  ledger: Ledger,
  exported: Export,
  dryRun = false,
): Promise<Record<"spaces" | "owners" | "history", number>> {
  // A new store has no time of its own yet, so nothing is left out or expires on the word of this machine's clock.
  const latest = exported.owners.reduce((time, { updated }) => Math.max(time, Date.parse(updated)), 0) || ledger.now();
  const time = { now: latest, reached: 0 };
  const keptDays = ledger.options.historyDays + Math.max(0, Math.ceil((ledger.now() - latest) / 86_400_000));
  const last = [
    ...spacesOf(exported, ledger).map((space) => spaceWrite(space.toDocument(time), undefined)),
    ...exported.meta
      .toSorted((a, b) => Number(a.name === LEDGER_ID) - Number(b.name === LEDGER_ID))
      .map((document) => metaWrite(withoutLocation(document), undefined)),
  ];
  async function* batches(): AsyncGenerator<Write[]> {
    for await (const page of exported.history()) yield* inBatches(page.map((each) => historyWrite(each, keptDays)));
    yield* inBatches((exported.commands ?? []).map((each) => commandWrite(each, keptDays)));
    for (const page of inChunks(exported.owners, MOST_WRITES_IN_A_COMMIT))
      yield* inBatches(page.map((each) => ownerWrite(each, undefined)));
    yield* inBatches(last);
  }
  const isResumed = await requireOnlyThisLoad(ledger, batches);
  let history = 0;
  for await (const batch of batches()) {
    history += batch.filter(({ collection }) => collection === "history").length;
    if (dryRun) continue;
    const stored = isResumed ? await Promise.all(batch.map((write) => storedAt(ledger, write))) : [];
    const missing = batch.filter((_, i) => !stored[i]);
    if (missing.length > 0 && (await ledger.records.commit(missing)) === "conflict")
      throw new Failure("Refused", "something else is writing to this ledger: stop it, and start again");
  }
  return { spaces: exported.spaces.length, owners: exported.owners.length, history };
}

function storedAt({ records }: Ledger, { collection, id }: Write): Promise<Stored | undefined> {
  return records.get({ collection, id });
}

/** Throws unless all that the ledger has is from a load of this export that was cut short. Returns whether it has anything. */
async function requireOnlyThisLoad(ledger: Ledger, batches: () => AsyncIterable<Write[]>): Promise<boolean> {
  const notEmpty = new Failure("Refused", "the ledger is not empty: load an export into a new folder or database");
  if (await ledger.records.get({ collection: "meta", id: LEDGER_ID })) throw notEmpty;
  let [all, unexplained] = [0, 0];
  for (const collection of COLLECTIONS) {
    for await (const { length } of ledger.records.pages(collection)) {
      all += length;
      // A load that was cut short has left the record of its own command.
      if (collection !== "commands") unexplained += length;
    }
  }
  for await (const batch of unexplained > 0 ? batches() : []) {
    const stored = await Promise.all(batch.map((write) => storedAt(ledger, write)));
    unexplained -= batch.filter(
      ({ collection, body }, i) => collection !== "commands" && stored[i]?.body === body,
    ).length;
  }
  if (unexplained > 0) throw notEmpty;
  return all > 0;
}

function* inBatches(writes: readonly Write[]): Generator<Write[]> {
  let batch: Write[] = [];
  let bytes = 0;
  for (const write of writes) {
    if (batch.length === MOST_WRITES_IN_A_COMMIT || bytes > MOST_BYTES_IN_A_BATCH) {
      yield batch;
      [batch, bytes] = [[], 0];
    }
    batch.push(write);
    bytes += bytesOf([write]);
  }
  if (batch.length > 0) yield batch;
}
