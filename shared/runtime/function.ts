/** What a concern supplies, and what it is given. docs/architecture.md walks through adding one. */
import type * as z from "zod";
import type { Clock } from "../base/clock.ts";
import type { IpSet, Range } from "../ip/index.ts";
import type { Kube, KubeObject, Notice, Resource } from "../kube/index.ts";
import type { ClusterShape, Ledger, Owner, OwnerKey, Scope } from "../ledger/index.ts";
import type { Log, Outcome } from "./log.ts";
import type { Ref } from "./message.ts";

/** Where a function's addresses live, which decides whose takeover a space waits for. */
export type Holds = Scope | "nothing";

export interface FunctionDefinition<Config = unknown, Cloud = unknown> {
  name: string;
  config: z.ZodType<Config>;
  holds: Holds;
  sweepMinutes: number;
  /** Matches the name or image of the controller that it replaces. With a `caveat`, finding it is only a warning. */
  replaces: { pattern: RegExp; caveat?: string };
  watches(config: Config): Watch[];
  /** What it needs beyond reading what it watches, Events and takeover. */
  permissions(config: Config): Permission[];
  /** Must not load an SDK until a call needs it. */
  connect?(config: Config): Cloud;
  /** A function that writes to a cloud must have this, for `explain`: the config under which it does not. */
  withoutCloudWrites?(config: Config): Config;
  /** For `doctor`: reads something from the cloud, and says what. */
  probe?(context: Context<Config, Cloud>, list: Lister): Promise<string>;
  /** Level-triggered: reads afresh, and does what is still to do. It may be repeated, concurrent, or cut short. */
  reconcile(ref: Ref, context: Context<Config, Cloud>): Promise<Decision>;
  /** The first half of `reconcile`: brings the ledger in line with what one owner carries, and writes nothing else. */
  record?(ref: Ref, context: Context<Config, Cloud>): Promise<unknown>;
  /** Every address that the cluster's objects say they have. */
  inventory?(context: Context<Config, Cloud>, list: Lister): Promise<Carrier[]>;
  pools?(context: Context<Config, Cloud>, list: Lister): Promise<PoolView[]>;
  /** Whether this owner only declares a block for others to nest in, as any number of clusters of a space may. */
  declaresOnly?(owner: OwnerKey): boolean;
  /** Read-only checks of its own, for the sweep and `ipledger check`. */
  audit?(context: Context<Config, Cloud>, list: Lister): Promise<Finding[]>;
}

export interface Watch {
  resource: Resource;
  /** Undefined when the object is none of this function's business. */
  observe(object: KubeObject): Observation | undefined;
  /** The finalizers that this function puts on the kind. */
  finalizers?: readonly string[];
  /** Its annotations on the kind that would mislead it after another controller's turn. `detach` removes them. */
  annotations?: readonly string[];
  /** The function is of use in a cluster without this kind. */
  optional?: boolean;
}

export interface Observation {
  /** The fields that matter. Only a change in these is announced. */
  fields: unknown;
  /** What a change, or the object's deletion, should wake. */
  wake: Ref[];
  /**
   * A hint. `unsettled`: announce it again on a timer. `settled`: no timer is needed. `done`: settled, and exactly as
   * the function leaves it, so that reaching this state is not announced and the sweep passes it by.
   */
  state: "unsettled" | "settled" | "done";
  /** What the timer announces instead of `wake`, so that the waiters of one pool cost one message. */
  retryAs?: Ref;
  /** Also woken when the object goes. */
  wakeWhenGone?: Ref[];
  /** Woken a second after any change, once for all the changes in that second. */
  wakeSoon?: Ref[];
}

export interface Permission {
  resource: Resource;
  verbs: string[];
  subresource?: string;
  namespace?: string;
  name?: string;
}

export interface Context<Config = unknown, Cloud = unknown> {
  cluster: ClusterShape;
  functionName: string;
  config: Config;
  cloud: Cloud;
  kube: Kube;
  ledger: Ledger;
  clock: Clock;
  log: Log;
  inSweep: boolean;
  /** Past this time, fan-out stops and leaves the rest to a later message. */
  deadline: number;
  /** The fence: call this before reading the object. */
  owner(ref: Ref): Promise<Owner>;
  /** Never throws: an Event is not worth failing for. */
  event(object: KubeObject, notice: Notice): Promise<void>;
  /** Reconciles another reference, with its own restarts and log line. Visits must not form a cycle. */
  visit(ref: Ref): Promise<Decision>;
  /** Runs a job that concurrent reconciles of this instance would otherwise each run. */
  shared(key: string, job: () => Promise<void>): Promise<void>;
}

export interface Decision {
  outcome: Extract<Outcome, "bound" | "moved" | "released" | "waiting" | "failed" | "unchanged" | "ignored">;
  reason: string;
  message: string;
  space?: string;
  address?: string;
  /** When the wait began, for the alert on long waits. */
  since?: string;
}

/** Lists a kind once, however many parts of a sweep or a check ask for it. */
export type Lister = (resource: Resource) => Promise<KubeObject[]>;

export interface Carried {
  space: string;
  range: Range;
  pool: string;
  /** See Grant. */
  nest?: Record<string, string>;
  /** The id of its allocation, where the object names one. */
  tenure?: string;
  /** Nothing in the cluster confirms its space or its size, so a holding around this address is taken to be right. */
  isUnconfirmed?: boolean;
}

export interface Carrier extends Carried {
  ref: Ref;
  /** Undefined when only a remnant of the owner carries the address. */
  uid: string | undefined;
  /** What is amiss in the cluster, although the owner shows the address. The sweep then visits it. */
  flaw?: string;
}

export interface PoolView {
  name: string;
  space: string;
  addresses: IpSet;
  /** The prefix length of what it hands out, if that is not single addresses. */
  blockLength?: number;
  /** For a pool in which blocks nest: the blocks that take up room in it. */
  nested?: IpSet;
  gateway?: string;
  waiting: number;
}

export interface Finding {
  /** A notice needs no action, so it does not fail a check. */
  severity: "problem" | "notice";
  reason: string;
  message: string;
  ref?: Ref;
  /** The sweep shows the finding on this object as an Event. */
  object?: KubeObject;
  space?: string;
  address?: string;
}
