/** A process that serves only some clusters of a space relies on others to record what the rest have begun to use. */

import type { Trouble } from "../../forwarder/vitals.ts";
import { FUNCTIONS } from "../../functions/registry.ts";
import { isRecent } from "../../shared/base/clock.ts";
import { type ClusterShape, gatesOf, isImportedIn, type Ledger, membershipsOf } from "../../shared/ledger/index.ts";
import { MOST_MISSED_SWEEPS, reportedAt, sweepMsOf } from "../../shared/worker/report.ts";
import { latestTime } from "../diagnose/health.ts";

export interface Unserved extends Trouble {
  /** The config names it, and its space issues addresses all the same. */
  isUnsafe: boolean;
}

export async function unservedNeighbours(ledger: Ledger, served: readonly ClusterShape[]): Promise<Unserved[]> {
  const [gates, { configured }] = [new Set(served.flatMap((each) => gatesOf(each))), ledger.options];
  const recorded = (await ledger.clusters()).clusters.filter(({ retired, discovered }) => !retired && !discovered);
  const others = new Map<string, ClusterShape>([...recorded, ...configured].map((each) => [each.name, each]));
  const unserved: Unserved[] = [];
  for (const other of others.values()) {
    const shared = membershipsOf(other).filter(({ gate }) => gates.has(gate));
    if (!shared[0] || served.some(({ name }) => name === other.name) || (await isSwept(other, ledger))) continue;
    const imports = await Promise.all(
      shared.map(async ({ gate, member }) => isImportedIn(await ledger.space(gate), member)),
    );
    const effect =
      imports.every(Boolean) || other.joining
        ? "addresses that it begins to use can be issued here"
        : "nothing is issued there";
    unserved.push({
      ...{
        cluster: other.name,
        reason: "ClusterUnserved",
        isUnsafe: imports.every(Boolean) && configured.includes(other),
      },
      message: `nobody serves cluster ${other.name}, which is in space ${shared[0].gate} too, so ${effect}. Serve it from here or from another process, or retire it`,
    });
  }
  return unserved;
}

/** A sweep that has failed counts, since whoever serves that cluster reports the failure. */
async function isSwept({ name, scopes }: ClusterShape, ledger: Ledger): Promise<boolean> {
  for (const definition of FUNCTIONS.filter((each) => each.name in scopes)) {
    const report = await ledger.reports.sweep(name, definition.name).read();
    if (report && isRecent(reportedAt(report), latestTime(ledger), MOST_MISSED_SWEEPS * sweepMsOf(definition)))
      return true;
  }
  return false;
}
