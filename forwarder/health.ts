import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { Metrics } from "./metrics.ts";
import type { Vitals } from "./vitals.ts";

function healthFrom({
  forwarders,
  discovered = [],
  isStandby = false,
  problems = [],
  warnings = [],
}: Vitals): { healthy: boolean } & Record<string, unknown> {
  const clusters = forwarders.map((forwarder) => forwarder.health());
  const fresh = clusters.every((cluster) => cluster.fresh);
  const healthy = fresh && problems.length === 0 && clusters.every((cluster) => cluster.problems.length === 0);
  const stale = discovered.flatMap((each) => (each.health().fresh ? [] : [each.parts.cluster]));
  return {
    healthy,
    fresh,
    standby: isStandby,
    problems,
    warnings,
    clusters,
    discovered: { count: discovered.length, stale },
  };
}

/**
 * `/healthz` is 200 while every watch is fresh and neither the process nor a function in it has a problem, and else 503,
 * with the details as JSON. `/livez` is always 200. `/metrics` is for Prometheus.
 */
export async function serveHealth(
  vitals: () => Vitals,
  host: string,
  port: number,
  metrics?: Metrics,
): Promise<Server> {
  const server = createServer(async (request, response) => {
    const answer = (status: number, body: string, type = "application/json"): void =>
      void response.writeHead(status, { "content-type": type, connection: "close" }).end(body);
    const [path] = (request.url ?? "").split("?");
    if (path === "/metrics" && metrics) return answer(200, await metrics.scrape(vitals()), metrics.contentType);
    if (path !== "/healthz" && path !== "/livez")
      return answer(404, `${JSON.stringify({ paths: ["/healthz", "/livez", "/metrics"] })}\n`);
    const health = healthFrom(vitals());
    answer(health.healthy || path === "/livez" ? 200 : 503, `${JSON.stringify(health)}\n`);
  });
  await once(server.listen(port, host === "*" ? undefined : host), "listening");
  return server;
}
