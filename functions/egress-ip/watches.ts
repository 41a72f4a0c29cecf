import { InputError } from "../../shared/base/errors.ts";
import { refTo, type Summary } from "../../shared/controller/index.ts";
import { isReleasable, isTerminating, type KubeObject, NAMESPACE } from "../../shared/kube/index.ts";
import { ADDRESSES, IN_EFFECT, isOptedIn } from "../../shared/openshift/namespace.ts";
import { HOST_SUBNET } from "../../shared/openshift/network.ts";
import { egressIpsOf, FINALIZERS, isAutomatic, isMarked, readNode, specifiedIn } from "./objects.ts";

/** A Namespace is never `done`, because only a reconcile can tell whether EC2 still agrees. */
export function summarizeNamespace(namespace: KubeObject): Summary | undefined {
  if (!isMarked(namespace)) return undefined;
  const { annotations, finalizers } = namespace.metadata;
  const specified = specifiedIn(namespace);
  const isServed =
    specified instanceof InputError || (specified.length > 0 && annotations[IN_EFFECT] === specified.join(","));
  const hasWork = isTerminating(namespace)
    ? finalizers.includes(FINALIZERS.namespace) && isReleasable(namespace, [FINALIZERS.namespace])
    : isOptedIn(namespace)
      ? !isServed
      : IN_EFFECT in annotations;
  return {
    fields: [isOptedIn(namespace), annotations[ADDRESSES], isTerminating(namespace) && finalizers],
    wake: [refTo(namespace)],
    state: hasWork ? "unsettled" : "settled",
  };
}

export function summarizeNet(net: KubeObject): Summary {
  const { name, annotations, finalizers } = net.metadata;
  const isHeldUp = isTerminating(net) && finalizers.includes(FINALIZERS.net);
  return {
    fields: [egressIpsOf(net), annotations[ADDRESSES], isTerminating(net)],
    wake: [{ kind: NAMESPACE.kind, name }],
    state: isHeldUp ? "unsettled" : isMarked(net) ? "settled" : "done",
  };
}

export function summarizeHost(host: KubeObject): Summary {
  const isGuarded = host.metadata.finalizers.includes(FINALIZERS.host);
  const hasWork = isTerminating(host) ? isGuarded : !isGuarded && !isAutomatic(host);
  return {
    fields: [egressIpsOf(host), isAutomatic(host), isTerminating(host)],
    wake: [refTo(host)],
    state: hasWork ? "unsettled" : "settled",
  };
}

/** Nothing happens in the cluster when a grace period ends, so a Node that is not Ready needs the timer. */
export function summarizeNode(node: KubeObject): Summary {
  const { instanceId, unreadySince } = readNode(node);
  return {
    fields: [instanceId, unreadySince],
    wake: [{ kind: HOST_SUBNET.kind, name: node.metadata.name }],
    state: unreadySince === undefined ? "settled" : "unsettled",
  };
}
