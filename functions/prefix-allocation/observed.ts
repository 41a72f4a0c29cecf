import { InputError, ifValid } from "../../shared/base/errors.ts";
import type { ObservedAddress, Reader, Ref, Remnant, Subject } from "../../shared/controller/index.ts";
import { isObjectName, refKey, refTo } from "../../shared/controller/index.ts";
import { formatRange, IpSet, parseCidr, sameRange } from "../../shared/ip/index.ts";
import type { KubeObject, Resource } from "../../shared/kube/index.ts";
import type { Owner } from "../../shared/ledger/index.ts";
import {
  fieldsOf,
  GRANTED,
  type Granted,
  grantedTo,
  INSTANCE,
  IP_ALLOCATION,
  IP_PREFIX,
  instanceRefOf,
  LABEL,
  type PrefixContext,
  readIpAllocation,
  spaceOf,
} from "./objects.ts";
import { referenceAt } from "./rules.ts";
import { entriesOfPrefix, isHost, labelsOfAllocation, tableFrom } from "./table.ts";

export interface PrefixSubject extends Subject {
  addresses: ObservedAddress[];
}

export async function load(
  resource: Resource,
  ref: Ref,
  read: Reader,
  context: PrefixContext,
  owner?: Owner,
): Promise<PrefixSubject> {
  const object = await read.get(resource, ref);
  if (object) {
    const granted = grantedTo(object) ?? (owner && restoredTo(object, owner, context));
    return { object, addresses: granted ? await rangesOf(object, granted, context, read) : [] };
  }
  // An owner that has released everything must not get back what an old table in a NetworkInstance still lists for it.
  const hasReleased = owner && owner.allocations.length === 0 && owner.snapshot.version !== undefined;
  const remnants = hasReleased || resource === IP_PREFIX ? [] : await withoutObjects(read, context, ref.namespace);
  return { object, addresses: remnants.filter((each) => refKey(each.ref) === refKey(ref)) };
}

/** A backup brings an object back with a new UID and no status. Its spec still names what its predecessor held. */
function restoredTo(object: KubeObject, owner: Owner, context: PrefixContext): Granted | undefined {
  const [instance, prefix] = [instanceRefOf(object), ifValid(() => parseCidr(fieldsOf(object).spec.prefix ?? ""))];
  if (!instance || !prefix) return undefined;
  const isPredecessors = (range: string): boolean =>
    owner.allocations.some(
      (each) =>
        each.uid !== object.metadata.uid &&
        each.range === range &&
        each.space === spaceOf(context, instance.namespace, instance.name),
    );
  const ranges = [
    prefix,
    ...(object.kind === IP_PREFIX.kind
      ? entriesOfPrefix(object, instance.name, prefix, false).map(({ range }) => range)
      : []),
  ];
  return ranges.map(formatRange).every(isPredecessors) ? { instance: instance.name, prefix } : undefined;
}

async function rangesOf(
  object: KubeObject,
  granted: Granted,
  context: PrefixContext,
  read: Reader,
): Promise<ObservedAddress[]> {
  const { namespace, annotations } = object.metadata;
  const { instance, prefix } = granted;
  const where = {
    space: spaceOf(context, namespace, instance),
    pool: refKey({ kind: INSTANCE.kind, namespace, name: instance }),
  };
  const { spec } = fieldsOf(object);
  if (object.kind === IP_PREFIX.kind) {
    return entriesOfPrefix(object, instance, prefix, spec.pool ?? false).map(({ range, labels }) => ({
      ...where,
      range,
      nest: labels,
    }));
  }
  if (!isHost(prefix))
    return [{ ...where, range: prefix, nest: labelsOfAllocation(object, spec.selector ?? { matchLabels: {} }) }];
  return GRANTED in annotations || !(await refersToPrefix(object, granted, read)) ? [{ ...where, range: prefix }] : [];
}

/**
 * Whether it only refers to an IPPrefix's address, such as a gateway. This asks the cluster, because during an import
 * the ledger may not have that prefix yet.
 */
async function refersToPrefix(ipAllocation: KubeObject, { instance, prefix }: Granted, read: Reader): Promise<boolean> {
  const spec = readIpAllocation(ipAllocation);
  const entries = (await read.list(IP_PREFIX, { namespace: ipAllocation.metadata.namespace })).flatMap((object) => {
    const granted = grantedTo(object);
    if (granted?.instance !== instance) return [];
    const owner = {
      cluster: "",
      group: IP_PREFIX.group,
      kind: IP_PREFIX.kind,
      namespace: "",
      name: object.metadata.name,
    };
    return entriesOfPrefix(object, instance, granted.prefix, fieldsOf(object).spec.pool ?? false).map((entry) => ({
      ...entry,
      owner,
    }));
  });
  return (
    !(spec instanceof InputError) &&
    referenceAt(tableFrom(entries, IpSet.empty), "", spec.selector, prefix) !== undefined
  );
}

/** The original also allocated over gRPC, with no object. Only the table that it left in the status knows of those. */
export async function withoutObjects(read: Reader, context: PrefixContext, only?: string): Promise<Remnant[]> {
  const inherited = (await read.list(INSTANCE, { namespace: only })).filter(
    ({ metadata }) => !(GRANTED in metadata.annotations),
  );
  const ipAllocations = inherited.length > 0 ? await read.list(IP_ALLOCATION, { namespace: only }) : [];
  return inherited.flatMap((instance) => {
    const { namespace, name: instanceName } = instance.metadata;
    const objects = ipAllocations.filter(({ metadata }) => metadata.namespace === namespace);
    const [names, prefixes] = [
      new Set(objects.map(({ metadata }) => metadata.name)),
      objects.flatMap((object) => grantedTo(object) ?? []),
    ];
    return Object.entries(fieldsOf(instance).status.allocations).flatMap(([text, labels]): Remnant[] => {
      const [range, given = ""] = [ifValid(() => parseCidr(text)), labels[LABEL.owner]];
      if (!range || labels[LABEL.origin] !== "allocation" || names.has(given)) return [];
      if (prefixes.some((each) => each.instance === instanceName && sameRange(each.prefix, range))) return [];
      const ref = { kind: IP_ALLOCATION.kind, namespace, name: isObjectName(given) ? given : "unnamed" };
      return [
        {
          ref,
          range,
          space: spaceOf(context, namespace, instanceName),
          pool: refKey(refTo(instance)),
          nest: isHost(range) ? undefined : {},
        },
      ];
    });
  });
}
