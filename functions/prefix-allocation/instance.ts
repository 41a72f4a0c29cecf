import { serveWaiters, waitersIn } from "../../shared/allocation/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import { compare } from "../../shared/base/text.ts";
import type { Controller, Summary } from "../../shared/controller/index.ts";
import { GONE, ignored, type Ref, type Result, reconcileAll, refTo, unchanged } from "../../shared/controller/index.ts";
import { formatCidr, type Range } from "../../shared/ip/index.ts";
import { ensureMetadata, isTerminating, type KubeObject } from "../../shared/kube/index.ts";
import type { Labels } from "../../shared/kube/selector.ts";
import { Refusal } from "../../shared/ledger/index.ts";
import { problemWith, UNSUPPORTED } from "./controller.ts";
import { refusedAsBefore } from "./foresee.ts";
import { ipAllocations } from "./ip-allocation.ts";
import { ipPrefixes } from "./ip-prefix.ts";
import {
  FINALIZER,
  fieldsOf,
  GRANTED,
  grantedTo,
  hasSpecKind,
  INSTANCE,
  IP_ALLOCATION,
  IP_PREFIX,
  instanceRefOf,
  NOTHING,
  type PrefixContext,
  readIpAllocation,
  readyOf,
  spaceOf,
} from "./objects.ts";
import { parentFor, referenceAt } from "./rules.ts";
import { setStatus } from "./status.ts";
import { enclosing, isHost, labelsOfAllocation, OWN_LABELS, parentLabels, type Table, tableOf } from "./table.ts";

/** A sixth of what etcd takes for one object. The ledger has the whole table. */
export const MOST_VIEW_BYTES = 256 * 1024;

export const instances: Controller<PrefixContext> = {
  resource: INSTANCE,
  verbs: { object: ["patch"], status: ["patch"] },
  finalizers: [FINALIZER],
  annotations: [GRANTED],
  summarize,
  reconcile,
};

function summarize(instance: KubeObject): Summary {
  const hasWork = isTerminating(instance) ? instance.metadata.finalizers.includes(FINALIZER) : !readyOf(instance);
  return { fields: isTerminating(instance), wake: [refTo(instance)], state: hasWork ? "unsettled" : "settled" };
}

/**
 * Wakes what depends on a NetworkInstance, and shows its table. What was allocated in it stays held after it is gone.
 */
async function reconcile(ref: Ref, context: PrefixContext): Promise<Result> {
  const { kube } = context;
  const dependents = async (resource: typeof IP_PREFIX): Promise<KubeObject[]> =>
    (await kube.list(resource, { namespace: ref.namespace })).filter(
      (object) => instanceRefOf(object)?.name === ref.name,
    );
  const readTable = async (): Promise<Table> =>
    tableOf(await context.ledger.space(spaceOf(context, ref.namespace, ref.name)));
  const [found, prefixes, allocations] = await Promise.all([
    kube.get(INSTANCE, ref),
    dependents(IP_PREFIX),
    dependents(IP_ALLOCATION),
  ]);
  if ([...prefixes, ...allocations].some(hasSpecKind))
    return ignored(UNSUPPORTED.reason, "its prefixes are of a later shape");

  const problem = problemWith(found);
  const showsProblem = (object: KubeObject): boolean => problem !== undefined && readyOf(object)?.message === problem;
  await serveWaiters(
    context,
    ipPrefixes,
    ref,
    prefixes.filter((object) => !showsProblem(object)),
  );
  const isStuck = problem ? showsProblem : refusedAsBefore(await readTable(), context.cluster.name);
  // The first may have taken the last free prefix itself, in a reconcile that was cut short.
  const first = waitersIn(ipAllocations, ref, allocations).find(({ isExact }) => !isExact)?.ref.name;
  await serveWaiters(
    context,
    ipAllocations,
    ref,
    allocations.filter((object) => object.metadata.name === first || !isStuck(object)),
  );
  const table = await readTable();
  const noLongerReady = problem
    ? [...prefixes, ...allocations].filter((object) => readyOf(object)?.status === "True")
    : allocations.filter((object) => hasLostItsPrefix(object, table, context));
  await reconcileAll(context, noLongerReady.map(refTo), 100);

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
  const spec = readIpAllocation(object);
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
