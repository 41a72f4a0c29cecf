/** Serves the page and its API. It has no way to write to a ledger or a cluster. */

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, type IncomingMessage } from "node:http";
import { type AddressInfo, isIPv6 } from "node:net";
import * as app from "../app/index.ts";
import { attempt, InputError, messageOf } from "../shared/base/errors.ts";
import { suggestion } from "../shared/base/schema.ts";
import { packagePath } from "../testkit/manifests.ts";
import { type Access, refusalOf, requireSafe } from "./access.ts";
import { API_ROOT, ENDPOINTS, queryIn } from "./api.ts";
import { openApiDocument } from "./openapi.ts";
import type { Path } from "./schemas.ts";

const HEADERS = {
  "content-security-policy":
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'",
  "cache-control": "no-store",
  "cross-origin-resource-policy": "same-origin",
  "referrer-policy": "no-referrer",
  "x-content-type-options": "nosniff",
};

const FILES = {
  "index.html": "text/html; charset=utf-8",
  "page.js": "text/javascript; charset=utf-8",
  "page.css": "text/css; charset=utf-8",
  "icon.svg": "image/svg+xml",
};

interface Reply {
  status: number;
  type: string;
  body: string | Buffer;
  headers?: Record<string, string>;
}

const json = (value: unknown, status = 200): Reply => ({
  status,
  type: "application/json",
  body: JSON.stringify(value),
});

export interface PageServer {
  url: string;
  close(): void;
}

async function answerTo(url: URL, viewer: () => Promise<app.Viewer> | app.Viewer): Promise<Reply> {
  const path = url.pathname.slice(API_ROOT.length);
  if (url.pathname === `${API_ROOT}openapi.json`) return json(openApiDocument());
  const endpoint = url.pathname.startsWith(API_ROOT) && ENDPOINTS.get(path as Path);
  if (!endpoint) {
    const message = `there is no such path under ${API_ROOT}${suggestion(path, ["openapi.json", ...ENDPOINTS.keys()])}`;
    return json({ code: "NotFound", message }, 404);
  }
  try {
    return json(await endpoint.answer(await viewer(), queryIn(url)));
  } catch (error) {
    const code = app.codeOf(error);
    return json(
      { code, message: messageOf(error) },
      code === "InvalidInput" ? 400 : code === "InternalError" ? 500 : 503,
    );
  }
}

/** Throws an InputError if `access` would leave the page open to strangers. */
export async function servePage(access: Access, viewer: () => Promise<app.Viewer> | app.Viewer): Promise<PageServer> {
  requireSafe(access);
  const files = new Map(
    Object.entries(FILES).map(([name, type]): [string, Reply] => [
      `/${name}`,
      { status: 200, type, body: readFileSync(packagePath("dist", "cli", "page", name)) },
    ]),
  );
  const replyTo = async ({ method, url: target = "/", headers }: IncomingMessage): Promise<Reply> => {
    const refusal = attempt(() => refusalOf(headers, access));
    if (refusal instanceof InputError)
      return json({ code: "Refused", message: "the server cannot read its token" }, 503);
    const challenge = { "www-authenticate": 'Basic realm="ipledger", charset="UTF-8"' };
    if (refusal)
      return {
        ...json({ code: "Refused", message: refusal.message }, refusal.status),
        ...(refusal.status === 401 && { headers: challenge }),
      };
    if (method !== "GET" && method !== "HEAD")
      return { ...json({ code: "Refused", message: "this API only reads" }, 405), headers: { allow: "GET, HEAD" } };
    const url = new URL(`http://localhost/${target.replace(/^\//, "")}`);
    if (url.pathname.startsWith("/api/")) return answerTo(url, viewer);
    // Every other path is a view, which the page itself finds.
    return (files.get(url.pathname) ?? files.get("/index.html")) as Reply;
  };
  const server = createServer(async (request, response) => {
    const { status, type, body, headers } = await replyTo(request);
    response.writeHead(status, { ...HEADERS, ...headers, "content-type": type }).end(body);
  });
  const { host, port } = access.listen;
  await once(server.listen(port, host === "*" ? undefined : host), "listening").catch((error: unknown) => {
    throw new Error(`cannot serve the page: ${messageOf(error)}`);
  });
  const name = host === "*" ? "localhost" : isIPv6(host) ? `[${host}]` : host;
  const close = (): void => {
    server.close();
    server.closeAllConnections();
  };
  return { url: `http://${name}:${(server.address() as AddressInfo).port}/`, close };
}
