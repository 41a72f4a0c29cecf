/** Runs a sync, and says how it went: to the ledger for `ipledger status`, and to the log. */

import { isDeepStrictEqual } from "node:util";
import { backoff, isRecent, pause } from "../base/clock.ts";
import { messageOf } from "../base/errors.ts";
import { groupBy } from "../base/lists.ts";
import type { Reason } from "../controller/index.ts";
import type { Log } from "../controller/log.ts";
import { describeChanges, Superseded } from "../fleet/sources.ts";
import type { SyncReport } from "../ledger/index.ts";
import { type Ledger, NETBOX } from "../ledger/index.ts";
import { reasonOf } from "../worker/errors.ts";
import { NetBoxError } from "./client.ts";
import type { NetBoxConfig } from "./config.ts";
import type { NetBoxSync, NetBoxSyncOptions } from "./sync.ts";
import { syncNetBox } from "./sync.ts";

export const SYNC_EVERY_MS = 5 * 60_000;
/** An idle sync leaves the report alone until it is this old. Then it writes the time, as a sign of life. */
const REPORT_EVERY_MS = 3 * SYNC_EVERY_MS;
export const SYNC_OVERDUE_MS = 2 * REPORT_EVERY_MS;
/** The report counts them all. */
const MOST_LOGGED_FINDINGS = 20;

function reasonOfSyncError(error: unknown): Reason {
  return error instanceof NetBoxError ? error.reason : reasonOf(error);
}

export async function syncAndReport(
  config: NetBoxConfig,
  ledger: Ledger,
  options: NetBoxSyncOptions,
): Promise<NetBoxSync> {
  if (options.dryRun) return syncNetBox(config, ledger, options);
  const report = (edit: (before: SyncReport, at: string) => SyncReport): Promise<void> =>
    ledger.reports.sync(config.space).edit((before = {}) => {
      const now = ledger.clock.now();
      const last = before.failure?.at ?? before.sync?.at ?? "";
      const isSame = isDeepStrictEqual(edit(before, last), before) && isRecent(Date.parse(last), now, REPORT_EVERY_MS);
      return isSame ? undefined : edit(before, new Date(now).toISOString());
    });
  const done = await syncNetBox(config, ledger, options).catch(async (error: unknown) => {
    const failure = { reason: reasonOfSyncError(error), message: messageOf(error) };
    // If the ledger is what has failed, the first error says more than this one.
    if (!(error instanceof Superseded))
      await report((before, at) => ({ ...before, failure: { ...failure, at } })).catch(() => {});
    throw error;
  });
  const findings = [...groupBy(done.findings, ({ reason }) => reason)].map(([reason, same]) => ({
    ...{ reason, message: same[0].message, count: same.length },
  }));
  await report((_, at) => ({ sync: { at, reserved: done.plan.rows.length, mirrored: done.mirrored, findings } }));
  return done;
}

export function describeSync({ plan, mirror, mirrored }: NetBoxSync): string {
  const reserved = `${plan.rows.length} rows reserved (${describeChanges(plan)})`;
  if (!mirror) return reserved;
  const { created, changed, deleted } = mirror;
  return `${reserved}; ${mirrored} mirrored (${created.length} created, ${changed.length} changed, ${deleted.length} deleted)`;
}

/** For a sync that nobody watches. Returns whether it came to its end. */
export async function syncAndLog(
  config: NetBoxConfig,
  ledger: Ledger,
  parent: Log,
  signal: AbortSignal,
): Promise<boolean> {
  const [log, started] = [parent.with({ function: NETBOX, space: config.space }), ledger.clock.monotonic()];
  try {
    const done = await syncAndReport(config, ledger, { signal });
    for (const { reason, message, address } of done.findings.slice(0, MOST_LOGGED_FINDINGS))
      log.write("warning", message, { outcome: "finding", reason, address });
    const durationMs = ledger.clock.monotonic() - started;
    log.write("info", `synced with NetBox: ${describeSync(done)}`, { outcome: "synced", reason: "Synced", durationMs });
    return true;
  } catch (error) {
    // The other sync has read NetBox later than this one.
    if (error instanceof Superseded) return true;
    log.write("error", `cannot sync with NetBox: ${messageOf(error)}`, {
      outcome: "failed",
      reason: reasonOfSyncError(error),
    });
    return false;
  }
}

/** Syncs until `signal` aborts. After a failure it tries again sooner, since the space may be waiting for its first. */
export async function keepSyncing(config: NetBoxConfig, ledger: Ledger, log: Log, signal: AbortSignal): Promise<void> {
  const { clock } = ledger;
  for (let failures = 0; !signal.aborted; ) {
    failures = (await syncAndLog(config, ledger, log, signal)) ? 0 : failures + 1;
    await pause(clock, failures ? backoff(clock, failures, 2000, SYNC_EVERY_MS) : SYNC_EVERY_MS, signal);
  }
}
