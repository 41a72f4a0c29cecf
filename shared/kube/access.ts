import type { V1ResourceAttributes } from "@kubernetes/client-node";
import * as z from "zod";
import { parseJson } from "../base/schema.ts";
import type { Kube } from "./client.ts";
import type { Permission } from "./objects.ts";
import { nameOf, pluralWithGroup } from "./objects.ts";

const review = z.object({ status: z.object({ allowed: z.boolean() }) });

/** Asks the API server which of these the client's own account lacks, and names each as kubectl would. */
export async function missingPermissions(kube: Kube, permissions: readonly Permission[]): Promise<string[]> {
  const reviews = permissions.flatMap(({ resource, subresource, namespace, name, verbs }) =>
    verbs.map(async (verb) => {
      const resourceAttributes: V1ResourceAttributes = {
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
      const kind = subresource ? `${resource.plural}/${subresource}` : pluralWithGroup(resource);
      const named = `${verb} ${kind}${resource.only ? ` ${nameOf(resource.only)}` : ""}`;
      return parseJson(review, answer).status.allowed ? [] : [named];
    }),
  );
  return [...new Set((await Promise.all(reviews)).flat())];
}
