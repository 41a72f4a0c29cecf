import type { Clock } from "../base/clock.ts";
import type { Request, Response } from "./transport.ts";

/** An API server answers in milliseconds, unless an admission webhook holds a write up. */
const SILENT_AFTER_MS = 2000;
const CHECK_EVERY_MS = 250;

/** The requests that are under way, and since when none of them has been answered. */
interface Awaited {
  count: number;
  since: number | undefined;
}

/** A namespace or, where there is none, a kind. */
interface Scope {
  namespace?: string;
  kind?: string;
}

function keyOf({ namespace, kind = "" }: Scope): string {
  return namespace || kind;
}

/** Notices an API server that answers no read, and a scope in which it answers no write. */
export class Silence {
  private readonly reads: Awaited = { count: 0, since: undefined };
  /** By scope, for as long as it has a write under way. */
  private readonly writes = new Map<string, Awaited>();

  constructor(private readonly clock: Clock) {}

  /** Given a scope, its writes count too. */
  isSilent(scope?: Scope): boolean {
    return [this.reads, scope && this.writes.get(keyOf(scope))].some(
      (each) => each?.since !== undefined && this.clock.monotonic() - each.since >= SILENT_AFTER_MS,
    );
  }

  async observe(request: Request, scope: Scope, answer: Promise<Response>): Promise<Response> {
    const key = keyOf(scope);
    const awaited = this.groupOf(request, key);
    awaited.count++;
    awaited.since ??= this.clock.monotonic();
    const response = await answer.finally(() => {
      if (--awaited.count === 0 && awaited === this.writes.get(key)) this.writes.delete(key);
    });
    for (const each of [this.reads, awaited]) each.since = each.count > 0 ? this.clock.monotonic() : undefined;
    return response;
  }

  /** Stops waiting for `work` once the server or the scope is silent. The work itself goes on. */
  unlessSilent<T>(work: Promise<T>, scope?: Scope): Promise<T | "silent"> {
    return new Promise((resolve, reject) => {
      const check = (): void => {
        if (this.isSilent(scope)) resolve("silent");
        else cancel = this.clock.after(CHECK_EVERY_MS, check);
      };
      let cancel = this.clock.after(CHECK_EVERY_MS, check);
      work.then(resolve, reject).finally(() => cancel());
    });
  }

  private groupOf({ method, path }: Request, key: string): Awaited {
    if (method === "GET") return this.reads;
    const fresh = { count: 0, since: undefined };
    // The Event that tells of a write which hangs is answered, and does not show that the scope is well again.
    if (path.endsWith("/events")) return fresh;
    const writes = this.writes.get(key) ?? fresh;
    this.writes.set(key, writes);
    return writes;
  }
}
