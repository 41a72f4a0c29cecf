import { backoff, type Clock, pause, withDeadline } from "../base/clock.ts";
import { batched } from "../base/coalesce.ts";
import { messageOf } from "../base/errors.ts";
import { inChunks } from "../base/lists.ts";
import { decode, documentId, spaceDocument } from "./documents.ts";
import { LedgerUnavailable } from "./errors.ts";
import { Space } from "./space.ts";
import {
  type Collection,
  type Key,
  MOST_TAGS_IN_A_SCAN,
  type Read,
  type Scan,
  type Store,
  type Stored,
  type Time,
  type Write,
} from "./store.ts";

/** Firestore's client resends for ten minutes and takes no deadline of its own. */
const CALL_DEADLINE_MS = 10_000;
const PAGE_SIZE = 500;
/** A scan by id reads past the last space that it wants, and a space may have 1 MiB. */
const SPACES_IN_A_PAGE = 10;
/** A space may take some megabytes once it is decoded. */
const MOST_DECODED_SPACES = 8;

/** Below this size, to ask for a document's version first would cost more than it saves. */
const LARGE_BYTES = 4000;
const MOST_LARGE_KEPT = 8;

/** So that one slow call does not hold up every read behind it. */
const READS_AT_ONCE = 2;

function pathOf({ collection, id }: Key): string {
  return `${collection}/${id}`;
}

/** A store with deadlines, paging and decoding. Every failure of the store comes out as LedgerUnavailable. */
export class Records {
  private readonly getTogether = this.together((keys) => this.store.get(keys));
  private readonly versionsTogether = this.together(async (keys) => (await this.store.versions?.(keys)) ?? []);
  /** The large documents that were read last, by path. */
  private readonly large = new Map<string, Stored>();
  /** The spaces that were read last. A space is read afresh every time, and decoded again only if it has changed. */
  private decoded: Space[] = [];
  /** Reads and writes are kept apart because a full disk fails only the writes. */
  private readonly failures: { read?: string; write?: string } = {};
  /** How many commits have lost to another. */
  conflicts = 0;

  constructor(
    private readonly store: Store,
    private readonly clock: Clock,
  ) {}

  /** Why the store cannot be used: it says so itself, or the latest write or the latest read failed. */
  get failure(): string | undefined {
    return this.store.fault?.() ?? this.failures.write ?? this.failures.read;
  }

  get time(): Time {
    return this.store.time(this.clock.now());
  }

  get(key: Key): Promise<Stored | undefined> {
    return this.getTogether(key);
  }

  /** The same as `get`, for a document that has most likely not changed since its last read, and may list a whole fleet. */
  async getAgain(key: Key): Promise<Stored | undefined> {
    const path = pathOf(key);
    const known = this.large.get(path);
    const isCurrent = known && (await this.versionsTogether(key)) === known.version;
    const stored = isCurrent ? known : await this.get(key);
    this.large.delete(path);
    if (this.store.versions && stored && stored.body.length > LARGE_BYTES) this.large.set(path, stored);
    for (const oldest of [...this.large.keys()].slice(0, -MOST_LARGE_KEPT)) this.large.delete(oldest);
    return stored;
  }

  async space(name: string, how: "get" | "getAgain" = "get"): Promise<Space> {
    const stored = await this[how]({ collection: "spaces", id: documentId(name) });
    if (!stored) return new Space(name);
    const known = this.decoded.find((each) => each.name === name);
    const space = known?.version === stored.version ? known : spaceFrom(stored);
    this.decoded = [space, ...this.decoded.filter((each) => each !== known)].slice(0, MOST_DECODED_SPACES);
    return space;
  }

  /** Every document of a collection, or those with any of the tags. */
  async scan(collection: Collection, tags?: readonly string[]): Promise<Stored[]> {
    const found: Stored[] = [];
    for await (const page of this.pages(collection, tags)) found.push(...page);
    return found;
  }

  /** The same as `scan`, for more documents than fit in memory. Without tags they come in order of id, from `after` on. */
  async *pages(collection: Collection, tags?: readonly string[], after?: string): AsyncGenerator<Stored[]> {
    const seen = new Set<string>();
    for (const some of tags ? inChunks(tags, MOST_TAGS_IN_A_SCAN) : [undefined]) {
      for await (const page of this.pagesOf(collection, { tags: some, after, limit: PAGE_SIZE }))
        yield some ? page.filter(({ id }) => !seen.has(id) && seen.add(id)) : page;
    }
  }

  /** Whether no cluster and no command has ever recorded anything here. */
  async isBlank(): Promise<boolean> {
    const firsts = (["meta", "spaces"] as const).map((each) => this.call(this.store.scan(each, { limit: 1 })));
    return (await Promise.all(firsts)).flat().length === 0;
  }

  /** The spaces that are named `NAME/…`. */
  async spacesUnder(name: string): Promise<Space[]> {
    const [prefix, found] = [documentId(`${name}/`), [] as Space[]];
    for await (const page of this.pagesOf("spaces", { after: prefix, limit: SPACES_IN_A_PAGE })) {
      found.push(...page.filter(({ id }) => id.startsWith(prefix)).map(spaceFrom));
      if (!page.at(-1)?.id.startsWith(prefix)) break;
    }
    return found;
  }

  async commit(writes: readonly Write[], reads?: readonly Read[]): Promise<string[] | "conflict"> {
    const versions = await this.call(this.store.commit(writes, reads), "write");
    if (versions === "conflict") this.conflicts++;
    return versions;
  }

  /** Commits the write that `edit` makes of a document, if any, and calls it again whenever that loses to another. */
  async edit(key: Key, edit: (stored?: Stored) => Write | undefined | Promise<Write | undefined>): Promise<void> {
    for (let losses = 0; losses < 30; losses++) {
      const write = await edit(await this.get(key));
      if (!write || (await this.commit([write])) !== "conflict") return;
      await pause(this.clock, backoff(this.clock, losses, 20, 500));
    }
    throw new LedgerUnavailable("the ledger is too busy: every commit lost to another");
  }

  private async *pagesOf(collection: Collection, scan: Scan): AsyncGenerator<Stored[]> {
    for (let { after } = scan; ; ) {
      const page = await this.call(this.store.scan(collection, { ...scan, after }));
      yield page;
      if (page.length < scan.limit) return;
      after = page.at(-1)?.id;
    }
  }

  /** Reads that arrive while the store is busy share one later call, so a burst costs few round trips. */
  private together<T>(read: (keys: Key[]) => Promise<T[]>): (key: Key) => Promise<T | undefined> {
    const readAll = async (keys: Key[]): Promise<Map<string, T | undefined>> => {
      const distinct = new Map(keys.map((key) => [pathOf(key), key]));
      const found = await this.call(read([...distinct.values()]));
      return new Map([...distinct.keys()].map((path, i) => [path, found[i]]));
    };
    const join = batched(Number.POSITIVE_INFINITY, readAll, READS_AT_ONCE);
    return async (key) => (await join(key)).get(pathOf(key));
  }

  private async call<T>(request: Promise<T>, kind: "read" | "write" = "read"): Promise<T> {
    try {
      const result = await withDeadline(this.clock, CALL_DEADLINE_MS, request);
      this.failures[kind] = undefined;
      return result;
    } catch (error) {
      this.failures[kind] = `the ledger is unavailable: ${messageOf(error)}`;
      throw new LedgerUnavailable(this.failures[kind]);
    }
  }
}

const unpackedSpace = spaceDocument.transform((document) => Space.from(document));

export function spaceFrom(stored: Stored): Space {
  return decode(unpackedSpace, stored).with({ bytes: Buffer.byteLength(stored.body), version: stored.version });
}
