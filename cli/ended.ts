/** After a return from `detach`: frees the addresses whose owners the original controller saw out meanwhile. */

import { ENDED_WHILE_DETACHED } from "../shared/allocation/import.ts";
import { inventory } from "../shared/allocation/index.ts";
import { listSome } from "../shared/base/text.ts";
import { refKey, snapshotFor } from "../shared/controller/index.ts";
import { formatRange } from "../shared/ip/index.ts";
import { type Allocation, memberName, type Owner } from "../shared/ledger/index.ts";
import type { Worker } from "../shared/worker/worker.ts";
import { ask, type Consent } from "./consent.ts";
import { patientContext } from "./fleet.ts";
import { counted, printWarning } from "./output.ts";

interface Options extends Consent {
  releaseEnded?: boolean;
}

/** `--yes` alone frees nothing: scripts pass it, and an etcd restore looks just like a detach. */
export async function offerToRelease(workers: readonly Worker[], cluster: string, options: Options): Promise<void> {
  const ended = (await Promise.all(workers.map(endedOf))).flat();
  if (ended.length === 0) return;
  const what = `${counted(ended.length, "address", "addresses")} whose owners were deleted while cluster ${cluster} was detached (${listSome(ended.map(({ allocation }) => allocation.range))})`;
  const isOffered = !options.dryRun && !options.yes && process.stdin.isTTY;
  if (
    options.dryRun ||
    !(options.releaseEnded || (isOffered && (await ask(`Release ${what}? Their machines must be gone.`))))
  )
    return printWarning(`the ledger keeps ${what}. If their machines are gone, run "ipledger import --release-ended"`);
  for (const { owner, allocation } of ended)
    await owner.change(allocation.space, (draft) =>
      draft.release(allocation, "it ended while its cluster was detached"),
    );
  console.error(`Released ${what}.`);
}

/** The owners are read before the cluster, so a release fails if an object comes back after that. */
async function endedOf(worker: Worker): Promise<{ owner: Owner; allocation: Allocation }[]> {
  const [{ definition }, context] = [worker.parts, patientContext(worker)];
  const hasEnded = ({ state, note }: Allocation): boolean => state === "quarantined" && note === ENDED_WHILE_DETACHED;
  const documents = await context.ledger.ownersOf(memberName(context.cluster.name, definition.name));
  const owners = await Promise.all(
    documents
      .filter(({ holdings }) => holdings.some(hasEnded))
      .map(({ key }) => context.ledger.owner(key, definition.name)),
  );
  const entries = owners.length > 0 ? await inventory(definition, context, snapshotFor(definition, context)) : [];
  const shown = new Set(entries.map(({ ref, range }) => `${refKey(ref)} ${formatRange(range)}`));
  return owners.flatMap((owner) =>
    owner.allocations
      .filter((allocation) => hasEnded(allocation) && !shown.has(`${refKey(owner.key)} ${allocation.range}`))
      .map((allocation) => ({ owner, allocation })),
  );
}
