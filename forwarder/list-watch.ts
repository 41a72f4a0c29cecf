import { backoff, type Clock, pause } from "../shared/base/clock.ts";
import { messageOf } from "../shared/base/errors.ts";
import type { Log } from "../shared/controller/log.ts";
import {
  type Kube,
  KubeError,
  type KubeObject,
  NotServed,
  pluralWithGroup,
  type Resource,
} from "../shared/kube/index.ts";

/** Where the loop puts what it sees. The calls are synchronous: when one returns, the event is queued. */
export interface Sink {
  listed(objects: readonly KubeObject[]): void;
  /** Whatever was not listed since `listing` has gone. */
  listComplete(): void;
  listing(): void;
  changed(object: KubeObject): void;
  deleted(object: KubeObject): void;
}

export interface WatchTiming {
  /** The server is asked to end each watch after this long, so even an idle one shows that it is alive. */
  watchSeconds: number;
  /** A watch that is silent for this long is on a dead connection. */
  idleMs: number;
  /** The longest pause before a kind whose CRD is absent, or whose list fails, is tried again. */
  mostPauseMs?: number;
}

export const WATCH_TIMING: WatchTiming = { watchSeconds: 50, idleMs: 60_000 };

export interface WatchHealth {
  resource: string;
  state: "starting" | "watching" | "not-installed" | "failing";
  /** When the API server last gave proof that we are up to date. */
  confirmedAt: number | undefined;
  error?: string;
}

/** Keeps a sink in step with every object of one kind, through any failure, until it is stopped. */
export class ListWatch {
  readonly health: WatchHealth;
  /** Undefined when the next step is a list. */
  private position: string | undefined;

  constructor(
    private readonly resource: Resource,
    private readonly sink: Sink,
    private readonly parts: { kube: Kube; clock: Clock; log: Log; timing: WatchTiming },
  ) {
    this.health = { resource: pluralWithGroup(resource), state: "starting", confirmedAt: undefined };
  }

  async run(signal: AbortSignal): Promise<void> {
    const { clock, timing } = this.parts;
    for (let briefRounds = 0; !signal.aborted; ) {
      let watchedFrom: number | undefined;
      try {
        this.position ??= await this.list();
        watchedFrom = clock.monotonic();
        await this.watch(this.position, signal);
        if (!signal.aborted) await this.checkPosition();
      } catch (error) {
        // A 410 demands a list, and most other failures may be an API server that comes back on a restored etcd. But a 429
        // is a busy server, to which a list is the costliest request. The client waits for as long as it has asked.
        if (!(error instanceof KubeError && error.code === 429)) this.position = undefined;
        if (!signal.aborted) this.noteFailure(error);
      }
      // Only a watch that lasted resets the back-off: not a list that fails slowly, nor a watch that is closed at once.
      briefRounds = watchedFrom !== undefined && clock.monotonic() - watchedFrom >= 5000 ? 0 : briefRounds + 1;
      await pause(clock, backoff(clock, briefRounds, 100, timing.mostPauseMs ?? 10_000), signal);
    }
  }

  private async list(): Promise<string> {
    let position = "";
    this.sink.listing();
    for await (const { items, resourceVersion } of this.parts.kube.pages(this.resource)) {
      this.sink.listed(items);
      position = resourceVersion;
    }
    this.sink.listComplete();
    this.confirm();
    return position;
  }

  private async watch(from: string, stop: AbortSignal): Promise<void> {
    const { kube, clock, timing } = this.parts;
    const connection = new AbortController();
    const hangUp = (): void => connection.abort();
    if (stop.aborted) return;
    stop.addEventListener("abort", hangUp);
    let cancelIdleTimer = clock.after(timing.idleMs, hangUp);
    try {
      for await (const event of kube.watch(this.resource, from, timing.watchSeconds, connection.signal)) {
        cancelIdleTimer();
        cancelIdleTimer = clock.after(timing.idleMs, hangUp);
        if (event.type === "DELETED") this.sink.deleted(event.object);
        else if (event.type !== "BOOKMARK") this.sink.changed(event.object);
        this.position = event.resourceVersion;
        this.confirm();
      }
      this.confirm();
    } catch (error) {
      throw connection.signal.aborted ? new Error(`the watch was silent for ${timing.idleMs / 1000} s`) : error;
    } finally {
      cancelIdleTimer();
      stop.removeEventListener("abort", hangUp);
      hangUp();
    }
  }

  /** After an etcd restore, a watch from a version in the future raises no error: it stays silent, for hours. */
  private async checkPosition(): Promise<void> {
    for await (const { resourceVersion } of this.parts.kube.pages(this.resource, { limit: 1 })) {
      if (Number(resourceVersion) < Number(this.position)) throw new Error("the resource version went backwards");
      return;
    }
  }

  private confirm(): void {
    if (this.health.state !== "watching") this.parts.log.write("info", `watching ${this.health.resource}`);
    Object.assign(this.health, { state: "watching", confirmedAt: this.parts.clock.monotonic(), error: undefined });
  }

  private noteFailure(error: unknown): void {
    const { log, clock } = this.parts;
    if (error instanceof NotServed) {
      if (this.health.state !== "not-installed") log.write("info", `waiting for a CRD: ${error.message}`);
      Object.assign(this.health, { state: "not-installed", confirmedAt: clock.monotonic(), error: undefined });
    } else {
      log.write(
        "warning",
        `will ${this.position ? "watch" : "list"} ${this.health.resource} again: ${messageOf(error)}`,
        { reason: "WatchFailed" },
      );
      // A watch that can be resumed has missed nothing, so it stays fresh until its last confirmation is too old.
      Object.assign(this.health, { error: messageOf(error) }, !this.position && { state: "failing" });
    }
  }
}
