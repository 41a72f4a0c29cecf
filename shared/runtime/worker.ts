import pLimit from "p-limit";
import type { Clock } from "../base/clock.ts";
import { Coalescer } from "../base/coalesce.ts";
import { CloudError, InputError, messageOf } from "../base/errors.ts";
import { EventRecorder, type Kube, KubeError, NotServed, Outdated } from "../kube/index.ts";
import {
  type ClusterShape,
  Fenced,
  gatesOf,
  type Ledger,
  LedgerUnavailable,
  LedgerUnreadable,
  MembershipChanged,
  memberName,
  type Owner,
  Refusal,
} from "../ledger/index.ts";
import { failed, ignored, tell, unknownKind } from "./decisions.ts";
import type { Context, Decision, FunctionDefinition, Watch } from "./function.ts";
import type { Log, Severity } from "./log.ts";
import { groupOf, type Ref, refKey, SWEEP } from "./message.ts";
import { LedgerMismatch } from "./mismatch.ts";
import { Preflight } from "./preflight.ts";
import { withRestarts } from "./restart.ts";
import { sweep } from "./sweep.ts";

/** With a last wave of visits on top, this stays inside the deployed function's timeout of 120 s. */
const FAN_OUT_BUDGET_MS = 45_000;
/** Often enough that a closed space soon opens, and seldom enough that a crowd of waiters costs the neighbours little. */
const NEIGHBOURS_WOKEN_EVERY_MS = 5000;
/** One full batch of the ledger's. It leaves a share of an instance's 250 requests to other clusters. */
export const MOST_IN_FLIGHT = 200;

export interface WorkerParts {
  definition: FunctionDefinition;
  config: unknown;
  cloud: unknown;
  cluster: ClusterShape;
  kube: Kube;
  ledger: Ledger;
  clock: Clock;
  log: Log;
  /** For a rehearsal, which answers at once where the function would wait. */
  isImpatient?: boolean;
}

/** One function at work for one cluster. The push handler, `ipledger run` and the simulation all drive this. */
export class Worker {
  private readonly limit = pLimit(MOST_IN_FLIGHT);
  private readonly visits = new Coalescer<Decision>();
  private readonly jobs = new Coalescer<void>();
  private readonly events: EventRecorder;
  private readonly watches: Watch[];
  private readonly kube: Kube;
  readonly preflight: Preflight;
  private neighbours: Worker[] = [];
  private neighboursCompared?: Promise<unknown>;
  private neighboursWokenAt = Number.NEGATIVE_INFINITY;

  constructor(readonly parts: WorkerParts) {
    const { definition, config, kube, clock, isImpatient } = parts;
    this.events = new EventRecorder(kube, clock);
    this.watches = definition.watches(config);
    this.preflight = new Preflight(definition, clock, () => ({ ...this.context(), kube }), isImpatient);
    this.kube = kube.checkingWrites(() => this.preflight.confirm());
  }

  /**
   * For a process that serves whole clusters. Its ledger may have been put back from a copy while it was stopped, so
   * no worker issues anything until all that could close its spaces have compared their cluster, or failed to reach it.
   */
  static startTogether(workers: readonly Worker[]): void {
    const gates = new Map(workers.map((each) => [each, gatesOf(each.parts.cluster)]));
    for (const worker of workers) {
      const own = gatesOf(worker.parts.cluster, worker.parts.definition.name);
      worker.preflight.compareNextTime();
      worker.neighbours = workers.filter(
        (other) => other !== worker && gates.get(other)?.some((gate) => own.includes(gate)),
      );
    }
  }

  /**
   * Waiting is never a nack, because a nack stalls the whole subscription. Only a ledger or a cluster that cannot be
   * reached is: then no other message could be served either.
   */
  handle(ref: Ref, trace: string): Promise<"ack" | "nack"> {
    return this.limit(async () => {
      const context = this.context(trace, ref.kind === SWEEP.kind);
      try {
        await context.visit(ref);
        return "ack";
      } catch {
        return "nack";
      }
    });
  }

  context(trace?: string, inSweep = false): Context {
    const { definition, cluster, ledger, clock, config, cloud } = this.parts;
    const log = this.parts.log.with({ cluster: cluster.name, function: definition.name, trace });
    const context: Context = {
      ...{ cluster, config, cloud, kube: this.kube, ledger, clock, log, inSweep },
      functionName: definition.name,
      deadline: clock.now() + FAN_OUT_BUDGET_MS,
      owner: (ref) => this.owner(ref),
      event: (object, notice) =>
        this.events
          .record(object, notice)
          .catch((error: unknown) => log.write("debug", `no Event written: ${messageOf(error)}`)),
      // One pass an object at a time in this process. That only saves work: other instances are fenced, not locked out.
      visit: (ref) =>
        this.visits.run(refKey(ref), () => this.decide(ref, { ...context, log: log.with({ object: refKey(ref) }) })),
      shared: (key, job) => this.jobs.run(key, job),
    };
    return context;
  }

  private owner({ kind, namespace = "", name }: Ref): Promise<Owner> {
    const { definition, cluster, ledger } = this.parts;
    const { epoch } = this.preflight;
    const key = { cluster: cluster.name, group: groupOf(kind, this.watches) ?? "", kind, namespace, name };
    const standing = epoch === undefined ? undefined : { epoch, member: memberName(cluster.name, definition.name) };
    return ledger.owner(key, definition.name, standing);
  }

  private async decide(ref: Ref, context: Context): Promise<Decision> {
    const { clock } = this.parts;
    const started = clock.now();
    const write = (severity: Severity, { message, since, ...fields }: Decision, stack?: string): void => {
      const waitedSeconds = since === undefined ? undefined : Math.round((clock.now() - Date.parse(since)) / 1000);
      context.log.write(severity, message, {
        ...fields,
        durationMs: clock.now() - started,
        waitedSeconds,
        stack_trace: stack,
      });
    };
    try {
      const decision = await withRestarts(clock, () => this.serve(ref, context), [MembershipChanged]);
      if (decision.reason === "ImportPending") this.hastenImports();
      if (ref.kind !== SWEEP.kind) write(SEVERITY_OF[decision.outcome], decision);
      return decision;
    } catch (error) {
      const decision = failed(reasonOf(error), messageOf(error));
      write("error", decision, decision.reason === "InternalError" && error instanceof Error ? error.stack : undefined);
      if (decision.reason === "LedgerUnavailable" || decision.reason === "ClusterUnreachable") throw error;
      if (!(error instanceof LedgerMismatch)) await this.showOnObject(ref, context, decision);
      return decision;
    }
  }

  private async serve(ref: Ref, context: Context): Promise<Decision> {
    const { definition, clock } = this.parts;
    if (ref.group !== undefined && ref.group !== groupOf(ref.kind, this.watches)) return unknownKind(ref);
    // A function with no other messages learns here that its space waits for it to be imported again.
    if (ref.kind === SWEEP.kind) this.preflight.expire();
    try {
      await this.preflight.pass();
      this.neighboursCompared ??= this.wakeNeighbours();
      await this.neighboursCompared;
      if (ref.kind !== SWEEP.kind) return await withRestarts(clock, () => definition.reconcile(ref, context));
      await sweep(definition, context);
      await this.preflight.noteComparison();
      return ignored("Swept", "swept");
    } catch (error) {
      if (error instanceof MembershipChanged) this.preflight.expire();
      throw error;
    }
  }

  /** A neighbour that fails here reports that itself, at its own next message. */
  private wakeNeighbours(): Promise<unknown> {
    return Promise.allSettled(this.neighbours.map(({ preflight }) => preflight.pass()));
  }

  /** The space may be waiting for this very member, or for a neighbour that would otherwise idle until its sweep. */
  private hastenImports(): void {
    this.preflight.expire();
    const now = this.parts.clock.now();
    if (now - this.neighboursWokenAt < NEIGHBOURS_WOKEN_EVERY_MS) return;
    this.neighboursWokenAt = now;
    for (const { preflight } of this.neighbours) preflight.expire();
    void this.wakeNeighbours();
  }

  private async showOnObject(ref: Ref, context: Context, decision: Decision): Promise<void> {
    const watch = this.watches.find(({ resource }) => resource.kind === ref.kind);
    const object = watch && (await context.kube.get(watch.resource, ref).catch(() => undefined));
    if (object) await tell(context, object, decision);
  }
}

const SEVERITY_OF: Record<Decision["outcome"], Severity> = {
  bound: "info",
  moved: "info",
  released: "info",
  waiting: "warning",
  failed: "error",
  unchanged: "debug",
  ignored: "debug",
};

function reasonOf(error: unknown): string {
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
