import type { Command } from "commander";
import { FUNCTIONS } from "../../../functions/registry.ts";
import { ownerKindOf } from "../../../shared/allocation/index.ts";
import { listSome } from "../../../shared/base/text.ts";
import { defaultsOf } from "../../../shared/controller/index.ts";
import { planMove } from "../../../shared/fleet/conflicts.ts";
import { moveCluster, moversOf } from "../../../shared/fleet/move.ts";
import { describeOwner, type Ledger, type OwnedAllocation } from "../../../shared/ledger/index.ts";
import { type Consent, confirm, withConsent } from "../../consent.ts";
import { ledgerInMemory } from "../../dry-run.ts";
import { type FleetOptions, fleetCommand, openFleet } from "../../fleet.ts";
import {
  counted,
  type OutputOptions,
  outputOption,
  print,
  printLine,
  printWarning,
  table,
  withProgress,
} from "../../output.ts";
import { requireOwnLedger } from "../../own-ledger.ts";

type Options = FleetOptions & OutputOptions & Consent & { to: string };

export function move(parent: Command): void {
  const examples = ["cluster move prod-a --to dc1 --dry-run", "cluster move prod-a --to dc1 --yes"];
  withConsent(fleetCommand(parent, "move", "move a cluster and its addresses to another space", examples))
    .argument("<name>", "the cluster")
    .requiredOption("--to <space>", "the space that the config now gives it")
    .addOption(outputOption())
    .action(async (name: string, options: Options) => {
      const fleet = await openFleet(options);
      await requireOwnLedger(fleet);
      const { to, dryRun } = options;
      const plan = await describeMove(fleet.ledger, name, to);
      const { clusters, from, addresses, reservations, conflicts, staying } = plan;
      if (clusters.length === 0) {
        print(options, plan, () => `Cluster ${name} is in space ${to} already.`);
        return;
      }
      // A target that cannot take it all is found out here, before the cluster is stopped.
      await moveCluster(ledgerInMemory(fleet.ledger), name, to);
      const what = `${clusters.join(", ")} from space ${from} to ${to}, with ${counted(addresses, "address", "addresses")} and ${counted(reservations, "reservation")}`;
      const listing = table(["SPACE", "ADDRESS", "ARRIVING", "ALREADY THERE"], conflicts.map(Object.values));
      if (conflicts.length > 0 && options.output !== "json") printLine(`${listing}\n`);
      if (conflicts.length > 0)
        printWarning(`${counted(conflicts.length, "conflict")}: both owners keep such an address until you delete one`);
      if (staying.length > 0 && addresses > 0)
        printWarning(`the addresses become free in space ${from}, which still serves ${listSome(staying)}`);
      await confirm(`Move ${what}?`, options);
      if (!dryRun) await withProgress("Moving", () => moveCluster(fleet.ledger, name, to));
      print(options, plan, () =>
        dryRun ? `Would move ${what}.` : `Moved ${what}. Now restart or deploy ipledger with this config.`,
      );
    });
}

interface MoveSummary {
  clusters: string[];
  from: string;
  to: string;
  addresses: number;
  reservations: number;
  conflicts: Record<"space" | "address" | "arriving" | "resident", string>[];
  /** The other clusters of the old space. */
  staying: string[];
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
