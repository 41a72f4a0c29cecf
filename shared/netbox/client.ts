/** HTTP to one NetBox. It follows no redirect, so the token goes to the configured host only. */

import http from "node:http";
import https from "node:https";
import { text as readAll } from "node:stream/consumers";
import * as z from "zod";
import { systemClock, withDeadline } from "../base/clock.ts";
import { attempt, InputError, ifValid, messageOf } from "../base/errors.ts";
import { readText } from "../base/files.ts";
import { parseJson } from "../base/schema.ts";
import { shorten } from "../base/text.ts";
import type { Reason } from "../controller/index.ts";
import { agentFor } from "../kube/proxy.ts";
import type { NetBoxConfig } from "./config.ts";

/** A busy NetBox takes some seconds for a page of 1,000 rows, or for a list of 100 writes. */
const REQUEST_DEADLINE_MS = 60_000;
/** The most that NetBox gives. A site may have lowered it, so a short page is not the last. */
const PAGE_ROWS = 1000;

export type Query = [name: string, value: string][];
type Method = "GET" | "POST" | "PATCH" | "DELETE";

export class NetBoxError extends Error {
  constructor(
    readonly reason: Extract<Reason, "NetBoxDenied" | "NetBoxRefused" | "NetBoxUnavailable">,
    message: string,
    readonly status?: number,
  ) {
    super(message);
  }
}

export class NetBox {
  private constructor(
    readonly config: NetBoxConfig,
    private readonly token: string,
    private readonly agent: http.Agent,
    private readonly signal: AbortSignal | undefined,
  ) {}

  /** Reads the token afresh, so that a new one needs no restart. */
  static async connect(config: NetBoxConfig, signal?: AbortSignal): Promise<NetBox> {
    const token = await tokenOf(config).catch((error: unknown) => {
      throw new NetBoxError("NetBoxDenied", messageOf(error));
    });
    return new NetBox(config, token, await agentFor(new URL(config.url), { ca: config.caCertificate }), signal);
  }

  /** Pages by id, since a page by offset skips a row whenever an earlier one has been deleted meanwhile. */
  async list<Row extends { id: number }>(path: string, row: z.ZodType<Row>, query: Query): Promise<Row[]> {
    const rows: Row[] = [];
    for (let last = 0; ; ) {
      const paging = Object.entries({ ordering: "id", id__gt: `${last}`, limit: `${PAGE_ROWS}` });
      const page = z.object({ results: z.array(row) });
      const { results } = await this.get(`${path}?${new URLSearchParams([...query, ...paging])}`, page);
      if (results.length === 0) return rows;
      for (const each of results) {
        if (each.id <= last) throw new NetBoxError("NetBoxRefused", `${this.config.url} does not page ${path} by id`);
        last = each.id;
        rows.push(each);
      }
    }
  }

  async get<T>(path: string, schema: z.ZodType<T>): Promise<T> {
    const body = await this.send("GET", path);
    const answer = attempt(() => parseJson(schema, body));
    if (!(answer instanceof InputError)) return answer;
    throw new NetBoxError("NetBoxRefused", `${this.describe("GET", path)}: not an answer of NetBox: ${answer.message}`);
  }

  async send(method: Method, path: string, body?: unknown): Promise<string> {
    const { status, text } = await this.exchange(method, path, body).catch((error: unknown) => {
      const cause = this.signal?.aborted ? "the sync was cut short, and the next one goes on" : messageOf(error);
      throw new NetBoxError("NetBoxUnavailable", `${this.describe(method, path)}: ${cause}`);
    });
    if (status < 300) return text;
    const isTransient = status === 429 || status >= 500;
    const reason = isTransient ? "NetBoxUnavailable" : [401, 403].includes(status) ? "NetBoxDenied" : "NetBoxRefused";
    const cause = shorten(causeIn(status, text).replaceAll(this.token, "[token]"), 300);
    throw new NetBoxError(reason, `${this.describe(method, path)}: ${status} ${cause}`, status);
  }

  private describe(method: Method, path: string): string {
    return `${method} ${this.config.url}/api/${path.replace(/\?.*/, "")}`;
  }

  private exchange(method: Method, path: string, body: unknown): Promise<{ status: number; text: string }> {
    const url = new URL(`${this.config.url}/api/${path}`);
    const payload = body === undefined ? "" : JSON.stringify(body);
    const headers = {
      authorization: `${this.token.startsWith("nbt_") ? "Bearer" : "Token"} ${this.token}`,
      accept: "application/json",
      "accept-language": "en",
      "user-agent": "ipledger",
      // A kept connection may be closed just as a write goes out on it, and a write must not be sent twice.
      connection: "close",
      ...(payload && { "content-type": "application/json", "content-length": Buffer.byteLength(payload) }),
    };
    const options = { method, headers, agent: this.agent, signal: this.signal };
    const request = (url.protocol === "http:" ? http : https).request(url, options);
    const answer = new Promise<http.IncomingMessage>((resolve, reject) => {
      request.on("response", resolve).on("error", reject).end(payload);
    }).then(async (message) => ({ status: message.statusCode ?? 0, text: await readAll(message) }));
    return withDeadline(systemClock, REQUEST_DEADLINE_MS, answer).finally(() => request.destroy());
  }
}

async function tokenOf({ tokenFile = "", tokenSecret }: NetBoxConfig): Promise<string> {
  const text = tokenSecret
    ? await (await import("../base/secrets.ts")).readSecret(tokenSecret, "token")
    : readText(tokenFile);
  // NetBox shows a new token with the header's first word in front, and people copy the two together.
  const token = text.trim().replace(/^(Bearer|Token) +/, "");
  if (!/^[\w.]+$/.test(token))
    throw new InputError(`${tokenSecret ?? tokenFile}: must hold a NetBox token, and no more`);
  return token;
}

/** NetBox gives the cause under `detail`, or under each field that is wrong. */
function causeIn(status: number, body: string): string {
  if (status < 400) return "is a redirect: set url to the address at which NetBox itself answers";
  const causes = ifValid(() => parseJson(z.json(), body));
  return (causes === undefined ? http.STATUS_CODES[status] : textsIn(causes).join(" ")) ?? "";
}

function textsIn(value: unknown): string[] {
  if (typeof value === "string") return [value];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(textsIn) : [];
}
