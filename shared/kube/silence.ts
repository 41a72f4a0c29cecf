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

/** Notices an API server that answers no read, and a namespace in which it answers no write. */
export class Silence {
  private readonly reads: Awaited = { count: 0, since: undefined };
  /** By namespace, for as long as it has a write under way. */
  private readonly writes = new Map<string, Awaited>();

  constructor(private readonly clock: Clock) {}

  /** Given a namespace, its writes count too. That of cluster-scoped objects is "". */
  isSilent(namespace?: string): boolean {
    return [this.reads, namespace === undefined ? undefined : this.writes.get(namespace)].some(
      (each) => each?.since !== undefined && this.clock.monotonic() - each.since >= SILENT_AFTER_MS,
    );
  }

  async observe(request: Request, namespace: string, answer: Promise<Response>): Promise<Response> {
    const awaited = this.groupOf(request, namespace);
    awaited.count++;
    awaited.since ??= this.clock.monotonic();
    const response = await answer.finally(() => {
      if (--awaited.count === 0 && awaited === this.writes.get(namespace)) this.writes.delete(namespace);
    });
    for (const each of [this.reads, awaited]) each.since = each.count > 0 ? this.clock.monotonic() : undefined;
    return response;
  }

  /** Stops waiting for `work` once the server or the namespace is silent. The work itself goes on. */
  unlessSilent<T>(work: Promise<T>, namespace?: string): Promise<T | "silent"> {
    return new Promise((resolve, reject) => {
      const check = (): void => {
        if (this.isSilent(namespace)) resolve("silent");
        else cancel = this.clock.after(CHECK_EVERY_MS, check);
      };
      let cancel = this.clock.after(CHECK_EVERY_MS, check);
      work.then(resolve, reject).finally(() => cancel());
    });
  }

  private groupOf({ method, path }: Request, namespace: string): Awaited {
    if (method === "GET") return this.reads;
    const fresh = { count: 0, since: undefined };
    // The Event that tells of a write which hangs is answered, and does not show that the namespace is well again.
    if (path.endsWith("/events")) return fresh;
    const writes = this.writes.get(namespace) ?? fresh;
    this.writes.set(namespace, writes);
    return writes;
  }
}
