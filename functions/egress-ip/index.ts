/** Keeps OpenShift SDN's egress addresses alive on AWS: they survive any node, and never change. */

import type { FunctionDefinition } from "../../shared/controller/index.ts";
import { NAMESPACE, NODE } from "../../shared/kube/index.ts";
import { IN_EFFECT } from "../../shared/openshift/namespace.ts";
import { HOST_SUBNET, OPERATOR_NETWORK, OPERATOR_NETWORK_NAME } from "../../shared/openshift/network.ts";
import { audit, probe } from "./audit.ts";
import { connectCloud, type EgressCloud, withoutWrites } from "./cloud.ts";
import { type EgressConfig, egressConfig } from "./config.ts";
import { reconcileHost } from "./host.ts";
import { NAMESPACE_OWNERS } from "./load.ts";
import { reconcileNamespace } from "./namespace.ts";
import { FINALIZERS, NET_NAMESPACE } from "./objects.ts";
import { summarizeHost, summarizeNamespace, summarizeNet, summarizeNode } from "./watches.ts";

const PATCH = { object: ["patch"] };

export const egressIp: FunctionDefinition<EgressConfig, EgressCloud> = {
  name: "egress-ip",
  config: egressConfig,
  holds: "in-cluster-space",
  sweepMinutes: 1,
  replaces: { pattern: /egressip(-ipam)?-operator/ },
  controllers: () => [
    {
      ...{ resource: NAMESPACE, verbs: PATCH, finalizers: [FINALIZERS.namespace], annotations: [IN_EFFECT] },
      ...{ owners: NAMESPACE_OWNERS, summarize: summarizeNamespace, reconcile: reconcileNamespace },
    },
    { resource: NET_NAMESPACE, verbs: PATCH, finalizers: [FINALIZERS.net], summarize: summarizeNet },
    {
      resource: HOST_SUBNET,
      verbs: PATCH,
      finalizers: [FINALIZERS.host],
      summarize: summarizeHost,
      reconcile: reconcileHost,
    },
    { resource: NODE, summarize: summarizeNode },
  ],
  permissions: [{ resource: OPERATOR_NETWORK, verbs: ["get"], name: OPERATOR_NETWORK_NAME }],
  cloud: { connect: connectCloud, withoutWrites, probe },
  audit,
};
