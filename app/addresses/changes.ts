/** The allocations and releases of the last weeks, from which forecasts, the activity and past maps are worked out. */

import { parseRange, type Range } from "../../shared/ip/index.ts";
import { type Allocation, type Ledger, type OwnerKey, wasIssued } from "../../shared/ledger/index.ts";

export const DAY_MS = 86_400_000;
/** Four weeks even out weekends, and are little to read. */
export const RECENT_DAYS = 28;

export interface Change {
  kind: "allocated" | "released";
  at: number;
  owner: OwnerKey;
  space: string;
  range: Range;
  /** When the allocation began. */
  since: number;
  isReservation: boolean;
  /** Why it was reserved or released. */
  reason?: string;
  /** Who ran the command that made the change. */
  by?: string;
}

export function recentStart(ledger: Ledger): number {
  return ledger.now() - RECENT_DAYS * DAY_MS;
}

/** Newest first. */
export async function readChanges(ledger: Ledger, from = recentStart(ledger)): Promise<Change[]> {
  const { current, history } = await ledger.searchSince(from);
  const changes: Change[] = [];
  const add = (owner: OwnerKey, allocation: Allocation, end?: Pick<Change, "at" | "reason" | "by">): void => {
    const [{ space, state, note, by }, since] = [allocation, Date.parse(allocation.since)];
    const about = { owner, space, range: parseRange(allocation.range), since, isReservation: state === "reserved" };
    if (end) changes.push({ kind: "released", ...about, ...end });
    if (since >= from && wasIssued(allocation))
      changes.push({ kind: "allocated", at: since, ...about, reason: about.isReservation ? note : undefined, by });
  };
  for (const { owner, allocation } of current) add(owner, allocation);
  for (const { owner, holding, until, reason, by } of history)
    add(owner, holding, { at: Date.parse(until), reason, by });
  return changes.sort((a, b) => b.at - a.at);
}
