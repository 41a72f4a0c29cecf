/** Opens the embedded ledger's file, and refuses one that is damaged. */
import { spawnSync } from "node:child_process";
import { statSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { open, type RootDatabase } from "lmdb";
import * as z from "zod";
import { messageOf } from "../base/errors.ts";
import { parse } from "../base/schema.ts";
import { LedgerUnavailable, LedgerUnreadable } from "./errors.ts";
import { type Mutex, mutexOptionsIn } from "./folder-mutex.ts";

const OPTIONS = {
  noSubdir: false,
  encoding: "json",
  // Without overlapping sync a commit resolves only once it is on disk: a power cut cannot forget an issued address.
  overlappingSync: false,
} as const;

const statistics = z.object({ lastPageNumber: z.number(), pageSize: z.number() });
/** LMDB's own codes are negative. The others are the operating system's. */
const lmdbError = z.object({ code: z.number().negative() });

export function dataFileIn(folder: string): string {
  return join(folder, "data.mdb");
}

export function openDataFile(folder: string, exclusively: Mutex): RootDatabase {
  const file = dataFileIn(folder);
  const damaged = (how: string): LedgerUnreadable =>
    new LedgerUnreadable(
      `the ledger's file ${file} is damaged: ${how}. See "The ledger's file is damaged" in docs/runbook.md`,
    );
  const root = exclusively(() => {
    // LMDB would take an empty file for a new ledger.
    if (statSync(file, { throwIfNoEntry: false })?.size === 0)
      throw damaged("it is empty, and may be deleted if this ledger was never used");
    try {
      return open({ path: folder, ...OPTIONS });
    } catch (error) {
      if (lmdbError.safeParse(error).success) throw damaged(messageOf(error));
      throw new LedgerUnavailable(`cannot open the ledger's file ${file}: ${messageOf(error)}`);
    }
  });
  // The header is read first, because a commit by another process makes the file grow before it changes the header.
  const { lastPageNumber, pageSize } = parse(statistics, root.getStats());
  const [expected, { size }] = [(lastPageNumber + 1) * pageSize, statSync(file)];
  if (size < expected && !canBeRead(folder)) throw damaged(`it has ${size} of its ${expected} bytes`);
  return root;
}

/**
 * A sound file may be short too, when its last pages are free ones that were never written. Only reading it all tells
 * the two apart. To read a missing page ends a process with SIGBUS, so a child process does that.
 */
function canBeRead(folder: string): boolean {
  const script = `const [{ open }, [mutex, data]] = [require(process.argv[1]), JSON.parse(process.argv[2])];
    const root = open(mutex).transactionSync(() => open(data));
    for (const name of [...root.getKeys()]) for (const _ of root.openDB({ name }).getRange());`;
  const library = createRequire(import.meta.url).resolve("lmdb");
  const options = JSON.stringify([mutexOptionsIn(folder), { path: folder, ...OPTIONS, readOnly: true }]);
  const { status, signal, error } = spawnSync(process.execPath, ["-e", script, library, options], { stdio: "ignore" });
  // A child that could not start, or that was killed from outside, says nothing of the file.
  if (error || signal === "SIGKILL" || signal === "SIGTERM")
    throw new LedgerUnavailable(`cannot check the ledger's file ${dataFileIn(folder)}: ${error?.message ?? signal}`);
  return status === 0;
}
