/** Pure: whether a ledger is current, behind or foreign for a cluster. Each of the two stores a token. */

export interface Token {
  /** The ledger's id. */
  ledger: string | undefined;
  /** Which copy of that ledger. It is stored as `generation`, and format 1 had none. */
  incarnation: number | undefined;
  /** It rises in the ledger first, and then in the cluster. It is stored as `mark`. */
  counter: number;
}

export type Standing = "current" | "behind" | "foreign";

/** A ledger that `isCopy` is open at another location than it has recorded, and has yet to take an incarnation. */
export function standingOf(ledger: Token, cluster: Token | undefined, isCopy = false): Standing {
  if (cluster && cluster.ledger !== ledger.ledger) return "foreign";
  if (isCopy) return "behind";
  if (cluster?.incarnation === undefined) return "current";
  // A ledger that was loaded from an export has no incarnation until it is first used, and then takes the highest.
  if (cluster.incarnation > (ledger.incarnation ?? Number.POSITIVE_INFINITY)) return "foreign";
  return cluster.incarnation !== ledger.incarnation || cluster.counter > ledger.counter ? "behind" : "current";
}
