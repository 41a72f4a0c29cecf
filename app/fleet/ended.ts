/** After a return from `detach`: frees the addresses whose owners the original controller saw out meanwhile. */

import { inventory, releaseTogether } from "../../shared/allocation/index.ts";
import { listSome } from "../../shared/base/text.ts";
import { refKey, snapshotFor } from "../../shared/controller/index.ts";
import { formatRange } from "../../shared/ip/index.ts";
import { type Allocation, memberName, type Owner } from "../../shared/ledger/index.ts";
import type { Worker } from "../../shared/worker/worker.ts";
import { patientContext, type ServedCluster } from "../context.ts";
import type { Plan } from "../operation.ts";
import { counted } from "../text.ts";
import { allocatingWorkers } from "./import.ts";

/** The result describes those addresses. There is no plan if there are none. */
export async function planReleaseOfEnded(served: ServedCluster): Promise<Plan<string> | undefined> {
  const ended = (await Promise.all(allocatingWorkers(served).map(endedOf))).flat();
  if (ended.length === 0) return undefined;
  const result = `${counted(ended.length, "address", "addresses")} whose owners were deleted while cluster ${served.cluster.name} was detached (${listSome(ended.map(({ allocation }) => allocation.range))})`;
  const apply = async (): Promise<void> => {
    for (const { owner, allocation } of ended)
      await releaseTogether(owner, [allocation], "it ended while its cluster was detached");
  };
  return { result, question: `Release ${result}? Their machines must be gone.`, apply };
}

/** The owners are read before the cluster, so a release fails if an object comes back after that. */
async function endedOf(worker: Worker): Promise<{ owner: Owner; allocation: Allocation }[]> {
  const [{ definition }, context] = [worker.parts, await patientContext(worker)];
  const hasEnded = ({ endedWhileDetached }: Allocation): boolean => endedWhileDetached === true;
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
