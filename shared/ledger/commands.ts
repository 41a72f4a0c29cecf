/** The record of who ran which command that changed the ledger. */

import pLimit from "p-limit";
import { compare } from "../base/text.ts";
import { type CommandDocument, commandDocument, commandWrite, decode } from "./documents.ts";
import type { Ledger } from "./ledger.ts";
import { REPORTS, type Store, withCommit } from "./store.ts";

/**
 * Adds the record to the command's first commit. So a command that changes nothing leaves none, and one that is killed
 * after its first change has left it.
 */
export function recordingCommand(store: Store, command: Omit<CommandDocument, "at">, keptDays: number): Store {
  let isRecorded = false;
  const inTurn = pLimit(1);
  const commit: Store["commit"] = async (writes, reads) => {
    if (isRecorded) return store.commit(writes, reads);
    const record = commandWrite({ ...command, at: new Date(store.time(Date.now()).now).toISOString() }, keptDays);
    // An earlier commit may have landed without an answer, and the record with it.
    const [stored] = await store.get([record]);
    const versions = await store.commit(stored ? writes : [...writes, record], reads);
    isRecorded = versions !== "conflict";
    return versions;
  };
  return withCommit(store, (writes, reads) =>
    isRecorded || writes[0]?.collection === REPORTS ? store.commit(writes, reads) : inTurn(commit, writes, reads),
  );
}

/** Oldest first. */
export async function commandsIn({ records }: Ledger): Promise<CommandDocument[]> {
  const commands = (await records.scan("commands")).map((stored) => decode(commandDocument, stored));
  return commands.sort((a, b) => compare(a.at, b.at));
}
