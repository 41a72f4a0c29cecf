/**
 * The typed APIs of @kubernetes/client-node, for one-off calls. They go through our transport, so they have its
 * credentials, deadlines and errors. The library is large, so load this file with `import()`.
 */

import {
  CoreApi,
  CoreV1Api,
  CustomObjectsApi,
  createConfiguration,
  type RequestContext,
  ResponseContext,
  ServerConfiguration,
  wrapHttpLibrary,
} from "@kubernetes/client-node/dist/gen/index.js";
import * as z from "zod";
import type { Kube } from "./client.ts";

export interface Apis {
  discovery: CoreApi;
  core: CoreV1Api;
  custom: CustomObjectsApi;
}

const method = z.enum(["GET", "POST", "PATCH", "DELETE"]);

/** A patch is a JSON merge patch, as everywhere in the transport. */
export function apisOver(kube: Kube): Apis {
  const send = async (request: RequestContext): Promise<ResponseContext> => {
    const [{ pathname, search }, body] = [new URL(request.getUrl()), request.getBody()];
    const text = await kube.send({
      method: method.parse(request.getHttpMethod()),
      path: pathname + search,
      body: typeof body === "string" ? JSON.parse(body) : undefined,
    });
    const content = { text: async () => text, binary: async () => Buffer.from(text) };
    return new ResponseContext(200, { "content-type": "application/json" }, content);
  };
  // The transport knows the server, and only the path of this URL reaches it.
  const baseServer = new ServerConfiguration("https://cluster.invalid", {});
  const configuration = createConfiguration({ baseServer, httpApi: wrapHttpLibrary({ send }) });
  return {
    discovery: new CoreApi(configuration),
    core: new CoreV1Api(configuration),
    custom: new CustomObjectsApi(configuration),
  };
}
