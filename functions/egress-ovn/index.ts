/** Chooses egress addresses for Namespaces on OVN-Kubernetes, which places them, and records hand-made EgressIPs. */

import {
  type FunctionDefinition,
  isObjectName,
  type Ref,
  type Result,
  reconcileAll,
  refTo,
  type Summary,
  unchanged,
} from "../../shared/controller/index.ts";
import { type KubeObject, NAMESPACE, NODE } from "../../shared/kube/index.ts";
import { hasNamespaceMarks } from "../../shared/openshift/namespace.ts";
import { HOST_SUBNET, OPERATOR_NETWORK, stateOf } from "../../shared/openshift/network.ts";
import { audit, pools } from "./audit.ts";
import { type OvnConfig, type OvnContext, ovnConfig } from "./config.ts";
import { reconcileHandMade } from "./hand-made.ts";
import { inOrder } from "./in-order.ts";
import { HAND_MADE_OWNERS } from "./load.ts";
import { namespaces } from "./namespace.ts";
import { CLOUD_CONFIG, EGRESS_IP, MADE_FOR, namespaceNamedBy, readCloudConfig, readEgressIp } from "./objects.ts";

export const egressOvn: FunctionDefinition<OvnConfig> = {
  name: "egress-ovn",
  config: ovnConfig,
  holds: "in-cluster-space",
  sweepMinutes: 1,
  replaces: { pattern: /egressip(-ipam)?-operator/ },
  controllers: () => [
    // Its `report` raises alarms and writes no status, so it does without the lifecycle's right to patch one.
    { ...namespaces, verbs: { object: ["patch"] }, inOrder },
    {
      resource: EGRESS_IP,
      verbs: { object: ["create", "patch", "delete"] },
      owners: HAND_MADE_OWNERS,
      summarize: summarizeEgressIp,
      reconcile: reconcileHandMade,
      inOrder,
    },
    { resource: CLOUD_CONFIG, optional: true, summarize: summarizeCloudConfig, inOrder },
    {
      resource: OPERATOR_NETWORK,
      optional: true,
      summarize: (network) => ({ fields: stateOf(network), wake: [refTo(network)], state: "settled" }),
      reconcile: wakeAll,
      // A sweep finds the Namespaces that have work by itself.
      inOrder: async () => () => true,
    },
    // These two are only read. Whatever waits for a node has a reminder.
    { resource: NODE, summarize: () => undefined },
    { resource: HOST_SUBNET, optional: true, summarize: () => undefined },
  ],
  pools,
  audit,
};

/** The name alone does not tell whether it is a Namespace's or hand-made, so both are woken, unless it has our label. */
function ownersOf(name: string, isLabelled = false): Ref[] {
  const namespace = namespaceNamedBy(name);
  const handMade = { kind: EGRESS_IP.kind, name };
  if (!namespace) return [handMade];
  return [...(isLabelled ? [] : [handMade]), { kind: NAMESPACE.kind, name: namespace }];
}

/** Nothing happens in the cluster when a grace period ends, so an address that is not placed needs the timer. */
function summarizeEgressIp(object: KubeObject): Summary {
  const { name, wanted, placed } = readEgressIp(object);
  const label = object.metadata.labels[MADE_FOR];
  return {
    fields: [object.spec, [...placed.keys()].sort(), label],
    wake: ownersOf(name, label === namespaceNamedBy(name)),
    state: wanted.every((address) => placed.has(address)) ? "settled" : "unsettled",
  };
}

function summarizeCloudConfig(object: KubeObject): Summary | undefined {
  const { egressIp, refusal } = readCloudConfig(object);
  return egressIp && isObjectName(egressIp)
    ? { fields: refusal !== undefined, wake: ownersOf(egressIp), state: "settled" }
    : undefined;
}

/** The end of a migration is the moment to take every Namespace over. */
async function wakeAll(_: Ref, context: OvnContext): Promise<Result> {
  const marked = (await context.kube.list(NAMESPACE)).filter(hasNamespaceMarks);
  await reconcileAll(context, marked.map(refTo), 50);
  return unchanged(`${marked.length} Namespaces were reconciled`);
}
