import pLimit from "p-limit";
import type { Clock } from "../base/clock.ts";
import { lazily } from "../base/coalesce.ts";
import { groupBy } from "../base/lists.ts";
import {
  bitsOf,
  blockAround,
  blockSize,
  type Cidr,
  cidrsOf,
  overlaps,
  parseRange,
  type Range,
  sizeOf,
} from "../ip/index.ts";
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
  isWithheld,
  LEDGER_ID,
  lastCoolDownOf,
  memberName,
  metaDocument,
  metaWrite,
  type OwnerDocument,
  type OwnerKey,
  ownerDocument,
  ownerId,
  tags,
  wasIssued,
} from "./documents.ts";
import { type Draft, type DraftOptions, heededBy, type Workspace } from "./draft.ts";
import { type Exclusion, obstaclesTo } from "./exclusions.ts";
import { clustersOfFormat1 } from "./format-1.ts";
import { type ClusterShape, type ExpectedMember, membershipsOf, presentMembers, type SeenEpoch } from "./members.ts";
import { Records, spaceFrom } from "./records.ts";
import { Reports } from "./reports.ts";
import { isTagged, NOT_BEGUN, RETAGGED, retagSome } from "./retag.ts";
import { gateOf, isPoolSpace, poolSpacesOf, type Space } from "./space.ts";
import type { Store } from "./store.ts";

/** A /22. It has 2,047 blocks, whose tags take 69 queries. */
export const MOST_ADDRESSES_BY_TAG = 1024n;
/** On a store that is short of processors, more of the sweeps' large queries at once would push each other past their deadline. */
const MEMBERS_READ_AT_ONCE = 2;
const HOUR_MS = 3_600_000;

/** An allocation together with its owner. */
export interface OwnedAllocation {
  owner: OwnerKey;
  function: string;
  allocation: Allocation;
}

export interface Found {
  current: OwnedAllocation[];
  history: HistoryDocument[];
}

/** `until` is set for an allocation that has ended. */
type Wanted = (allocation: Allocation, owner: OwnerKey, until?: string) => boolean;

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

  /**
   * Commits what `decide` drafts, which begins in the first of `spaces`. It may run several times, and throws Fenced if this
   * owner changed since its read.
   */
  change<T>(spaces: string | readonly [string, ...string[]], decide: (draft: Draft) => T): Promise<T> {
    return this.turn(() => this.committer.submit(spaces, [this.snapshot], (drafts) => decide(drafts[0] as Draft)));
  }

  /** Makes one commit in each space that `allocations` are in, with all of them that are there. */
  async changeEach(
    allocations: readonly Allocation[],
    decide: (draft: Draft, allocation: Allocation) => void,
  ): Promise<void> {
    for (const [space, there] of groupBy(allocations, (each) => each.space))
      await this.change(space, (draft) => there.map((allocation) => decide(draft, allocation)));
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
  /** The clusters that this process's config names. */
  configured: readonly ClusterShape[];
}

export class Ledger {
  readonly records: Records;
  readonly reports: Reports;
  readonly clock: Clock;
  private readonly committer: Committer;
  private readonly expected: Map<string, ExpectedMember[]>;
  private readonly memberReads = pLimit(MEMBERS_READ_AT_ONCE);
  private isRetagged = false;
  /** Every sweep reads the records of all clusters, which seldom change. */
  private parsed?: { stored: string; records: ClusterRecords };

  constructor(
    readonly store: Store,
    readonly options: LedgerOptions,
  ) {
    this.clock = options.clock;
    this.records = new Records(store, options.clock);
    this.reports = new Reports(this.records);
    this.committer = new Committer(this.records, { ...options, expectedMembers: (gate) => this.expectedMembers(gate) });
    const all = options.configured.flatMap((each) =>
      membershipsOf(each).map((its) => ({ ...its, joining: each.joining })),
    );
    this.expected = groupBy(all, ({ gate }) => gate);
  }

  /** The time that the ledger goes by, as of its latest read. */
  now(): number {
    return this.records.time.now;
  }

  expectedMembers(gate: string): readonly ExpectedMember[] {
    return this.expected.get(gate) ?? [];
  }

  async owner(key: OwnerKey, functionName: string, seen?: SeenEpoch): Promise<Owner> {
    const stored = await this.records.get({ collection: "owners", id: ownerId(key) });
    const blank = { format: FORMAT, key, function: functionName, revision: 0, updated: "" } as const;
    const found = stored ? decode(ownerDocument, stored) : { ...blank, holdings: [], alarms: [] };
    // An owner that has nothing belongs to whichever function gives it something next.
    const document = found.holdings.length + found.alarms.length === 0 ? { ...found, function: functionName } : found;
    return new Owner({ document, version: stored?.version, seen }, this.committer);
  }

  /** Changes any number of owners in one commit. See `Owner.change`. */
  changeAll<T>(owners: readonly Owner[], space: string, decide: (drafts: Draft[]) => T): Promise<T> {
    const snapshots = owners.map(({ snapshot }) => snapshot);
    return this.committer.submit(space, snapshots, decide);
  }

  space(name: string): Promise<Space> {
    return this.records.space(name, "getAgain");
  }

  async spaces(): Promise<Space[]> {
    return (await this.records.scan("spaces")).map(spaceFrom);
  }

  /** The owners of one cluster and function that hold something or have an alarm. */
  ownersOf(member: string): Promise<OwnerDocument[]> {
    return this.owners([tags.member(member)]);
  }

  /** The same for a sweep or a check, which waits for its turn among those of other clusters. */
  ownersInTurn(member: string): Promise<OwnerDocument[]> {
    return this.memberReads(() => this.ownersOf(member));
  }

  /** The owners of a cluster that may be able to return to an address which is cooling down. */
  async coolingOwnersOf(cluster: string): Promise<OwnerDocument[]> {
    const owners = await this.owners([tags.cooling(cluster)]);
    return owners.filter((owner) => lastCoolDownOf(owner) > this.records.time.reached);
  }

  /** What the clusters have in a space and in its independent pools, and the reservations that have no source. */
  async ownAllocationsIn(space: Space): Promise<OwnedAllocation[]> {
    // `import --forget` takes a member out of the space, and leaves what it holds.
    const recorded = (await this.clusters()).clusters.flatMap((record) => membershipsOf(record));
    const here = recorded.filter(({ gate }) => gate === space.name).map(({ member }) => member);
    const members = new Set([...presentMembers(space), ...here, memberName("", "")]);
    const found = await this.allocations([...members].map(tags.member));
    return found.filter(({ allocation }) => gateOf(allocation.space) === space.name);
  }

  allocationsIn(space: string): Promise<OwnedAllocation[]> {
    return this.allocations([tags.space(space)], undefined, space);
  }

  /** Who holds a range, or a block around it. */
  allocationsAt(range: Range, space?: string): Promise<OwnedAllocation[]> {
    return this.allocations(enclosingTags(range), range, space);
  }

  /** Who holds any address of a range. For a large one, it reads every owner of the space. */
  allocationsTouching(range: Range, space: string): Promise<OwnedAllocation[]> {
    return this.allocations(touchingTags(range) ?? [tags.space(space)], range, space);
  }

  /** Who held a range, or a block around it. */
  historyOf(range: Range, space?: string): Promise<HistoryDocument[]> {
    return this.history(enclosingTags(range), (allocation) => touches(allocation, range, space));
  }

  /**
   * Who has or had any address of a range. With `longest`, it may leave out allocations whose prefix is longer than that.
   * For a range of more than 1,024 such blocks, it reads every owner and all history.
   */
  search(range: Range, space?: string, longest?: number): Promise<Found> {
    return this.find(touchingTags(range, longest), (allocation) => touches(allocation, range, space));
  }

  /** What an owner, a machine or a Cluster of this name has or had. */
  async searchByName(name: string, space?: string): Promise<Found> {
    return this.find((await isTagged(this.records)) ? [tags.name(name)] : undefined, (allocation, owner) => {
      const names = [owner.name, allocation.usedBy?.machine, allocation.usedBy?.cluster];
      return touches(allocation, undefined, space) && names.some((each) => each?.toLowerCase() === name.toLowerCase());
    });
  }

  /** The allocations that have been issued or have ended since a time. */
  async searchSince(time: number): Promise<Found> {
    const from = new Date(time).toISOString();
    // One hour more, for a writer whose clock is a little ahead.
    const hours = Array.from(
      { length: Math.ceil((Math.max(this.now(), this.clock.now()) - time) / HOUR_MS) + 2 },
      (_, i) => tags.hour(new Date(time + i * HOUR_MS).toISOString()),
    );
    return this.find((await isTagged(this.records)) ? hours : undefined, (allocation, _, until) =>
      until ? until >= from && !isWithheld(allocation) : allocation.since >= from && wasIssued(allocation),
    );
  }

  /** Adds tags to the documents of earlier releases, for as long as there is time. */
  async retag(deadline: number): Promise<void> {
    while (!this.isRetagged && this.clock.monotonic() < deadline) {
      const step = await retagSome(this.records, this.options.historyDays);
      this.isRetagged = step === "done";
      if (step === "busy") return;
    }
  }

  /** Whether the history has this allocation. An id that the ledger never knew has not ended. */
  async hasEnded(id: string): Promise<boolean> {
    if (!/^[\w-]{1,64}$/.test(id) || id.startsWith("_")) return false;
    return (await this.records.get({ collection: "history", id: documentId(id) })) !== undefined;
  }

  /** Changes anything in a space but its allocations. `edit` may run several times. Returning the space writes nothing. */
  editSpace(name: string, edit: (space: Space, workspace: Omit<Workspace, "space">) => Space): Promise<void> {
    return this.committer.submit(name, [], (_, workspace) => {
      workspace.space = edit(workspace.space, workspace);
    });
  }

  /** What no new object can get in a space now, even by asking for it. */
  async obstaclesIn(space: Space): Promise<Exclusion[]> {
    const gate = isPoolSpace(space.name) ? await this.space(gateOf(space.name)) : space;
    const pools = space.pools === "merging" ? await this.records.spacesUnder(poolSpacesOf(space.name)) : [];
    const exclusions = heededBy("exact", { space, gate, pools });
    return obstaclesTo({ kind: "exact", space: space.name, now: this.now() }, exclusions);
  }

  async clusters(): Promise<ClusterRecords> {
    const stored = await this.meta(CLUSTERS);
    if (stored === undefined) return clustersOfFormat1(this.records);
    if (this.parsed?.stored !== stored) this.parsed = { stored, records: parseClusters(stored) };
    return this.parsed.records;
  }

  /** Changes the cluster records, and returns what then stands. `edit` may run several times. */
  async editClusters(edit: (records: ClusterRecords) => ClusterRecords): Promise<ClusterRecords> {
    await this.upgrade();
    const edited = await this.editMeta(CLUSTERS, async (stored) =>
      JSON.stringify(edit(stored === undefined ? await clustersOfFormat1(this.records) : parseClusters(stored))),
    );
    return parseClusters(edited);
  }

  async meta(name: string): Promise<string | undefined> {
    const stored = await this.records.getAgain({ collection: "meta", id: documentId(name) });
    return stored && decode(metaDocument, stored).value;
  }

  /** Changes a small named value, such as the ledger's id or a sweep's cursor, and returns what then stands. */
  async editMeta(name: string, edit: (value: string | undefined) => string | Promise<string>): Promise<string> {
    let value = "";
    await this.records.edit({ collection: "meta", id: documentId(name) }, async (stored) => {
      const before = stored && decode(metaDocument, stored).value;
      value = await edit(before);
      return value === before ? undefined : metaWrite({ format: FORMAT, name, value }, stored?.version);
    });
    return value;
  }

  /**
   * Shuts earlier releases out, which stop at a document of a format that they do not know. Every space is rewritten, so
   * that their commits under way fail too. The ledger's id comes last, as the sign that this is done.
   */
  readonly upgrade = lazily(() =>
    this.records.edit({ collection: "meta", id: LEDGER_ID }, async (stored) => {
      const write = stored && metaWrite(decode(metaDocument, stored), stored.version);
      if (write?.body === stored?.body) return undefined;
      for (const { name } of await this.spaces()) await this.editSpace(name, (space) => space.with({}));
      await this.editMeta(RETAGGED, (cursor) => cursor ?? NOT_BEGUN);
      return write;
    }),
  );

  /** The owners are read first, so an allocation that ends meanwhile is found in the history, and never missed. */
  private async find(withTags: string[] | undefined, isWanted: Wanted): Promise<Found> {
    const current: OwnedAllocation[] = [];
    for await (const page of this.records.pages("owners", withTags)) {
      const all = allocationsOf(page.map((stored) => decode(ownerDocument, stored)));
      for (const each of all) if (isWanted(each.allocation, each.owner)) current.push(each);
    }
    const history = await this.history(withTags, isWanted);
    const ended = new Set(history.map(({ holding }) => holding.tenure));
    return { current: current.filter(({ allocation }) => !ended.has(allocation.tenure)), history };
  }

  private async history(withTags: string[] | undefined, isWanted: Wanted): Promise<HistoryDocument[]> {
    const found: HistoryDocument[] = [];
    for await (const page of this.records.pages("history", withTags)) {
      const all = page.map((stored) => decode(historyDocument, stored));
      found.push(...all.filter(({ holding, owner, until }) => isWanted(holding, owner, until)));
    }
    return found;
  }

  private async allocations(withTags?: string[], range?: Range, space?: string): Promise<OwnedAllocation[]> {
    return allocationsOf(await this.owners(withTags)).filter(({ allocation }) => touches(allocation, range, space));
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
function touchingTags(range: Range, longest = bitsOf(range.first)): string[] | undefined {
  const halves = ({ first, last, length }: Cidr): Cidr[] =>
    length >= longest ? [] : [first, last].map((each) => blockAround(each, length + 1));
  const inside = (cidr: Cidr): string[] => halves(cidr).flatMap((half) => [tags.block(half), ...inside(half)]);
  return sizeOf(range) > MOST_ADDRESSES_BY_TAG * blockSize(range.first, longest)
    ? undefined
    : [...enclosingTags(range), ...cidrsOf(range).flatMap(inside)];
}

function touches(allocation: Allocation, range: Range | undefined, space: string | undefined): boolean {
  return (space ?? allocation.space) === allocation.space && (!range || overlaps(parseRange(allocation.range), range));
}
