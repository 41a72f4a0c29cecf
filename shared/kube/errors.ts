import * as z from "zod";
import { ifValid } from "../base/errors.ts";
import { parseJson } from "../base/schema.ts";
import { shorten } from "../base/text.ts";
import type { Request } from "./transport.ts";

const apiStatus = z.object({
  code: z.number().default(0),
  reason: z.string().default(""),
  message: z.string().default(""),
  details: z
    .object({ name: z.string().optional(), kind: z.string().optional(), retryAfterSeconds: z.number().optional() })
    .default({}),
});
export type ApiStatus = z.infer<typeof apiStatus>;

export function statusFrom(body: string): ApiStatus {
  return ifValid(() => parseJson(apiStatus, body)) ?? { code: 0, reason: "", message: "", details: {} };
}

export class KubeError extends Error {
  readonly method: Request["method"];

  /** `code` is 0 when no answer came. */
  constructor(
    { method, path }: Request,
    readonly code: number,
    readonly status: ApiStatus,
  ) {
    // A refusal may go on to quote the whole object, and a Machine's spec holds credentials.
    const cause = shorten(status.message.split(/\{|map\[/)[0] ?? "", 400);
    super(`${method} ${path.split("?")[0]}: ${code || "no answer"}${cause && `: ${cause}`}`);
    this.method = method;
  }

  /** The only proof that an object is gone. Any other 404 may be a missing API or a proxy's. */
  provesGone(name: string): boolean {
    return this.code === 404 && this.status.reason === "NotFound" && this.status.details.name === name;
  }

  get isUnreachable(): boolean {
    return [0, 429, 502, 503, 504].includes(this.code);
  }
}

/** The object changed, went or came after it was read. Start again from the reads. */
export class Outdated extends Error {}

/** The API server serves no version of this kind that we speak: usually its CRD is not installed. */
export class NotServed extends Error {}
