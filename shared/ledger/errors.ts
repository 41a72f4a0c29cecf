/** The owner has changed since it was read, so what was decided from that is void. Read it and its object again. */
export class Fenced extends Error {}

/** A member changed in its space since this process compared its config with the ledger. It must compare them again. */
export class MembershipChanged extends Error {}

/** The store did not answer. A commit that was under way may have landed. */
export class LedgerUnavailable extends Error {}

/** A stored document cannot be read: it is damaged, or a newer release wrote it. */
export class LedgerUnreadable extends Error {}

export type RefusalReason =
  "PoolExhausted" | "QuotaExceeded" | "NotOffered" | "AddressHeld" | "SpaceFrozen" | "ImportPending" | "SpaceFull";

/** The ledger will not issue this now. Nothing was written. */
export class Refusal extends Error {
  constructor(
    readonly reason: RefusalReason,
    message: string,
  ) {
    super(message);
  }
}

/** Returns a Refusal instead of throwing it, for callers to whom waiting is an ordinary outcome. */
export function orRefusal<T>(change: Promise<T>): Promise<T | Refusal> {
  return change.catch((error: unknown) => (error instanceof Refusal ? error : Promise.reject(error)));
}
