/** The record of who ran which command that changed the ledger. */

import { compare } from "../base/text.ts";
import { type CommandDocument, commandDocument, commandWrite, decode } from "./documents.ts";
import type { Ledger } from "./ledger.ts";
import { REPORTS, type Store } from "./store.ts";

/**
 * Adds the record to the command's first commit. So a command that changes nothing leaves none, and one that is killed
 * after its first change has left it.
 */
export function recordingCommand(store: Store, command: CommandDocument, keptDays: number): Store {
  let isRecorded = false;
  let recording: Promise<unknown> | undefined;
  const commit: Store["commit"] = async (writes) => {
    while (recording) await recording;
    if (isRecorded || writes.every(({ collection }) => collection === REPORTS)) return store.commit(writes);
    const first = recordWith(writes);
    recording = Promise.allSettled([first]).then(() => {
      recording = undefined;
    });
    return first;
  };
  const recordWith: Store["commit"] = async (writes) => {
    const record = commandWrite(command, keptDays);
    // An earlier commit may have landed without an answer, and the record with it.
    const [stored] = await store.get([record]);
    const versions = await store.commit(stored ? writes : [...writes, record]);
    isRecorded = versions !== "conflict";
    return versions === "conflict" ? versions : versions.slice(0, writes.length);
  };
  return {
    location: store.location,
    get: (keys) => store.get(keys),
    scan: (collection, scan) => store.scan(collection, scan),
    close: () => store.close(),
    commit,
  };
}

/** Oldest first. */
export async function commandsIn({ records }: Ledger): Promise<CommandDocument[]> {
  const commands = (await records.scan("commands")).map((stored) => decode(commandDocument, stored));
  return commands.sort((a, b) => compare(a.at, b.at));
}
