/**
 * Lets one process at a time open, write or close the embedded ledger. LMDB's own lock covers only writes, and its other
 * steps race with them:
 *
 * - Opening reads the latest transaction's number, and later stores it for all processes. A commit in between is undone.
 * - The last process to close destroys the lock, even if another is just opening the file and has found that lock sound.
 *
 * The mutex is the write lock of a second, empty database, which the system releases when its holder dies. Neither race
 * can harm that database, because it is never written and never closed.
 */
import { join } from "node:path";
import { open } from "lmdb";
import { messageOf } from "../base/errors.ts";
import { LedgerUnavailable } from "./errors.ts";

/** The work is synchronous, because a process that exits while LMDB waits for it would hang with the lock held. */
export type Mutex = <T>(work: () => T) => T;

export function mutexOptionsIn(folder: string): { path: string; overlappingSync: false } {
  return { path: join(folder, "mutex.mdb"), overlappingSync: false };
}

export function openMutex(folder: string): Mutex {
  const options = mutexOptionsIn(folder);
  try {
    const database = open(options);
    return (work) => database.transactionSync(work);
  } catch (error) {
    throw new LedgerUnavailable(`cannot open the ledger's lock file ${options.path}: ${messageOf(error)}`);
  }
}
