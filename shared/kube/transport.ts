export interface Request {
  method: "GET" | "POST" | "PATCH" | "DELETE";
  path: string;
  body?: unknown;
  /** The default is application/json. */
  accept?: string;
  /** Makes a PATCH a server-side apply. Otherwise it is a JSON merge patch. */
  isApply?: boolean;
  /** The transport may hang up on a longer answer. It then returns no body, and `isTooLarge`. */
  mostBytes?: number;
}

export interface Response {
  status: number;
  body: string;
  retryAfterSeconds?: number;
  isTooLarge?: boolean;
}

export interface Stream {
  status: number;
  lines: AsyncIterable<string>;
  retryAfterSeconds?: number;
}

/** HTTP to one API server. A call rejects only when no answer came. */
export interface Transport {
  send(request: Request): Promise<Response>;
  stream(path: string, signal: AbortSignal): Promise<Stream>;
  close(): void;
}
