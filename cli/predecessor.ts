/** What is left in a cluster of the controller that a function replaces. */
import * as z from "zod";
import type { FunctionDefinition, Reader } from "../shared/controller/index.ts";
import { type KubeObject, nameOf, type Resource } from "../shared/kube/index.ts";

function resources(group: string, namespaced: boolean, kinds: string[]): Resource[] {
  return kinds.map((kind) => ({ group, versions: ["v1"], kind, plural: `${kind.toLowerCase()}s`, namespaced }));
}

const WORKLOADS = resources("apps", true, ["Deployment", "StatefulSet", "DaemonSet"]);
const WEBHOOKS = resources("admissionregistration.k8s.io", false, [
  "MutatingWebhookConfiguration",
  "ValidatingWebhookConfiguration",
]);

const workload = z.object({
  spec: z.object({
    replicas: z.number().default(1),
    template: z.object({ spec: z.object({ containers: z.array(z.object({ image: z.string().default("") })) }) }),
  }),
  status: z.object({ replicas: z.number().default(0) }).prefault({}),
});

/** Says what was found and what to do about it. Undefined when nothing was. */
export async function remainsOf({ replaces }: FunctionDefinition, read: Reader): Promise<string | undefined> {
  const { pattern, caveat } = replaces;
  const find = async (kinds: Resource[], isItsOwn: (object: KubeObject) => boolean): Promise<string> =>
    (await Promise.all(kinds.map((kind) => read.list(kind))))
      .flat()
      .filter(isItsOwn)
      .map(({ kind, metadata }) => `${kind} ${nameOf(metadata)}`)
      .join(", ");
  const running = await find(WORKLOADS, (object) => {
    const { spec, status } = workload.parse(object);
    const names = [object.metadata.name, ...spec.template.spec.containers.map(({ image }) => image)];
    return spec.replicas + status.replicas > 0 && names.some((name) => pattern.test(name));
  });
  if (running) return `${running} is running: ${caveat ?? "scale it to zero first"}`;
  const webhooks = await find(WEBHOOKS, ({ metadata }) => pattern.test(metadata.name));
  return webhooks
    ? `${webhooks} is left, and would refuse writes now that its server is stopped: delete it`
    : undefined;
}
