/**
 * Documents of formats 1 and 2 lack the tags by which an allocation is found by name or by time. The sweeps add those, a page at
 * a time. Until they are done, such a search reads every document.
 */

import {
  decode,
  FORMAT,
  formatOf,
  historyDocument,
  historyWrite,
  LEDGER_ID,
  metaDocument,
  metaWrite,
  ownerDocument,
  ownerWrite,
} from "./documents.ts";
import type { Records } from "./records.ts";
import { bytesOf, MOST_BYTES_IN_A_BATCH, type Stored, type Write } from "./store.ts";

/** The name of the `meta` document that says how far that has come, as `COLLECTION/ID`. It is empty at the end. */
export const RETAGGED = "retagged";
/** An owner comes first, since the history that its release writes has the tags. */
export const NOT_BEGUN = "owners/";

const MOST_WRITES = 400;

function cursorIn(stored: Stored | undefined): string {
  return stored ? decode(metaDocument, stored).value : "";
}

export async function isTagged(records: Records): Promise<boolean> {
  const [id, cursor] = await Promise.all([LEDGER_ID, RETAGGED].map((id) => records.get({ collection: "meta", id })));
  return id !== undefined && formatOf(id) === FORMAT && cursorIn(cursor) === "";
}

/** Takes one step, and says whether it should take another. It gives way to any other process that is at work. */
export async function retagSome(records: Records, historyDays: number): Promise<"more" | "busy" | "done"> {
  const stored = await records.get({ collection: "meta", id: RETAGGED });
  const [name, after] = cursorIn(stored).split("/");
  if (!name) return "done";
  const collection = name === "owners" ? name : "history";
  const page: Stored[] = (await records.pages(collection, undefined, after || undefined).next()).value ?? [];
  const writes: Write[] = [];
  let [value, bytes] = [collection === "owners" ? "history/" : "", 0];
  for (const each of page) {
    if (writes.length === MOST_WRITES || bytes > MOST_BYTES_IN_A_BATCH) break;
    value = `${collection}/${each.id}`;
    if (formatOf(each) === FORMAT) continue;
    const write =
      collection === "owners"
        ? ownerWrite(decode(ownerDocument, each), each.version)
        : { ...historyWrite(decode(historyDocument, each), historyDays), expected: each.version };
    writes.push(write);
    bytes += bytesOf([write]);
  }
  const advance = metaWrite({ format: FORMAT, name: RETAGGED, value }, stored?.version);
  return (await records.commit([...writes, advance])) === "conflict" ? "busy" : "more";
}
