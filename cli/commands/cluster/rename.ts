import type { Command } from "commander";
import { InputError } from "../../../shared/base/errors.ts";
import { listSome } from "../../../shared/base/text.ts";
import { ownersOfCluster, requireRecord } from "../../../shared/fleet/change.ts";
import { moveCluster } from "../../../shared/fleet/move.ts";
import { inspect } from "../../../shared/fleet/register.ts";
import { renameCluster, renamedRecord } from "../../../shared/fleet/rename.ts";
import {
  allocationsOf,
  type ClusterRecord,
  isWithheld,
  type Ledger,
  presentMembers,
} from "../../../shared/ledger/index.ts";
import { type Consent, confirm, withConsent } from "../../consent.ts";
import { type Fleet, type FleetOptions, fleetCommand, openFleet } from "../../fleet.ts";
import { counted, type OutputOptions, outputOption, print, withProgress } from "../../output.ts";
import { requireOwnLedger } from "../../own-ledger.ts";

export function rename(parent: Command): void {
  const examples = ["cluster rename prod prod-a --dry-run", "cluster rename prod prod-a --yes"];
  withConsent(fleetCommand(parent, "rename", "give a cluster another name; no address changes", examples))
    .argument("<old>", "its name in the ledger")
    .argument("<new>", "the name that the config now gives it")
    .addOption(outputOption())
    .action(async (from: string, to: string, options: FleetOptions & OutputOptions & Consent) => {
      const fleet = await openFleet(options);
      const { ledger } = fleet;
      await requireOwnLedger(fleet);
      const records = await ledger.clusters();
      const pending = renamedRecord(records, from, to);
      const record = pending ?? requireRecord(records, to);
      if (pending && !pending.change) await requireSameCluster(fleet, pending, to);
      // A cluster with no `space` has one of its own name, which therefore changes too.
      const spaceFollows =
        record.space === from && fleet.config.clusters.some((each) => each.name === to && each.space === to);
      if (spaceFollows && !record.change) await requireAlone(ledger, record, from, to);

      const addresses = allocationsOf(await ownersOfCluster(ledger, record)).filter(
        ({ allocation }) => !isWithheld(allocation),
      ).length;
      const result = { from, to, addresses, space: spaceFollows ? to : record.space };
      if (!pending && !spaceFollows) {
        print(options, result, () => `Cluster ${from} is named ${to} already.`);
        return;
      }
      const what = `cluster ${from}${spaceFollows ? " and its space" : ""} to ${to}, with ${counted(addresses, "address", "addresses")}`;
      await confirm(`Rename ${what}?`, options);
      if (!options.dryRun) {
        await withProgress("Renaming", async () => {
          await renameCluster(ledger, from, to);
          if (spaceFollows) await moveCluster(ledger, to, to);
        });
      }
      print(options, result, () =>
        options.dryRun ? `Would rename ${what}.` : `Renamed ${what}. Now restart or deploy ipledger with this config.`,
      );
    });
}

/** A cluster that cannot be reached is taken on trust: its functions compare the UID before they serve it. */
async function requireSameCluster({ config, served, ledger }: Fleet, record: ClusterRecord, to: string): Promise<void> {
  if (!config.clusters.some(({ name }) => name === to))
    throw new InputError(`change the cluster's name to ${to} in the config first`);
  const renamed = served.find(({ cluster }) => cluster.name === to);
  const found = renamed && (await inspect({ ...renamed, ledger }).catch(() => undefined));
  if (found && found.uid !== record.uid)
    throw new Error(`the config's ${to} is not the ledger's ${record.name}: the UID of kube-system differs`);
}

/** Taking the space's name along must not part the cluster from others, nor join it to any. */
async function requireAlone(ledger: Ledger, { name }: ClusterRecord, from: string, to: string): Promise<void> {
  for (const space of [from, to]) {
    const others = presentMembers(await ledger.space(space)).filter((member) => !member.startsWith(`${name}/`));
    if (others.length > 0)
      throw new InputError(`space ${space} also serves ${listSome(others)}: give ${to} "space: ${from}" in the config`);
  }
}
