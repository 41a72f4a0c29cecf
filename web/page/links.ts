/** The URL of each view. */

import { useLocation, useSearchParams } from "wouter-preact";

export type Parameters = Record<string, string | number | undefined>;

export function queryString(parameters: Parameters): string {
  const given = Object.entries(parameters).flatMap(([key, value]) => (value ? [[key, `${value}`]] : []));
  // A query may have these two as they are, which keeps a shared link readable.
  return given.length > 0 ? `?${new URLSearchParams(given).toString().replace(/%2F|%3A/g, decodeURIComponent)}` : "";
}

export const links = {
  space: (name: string): string => `/space${queryString({ name })}`,
  subnet: (space: string, range: string, at?: string): string => `/subnet${queryString({ space, range, at })}`,
  whois: (q: string, space?: string): string => `/whois${queryString({ q, space })}`,
  cluster: (name: string): string => `/clusters${queryString({ name })}`,
};

export function useParameters(): Record<string, string | undefined> {
  return Object.fromEntries(useSearchParams()[0]);
}

/** Returns the URL of this view with some parameters changed. */
export function useLinkWith(): (changes: Parameters) => string {
  const [[path], present] = [useLocation(), useParameters()];
  return (changes) => path + queryString({ ...present, ...changes });
}
