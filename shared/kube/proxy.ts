/** Chooses the proxy for an API server as kubectl does, whose rules are those of Go's HTTP client. */

import http from "node:http";
import https from "node:https";
import { checkServerIdentity } from "node:tls";
import { InputError, ifValid } from "../base/errors.ts";
import { contains, parseRange } from "../ip/index.ts";
import { secureContextFor } from "./trust.ts";

const LOOPBACK = ["127.0.0.0/8", "::1"];

/** `explicit` is a kubeconfig's `proxy-url`, which `NO_PROXY` does not overrule. */
export function proxyFor(server: URL, explicit: string | undefined, env = process.env): URL | undefined {
  const variable = (name: string): string | undefined => env[name] || env[name.toLowerCase()];
  const name = explicit ? "proxy-url" : server.protocol === "https:" ? "HTTPS_PROXY" : "HTTP_PROXY";
  const text = explicit ?? variable(name);
  const exemptions = [...LOOPBACK, ...(variable("NO_PROXY") ?? "").split(",")];
  const isExempt =
    server.hostname === "localhost" || exemptions.some((entry) => matches(server, entry.trim().toLowerCase()));
  if (!text || (!explicit && isExempt)) return undefined;
  const url = explicit || text.includes("://") ? text : `http://${text}`;
  // The message leaves the value out, since it may hold a password.
  if (!/^(https?|socks5h?):/.test(url) || !URL.canParse(url))
    throw new InputError(`${name}: must be an http, https or socks5 URL`);
  return new URL(url);
}

/** An entry is `*`, a CIDR, or an address or a domain with an optional port. A leading dot matches only subdomains. */
function matches({ hostname, port, protocol }: URL, entry: string): boolean {
  if (entry === "*") return true;
  const [, bracketed, plain, wantedPort] = /^(?:\[(.*)\]|([^:]*)):(\d+)$/.exec(entry) ?? [];
  const wanted = bracketed ?? plain ?? entry;
  if (!wanted || (wantedPort && wantedPort !== (port || (protocol === "https:" ? "443" : "80")))) return false;
  const address = ifValid(() => parseRange(hostname.replace(/^\[|\]$/g, "")));
  if (address) return ifValid(() => !wanted.includes("-") && contains(parseRange(wanted), address)) ?? false;
  const domain = wanted.replace(/^\*\./, ".");
  return hostname === domain || hostname.endsWith(domain.startsWith(".") ? domain : `.${domain}`);
}

/** An agent that keeps its connections open. A proxy's library is loaded only if there is a proxy. */
export async function agentFor(
  server: URL,
  { ca, cert, key, ...tls }: https.AgentOptions = {},
  explicit?: string,
): Promise<http.Agent> {
  // Through a proxy, Node would check the certificate against the proxy's name when the server has only an address.
  const name = tls.servername ?? server.hostname.replace(/^\[|\]$/g, "");
  const checkName: typeof checkServerIdentity = (_, certificate) => checkServerIdentity(name, certificate);
  const proxy = proxyFor(server, explicit);
  // Given the certificates as text, an agent would parse them for each connection and hash them for each request.
  const isSecure = server.protocol === "https:";
  const secureContext = isSecure ? secureContextFor({ ca, cert, key }) : undefined;
  const options = { ...tls, secureContext, keepAlive: true, checkServerIdentity: checkName };
  if (!proxy) return isSecure ? new https.Agent(options) : new http.Agent(options);
  if (proxy.protocol.startsWith("socks")) {
    const { SocksProxyAgent } = await import("socks-proxy-agent");
    // Go leaves it to the proxy to look the server's name up, which this library does only for socks5h.
    return new SocksProxyAgent(proxy.href.replace("socks5:", "socks5h:"), options);
  }
  const { HttpProxyAgent, HttpsProxyAgent } = (await import("hpagent")).default;
  // The library puts this host into its CONNECT request, where an IPv6 address needs its brackets.
  return new (isSecure ? HttpsProxyAgent : HttpProxyAgent)({ ...options, proxy, host: server.hostname });
}
