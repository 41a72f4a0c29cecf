import { bitsOf, formatCidr, formatRange, lengthOf, parseRange, type Range, sameRange } from "../../shared/ip/index.ts";
import { formatSelector } from "../../shared/kube/selector.ts";
import { type Allocation, type AllocationDetails, type Draft, orRefusal, Refusal } from "../../shared/ledger/index.ts";
import { type Answer, controllerFor, type PrefixRequest } from "./controller.ts";
import {
  fieldsOf,
  formatGranted,
  IP_ALLOCATION,
  type IpAllocationSpec,
  LABEL,
  NOTHING,
  readIpAllocation,
} from "./objects.ts";
import { checkStatic, chooseDynamic, parentFor, referenceAt } from "./rules.ts";
import { asCidr, isHost, labelsOfAllocation, type Table, tableOf } from "./table.ts";

export const ipAllocations = controllerFor({
  resource: IP_ALLOCATION,
  read: readIpAllocation,
  asks: (spec) => ({ isExact: spec.prefix !== undefined, wants: describeRequest(spec) }),
  answer,
});

type AllocationRequest = PrefixRequest<IpAllocationSpec>;

/** This is stored with the allocation, so that a later edit of the request can be noticed. */
export function describeRequest({ selector, prefixLength }: IpAllocationSpec): string {
  return `${formatSelector(selector)} /${prefixLength}`;
}

async function answer(request: AllocationRequest): Promise<Answer> {
  const { context, issuer, owner, object, spec, space } = request;
  const own = issuer.held;
  const named = own.find(({ range }) => spec.prefix && range === formatRange(spec.prefix));
  // What we choose goes into `spec.prefix`. It is a static request only if somebody else put it there.
  const wasChosen =
    named?.origin === "allocated" ||
    (named?.origin !== "assigned" && object.metadata.labels[LABEL.origin] === "allocation");
  if (!spec.prefix || (named && wasChosen)) {
    const found = await orRefusal(
      issuer.change(space, (draft) => {
        const fitting = stillFitting(request, draft, own);
        return fitting ? keep(request, draft, fitting) : choose(request, draft);
      }),
    );
    if (!(found instanceof Refusal)) return found;
    // An edit that cannot be met leaves it with one allocation, which it shows. That holds even if the edit came
    // before that allocation was written into the spec.
    const kept = named ?? own[0];
    if (kept?.space !== space) throw found;
    return { ...answerWith(request, parseRange(kept.range), kept, kept.detail?.parent), problem: found };
  }

  const range = { first: spec.prefix.first, last: spec.prefix.last };
  if (named?.space === space) return issuer.change(space, (draft) => keep(request, draft, named));
  const table = tableOf(await context.ledger.space(space), owner, own);
  if (referenceAt(table, context.cluster.name, spec.selector, range)) return answerWith(request, range, undefined);
  const check = (draft: Draft): void =>
    checkStatic(tableIn(request, draft), context.cluster.name, spec.selector, range);
  return answerWith(request, range, await issuer.assign(space, range, detailsOf(request, range), check));
}

function tableIn({ owner, issuer }: AllocationRequest, { space }: Draft): Table {
  return tableOf(space, owner, issuer.held);
}

function detailsOf({ object, spec, pool }: AllocationRequest, range: Range, parent?: Range): AllocationDetails {
  const detail = { request: describeRequest(spec), ...(parent && { parent: formatCidr(parent) }) };
  return {
    uid: object.metadata.uid,
    pool,
    detail,
    nest: isHost(range) ? undefined : labelsOfAllocation(object, spec.selector),
  };
}

/** Only an edit that the old range cannot meet leads to a new one. Losing its prefix never does. */
function stillFitting(request: AllocationRequest, draft: Draft, own: readonly Allocation[]): Allocation | undefined {
  const { spec, space, context } = request;
  const here = own.filter((allocation) => allocation.space === space);
  const meetsEdit = (range: Range): boolean =>
    lengthOf(range) === (spec.prefixLength || bitsOf(range.first)) &&
    !(parentFor(tableIn(request, draft), context.cluster.name, spec.selector, range) instanceof Refusal);
  return (
    here.find(({ detail }) => detail?.request === describeRequest(spec)) ??
    here.find(({ detail, range }) => !detail?.request || meetsEdit(parseRange(range)))
  );
}

function keep(request: AllocationRequest, draft: Draft, held: Allocation): Answer {
  const { spec, context } = request;
  const range = parseRange(held.range);
  const { detail, nest } = detailsOf(request, range);
  const allocation =
    held.detail?.request === detail?.request ? held : draft.amend(held, { detail: { ...held.detail, ...detail } });
  if (nest) draft.relabel(allocation, nest);
  const parent = parentFor(tableIn(request, draft), context.cluster.name, spec.selector, range);
  return parent instanceof Refusal
    ? { ...answerWith(request, range, allocation), problem: parent }
    : answerWith(request, range, allocation, allocation.detail?.parent ?? formatCidr(parent));
}

function choose(request: AllocationRequest, draft: Draft): Answer {
  const { spec, context } = request;
  draft.requireOpen();
  const { range, parent, isReference } = chooseDynamic(
    { ...tableIn(request, draft), hosts: draft.unavailable },
    context.cluster.name,
    spec.selector,
    spec.prefixLength,
  );
  return answerWith(
    request,
    range,
    isReference ? undefined : draft.allocate(detailsOf(request, range, parent), () => range),
    parent && formatCidr(parent),
  );
}

/** The range is written into `spec.prefix`, as the original does, unless that has it already in any spelling. */
function answerWith(
  { spec, object }: AllocationRequest,
  range: Range,
  allocation: Allocation | undefined,
  parent?: string,
): Answer {
  const address = formatCidr(range);
  const found = {
    allocations: allocation ? [allocation] : [],
    address,
    annotation: allocation ? formatGranted({ instance: spec.instance, prefix: asCidr(range) }) : NOTHING,
  };
  if (spec.prefix && sameRange(spec.prefix, range)) return found;
  const parentPrefix = isHost(range) ? (parent ?? fieldsOf(object).spec.parentPrefix) : null;
  return { ...found, labels: { [LABEL.origin]: "allocation" }, spec: { prefix: address, parentPrefix } };
}
