import { Failure, InputError } from "../../shared/base/errors.ts";
import { listSome } from "../../shared/base/text.ts";
import { ownersOfCluster, requireRecord } from "../../shared/fleet/change.ts";
import { moveCluster } from "../../shared/fleet/move.ts";
import { inspect } from "../../shared/fleet/register.ts";
import { renameCluster, renamedRecord } from "../../shared/fleet/rename.ts";
import {
  allocationsOf,
  type ClusterRecord,
  isWithheld,
  type Ledger,
  presentMembers,
} from "../../shared/ledger/index.ts";
import type { Fleet } from "../context.ts";
import { nothingToDo, type Plan } from "../operation.ts";
import { requireOwnLedger } from "../own-ledger.ts";
import { counted } from "../text.ts";

export interface Renamed extends Record<"from" | "to" | "space", string> {
  addresses: number;
  /** Undefined if it has been done already. */
  what?: string;
}

export async function planClusterRename(fleet: Fleet, from: string, to: string): Promise<Plan<Renamed>> {
  const { ledger } = fleet;
  const epoch = await requireOwnLedger(fleet);
  const records = await ledger.clusters();
  const pending = renamedRecord(records, from, to);
  const record = pending ?? requireRecord(records, to);
  if (pending && !pending.change) await requireSameCluster(fleet, pending, to);
  // A cluster with no `space` has one of its own name, which therefore changes too.
  const spaceFollows =
    record.space === from && fleet.config.clusters.some((each) => each.name === to && each.space === to);
  if (spaceFollows && !record.change) await requireAlone(ledger, record, from, to);
  const allocations = allocationsOf(await ownersOfCluster(ledger, record));
  const addresses = allocations.filter(({ allocation }) => !isWithheld(allocation)).length;
  const result = { from, to, addresses, space: spaceFollows ? to : record.space };
  if (!pending && !spaceFollows) return nothingToDo(result);
  const what = `cluster ${from}${spaceFollows ? " and its space" : ""} to ${to}, with ${counted(addresses, "address", "addresses")}`;
  const apply = async (): Promise<void> => {
    await renameCluster(ledger, from, to, epoch);
    if (spaceFollows) await moveCluster(ledger, to, to, (await ledger.clusters()).epoch);
  };
  return { result: { ...result, what }, question: `Rename ${what}?`, apply };
}

/** A cluster that cannot be reached is taken on trust: its functions compare the UID before they serve it. */
async function requireSameCluster({ config, served, ledger }: Fleet, record: ClusterRecord, to: string): Promise<void> {
  if (!config.clusters.some(({ name }) => name === to))
    throw new InputError(`change the cluster's name to ${to} in the config first`);
  const renamed = served.find(({ cluster }) => cluster.name === to);
  const found = renamed && (await inspect({ ...renamed, ledger }).catch(() => undefined));
  if (found && found.uid !== record.uid)
    throw new Failure(
      "Refused",
      `the config's ${to} is not the ledger's ${record.name}: the UID of kube-system differs`,
    );
}

/** Taking the space's name along must not part the cluster from others, nor join it to any. */
async function requireAlone(ledger: Ledger, { name }: ClusterRecord, from: string, to: string): Promise<void> {
  for (const space of [from, to]) {
    const others = presentMembers(await ledger.space(space)).filter((member) => !member.startsWith(`${name}/`));
    if (others.length > 0)
      throw new InputError(`space ${space} also serves ${listSome(others)}: give ${to} "space: ${from}" in the config`);
  }
}
