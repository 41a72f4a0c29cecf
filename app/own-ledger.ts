/**
 * A command that writes must write to the ledger that serves the clusters. A reservation in any other, such as the
 * empty one in a colleague's clone of the config, would protect nothing.
 */

import { Failure } from "../shared/base/errors.ts";
import {
  contradictionOf,
  describeMismatch,
  isCopy,
  isServedElsewhere,
  type Mismatch,
} from "../shared/fleet/mismatch.ts";
import { inspect } from "../shared/fleet/register.ts";
import type { ClusterConfig } from "../shared/host/config.ts";
import { outerSpaceOf } from "../shared/ledger/index.ts";
import { describeLedger, type Fleet } from "./context.ts";

/** One cluster's answer is enough, so only a few are asked: each may need a sign-in. */
const MOST_ASKED = 5;

/**
 * With `spaces`, the config must also agree with the ledger about the clusters of those spaces. A cluster that is not
 * registered yet, or that cannot be reached, is no obstacle. Returns the epoch of the records that it went by.
 */
export async function requireOwnLedger(fleet: Fleet, spaces: readonly string[] = []): Promise<number> {
  const { config, ledger, served } = fleet;
  const refuse = (cluster: string, mismatch: Mismatch): Error =>
    new Failure(
      "WrongLedger",
      `nothing was written to ${describeLedger(config)}. Cluster ${cluster}: ${describeMismatch(mismatch)}`,
    );
  const records = await ledger.clusters();
  if (isCopy({ records, location: ledger.store.location })) {
    throw new Failure(
      "WrongLedger",
      `nothing was written: ${describeLedger(config)} is a copy of the ledger at ${records.location}. Check --config. If the copy is to serve the clusters from now on, run "ipledger import" first`,
    );
  }
  const isConcerned = ({ space, allowedSpaces }: ClusterConfig): boolean =>
    spaces.some((each) => [space, ...allowedSpaces].includes(outerSpaceOf(each)));
  for (const cluster of config.clusters.filter(isConcerned)) {
    const contradiction = contradictionOf(cluster, records);
    if (contradiction) throw refuse(cluster.name, contradiction);
  }

  const asked = served
    .filter(({ cluster }) => Object.keys(cluster.scopes).length > 0)
    .toSorted((a, b) => Number(isConcerned(b.cluster)) - Number(isConcerned(a.cluster)))
    .slice(0, MOST_ASKED);
  const answers = await Promise.all(
    asked.map(({ cluster, kube, server }) =>
      server()
        .then(async () => [{ cluster, ...(await inspect({ cluster, kube, ledger })) }])
        .catch(() => []),
    ),
  );
  const isServedHere = answers
    .flat()
    .some(({ registered, mismatches }) => registered && !mismatches.some(isServedElsewhere));
  for (const { cluster, mismatches } of answers.flat()) {
    const obstacle = mismatches.find((each) =>
      isServedElsewhere(each) ? !isServedHere : each.kind === "other name" && isConcerned(cluster),
    );
    if (obstacle) throw refuse(cluster.name, obstacle);
  }
  return records.epoch;
}
