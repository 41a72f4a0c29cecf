import type { Database } from "lmdb";

/** It is in no collection, so no scan and no export has it. */
const KEY = "time";

/**
 * The embedded ledger's own time, by which it forgets. It follows the machine's clock, but never goes back, and gains
 * at most two seconds in one. So it makes up for a time in which nothing ran, and a jump of the clock deletes nothing.
 */
export class SteadyTime {
  private last: { time: number; monotonic: number };

  /** A file that has no time yet starts from when it was last written. */
  constructor(
    private readonly rows: Database<number, string>,
    writtenAt: number,
  ) {
    this.last = { time: rows.get(KEY) ?? Math.min(Date.now(), writtenAt), monotonic: performance.now() };
  }

  read(): number {
    const most = this.last.time + 2 * (performance.now() - this.last.monotonic);
    return Math.max(this.rows.get(KEY) ?? this.last.time, Math.min(Date.now(), Math.floor(most)));
  }

  /** Stores the time, inside a transaction, and returns it. */
  advance(): number {
    this.last = { time: this.read(), monotonic: performance.now() };
    this.rows.putSync(KEY, this.last.time);
    return this.last.time;
  }
}
