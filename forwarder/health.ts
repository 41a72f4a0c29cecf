import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { Registry } from "prom-client";
import type { Forwarder } from "./forwarder.ts";

/**
 * `/healthz` is 200 while every watch is fresh and no function in this process has a problem, and else 503, with the
 * details as JSON. `/livez` is always 200. `/metrics` is for Prometheus.
 */
export async function serveHealth(
  forwarders: readonly Forwarder[],
  host: string,
  port: number,
  metrics?: Registry,
): Promise<Server> {
  const server = createServer(async (request, response) => {
    const answer = (status: number, body: string, type = "application/json"): void =>
      void response.writeHead(status, { "content-type": type, connection: "close" }).end(body);
    const [path] = (request.url ?? "").split("?");
    if (path === "/metrics" && metrics) return answer(200, await metrics.metrics(), metrics.contentType);
    if (path !== "/healthz" && path !== "/livez")
      return answer(404, `${JSON.stringify({ paths: ["/healthz", "/livez", "/metrics"] })}\n`);
    const clusters = forwarders.map((forwarder) => forwarder.health());
    const fresh = clusters.every((cluster) => cluster.fresh);
    const healthy = fresh && clusters.every(({ problems }) => problems.length === 0);
    answer(healthy || path === "/livez" ? 200 : 503, `${JSON.stringify({ healthy, fresh, clusters })}\n`);
  });
  await once(server.listen(port, host === "*" ? undefined : host), "listening");
  return server;
}
