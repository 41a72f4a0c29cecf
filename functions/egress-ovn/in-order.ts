/** Tells from a sweep's lists which objects a reconcile would leave as they are, so that an idle cluster costs only the lists. */

import { ownersBeside } from "../../shared/allocation/index.ts";
import { groupBy } from "../../shared/base/lists.ts";
import { type Reader, refKey } from "../../shared/controller/index.ts";
import { isTerminating, type KubeObject, NAMESPACE } from "../../shared/kube/index.ts";
import type { OwnerDocument } from "../../shared/ledger/index.ts";
import {
  ADDRESSES,
  IN_EFFECT,
  isOptedIn,
  NAMESPACE_FINALIZER,
  sameMembers,
  validAddressesIn,
} from "../../shared/openshift/namespace.ts";
import type { OvnContext } from "./config.ts";
import { networkState } from "./load.ts";
import {
  belongsTo,
  CLOUD_CONFIG,
  type CloudConfig,
  EGRESS_IP,
  type EgressIp,
  inUseBy,
  isFor,
  MADE_FOR,
  nameFor,
  namespaceNamedBy,
  readCloudConfig,
  readEgressIp,
  selectsNamespace,
} from "./objects.ts";

/** The names of the EgressIPs that are in order, and with them their Namespaces and CloudPrivateIPConfigs. */
async function namesInOrder(context: OvnContext, read: Reader): Promise<Set<string>> {
  const names = new Set<string>();
  if ((await networkState(read, context)) !== "ovn") return names;
  const egressIps = (await read.list(EGRESS_IP)).map(readEgressIp);
  const inCloud = groupBy((await read.list(CLOUD_CONFIG)).map(readCloudConfig), ({ egressIp }) => egressIp);
  const owners = new Map((await ownersBeside(read, context)).map((owner) => [refKey(owner.key), owner]));
  // One that selects only the Namespace of its own name is no other's rival.
  const possibleRivals = egressIps.filter((each) => !isFor(each, namespaceNamedBy(each.name) ?? ""));
  for (const egressIp of egressIps) {
    const name = namespaceNamedBy(egressIp.name);
    const namespace = name ? await read.get(NAMESPACE, { name }) : undefined;
    const isSettledWith = (object: KubeObject): boolean => {
      const owner = owners.get(refKey({ kind: object.kind, name: object.metadata.name }));
      return isSettled(egressIp, inCloud.get(egressIp.name) ?? [], owner, object);
    };
    const isInOrder = belongsTo(egressIp, namespace)
      ? namespace &&
        isServed(namespace, egressIp) &&
        isSettledWith(namespace) &&
        !owners.has(refKey({ kind: EGRESS_IP.kind, name: egressIp.name })) &&
        !possibleRivals.some((each) => selectsNamespace(each, namespace))
      : !name && isSettledWith(egressIp.object);
    if (isInOrder) names.add(egressIp.name);
  }
  return names;
}

/** Every address is placed, and the ledger has exactly those for `object`, with nothing more to note. */
function isSettled(
  egressIp: EgressIp,
  inCloud: CloudConfig[],
  owner: OwnerDocument | undefined,
  object: KubeObject,
): boolean {
  const { name, wanted, placed, unparsable } = egressIp;
  const isNoted = ({ uid, state, detail = {} }: OwnerDocument["holdings"][number]): boolean =>
    uid === object.metadata.uid &&
    state === "held" &&
    detail.wasLive === "true" &&
    !detail.missingSince &&
    (object === egressIp.object || detail.wasAskedFor === "true");
  return (
    owner?.alarms.length === 0 &&
    owner.holdings.every(isNoted) &&
    sameMembers(
      owner.holdings.map(({ range }) => range),
      wanted,
    ) &&
    sameMembers(inUseBy(name, egressIp, inCloud), wanted) &&
    wanted.every((address) => placed.has(address)) &&
    unparsable.length === 0
  );
}

function isServed(namespace: KubeObject, egressIp: EgressIp): boolean {
  const { name, annotations, finalizers } = namespace.metadata;
  const asked = validAddressesIn(namespace, ADDRESSES);
  return (
    isOptedIn(namespace) &&
    !isTerminating(namespace) &&
    finalizers.includes(NAMESPACE_FINALIZER) &&
    annotations[IN_EFFECT] === asked.join(",") &&
    sameMembers(asked, egressIp.wanted) &&
    isFor(egressIp, name) &&
    egressIp.object.metadata.labels[MADE_FOR] === name
  );
}

function egressIpNameOf(object: KubeObject): string | undefined {
  if (object.kind === NAMESPACE.kind) return nameFor(object.metadata.name);
  return object.kind === EGRESS_IP.kind ? object.metadata.name : readCloudConfig(object).egressIp;
}

const ofSnapshots = new WeakMap<Reader, Set<string>>();

/** For Namespaces, EgressIPs and CloudPrivateIPConfigs. */
export async function inOrder(context: OvnContext, read: Reader): Promise<(object: KubeObject) => boolean> {
  const names = ofSnapshots.get(read) ?? (await namesInOrder(context, read));
  ofSnapshots.set(read, names);
  return (object) => names.has(egressIpNameOf(object) ?? "");
}
