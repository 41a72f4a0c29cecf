/** The reading half of an IPPrefix's or IPAllocation's reconcile. */
import { InputError, ifValid } from "../../shared/base/errors.ts";
import { formatRange, IpSet, parseCidr, sameRange } from "../../shared/ip/index.ts";
import { isReleasable, type KubeObject } from "../../shared/kube/index.ts";
import type { Owner } from "../../shared/ledger/index.ts";
import {
  type Carried,
  type Carrier,
  isObjectName,
  type Lister,
  type Ref,
  refKey,
  refTo,
  repairOwner,
} from "../../shared/runtime/index.ts";
import {
  ALLOCATION,
  FINALIZER,
  fieldsOf,
  GRANTED,
  type Granted,
  grantedTo,
  INSTANCE,
  instanceRefOf,
  LABEL,
  PREFIX,
  type PrefixContext,
  readAllocation,
  spaceOf,
} from "./objects.ts";
import { referenceAt } from "./rules.ts";
import { entriesOfPrefix, isHost, labelsOfAllocation, tableFrom } from "./table.ts";

export interface Survey {
  owner: Owner;
  object: KubeObject | undefined;
}

/** `remnants` is what an owner that has no object is known to hold all the same. */
export async function survey(
  ref: Ref,
  context: PrefixContext,
  remnants: (list: Lister) => Promise<Carried[]> = async () => [],
): Promise<Survey> {
  const owner = await context.owner(ref);
  const object = await context.kube.get(ref.kind === PREFIX.kind ? PREFIX : ALLOCATION, ref);
  const list: Lister = (resource) => context.kube.list(resource, { namespace: ref.namespace });
  const carries = object
    ? await carriedBy(object, grantedTo(object) ?? restoredTo(object, owner, context), context, list)
    : await remnants(list);
  await repairOwner(context, owner, { uid: object?.metadata.uid, carries });
  for (const holding of owner.holdings.filter(({ nests, state }) => nests && state === "quarantined")) {
    await owner.change(holding.space, (draft) => draft.relabel(holding, {}));
  }
  return { owner, object };
}

/** A backup brings an object back with a new UID and no status. Its spec still names what its predecessor held. */
function restoredTo(object: KubeObject, owner: Owner, context: PrefixContext): Granted | undefined {
  const [instance, prefix] = [instanceRefOf(object), ifValid(() => parseCidr(fieldsOf(object).spec.prefix ?? ""))];
  if (!instance || !prefix) return undefined;
  const isPredecessors = (range: string): boolean =>
    owner.holdings.some(
      (each) =>
        each.uid !== object.metadata.uid &&
        each.range === range &&
        each.space === spaceOf(context, instance.namespace, instance.name),
    );
  const ranges = [
    prefix,
    ...(object.kind === PREFIX.kind
      ? entriesOfPrefix(object, instance.name, prefix, false).map(({ range }) => range)
      : []),
  ];
  return ranges.map(formatRange).every(isPredecessors) ? { instance: instance.name, prefix } : undefined;
}

export async function carriedBy(
  object: KubeObject,
  granted: Granted | undefined,
  context: PrefixContext,
  list: Lister,
): Promise<Carried[]> {
  if (!granted || isReleasable(object, [FINALIZER])) return [];
  const { namespace, annotations } = object.metadata;
  const { instance, prefix } = granted;
  const where = {
    space: spaceOf(context, namespace, instance),
    pool: refKey({ kind: INSTANCE.kind, namespace, name: instance }),
  };
  const { spec } = fieldsOf(object);
  if (object.kind === PREFIX.kind) {
    return entriesOfPrefix(object, instance, prefix, spec.pool ?? false).map(({ range, labels }) => ({
      ...where,
      range,
      nest: labels,
    }));
  }
  if (!isHost(prefix))
    return [{ ...where, range: prefix, nest: labelsOfAllocation(object, spec.selector ?? { matchLabels: {} }) }];
  return GRANTED in annotations || !(await refersToPrefix(object, granted, list)) ? [{ ...where, range: prefix }] : [];
}

/** From the objects, not the ledger, which may not have the prefix yet while both are being imported. */
async function refersToPrefix(allocation: KubeObject, { instance, prefix }: Granted, list: Lister): Promise<boolean> {
  const spec = readAllocation(allocation);
  const entries = (await list(PREFIX)).flatMap((object) => {
    const granted = grantedTo(object);
    if (granted?.instance !== instance || object.metadata.namespace !== allocation.metadata.namespace) return [];
    const owner = { cluster: "", group: PREFIX.group, kind: PREFIX.kind, namespace: "", name: object.metadata.name };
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
export async function withoutObjects(context: PrefixContext, list: Lister): Promise<Carrier[]> {
  const inherited = (await list(INSTANCE)).filter(({ metadata }) => !(GRANTED in metadata.annotations));
  const allocations = inherited.length > 0 ? await list(ALLOCATION) : [];
  return inherited.flatMap((instance) => {
    const { namespace, name: instanceName } = instance.metadata;
    const objects = allocations.filter(({ metadata }) => metadata.namespace === namespace);
    const [names, prefixes] = [
      new Set(objects.map(({ metadata }) => metadata.name)),
      objects.flatMap((object) => grantedTo(object) ?? []),
    ];
    return Object.entries(fieldsOf(instance).status.allocations).flatMap(([text, labels]): Carrier[] => {
      const [range, given = ""] = [ifValid(() => parseCidr(text)), labels[LABEL.owner]];
      if (!range || labels[LABEL.origin] !== "allocation" || names.has(given)) return [];
      if (prefixes.some((each) => each.instance === instanceName && sameRange(each.prefix, range))) return [];
      const ref = { kind: ALLOCATION.kind, namespace, name: isObjectName(given) ? given : "unnamed" };
      return [
        {
          ref,
          uid: undefined,
          range,
          space: spaceOf(context, namespace, instanceName),
          pool: refKey(refTo(instance)),
          nest: isHost(range) ? undefined : {},
        },
      ];
    });
  });
}

export function record(ref: Ref, context: PrefixContext): Promise<Survey> {
  return survey(ref, context, async (list) =>
    (await withoutObjects(context, list)).filter((each) => refKey(each.ref) === refKey(ref)),
  );
}
