import { isDeepStrictEqual } from "node:util";
import type { Clock } from "../base/clock.ts";
import { listSome } from "../base/text.ts";
import { formatRange, IpSet, parseRange, type Range } from "../ip/index.ts";
import { type Alarm, FORMAT, type HistoryDocument, type Holding, type OwnerDocument } from "./documents.ts";
import { Refusal } from "./errors.ts";
import { awaitedBy, type ExpectedMember } from "./members.ts";
import type { Space } from "./space.ts";

/** Leaves room under Firestore's 1 MiB a document for adoptions and cool-downs. */
const MOST_SPACE_BYTES = 900 * 1024;

/** Past this even an adoption is refused: the document would soon be too large to write, and so to release from. */
const MOST_STORABLE_BYTES = 1000 * 1024;

/** What a new holding records about its holder. */
export interface Grant extends Pick<Holding, "uid" | "pool" | "detail" | "note"> {
  state?: Holding["state"];
  /** Makes it a block in which others may nest, with these labels. The caller's rules decide what may overlap it. */
  nest?: Record<string, string>;
}

/** One space as a change sees it. The drafts of all the owners in that change share it. */
export interface Workspace {
  space: Space;
  readonly gate: Space;
  readonly expectedMembers: readonly ExpectedMember[];
  readonly clock: Clock;
}

/** Why a space issues nothing to a cluster now, if it does not. */
function closureOf({ space, gate, expectedMembers }: Workspace, cluster: string): Refusal | undefined {
  const frozen = space.frozen ?? gate.frozen;
  if (frozen) return new Refusal("SpaceFrozen", `space ${space.name} is frozen: ${frozen.reason}`);
  const pending = awaitedBy(cluster, gate, expectedMembers);
  if (pending.length > 0) {
    return new Refusal("ImportPending", `space ${space.name} issues nothing until ${listSome(pending)} is imported`);
  }
  if (space.bytes < MOST_SPACE_BYTES) return undefined;
  return new Refusal("SpaceFull", `space ${space.name} has reached ${MOST_SPACE_BYTES / 1024} KiB: split it`);
}

function isSameHolding(a: Holding, b: Holding): boolean {
  return a.tenure === b.tenure && a.space === b.space;
}

/** One owner's pending change to one space. It does no I/O, and is thrown away if its commit loses. */
export class Draft {
  holdings: readonly Holding[];
  readonly ended: HistoryDocument[] = [];
  private alarms: readonly Alarm[];
  private fenced = false;

  constructor(
    private readonly before: OwnerDocument,
    private readonly workspace: Workspace,
  ) {
    this.holdings = before.holdings;
    this.alarms = before.alarms;
  }

  get space(): Space {
    return this.workspace.space;
  }

  get unavailable(): IpSet {
    return this.space.unavailable(this.workspace.clock.now());
  }

  /** Any address: the one that `choose` picks outside what is unavailable. */
  allocate(grant: Grant, choose: (unavailable: IpSet) => Range | undefined): Holding {
    this.requireOpen();
    const range = choose(this.unavailable);
    if (!range) throw new Refusal("PoolExhausted", `${grant.pool} has no free address`);
    return this.issue(grant, range, "allocated");
  }

  /** This address, unless it is held. */
  assign(grant: Grant, range: Range, origin: Holding["origin"] = "assigned"): Holding {
    // A reservation puts no address into use, so it may be made ahead of takeover and during a freeze.
    if (grant.state !== "reserved" || this.space.bytes >= MOST_SPACE_BYTES) this.requireOpen();
    return this.issue(grant, range, origin);
  }

  /** Records what an object already has. Never refused while it can be stored: an overlap becomes contested. */
  adopt(grant: Grant, range: Range, origin: Holding["origin"] = "adopted"): Holding {
    const { nest, state = "held", ...rest } = grant;
    const where = { tenure: this.workspace.clock.uniqueId(), space: this.space.name, range: formatRange(range) };
    return this.record({ ...where, ...rest, state, since: this.now(), origin, nests: nest && true }, nest);
  }

  /** The first half of a move: records here, under the same tenure, what the owner holds in another space. */
  copy(holding: Holding, labels: Record<string, string> = {}): Holding {
    return this.record({ ...holding, space: this.space.name }, holding.nests && labels);
  }

  /** Ends a tenure, and frees what no other holder covers. */
  release(holding: Holding, reason: string, coolDownMs = 0): void {
    if (holding.space !== this.space.name) throw new Error(`${holding.range} is not in space ${this.space.name}`);
    const { clock } = this.workspace;
    const range = parseRange(holding.range);
    this.workspace.space = holding.nests
      ? this.space.withoutBlock(this.before.key, holding.range)
      : this.space.giveBack(range, holding.tenure);
    if (coolDownMs > 0 && !holding.nests)
      this.workspace.space = this.space.withCoolDowns([
        { until: clock.now() + coolDownMs, addresses: IpSet.of([range]) },
      ]);
    this.holdings = this.holdings.filter((each) => !isSameHolding(each, holding));
    // History under a tenure's id proves that it has ended, and one that goes on in another space has not.
    const goesOn = this.holdings.some(({ tenure }) => tenure === holding.tenure);
    const ended = goesOn ? { ...holding, tenure: clock.uniqueId() } : holding;
    this.ended.push({ format: FORMAT, owner: this.before.key, holding: ended, until: this.now(), reason });
  }

  amend(holding: Holding, changes: Partial<Pick<Holding, "state" | "note" | "detail" | "pool">>): Holding {
    const amended = { ...holding, ...changes };
    this.holdings = this.holdings.map((each) => (isSameHolding(each, holding) ? amended : each));
    return amended;
  }

  relabel({ range }: Holding, labels: Record<string, string>): void {
    if (isDeepStrictEqual(this.space.blockOf(this.before.key, range)?.labels, labels)) return;
    this.workspace.space = this.space.withBlock({ range, owner: this.before.key, labels });
    this.fence();
  }

  /** For a renamed cluster: this owner's alarms, and all that it holds in this space, become those of `renamed`. */
  transferTo(renamed: Draft): void {
    const isHere = ({ space }: Holding): boolean => space === this.space.name;
    renamed.holdings = [...renamed.holdings, ...this.holdings.filter(isHere)];
    renamed.alarms = [...renamed.alarms, ...this.alarms];
    this.holdings = this.holdings.filter((holding) => !isHere(holding));
    this.alarms = [];
    this.workspace.space = this.space.withOwnerRenamed(this.before.key, renamed.before.key);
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
    const { before, holdings, alarms } = this;
    if (!this.fenced && holdings === before.holdings && alarms === before.alarms) return undefined;
    return {
      ...before,
      revision: before.revision + 1,
      updated: this.now(),
      holdings: [...holdings],
      alarms: [...alarms],
    };
  }

  requireOpen(): void {
    const closure = closureOf(this.workspace, this.before.key.cluster);
    if (closure) throw closure;
  }

  private issue(grant: Grant, range: Range, origin: Holding["origin"]): Holding {
    if (!grant.nest && this.unavailable.overlaps(range)) {
      const state = this.space.taken.overlaps(range) ? "is already held" : "is cooling down";
      throw new Refusal("AddressHeld", `${formatRange(range)} ${state} in space ${this.space.name}`);
    }
    return this.adopt(grant, range, origin);
  }

  private record(holding: Holding, labels: Record<string, string> | undefined): Holding {
    if (this.space.bytes >= MOST_STORABLE_BYTES)
      throw new Refusal("SpaceFull", `space ${this.space.name} cannot record more: split it`);
    this.holdings = [...this.holdings, holding];
    if (labels) this.relabel(holding, labels);
    else this.workspace.space = this.space.take(parseRange(holding.range), holding.tenure, this.before.key);
    return holding;
  }

  private now(): string {
    return new Date(this.workspace.clock.now()).toISOString();
  }
}
