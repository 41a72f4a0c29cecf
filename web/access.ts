/** Who may see the page. */

import { createHash, timingSafeEqual } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import { isIP } from "node:net";
import { InputError } from "../shared/base/errors.ts";
import { readText } from "../shared/base/files.ts";
import { quote } from "../shared/base/text.ts";

export interface Access {
  listen: { host: string; port: number };
  tokenFile?: string;
  /** A proxy in front does the signing in. */
  behindProxy?: boolean;
  /** The names under which it is reached, besides localhost and its addresses. */
  hosts?: string[];
  /** What the flags for all this begin with. */
  flagPrefix: "--" | "--ui-";
}

export interface Refusal {
  status: 401 | 403;
  message: string;
}

/** Nothing limits the guesses, so a token must be too long to guess. */
const SHORTEST_TOKEN = 16;

function tokenIn(file: string): string {
  const token = readText(file).trim();
  if (token.length >= SHORTEST_TOKEN && /^[!-~]+$/.test(token)) return token;
  throw new InputError(
    `${file}: must have only a token of at least ${SHORTEST_TOKEN} characters, such as "openssl rand -hex 16" prints`,
  );
}

/** Throws an InputError unless it is safe to start. */
export function requireSafe({ listen: { host }, tokenFile, behindProxy, hosts = [], flagPrefix }: Access): void {
  const isLoopback = host === "localhost" || host === "::1" || (isIP(host) === 4 && host.startsWith("127."));
  const odd = hosts.find((name) => !/^[\w.-]+$/.test(name));
  if (odd !== undefined)
    throw new InputError(`${flagPrefix}host: ${quote(odd)} must be a name alone, such as ipam.example.com`);
  if (tokenFile !== undefined) tokenIn(tokenFile);
  else if (!isLoopback && !behindProxy)
    throw new InputError(
      `anybody who can reach ${host} could read the whole ledger: add ${flagPrefix}token-file FILE or, if a proxy does the signing in, ${flagPrefix}behind-proxy`,
    );
}

/** A browser asks for a user and a password, and the token is that password. */
function tokenOf(authorization = ""): string {
  const [scheme = "", value = ""] = authorization.split(/ +/);
  return scheme.toLowerCase() === "basic"
    ? Buffer.from(value, "base64")
        .toString()
        .replace(/^[^:]*:/, "")
    : value;
}

/** The token's file is read each time, so a new token holds at once. */
export function refusalOf({ host = "", authorization }: IncomingHttpHeaders, access: Access): Refusal | undefined {
  const { tokenFile, hosts = [], flagPrefix } = access;
  const name = host
    .toLowerCase()
    .replace(/:\d+$/, "")
    .replace(/^\[(.*)\]$/, "$1");
  // A stranger's site can make its own name resolve to this server, and then read it through a visitor's browser.
  if (!isIP(name) && ![access.listen.host, "localhost", ...hosts].some((each) => each.toLowerCase() === name))
    return { status: 403, message: `this server is not known as ${quote(name)}: start it with ${flagPrefix}host NAME` };
  if (tokenFile === undefined) return undefined;
  const digestOf = (text: string): Buffer => createHash("sha256").update(text).digest();
  if (timingSafeEqual(digestOf(tokenOf(authorization)), digestOf(tokenIn(tokenFile)))) return undefined;
  return {
    status: 401,
    message: "sign in with any user name and the token as the password, or send it as a bearer token",
  };
}
