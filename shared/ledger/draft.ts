import { isDeepStrictEqual } from "node:util";
import type { Clock } from "../base/clock.ts";
import { listSome } from "../base/text.ts";
import { formatRange, IpSet, overlaps, parseRange, type Range, sameRange } from "../ip/index.ts";
import {
  type Alarm,
  type Allocation,
  type Block,
  blockFor,
  FORMAT,
  type HistoryDocument,
  isKept,
  isSameOwner,
  isWithheld,
  type OwnerDocument,
} from "./documents.ts";
import { Refusal } from "./errors.ts";
import { awaitedBy, type ExpectedMember } from "./members.ts";
import { type Space, withheldFrom } from "./space.ts";

/** Leaves room under Firestore's 1 MiB a document for adoptions and cool-downs. */
export const MOST_SPACE_BYTES = 900 * 1024;

/** Past this even an adoption is refused: the document would soon be too large to write, and so to release from. */
const MOST_STORABLE_BYTES = 1000 * 1024;

/** What a new allocation records about its owner. */
export interface AllocationDetails
  extends Pick<Allocation, "uid" | "pool" | "detail" | "note" | "mayBeHeld" | "source" | "usedBy"> {
  state?: Allocation["state"];
  /** Makes it a block in which others may nest, with these labels. The caller's rules decide what may overlap it. */
  nest?: Record<string, string>;
}

/** One space as a change sees it. The drafts of all the owners in that change share it. */
export interface Workspace {
  space: Space;
  readonly gate: Space;
  readonly expectedMembers: readonly ExpectedMember[];
  readonly options: DraftOptions;
}

export interface DraftOptions {
  clock: Clock;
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

/** Why a space issues nothing to a cluster now, if it does not. */
function closureOf({ space, gate, expectedMembers, options }: Workspace, cluster: string): Refusal | undefined {
  const frozen = space.frozen ?? gate.frozen;
  if (frozen) return new Refusal("SpaceFrozen", `space ${space.name} is frozen: ${frozen.reason}`);
  const pending = awaitedBy(cluster, gate, expectedMembers);
  if (pending.length > 0) {
    return new Refusal("ImportPending", `space ${space.name} issues nothing until ${listSome(pending)} is imported`);
  }
  if (awaitsNetBox(gate, options)) {
    const message = `space ${space.name} issues nothing until its first sync with NetBox: run "ipledger netbox sync"`;
    return new Refusal("ImportPending", message);
  }
  const [overflowing] =
    Object.entries(gate.members).find(([, { left, unrecordedIn }]) => !left && unrecordedIn?.includes(space.name)) ??
    [];
  if (overflowing)
    return new Refusal(
      "SpaceFull",
      `space ${space.name} has had no room to record all that ${overflowing} uses: split it`,
    );
  if (space.bytes < MOST_SPACE_BYTES) return undefined;
  return new Refusal("SpaceFull", `space ${space.name} has reached ${MOST_SPACE_BYTES / 1024} KiB: split it`);
}

function isSameAllocation(a: Allocation, b: Allocation): boolean {
  return a.tenure === b.tenure && a.space === b.space;
}

/** One owner's pending change to one space. It does no I/O, and is thrown away if its commit loses. */
export class Draft {
  allocations: readonly Allocation[];
  readonly ended: HistoryDocument[] = [];
  private alarms: readonly Alarm[];
  private coolDown: OwnerDocument["coolDown"];
  private fenced = false;
  private functionName: string;

  constructor(
    private readonly before: OwnerDocument,
    private readonly workspace: Workspace,
  ) {
    this.allocations = before.holdings;
    this.alarms = before.alarms;
    this.coolDown = before.coolDown;
    this.functionName = before.function;
  }

  get space(): Space {
    return this.workspace.space;
  }

  /** What a request for any address must not get. */
  get unavailable(): IpSet {
    const now = this.clock.now();
    return this.space.unavailable(now).union(this.space.keptForWaiters(now)).union(this.withheldFor());
  }

  /** The address that this owner gave back, while it is cooling down and has not been promised to anybody else. */
  get returnable(): Range | undefined {
    const now = this.clock.now();
    if (!this.coolDown || Date.parse(this.coolDown.until) <= now) return undefined;
    const range = parseRange(this.coolDown.range);
    const promised = (space: Space): IpSet =>
      space.fromSources.union(space.withheldWhere(({ kept, owner }) => kept && !isSameOwner(owner, this.before.key)));
    const isLost =
      this.space.taken.overlaps(range) || withheldFrom(this.space, this.workspace.gate, now, promised).overlaps(range);
    return !isLost && this.space.cooling(now).covers(range) ? range : undefined;
  }

  /**
   * A reservation for this owner withholds the address only from others. So does the control plane endpoint of
   * `cluster`, the Cluster that this owner belongs to: a claim may be how that Cluster books its endpoint.
   */
  private withheldFor(cluster?: string): IpSet {
    const { key } = this.before;
    const itsCluster = { ...key, group: "cluster.x-k8s.io", kind: "Cluster", name: cluster ?? "" };
    const isOwn = ({ owner, kept }: Block): boolean => isSameOwner(owner, kept ? key : itsCluster);
    const hasOwn = cluster !== undefined || this.allocations.some(isKept);
    const byOthers = (space: Space): IpSet =>
      hasOwn ? space.withheldWhere((block) => !isOwn(block)).union(space.fromSources) : space.withheld;
    return withheldFrom(this.space, this.workspace.gate, this.clock.now(), byOthers);
  }

  private get clock(): Clock {
    return this.workspace.options.clock;
  }

  /** Issues the address that `choose` picks outside what is unavailable. */
  allocate(details: AllocationDetails, choose: (unavailable: IpSet) => Range | undefined): Allocation {
    this.requireOpen();
    const range = choose(this.unavailable);
    if (!range) throw new Refusal("PoolExhausted", `${details.pool} has no free address`);
    return this.issue(details, range, "allocated");
  }

  /** Issues this address, unless it is held. */
  assign(details: AllocationDetails, range: Range, origin: Allocation["origin"] = "assigned"): Allocation {
    // A reservation puts no address into use, so it may be made before the import and during a freeze.
    if (details.state !== "reserved" || this.space.bytes >= MOST_SPACE_BYTES) this.requireOpen();
    return this.issue(details, range, origin);
  }

  /** Records what an object already has. Never refused while it can be stored: an overlap becomes contested. */
  adopt(details: AllocationDetails, range: Range, origin: Allocation["origin"] = "adopted"): Allocation {
    const { nest, state = "held", ...rest } = details;
    const where = { tenure: this.clock.uniqueId(), space: this.space.name, range: formatRange(range) };
    const by = this.workspace.options.operator;
    return this.record({ ...where, ...rest, state, since: this.now(), origin, nests: nest && true, by }, nest);
  }

  /** The first half of a move: records here, under the same id, what the owner holds in another space. */
  copy(allocation: Allocation, labels: Record<string, string> = {}): Allocation {
    return this.record({ ...allocation, space: this.space.name }, allocation.nests && labels);
  }

  /** Ends an allocation, and frees the part of it that no other owner has. */
  release(allocation: Allocation, reason: string, coolDownMs = 0): void {
    if (allocation.space !== this.space.name) throw new Error(`${allocation.range} is not in space ${this.space.name}`);
    const { clock } = this;
    const range = parseRange(allocation.range);
    // Another row may cover the same addresses, so a source's are freed only at the end of its sync.
    if (allocation.source) this.workspace.space = this.space.withRowOf(allocation.source, range);
    else if (allocation.nests) this.workspace.space = this.space.withoutBlock(this.before.key, allocation.range);
    else this.workspace.space = this.space.giveBack(range, allocation.tenure);
    if (coolDownMs > 0 && !allocation.nests)
      this.workspace.space = this.space.withCoolDowns([
        { until: clock.now() + coolDownMs, addresses: IpSet.of([range]) },
      ]);
    this.workspace.space = this.space.withHeadStart(range, clock.now() + coolDownMs);
    this.allocations = this.allocations.filter((each) => !isSameAllocation(each, allocation));
    // History under an allocation's id proves that it has ended. One that goes on in another space gets another id
    // there.
    const goesOn = this.allocations.some(({ tenure }) => tenure === allocation.tenure);
    const ended = goesOn ? { ...allocation, tenure: clock.uniqueId() } : allocation;
    const by = this.workspace.options.operator;
    this.ended.push({ format: FORMAT, owner: this.before.key, holding: ended, until: this.now(), reason, by });
  }

  /** Lets this owner have a released address again while it cools down. */
  allowReturn({ range }: Allocation, coolDownMs: number): void {
    this.coolDown = { range, until: new Date(this.clock.now() + coolDownMs).toISOString() };
  }

  /** Frees the addresses of a range that are cooling down, and takes away this owner's right to return to them. */
  endCoolDown(range: Range): void {
    this.workspace.space = this.space.withoutCoolDown(range).withHeadStart(range, this.clock.now());
    if (this.coolDown && overlaps(parseRange(this.coolDown.range), range)) this.coolDown = undefined;
  }

  amend(allocation: Allocation, changes: Partial<Pick<Allocation, "state" | "note" | "detail" | "pool">>): Allocation {
    const amended = { ...allocation, ...changes };
    this.allocations = this.allocations.map((each) => (isSameAllocation(each, allocation) ? amended : each));
    return amended;
  }

  relabel(allocation: Allocation, labels: Record<string, string>): void {
    if (isDeepStrictEqual(this.space.blockOf(this.before.key, allocation.range)?.labels, labels)) return;
    this.workspace.space = this.space.withBlock(blockFor(allocation, this.before.key, labels));
    this.fence();
  }

  /** For a renamed cluster: this owner's alarms, and all that it holds in this space, become those of `renamed`. */
  transferTo(renamed: Draft): void {
    const isHere = ({ space }: Allocation): boolean => space === this.space.name;
    renamed.allocations = [...renamed.allocations, ...this.allocations.filter(isHere)];
    renamed.alarms = [...renamed.alarms, ...this.alarms];
    this.allocations = this.allocations.filter((allocation) => !isHere(allocation));
    this.alarms = [];
    [renamed.coolDown, this.coolDown] = [this.coolDown ?? renamed.coolDown, undefined];
    this.workspace.space = this.space.withOwnerRenamed(this.before.key, renamed.before.key);
  }

  /** From this commit on, the owner and all that it holds are another function's to serve and to audit. */
  passTo(functionName: string): void {
    this.functionName = functionName;
    this.fence();
  }

  setAlarms(alarms: readonly Alarm[]): void {
    this.alarms = alarms;
  }

  /** Bumps the revision even if nothing else changes, so that whoever read this owner earlier cannot commit. */
  fence(): void {
    this.fenced = true;
  }

  /** The owner's next revision, or undefined when there is nothing to write. */
  toDocument(): OwnerDocument | undefined {
    const { before, allocations, alarms, coolDown } = this;
    const isSame = allocations === before.holdings && alarms === before.alarms && coolDown === before.coolDown;
    if (!this.fenced && isSame) return undefined;
    return {
      ...before,
      function: this.functionName,
      revision: before.revision + 1,
      updated: this.now(),
      holdings: [...allocations],
      alarms: [...alarms],
      coolDown,
    };
  }

  requireOpen(): void {
    const closure = closureOf(this.workspace, this.before.key.cluster);
    if (closure) throw closure;
  }

  private issue(details: AllocationDetails, range: Range, origin: Allocation["origin"]): Allocation {
    const { returnable } = this;
    if (returnable && sameRange(returnable, range)) this.workspace.space = this.space.withoutCoolDown(range);
    this.coolDown = undefined;
    if (!details.nest && this.space.unavailable(this.clock.now()).overlaps(range)) {
      const state = this.space.taken.overlaps(range) ? "is already held" : "is cooling down";
      throw new Refusal("AddressHeld", `${formatRange(range)} ${state} in space ${this.space.name}`);
    }
    // A reservation only agrees that somebody else uses the address. A namesake that takes an address over skips the
    // check too, because its own machine's Node is most likely what shows the address, and would block it for ever.
    const mayBeInUse = details.state === "reserved" || origin === "handed-over";
    const cluster = origin === "assigned" ? details.usedBy?.cluster : undefined;
    if (!mayBeInUse && this.withheldFor(cluster).overlaps(range))
      throw new Refusal("AddressHeld", `${formatRange(range)} is already in use in space ${this.workspace.gate.name}`);
    return this.adopt(details, range, origin);
  }

  private record(allocation: Allocation, labels: Record<string, string> | undefined): Allocation {
    if (this.space.bytes >= MOST_STORABLE_BYTES)
      throw new Refusal("SpaceFull", `space ${this.space.name} cannot record more: split it`);
    this.allocations = [...this.allocations, allocation];
    if (!isWithheld(allocation)) this.workspace.space = this.space.withoutAskedFor(allocation.range);
    if (allocation.source) this.workspace.space = this.space.withRowOf(allocation.source, parseRange(allocation.range));
    else if (labels) this.relabel(allocation, labels);
    else this.workspace.space = this.space.take(parseRange(allocation.range), allocation.tenure, this.before.key);
    return allocation;
  }

  private now(): string {
    return new Date(this.clock.now()).toISOString();
  }
}
