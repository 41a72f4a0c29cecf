import http from "node:http";
import https from "node:https";
import type { Clock } from "../base/clock.ts";
import type { Request, Response, Stream, Transport } from "./transport.ts";

/** Where an API server is and how to sign in, as of now. */
export interface Endpoint {
  server: URL;
  agent: http.Agent;
  headers: http.OutgoingHttpHeaders;
  /** Changes when the agent's certificates or proxy do. Until then the connections of the first agent are kept. */
  agentIdentity: string;
  /** When its credentials expire, if that is known. */
  expiresAt?: number;
}

/** `wasRefused` says that the server has answered the last endpoint's credentials with 401. */
export type EndpointSource = (wasRefused: boolean) => Promise<Endpoint>;

const REQUEST_DEADLINE_MS = 10_000;
/** How often kubelets and client-go reread a rotated token. */
const CREDENTIALS_REREAD_MS = 60_000;
/** A cluster that is down fails many requests a second, and its kubeconfig may be a Secret in another cluster. */
const REREAD_AFTER_FAILURE_MS = 2000;

/** Several times the largest object that an API server takes. */
const LONGEST_EVENT = 16_000_000;

/** Long-lived connections, a deadline on every request, and fresh credentials after a minute, a 401 or a failure. */
export class HttpsTransport implements Transport {
  private loaded?: { until: number; endpoint: Promise<Endpoint> };
  private inUse?: Endpoint;

  constructor(
    private readonly load: EndpointSource,
    private readonly clock: Clock,
  ) {}

  async send(request: Request): Promise<Response> {
    const { mostBytes = Number.POSITIVE_INFINITY } = request;
    const message = await this.signedIn(request);
    const status = message.statusCode ?? 0;
    const retryAfterSeconds = retryAfterOf(message);
    return new Promise((resolve, reject) => {
      const chunks: Buffer[] = [];
      let bytes = 0;
      message.on("data", (chunk: Buffer) => {
        chunks.push(chunk);
        bytes += chunk.length;
        if (bytes <= mostBytes) return;
        resolve({ status, body: "", isTooLarge: true });
        message.destroy();
      });
      message.on("end", () => resolve({ status, body: Buffer.concat(chunks).toString(), retryAfterSeconds }));
      message.on("error", reject);
    });
  }

  async stream(path: string, signal: AbortSignal): Promise<Stream> {
    const message = await this.signedIn({ method: "GET", path }, signal);
    return { status: message.statusCode ?? 0, lines: linesOf(message), retryAfterSeconds: retryAfterOf(message) };
  }

  close(): void {
    this.inUse?.agent.destroy();
  }

  private async signedIn(request: Request, signal?: AbortSignal): Promise<http.IncomingMessage> {
    const endpoint = this.endpoint();
    const message = await this.open(await endpoint, request, signal).catch((error: unknown) => {
      // The kubeconfig may have another address or certificate by now.
      if (this.loaded?.endpoint === endpoint && !signal?.aborted)
        this.loaded.until = Math.min(this.loaded.until, this.clock.monotonic() + REREAD_AFTER_FAILURE_MS);
      throw error;
    });
    if (message.statusCode !== 401) return message;
    message.resume();
    return this.open(await this.endpoint(this.loaded?.endpoint === endpoint), request, signal);
  }

  /** Requests that come during a sign-in share it, however long it takes. */
  private endpoint(wasRefused = false): Promise<Endpoint> {
    if (this.loaded && !wasRefused && this.clock.monotonic() < this.loaded.until) return this.loaded.endpoint;
    const endpoint = this.load(wasRefused).then((fresh) => {
      const validMs = (fresh.expiresAt ?? Number.POSITIVE_INFINITY) - this.clock.now();
      loaded.until = this.clock.monotonic() + Math.min(CREDENTIALS_REREAD_MS, validMs);
      this.inUse = this.inUse?.agentIdentity === fresh.agentIdentity ? { ...fresh, agent: this.inUse.agent } : fresh;
      return this.inUse;
    });
    const loaded = { until: Number.POSITIVE_INFINITY, endpoint };
    endpoint.catch(() => Object.assign(loaded, { until: 0 }));
    this.loaded = loaded;
    return endpoint;
  }

  /** A stream lives until its `signal` aborts. Anything else gets the deadline. */
  private open(endpoint: Endpoint, request: Request, signal?: AbortSignal): Promise<http.IncomingMessage> {
    const { server, agent } = endpoint;
    const { method, path, body, isApply, accept = "application/json" } = request;
    const patchType = isApply ? "application/apply-patch+yaml" : "application/merge-patch+json";
    const contentType = method === "PATCH" ? patchType : "application/json";
    const payload = body === undefined ? "" : JSON.stringify(body);
    const headers = {
      ...endpoint.headers,
      accept,
      "user-agent": "ipledger",
      ...(payload && { "content-type": contentType, "content-length": Buffer.byteLength(payload) }),
    };
    return new Promise((resolve, reject) => {
      const options = { method, agent, headers, signal, path: server.pathname.replace(/\/$/, "") + path };
      let answered = false;
      const outgoing = (server.protocol === "http:" ? http : https).request(server, options, (message) => {
        answered = true;
        resolve(message);
      });
      if (!signal) {
        const late = (): void => {
          const error = new Error(`no answer within ${REQUEST_DEADLINE_MS / 1000} s`);
          // While a proxy has yet to give it a socket, a destroyed request reports nothing.
          reject(error);
          outgoing.destroy(error);
        };
        outgoing.on("close", this.clock.after(REQUEST_DEADLINE_MS, late));
      }
      outgoing.on("error", (error: NodeJS.ErrnoException) => {
        // The server closed an idle connection just as we reused it. Our writes are conditional, so resending is safe.
        const wasStale = !answered && outgoing.reusedSocket && error.code === "ECONNRESET";
        if (wasStale) resolve(this.open(endpoint, request, signal));
        else reject(error);
      });
      outgoing.end(payload);
    });
  }
}

function retryAfterOf({ headers }: http.IncomingMessage): number | undefined {
  return Number(headers["retry-after"]) || undefined;
}

async function* linesOf(message: http.IncomingMessage): AsyncGenerator<string> {
  let unfinished = "";
  for await (const chunk of message.setEncoding("utf8")) {
    const lines = (unfinished + String(chunk)).split("\n");
    unfinished = lines.pop() ?? "";
    yield* lines;
    if (unfinished.length > LONGEST_EVENT) throw new Error("a watch event does not end");
  }
  if (unfinished) yield unfinished;
}
