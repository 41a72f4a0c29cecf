import { type Loopback, serveOnLoopback } from "./http.ts";

const ERRORS: Record<number, [reason: string, status: string, message: string]> = {
  403: ["forbidden", "PERMISSION_DENIED", "Required 'compute.instances.get' permission for"],
  404: ["notFound", "NOT_FOUND", "The resource was not found:"],
  429: ["rateLimitExceeded", "RESOURCE_EXHAUSTED", "Rate Limit Exceeded for"],
  500: ["backendError", "INTERNAL", "Internal error for"],
};

export interface GceStandIn extends Loopback {
  /** By `PROJECT/ZONE/NAME`: the VM's `networkInterfaces`, or an HTTP status to fail with. */
  instances: Map<string, object[] | number>;
  requests: { path: string; authorization: string | undefined }[];
}

/** Compute Engine's `instances.get`, on loopback. */
export async function startGce(): Promise<GceStandIn> {
  const state: Omit<GceStandIn, keyof Loopback> = { instances: new Map(), requests: [] };
  const server = await serveOnLoopback("application/json", ({ url = "", headers }) => {
    const path = decodeURIComponent(url.split("?")[0] ?? "").replace("/compute/v1/", "");
    state.requests.push({ path, authorization: headers.authorization });
    const [, project, , zone, , name] = path.split("/");
    const found = state.instances.get(`${project}/${zone}/${name}`) ?? 404;
    if (typeof found !== "number") {
      return {
        status: 200,
        body: JSON.stringify({ kind: "compute#instance", name, status: "RUNNING", networkInterfaces: found }),
      };
    }
    const [reason, status, text] = ERRORS[found] ?? [];
    const message = `${text} '${path}'`;
    return {
      status: found,
      body: JSON.stringify({
        error: { code: found, message, errors: [{ message, domain: "global", reason }], status },
      }),
    };
  });
  return { ...server, ...state };
}
