import { InputError } from "../../shared/base/errors.ts";
import { compare } from "../../shared/base/text.ts";
import { formatCidr, type Range } from "../../shared/ip/index.ts";
import { ensureMetadata, isTerminating, type KubeObject, oldestFirst } from "../../shared/kube/index.ts";
import { Refusal } from "../../shared/ledger/index.ts";
import { type Decision, GONE, ignored, type Ref, refTo, unchanged, visitAll } from "../../shared/runtime/index.ts";
import { problemWith } from "./lifecycle.ts";
import {
  ALLOCATION,
  FINALIZER,
  fieldsOf,
  GRANTED,
  grantedTo,
  INSTANCE,
  instanceRefOf,
  isShapeB,
  NOTHING,
  PREFIX,
  type PrefixContext,
  readAllocation,
  readyOf,
  spaceOf,
} from "./objects.ts";
import { parentFor, referenceAt } from "./rules.ts";
import type { Labels } from "./selector.ts";
import { setStatus } from "./status.ts";
import { enclosing, isHost, labelsOfAllocation, OWN_LABELS, parentLabels, type Table, tableOf } from "./table.ts";

/** A sixth of what etcd takes for one object. The ledger has the whole table. */
export const MOST_VIEW_BYTES = 256 * 1024;

/** Wakes what depends on a NetworkInstance, and shows its table. The table itself outlives it, with its holders. */
export async function reconcileInstance(ref: Ref, context: PrefixContext): Promise<Decision> {
  const { kube } = context;
  const dependents = async (resource: typeof PREFIX): Promise<KubeObject[]> =>
    (await kube.list(resource, { namespace: ref.namespace }))
      .filter((object) => instanceRefOf(object)?.name === ref.name)
      .sort(oldestFirst);
  const readTable = async (): Promise<Table> =>
    tableOf(await context.ledger.space(spaceOf(context, ref.namespace, ref.name)));
  const [found, prefixes, allocations] = await Promise.all([
    kube.get(INSTANCE, ref),
    dependents(PREFIX),
    dependents(ALLOCATION),
  ]);
  if ([...prefixes, ...allocations].some(isShapeB)) return ignored("Unsupported", "its prefixes are of a later shape");

  const problem = problemWith(found);
  const isStale = (object: KubeObject): boolean =>
    problem ? readyOf(object)?.message !== problem : readyOf(object)?.status === "False";
  const visit = (objects: KubeObject[], width: number): Promise<void> => visitAll(context, objects.map(refTo), width);
  // One at a time: of two prefixes that want one range, the older gets it.
  await visit(prefixes.filter(isStale), 1);
  const table = await readTable();
  await visit(
    allocations.filter((object) => isStale(object) || (!problem && hasLostItsPrefix(object, table, context))),
    100,
  );

  if (!found) return GONE;
  if (isTerminating(found)) {
    await ensureMetadata(kube, INSTANCE, found, { remove: [FINALIZER] });
    return unchanged("it may go; what was allocated in it stays held");
  }
  const instance = await ensureMetadata(kube, INSTANCE, found, { add: FINALIZER, annotations: { [GRANTED]: NOTHING } });
  await setStatus(context, INSTANCE, instance, undefined, {
    allocations: viewOf(await readTable(), allocations, ref.name),
  });
  return unchanged("its table is shown in its status");
}

function hasLostItsPrefix(object: KubeObject, table: Table, { cluster }: PrefixContext): boolean {
  const spec = readAllocation(object);
  if (spec instanceof InputError || !spec.prefix || readyOf(object)?.status !== "True") return false;
  if (object.metadata.annotations[GRANTED] === NOTHING)
    return !referenceAt(table, cluster.name, spec.selector, spec.prefix);
  return parentFor(table, cluster.name, spec.selector, spec.prefix) instanceof Refusal;
}

/** Prefixes and blocks first, then single addresses in order, as far as they fit. */
export function viewOf(table: Table, allocations: readonly KubeObject[], instance: string): Record<string, Labels> {
  const hosts = allocations.flatMap((object): { range: Range; labels: Labels }[] => {
    const granted = grantedTo(object);
    if (granted?.instance !== instance || !isHost(granted.prefix) || !table.hosts.covers(granted.prefix)) return [];
    const parent = enclosing(table.entries, granted.prefix).at(-1);
    const labels = labelsOfAllocation(object, fieldsOf(object).spec.selector ?? { matchLabels: {} });
    return [{ range: granted.prefix, labels: { ...labels, ...(parent && parentLabels(parent.range)) } }];
  });
  const view: Record<string, Labels> = {};
  let bytes = 0;
  for (const {
    range,
    labels: { [OWN_LABELS]: _ours, ...labels },
  } of [...table.entries, ...hosts.sort((a, b) => compare(a.range.first, b.range.first))]) {
    bytes += Buffer.byteLength(JSON.stringify({ [formatCidr(range)]: labels }));
    if (bytes > MOST_VIEW_BYTES) break;
    view[formatCidr(range)] ??= labels;
  }
  return view;
}
