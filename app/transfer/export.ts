/** The whole ledger as one value, and the way back. */

import { type ClusterNames, wasNamed } from "../../shared/ledger/index.ts";
import { type Export, exportLedger, loadExport } from "../../shared/ledger/transfer.ts";
import { type Fleet, noLedger } from "../context.ts";
import type { Plan } from "../operation.ts";

export async function exportOf({ config, ledger }: Fleet, only?: ClusterNames): Promise<Export> {
  // `run` makes a new folder where the ledger's has gone missing. An export of that would overwrite a good backup.
  if (await ledger.records.isBlank()) throw noLedger(config);
  const whole = await exportLedger(ledger);
  return only ? partOf(whole, only) : whole;
}

/** One cluster's part of an export. It names its cluster, so that `import` can refuse it as incomplete. */
function partOf({ format, owners, history }: Export, cluster: ClusterNames): Export {
  return {
    format,
    cluster: cluster.name,
    meta: [],
    spaces: [],
    owners: owners.filter(({ key }) => key.cluster === cluster.name),
    async *history() {
      for await (const page of history())
        yield page.filter(({ owner, until }) => wasNamed(cluster, owner.cluster, until));
    },
  };
}

export async function planLoad(
  fleet: Fleet,
  exported: Export,
): Promise<Plan<Record<"spaces" | "owners" | "history", number>>> {
  const apply = async (): Promise<void> => void (await loadExport((await fleet.forWriting()).ledger, exported));
  return { result: await loadExport(fleet.ledger, exported, true), apply };
}
