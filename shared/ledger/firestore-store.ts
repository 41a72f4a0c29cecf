import {
  type DocumentReference,
  type DocumentSnapshot,
  FieldPath,
  FieldValue,
  Firestore,
  type ReadOptions,
  Timestamp,
} from "@google-cloud/firestore";
import * as z from "zod";
import { googleCredentials } from "../base/google.ts";
import type { Collection, Key, Read, Scan, Store, Stored, Time, Write } from "./store.ts";

/** gRPC's NOT_FOUND, ALREADY_EXISTS and FAILED_PRECONDITION: the three ways in which an expectation fails. */
const conflictError = z.object({ code: z.literal([5, 6, 9]) });

const notFound = z.object({ code: z.literal(5) });

/** Plain conditional writes over gRPC, never transactions: a killed instance would hold their locks for a minute. */
export class FirestoreStore implements Store {
  readonly location: string;
  private readonly firestore: Firestore;
  private readonly signedIn: () => Promise<unknown>;
  private readAt = 0;

  constructor(
    private readonly project: string,
    private readonly database: string,
  ) {
    this.location = `Firestore ${project}/${database}`;
    this.firestore = new Firestore({ projectId: project, databaseId: database });
    this.signedIn = googleCredentials(project, process.env.FIRESTORE_EMULATOR_HOST);
  }

  async get(keys: readonly Key[]): Promise<(Stored | undefined)[]> {
    return (await this.snapshots(keys)).map(storedFrom);
  }

  async versions(keys: readonly Key[]): Promise<(string | undefined)[]> {
    const snapshots = await this.snapshots(keys, { fieldMask: ["expiresAt"] });
    return snapshots.map(({ updateTime }) => updateTime && versionOf(updateTime));
  }

  async scan(collection: Collection, { tags, after, limit }: Scan): Promise<Stored[]> {
    await this.signedIn();
    let query = this.firestore.collection(collection).orderBy(FieldPath.documentId()).limit(limit);
    if (tags) query = query.where("tags", "array-contains-any", tags);
    if (after) query = query.startAfter(after);
    const { docs, readTime } = await query.get().catch(this.explain);
    this.readAt = readTime.toMillis();
    return docs.flatMap((snapshot) => storedFrom(snapshot) ?? []);
  }

  async commit(writes: readonly Write[], reads: readonly Read[] = []): Promise<string[] | "conflict"> {
    await this.signedIn();
    const batch = this.firestore.batch();
    for (const { body, tags, expiresAt, expected, ...key } of writes) {
      const fields = { body, tags, ...(expiresAt !== undefined && { expiresAt: Timestamp.fromMillis(expiresAt) }) };
      if (expected === undefined) batch.create(this.reference(key), fields);
      else batch.update(this.reference(key), { expiresAt: FieldValue.delete(), ...fields }, unchangedSince(expected));
    }
    // Only a write can have a precondition. These two change nothing, so the document keeps its version.
    for (const { expected, ...key } of reads) {
      if (expected === undefined) batch.delete(this.reference(key), { exists: false });
      else batch.update(this.reference(key), { absent: FieldValue.delete() }, unchangedSince(expected));
    }
    try {
      return (await batch.commit()).slice(0, writes.length).map((result) => versionOf(result.writeTime));
    } catch (error) {
      if (conflictError.safeParse(error).success) return "conflict";
      throw error;
    }
  }

  time(own: number): Time {
    return { now: this.readAt || own, reached: this.readAt };
  }

  close(): Promise<void> {
    return this.firestore.terminate();
  }

  private async snapshots(keys: readonly Key[], options: ReadOptions = {}): Promise<DocumentSnapshot[]> {
    await this.signedIn();
    const references = keys.map((key) => this.reference(key));
    const snapshots = await this.firestore.getAll(...references, options).catch(this.explain);
    this.readAt = snapshots[0]?.readTime.toMillis() ?? this.readAt;
    return snapshots;
  }

  /** A missing document is no error in a read. A missing database is, with an empty message. */
  private readonly explain = (error: unknown): never => {
    if (!notFound.safeParse(error).success) throw error;
    throw new Error(`project ${this.project} has no Firestore database named ${this.database}`);
  };

  private reference({ collection, id }: Key): DocumentReference {
    return this.firestore.collection(collection).doc(id);
  }
}

function versionOf(time: Timestamp): string {
  return `${time.seconds}:${time.nanoseconds}`;
}

function unchangedSince(version: string): { lastUpdateTime: Timestamp } {
  const [seconds = 0, nanoseconds = 0] = version.split(":").map(Number);
  return { lastUpdateTime: new Timestamp(seconds, nanoseconds) };
}

function storedFrom(snapshot: DocumentSnapshot): Stored | undefined {
  return (
    snapshot.updateTime && {
      id: snapshot.id,
      body: String(snapshot.get("body")),
      version: versionOf(snapshot.updateTime),
    }
  );
}
