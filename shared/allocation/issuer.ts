/** The ways in which an object gets an address from the ledger. Each throws a Refusal when the object must wait. */

import type { Context } from "../controller/index.ts";
import type { IpSet, Range } from "../ip/index.ts";
import type { KubeObject } from "../kube/index.ts";
import type { Allocation, AllocationDetails, Draft, Owner } from "../ledger/index.ts";
import { orRefusal, Refusal } from "../ledger/index.ts";
import { namingOwners } from "./contested.ts";
import { assignOrInherit } from "./handover.ts";
import { heldBy } from "./owners.ts";

export interface Source {
  /** The pool's name, which the allocation records. */
  name: string;
  /** Pure. Picks a range outside what is unavailable. */
  choose(unavailable: IpSet): Range | undefined;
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
  ) {
    this.owner = context.turn ? owner.inTurn(context.turn) : owner;
  }

  get held(): Allocation[] {
    return heldBy(this.owner, this.object);
  }

  /** An address from the first source that has one. */
  async any(space: string, sources: readonly Source[], whenFull?: string): Promise<Allocation> {
    const allocate = (draft: Draft): Allocation => {
      draft.requireOpen();
      const { unavailable } = draft;
      for (const { name, choose } of sources) {
        const range = choose(unavailable);
        if (range) return draft.allocate({ uid: this.object.metadata.uid, pool: name }, () => range);
      }
      throw new Refusal(
        "PoolExhausted",
        whenFull ?? `${sources.map(({ name }) => name).join(", ")} has no free address`,
      );
    };
    return this.held[0] ?? this.change(space, allocate);
  }

  /** This address or none. */
  async exactly(space: string, pool: string, range: Range): Promise<Allocation> {
    const details = { uid: this.object.metadata.uid, pool };
    const result = this.held[0] ?? (await orRefusal(this.assign(space, range, details)));
    if (result instanceof Refusal)
      throw new Refusal(result.reason, await namingOwners(this.context, result, space, range));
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
  change<T>(space: string, decide: (draft: Draft) => T): Promise<T> {
    this.space = space;
    return this.owner.change(space, decide);
  }
}
