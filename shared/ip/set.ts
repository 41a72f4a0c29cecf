import { InputError } from "../base/errors.ts";
import { firstIndex } from "../base/lists.ts";
import { compare } from "../base/text.ts";
import { bitsOf } from "./address.ts";
import { blockAround, blockSize, type Cidr, cidrsOf, contains, type Range, sizeOf } from "./range.ts";

const FAMILIES: Range[] = [
  { first: 0n, last: (1n << 32n) - 1n },
  { first: 1n << 128n, last: (1n << 129n) - 1n },
];

/** An immutable set of addresses, as sorted ranges that do not touch: its cost follows fragmentation, not size. */
export class IpSet {
  static readonly empty = new IpSet([]);
  static readonly everything = new IpSet(FAMILIES);

  #size?: bigint;

  private constructor(readonly ranges: readonly Range[]) {}

  static of(ranges: readonly Range[]): IpSet {
    const merged: Range[] = [];
    for (const { first, last } of ranges.toSorted((a, b) => compare(a.first, b.first))) {
      const previous = merged.at(-1);
      if (!previous || first > previous.last + 1n) merged.push({ first, last });
      else if (last > previous.last) merged[merged.length - 1] = { first: previous.first, last };
    }
    return new IpSet(merged);
  }

  static allBut(range: Range): IpSet {
    return IpSet.everything.remove(range);
  }

  get size(): bigint {
    this.#size ??= this.ranges.reduce((sum, { first, last }) => sum + last - first, BigInt(this.ranges.length));
    return this.#size;
  }

  get isEmpty(): boolean {
    return this.ranges.length === 0;
  }

  covers(range: Range): boolean {
    const candidate = this.ranges[this.firstEndingFrom(range.first)];
    return candidate !== undefined && contains(candidate, range);
  }

  overlaps(range: Range): boolean {
    const candidate = this.ranges[this.firstEndingFrom(range.first)];
    return candidate !== undefined && candidate.first <= range.last;
  }

  add(range: Range): IpSet {
    const start = this.firstEndingFrom(range.first - 1n);
    let end = start;
    while ((this.ranges[end]?.first ?? range.last + 2n) <= range.last + 1n) end++;
    const joined = IpSet.of([range, ...this.ranges.slice(start, end)]).ranges;
    return new IpSet(this.ranges.toSpliced(start, end - start, ...joined));
  }

  remove(range: Range): IpSet {
    const start = this.firstEndingFrom(range.first);
    let end = start;
    while ((this.ranges[end]?.first ?? range.last + 1n) <= range.last) end++;
    const kept = new IpSet(this.ranges.slice(start, end)).outside(new IpSet([range]));
    return new IpSet(this.ranges.toSpliced(start, end - start, ...kept));
  }

  union(other: IpSet): IpSet {
    // A few ranges, such as gateways, are quicker to insert than a fragmented set is to sort.
    if (other.ranges.length <= 8) return other.ranges.reduce<IpSet>((set, range) => set.add(range), this);
    return this.ranges.length <= 8 ? other.union(this) : IpSet.of([...this.ranges, ...other.ranges]);
  }

  subtract(other: IpSet): IpSet {
    return other.isEmpty ? this : new IpSet([...this.outside(other)]);
  }

  intersect(other: IpSet): IpSet {
    return this.subtract(this.subtract(other));
  }

  /** The ranges of this set that `other` does not cover, lowest first, found only as they are asked for. */
  *outside(other: IpSet): Generator<Range> {
    for (const range of this.ranges) {
      let first = range.first;
      for (let i = other.firstEndingFrom(first); first <= range.last; i++) {
        const obstacle = other.ranges[i];
        if (!obstacle || obstacle.first > range.last) {
          yield { first, last: range.last };
          break;
        }
        if (obstacle.first > first) yield { first, last: obstacle.first - 1n };
        first = obstacle.last + 1n;
      }
    }
  }

  /** The lowest aligned block of the given prefix length that lies in this set and outside `taken`. */
  lowestBlock(length: number, taken: IpSet): Range | undefined {
    for (const gap of this.outside(taken)) {
      const size = blockSize(gap.first, length);
      const first = roundUp(gap.first, size);
      if (first + size - 1n <= gap.last) return { first, last: first + size - 1n };
    }
    return undefined;
  }

  /**
   * An aligned block of the given prefix length, from the smallest free block that has room for it. So a large free block is
   * broken only when nothing else is left.
   */
  tightestBlock(length: number, taken: IpSet): Range | undefined {
    let best: Cidr | undefined;
    for (const gap of this.outside(taken)) {
      if (length > bitsOf(gap.first) || sizeOf(gap) < blockSize(gap.first, length)) continue;
      for (const block of cidrsOf(gap)) if (block.length <= length && block.length > (best?.length ?? -1)) best = block;
      if (best?.length === length) break;
    }
    return best && { first: best.first, last: blockAround(best.first, length).last };
  }

  /** The lowest `count` consecutive addresses that lie in this set and outside `taken`. */
  lowestRange(count: bigint, taken: IpSet): Range | undefined {
    for (const { first, last } of this.outside(taken))
      if (first + count - 1n <= last) return { first, last: first + count - 1n };
    return undefined;
  }

  /** How many aligned blocks of the given prefix length lie wholly in this set. */
  countBlocks(length: number): bigint {
    return this.ranges.reduce((count, range) => {
      const size = blockSize(range.first, length);
      const room = range.last + 1n - roundUp(range.first, size);
      return room > 0n ? count + room / size : count;
    }, 0n);
  }

  /** Base64 of LEB128 numbers, two a range: the distance from the end of the one before, and its size less one. */
  pack(): string {
    const bytes: number[] = [];
    let position = 0n;
    for (const { first, last } of this.ranges) {
      for (let value of [first - position, last - first]) {
        for (; value > 0x7fn; value >>= 7n) bytes.push(Number(value & 0x7fn) | 0x80);
        bytes.push(Number(value));
      }
      position = last;
    }
    return Buffer.from(bytes).toString("base64");
  }

  static unpack(packed: string): IpSet {
    const bytes = Buffer.from(packed, "base64");
    const damaged = (): InputError => new InputError("the packed ranges are damaged");
    if (bytes.toString("base64") !== packed) throw damaged();
    let offset = 0;
    const readNumber = (): bigint => {
      // 19 groups of 7 bits hold any point of the 129-bit line.
      for (let value = 0n, shift = 0n; shift < 133n; shift += 7n) {
        const byte = bytes[offset++];
        if (byte === undefined) break;
        value |= BigInt(byte & 0x7f) << shift;
        if (byte < 0x80) return value;
      }
      throw damaged();
    };
    const ranges: Range[] = [];
    for (let position = 0n; offset < bytes.length; ) {
      const first = position + readNumber();
      const range = { first, last: first + readNumber() };
      const touchesPrevious = ranges.length > 0 && first <= position + 1n;
      if (touchesPrevious || !FAMILIES.some((family) => contains(family, range))) throw damaged();
      ranges.push(range);
      position = range.last;
    }
    return new IpSet(ranges);
  }

  private firstEndingFrom(address: bigint): number {
    return firstIndex(this.ranges, ({ last }) => last >= address);
  }
}

function roundUp(value: bigint, step: bigint): bigint {
  return ((value + step - 1n) / step) * step;
}
