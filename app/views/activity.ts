/** The latest allocations, releases and operators' commands, in one list. */

import { formatRange } from "../../shared/ip/index.ts";
import type { OwnerKey } from "../../shared/ledger/index.ts";
import type { Change } from "../addresses/changes.ts";

export const ACTIVITY_KINDS = ["allocated", "reserved", "released", "command"] as const;

export interface Activity extends Partial<Pick<Change, "space" | "reason" | "by">> {
  kind: (typeof ACTIVITY_KINDS)[number];
  at: string;
  range?: string;
  holder?: OwnerKey;
  command?: string;
}

export type Command = { kind: "command"; at: number; by: string; command: string };

export function activityOf(entry: Change | Command): Activity {
  const at = new Date(entry.at).toISOString();
  if (entry.kind === "command") return { ...entry, at };
  const { owner: holder, space, range, reason, by } = entry;
  return { kind: kindOf(entry), at, space, range: formatRange(range), holder, reason, by };
}

export function kindOf(entry: Change | Command): Activity["kind"] {
  return entry.kind === "allocated" && entry.isReservation ? "reserved" : entry.kind;
}
