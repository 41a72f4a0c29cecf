/** The reason under which an error is logged and shown. */

import { CloudError, InputError } from "../base/errors.ts";
import type { Reason } from "../controller/index.ts";
import { LedgerMismatch } from "../fleet/mismatch.ts";
import { KubeError, NotServed, Outdated } from "../kube/index.ts";
import { Fenced, LedgerUnavailable, LedgerUnreadable, MembershipChanged, Refusal } from "../ledger/index.ts";

export function reasonOf(error: unknown): Reason {
  if (error instanceof LedgerUnavailable) return "LedgerUnavailable";
  if (error instanceof LedgerUnreadable) return "LedgerUnreadable";
  if (error instanceof LedgerMismatch) return "LedgerMismatch";
  if (error instanceof Refusal || error instanceof CloudError) return error.reason;
  if (error instanceof KubeError)
    return error.isUnreachable && error.method === "GET" ? "ClusterUnreachable" : "ApiError";
  if (error instanceof NotServed) return "ApiNotServed";
  if (error instanceof Fenced || error instanceof Outdated || error instanceof MembershipChanged)
    return "KeepsChanging";
  return error instanceof InputError ? "InvalidObject" : "InternalError";
}
