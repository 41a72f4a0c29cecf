import { formatRange, IpSet, overlaps, parseRange, type Range } from "../ip/index.ts";
import { packBlocks, unpackBlocks } from "./blocks.ts";
import { type CoolDown, CoolDowns } from "./cool-downs.ts";
import { type Block, FORMAT, isSameOwner, type Member, type OwnerKey, type SpaceDocument } from "./documents.ts";

/** Two LEB128 numbers of 19 bytes at most, in base64. */
const MOST_BYTES_A_RANGE = 52;

/** A waiter is reconciled at least every 30 s, so this is long enough for it to take the address that it asked for. */
const HEAD_START_MS = 45_000;
/** These take under 100 KiB. Beyond them, a waiter is still served first among those of its pool. */
const MOST_ASKED_FOR = 1000;

/** Most commits leave the blocks as they are, so their ranges need not be parsed again. */
const withheldOf = new WeakMap<readonly Block[], IpSet>();

export type Source = Omit<NonNullable<SpaceDocument["sources"]>[string], "addresses"> & { addresses: IpSet };

type Packed = "taken" | "cooling" | "packedCooling" | "blocks" | "packedBlocks" | "sources";

interface Contents extends Omit<SpaceDocument, Packed> {
  taken: IpSet;
  coolDowns: CoolDowns;
  blocks: readonly Block[];
  sources: ReadonlyMap<string, Source>;
}

/**
 * A space's document as an immutable value. An address has one owner for being in `taken`, and one more for each
 * `contested` entry that covers it. That count is how a release knows whether it is the last, without reading owners.
 */
export class Space {
  private constructor(
    private readonly contents: Contents,
    /** The stored size, plus an upper bound on what has been added since. */
    readonly bytes: number,
  ) {}

  static empty(name: string): Space {
    return Space.from({ format: FORMAT, name, revision: 0, taken: "", contested: [], members: {} }, 0);
  }

  static from(document: SpaceDocument, bytes: number): Space {
    const { taken, packedCooling = [], cooling = [], packedBlocks, blocks = [], sources = {}, ...rest } = document;
    const listed = cooling.map(({ range, until }) => ({
      until: Date.parse(until),
      addresses: IpSet.of([parseRange(range)]),
    }));
    const contents = {
      ...rest,
      taken: IpSet.unpack(taken),
      coolDowns: CoolDowns.unpack(packedCooling).with(listed),
      blocks: packedBlocks ? unpackBlocks(packedBlocks) : blocks,
      sources: new Map(
        Object.entries(sources).map(([name, each]) => [name, { ...each, addresses: IpSet.unpack(each.addresses) }]),
      ),
    };
    return new Space(contents, bytes);
  }

  get name(): string {
    return this.contents.name;
  }
  get revision(): number {
    return this.contents.revision;
  }
  get taken(): IpSet {
    return this.contents.taken;
  }
  get contested(): Contents["contested"] {
    return this.contents.contested;
  }
  get coolDowns(): CoolDowns {
    return this.contents.coolDowns;
  }
  get blocks(): readonly Block[] {
    return this.contents.blocks;
  }
  get sources(): Contents["sources"] {
    return this.contents.sources;
  }
  get members(): Contents["members"] {
    return this.contents.members;
  }
  get frozen(): Contents["frozen"] {
    return this.contents.frozen;
  }
  get gateRevision(): number {
    return this.contents.gateRevision ?? 0;
  }

  private get askedFor(): NonNullable<Contents["askedFor"]> {
    return this.contents.askedFor ?? [];
  }

  /** The next revision, without the cool-downs and head starts that have ended. */
  toDocument(now: number): SpaceDocument {
    const { taken, coolDowns, blocks, sources, ...rest } = this.contents;
    const packed = [...sources].map(([name, each]) => [name, { ...each, addresses: each.addresses.pack() }] as const);
    const askedFor = this.askedFor.filter(({ until }) => !until || Date.parse(until) > now);
    return {
      ...rest,
      askedFor: askedFor.length > 0 ? askedFor : undefined,
      revision: rest.revision + 1,
      taken: taken.pack(),
      packedCooling: coolDowns.pack(now),
      packedBlocks: packBlocks(blocks),
      sources: packed.length > 0 ? Object.fromEntries(packed) : undefined,
    };
  }

  cooling(now: number): IpSet {
    return this.coolDowns.at(now);
  }

  /** What may not be issued now. */
  unavailable(now: number): IpSet {
    return this.taken.union(this.cooling(now));
  }

  /** What no pool offers, such as gateways and a source's rows. It may be held too, so it is not in `taken`. */
  get withheld(): IpSet {
    const found = withheldOf.get(this.blocks) ?? this.withheldWhere(() => true);
    withheldOf.set(this.blocks, found);
    return found.union(this.fromSources);
  }

  get fromSources(): IpSet {
    return [...this.sources.values()].reduce((all, { addresses }) => all.union(addresses), IpSet.empty);
  }

  withheldWhere(isMeant: (block: Block) => boolean | undefined): IpSet {
    return IpSet.of(
      this.blocks.filter(isMeant).flatMap(({ withheld, range }) => (withheld ? [parseRange(range)] : [])),
    );
  }

  /** The addresses that are kept, for a short time after their release, for a waiter that has asked for them. */
  keptForWaiters(now: number): IpSet {
    return IpSet.of(
      this.askedFor.flatMap(({ range, until }) => (until && Date.parse(until) > now ? [parseRange(range)] : [])),
    );
  }

  /** Notes that a waiter asks for a range which is held or cooling down. */
  withAskedFor(range: Range, now: number): Space {
    const text = formatRange(range);
    const others = this.askedFor.filter((each) => each.range !== text);
    const coolsUntil = this.coolDowns.endOf(range, now) ?? 0;
    const isNoted = this.askedFor.some(
      (each) => each.range === text && (!each.until || Date.parse(each.until) > Math.max(now, coolsUntil)),
    );
    if (isNoted || others.length >= MOST_ASKED_FOR) return this;
    return this.changed({
      askedFor: [...others, { range: text, until: coolsUntil ? headStartEnd(coolsUntil) : undefined }],
    });
  }

  /** Starts the head start of whoever has asked for a range that will be free at `freeAt`. */
  withHeadStart(range: Range, freeAt: number): Space {
    const askedFor = this.askedFor.map((each) =>
      overlaps(parseRange(each.range), range) ? { ...each, until: headStartEnd(freeAt) } : each,
    );
    return askedFor.length > 0 ? this.changed({ askedFor }) : this;
  }

  withoutAskedFor(range: string): Space {
    return this.askedFor.length > 0
      ? this.changed({ askedFor: this.askedFor.filter((each) => each.range !== range) })
      : this;
  }

  isContested(range: Range): boolean {
    return this.contested.some((entry) => overlaps(parseRange(entry.range), range));
  }

  with(changes: Partial<Pick<Contents, "members" | "frozen" | "gateRevision">>): Space {
    return this.changed(changes);
  }

  withMember(name: string, member: Member): Space {
    return this.changed({ members: { ...this.members, [name]: member } });
  }

  withoutMembers(isMeant: (name: string) => boolean): Space {
    return this.changed({
      members: Object.fromEntries(Object.entries(this.members).filter(([name]) => !isMeant(name))),
    });
  }

  /** Adds one owner of `range`. Whatever part of it is taken already becomes contested. */
  take(range: Range, tenure: string, owner: OwnerKey): Space {
    const shared = IpSet.of([range]).intersect(this.taken).ranges;
    const contested = [...this.contested, ...shared.map((part) => ({ range: formatRange(part), tenure, owner }))];
    return this.changed({ taken: this.taken.add(range), contested }, MOST_BYTES_A_RANGE);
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
    return this.changed({ taken: freed.ranges.reduce((taken, part) => taken.remove(part), this.taken), contested });
  }

  withCoolDowns(more: readonly CoolDown[]): Space {
    return this.changed({ coolDowns: this.coolDowns.with(more) });
  }

  withoutCoolDown(range: Range): Space {
    return this.changed({ coolDowns: this.coolDowns.without(range) });
  }

  /** Adds or replaces a source or, given none, removes it. */
  withSource(name: string, source: Source | undefined): Space {
    const sources = new Map(this.sources);
    if (source) sources.set(name, source);
    else sources.delete(name);
    return this.changed({ sources });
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
    return this.changed({ blocks }, Buffer.byteLength(JSON.stringify(block)));
  }

  withoutBlock(owner: OwnerKey, range: string): Space {
    const index = this.blocks.findIndex((block) => block.range === range && isSameOwner(block.owner, owner));
    return index < 0 ? this : this.changed({ blocks: this.blocks.toSpliced(index, 1) });
  }

  /** Names another owner wherever this space names `from`. */
  withOwnerRenamed(from: OwnerKey, to: OwnerKey): Space {
    const renamed = <T extends { owner: OwnerKey }>(entry: T): T =>
      isSameOwner(entry.owner, from) ? { ...entry, owner: to } : entry;
    return this.changed({ contested: this.contested.map(renamed), blocks: this.blocks.map(renamed) });
  }

  private changed(changes: Partial<Contents>, addedBytes = 0): Space {
    return new Space({ ...this.contents, ...changes }, this.bytes + addedBytes);
  }
}

function headStartEnd(freeAt: number): string {
  return new Date(freeAt + HEAD_START_MS).toISOString();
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

/**
 * What a space must not issue although it may be free there. Independent pools may share addresses with each other, but
 * not with anything in their cluster's space, such as a reservation.
 */
export function withheldFrom(space: Space, gate: Space, now: number, part = (each: Space) => each.withheld): IpSet {
  return isPoolSpace(space.name) ? part(space).union(part(gate)).union(gate.unavailable(now)) : part(space);
}

/** The space that a config names, for itself and for the spaces that functions keep under its name. */
export function outerSpaceOf(space: string): string {
  return space.replace(/\/.*/, "");
}
