import { Arrivals } from "../allocation/line.ts";
import { configRefOf, sourceOf, withhold } from "../allocation/withheld.ts";
import type { Clock } from "../base/clock.ts";
import { Coalescer } from "../base/coalesce.ts";
import { messageOf } from "../base/errors.ts";
import { Slots } from "../base/slots.ts";
import type { FunctionDefinition } from "../controller/function.ts";
import { type AnyController, type Context, type Controller, type Result, unchanged } from "../controller/index.ts";
import type { Log, Severity } from "../controller/log.ts";
import { type Ref, refKey, SWEEP, watchOf } from "../controller/message.ts";
import { PROBE_KIND } from "../controller/probe.ts";
import { withRestarts } from "../controller/restart.ts";
import { failed, ignored, tell, unknownKind } from "../controller/results.ts";
import { LedgerMismatch } from "../fleet/mismatch.ts";
import { EventRecorder, type Kube, refKindOf } from "../kube/index.ts";
import type { Problem } from "../ledger/index.ts";
import {
  type ClusterShape,
  gatesOf,
  type Ledger,
  LedgerUnreadable,
  MembershipChanged,
  memberName,
  type Owner,
  type SeenEpoch,
} from "../ledger/index.ts";
import { Afterwork, type PutOff } from "./afterwork.ts";
import { Amendments } from "./amendments.ts";
import { reasonOf } from "./errors.ts";
import { Preflight } from "./preflight.ts";
import { answerProbe } from "./probe.ts";
import { reportFailure, reportSweep } from "./report.ts";
import { type Swept, sweep } from "./sweep.ts";
import { ClusterTurns } from "./turns.ts";

/** With a last wave of reconciles on top, this stays inside the deployed function's timeout of 120 s. */
const FAN_OUT_BUDGET_MS = 45_000;
/**
 * Often enough that a closed space soon opens, and seldom enough that a crowd of waiters costs the neighbours little.
 */
const NEIGHBOURS_WOKEN_EVERY_MS = 5000;
/** After an upgrade, each sweep spends this long on the documents of the earlier release. */
const RETAG_MS = 10_000;
/** One namespace gets 200, which is one full batch of the ledger's. */
export const MESSAGE_SLOTS = 400;

export interface WorkerParts {
  definition: FunctionDefinition;
  config: unknown;
  cloud: unknown;
  cluster: ClusterShape;
  kube: Kube;
  ledger: Ledger;
  clock: Clock;
  log: Log;
  /** For a dry run, which answers at once where the function would wait. */
  isImpatient?: boolean;
  /** Shared by the workers of one function in this process. */
  turns?: ClusterTurns;
}

/** One function at work for one cluster. The push handler, `ipledger run` and the simulation all drive this. */
export class Worker {
  private readonly slots = new Slots(MESSAGE_SLOTS);
  private readonly turns: ClusterTurns;
  private readonly reconciles = new Coalescer<Result>();
  private readonly jobs = new Coalescer<void>();
  private readonly amendments = new Amendments();
  private readonly events: EventRecorder;
  private readonly arrivals: Arrivals;
  private readonly controllers: Map<string, AnyController>;
  readonly watches: Controller[];
  private readonly kube: Kube;
  /** For Events, and the other writes that yield to those of `kube`. */
  private readonly yielding: Kube;
  readonly afterwork: Afterwork;
  readonly preflight: Preflight;
  private neighbours: Worker[] = [];
  private neighboursCompared?: Promise<unknown>;
  private neighboursWokenAt = Number.NEGATIVE_INFINITY;
  lastSweep?: Swept;

  constructor(readonly parts: WorkerParts) {
    const { definition, config, cluster, kube, clock, isImpatient } = parts;
    this.arrivals = new Arrivals(clock);
    const controllers: AnyController[] = definition.controllers(config);
    this.controllers = new Map(
      controllers.map((each) => ["resource" in each ? refKindOf(each.resource) : each.kind, each]),
    );
    this.watches = controllers.filter((each) => "resource" in each);
    this.turns = parts.turns ?? new ClusterTurns();
    this.preflight = new Preflight(
      definition,
      clock,
      () => ({ ...this.context(), kube }),
      this.turns,
      isImpatient,
      cluster.discoveredEpoch,
    );
    this.kube = kube.forFunction(() => this.preflight.confirm());
    this.yielding = kube.forFunction(() => this.preflight.confirm());
    this.events = new EventRecorder(this.yielding, clock);
    this.afterwork = new Afterwork(this.kube, clock);
  }

  /**
   * The ledger of `ipledger run` may have been restored from a backup while it was stopped, and any one cluster may be
   * the one that shows it. So a worker issues nothing until its neighbours, the workers of clusters that share a space
   * with it, have compared their clusters with the ledger or failed to reach them.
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

  /** What keeps this function from serving anything in its cluster, as far as its latest work has shown. */
  get problem(): Problem | undefined {
    const { failure } = this.parts.ledger.records;
    if (failure && this.parts.definition.holds !== "nothing") return { reason: "LedgerUnavailable", message: failure };
    const refusal = this.preflight.failure;
    const isRefused = refusal instanceof LedgerMismatch || refusal instanceof LedgerUnreadable;
    return isRefused ? { reason: reasonOf(refusal), message: refusal.message } : undefined;
  }

  /** Does all that a message asks for. A deployed function has no processor once it has answered. */
  handle(ref: Ref, trace: string): Promise<"ack" | "nack"> {
    return this.afterwork.finishing((putOff) => this.handleUrgent(ref, trace, putOff));
  }

  /**
   * Resolves before the writes that it gives to `putOff`. Waiting is never a nack, because a nack
   * stalls the whole subscription. Only a ledger or a cluster that cannot be reached is: then no other message could be
   * served either.
   */
  handleUrgent({ queue, ...ref }: Ref, trace: string, putOff: PutOff = this.afterwork.putOff): Promise<"ack" | "nack"> {
    const serve = async (): Promise<"ack" | "nack"> => {
      const context = ref.kind === SWEEP.kind ? this.context(trace, true) : this.context(trace, false, putOff);
      try {
        if (ref.kind === PROBE_KIND) await this.answerProbe(ref, context);
        else if (queue) await this.arrivals.inOrder(ref, queue, () => context.reconcile(ref));
        else await context.reconcile(ref);
        return "ack";
      } catch {
        return "nack";
      }
    };
    return this.afterwork.yieldTo(() => this.slots.run(ref.namespace ?? "", serve));
  }

  context(trace?: string, inSweep = false, putOff: PutOff = (_, job) => job()): Context {
    const { definition, cluster, ledger, clock, config, cloud } = this.parts;
    const log = this.parts.log.with({ cluster: cluster.name, function: definition.name, trace });
    const context: Context = {
      ...{ cluster, config, cloud, kube: this.kube, ledger, clock, log },
      sweep: inSweep ? { results: new Map() } : undefined,
      functionName: definition.name,
      deadline: clock.monotonic() + FAN_OUT_BUDGET_MS,
      ...this.asChecked(),
      event: (object, notice) =>
        this.events
          .record(object, notice)
          .catch((error: unknown) => log.write("debug", `no Event written: ${messageOf(error)}`)),
      later: ({ metadata }, job) => putOff(metadata.namespace ?? "", () => job(this.yielding).then(ignore, ignore)),
      // This process reconciles an object once at a time. That only saves work: the fence is what stops other
      // processes.
      reconcile: (ref, turn) =>
        this.reconciles
          .run(refKey(ref), () =>
            this.reconcileAndLog(ref, {
              ...context,
              turn: turn ?? this.arrivals.turnOf(ref),
              log: log.with({ object: refKey(ref) }),
            }),
          )
          .then((result) => {
            if (result.outcome !== "waiting") this.arrivals.forget(ref);
            context.sweep?.results.set(refKey(ref), result);
            return result;
          }),
      arrivalOf: (ref) => this.arrivals.numberOf(ref),
      shared: (key, job) => this.jobs.run(key, job),
    };
    return context;
  }

  private answerProbe(ref: Ref, context: Context): Promise<void> {
    const { definition, kube } = this.parts;
    const log = context.log.with({ object: refKey(ref) });
    return answerProbe(ref.name, definition, this.preflight, { ...context, kube, log });
  }

  /** The ledger refuses an owner's commit once it no longer agrees with what the latest preflight found. */
  private asChecked(): Pick<Context, "independentPools" | "owner"> {
    const { definition, cluster, config } = this.parts;
    const { epoch, independentPools: areIndependent = definition.independentPools?.(config) } = this.preflight;
    const pools = areIndependent === undefined ? undefined : { gate: cluster.space, areIndependent };
    const seen = epoch === undefined ? undefined : { epoch, member: memberName(cluster.name, definition.name), pools };
    return { independentPools: areIndependent ?? false, owner: (ref) => this.owner(ref, seen) };
  }

  private owner({ kind, namespace = "", name }: Ref, seen: SeenEpoch | undefined): Promise<Owner> {
    const { definition, cluster, ledger } = this.parts;
    const watch = watchOf(kind, this.watches);
    if (!watch?.owners && !watch?.inUse && kind !== configRefOf(definition).kind)
      throw new Error(`${kind} may hold no address: its controller has no owners, so an import would miss them`);
    const key = { cluster: cluster.name, group: watch?.resource.group ?? "", kind, namespace, name };
    return ledger.owner(key, definition.name, seen);
  }

  private async reconcileAndLog(ref: Ref, context: Context): Promise<Result> {
    const { clock } = this.parts;
    const started = clock.monotonic();
    const write = (severity: Severity, { message, since, pool: _, ...fields }: Result, stack?: string): void => {
      const waitedSeconds = since === undefined ? undefined : Math.round((clock.now() - Date.parse(since)) / 1000);
      context.log.write(severity, message, {
        ...fields,
        durationMs: clock.monotonic() - started,
        waitedSeconds,
        stack_trace: stack,
      });
    };
    try {
      const result = await withRestarts(clock, () => this.serve(ref, context), [MembershipChanged]);
      if (result.reason === "ImportPending") this.hastenImports();
      if (ref.kind !== SWEEP.kind) write(SEVERITY_OF[result.outcome], result);
      if (!context.sweep && this.parts.definition.holds !== "nothing") await this.amendments.note(context, ref, result);
      return result;
    } catch (error) {
      const result = failed(reasonOf(error), messageOf(error));
      write("error", result, result.reason === "InternalError" && error instanceof Error ? error.stack : undefined);
      // The failure has been logged. That it cannot be told to the ledger as well adds nothing.
      if (ref.kind === SWEEP.kind && result.reason !== "LedgerUnavailable")
        await reportFailure(this.parts.definition, context, result).catch(() => {});
      if (result.reason === "ClusterUnreachable") throw error;
      if (!(error instanceof LedgerMismatch && error.isServedElsewhere)) await this.showOnObject(ref, context, result);
      if (result.reason === "LedgerUnavailable") throw error;
      return result;
    }
  }

  private async serve(ref: Ref, given: Context): Promise<Result> {
    const { definition, clock } = this.parts;
    const watch = watchOf(ref.kind, this.watches);
    if (ref.group !== undefined && ref.group !== watch?.resource.group) return unknownKind(ref);
    let starts = 0;
    const reconcile = async (context: Context): Promise<Result> => {
      await withhold(definition, ref, context);
      const target = starts++ === 0 ? ref : { ...ref, copy: undefined };
      const result = await this.controllers.get(ref.kind)?.reconcile?.(target, context);
      const otherwise = watch ? ignored("NotOurs", "it asks for no address") : unknownKind(ref);
      return result ?? (sourceOf(definition, ref, context) ? unchanged("its addresses are withheld") : otherwise);
    };
    if (ref.kind === SWEEP.kind) this.preflight.beforeSweep();
    try {
      await this.preflight.ensure();
      this.neighboursCompared ??= this.wakeNeighbours();
      await this.neighboursCompared;
      const context = { ...given, ...this.asChecked() };
      if (ref.kind !== SWEEP.kind) return await withRestarts(clock, () => reconcile(context));
      const swept = await this.turns.run(context, () => sweep(definition, context));
      await this.preflight.noteComparison();
      await reportSweep(definition, context, swept);
      this.lastSweep = swept;
      this.amendments.swept(swept);
      if (definition.holds !== "nothing")
        await context.ledger.retag(Math.min(context.deadline, clock.monotonic() + RETAG_MS));
      return ignored("Swept", "swept");
    } catch (error) {
      if (error instanceof MembershipChanged) this.preflight.expire();
      throw error;
    }
  }

  /** A neighbour that fails here reports that itself, at its own next message. */
  private wakeNeighbours(): Promise<unknown> {
    return Promise.allSettled(this.neighbours.map(({ preflight }) => preflight.ensure()));
  }

  /** The space may be waiting for this very member, or for a neighbour that would otherwise idle until its sweep. */
  private hastenImports(): void {
    this.preflight.expire();
    const now = this.parts.clock.monotonic();
    if (now - this.neighboursWokenAt < NEIGHBOURS_WOKEN_EVERY_MS) return;
    this.neighboursWokenAt = now;
    for (const { preflight } of this.neighbours) preflight.expire();
    void this.wakeNeighbours();
  }

  private async showOnObject(ref: Ref, context: Context, result: Result): Promise<void> {
    const watch = watchOf(ref.kind, this.watches);
    const object = watch && (await context.kube.get(watch.resource, ref).catch(() => undefined));
    if (object) await tell(context, object, result);
  }
}

function ignore(): void {}

const SEVERITY_OF: Record<Result["outcome"], Severity> = {
  bound: "info",
  moved: "info",
  released: "info",
  waiting: "warning",
  failed: "error",
  unchanged: "debug",
  ignored: "debug",
};
