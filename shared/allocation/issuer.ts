/** The ways in which an object gets an address from the ledger. Each throws a Refusal when the object must wait. */

import type { Context } from "../controller/index.ts";
import { IpSet, parseRange, type Range, sameRange } from "../ip/index.ts";
import type { KubeObject } from "../kube/index.ts";
import type { Allocation, AllocationDetails, Draft, Owner, Quota } from "../ledger/index.ts";
import { gateOf, isKept, orRefusal, Refusal } from "../ledger/index.ts";
import { namingOwners } from "./contested.ts";
import { assignOrInherit } from "./handover.ts";
import { heldBy } from "./owners.ts";
import { tally } from "./quota.ts";

/** The pool that an address comes from. */
export interface Origin {
  /** The pool's name, which the allocation records. */
  name: string;
  quota?: Quota;
  /** Withheld addresses that this object may have. */
  despite?: IpSet;
}

/** What one pool offers. */
export interface Offer extends Origin {
  /** Pure. Picks a range outside what is unavailable. */
  choose(unavailable: IpSet): Range | undefined;
  /** An address that the object gets only if it is reserved for the object, or was its own before. */
  onlyOnRequest?: Range;
}

/**
 * `any` and `exactly` return what the object holds already, if anything, so a repeated reconcile issues nothing more.
 */
export class Issuer {
  /** The space that was last asked, for the log line of a refusal. */
  space?: string;
  private readonly owner: Owner;

  constructor(
    private readonly context: Context,
    owner: Owner,
    private readonly object: KubeObject,
    private readonly usedBy?: Allocation["usedBy"],
  ) {
    this.owner = context.turn ? owner.inTurn(context.turn) : owner;
  }

  get held(): Allocation[] {
    return heldBy(this.owner, this.object);
  }

  /**
   * The address that is reserved for the object, or else the one that its namesake left cooling down, or else one from
   * the first pool that has any. Firewall rules may name the first two, so the object waits while they are in use.
   */
  async any(space: string, offers: readonly Offer[], whenFull?: string): Promise<Allocation> {
    if (this.held[0]) return this.held[0];
    const names = offers.map(({ name }) => name).join(", ");
    const kept = this.owner.allocations.filter(isKept);
    if (kept[0]) {
      const here = kept.find((each) => each.space === space || each.space === gateOf(space));
      const offer = here && offerOf(parseRange(here.range), offers);
      if (here && offer) return this.exactly(space, offer, parseRange(here.range));
      const { range, space: its } = here ?? kept[0];
      throw new Refusal("NotOffered", `${range} in space ${its} is reserved for it, and ${names} does not offer that`);
    }
    for (const offer of offers) await this.prepare(space, offer);
    let returnsTo: Range | undefined;
    const allocate = (draft: Draft): Allocation => {
      draft.requireOpen();
      returnsTo = draft.returnable();
      const former = returnsTo && offerOf(returnsTo, offers);
      if (returnsTo && former) return draft.assign(this.detailsFor(former), returnsTo);
      const { unavailable } = draft;
      for (const offer of offers) {
        const range = offer.choose(offer.onlyOnRequest ? unavailable.add(offer.onlyOnRequest) : unavailable);
        if (range) return draft.assign(this.detailsFor(offer), range, "allocated");
      }
      throw new Refusal("PoolExhausted", whenFull ?? `${names} has no free address`);
    };
    const result = await orRefusal(this.change(space, allocate));
    if (!(result instanceof Refusal)) return result;
    if (!returnsTo || result.reason !== "AddressHeld") throw result;
    const cause = await namingOwners(this.context, result, space, returnsTo);
    throw new Refusal("AddressHeld", `it waits for its former address until that has cooled down: ${cause}`);
  }

  /** This address or none. */
  async exactly(space: string, pool: Origin, range: Range): Promise<Allocation> {
    await this.prepare(space, pool);
    const result = this.held[0] ?? (await orRefusal(this.assign(space, range, this.detailsFor(pool))));
    if (result instanceof Refusal)
      throw new Refusal(result.reason, await namingOwners(this.context, result, space, range, this.owner.key));
    return result;
  }

  /**
   * For a kind with rules of its own: like `exactly`, whatever the object holds, and only if `check` does not throw.
   */
  assign(space: string, range: Range, details: AllocationDetails, check?: (draft: Draft) => void): Promise<Allocation> {
    this.space = space;
    return assignOrInherit(this.context, this.owner, space, range, (draft, origin) => {
      check?.(draft);
      return draft.assign(details, range, origin);
    });
  }

  /** For a kind with rules of its own: commits what `decide` drafts. See `Owner.change`. */
  change<T>(spaces: string | readonly [string, ...string[]], decide: (draft: Draft) => T): Promise<T> {
    this.space = typeof spaces === "string" ? spaces : spaces[0];
    return this.owner.change(spaces, decide);
  }

  /** Must come before a `change` that takes from this pool. */
  async prepare(space: string, { name, quota }: Origin): Promise<void> {
    if (quota) await tally(this.context, space, name);
  }

  detailsFor({ name, quota, despite }: Origin): AllocationDetails {
    return { uid: this.object.metadata.uid, pool: name, usedBy: this.usedBy, quota, despite };
  }
}

/** A pool offers a range if it picks that one when nothing else is free. */
function offerOf(range: Range, offers: readonly Offer[]): Offer | undefined {
  return offers.find(({ choose }) => {
    const picked = choose(IpSet.allBut(range));
    return picked && sameRange(picked, range);
  });
}
