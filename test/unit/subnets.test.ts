import fc from "fast-check";
import { expect, it } from "vitest";
import { subnetsOf } from "../../app/addresses/subnets.ts";
import { countIn, overlappingGroups } from "../../shared/allocation/usage.ts";
import { IpSet, parseRange } from "../../shared/ip/index.ts";

const pool = (range, more) => ({
  cluster: "a",
  name: range,
  space: "s",
  addresses: IpSet.of([parseRange(range)]),
  waiting: 1,
  ...more,
});

it.each([
  [
    "one subnet in two clusters",
    [pool("10.0.0.0/25", { subnetLength: 24 }), pool("10.0.0.64/26", { subnetLength: 24, cluster: "b" })],
    ["s 10.0.0.0/24 128 2"],
  ],
  [
    "one range in two spaces",
    [pool("10.0.0.0/24"), pool("10.0.0.0/24", { space: "t" })],
    ["s 10.0.0.0/24 256 1", "t 10.0.0.0/24 256 1"],
  ],
  [
    "a pool that is wider than its prefix says",
    [pool("10.0.1.5", { subnetLength: 24 }), pool("10.0.0.250-10.0.1.9", { subnetLength: 24 })],
    ["s 10.0.0.0/23 16 2"],
  ],
  [
    "blocks of one size",
    [pool("fd00::/62", { blockLength: 64 }), pool("fd00::/63", { blockLength: 64 })],
    ["s fd00::/62 4 2"],
  ],
  [
    "blocks of two sizes",
    [pool("10.0.0.0/24", { blockLength: 26 }), pool("10.0.0.0/25", { blockLength: 28 })],
    ["s 10.0.0.0/24 256 2"],
  ],
  [
    "a prefix, its child and that child's twin",
    ["10.0.0.0/16", "10.0.0.0/24", "10.0.0.0/24"].map((range) => pool(range, { nested: IpSet.empty })),
    ["s 10.0.0.0/16 65536 1", "s 10.0.0.0/24 256 2"],
  ],
  ["a pool that offers nothing", [pool("10.0.0.1", { addresses: IpSet.empty })], []],
])("gathers %s", (_, pools, expected) => {
  expect(
    subnetsOf(pools).map((each) => `${each.space} ${each.name} ${countIn(each, each.addresses)} ${each.waiting}`),
  ).toEqual(expected);
});

it("groups exactly the pools that common addresses join, as comparing every pair would", () => {
  const offer = fc
    .tuple(fc.nat(60), fc.nat(6))
    .map(([first, more]) => ({ first: BigInt(first), last: BigInt(first + more) }));
  const pool = fc.record({
    space: fc.constantFrom("a", "b"),
    addresses: fc.array(offer, { maxLength: 3 }).map((ranges) => IpSet.of(ranges)),
  });
  fc.assert(
    fc.property(fc.array(pool), (pools) => {
      const meet = (a, b) =>
        a !== b && a.space === b.space && a.addresses.ranges.some((range) => b.addresses.overlaps(range));
      const groups = overlappingGroups(pools);
      for (const start of pools) {
        const joined = new Set([start]);
        for (const member of joined) for (const other of pools) if (meet(member, other)) joined.add(other);
        const group = groups.find((each) => each.pools.includes(start))?.pools ?? [start];
        expect(group.map((each) => pools.indexOf(each))).toEqual([...pools.keys()].filter((i) => joined.has(pools[i])));
      }
    }),
  );
});
