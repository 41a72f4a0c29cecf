import type { Reason } from "./reasons.ts";

export type Severity = "debug" | "info" | "warning" | "error";

export const OUTCOMES = [
  // How the reconcile of one object ended.
  "bound",
  "moved",
  "released",
  "waiting",
  "failed",
  "unchanged",
  "ignored",
  // What the ledger came to record.
  "adopted",
  "quarantined",
  "imported",
  // Reports.
  "announced",
  "heartbeat",
  "swept",
  "usage",
  "finding",
  "alarm",
  "probed",
  "synced",
] as const;
export type Outcome = (typeof OUTCOMES)[number];

/**
 * Every field that a line can have, besides `app`, `severity`, `time` and `message`. Alerts and queries depend on them.
 */
export interface LogFields {
  deployment?: string;
  cluster?: string;
  function?: string;
  object?: string;
  space?: string;
  address?: string;
  outcome?: Outcome;
  reason?: Reason;
  durationMs?: number;
  trace?: string;
  pool?: string;
  usedPercent?: number;
  free?: number;
  waiters?: number;
  waitedSeconds?: number;
  stack_trace?: string;
}

export interface Log {
  write(severity: Severity, message: string, fields?: LogFields): void;
  with(fields: LogFields): Log;
}

export type LogSink = (severity: Severity, message: string, fields: LogFields) => void;

export function logTo(sink: LogSink, bound: LogFields = {}): Log {
  return {
    write: (severity, message, fields) => sink(severity, message, { ...bound, ...fields }),
    with: (fields) => logTo(sink, { ...bound, ...fields }),
  };
}
