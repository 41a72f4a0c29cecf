import { randomUUID } from "node:crypto";
import { existsSync, realpathSync, statSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import type { Database, Key as LmdbKey, RootDatabase } from "lmdb";
import { batched } from "../base/coalesce.ts";
import { messageOf } from "../base/errors.ts";
import { dataFileIn, openDataFile } from "./data-file.ts";
import { type Mutex, openMutex } from "./folder-mutex.ts";
import { SteadyTime } from "./steady-time.ts";
import {
  type Collection,
  EXPIRED_PER_COMMIT,
  type Key,
  type Read,
  type Scan,
  type Store,
  type Stored,
  type Time,
  type Write,
} from "./store.ts";

interface Row {
  body: string;
  version: string;
  tags: string[];
  expiresAt?: number;
}

interface Commit {
  writes: readonly Write[];
  reads: readonly Read[];
  version: string;
}

/** The commits of one transaction that did not land, and why. */
type Refusals = Map<Commit, "conflict" | Error>;

/** The steady time's key. It is in no collection, so no scan and no export has it. */
const TIME = "time";

/** The ledger in a folder on this machine. Several processes may open it at once. */
export class EmbeddedStore implements Store {
  readonly location: string;
  private readonly inode: bigint;
  private readonly exclusively: Mutex;
  private readonly root: RootDatabase;
  private readonly rows: Database<Row, [Collection, string]>;
  /** Every document is also listed under the empty tag, which is what a scan without tags reads. */
  private readonly byTag: Database<true, [Collection, string, string]>;
  private readonly byExpiry: Database<true, [number, Collection, string]>;
  private readonly times: Database<number, string>;
  private readonly steady: SteadyTime;
  private readonly inNextTransaction = batched(Number.POSITIVE_INFINITY, (all: Commit[]) => this.transact(all));
  private isClosed = false;

  constructor(private readonly path: string) {
    this.exclusively = openMutex(path);
    this.root = openDataFile(path, this.exclusively);
    // The inode tells a copy that was put in the original's place from the original, which a process may still have
    // open.
    const { ino, mtimeMs } = statSync(dataFileIn(path), { bigint: true });
    this.inode = ino;
    this.location = `${realpathSync(path)} (inode ${this.inode})`;
    this.rows = this.openDatabase("documents");
    this.byTag = this.openDatabase("tags");
    this.byExpiry = this.openDatabase("expiry");
    this.times = this.openDatabase("documents");
    this.steady = new SteadyTime(this.times.get(TIME) ?? Math.min(Date.now(), Number(mtimeMs)));
  }

  async get(keys: readonly Key[]): Promise<(Stored | undefined)[]> {
    this.beginRead();
    return keys.map(({ collection, id }) => this.read(collection, id));
  }

  async scan(collection: Collection, { tags = [""], after = "", limit }: Scan): Promise<Stored[]> {
    this.beginRead();
    const ids = new Set<string>();
    for (const tag of tags) {
      for (const key of this.byTag.getKeys({ start: [collection, tag, after], limit: limit + 1 })) {
        if (key[0] !== collection || key[1] !== tag) break;
        if (key[2] !== after) ids.add(key[2]);
      }
    }
    return [...ids]
      .sort()
      .slice(0, limit)
      .flatMap((id) => this.read(collection, id) ?? []);
  }

  async commit(writes: readonly Write[], reads: readonly Read[] = []): Promise<string[] | "conflict"> {
    this.requireInPlace();
    const commit: Commit = { writes, reads, version: randomUUID() };
    const refusal = (await this.inNextTransaction(commit)).get(commit);
    // If the file went while this commit was under way, its address must not reach the cluster.
    this.requireInPlace();
    if (refusal instanceof Error) throw refusal;
    return refusal ?? writes.map(() => commit.version);
  }

  time(own: number): Time {
    return { now: own, reached: this.steady.read(this.times.get(TIME), Date.now()) };
  }

  /** An open file can be read and written after it has been deleted, but no other process would ever see those writes. */
  fault(): string | undefined {
    const file = dataFileIn(this.path);
    const inode = existsSync(file) ? statSync(file, { bigint: true, throwIfNoEntry: false })?.ino : undefined;
    if (inode === this.inode) return undefined;
    return `the ledger's file ${file} has been ${inode === undefined ? "deleted or moved" : "replaced"}. Put it back, or restart on the ledger that is to take its place`;
  }

  async close(): Promise<void> {
    this.isClosed = true;
    this.exclusively(() => void this.root.close());
  }

  private openDatabase<Value, K extends LmdbKey>(name: string): Database<Value, K> {
    return this.exclusively(() => this.root.openDB<Value, K>({ name }));
  }

  private requireInPlace(): void {
    const fault = this.fault();
    if (fault) throw new Error(fault);
  }

  private beginRead(): void {
    this.requireInPlace();
    // The cached read snapshot may predate another process's commit.
    this.root.resetReadTxn();
  }

  private async transact(commits: Commit[]): Promise<Refusals> {
    if (this.isClosed) throw new Error(`cannot write to ${dataFileIn(this.path)}: this process has closed it`);
    const refusals: Refusals = new Map();
    const applyEach = (): void => {
      for (const commit of commits) {
        try {
          if (this.conflicts(commit)) refusals.set(commit, "conflict");
          // A nested transaction is rolled back alone if a write in it throws.
          else this.root.transactionSync(() => this.apply(commit));
        } catch (error) {
          refusals.set(commit, new Error(messageOf(error)));
        }
      }
    };
    try {
      this.exclusively(() => this.root.transactionSync(applyEach));
    } catch (error) {
      throw new Error(`cannot write to ${dataFileIn(this.path)} (${messageOf(error)}): its disk may be full`);
    }
    // The changes that arrived while the disk was busy are taken in first, so that they share the next transaction.
    await setImmediate();
    return refusals;
  }

  private conflicts({ writes, reads }: Commit): boolean {
    return [...writes, ...reads].some(
      ({ collection, id, expected }) => this.read(collection, id)?.version !== expected,
    );
  }

  private apply({ writes, version }: Commit): void {
    const steady = this.steady.advance(this.times.get(TIME), Date.now());
    this.times.putSync(TIME, steady);
    const expired = [...this.byExpiry.getKeys({ end: [steady], limit: EXPIRED_PER_COMMIT })];
    for (const [, collection, id] of expired) this.remove(collection, id);
    for (const { collection, id, body, tags, ...write } of writes) {
      // What is written while the clock is behind would otherwise expire as soon as the clock is right again.
      const expiresAt = write.expiresAt && write.expiresAt + Math.max(0, steady - Date.now());
      this.remove(collection, id);
      this.rows.putSync([collection, id], { body, version, tags, expiresAt });
      for (const tag of ["", ...tags]) this.byTag.putSync([collection, tag, id], true);
      if (expiresAt !== undefined) this.byExpiry.putSync([expiresAt, collection, id], true);
    }
  }

  private read(collection: Collection, id: string): Stored | undefined {
    const row = this.rows.get([collection, id]);
    return row && { id, body: row.body, version: row.version };
  }

  private remove(collection: Collection, id: string): void {
    const row = this.rows.get([collection, id]);
    if (!row) return;
    this.rows.removeSync([collection, id]);
    for (const tag of ["", ...row.tags]) this.byTag.removeSync([collection, tag, id]);
    if (row.expiresAt !== undefined) this.byExpiry.removeSync([row.expiresAt, collection, id]);
  }
}
