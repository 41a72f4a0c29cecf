import fc from "fast-check";
import { expect, it } from "vitest";
import { MOST_VIEW_BYTES, viewOf } from "../../functions/prefix-allocation/instance.ts";
import { checkPrefix, checkStatic, chooseDynamic } from "../../functions/prefix-allocation/rules.ts";
import { entriesOfPrefix, labelsOfAllocation, tableFrom } from "../../functions/prefix-allocation/table.ts";
import { blockAround, IpSet, parseAddress } from "../../shared/ip/index.ts";
import { Refusal } from "../../shared/ledger/index.ts";

const selector = { matchLabels: { "nephio.org/network-instance": "net" }, matchExpressions: [] };
const object = (name) => ({ metadata: { name, labels: {} } });
const owner = (kind, name) => ({ cluster: "a", kind, namespace: "n", name });
const refusedOr = (decide) => {
  try {
    return decide() ?? true;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return false;
  }
};

it.each([
  ["10.0.0.0", 32],
  ["2001:db8::", 128],
])("at %s, allocations never overlap, fit best, and fail only when no block fits", (origin, bits) => {
  const base = parseAddress(origin);
  const size = ({ first, last }) => Number(last - first) + 1;
  const inside = (outer, inner) => outer.first <= inner.first && inner.last <= outer.last;
  const blocksOf = (hostBits) =>
    Array.from({ length: 64 >> hostBits }, (_, i) => blockAround(base + BigInt(i << hostBits), bits - hostBits));
  const step = fc.record({
    action: fc.constantFrom("prefix", "dynamic", "dynamic", "dynamic", "static", "delete"),
    at: fc.nat(63),
    hostBits: fc.nat(6),
  });

  fc.assert(
    fc.property(fc.array(step, { maxLength: 40, size: "max" }), (steps) => {
      let held = [];
      for (const [i, { action, at, hostBits: drawn }] of steps.entries()) {
        const hostBits = action === "prefix" ? Math.max(drawn, 1) : drawn % 4;
        const wanted = blockAround(base + BigInt(at), bits - hostBits);
        const [prefixes, allocations] = ["IPPrefix", "IPAllocation"].map((kind) =>
          held.filter((each) => each.owner.kind === kind),
        );
        const isSingle = ({ range, owner }) => owner.kind === "IPAllocation" && range.first === range.last;
        const table = tableFrom(
          held.filter((each) => !isSingle(each)),
          IpSet.of(held.filter(isSingle).map(({ range }) => range)),
        );
        const allocate = (range, parents) => {
          // The one nesting that the rules allow: inside a prefix that was declared within an allocation.
          for (const other of allocations.filter((each) => inside(each.range, range) || inside(range, each.range))) {
            expect(parents.some((parent) => inside(other.range, parent.range))).toBe(true);
          }
          held.push({
            range,
            labels: labelsOfAllocation(object(`o${i}`), selector),
            owner: owner("IPAllocation", `o${i}`),
          });
        };

        if (action === "delete") held = held.filter((_, index) => index !== at % held.length);
        if (action === "prefix" && refusedOr(() => checkPrefix(table, "a", [wanted], true))) {
          held.push(
            ...entriesOfPrefix(object(`o${i}`), "net", { ...wanted, address: wanted.first }, false).map((entry) => ({
              ...entry,
              owner: owner("IPPrefix", `o${i}`),
            })),
          );
        }
        if (action === "static" && refusedOr(() => checkStatic(table, "a", selector, wanted)))
          allocate(
            wanted,
            prefixes.filter(({ range }) => inside(range, wanted)),
          );
        if (action !== "dynamic") continue;

        const isFree = (parent, block) =>
          inside(parent.range, block) &&
          !held.some(
            (each) =>
              each !== parent &&
              inside(parent.range, each.range) &&
              (inside(each.range, block) || inside(block, each.range)),
          );
        const isEdge = ({ range }, block) =>
          hostBits === 0 &&
          size(range) > 2 &&
          (block.first === range.first || (bits === 32 && block.first === range.last));
        const roomAround = (parent, block) =>
          [0, 1, 2, 3, 4, 5, 6].findLast((more) => isFree(parent, blockAround(block.first, bits - more)));
        const fits = prefixes
          .toSorted((a, b) => Number(a.range.first - b.range.first) || Number(b.range.last - a.range.last))
          .filter(({ range }) => size(range) > 2 ** hostBits)
          .flatMap((parent) =>
            blocksOf(hostBits)
              .filter((block) => isFree(parent, block) && !isEdge(parent, block))
              .sort((a, b) => roomAround(parent, a) - roomAround(parent, b))
              .map((block) => ({ parent, block })),
          );
        const choice = refusedOr(() => chooseDynamic(table, "a", selector, hostBits === 0 ? 0 : bits - hostBits));
        expect(choice.range?.first).toBe(fits[0]?.block.first);
        if (choice) allocate(choice.range, [fits[0].parent]);
      }
    }),
    { seed: 20221101, numRuns: 300 },
  );
});

it("bounds the view of a large table", () => {
  const entry = (i) => ({
    range: blockAround(BigInt(i) << 8n, 24),
    labels: labelsOfAllocation(object(`block-${i}`), selector),
    owner: owner("IPAllocation", `${i}`),
  });
  const view = viewOf(
    tableFrom(
      Array.from({ length: 5000 }, (_, i) => entry(i)),
      IpSet.empty,
    ),
    [],
    "net",
  );
  expect(Object.keys(view).length).toBeGreaterThan(1000);
  expect(JSON.stringify(view).length).toBeLessThanOrEqual(MOST_VIEW_BYTES);
});
