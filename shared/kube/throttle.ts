import { type Clock, pause } from "../base/clock.ts";
import { KubeError, statusFrom } from "./errors.ts";
import type { Request } from "./transport.ts";

/** The API server asks for 32 s at most. With the request itself, this wait stays inside a function's timeout. */
const LONGEST_WAIT_MS = 50_000;

/**
 * Keeps a request back for as long as the API server's `Retry-After` asked, whoever repeats it. Other requests go on,
 * because a 429 may be about one kind whose cache is filling, or come from one namespace's webhook.
 */
export class Throttle {
  private readonly until = new Map<string, number>();

  constructor(private readonly clock: Clock) {}

  /** The wait is up to half as long again, so that clients which were refused together do not return together. */
  note(request: Request, seconds: number): void {
    const now = this.clock.monotonic();
    for (const [key, time] of this.until) if (time <= now) this.until.delete(key);
    const until = now + seconds * 1000 * (1 + this.clock.random() / 2);
    this.until.set(keyOf(request), Math.max(until, this.until.get(keyOf(request)) ?? 0));
  }

  /** How long the request must still be kept back. */
  waitFor(request: Request): number {
    return this.until.size === 0 ? 0 : Math.max(0, (this.until.get(keyOf(request)) ?? 0) - this.clock.monotonic());
  }

  /** Resolves once the request may be sent. Throws a 429 if that would be too long after its first try, at `since`. */
  async wait(request: Request, since: number, signal?: AbortSignal): Promise<void> {
    for (let ms = this.waitFor(request); ms > 0 && !signal?.aborted; ms = this.waitFor(request)) {
      const message = `the API server has asked for a pause, of which ${Math.ceil(ms / 1000)} s are left`;
      if (this.clock.monotonic() + ms - since > LONGEST_WAIT_MS)
        throw new KubeError(request, 429, { ...statusFrom(""), message });
      await pause(this.clock, ms, signal);
    }
  }
}

/** A list and a watch of one kind count as the same request. */
function keyOf({ method, path }: Request): string {
  return `${method} ${path.split("?")[0]}`;
}
