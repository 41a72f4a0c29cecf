/** The config's `ledger.postgres`. No message here quotes the URL, which may hold a password. */

import * as z from "zod";
import { InputError, within } from "../base/errors.ts";
import { readText } from "../base/files.ts";
import { parsedBy, typedObject } from "../base/schema.ts";

function parseUrl(text: string): URL {
  if (/^[^/]*\/\/([^/]*@)?[^/@]*,[^/@]*(\/[^@]*)?$/.test(text))
    throw new InputError("names several hosts: give the one address that always leads to the primary");
  const url = /^postgres(ql)?:\/\//.test(text) && URL.canParse(text) ? new URL(text) : undefined;
  // A `/`, `?` or `#` in a password ends the host early, and the rest of the password would be shown as the database.
  if (url && !`${url.pathname}${url.hash}${url.search}`.includes("@")) return url;
  throw new InputError(
    "must be a URL such as postgres://USER:PASSWORD@HOST:5432/DATABASE, with any punctuation in the password percent-encoded",
  );
}

export const postgresConfig = typedObject({
  url: z
    .string()
    .transform(parsedBy((text) => parseUrl(text).href))
    .optional(),
  urlFile: z
    .string()
    .min(1, "is empty")
    .refine((path) => !path.includes("://"), "must be a file's path: a URL goes under url")
    .optional(),
}).refine(({ url, urlFile }) => (url === undefined) !== (urlFile === undefined), "set either url or urlFile");
export type PostgresConfig = z.infer<typeof postgresConfig>;

/** Reads the file afresh. */
export function urlOf({ url, urlFile = "" }: PostgresConfig): URL {
  const text = url ?? readText(urlFile).trim();
  return within(urlFile, () => parseUrl(text));
}

export function describePostgres({ url, urlFile }: PostgresConfig): string {
  if (!url) return `PostgreSQL (its URL is in ${urlFile})`;
  const { host, pathname } = new URL(url);
  return `PostgreSQL ${host}${pathname}`.trim();
}
