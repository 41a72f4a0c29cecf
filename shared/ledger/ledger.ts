import type { Clock } from "../base/clock.ts";
import type { Cidr } from "../ip/index.ts";
import { blockAround, cidrsOf, type IpSet, overlaps, parseRange, type Range, sizeOf } from "../ip/index.ts";
import { CLUSTERS, type ClusterRecords, parseClusters } from "./clusters.ts";
import { Committer, type OwnerSnapshot } from "./committer.ts";
import {
  type Alarm,
  type Allocation,
  decode,
  documentId,
  FORMAT,
  type HistoryDocument,
  historyDocument,
  LEDGER_ID,
  memberName,
  metaDocument,
  metaWrite,
  type OwnerDocument,
  type OwnerKey,
  ownerDocument,
  ownerId,
  spaceWrite,
  tags,
} from "./documents.ts";
import type { Draft, DraftOptions } from "./draft.ts";
import { clustersOfFormat1 } from "./format-1.ts";
import { type ClusterShape, type ExpectedMember, membershipsOf, presentMembers, type SeenEpoch } from "./members.ts";
import { Records, spaceFrom } from "./records.ts";
import { Reports } from "./reports.ts";
import { gateOf, isPoolSpace, poolSpacesOf, type Space, withheldFrom } from "./space.ts";
import type { Store } from "./store.ts";

/** A /22. It has 2,047 blocks, whose tags take 69 queries. */
const MOST_ADDRESSES_BY_TAG = 1024n;

/** An allocation together with its owner. */
export interface OwnedAllocation {
  owner: OwnerKey;
  function: string;
  allocation: Allocation;
}

export function allocationsOf(owners: readonly OwnerDocument[]): OwnedAllocation[] {
  return owners.flatMap((each) =>
    each.holdings.map((allocation) => ({ owner: each.key, function: each.function, allocation })),
  );
}

/** Holds a change back until it is its turn, and then submits it. */
export type Turn = <T>(submit: () => Promise<T>) => Promise<T>;

/** An owner's document as it was read. A change lands only if the document is still the same. */
export class Owner {
  constructor(
    readonly snapshot: OwnerSnapshot,
    private readonly committer: Committer,
    private readonly turn: Turn = (submit) => submit(),
  ) {}

  /** The same owner, whose changes wait for their turn. */
  inTurn(turn: Turn): Owner {
    return new Owner(this.snapshot, this.committer, turn);
  }

  get key(): OwnerKey {
    return this.snapshot.document.key;
  }
  /** The function that serves it. Two functions may serve one kind, but only one of them serves an owner at a time. */
  get functionName(): string {
    return this.snapshot.document.function;
  }
  get allocations(): readonly Allocation[] {
    return this.snapshot.document.holdings;
  }
  get alarms(): readonly Alarm[] {
    return this.snapshot.document.alarms;
  }

  /** Commits what `decide` drafts. It may run several times, and throws Fenced if this owner changed since its read. */
  change<T>(space: string, decide: (draft: Draft) => T): Promise<T> {
    return this.turn(() => this.committer.submit(space, [this.snapshot], (drafts) => decide(drafts[0] as Draft)));
  }

  /** Throws Fenced if this owner has changed since it was read. */
  confirm(): Promise<void> {
    return this.committer.confirm(this.snapshot);
  }

  /** The same as `change`, for two owners in one commit. */
  changeWith<T>(other: Owner, space: string, decide: (mine: Draft, theirs: Draft) => T): Promise<T> {
    const owners = [this.snapshot, other.snapshot];
    return this.turn(() => this.committer.submit(space, owners, (drafts) => decide(...(drafts as [Draft, Draft]))));
  }
}

export interface LedgerOptions extends DraftOptions {
  historyDays: number;
  /** The clusters that this process's config names. */
  configured: readonly ClusterShape[];
}

export class Ledger {
  readonly records: Records;
  readonly reports: Reports;
  readonly clock: Clock;
  private readonly committer: Committer;
  private readonly expected = new Map<string, ExpectedMember[]>();

  constructor(
    readonly store: Store,
    readonly options: LedgerOptions,
  ) {
    this.clock = options.clock;
    this.records = new Records(store, options.clock);
    this.reports = new Reports(this.records, options.clock);
    this.committer = new Committer(this.records, { ...options, expectedMembers: (gate) => this.expectedMembers(gate) });
    for (const cluster of options.configured) {
      for (const { gate, member } of membershipsOf(cluster))
        this.expected.set(gate, [...this.expectedMembers(gate), { member, joining: cluster.joining ?? false }]);
    }
  }

  expectedMembers(gate: string): readonly ExpectedMember[] {
    return this.expected.get(gate) ?? [];
  }

  async owner(key: OwnerKey, functionName: string, seen?: SeenEpoch): Promise<Owner> {
    const { document, version } = await this.records.read(ownerDocument, { collection: "owners", id: ownerId(key) });
    const blank = { format: FORMAT, key, function: functionName, revision: 0, updated: "" } as const;
    const found = document ?? { ...blank, holdings: [], alarms: [] };
    // An owner that has nothing belongs to whichever function gives it something next.
    const isEmpty = found.holdings.length + found.alarms.length === 0;
    return new Owner(
      { document: isEmpty ? { ...found, function: functionName } : found, version, seen },
      this.committer,
    );
  }

  /** Changes any number of owners in one commit. See `Owner.change`. */
  changeAll<T>(owners: readonly Owner[], space: string, decide: (drafts: Draft[]) => T): Promise<T> {
    return this.committer.submit(
      space,
      owners.map(({ snapshot }) => snapshot),
      decide,
    );
  }

  async space(name: string): Promise<Space> {
    return (await this.records.space(name)).space;
  }

  async spaces(): Promise<Space[]> {
    return (await this.records.scan("spaces")).map(spaceFrom);
  }

  /** The owners of one cluster and function that hold something or have an alarm. */
  ownersOf(member: string): Promise<OwnerDocument[]> {
    return this.owners([tags.member(member)]);
  }

  /** The owners of a cluster that can still return to an address which is cooling down. */
  async coolingOwnersOf(cluster: string): Promise<OwnerDocument[]> {
    const owners = await this.owners([tags.cooling(cluster)]);
    return owners.filter(({ coolDown }) => coolDown && Date.parse(coolDown.until) > this.clock.now());
  }

  /** What the clusters have in a space and in its independent pools, and the reservations that have no source. */
  async ownAllocationsIn(space: Space): Promise<OwnedAllocation[]> {
    const members = [...presentMembers(space), memberName("", "")];
    return allocationsOf(await this.owners(members.map(tags.member))).filter(
      ({ allocation }) => gateOf(allocation.space) === space.name,
    );
  }

  async allocationsIn(space: string): Promise<OwnedAllocation[]> {
    return allocationsOf(await this.owners([tags.space(space)])).filter(({ allocation }) => allocation.space === space);
  }

  /** Who holds a range, or a block around it. */
  async allocationsAt(range: Range, space?: string): Promise<OwnedAllocation[]> {
    return allocationsOf(await this.owners(enclosingTags(range))).filter(({ allocation }) =>
      touches(allocation, range, space),
    );
  }

  /** Who holds any address of a range. For a large one, it reads every owner of the space. */
  async allocationsTouching(range: Range, space: string): Promise<OwnedAllocation[]> {
    const owners = await this.owners(touchingTags(range) ?? [tags.space(space)]);
    return allocationsOf(owners).filter(({ allocation }) => touches(allocation, range, space));
  }

  /** Who held a range, or a block around it. */
  async historyOf(range: Range, space?: string): Promise<HistoryDocument[]> {
    return (await this.history(enclosingTags(range))).filter(({ holding }) => touches(holding, range, space));
  }

  /** Who has or had any address of a range. Without one, or for a large one, it reads every owner and all history. */
  async search(range?: Range, space?: string): Promise<{ current: OwnedAllocation[]; history: HistoryDocument[] }> {
    const withTags = range && touchingTags(range);
    const [owners, history] = await Promise.all([this.owners(withTags), this.history(withTags)]);
    return {
      current: allocationsOf(owners).filter(({ allocation }) => touches(allocation, range, space)),
      history: history.filter(({ holding }) => touches(holding, range, space)),
    };
  }

  /** Whether the history has this allocation. An id that the ledger never knew has not ended. */
  async hasEnded(id: string): Promise<boolean> {
    if (!/^[\w-]{1,64}$/.test(id) || id.startsWith("_")) return false;
    return (await this.records.get({ collection: "history", id: documentId(id) })) !== undefined;
  }

  /**
   * Changes anything in a space but its allocations. Returning the space itself writes nothing.
   *
   * A commit in a space that a gate governs is not conditional on the gate, which would cost every allocation a third
   * write. So each such space is rewritten here: a commit that read the gate earlier then loses, and reads it again.
   */
  async editSpace(name: string, edit: (space: Space) => Space): Promise<void> {
    await this.rewriteSpace(name, edit);
    if (gateOf(name) !== name) return;
    const { revision } = await this.space(name);
    const tell = (space: Space): Space =>
      space.gateRevision < revision ? space.with({ gateRevision: revision }) : space;
    for (const governed of await this.records.spacesUnder(name.includes("/") ? name : poolSpacesOf(name)))
      if (tell(governed) !== governed) await this.rewriteSpace(governed.name, tell);
  }

  /** Notes that a waiter asks for a range which it cannot have now. */
  noteAskedFor(name: string, range: Range): Promise<void> {
    return this.rewriteSpace(name, (space) => space.withAskedFor(range, this.clock.now()));
  }

  /** See `withheldFrom`. */
  async withheldFrom(space: Space, part?: (space: Space) => IpSet): Promise<IpSet> {
    const gate = isPoolSpace(space.name) ? await this.space(gateOf(space.name)) : space;
    return withheldFrom(space, gate, this.clock.now(), part);
  }

  async clusters(): Promise<ClusterRecords> {
    const stored = await this.meta(CLUSTERS);
    return stored === undefined ? clustersOfFormat1(this.records) : parseClusters(stored);
  }

  /** Changes the cluster records, and returns what then stands. `edit` may run several times. */
  async editClusters(edit: (records: ClusterRecords) => ClusterRecords): Promise<ClusterRecords> {
    const edited = await this.editMeta(CLUSTERS, async (stored) => {
      if (stored !== undefined) return JSON.stringify(edit(parseClusters(stored)));
      const first = edit(await clustersOfFormat1(this.records));
      await this.shutOutFormat1();
      return JSON.stringify(first);
    });
    return parseClusters(edited);
  }

  async meta(name: string): Promise<string | undefined> {
    return (await this.records.read(metaDocument, { collection: "meta", id: documentId(name) })).document?.value;
  }

  /** Changes a small named value, such as the ledger's id or a sweep's cursor, and returns what then stands. */
  async editMeta(name: string, edit: (value: string | undefined) => string | Promise<string>): Promise<string> {
    let value = "";
    await this.records.retryOnConflict(async () => {
      const { document, version } = await this.records.read(metaDocument, { collection: "meta", id: documentId(name) });
      value = await edit(document?.value);
      return value === document?.value ? undefined : metaWrite({ format: FORMAT, name, value }, version);
    });
    return value;
  }

  /**
   * A release that knows no cluster records reads the ledger's id before it serves a cluster, and stops at format 2.
   */
  private shutOutFormat1(): Promise<void> {
    return this.records.retryOnConflict(async () => {
      const stored = await this.records.get({ collection: "meta", id: LEDGER_ID });
      const write = stored && metaWrite(decode(metaDocument, stored), stored.version);
      return write?.body === stored?.body ? undefined : write;
    });
  }

  private rewriteSpace(name: string, edit: (space: Space) => Space): Promise<void> {
    return this.records.retryOnConflict(async () => {
      const { space, version } = await this.records.space(name);
      const edited = edit(space);
      return edited === space ? undefined : spaceWrite(edited.toDocument(this.clock.now()), version);
    });
  }

  private async history(withTags: string[] | undefined): Promise<HistoryDocument[]> {
    return (await this.records.scan("history", withTags)).map((stored) => decode(historyDocument, stored));
  }

  private async owners(withTags: string[] | undefined): Promise<OwnerDocument[]> {
    return (await this.records.scan("owners", withTags)).map((stored) => decode(ownerDocument, stored));
  }
}

/** An allocation is tagged with its blocks, so one that covers a range has a tag among the blocks around that range. */
function enclosingTags(range: Range): string[] {
  const around = cidrsOf(range).flatMap(({ first, length }) =>
    Array.from({ length: length + 1 }, (_, shorter) => tags.block(blockAround(first, shorter))),
  );
  return [...new Set(around)];
}

/** Undefined for a range that is too large to be searched by its tags. */
function touchingTags(range: Range): string[] | undefined {
  return sizeOf(range) <= MOST_ADDRESSES_BY_TAG ? [...enclosingTags(range), ...innerTags(range)] : undefined;
}

function innerTags(range: Range): string[] {
  const inside = ({ first, last, length }: Cidr): Cidr[] => {
    const halves = first === last ? [] : [blockAround(first, length + 1), blockAround(last, length + 1)];
    return [...halves, ...halves.flatMap(inside)];
  };
  return cidrsOf(range).flatMap(inside).map(tags.block);
}

function touches(allocation: Allocation, range: Range | undefined, space: string | undefined): boolean {
  return (space ?? allocation.space) === allocation.space && (!range || overlaps(parseRange(allocation.range), range));
}
