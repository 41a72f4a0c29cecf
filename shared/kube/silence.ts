import type { Clock } from "../base/clock.ts";
import type { Request, Response } from "./transport.ts";

/** An API server answers a read in milliseconds. Writes do not count, since one admission webhook can hold them up. */
const SILENT_AFTER_MS = 2000;
const CHECK_EVERY_MS = 250;

/** Notices an API server that takes requests and answers none. */
export class Silence {
  private reads = 0;
  private unansweredSince?: number;

  constructor(private readonly clock: Clock) {}

  get isSilent(): boolean {
    return this.unansweredSince !== undefined && this.clock.monotonic() - this.unansweredSince >= SILENT_AFTER_MS;
  }

  async observe(request: Request, answer: Promise<Response>): Promise<Response> {
    const reads = request.method === "GET" ? 1 : 0;
    this.reads += reads;
    if (reads > 0) this.unansweredSince ??= this.clock.monotonic();
    try {
      const response = await answer;
      this.unansweredSince = this.reads > reads ? this.clock.monotonic() : undefined;
      return response;
    } finally {
      this.reads -= reads;
    }
  }

  /** Stops waiting for `work` once the server is silent. The work itself goes on. */
  unlessSilent<T>(work: Promise<T>): Promise<T | "silent"> {
    return new Promise((resolve, reject) => {
      const check = (): void => {
        if (this.isSilent) resolve("silent");
        else cancel = this.clock.after(CHECK_EVERY_MS, check);
      };
      let cancel = this.clock.after(CHECK_EVERY_MS, check);
      work.then(resolve, reject).finally(() => cancel());
    });
  }
}
