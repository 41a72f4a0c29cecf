import { isDeepStrictEqual } from "node:util";
import type { Clock } from "../base/clock.ts";
import { listSome } from "../base/text.ts";
import { formatRange, IpSet, parseRange, type Range, sizeOf } from "../ip/index.ts";
import {
  type Alarm,
  type Allocation,
  blockFor,
  describeOwner,
  FORMAT,
  type HistoryDocument,
  isWithheld,
  type OwnerDocument,
} from "./documents.ts";
import { Fenced, Refusal } from "./errors.ts";
import { addressesOf, type Exclusion, formerAddress, obstaclesTo, type Request } from "./exclusions.ts";
import { awaitedBy, type ExpectedMember, presentMembers } from "./members.ts";
import { isPoolSpace, type Space } from "./space.ts";
import type { Time } from "./store.ts";
import { talliedFor, withoutTalliesOf, withTallied } from "./tallies.ts";

/** Leaves room under Firestore's 1 MiB a document for adoptions and cool-downs. */
export const MOST_SPACE_BYTES = 900 * 1024;

/** Past this even an adoption is refused: the document would soon be too large to write, and so to release from. */
const MOST_STORABLE_BYTES = 1000 * 1024;

/** What a new allocation records about its owner. */
export interface AllocationDetails
  extends Pick<Allocation, "uid" | "pool" | "detail" | "note" | "mayBeHeld" | "source" | "usedBy" | "request"> {
  state?: Allocation["state"];
  /** Makes it a block in which others may nest, with these labels. The caller's rules decide what may overlap it. */
  nest?: Record<string, string>;
  /** The most that the owner's namespace may have from the pool. The pool must have been tallied. */
  quota?: Quota;
  /** Withheld addresses that are no obstacle, because it is the owner itself that uses them. */
  despite?: IpSet;
}

export interface Quota {
  addresses: bigint;
  /** As the pool counts them, such as "5 addresses" or "2 blocks". */
  text: string;
}

/** One space as a change sees it. The drafts of all the owners in that change share it. */
export interface Workspace {
  space: Space;
  readonly gate: Space;
  /** The spaces of its independent pools, if a change must heed them. */
  readonly pools: readonly Space[];
  /** Another space of the same change. */
  beside(space: string): Workspace;
  readonly time: Time;
  readonly options: DraftOptions & { expectedMembers(gate: string): readonly ExpectedMember[] };
}

export interface DraftOptions {
  clock: Clock;
  historyDays: number;
  /** The spaces to which this process's config gives a NetBox. */
  spacesWithNetBox?: readonly string[];
  /** Who runs this process, if it is a command. */
  operator?: string;
}

/** The name of the source that has NetBox's rows. */
export const NETBOX = "netbox";

export function awaitsNetBox(gate: Space, { spacesWithNetBox = [] }: DraftOptions): boolean {
  const source = gate.sources.get(NETBOX);
  return spacesWithNetBox.includes(gate.name) && (!source || source.isCopy === true);
}

/**
 * The exclusions that a request must heed. Independent pools may share addresses with each other, but not with anything
 * in their cluster's space. That space heeds theirs for a reservation, which is for all of them, and while they merge.
 */
export function heededBy(
  kind: Request["kind"],
  { space, gate, pools }: Pick<Workspace, "space" | "gate" | "pools">,
): Exclusion[] {
  const [others, areHeeded] = isPoolSpace(space.name)
    ? [[gate], kind !== "reservation" || gate.pools !== "independent"]
    : [pools, kind === "reservation" || gate.pools === "merging"];
  return [space, ...(areHeeded ? others : [])].flatMap(({ exclusions }) => exclusions);
}

const STATES: Partial<Record<Exclusion["reason"], string>> = { held: "is already held", cooling: "is cooling down" };

function describeObstacle({ reason, space, exceptFor }: Exclusion, range: Range, kind: Request["kind"]): string {
  if (exceptFor && kind === "reservation") return `${formatRange(range)} is reserved for ${describeOwner(exceptFor)}`;
  return `${formatRange(range)} ${STATES[reason] ?? "is already in use"} in space ${space}`;
}

/** Which of its owner's requests asks, and for which Cluster. */
type Asker = Pick<AllocationDetails, "usedBy" | "request">;

function isSameAllocation(a: Allocation, b: Allocation): boolean {
  return a.tenure === b.tenure && a.space === b.space;
}

/** One owner's pending change. It does no I/O, and is thrown away if its commit loses. */
export class Draft {
  readonly ended: HistoryDocument[] = [];
  private document: OwnerDocument;

  constructor(
    private readonly before: OwnerDocument,
    private workspace: Workspace,
  ) {
    this.document = before;
  }

  get allocations(): readonly Allocation[] {
    return this.document.holdings;
  }

  get space(): Space {
    return this.workspace.space;
  }

  get gate(): Space {
    return this.workspace.gate;
  }

  /** Goes on in another space of the same change. */
  enter(space: string): this {
    this.workspace = this.workspace.beside(space);
    return this;
  }

  /** What a request for any address must not get. */
  get unavailable(): IpSet {
    return addressesOf(this.obstacles("any"));
  }

  /** The address that this owner gave back, while it is cooling down and has not been promised to anybody else. */
  returnable(request?: string): Range | undefined {
    const asked = this.asking("exact", { request });
    const range = asked.coolDown && formerAddress(asked, heededBy("exact", this.workspace));
    // Its own machine's Node may still show the address, and it waits for that to go.
    const isLost = ({ reason, addresses }: Exclusion): boolean =>
      reason !== "withheld" && addresses.overlaps(range as Range);
    return range && !this.obstacles("exact", { request }).some(isLost) ? range : undefined;
  }

  private asking(kind: Request["kind"], { usedBy, request }: Asker): Request {
    const [{ key }, { now }] = [this.before, this.workspace.time];
    const name = usedBy?.cluster;
    const owners = name ? [key, { ...key, group: "cluster.x-k8s.io", kind: "Cluster", name }] : [key];
    return { kind, space: this.space.name, now, owners, coolDown: this.coolDownOf(request) };
  }

  obstacles(kind: Request["kind"], asker: Asker = {}): Exclusion[] {
    return obstaclesTo(this.asking(kind, asker), heededBy(kind, this.workspace));
  }

  /** Issues the address that `choose` picks outside what is unavailable. */
  allocate(details: AllocationDetails, choose: (unavailable: IpSet) => Range | undefined): Allocation {
    this.requireOpen();
    const range = choose(this.unavailable);
    if (!range) throw new Refusal("PoolExhausted", `${details.pool} has no free address`);
    return this.assign(details, range, "allocated");
  }

  /** Issues this address, unless it is unavailable. */
  assign(details: AllocationDetails, range: Range, origin: Allocation["origin"] = "assigned"): Allocation {
    const kind = details.state === "reserved" ? "reservation" : origin === "handed-over" ? origin : "exact";
    // A reservation puts no address into use, so it may be made before the import and during a freeze.
    if (kind !== "reservation" || this.space.bytes >= MOST_SPACE_BYTES) this.requireOpen();
    if (origin !== "handed-over") this.requireWithinQuota(details, sizeOf(range));
    const { request, despite = IpSet.empty } = details;
    const isInTheWay = ({ addresses, reason }: Exclusion): boolean =>
      (reason === "withheld" ? addresses.subtract(despite) : addresses).overlaps(range) &&
      // The caller's own rules decide which allocations a block may overlap.
      !(details.nest && reason in STATES);
    const obstacle = this.obstacles(kind, origin === "assigned" ? details : { request }).find(isInTheWay);
    if (obstacle) throw new Refusal("AddressHeld", describeObstacle(obstacle, range, kind));
    if (this.coolDownOf(request)) this.workspace.space = this.space.withoutCoolDown(range);
    this.setCoolDown(request, undefined);
    return this.adopt(details, range, origin);
  }

  /** Keeps a range from others without taking it. An address with the state `reserved` is kept for this owner. */
  exclude(details: Omit<AllocationDetails, "uid" | "pool" | "nest">, range: Range): Allocation {
    const nest = details.source ? undefined : (details.detail ?? {});
    return this.adopt(
      { ...details, uid: "", pool: "", nest },
      range,
      details.state === "reserved" ? "assigned" : "adopted",
    );
  }

  /** Records what an object already has. Never refused while it can be stored: an overlap becomes contested. */
  adopt(details: AllocationDetails, range: Range, origin: Allocation["origin"] = "adopted"): Allocation {
    const { nest, state = "held", quota: _, despite: __, ...rest } = details;
    const { clock, operator: by } = this.workspace.options;
    const where = { tenure: clock.uniqueId(), space: this.space.name, range: formatRange(range) };
    return this.record({ ...where, ...rest, state, since: this.now(), origin, nests: nest && true, by }, nest);
  }

  /** The first half of a move: records here, under the same id, what the owner holds in another space. */
  copy(allocation: Allocation, labels: Record<string, string> = {}): Allocation {
    return this.record({ ...allocation, space: this.space.name }, allocation.nests && labels);
  }

  /** Ends an allocation, and frees the part of it that no other owner has. With `mayReturn`, it cools down for this owner. */
  release(allocation: Allocation, reason: string, coolDownMs = 0, mayReturn = false): void {
    if (allocation.space !== this.space.name) throw new Error(`${allocation.range} is not in space ${this.space.name}`);
    const { clock, operator: by } = this.workspace.options;
    const { now, reached } = this.workspace.time;
    // A cool-down that began by a clock which is behind would be over as soon as that clock is right again.
    const [range, until] = [parseRange(allocation.range), coolDownMs > 0 ? Math.max(now, reached) + coolDownMs : now];
    let space = withTallied(this.space, this.before.key, allocation, -1n);
    // Another row may cover the same addresses, so a source's are freed only at the end of its sync.
    if (allocation.source) space = space.withRowOf(allocation.source, range);
    else if (allocation.nests) space = space.withoutBlock(this.before.key, allocation.range);
    else space = space.giveBack(range, allocation.tenure);
    if (coolDownMs > 0 && (!allocation.nests || isWithheld(allocation))) {
      space = space.with({ coolDowns: [...space.coolDowns, { addresses: IpSet.of([range]), earliest: until, until }] });
      if (mayReturn)
        this.setCoolDown(allocation.request, { range: allocation.range, until: new Date(until).toISOString() });
    }
    this.workspace.space = space.withHeadStart(range, until);
    this.update({ holdings: this.allocations.filter((each) => !isSameAllocation(each, allocation)) });
    // History under an allocation's id proves that it has ended. One that goes on in another space gets another id
    // there.
    const goesOn = this.allocations.some(({ tenure }) => tenure === allocation.tenure);
    const ended = goesOn ? { ...allocation, tenure: clock.uniqueId() } : allocation;
    this.ended.push({ format: FORMAT, owner: this.before.key, holding: ended, until: this.now(), reason, by });
  }

  amend(allocation: Allocation, changes: Partial<Omit<Allocation, "tenure" | "space" | "range">>): Allocation {
    const amended = { ...allocation, ...changes };
    this.update({ holdings: this.allocations.map((each) => (isSameAllocation(each, allocation) ? amended : each)) });
    return amended;
  }

  relabel(allocation: Allocation, labels: Record<string, string>): void {
    if (isDeepStrictEqual(this.space.blockOf(this.before.key, allocation.range)?.labels, labels)) return;
    this.workspace.space = this.space.withBlock(blockFor(allocation, this.before.key, labels));
    this.fence();
  }

  /** For a renamed cluster: this owner's alarms, and all that it holds in this space, become those of `renamed`. */
  transferTo(renamed: Draft): void {
    const [mine, theirs] = [this.document, renamed.document];
    const here = mine.holdings.filter(({ space }) => space === this.space.name);
    renamed.update({ holdings: [...theirs.holdings, ...here], alarms: [...theirs.alarms, ...mine.alarms] });
    renamed.update({ coolDown: mine.coolDown ?? theirs.coolDown, coolDowns: mine.coolDowns ?? theirs.coolDowns });
    this.update({ holdings: mine.holdings.filter((each) => !here.includes(each)), alarms: [] });
    this.update({ coolDown: undefined, coolDowns: undefined });
    const [from, to] = [this.before.key, renamed.before.key];
    this.workspace.space = withoutTalliesOf(this.space.withOwnerRenamed(from, to), from.cluster, to.cluster);
  }

  /** From this commit on, the owner and all that it holds are another function's to serve and to audit. */
  passTo(functionName: string): void {
    this.update({ function: functionName });
  }

  setAlarms(alarms: Alarm[]): void {
    this.update({ alarms });
  }

  /** Bumps the revision even if nothing else changes, so that whoever read this owner earlier cannot commit. */
  fence(): void {
    this.update({});
  }

  /** The owner's next revision, or undefined when there is nothing to write. */
  toDocument(): OwnerDocument | undefined {
    const { before, document } = this;
    return document === before ? undefined : { ...document, revision: before.revision + 1, updated: this.now() };
  }

  /** Throws a Refusal if the space issues nothing to this owner's cluster now. */
  requireOpen(): void {
    const [{ space, gate, options }, name] = [this.workspace, `space ${this.space.name}`];
    const frozen = space.frozen ?? gate.frozen;
    if (frozen) throw new Refusal("SpaceFrozen", `${name} is frozen: ${frozen.reason}`);
    this.requireImported();
    if (awaitsNetBox(gate, options))
      throw new Refusal(
        "ImportPending",
        `${name} issues nothing until its first sync with NetBox: run "ipledger netbox sync"`,
      );
    const member = presentMembers(gate).find((each) => gate.members[each]?.unrecordedIn?.includes(space.name));
    if (member) throw new Refusal("SpaceFull", `${name} has had no room to record all that ${member} uses: split it`);
    if (space.bytes >= MOST_SPACE_BYTES)
      throw new Refusal("SpaceFull", `${name} has reached ${MOST_SPACE_BYTES / 1024} KiB: split it`);
  }

  /** Throws a Refusal while the space has yet to learn the addresses of one of its clusters. */
  requireImported(): void {
    const { space, gate, options } = this.workspace;
    const pending = awaitedBy(this.before.key.cluster, gate, options.expectedMembers(gate.name));
    if (pending.length > 0)
      throw new Refusal("ImportPending", `space ${space.name} issues nothing until ${listSome(pending)} is imported`);
  }

  /** Throws a Refusal if the owner's namespace may not have that many more addresses from the pool. */
  requireWithinQuota({ pool, quota }: Pick<AllocationDetails, "pool" | "quota">, more: bigint): void {
    if (!quota) return;
    const [{ key }, held] = [this.before, talliedFor(this.space, this.before.key, pool)];
    if (held === undefined) throw new Fenced(`${pool} has yet to be counted`);
    if (held + more > quota.addresses)
      throw new Refusal("QuotaExceeded", `namespace ${key.namespace} may have no more than ${quota.text} from ${pool}`);
  }

  private coolDownOf(request: string | undefined): OwnerDocument["coolDown"] {
    const { coolDown, coolDowns = {} } = this.document;
    return request === undefined ? coolDown : new Map(Object.entries(coolDowns)).get(request);
  }

  private setCoolDown(request: string | undefined, coolDown: OwnerDocument["coolDown"]): void {
    const others = Object.entries(this.document.coolDowns ?? {}).filter(
      ([name, { until }]) => name !== request && Date.parse(until) > this.workspace.time.reached,
    );
    const all = request !== undefined && coolDown ? [...others, [request, coolDown] as const] : others;
    this.update(
      request === undefined ? { coolDown } : { coolDowns: all.length > 0 ? Object.fromEntries(all) : undefined },
    );
  }

  private update(changes: Partial<OwnerDocument>): void {
    this.document = { ...this.document, ...changes };
  }

  private record(allocation: Allocation, labels: Record<string, string> | undefined): Allocation {
    if (this.space.bytes >= MOST_STORABLE_BYTES)
      throw new Refusal("SpaceFull", `space ${this.space.name} cannot record more: split it`);
    this.update({ holdings: [...this.allocations, allocation] });
    this.workspace.space = withTallied(this.space, this.before.key, allocation, 1n);
    if (!isWithheld(allocation))
      this.workspace.space = this.space.with({
        askedFor: this.space.askedFor.filter(({ range }) => range !== allocation.range),
      });
    if (allocation.source) this.workspace.space = this.space.withRowOf(allocation.source, parseRange(allocation.range));
    else if (labels) this.relabel(allocation, labels);
    else this.workspace.space = this.space.take(parseRange(allocation.range), allocation.tenure, this.before.key);
    return allocation;
  }

  private now(): string {
    return new Date(this.workspace.time.now).toISOString();
  }
}
