import { bitsOf, formatCidr, formatRange, lengthOf, parseRange, type Range, sameRange } from "../../shared/ip/index.ts";
import { type Draft, type Holding, orRefusal, Refusal } from "../../shared/ledger/index.ts";
import { assignOrInherit, heldBy } from "../../shared/runtime/index.ts";
import type { Asker, Grant, Kind } from "./lifecycle.ts";
import { ALLOCATION, type AllocationSpec, fieldsOf, formatGranted, LABEL, NOTHING, readAllocation } from "./objects.ts";
import { checkStatic, chooseDynamic, parentFor, referenceAt } from "./rules.ts";
import { formatSelector } from "./selector.ts";
import { asCidr, isHost, labelsOfAllocation, type Table, tableOf } from "./table.ts";

export const allocationKind: Kind<AllocationSpec> = { resource: ALLOCATION, read: readAllocation, obtain };

type AllocationAsker = Asker<AllocationSpec>;

/** Stored with the lease, so that an edit can be told from what the lease was made for. */
function requestOf({ selector, prefixLength }: AllocationSpec): string {
  return `${formatSelector(selector)} /${prefixLength}`;
}

async function obtain(asker: AllocationAsker): Promise<Grant> {
  const { context, owner, object, spec, space } = asker;
  const own = heldBy(owner, object);
  const named = own.find(({ range }) => spec.prefix && range === formatRange(spec.prefix));
  // What we choose goes into `spec.prefix`. It is a static request only if somebody else put it there.
  const wasChosen =
    named?.origin === "allocated" ||
    (named?.origin !== "assigned" && object.metadata.labels[LABEL.origin] === "allocation");
  if (!spec.prefix || (named && wasChosen)) {
    const grant = await orRefusal(
      owner.change(space, (draft) => keep(asker, draft, stillFitting(asker, draft, own)) ?? choose(asker, draft)),
    );
    if (!(grant instanceof Refusal)) return grant;
    // An edit that cannot be met leaves it with one lease, which it shows, even if the edit came before the write-back.
    const kept = named ?? own[0];
    if (kept?.space !== space) throw grant;
    return { ...grantOf(asker, parseRange(kept.range), kept, kept.detail?.parent), flaw: grant };
  }

  const range = { first: spec.prefix.first, last: spec.prefix.last };
  const existing = await owner.change(space, (draft) => {
    if (named?.space === space) return keep(asker, draft, named);
    return (
      referenceAt(tableIn(asker, draft), context.cluster.name, spec.selector, range) && grantOf(asker, range, undefined)
    );
  });
  if (existing) return existing;
  const holding = await assignOrInherit(context, owner, space, range, (draft, origin) => {
    checkStatic(tableIn(asker, draft), context.cluster.name, spec.selector, range);
    return draft.assign(leaseOf(asker, range), range, origin);
  });
  return grantOf(asker, range, holding);
}

function tableIn({ owner, object }: AllocationAsker, { space }: Draft): Table {
  return tableOf(space, owner.key, heldBy(owner, object));
}

function leaseOf(
  { object, spec, pool }: AllocationAsker,
  range: Range,
  parent?: Range,
): Parameters<Draft["assign"]>[0] {
  const detail = { request: requestOf(spec), ...(parent && { parent: formatCidr(parent) }) };
  return {
    uid: object.metadata.uid,
    pool,
    detail,
    nest: isHost(range) ? undefined : labelsOfAllocation(object, spec.selector),
  };
}

/** Only an edit that the old range cannot meet leads to a new one. Losing its prefix never does. */
function stillFitting(asker: AllocationAsker, draft: Draft, own: readonly Holding[]): Holding | undefined {
  const { spec, space, context } = asker;
  const here = own.filter((holding) => holding.space === space);
  const meetsEdit = (range: Range): boolean =>
    lengthOf(range) === (spec.prefixLength || bitsOf(range.first)) &&
    !(parentFor(tableIn(asker, draft), context.cluster.name, spec.selector, range) instanceof Refusal);
  return (
    here.find(({ detail }) => detail?.request === requestOf(spec)) ??
    here.find(({ detail, range }) => !detail?.request || meetsEdit(parseRange(range)))
  );
}

function keep(asker: AllocationAsker, draft: Draft, held: Holding | undefined): Grant | undefined {
  if (!held) return undefined;
  const { spec, context } = asker;
  const range = parseRange(held.range);
  const { detail, nest } = leaseOf(asker, range);
  const holding =
    held.detail?.request === detail?.request ? held : draft.amend(held, { detail: { ...held.detail, ...detail } });
  if (nest) draft.relabel(holding, nest);
  const parent = parentFor(tableIn(asker, draft), context.cluster.name, spec.selector, range);
  return parent instanceof Refusal
    ? { ...grantOf(asker, range, holding), flaw: parent }
    : grantOf(asker, range, holding, holding.detail?.parent ?? formatCidr(parent));
}

function choose(asker: AllocationAsker, draft: Draft): Grant {
  const { spec, context } = asker;
  draft.requireOpen();
  const { range, parent, isReference } = chooseDynamic(
    tableIn(asker, draft),
    context.cluster.name,
    spec.selector,
    spec.prefixLength,
  );
  return grantOf(
    asker,
    range,
    isReference ? undefined : draft.allocate(leaseOf(asker, range, parent), () => range),
    parent && formatCidr(parent),
  );
}

/** A result that `spec.prefix` does not have yet is written back, as the original does. Text is never compared. */
function grantOf(
  { spec, object }: AllocationAsker,
  range: Range,
  holding: Holding | undefined,
  parent?: string,
): Grant {
  const address = formatCidr(range);
  const grant = {
    holdings: holding ? [holding] : [],
    address,
    annotation: holding ? formatGranted({ instance: spec.instance, prefix: asCidr(range) }) : NOTHING,
  };
  if (spec.prefix && sameRange(spec.prefix, range)) return grant;
  const parentPrefix = isHost(range) ? (parent ?? fieldsOf(object).spec.parentPrefix) : null;
  return { ...grant, labels: { [LABEL.origin]: "allocation" }, spec: { prefix: address, parentPrefix } };
}
