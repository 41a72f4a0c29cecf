/** Keeps a function's report current between its sweeps, so that a new waiter or pool shows on the web page at once. */

import { Coalescer } from "../base/coalesce.ts";
import { type Context, type Ref, type Result, refKey } from "../controller/index.ts";
import type { SweepReport } from "../ledger/index.ts";
import { listed, MOST_LISTED, MOST_POOL_BYTES, packed } from "./report.ts";
import type { Swept } from "./sweep.ts";

type Listing = Pick<NonNullable<SweepReport["sweep"]>, "waiters" | "waiting" | "pools" | "oldestWaitSince">;

/** Every deletion waits for its consumer for a while. */
function isWaiter({ outcome, reason }: Result): boolean {
  return outcome === "waiting" && reason !== "ReleasePending" && reason !== "PoolInUse";
}

function withWaiter<T extends Listing>(listing: T, object: string, result: Result): T {
  const [{ waiters, waiting: before = [] }, { reason, message, since }] = [listing, result];
  const own = before.find((each) => each.object === object);
  const [entry] = isWaiter(result) ? listed([{ reason, message, object, since }]) : [];
  const isUnchanged = own?.message === entry?.message || result.outcome === "failed";
  if (isUnchanged || (!own && before.length >= MOST_LISTED)) return listing;
  const waiting = listed([...before.filter((each) => each !== own), ...(entry ? [entry] : [])]);
  // One that joins a list which the sweep had to cut short has most likely been counted.
  const count = Math.max(waiting.length, waiters - (entry ? 0 : 1));
  return { ...listing, waiting, waiters: count, oldestWaitSince: count > 0 ? listing.oldestWaitSince : undefined };
}

function withPool<T extends Listing>(listing: T, name: string, { pool: view, reason }: Result): T {
  const own = listing.pools.find((each) => each.name === name);
  const pool = view && packed({ ...view, waiting: own?.waiting ?? 0 });
  const isUnchanged = pool ? JSON.stringify(pool) === JSON.stringify(own) : !own || reason !== "NotFound";
  return isUnchanged
    ? listing
    : { ...listing, pools: [...listing.pools.filter((each) => each !== own), ...(pool ? [pool] : [])] };
}

export class Amendments {
  /** What this process last saw in the report. Another may have amended it since, which the next sweep puts right. */
  private known?: Listing;
  private readonly pending = new Map<string, Result>();
  private readonly writes = new Coalescer<void>();

  swept({ waiters, waiting, pools }: Swept): void {
    this.known = { waiters, waiting: listed(waiting), pools: pools.map(packed) };
  }

  /** Reads and writes nothing unless the result is news. A failure loses nothing that the next sweep will not report. */
  async note({ cluster, functionName, ledger }: Context, ref: Ref, result: Result): Promise<void> {
    const amend = <T extends Listing>(listing: T, [key, each]: [string, Result]): T =>
      withPool(withWaiter(listing, key, each), key, each);
    const known = this.known ?? { waiters: 0, pools: [] };
    if (amend(known, [refKey(ref), result]) === known && !this.pending.has(refKey(ref))) return;
    this.pending.set(refKey(ref), result);
    await this.writes.run("", async () => {
      const news = [...this.pending];
      await ledger.reports
        .sweep(cluster.name, functionName)
        .edit((report) => {
          const sweep = report?.sweep && news.reduce(amend, report.sweep);
          this.known = sweep ?? news.reduce(amend, known);
          return report && sweep !== report.sweep && hasRoom(sweep) ? { ...report, sweep } : undefined;
        })
        .catch(() => {});
      for (const [key, each] of news) if (this.pending.get(key) === each) this.pending.delete(key);
    });
  }
}

function hasRoom(listing: Listing | undefined): boolean {
  return JSON.stringify(listing?.pools).length <= MOST_POOL_BYTES;
}
