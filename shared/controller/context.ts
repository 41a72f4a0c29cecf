/** What a function is given when it is called, and what it gives back. */

import type { Clock } from "../base/clock.ts";
import type { Kube, KubeObject, Notice } from "../kube/index.ts";
import type { ClusterShape, Ledger, Owner, Turn } from "../ledger/index.ts";
import type { Log, Outcome } from "./log.ts";
import type { Ref } from "./message.ts";
import type { PoolView } from "./pool-view.ts";
import type { Snapshot } from "./reader.ts";
import type { Reason } from "./reasons.ts";

export interface Result {
  outcome: Extract<Outcome, "bound" | "moved" | "released" | "waiting" | "failed" | "unchanged" | "ignored">;
  reason: Reason;
  message: string;
  space?: string;
  address?: string;
  /** When the wait began, for the alert on long waits. */
  since?: string;
  /** For a pool: what it offers now. */
  pool?: Omit<PoolView, "waiting">;
}

export interface SweepState {
  /** The latest result for each object that it has reconciled, directly or through a queue, by `refKey`. */
  results: Map<string, Result>;
  /** What it has listed. This may be out of date, so it can show that there is work, and never what to write. */
  listed?: Snapshot;
}

/** The context of a function that holds no addresses. It has no ledger, so it cannot issue one. */
export interface ClusterContext<Config = unknown, Cloud = unknown> {
  cluster: ClusterShape;
  functionName: string;
  config: Config;
  cloud: Cloud;
  kube: Kube;
  clock: Clock;
  log: Log;
  /** Set in a sweep. */
  sweep?: SweepState;
  /** Past this time of the monotonic clock, a reconcile starts no further ones, and leaves the rest to a later message. */
  deadline: number;
  /** Set for an object that has a place in a line. */
  turn?: Turn;
  /** Lower for an object that this process saw earlier. It orders waiters that were created in the same second. */
  arrivalOf(ref: Ref): number;
  /** Writes a Kubernetes Event. It never throws, because an Event is not worth failing for. */
  event(object: KubeObject, notice: Notice): Promise<void>;
  /**
   * For writes to an object that no consumer waits for. In a message they are put off while other requests are being made.
   * A failure is ignored and a crash loses them, so the object must look unfinished until they are made.
   */
  later(object: KubeObject, job: (kube: Kube) => Promise<unknown>): Promise<void>;
  /** Reconciles another object, with its own restarts and log line. Such calls must not form a cycle. */
  reconcile(ref: Ref, turn?: Turn): Promise<Result>;
  /** Runs a job once for all the reconciles of this process that ask for it at the same time. */
  shared(key: string, job: () => Promise<void>): Promise<void>;
}

export interface Context<Config = unknown, Cloud = unknown> extends ClusterContext<Config, Cloud> {
  ledger: Ledger;
  /** Whether each pool of the cluster is a space of its own. The ledger decides that, whatever this config says. */
  independentPools: boolean;
  /** By cluster: the pools that a command has just listed. Without them, those that the sweeps reported are used. */
  listedPools?: ReadonlyMap<string, readonly PoolView[]>;
  /** Reads an object's document in the ledger. Use `loadAndRepair`, which does so before it reads the object. */
  owner(ref: Ref): Promise<Owner>;
}
