/**
 * Pure: the ways in which a config, a cluster and the ledger can disagree about that cluster, and the cure for each.
 */
import { quote } from "../base/text.ts";
import {
  type ClusterRecord,
  type ClusterRecords,
  type ClusterShape,
  commandFor,
  recordNamed,
} from "../ledger/index.ts";
import type { RegistrationData } from "./registration.ts";
import { type Standing, standingOf, type Token } from "./token.ts";

export class LedgerMismatch extends Error {
  /** If another ledger serves the cluster, nothing at all may be written to it, not even an Event. */
  readonly isServedElsewhere: boolean;

  constructor(cluster: string, mismatch: Mismatch) {
    super(`cluster ${cluster} is left alone: ${describeMismatch(mismatch)}`);
    this.isServedElsewhere = isServedElsewhere(mismatch);
  }
}

export interface Mismatch {
  kind: "other ledger" | "other cluster" | "retired" | "other name" | "other space" | "unfinished";
  cause: string;
  advice: string;
}

/** The usual cause is a missing --config, and a rebind then takes the cluster from the ledger that serves it. */
const REBIND =
  'Check --config and the kubeconfig. Only if the other ledger or cluster is gone for good, run "ipledger import --rebind"';

/** The other kinds need a `cluster` command, which takes the cluster's addresses along. */
export function isCuredByRebind({ kind }: Mismatch): boolean {
  return ["other ledger", "other cluster", "retired"].includes(kind);
}

export function isServedElsewhere({ kind }: Mismatch): boolean {
  return kind === "other ledger";
}

export function describeMismatch({ cause, advice }: Mismatch): string {
  return `${cause}. ${advice}`;
}

export function unfinishedChange({ name, change }: ClusterRecord): Mismatch | undefined {
  return (
    change && {
      kind: "unfinished",
      cause: `"cluster ${change.command}" has begun for ${name}, and has not ended`,
      advice: `If it is not running, run "${commandFor(name, change)}" again`,
    }
  );
}

/** Compares a config's entry with the cluster records. It needs no access to the cluster. */
export function contradictionOf(cluster: ClusterShape, records: ClusterRecords): Mismatch | undefined {
  const arriving = records.clusters.find(({ change }) => change?.command === "rename" && change.to === cluster.name);
  const record = arriving ?? recordNamed(records, cluster.name);
  if (!record || record.retired) return undefined;
  if (record.change) return unfinishedChange(record);
  if (record.space === cluster.space || (record.isSpaceGuessed && record.allowedSpaces.includes(cluster.space)))
    return undefined;
  return {
    kind: "other space",
    cause: `the ledger has it in space ${record.space}, and the config has it in ${cluster.space}`,
    advice: `Correct the config, or run "ipledger cluster move ${cluster.name} --to ${cluster.space}"`,
  };
}

/** Both sides, as they were read: the cluster first. */
export interface Sides {
  uid: string;
  registered: RegistrationData | undefined;
  ledgerId: string | undefined;
  records: ClusterRecords;
  /** The ledger's counter for this cluster. */
  counter: number;
  /** Where this process has opened the ledger. */
  location: string;
}

export function isCopy({ records, location }: Pick<Sides, "records" | "location">): boolean {
  return records.location !== undefined && records.location !== location;
}

export function tokenIn({ ledgerId, records: { location, generation }, counter }: Sides): Token {
  return { ledger: ledgerId, incarnation: location === undefined ? undefined : generation, counter };
}

export function standingIn(sides: Sides): Standing {
  return standingOf(tokenIn(sides), sides.registered, isCopy(sides));
}

export function mismatchesOf(cluster: ClusterShape, sides: Sides): Mismatch[] {
  const found = [ledgerMismatch(sides), identityMismatch(cluster.name, sides), contradictionOf(cluster, sides.records)];
  return found.filter((each) => each !== undefined);
}

function ledgerMismatch(sides: Sides): Mismatch | undefined {
  const { registered, ledgerId } = sides;
  if (!registered || standingIn(sides) !== "foreign") return undefined;
  const other = `it belongs to ledger ${quote(registered.ledger)}, and this ledger is ${ledgerId ?? "empty"}`;
  const cause = registered.ledger === ledgerId ? "a copy of this ledger has taken it over" : other;
  return { kind: "other ledger", cause, advice: REBIND };
}

function identityMismatch(name: string, { uid, registered, records }: Sides): Mismatch | undefined {
  const own = records.clusters.filter((record) => record.uid === uid);
  const living = own.filter(({ retired }) => !retired);
  // Format 1 let one cluster gather several names. The name in the cluster's own registration counts.
  const known = [registered?.cluster, name].map((each) => living.find((record) => record.name === each)).find(Boolean);
  const record = known ?? living[0];
  if (record?.name === name) return undefined;
  if (record) {
    return (
      unfinishedChange(record) ?? {
        kind: "other name",
        cause: `this ledger knows it as ${quote(record.name)}`,
        advice: `Correct the config, or run "ipledger cluster rename ${record.name} ${name}"`,
      }
    );
  }
  const namesake = recordNamed(records, name);
  if (namesake && !namesake.retired && namesake.discovered?.uid !== uid) {
    const cause = "this ledger knows another cluster by that name (the UID of kube-system differs)";
    return { kind: "other cluster", cause, advice: REBIND };
  }
  return (
    own[0] && {
      kind: "retired",
      cause: `it was retired on ${own[0].retired?.since.slice(0, 10)}, and its addresses were freed`,
      advice: 'Take it out of the config. If it is still in use, run "ipledger import --rebind" at once',
    }
  );
}
