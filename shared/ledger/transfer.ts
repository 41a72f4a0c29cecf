/** A whole ledger as one JSON value: its backup, and the way from one kind of store to the other. */

import * as z from "zod";
import { Failure, InputError } from "../base/errors.ts";
import { parse, parseJson } from "../base/schema.ts";
import { quote } from "../base/text.ts";
import { formatRange, IpSet, parseRange } from "../ip/index.ts";
import { CLUSTERS, parseClusters } from "./clusters.ts";
import { endsOf } from "./cool-downs.ts";
import {
  blockFor,
  commandDocument,
  commandWrite,
  decode,
  FORMAT,
  format,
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
import { allocationsOf, type Ledger } from "./ledger.ts";
import { awaiting } from "./members.ts";
import { Space } from "./space.ts";
import { bytesOf, COLLECTIONS, type Collection, MOST_BYTES_IN_A_BATCH, type Time, type Write } from "./store.ts";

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
export type Export = z.infer<typeof exportSchema>;

export async function exportLedger(ledger: Ledger): Promise<Export> {
  const all = async <T>(collection: Collection, schema: z.ZodType<T>): Promise<T[]> =>
    (await ledger.records.scan(collection)).map((stored) => decode(schema, stored));
  const shapes = async (): Promise<string> =>
    (await ledger.clusters()).clusters.map(({ epoch, change }) => `${epoch} ${change?.epoch}`).join();
  for (;;) {
    const before = await shapes();
    // History is read before owners, so an allocation that ends meanwhile is in neither, and never in both.
    const history = await all("history", historyDocument);
    const owners = await all("owners", ownerDocument);
    const meta = await all("meta", metaDocument);
    const spaces = (await ledger.spaces()).map((space) => unpacked(space, owners, ledger.records.time));
    const commands = await all("commands", commandDocument);
    // Had a `cluster` command begun or ended meanwhile, the records would not fit the members and the owners.
    if (before === (await shapes())) return { format: FORMAT, meta, spaces, owners, history, commands };
  }
}

/** Programs read exports, so cool-downs and blocks are lists there, and each block names its allocation. */
function unpacked(space: Space, owners: readonly OwnerDocument[], time: Time): SpaceDocument {
  const { packedCooling: _, packedBlocks: __, tallies: ___, ...document } = space.toDocument(time);
  const cooling = space.coolDowns
    .filter(({ until }) => until > time.reached)
    .flatMap((each) => each.addresses.ranges.map((range) => ({ range: formatRange(range), ...endsOf(each) })));
  const nested =
    space.blocks.length > 0 ? allocationsOf(owners).filter(({ allocation }) => allocation.space === space.name) : [];
  const allocations = new Map(
    nested.map(({ owner, allocation }) => [`${ownerId(owner)} ${allocation.range}`, allocation.tenure]),
  );
  const blocks = space.blocks.map((block) => ({
    tenure: allocations.get(`${ownerId(block.owner)} ${block.range}`) ?? "",
    ...block,
  }));
  return { ...document, revision: space.revision, cooling, blocks };
}

export function parseExport(text: string): Export {
  const value = parseJson(z.looseObject({ format: z.int() }), text);
  if (value.format > FORMAT)
    throw new InputError(`has format ${value.format}, and this release reads up to ${FORMAT}: upgrade ipledger`);
  const exported = parse(exportSchema, value);
  if (exported.cluster !== undefined)
    throw new InputError(
      `has only cluster ${quote(exported.cluster)}, so it is no whole ledger: export without --cluster`,
    );
  return exported;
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
  const allocations = allocationsOf(owners).sort(
    (a, b) => Number(seconds.has(a.allocation.tenure)) - Number(seconds.has(b.allocation.tenure)),
  );
  for (const { owner, allocation } of allocations) {
    const { space: name, range, tenure, nests, source } = allocation;
    const space = rebuilt.get(name) ?? new Space(name);
    const ownLabels = labels.get(`${name} ${ownerId(owner)} ${range}`) ?? {};
    if (source) rebuilt.set(name, space.withRowOf(source, parseRange(range)));
    else if (nests) rebuilt.set(name, space.withBlock(blockFor(allocation, owner, ownLabels)));
    else rebuilt.set(name, space.take(parseRange(range), tenure, owner));
  }
  return [...rebuilt.values()].map((space) => {
    const members = [...Object.keys(space.members), ...ledger.expectedMembers(space.name).map(({ member }) => member)];
    return awaiting(space, members, "loaded");
  });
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
  const writes = [
    ...exported.history.map((document) => historyWrite(document, keptDays)),
    ...(exported.commands ?? []).map((document) => commandWrite(document, keptDays)),
    ...exported.owners.map((document) => ownerWrite(document, undefined)),
    ...spacesOf(exported, ledger).map((space) => spaceWrite(space.toDocument(time), undefined)),
    ...exported.meta
      .toSorted((a, b) => Number(a.name === LEDGER_ID) - Number(b.name === LEDGER_ID))
      .map((document) => metaWrite(withoutLocation(document), undefined)),
  ];
  const remaining = new Map(writes.map((write) => [`${write.collection}/${write.id}`, write]));
  for (const collection of COLLECTIONS) {
    for (const { id, body } of await ledger.records.scan(collection)) {
      const isFromThisLoad =
        remaining.get(`${collection}/${id}`)?.body === body && !(collection === "meta" && id === LEDGER_ID);
      // A load that was cut short has left the record of its own command.
      if (!isFromThisLoad && collection !== "commands")
        throw new Failure("Refused", "the ledger is not empty: load an export into a new folder or database");
      remaining.delete(`${collection}/${id}`);
    }
  }
  for (const batch of dryRun ? [] : inBatches([...remaining.values()])) {
    if ((await ledger.records.commit(batch)) === "conflict")
      throw new Failure("Refused", "something else is writing to this ledger: stop it, and start again");
  }
  return { spaces: exported.spaces.length, owners: exported.owners.length, history: exported.history.length };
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
