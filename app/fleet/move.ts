import { FUNCTIONS } from "../../functions/registry.ts";
import { ownerKindOf } from "../../shared/allocation/index.ts";
import { listSome } from "../../shared/base/text.ts";
import { defaultsOf } from "../../shared/controller/index.ts";
import { planMove } from "../../shared/fleet/conflicts.ts";
import { moveCluster, moversOf } from "../../shared/fleet/move.ts";
import { describeOwner, type Ledger, type OwnedAllocation } from "../../shared/ledger/index.ts";
import type { Fleet } from "../context.ts";
import { ledgerInMemory } from "../dry-run.ts";
import { nothingToDo, type Plan } from "../operation.ts";
import { requireOwnLedger } from "../own-ledger.ts";
import { counted } from "../text.ts";

export interface MoveSummary {
  clusters: string[];
  from: string;
  to: string;
  addresses: number;
  reservations: number;
  conflicts: Record<"space" | "address" | "arriving" | "resident", string>[];
  /** The other clusters of the old space. */
  staying: string[];
}

/** Moves a cluster, and those that go along with it, to the space that the config now gives it. */
export async function planClusterMove(fleet: Fleet, name: string, to: string): Promise<Plan<MoveSummary>> {
  const epoch = await requireOwnLedger(fleet);
  const result = await describeMove(fleet.ledger, name, to);
  const { clusters, from, addresses, conflicts, staying } = result;
  if (clusters.length === 0) return nothingToDo(result);
  // A target that cannot take it all is found out here, before the cluster is stopped.
  await moveCluster(ledgerInMemory(fleet.ledger), name, to, epoch);
  const warnings = [
    conflicts.length > 0 &&
      `${counted(conflicts.length, "conflict")}: both owners keep such an address until you delete one`,
    staying.length > 0 &&
      addresses > 0 &&
      `the addresses become free in space ${from}, which still serves ${listSome(staying)}`,
  ].filter((each) => each !== false);
  return {
    result,
    warnings,
    question: `Move ${whatMoves(result)}?`,
    apply: () => moveCluster(fleet.ledger, name, to, epoch),
  };
}

export function whatMoves({ clusters, from, to, addresses, reservations }: MoveSummary): string {
  return `${clusters.join(", ")} from space ${from} to ${to}, with ${counted(addresses, "address", "addresses")} and ${counted(reservations, "reservation")}`;
}

function declaresOnly({ owner, function: functionName }: OwnedAllocation): boolean {
  const definition = FUNCTIONS.find(({ name }) => name === functionName);
  return (definition && ownerKindOf(definition, defaultsOf(definition), owner.kind)?.declaresOnly) ?? false;
}

async function describeMove(ledger: Ledger, name: string, to: string): Promise<MoveSummary> {
  const records = await ledger.clusters();
  const movers = moversOf(ledger, records, name, to);
  const { moving, conflicts } = await planMove(ledger, movers, to, declaresOnly);
  const from = movers[0]?.space ?? to;
  const reservations = moving.filter(({ allocation }) => allocation.state === "reserved").length;
  const staying = records.clusters.filter((each) => each.space === from && !each.retired && !movers.includes(each));
  return {
    clusters: movers.map((record) => record.name),
    from,
    to,
    addresses: moving.length - reservations,
    reservations,
    conflicts: conflicts.map(({ arriving, resident }) => ({
      space: resident.allocation.space,
      address: arriving.allocation.range,
      arriving: describeOwner(arriving.owner),
      resident: describeOwner(resident.owner),
    })),
    staying: movers.length > 0 ? staying.map((record) => record.name) : [],
  };
}
