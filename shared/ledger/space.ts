import { memoized } from "../base/memoized.ts";
import { formatRange, IpSet, overlaps, parseRange, type Range } from "../ip/index.ts";
import { type CoolDown, packCoolDowns, unpackCoolDowns } from "./cool-downs.ts";
import { type Block, FORMAT, isSameOwner, type Member, type OwnerKey, type SpaceDocument } from "./documents.ts";
import type { Exclusion } from "./exclusions.ts";
import { packedBlocks } from "./packing.ts";
import type { Time } from "./store.ts";

/** Two LEB128 numbers of 19 bytes at most, in base64. */
const MOST_BYTES_A_RANGE = 52;

/** A waiter is reconciled at least every 30 s, so this is long enough for it to take the address that it asked for. */
const HEAD_START_MS = 45_000;
/** These take under 100 KiB. Beyond them, a waiter is still served first among those of its pool. */
const MOST_ASKED_FOR = 1000;

export type Source = Omit<NonNullable<SpaceDocument["sources"]>[string], "addresses"> & { addresses: IpSet };

/** A claim may be how a Cluster books its control plane endpoint, so that is withheld only from others. */
const exclusionsOf = memoized((blocks: readonly Block[]): Omit<Exclusion, "space">[] => {
  const hasException = ({ kept, owner }: Block): boolean => kept ?? owner.kind === "Cluster";
  const [withheld, setOf] = [
    blocks.filter((each) => each.withheld),
    (some: Block[]) => IpSet.of(some.map(({ range }) => parseRange(range))),
  ];
  const excepting = (block: Block): Omit<Exclusion, "space"> => ({
    reason: block.kept ? "kept" : "withheld",
    addresses: setOf([block]),
    exceptFor: block.owner,
  });
  return [
    { reason: "withheld", addresses: setOf(withheld.filter((each) => !hasException(each))) },
    ...withheld.filter(hasException).map(excepting),
  ];
});

/**
 * A space's document as an immutable value. An address has one owner for being in `taken`, and one more for each
 * `contested` entry that covers it. That count is how a release knows whether it is the last, without reading owners.
 */
export class Space {
  readonly revision: number = 0;
  readonly taken: IpSet = IpSet.empty;
  readonly contested: SpaceDocument["contested"] = [];
  readonly coolDowns: readonly CoolDown[] = [];
  readonly blocks: readonly Block[] = [];
  readonly sources: ReadonlyMap<string, Source> = new Map();
  readonly askedFor: NonNullable<SpaceDocument["askedFor"]> = [];
  readonly tallies: NonNullable<SpaceDocument["tallies"]> = {};
  readonly members: SpaceDocument["members"] = {};
  readonly frozen: SpaceDocument["frozen"];
  readonly pools: SpaceDocument["pools"];
  /** The stored size, plus an upper bound on what has been added since. */
  readonly bytes: number = 0;
  /** The store's version of the document that this was read from, if there is one. */
  readonly version: string | undefined;

  constructor(readonly name: string) {}

  static from(document: SpaceDocument): Space {
    const { name, revision, contested, members, frozen, pools, askedFor = [], sources = {}, tallies = {} } = document;
    return new Space(name).with({
      ...{ revision, contested, members, frozen, pools, askedFor, tallies },
      taken: IpSet.unpack(document.taken),
      coolDowns: unpackCoolDowns(document),
      blocks: document.packedBlocks ? packedBlocks.unpack(document.packedBlocks) : (document.blocks ?? []),
      sources: new Map(
        Object.entries(sources).map(([key, each]) => [key, { ...each, addresses: IpSet.unpack(each.addresses) }]),
      ),
    });
  }

  /** The next revision, without the cool-downs and head starts that have surely ended. */
  toDocument(time: Time): SpaceDocument {
    const { name, revision, contested, members, frozen, pools } = this;
    const sources = [...this.sources].map(
      ([key, each]) => [key, { ...each, addresses: each.addresses.pack() }] as const,
    );
    const askedFor = this.askedFor.filter(({ until }) => !until || Date.parse(until) > time.reached);
    return {
      ...{ format: FORMAT, name, revision: revision + 1, contested, members, frozen, pools },
      askedFor: askedFor.length > 0 ? askedFor : undefined,
      tallies: Object.keys(this.tallies).length > 0 ? this.tallies : undefined,
      taken: this.taken.pack(),
      packedCooling: packCoolDowns(this.coolDowns, time),
      packedBlocks: this.blocks.length > 0 ? packedBlocks.pack(this.blocks) : undefined,
      sources: sources.length > 0 ? Object.fromEntries(sources) : undefined,
    };
  }

  /** All that makes an address unavailable here, to somebody at some time. */
  get exclusions(): Exclusion[] {
    const all: Omit<Exclusion, "space">[] = [{ reason: "held", addresses: this.taken }, ...exclusionsOf(this.blocks)];
    for (const each of this.coolDowns) all.push({ reason: "cooling", ...each });
    for (const { addresses } of this.sources.values()) all.push({ reason: "source", addresses });
    for (const { range, until } of this.askedFor)
      if (until) all.push({ reason: "asked-for", addresses: IpSet.of([parseRange(range)]), until: Date.parse(until) });
    return all.map((each) => ({ space: this.name, ...each }));
  }

  with(changes: Partial<Space>, addedBytes = 0): Space {
    return Object.assign(new Space(this.name), this, { bytes: this.bytes + addedBytes }, changes);
  }

  /** Notes that a waiter asks for a range which is held or cooling down. */
  withAskedFor(range: Range, now: number): Space {
    const text = formatRange(range);
    const others = this.askedFor.filter((each) => each.range !== text);
    const freeAt = Math.max(
      now,
      ...this.coolDowns.map(({ addresses, until }) => (addresses.overlaps(range) ? until : 0)),
    );
    const isNoted = this.askedFor.some(
      (each) => each.range === text && (!each.until || Date.parse(each.until) > freeAt),
    );
    if (isNoted || others.length >= MOST_ASKED_FOR) return this;
    const noted = this.with({ askedFor: [...others, { range: text }] });
    return freeAt > now ? noted.withHeadStart(range, freeAt) : noted;
  }

  /** Keeps a range that will be free at `freeAt` for whoever has asked for it, for a short time. */
  withHeadStart(range: Range, freeAt: number): Space {
    const until = new Date(freeAt + HEAD_START_MS).toISOString();
    return this.with({
      askedFor: this.askedFor.map((each) => (overlaps(parseRange(each.range), range) ? { ...each, until } : each)),
    });
  }

  isContested(range: Range): boolean {
    return this.contested.some((entry) => overlaps(parseRange(entry.range), range));
  }

  withMember(name: string, member: Member): Space {
    return this.with({ members: { ...this.members, [name]: member } });
  }

  withoutMembers(isMeant: (name: string) => boolean): Space {
    return this.with({
      members: Object.fromEntries(Object.entries(this.members).filter(([name]) => !isMeant(name))),
    });
  }

  /** Adds one owner of `range`. Whatever part of it is taken already becomes contested. */
  take(range: Range, tenure: string, owner: OwnerKey): Space {
    const shared = IpSet.of([range]).intersect(this.taken).ranges;
    const contested = [...this.contested, ...shared.map((part) => ({ range: formatRange(part), tenure, owner }))];
    return this.with({ taken: this.taken.add(range), contested }, MOST_BYTES_A_RANGE);
  }

  /** Removes one owner of `range`, and frees only the part that no other owner has. */
  giveBack(range: Range, tenure: string): Space {
    const own = this.contested.filter((entry) => entry.tenure === tenure).map((entry) => parseRange(entry.range));
    let freed = IpSet.of([range]).subtract(IpSet.of(own));
    const contested = this.contested.flatMap((entry) => {
      if (entry.tenure === tenure) return [];
      // Where another owner remains, it becomes the one that `taken` counts.
      const covered = IpSet.of([parseRange(entry.range)]);
      const stillShared = covered.subtract(freed);
      freed = freed.subtract(covered);
      return stillShared.ranges.map((part) => ({ ...entry, range: formatRange(part) }));
    });
    return this.with({ taken: freed.ranges.reduce((taken, part) => taken.remove(part), this.taken), contested });
  }

  /** Whoever has left the range loses the right to return with it. */
  withoutCoolDown(range: Range): Space {
    const without = (each: CoolDown): CoolDown =>
      each.addresses.overlaps(range) ? { ...each, addresses: each.addresses.remove(range) } : each;
    return this.with({ coolDowns: this.coolDowns.map(without).filter(({ addresses }) => !addresses.isEmpty) });
  }

  /** Adds or replaces a source or, given none, removes it. */
  withSource(name: string, source: Source | undefined): Space {
    const sources = new Map(this.sources);
    if (source) sources.set(name, source);
    else sources.delete(name);
    return this.with({ sources });
  }

  /** Makes sure that a source covers one of its rows. */
  withRowOf(name: string, range: Range): Space {
    const source = this.sources.get(name) ?? { addresses: IpSet.empty, sync: "" };
    const addresses = source.addresses.covers(range) ? source.addresses : source.addresses.add(range);
    return this.withSource(name, { ...source, addresses, digest: undefined });
  }

  blockOf(owner: OwnerKey, range: string): Block | undefined {
    return this.blocks.find((block) => block.range === range && isSameOwner(block.owner, owner));
  }

  /** Adds a block, or replaces the one of the same owner and range. */
  withBlock(block: Block): Space {
    const blocks = [...this.withoutBlock(block.owner, block.range).blocks, block];
    return this.with({ blocks }, Buffer.byteLength(JSON.stringify(block)));
  }

  withoutBlock(owner: OwnerKey, range: string): Space {
    const index = this.blocks.findIndex((block) => block.range === range && isSameOwner(block.owner, owner));
    return index < 0 ? this : this.with({ blocks: this.blocks.toSpliced(index, 1) });
  }

  /** Names another owner wherever this space names `from`. */
  withOwnerRenamed(from: OwnerKey, to: OwnerKey): Space {
    const renamed = <T extends { owner: OwnerKey }>(entry: T): T =>
      isSameOwner(entry.owner, from) ? { ...entry, owner: to } : entry;
    return this.with({ contested: this.contested.map(renamed), blocks: this.blocks.map(renamed) });
  }
}

/**
 * A space's gate is the space whose members and freeze decide whether it may issue. An ordinary space is its own gate.
 * A function with spaces of its own names them `SPACE/FUNCTION/…`, and their gate is `SPACE/FUNCTION`.
 */
export function gateOf(space: string): string {
  return isPoolSpace(space) ? outerSpaceOf(space) : space.split("/").slice(0, 2).join("/");
}

/** Where the spaces of independent pools are: each is `SPACE/pools/POOL`, and its gate is `SPACE`. */
export function poolSpacesOf(space: string): string {
  return `${space}/pools`;
}

export function isPoolSpace(space: string): boolean {
  return space.startsWith(`${poolSpacesOf(outerSpaceOf(space))}/`);
}

/** The space that a config names, for itself and for the spaces that functions keep under its name. */
export function outerSpaceOf(space: string): string {
  return space.replace(/\/.*/, "");
}
