import { ifValid } from "../../shared/base/errors.ts";
import type { Controller, Summary } from "../../shared/controller/index.ts";
import {
  bound,
  defineReasons,
  GONE,
  ignored,
  type Ref,
  type Result,
  refTo,
  tell,
  unchanged,
  waiting,
} from "../../shared/controller/index.ts";
import { formatCidr } from "../../shared/ip/index.ts";
import { isTerminating, type KubeObject, NODE } from "../../shared/kube/index.ts";
import type { NodeContext } from "./clouds.ts";
import { specOf } from "./objects.ts";
import { parseProviderId } from "./provider-id.ts";
import { chooseRange } from "./range.ts";

const REASON = defineReasons({
  NoIPv6Range: "Give the VM an IPv6 range.",
  NoProviderID: "Check that the cloud controller manager runs.",
});

export const nodes: Controller<NodeContext> = { resource: NODE, verbs: { object: ["patch"] }, summarize, reconcile };

function summarize(node: KubeObject): Summary {
  const { providerID, podCIDRs } = specOf(node);
  const isServed = ifValid(() => parseProviderId(providerID)) !== undefined;
  const isDone = podCIDRs.length > 0 || isTerminating(node) || !providerID;
  return { fields: providerID, wake: [refTo(node)], state: isDone ? "done" : isServed ? "unsettled" : "settled" };
}

async function reconcile(ref: Ref, context: NodeContext): Promise<Result> {
  const node = await context.kube.get(NODE, ref);
  if (!node || isTerminating(node)) return GONE;
  const { providerID, podCIDRs } = specOf(node);
  if (podCIDRs.length > 0) return unchanged(`it has ${podCIDRs.join(", ")}`);
  if (!providerID) return ignored(REASON.NoProviderID, "the cloud controller manager has not set spec.providerID yet");
  const instance = parseProviderId(providerID);
  if (!instance) return ignored("NotOurs", "it is on neither GCE nor AWS");

  const range = chooseRange(await context.cloud.rangesOf(instance), context.config.gceInterface);
  if (!range) return tell(context, node, waiting(node, REASON.NoIPv6Range, "its VM has no IPv6 range"));

  const podCIDR = formatCidr(range);
  try {
    // Heartbeats keep changing the resource version, so the patch is conditional on the UID alone. That is enough to
    // keep this VM's range from a Node that was recreated meanwhile.
    await context.kube.patch(NODE, node, { spec: { podCIDR, podCIDRs: [podCIDR] } }, { guard: "uid" });
  } catch (error) {
    const fresh = await context.kube.get(NODE, ref);
    if (fresh && specOf(fresh).podCIDRs.length > 0) return unchanged("its pod CIDR was set meanwhile");
    throw error;
  }
  return tell(context, node, bound(`its pod CIDR is ${podCIDR}`, { address: podCIDR }));
}
