import * as z from "zod";
import { parseJson } from "../base/schema.ts";
import type { Kube } from "./client.ts";
import type { Permission } from "./objects.ts";

const review = z.object({ status: z.object({ allowed: z.boolean() }) });

/** Asks the API server which of these the client's own account lacks, and names each as in `patch nodes/status`. */
export async function missingPermissions(kube: Kube, permissions: readonly Permission[]): Promise<string[]> {
  const reviews = permissions.flatMap(({ resource, subresource, namespace, name, verbs }) =>
    verbs.map(async (verb) => {
      const resourceAttributes = {
        group: resource.group,
        resource: resource.plural,
        subresource,
        namespace,
        name,
        verb,
      };
      const answer = await kube.send({
        method: "POST",
        path: "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
        body: { spec: { resourceAttributes } },
      });
      const named = `${verb} ${resource.plural}${subresource ? `/${subresource}` : ""}`;
      return parseJson(review, answer).status.allowed ? [] : [named];
    }),
  );
  return [...new Set((await Promise.all(reviews)).flat())];
}
