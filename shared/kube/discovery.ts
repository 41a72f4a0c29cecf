/** What a cluster's own discovery documents, which every account may read, say of a kind. */

import * as z from "zod";
import { parseJson } from "../base/schema.ts";
import type { Kube } from "./client.ts";
import { KubeError } from "./errors.ts";
import type { Resource } from "./objects.ts";

const group = z.object({ versions: z.array(z.object({ version: z.string() })) });
const names = z.object({ properties: z.record(z.string(), z.unknown()).default({}) });
const openApi = z.object({
  components: z.object({
    schemas: z.record(z.string(), z.object({ properties: z.object({ spec: names.optional() }).optional() })),
  }),
});

/** The versions at which the cluster has a kind, whether or not we speak them. */
export async function servedVersions(kube: Kube, resource: Resource): Promise<string[]> {
  const body = await kube.send({ method: "GET", path: `/apis/${resource.group}` }).catch((error: unknown) => {
    if (error instanceof KubeError && error.code === 404) return undefined;
    throw error;
  });
  const served: string[] = [];
  for (const { version } of body ? parseJson(group, body).versions : [])
    if (await kube.serves({ ...resource, versions: [version] })) served.push(version);
  return served;
}

/** The fields that the kind's CRD declares in `spec`. */
export async function specFields(kube: Kube, resource: Resource): Promise<string[]> {
  const path = `/openapi/v3/apis/${await kube.apiVersion(resource)}`;
  const { schemas } = parseJson(openApi, await kube.send({ method: "GET", path })).components;
  const [, schema] = Object.entries(schemas).find(([name]) => name.endsWith(`.${resource.kind}`)) ?? [];
  return Object.keys(schema?.properties?.spec?.properties ?? {});
}
