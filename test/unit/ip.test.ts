import fc from "fast-check";
import { describe, expect, it } from "vitest";
import {
  cidrsOf,
  formatAddress,
  formatCidr,
  formatRange,
  IpSet,
  parseAddress,
  parseCidr,
  parseRange,
} from "../../shared/ip/index.ts";

describe("parsing", () => {
  it.each([
    ["010.0.0.0/8", "leading zero"],
    ["10/8", "four octets, not 1"],
    ["10.1.2/24", "four octets, not 3"],
    ["0x0a.0.0.0/8", "decimal"],
    ["10.0.0.256/24", "above 255"],
    ["10.0.0.0/24x", "0 to 32"],
    ["10.0.0.0/0x18", "0 to 32"],
    ["10.0.0.0/", "0 to 32"],
    ["10.0.0.0/33", "0 to 32"],
    ["10.0.0.0/24/8", "0 to 32"],
    ["10.0.0.0", "no prefix length"],
    [" 10.0.0.0/8", "white space"],
    ["fd0g::/16", "hex digits"],
    ["fe80::1%eth0/64", "zone"],
    ["::/129", "0 to 128"],
  ])("refuses %s, and says why", (text, reason) => {
    expect(() => parseCidr(text)).toThrow(reason);
  });

  it.each([
    ["2600:1900:4010:08B2:0:0:0:0/96", "2600:1900:4010:8b2::/96"],
    ["10.0.0.5/24", "10.0.0.0/24"],
    ["10.0.0.5/32", "10.0.0.5"],
    ["10.0.0.0 - 10.0.0.3", "10.0.0.0/30"],
    ["10.0.0.1-10.0.0.4", "10.0.0.1-10.0.0.4"],
    ["::ffff:10.0.0.1", "::ffff:a00:1"],
    ["::/0", "::/0"],
    ["0.0.0.0/0", "0.0.0.0/0"],
    ["1:0:0:2:0:0:0:3", "1:0:0:2::3"],
  ])("writes %s as %s", (text, canonical) => {
    expect(formatRange(parseRange(text))).toBe(canonical);
  });

  it("refuses ranges that run backwards or mix families", () => {
    expect(() => parseRange("10.0.0.9-10.0.0.1")).toThrow("ends before it starts");
    expect(() => parseRange("10.0.0.1-::1")).toThrow("mixes");
  });

  it("agrees with the URL parser on every IPv6 address", () => {
    fc.assert(
      fc.property(
        fc.ipV6(),
        (text) => `[${formatAddress(parseAddress(text))}]` === new URL(`http://[${text}]`).hostname,
      ),
    );
  });

  it("splits a range into the fewest blocks", () => {
    expect(cidrsOf(parseRange("0.0.0.0-0.0.0.6")).map(formatCidr)).toEqual(["0.0.0.0/30", "0.0.0.4/31", "0.0.0.6/32"]);
    expect(cidrsOf(parseRange("::1-::7")).map(formatCidr)).toEqual(["::1/128", "::2/127", "::4/126"]);
  });
});

describe.each([
  ["10.0.0.0", 32],
  ["2001:db8::", 128],
])("a set at %s, against a list of its members", (origin, bits) => {
  const base = parseAddress(origin);
  const all = Array.from({ length: 64 }, (_, i) => base + BigInt(i));
  const range = fc
    .tuple(fc.nat(63), fc.nat(12))
    .map(([from, more]) => ({ first: all[from], last: all[Math.min(63, from + more)] }));
  const ranges = fc.array(range, { maxLength: 8 });
  const members = (list) =>
    all.filter((address) => list.some(({ first, last }) => first <= address && address <= last));

  it("adds, subtracts, intersects, counts and packs", () => {
    fc.assert(
      fc.property(ranges, ranges, range, (a, b, probe) => {
        const [x, y, inA, inB] = [IpSet.of(a), IpSet.of(b), members(a), members(b)];
        expect(a.reduce((set, each) => set.add(each), IpSet.empty)).toEqual(x);
        expect(x.ranges.every((each, i) => i === 0 || each.first > x.ranges[i - 1].last + 1n)).toBe(true);
        expect(members(x.union(y).ranges)).toEqual(members([...a, ...b]));
        expect(members(x.subtract(y).ranges)).toEqual(inA.filter((each) => !inB.includes(each)));
        expect(b.reduce((set, each) => set.remove(each), x)).toEqual(x.subtract(y));
        expect(members(x.intersect(y).ranges)).toEqual(inA.filter((each) => inB.includes(each)));
        expect(x.covers(probe)).toBe(members([probe]).every((each) => inA.includes(each)));
        expect(x.overlaps(probe)).toBe(members([probe]).some((each) => inA.includes(each)));
        expect(x.size).toBe(BigInt(inA.length));
        expect(IpSet.unpack(x.pack())).toEqual(x);
      }),
    );
  });

  it("finds and counts aligned free blocks", () => {
    fc.assert(
      fc.property(ranges, ranges, fc.nat(3), (pool, taken, hostBits) => {
        const free = members(pool).filter((each) => !members(taken).includes(each));
        const size = 2 ** hostBits;
        const starts = all.filter(
          (_, i) => i % size === 0 && all.slice(i, i + size).every((each) => free.includes(each)),
        );
        expect(IpSet.of(pool).lowestBlock(bits - hostBits, IpSet.of(taken))?.first).toBe(starts[0]);
        const isFree = (first, count) =>
          Array.from({ length: count }, (_, i) => first + BigInt(i)).every((each) => free.includes(each));
        expect(IpSet.of(pool).lowestRange(BigInt(size + 1), IpSet.of(taken))?.first).toBe(
          all.find((first) => isFree(first, size + 1)),
        );
        const roomAround = (first, count = size) =>
          isFree(first - (first % BigInt(2 * count)), 2 * count) ? roomAround(first, 2 * count) : count;
        expect(IpSet.of(pool).tightestBlock(bits - hostBits, IpSet.of(taken))?.first).toBe(
          starts.toSorted((a, b) => roomAround(a) - roomAround(b))[0],
        );
        expect(
          IpSet.of(pool)
            .subtract(IpSet.of(taken))
            .countBlocks(bits - hostBits),
        ).toBe(BigInt(starts.length));
      }),
    );
  });
});
