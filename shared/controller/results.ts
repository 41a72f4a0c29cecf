import type { KubeObject } from "../kube/index.ts";
import type { ClusterContext, Result } from "./context.ts";
import type { Ref } from "./message.ts";
import type { Reason } from "./reasons.ts";
import { forEachInParallel } from "./restart.ts";

type About = Pick<Result, "space" | "address">;

export function bound(message: string, about: About): Result {
  return { outcome: "bound", reason: "Bound", message, ...about };
}

export function released(message: string, about?: About): Result {
  return { outcome: "released", reason: "Released", message, ...about };
}

export function unchanged(message: string, about?: About): Result {
  return { outcome: "unchanged", reason: "UpToDate", message, ...about };
}

export function ignored(reason: Reason, message: string): Result {
  return { outcome: "ignored", reason, message };
}

export const GONE = ignored("NotFound", "it does not exist");

export function waiting({ metadata }: KubeObject, reason: Reason, message: string): Result {
  return { outcome: "waiting", reason, message, since: metadata.deletionTimestamp ?? metadata.creationTimestamp };
}

export function failed(reason: Reason, message: string): Result {
  return { outcome: "failed", reason, message };
}

export function unknownKind({ kind, group }: Ref): Result {
  return failed("MalformedMessage", `kind: ${kind}${group ? `.${group}` : ""} is not served by this function`);
}

/** Shows a result on its object as an Event, and returns it. */
export async function tell(context: ClusterContext, object: KubeObject, result: Result): Promise<Result> {
  const { outcome, reason, message } = result;
  await context.event(object, {
    type: outcome === "waiting" || outcome === "failed" ? "Warning" : "Normal",
    reason,
    message,
  });
  return result;
}

/** Reconciles as many as there is time for. The rest are left to a reminder or the sweep. */
export function reconcileAll(context: ClusterContext, refs: readonly Ref[], atOnce: number): Promise<void> {
  return forEachInParallel(
    refs,
    atOnce,
    async (ref) => context.clock.monotonic() < context.deadline && context.reconcile(ref),
  );
}
