/**
 * A folder or a PostgreSQL server can be put back from a copy in its own place, and `run` can then tell that only from a cluster that
 * it reaches. So soon after a shared space has changed, every cluster that issues addresses there gets a newer token.
 */

import { pause } from "../base/clock.ts";
import { type ClusterShape, type Ledger, outerSpaceOf } from "../ledger/index.ts";
import type { Worker } from "./worker.ts";

/** With the writes that follow, this stays within the 5 s that docs/guarantees.md promises. */
const LOOK_EVERY_MS = 2000;

/** Runs until `signal` aborts. */
export async function keepTokensAhead(workers: readonly Worker[], ledger: Ledger, signal?: AbortSignal): Promise<void> {
  const issuers = workers.filter(({ watches }) => watches.some(({ owners }) => owners));
  const witnesses = new Map(issuers.map((worker) => [worker.parts.cluster, worker]));
  const [witnessed, busy] = [new Map<ClusterShape, string>(), new Set<ClusterShape>()];
  while (!signal?.aborted) {
    // A ledger or a cluster that cannot be reached is reported by the functions, and is tried again in the next round.
    const states = await statesOfSharedSpaces([...witnesses.keys()], ledger).catch(
      () => new Map<ClusterShape, string>(),
    );
    for (const [cluster, { preflight }] of witnesses) {
      const state = states.get(cluster);
      if (!state || state === witnessed.get(cluster) || busy.has(cluster)) continue;
      busy.add(cluster);
      void preflight
        .advanceToken()
        .then(
          (isDone) => isDone && witnessed.set(cluster, state),
          () => preflight.expire(),
        )
        .finally(() => busy.delete(cluster));
    }
    await pause(ledger.clock, LOOK_EVERY_MS, signal);
  }
}

/** For each cluster that shares a space: a text that changes whenever that space does, or one under its name. */
async function statesOfSharedSpaces(clusters: ClusterShape[], ledger: Ledger): Promise<Map<ClusterShape, string>> {
  const spacesOf = ({ space, allowedSpaces }: ClusterShape): string[] => [space, ...allowedSpaces];
  const recorded = (await ledger.clusters()).clusters
    .filter(({ retired, discovered }) => !retired && !discovered)
    .flatMap(spacesOf);
  const shared = new Set(recorded.toSorted().filter((space, i, sorted) => space === sorted[i - 1]));
  const stored = shared.size > 0 ? await ledger.records.scan("spaces") : [];
  const stateOf = (cluster: ClusterShape): string => {
    const own = spacesOf(cluster).filter((space) => shared.has(space));
    return stored
      .flatMap(({ id, version }) => (own.includes(outerSpaceOf(decodeURIComponent(id))) ? version : []))
      .join();
  };
  return new Map(clusters.map((cluster) => [cluster, stateOf(cluster)]));
}
