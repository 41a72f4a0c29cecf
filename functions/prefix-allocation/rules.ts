/** Pure: what may be added to a table, and where. A Refusal's message is the original's wherever it had one. */
import {
  bitsOf,
  blockAround,
  cidrsOf,
  contains,
  edgesOf,
  familyOf,
  formatCidr,
  IpSet,
  lengthOf,
  type Range,
  sameRange,
} from "../../shared/ip/index.ts";
import { formatSelector, type Selector, selects, termsOf } from "../../shared/kube/selector.ts";
import { Refusal } from "../../shared/ledger/index.ts";
import { LABEL } from "./objects.ts";
import { type Entry, enclosing, isHost, isPrefix, OWN_LABELS, startingIn, type Table } from "./table.ts";

export interface Choice {
  range: Range;
  parent: Range | undefined;
  /** It is a gateway or a reserved address. Any number of allocations may refer to one, and none holds it. */
  isReference: boolean;
}

/**
 * An allocated block inherits its selector's labels, so it would match whatever matched its parent, and a full parent
 * would spill into its children. It is a candidate only for a selector that asks for a label of the block's own.
 */
function candidatesAmong(entries: readonly Entry[], cluster: string, selector: Selector): Entry[] {
  const terms = termsOf(selector);
  const asked = terms.flatMap(({ key, operator }) => (operator === "In" || operator === "Exists" ? [key] : []));
  const isSingledOut = ({ labels }: Entry): boolean =>
    (labels[OWN_LABELS] ?? "").split(",").some((key) => asked.includes(key));
  return entries.filter(
    (entry) =>
      entry.owner.cluster === cluster && selects(terms, entry.labels) && (isPrefix(entry) || isSingledOut(entry)),
  );
}

function noRoutes(selector: Selector): Refusal {
  return new Refusal("NotOffered", `no available routes based on the label selector: ${formatSelector(selector)}`);
}

function referTo(table: Table, { range }: Entry): Choice {
  return { range, parent: enclosing(table.entries, range).at(-1)?.range, isReference: true };
}

/** Tries each candidate in order. A `length` of 0 asks for one address. */
export function chooseDynamic(table: Table, cluster: string, selector: Selector, length: number): Choice {
  const candidates = candidatesAmong(table.entries, cluster, selector);
  const [first] = candidates;
  if (!first) throw noRoutes(selector);
  const lengthIn = ({ range }: Entry): number => length || bitsOf(range.first);
  if (candidates.every(({ range }) => isHost(range)) && lengthIn(first) === bitsOf(first.range.first)) {
    // With its prefix gone, a reserved address is all that a selector for that prefix still matches.
    if (!enclosing(table.entries, first.range).some(({ labels }) => LABEL.instance in labels)) throw noRoutes(selector);
    return referTo(table, first);
  }

  const wideEnough = candidates.filter(
    (entry) => lengthOf(entry.range) < lengthIn(entry) && lengthIn(entry) <= bitsOf(entry.range.first),
  );
  const family = wideEnough[0] && familyOf(wideEnough[0].range.first);
  if (!family) throw new Refusal("NotOffered", `no route found with requested prefixLength: ${length}`);
  for (const parent of wideEnough.filter(({ range }) => familyOf(range.first) === family)) {
    const range = bestFit(table, parent, lengthIn(parent));
    if (range) return { range, parent: parent.range, isReference: false };
  }
  throw new Refusal("PoolExhausted", "no free prefix found");
}

/** What the entries inside a parent cover. */
export function nestedIn({ entries }: Table, parent: Range): IpSet {
  return IpSet.of(
    startingIn(entries, parent).flatMap(({ range }) =>
      contains(parent, range) && !sameRange(parent, range) ? [range] : [],
    ),
  );
}

/** The start of the smallest free aligned block that fits, which keeps the large blocks whole. */
function bestFit(table: Table, { range: parent, labels }: Entry, length: number): Range | undefined {
  const hasEdges = length === bitsOf(parent.first) && labels[LABEL.pool] !== "true";
  // The edges are skipped below. If .255 were subtracted, .254 would be the smallest free block, and be issued first.
  const edges = IpSet.of(hasEdges ? edgesOf(parent) : []);
  let best: { range: Range; from: number } | undefined;
  for (const gap of IpSet.of([parent]).subtract(nestedIn(table, parent)).outside(table.hosts)) {
    for (const block of cidrsOf(gap)) {
      if (block.length > length || (best && block.length <= best.from)) continue;
      const range = [block.first, block.first + 1n]
        .map((start) => blockAround(start, length))
        .find((each) => contains(block, each) && !edges.overlaps(each));
      if (range) best = { range: { first: range.first, last: range.last }, from: block.length };
    }
  }
  return best?.range;
}

/** The narrowest candidate around a range. It says nothing of who else is there. */
export function parentFor({ entries }: Table, cluster: string, selector: Selector, range: Range): Range | Refusal {
  const parent = candidatesAmong(enclosing(entries, range), cluster, selector).at(-1);
  if (parent) return parent.range;
  if (candidatesAmong(entries, cluster, selector).length === 0) return noRoutes(selector);
  return new Refusal(
    "NotOffered",
    `${formatCidr(range)} is in no prefix that matches the label selector: ${formatSelector(selector)}`,
  );
}

export function referenceAt(table: Table, cluster: string, selector: Selector, range: Range): Choice | undefined {
  const there = isHost(range) ? startingIn(table.entries, range) : [];
  const entry = candidatesAmong(there, cluster, selector).find((each) => sameRange(each.range, range));
  return entry && referTo(table, entry);
}

export function checkStatic(table: Table, cluster: string, selector: Selector, range: Range): void {
  const parent = parentFor(table, cluster, selector, range);
  if (parent instanceof Refusal) throw parent;
  // Between the parent and the range there may be narrower prefixes, but nobody's allocation.
  const inTheWay = table.entries.find(
    (entry) =>
      contains(range, entry.range) ||
      (!isPrefix(entry) && contains(entry.range, range) && !contains(entry.range, parent)),
  );
  if (inTheWay)
    throw new Refusal(
      "AddressHeld",
      `${formatCidr(range)} overlaps ${formatCidr(inTheWay.range)} of ${inTheWay.owner.kind} ${inTheWay.owner.name}`,
    );
  if (table.hosts.overlaps(range))
    throw new Refusal("AddressHeld", `${formatCidr(range)} is already allocated, in whole or in part`);
}

/** Any nesting is allowed. Two clusters of one space may each declare the same prefix. */
export function checkPrefix(table: Table, cluster: string, ranges: readonly Range[], needsParent: boolean): void {
  for (const range of ranges) {
    const rival = table.entries.find(
      (entry) => sameRange(entry.range, range) && (entry.owner.cluster === cluster || !isPrefix(entry)),
    );
    if (rival)
      throw new Refusal(
        "AddressHeld",
        `cannot allocate prefix, another overlapping ip prefix exists with name: ${rival.owner.name}`,
      );
    if (isHost(range) && table.hosts.overlaps(range))
      throw new Refusal("AddressHeld", `cannot allocate prefix, ${formatCidr(range)} is already allocated`);
  }
  const [first] = ranges;
  if (needsParent && first && isHost(first) && enclosing(table.entries, first).length === 0)
    throw new Refusal("NotOffered", "no parent prefix found");
}
