import type { KubeObject } from "../kube/index.ts";
import type { Context, Decision } from "./function.ts";
import { type Ref, refTo } from "./message.ts";
import { forEachInParallel } from "./restart.ts";

type About = Pick<Decision, "space" | "address">;

export function bound(message: string, about: About): Decision {
  return { outcome: "bound", reason: "Bound", message, ...about };
}

export function released(message: string, about?: About): Decision {
  return { outcome: "released", reason: "Released", message, ...about };
}

export function unchanged(message: string, about?: About): Decision {
  return { outcome: "unchanged", reason: "UpToDate", message, ...about };
}

export function ignored(reason: string, message: string): Decision {
  return { outcome: "ignored", reason, message };
}

export const GONE = ignored("NotFound", "it does not exist");

export function waiting({ metadata }: KubeObject, reason: string, message: string): Decision {
  return { outcome: "waiting", reason, message, since: metadata.deletionTimestamp ?? metadata.creationTimestamp };
}

export function failed(reason: string, message: string): Decision {
  return { outcome: "failed", reason, message };
}

export function unknownKind({ kind, group }: Ref): Decision {
  return failed("MalformedMessage", `kind: ${kind}${group ? `.${group}` : ""} is not served by this function`);
}

/** Shows a decision on its object as an Event, and returns it. */
export async function tell(context: Context, object: KubeObject, decision: Decision): Promise<Decision> {
  const { outcome, reason, message } = decision;
  await context.event(object, {
    type: outcome === "waiting" || outcome === "failed" ? "Warning" : "Normal",
    reason,
    message,
  });
  return decision;
}

/**
 * Visits waiters in order, as many at once as there is `room` for, so that they share commits and yet the oldest get
 * the last addresses. With no room the next one is tried all the same: it may hold an address already, from a visit
 * that was cut short.
 */
export async function serveInOrder<T extends KubeObject>(
  context: Context,
  waiters: readonly T[],
  room: () => Promise<bigint>,
): Promise<{ unreached: T[]; stoppedBy?: Decision }> {
  const unreached = [...waiters];
  while (unreached.length > 0 && context.clock.now() < context.deadline) {
    const wave = unreached.splice(0, Math.max(1, Math.min(Number(await room()), 200)));
    const decisions = await Promise.all(wave.map((waiter) => context.visit(refTo(waiter))));
    const stoppedBy = decisions.find(({ reason }) => STOPS_THE_QUEUE.includes(reason));
    if (stoppedBy) return { unreached, stoppedBy };
  }
  return { unreached };
}

const STOPS_THE_QUEUE = ["PoolExhausted", "PoolNotReady", "SpaceFrozen", "ImportPending", "SpaceFull"];

/** Visits as many as there is time for. The rest are left to a reminder or the sweep. */
export function visitAll(context: Context, refs: readonly Ref[], atOnce: number): Promise<void> {
  return forEachInParallel(refs, atOnce, async (ref) => context.clock.now() < context.deadline && context.visit(ref));
}
