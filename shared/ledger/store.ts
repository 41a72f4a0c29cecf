export const COLLECTIONS = ["meta", "spaces", "owners", "history", "commands"] as const;
/** Reports say how the functions fare, and nothing about an address. So they are no part of an export. */
export const REPORTS = "reports";
export type Collection = (typeof COLLECTIONS)[number] | typeof REPORTS;

export interface Key {
  collection: Collection;
  id: string;
}

export interface Stored {
  id: string;
  body: string;
  /** Opaque. It differs after every write that changes the document. */
  version: string;
}

export interface Read extends Key {
  /** The version that was read, or undefined when the document did not exist. */
  expected: string | undefined;
}

export interface Write extends Read {
  body: string;
  /** What `scan` can find the document by. */
  tags: string[];
  /** When the store may forget the document. Housekeeping only: it may stay readable for longer. */
  expiresAt?: number;
}

export interface Scan {
  /** Only documents with any of these tags: at most `MOST_TAGS_IN_A_SCAN`. */
  tags?: readonly string[];
  after?: string;
  limit: number;
}

/** Firestore's limit on the values of one `array-contains-any`. */
export const MOST_TAGS_IN_A_SCAN = 30;

/** More than a commit can add, so that expired documents never pile up, and few enough to go unnoticed. */
export const EXPIRED_PER_COMMIT = 500;

export interface Time {
  /** By the store's clock if it has one, and by this machine's otherwise. */
  now: number;
  /** A time that has surely come, even if this machine's clock is wrong. Only what ended before it may be forgotten. */
  reached: number;
}

/** All that the ledger asks of a database. Reads are strongly consistent. */
export interface Store {
  /** Tells this store from a copy of it, once it has been read. Every process that opens the same store gets the same text. */
  readonly location: string;
  /** Its database may have lost commits since it was opened. No call succeeds any more, and it must be opened again. */
  readonly isOutdated?: boolean;
  /** Reads all of them as of one moment. */
  get(keys: readonly Key[]): Promise<(Stored | undefined)[]>;
  /** The versions alone. A store has this if a large document costs it much more to read than a small one. */
  versions?(keys: readonly Key[]): Promise<(string | undefined)[]>;
  /** One page, in order of id. */
  scan(collection: Collection, scan: Scan): Promise<Stored[]>;
  /**
   * Writes all or nothing, and returns the new versions. "conflict" means that one of `writes` or `reads` has changed,
   * possibly because a resend of this very commit landed. After a rejection the outcome is unknown.
   */
  commit(writes: readonly Write[], reads?: readonly Read[]): Promise<string[] | "conflict">;
  /** As of the latest read. `own` is the time by this machine's clock. */
  time(own: number): Time;
  /** Why no call could succeed, for a store that can tell without one. An idle process is then not ready either. */
  fault?(): string | undefined;
  close(): Promise<void>;
}

/** The same store, with another way to commit. */
export function withCommit(store: Store, commit: Store["commit"]): Store {
  return {
    get location() {
      return store.location;
    },
    ...{ get: store.get.bind(store), versions: store.versions?.bind(store), scan: store.scan.bind(store), commit },
    ...{ time: store.time.bind(store), fault: store.fault?.bind(store), close: store.close.bind(store) },
  };
}

/** The same store, for a caller that must not be able to write. */
export function readOnly(store: Store): Store {
  return withCommit(store, () => Promise.reject(new Error("it was opened only for reading")));
}

/** Firestore takes 10 MiB in one request. The rest is room for two spaces' documents, which have up to 1 MiB each. */
export const MOST_BYTES_IN_A_COMMIT = 8_000_000;
/** Writes that need not land together share a commit only up to this size, which is sent well within a call's deadline. */
export const MOST_BYTES_IN_A_BATCH = 2_000_000;

/** What writes add to a request. A document's path and its fields' names take up to 300 bytes besides. */
export function bytesOf(writes: readonly Write[]): number {
  return writes.reduce(
    (sum, { id, body, tags }) => sum + Buffer.byteLength(`${id}${body}${tags.join("tag: ")}`) + 300,
    0,
  );
}
