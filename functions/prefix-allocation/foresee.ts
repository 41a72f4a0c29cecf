/**
 * Tells from a table, with no further read, which objects a reconcile would leave as they are. A wrong yes delays a
 * repair, so each test says no in any doubt.
 */

import { isDeepStrictEqual } from "node:util";
import { ownersBeside } from "../../shared/allocation/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import { memoized } from "../../shared/base/memoized.ts";
import { type Reader, refKey, refTo } from "../../shared/controller/index.ts";
import { formatRange, type Range } from "../../shared/ip/index.ts";
import { isTerminating, type KubeObject } from "../../shared/kube/index.ts";
import type { Labels } from "../../shared/kube/selector.ts";
import { ownerId } from "../../shared/ledger/documents.ts";
import { type Allocation, type Block, Refusal } from "../../shared/ledger/index.ts";
import { problemWith } from "./controller.ts";
import { describeRequest } from "./ip-allocation.ts";
import {
  FINALIZER,
  fieldsOf,
  formatGranted,
  GRANTED,
  grantedTo,
  INSTANCE,
  IP_PREFIX,
  type IpAllocationSpec,
  instanceRefOf,
  NOTHING,
  type PrefixContext,
  readIpAllocation,
  readIpPrefix,
  readyOf,
  spaceOf,
} from "./objects.ts";
import { chooseDynamic, parentFor, referenceAt } from "./rules.ts";
import { asCidr, entriesOfPrefix, isHost, labelsOfAllocation, type Table, tableOf } from "./table.ts";

interface Seen {
  cluster: string;
  table: Table;
  /** What the object holds in that table's space. It has nothing anywhere else. */
  held: Allocation[];
  /** The labels of its block at a range. */
  labelsAt(range: Range): Labels | undefined;
}

const labelsIn = memoized(
  (blocks: readonly Block[]) =>
    new Map(blocks.map(({ owner, range, labels }) => [`${ownerId(owner)} ${range}`, labels])),
);

/** For the sweep. */
export async function inOrder(context: PrefixContext, read: Reader): Promise<(object: KubeObject) => boolean> {
  const owners = new Map((await ownersBeside(read, context)).map((owner) => [refKey(owner.key), owner]));
  const ready = (await read.list(INSTANCE)).filter((instance) => !problemWith(instance)).map(refTo);
  const spaces = new Map(
    await Promise.all(
      ready.map(
        async (ref) => [refKey(ref), await context.ledger.space(spaceOf(context, ref.namespace, ref.name))] as const,
      ),
    ),
  );
  return (object) => {
    const [instance, owner] = [instanceRefOf(object), owners.get(refKey(refTo(object)))];
    const [space, held = []] = [instance && spaces.get(refKey(instance)), owner?.holdings];
    const isHeldThere = ({ uid, state, space: its }: Allocation): boolean =>
      uid === object.metadata.uid && state === "held" && its === space?.name;
    if (!space || !isServed(object) || !held.every(isHeldThere)) return false;
    const labelsAt = (range: Range): Labels | undefined =>
      owner && labelsIn(space.blocks).get(`${ownerId(owner.key)} ${formatRange(range)}`);
    const seen = { cluster: context.cluster.name, table: tableOf(space), held, labelsAt };
    return object.kind === IP_PREFIX.kind ? prefixIsInOrder(object, seen) : allocationIsInOrder(object, seen);
  };
}

function isServed(object: KubeObject): boolean {
  const { spec, status } = fieldsOf(object);
  const isTrue = (kind: string): boolean =>
    status.conditions.some((each) => each.kind === kind && each.status === "True");
  const isProtected = object.metadata.finalizers.includes(FINALIZER) && !isTerminating(object);
  return isProtected && spec.kind === undefined && isTrue("Ready") && isTrue("Synced");
}

function prefixIsInOrder(object: KubeObject, { held, labelsAt }: Seen): boolean {
  const [spec, fields] = [readIpPrefix(object), fieldsOf(object)];
  if (spec instanceof InputError || fields.status.prefix !== fields.spec.prefix) return false;
  const entries = entriesOfPrefix(object, spec.instance, spec.prefix, spec.pool);
  return (
    object.metadata.annotations[GRANTED] === formatGranted(spec) &&
    held.length === entries.length &&
    entries.every(({ range, labels }) => isDeepStrictEqual(labelsAt(range), labels))
  );
}

function allocationIsInOrder(object: KubeObject, { cluster, table, held, labelsAt }: Seen): boolean {
  const [spec, granted, [only, ...more]] = [readIpAllocation(object), object.metadata.annotations[GRANTED], held];
  if (spec instanceof InputError || !spec.prefix || more.length > 0) return false;
  const { instance, selector, prefix } = spec;
  if (!only) return granted === NOTHING && referenceAt(table, cluster, selector, prefix) !== undefined;
  return (
    granted === formatGranted({ instance, prefix: asCidr(prefix) }) &&
    only.range === formatRange(prefix) &&
    only.detail?.request === describeRequest(spec) &&
    (isHost(prefix) || isDeepStrictEqual(labelsAt(prefix), labelsOfAllocation(object, selector))) &&
    !(parentFor(table, cluster, selector, prefix) instanceof Refusal)
  );
}

/** A test for the IPAllocations that have nothing, and that this table would refuse in the words which they show. */
export function refusedAsBefore(table: Table, cluster: string): (object: KubeObject) => boolean {
  const refusals = new Map<string, string | undefined>();
  const refusalOf = ({ selector, prefix, prefixLength }: IpAllocationSpec): string | undefined => {
    if (prefix && referenceAt(table, cluster, selector, prefix)) return undefined;
    try {
      const found = prefix
        ? parentFor(table, cluster, selector, prefix)
        : chooseDynamic(table, cluster, selector, prefixLength);
      return found instanceof Refusal ? found.message : undefined;
    } catch (error) {
      if (error instanceof Refusal) return error.message;
      throw error;
    }
  };
  return (object) => {
    const [spec, ready] = [readIpAllocation(object), readyOf(object)];
    if (spec instanceof InputError || ready?.status !== "False" || grantedTo(object)) return false;
    const request = `${describeRequest(spec)} ${spec.prefix && formatRange(spec.prefix)}`;
    if (!refusals.has(request)) refusals.set(request, refusalOf(spec));
    return refusals.get(request) === ready.message;
  };
}
