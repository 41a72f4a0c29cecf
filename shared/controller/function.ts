/** What a function consists of. docs/architecture.md walks through adding one. */

import type * as z from "zod";
import { memoized } from "../base/memoized.ts";
import type { KubeObject, Patch, Permission, Resource } from "../kube/index.ts";
import type { Scope } from "../ledger/index.ts";
import type { ClusterContext, Context, Result } from "./context.ts";
import type { InUse } from "./in-use.ts";
import type { Ref } from "./message.ts";
import type { OwnerKind, Subject } from "./owner-kind.ts";
import type { PoolView } from "./pool-view.ts";
import { type Reader, type Snapshot, snapshotOf } from "./reader.ts";
import type { Reason } from "./reasons.ts";

export type FunctionDefinition<Config = unknown, Cloud = unknown> =
  | (Basics<Config, Cloud, ClusterContext<Config, Cloud>> & {
      holds: "nothing";
      controllers(config: Config): Controller<ClusterContext<Config, Cloud>>[];
      pools?: undefined;
      inUse?: undefined;
    })
  | (Basics<Config, Cloud, Context<Config, Cloud>> & {
      /** Where its addresses live, which decides which spaces wait for its import. */
      holds: Scope;
      /** The first must show addresses. Otherwise a space would open with none of the cluster's imported. */
      controllers(
        config: Config,
      ): [
        OwnerController<Context<Config, Cloud>> | InUseController<Context<Config, Cloud>>,
        ...AnyController<Context<Config, Cloud>>[],
      ];
      /** Addresses that its config names and that others use, such as gateways. No pool of their space offers them. */
      inUse?(context: Context<Config, Cloud>): InUse[];
      /** For `ipledger pools`, and for the sweep's report on usage. */
      pools?(context: Context<Config, Cloud>, read: Reader): Promise<PoolView[]>;
    });

interface Basics<Config, Cloud, C> {
  name: string;
  config: z.ZodType<Config>;
  /** Its settings that are off by default, and that make it serve more kinds when they are `true`. */
  switches?: readonly string[];
  /** It runs, unless the config sets it to `false`, in each cluster where a function holds addresses in the same scope. */
  isOnByDefault?: boolean;
  /** For a function whose pools can each be a space of their own: whether its config asks for that. */
  independentPools?(config: Config): boolean;
  sweepMinutes: number;
  /** Matches the name or image of the controller that it replaces. With a `caveat`, finding it is only a warning. */
  replaces?: {
    pattern: RegExp | { for(config: Config): RegExp };
    caveat?: string;
    /** For `detach`: what that controller will get wrong about the objects as they are now. */
    objections?(read: Reader, config: Config): Promise<string[]>;
  };
  cloud?: {
    /** Must not load an SDK until a call needs it. */
    connect(config: Config): Cloud;
    /** For a dry run: the same cloud, with every write kept in memory. */
    withoutWrites(cloud: Cloud): Cloud;
    /** For `doctor`: reads something from the cloud, and says what. */
    probe(context: C, read: Reader): Promise<string>;
  };
  /** What it must be allowed to do to kinds that it does not watch. */
  permissions?: Permission[];
  /** Read-only checks of its own. With `only`, it may skip costly checks of other objects. */
  audit?(context: C, read: Snapshot, only?: Ref): Promise<Finding[]>;
}

/** One kind of object, as the forwarder sees it. */
export interface Watch {
  resource: Resource;
  /** Undefined when the object is none of this function's business. */
  summarize(object: KubeObject): Summary | undefined;
  /** The function is of use in a cluster without this kind. */
  optional?: boolean;
}

export interface Controller<C = Context> extends Watch {
  /**
   * Reads afresh, and does what is still to do. It may be repeated, run twice at once, or be cut short. A kind whose
   * changes only wake other objects has none.
   */
  reconcile?(ref: Ref, context: C): Promise<Result>;
  /**
   * For a kind whose summary cannot tell that an object is `done`: returns a test for the objects that a reconcile would
   * leave as they are. The sweep skips those, unless they differ from the ledger.
   */
  inOrder?(context: C, read: Reader): Promise<(object: KubeObject) => boolean>;
  /** What it may do besides reading. The chart's roles are generated from this. */
  verbs?: Partial<Record<"object" | "status" | "finalizers", string[]>>;
  /** The finalizers that it puts on the kind. `detach` removes them. */
  finalizers?: readonly string[];
  /** Its annotations that would be out of date once another controller had served the kind. `detach` removes them. */
  annotations?: readonly string[];
  /** For `doctor`: a CRD of this name and version that has this field in its `spec` is another API, which is not served. */
  foreignField?: string;
  /** For `detach`: the patch that takes our part out of an object's status, if it has any. */
  detachedStatus?(object: KubeObject): Patch | undefined;
  /** For `detach`: what will be unprotected once ipledger no longer serves this object. */
  detachWarning?(object: KubeObject): string | undefined;
  /** For `ipledger validate`: throws an InputError if this manifest would not be served. */
  validate?(object: KubeObject): void;
  owners?: OwnerKind<Subject, C>;
  /** Addresses that this object shows to be in use, and that ipledger did not issue. No pool offers them. */
  inUse?(object: KubeObject, context: C, read: Reader): InUse[] | Promise<InUse[]>;
}

export type OwnerController<C = Context> = Controller<C> & Required<Pick<Controller<C>, "owners">>;
export type InUseController<C = Context> = Controller<C> & Required<Pick<Controller<C>, "inUse">>;

/** Handles a kind that exists only in messages, such as the queue of a pool that is set in the config. */
export interface QueueController<C = Context> {
  kind: string;
  reconcile(ref: Ref, context: C): Promise<Result>;
}

export type AnyController<C = Context> = Controller<C> | QueueController<C>;

const watchesBy = memoized((definition: FunctionDefinition) =>
  memoized((config: object): readonly Controller[] => {
    const controllers: AnyController[] = definition.controllers(config);
    return controllers.filter((controller) => "resource" in controller);
  }),
);

export function watchesOf(definition: FunctionDefinition, config: unknown): Controller[] {
  return [...watchesBy(definition)(Object(config))];
}

/** A snapshot of the kinds that one function reads. */
export function snapshotFor(
  definition: FunctionDefinition,
  { kube, config }: Pick<ClusterContext, "kube" | "config">,
): Snapshot {
  return snapshotOf(
    kube,
    watchesOf(definition, config).flatMap(({ optional, resource }) => (optional ? [resource] : [])),
  );
}

/** The config with only these switches set. Undefined if the function needs settings, which then add no kinds. */
export function defaultsOf({ config }: FunctionDefinition, switchedOn: readonly string[] = []): unknown {
  return config.safeParse(Object.fromEntries(switchedOn.map((name) => [name, true]))).data;
}

/** The kinds that the function serves under any config. */
export function allWatchesOf(definition: FunctionDefinition): Controller[] {
  return watchesOf(definition, defaultsOf(definition, definition.switches));
}

/** What the forwarder and the sweep need to know of one object. */
export interface Summary {
  /** The fields that matter. Only a change in these is announced. */
  fields: unknown;
  /** What a change, or the object's deletion, should wake. */
  wake: Ref[];
  /**
   * `unsettled`: there is work to do, so it is announced again on a timer. `settled`: no timer is needed. `done`: it is
   * exactly as the function leaves it, so reaching this state is not announced, and the sweep skips it.
   * `compared`: every change is announced, but the sweep reconciles it only if it differs from the ledger.
   */
  state: "unsettled" | "settled" | "done" | "compared";
  /** The pool that it asks. */
  queue?: Ref;
  waiter?: Waiter;
  /** Queues that are woken when the object goes, if anything waits in them. */
  wakeWhenGone?: Ref[];
  /** Woken a second after any change, once for all the changes in that second. */
  wakeSoon?: Ref[];
  /** For work that nobody waits for, such as a pool's counts. Woken once the changes pause. */
  wakeAfterLull?: Ref[];
}

/** An object that has been refused an address. */
export interface Waiter {
  /** Its pool. The timer announces this in place of the object, so that all the waiters of a pool cost one message. */
  queue: Ref;
  /** It asks for one particular address. */
  isExact?: boolean;
  /** Where the waiters of one queue may ask for different things, such as IPv4 or IPv6: what this one asks for. */
  wants?: string;
  /** The message in its status, if its kind has one. */
  shown?: string;
}

export interface Finding {
  /** Only a problem fails a check. A warning deserves a look, and a notice needs no action. */
  severity: "problem" | "warning" | "notice";
  reason: Reason;
  message: string;
  ref?: Ref;
  /** A function leaves these two out, since they are its own. */
  cluster?: string;
  function?: string;
  /** The commands that cure it, in order. */
  next?: { why: string; commands: string[] }[];
  /** The sweep shows the finding on this object as an Event. */
  object?: KubeObject;
  space?: string;
  address?: string;
}
