import { contradictionOf, describeMismatch } from "../../shared/fleet/mismatch.ts";
import { commandsIn } from "../../shared/ledger/commands.ts";
import {
  type ClusterNames,
  type ClusterRecord,
  commandFor,
  type Ledger,
  membershipsOf,
} from "../../shared/ledger/index.ts";
import type { Fleet } from "../context.ts";
import { describeDiscovered } from "../discovery/standing.ts";

type State = "joining" | "active" | "discovered" | "lost" | "retired";

export interface ClusterRow extends Pick<ClusterRecord, "name" | "space" | "allowedSpaces" | "uid"> {
  state: State;
  functions: string[];
  formerNames: string[];
  note?: string;
}

/** The ledger's cluster records, each with what is amiss between it and the config. It asks no cluster. */
export async function listClusters({ config, ledger }: Fleet, only?: ClusterNames): Promise<ClusterRow[]> {
  const records = await ledger.clusters();
  const noteOn = (record: ClusterRecord): string | undefined => {
    const { name, change, retired, discovered } = record;
    if (change) return `unfinished: run "${commandFor(name, change)}"`;
    if (retired) return `since ${retired.since.slice(0, 10)}: ${retired.reason}`;
    if (discovered) return describeDiscovered(config, records, record);
    const configured = config.clusters.find((each) => each.name === name);
    const mismatch = configured && contradictionOf(configured, records);
    return configured ? mismatch && describeMismatch(mismatch) : "not in this config";
  };
  const rowOf = async (record: ClusterRecord): Promise<ClusterRow> => {
    const [{ name, space, allowedSpaces }, functions] = [record, Object.keys(record.scopes).sort()];
    const uid = record.discovered?.uid ?? record.uid;
    const [state, formerNames] = [await stateOf(record, ledger), record.formerNames.map((each) => each.name)];
    return { name, state, space, allowedSpaces, functions, uid, formerNames, note: noteOn(record) };
  };
  return Promise.all(records.clusters.filter(({ name }) => name === (only?.name ?? name)).map(rowOf));
}

/** A cluster is joining until each of its functions has been imported once. */
async function stateOf(record: ClusterRecord, ledger: Ledger): Promise<State> {
  if (record.retired) return "retired";
  if (record.discovered) return record.discovered.state === "lost" ? "lost" : "discovered";
  const members = await Promise.all(
    membershipsOf(record).map(async ({ gate, member }) => (await ledger.space(gate)).members[member]),
  );
  const known = members.filter((member) => member && (!member.left || member.completeSince));
  return known.length > 0 && known.every((member) => member?.completeSince) ? "active" : "joining";
}

/** The commands that changed the ledger, oldest first. */
export async function commandHistory({ ledger }: Fleet): Promise<Record<"at" | "by" | "command", string>[]> {
  return (await commandsIn(ledger)).map(({ at, by, command }) => ({ at, by, command }));
}
