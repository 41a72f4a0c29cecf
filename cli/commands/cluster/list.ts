import type { Command } from "commander";
import { contradictionOf, describeMismatch } from "../../../shared/fleet/mismatch.ts";
import { type ClusterRecord, commandFor, type Ledger, membershipsOf } from "../../../shared/ledger/index.ts";
import { type FleetOptions, fleetCommand, openFleetForRecords } from "../../fleet.ts";
import { type OutputOptions, outputOption, print, table } from "../../output.ts";

type State = "joining" | "active" | "retired";

export function list(parent: Command): void {
  fleetCommand(parent, "list", "show the cluster records; it asks no cluster", ["cluster list", "cluster list -o json"])
    .addOption(outputOption())
    .action(async (options: FleetOptions & OutputOptions) => {
      const { config, ledger, only } = await openFleetForRecords(options);
      const records = await ledger.clusters();
      const noteOn = ({ name, change, retired }: ClusterRecord): string | undefined => {
        if (change) return `unfinished: run "${commandFor(name, change)}"`;
        if (retired) return `since ${retired.since.slice(0, 10)}: ${retired.reason}`;
        const configured = config.clusters.find((each) => each.name === name);
        const mismatch = configured && contradictionOf(configured, records);
        return configured ? mismatch && describeMismatch(mismatch) : "not in this config";
      };
      const shown = records.clusters.filter(({ name }) => only === undefined || name === only.name);
      const rows = await Promise.all(
        shown.map(async (record) => ({
          name: record.name,
          state: await stateOf(record, ledger),
          space: record.space,
          allowedSpaces: record.allowedSpaces,
          functions: Object.keys(record.scopes).sort(),
          uid: record.uid,
          formerNames: record.formerNames.map(({ name }) => name),
          note: noteOn(record),
        })),
      );
      const lines = rows.map(({ name, state, space, allowedSpaces, functions, note = "" }) => [
        name,
        state,
        space,
        allowedSpaces.join(","),
        functions.join(","),
        note,
      ]);
      print(options, rows, () =>
        rows.length > 0
          ? table(["NAME", "STATE", "SPACE", "ALLOWED SPACES", "FUNCTIONS", "NOTE"], lines)
          : 'No cluster is registered yet. "ipledger import" or "ipledger run" registers those of the config.',
      );
    });
}

/** A cluster is joining until each of its functions has been imported once. */
async function stateOf(record: ClusterRecord, ledger: Ledger): Promise<State> {
  if (record.retired) return "retired";
  const members = await Promise.all(
    membershipsOf(record).map(async ({ gate, member }) => (await ledger.space(gate)).members[member]),
  );
  const known = members.filter((member) => member && (!member.left || member.completeSince));
  return known.length > 0 && known.every((member) => member?.completeSince) ? "active" : "joining";
}
