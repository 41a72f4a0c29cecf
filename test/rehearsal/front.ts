/** The only way out for every process of a rehearsal: a proxy that answers for *.googleapis.com, and forwards nothing. */
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { gunzipSync } from "node:zlib";
import { scratch } from "../support/scratch.ts";

export class Refused extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

export async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `127.0.0.1:${server.address().port}`;
}

/** `answer` gets each request, and returns its JSON answer or throws Refused. */
export async function startFront(answer, faults) {
  const [key, cert] = ["key.pem", "cert.pem"].map((name) => join(scratch(), name));
  const subject = ["-subj", "/CN=stand-in", "-addext", "subjectAltName=DNS:*.googleapis.com"];
  execFileSync("openssl", ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", cert, ...subject], {
    stdio: "pipe",
  });
  const google = createTlsServer({ key: readFileSync(key), cert: readFileSync(cert) }, async (request, response) => {
    const url = new URL(request.url, `https://${request.headers.host}`);
    const reply = (status, body) =>
      response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
    try {
      const sent = await buffer(request);
      const bytes = request.headers["content-encoding"] === "gzip" ? gunzipSync(sent) : sent;
      reply(200, await answer({ method: request.method, url, headers: request.headers, bytes }));
    } catch (error) {
      if (!(error instanceof Refused)) faults.push(`${request.method} ${url}: ${error.stack}`);
      const code = error instanceof Refused ? error.code : 400;
      reply(code, { error: { code, message: error.message } });
    }
  });
  const sockets = new Set();
  const proxy = createServer((request, response) => {
    // The provider looks for a metadata server, which `env` says is here.
    if (!request.url.startsWith("/computeMetadata/")) faults.push(`something asked for ${request.url}`);
    response.writeHead(403).end();
  }).on("connect", ({ url }, socket) => {
    sockets.add(socket.on("error", () => {}));
    if (url.endsWith(".googleapis.com:443"))
      return socket.write("HTTP/1.1 200 OK\r\n\r\n", () => google.emit("connection", socket));
    faults.push(`something asked for ${url}`);
    socket.end("HTTP/1.1 403 Forbidden\r\n\r\n");
  });
  const host = await listen(proxy);
  const proxies = { HTTPS_PROXY: `http://${host}`, HTTP_PROXY: `http://${host}`, NO_PROXY: "127.0.0.1" };
  return {
    env: {
      ...proxies,
      ...Object.fromEntries(Object.entries(proxies).map(([name, value]) => [name.toLowerCase(), value])),
      ...{
        SSL_CERT_FILE: cert,
        REQUESTS_CA_BUNDLE: cert,
        NODE_EXTRA_CA_CERTS: cert,
        CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE: cert,
      },
      ...{ GCE_METADATA_HOST: host, GCE_METADATA_ROOT: host, GOOGLE_APPLICATION_CREDENTIALS: "" },
    },
    stop() {
      for (const socket of sockets) socket.destroy();
      proxy.close();
    },
  };
}
