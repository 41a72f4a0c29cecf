/** Asks the API, again and again, and knows how old the answers on the page are. */

import { keepPreviousData, QueryClient, useQuery } from "@tanstack/preact-query";
import { createContext } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Answer, Path } from "../schemas.ts";
import { type Parameters, queryString } from "./links.ts";

const REFRESH_MS = 5000;
/** The ledger gives up on a call after 10 s, and a view makes a few in a row. */
const TIMEOUT_MS = 25_000;
/** Several refreshes, so that one slow answer raises no alarm. */
const STALE_AFTER_MS = 30_000;

export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** `readHere` is `readAt` by this browser's clock, which may differ from the server's. */
type Received<P extends Path> = Answer<P> & { readHere: number };

async function get<P extends Path>(path: P, query: string): Promise<Received<P>> {
  // An address with credentials in it would be the base of a relative one, and fetch refuses those.
  const url = `${location.origin}/api/v1/${path}${query}`;
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => {
    throw new ApiError(0, "the server does not answer");
  });
  const body: unknown = await response.json().catch(() => undefined);
  if (!response.ok || !body) {
    const { message = `the answer was HTTP ${response.status}` } = (body ?? {}) as { message?: string };
    throw new ApiError(response.status, message);
  }
  // The server has checked its answer against the schema that this type comes from.
  const answer = body as Answer<P>;
  const age = Date.parse(response.headers.get("date") ?? "") - Date.parse(answer.readAt);
  return { ...answer, readHere: Date.now() - Math.max(age, 0) };
}

export const client = new QueryClient({
  defaultOptions: {
    queries: { refetchInterval: REFRESH_MS, retry: false, networkMode: "always", gcTime: 2 * REFRESH_MS },
  },
});

export interface Loading<T> {
  data: T | undefined;
  error: Error | null;
  /** The data is still that of the page, or the time, that was asked for before. */
  isPlaceholderData: boolean;
}

export function useApi<P extends Path>(path: P, parameters: Parameters = {}): Loading<Answer<P>> {
  const query = queryString(parameters);
  return useQuery({ queryKey: [path, query], queryFn: () => get(path, query), placeholderData: keepPreviousData });
}

export interface Freshness {
  /** Of the oldest answer on the page. */
  ageMs?: number;
  isStale: boolean;
  /** Why an answer on the page could not be refreshed. */
  error?: Error;
}

export function useFreshness(): Freshness {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const tick = (): void => setNow(Date.now());
    const [timer, unsubscribe] = [
      setInterval(tick, 1000),
      client.getQueryCache().subscribe(({ type }) => type === "updated" && tick()),
    ];
    return () => {
      clearInterval(timer);
      unsubscribe();
    };
  }, []);
  const shown = client
    .getQueryCache()
    .findAll({ type: "active" })
    .flatMap(({ state }) => (state.data ? [state] : []));
  if (shown.length === 0) return { isStale: false };
  const ageMs = Math.max(0, ...shown.map(({ data }) => now - (data as Received<Path>).readHere));
  const error = shown.find((each) => each.error)?.error ?? undefined;
  return { ageMs, isStale: error !== undefined || ageMs > STALE_AFTER_MS, error };
}

export const IsStale = createContext(false);
