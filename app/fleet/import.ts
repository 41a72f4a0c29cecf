/** Registers the clusters, and records the addresses that they already use. */

import { findUnrecorded } from "../../shared/allocation/audit.ts";
import { isImported, requestImport, requireAllRead } from "../../shared/allocation/import.ts";
import { overlapsAmong } from "../../shared/allocation/usage.ts";
import { listSome } from "../../shared/base/text.ts";
import { type Finding, snapshotFor } from "../../shared/controller/index.ts";
import { refKey } from "../../shared/controller/message.ts";
import { withRestarts } from "../../shared/controller/restart.ts";
import { isCuredByRebind, LedgerMismatch } from "../../shared/fleet/mismatch.ts";
import { inspect, register, wasDetached } from "../../shared/fleet/register.ts";
import { MembershipChanged } from "../../shared/ledger/index.ts";
import type { Worker } from "../../shared/worker/worker.ts";
import { poolsOf } from "../addresses/pool-listing.ts";
import { type Fleet, forEachCluster, patientContext, type ServedCluster } from "../context.ts";
import { unconfigured } from "../diagnose/fleet-checks.ts";
import { type Notes, noNotes, type Outcome, type Plan } from "../operation.ts";

export interface Imported {
  rows: Record<"cluster" | "object" | "space" | "address", string>[];
  /** The clusters that did not fail. */
  clusters: ServedCluster[];
}

/** With `rebind`, it also takes the clusters that are registered with another ledger. */
export async function planImport(fleet: Fleet, { rebind = false }: { rebind?: boolean }): Promise<Plan<Imported>> {
  const [notes, causes]: [Notes, string[]] = [noNotes(), []];
  const examine = async (served: ServedCluster): Promise<Imported> => {
    const [{ name }, found] = [served.cluster, await inspect({ ...served, ledger: fleet.ledger })];
    if (wasDetached(served.cluster, found))
      notes.warnings.push(`cluster ${name} was detached from this ledger. What has changed since is compared now`);
    const obstacle = found.mismatches.find((each) => !rebind || !isCuredByRebind(each));
    if (obstacle) throw new LedgerMismatch(name, obstacle);
    if (found.mismatches[0]) causes.push(`Cluster ${name}: ${found.mismatches[0].cause}.`);
    return importedBy(served, (await Promise.all(allocatingWorkers(served).map(unrecordedOf))).flat());
  };
  const toImport = fleet.served.filter((served) => allocatingWorkers(served).length > 0);
  const result = together(await forEachCluster(fleet, notes, examine, toImport));
  await warnOfDuplicates(result, notes);
  const isWhole = fleet.clusters.length === fleet.config.clusters.length;
  for (const { message } of isWhole ? await unconfigured(fleet) : []) notes.warnings.push(message);
  const names = result.clusters.map(({ cluster }) => cluster.name);
  return {
    ...{ result, ...notes },
    question: causes[0] && `${causes.join(" ")} Whatever serves it from another ledger will stop. Rebind it?`,
    apply: async () => importClusters(await fleet.forWriting(), names, rebind),
  };
}

/** Every cluster is registered before any is imported, since a later one may show that the ledger is behind. */
async function importClusters(fleet: Fleet, names: string[], rebind: boolean): Promise<Outcome<Imported>> {
  const notes = noNotes();
  const inTurn = (some: ServedCluster[], step: (workers: Worker[]) => Promise<unknown>): Promise<ServedCluster[]> =>
    forEachCluster(fleet, notes, (served) => step(allocatingWorkers(served)).then(() => served), some);
  const registered = await inTurn(
    fleet.served.filter(({ cluster }) => names.includes(cluster.name)),
    async ([worker]) => worker && withRestarts(fleet.ledger.clock, () => register(worker.parts, { rebind })),
  );
  // The handovers are waited for side by side. A cluster that fails here fails again below, where that is reported.
  await Promise.allSettled(registered.map((served) => allocatingWorkers(served)[0]?.preflight.register()));
  const ready = await inTurn(registered, async (workers) => {
    for (const { preflight } of workers) await preflight.register();
  });
  return { result: together(await forEachCluster(fleet, notes, importCluster, ready)), ...notes };
}

async function importCluster(served: ServedCluster): Promise<Imported> {
  const work = [];
  for (const worker of allocatingWorkers(served)) {
    const [context, unrecorded] = [await patientContext(worker), await unrecordedOf(worker)];
    if (unrecorded.length === 0 && (await isImported(context))) continue;
    await requestImport(context);
    work.push({ worker, unrecorded });
  }
  // The imports begin only once all have been requested, because one function's addresses may lie in another's pool.
  for (const { worker } of work) {
    const importOnce = async (): Promise<void> => {
      await worker.preflight.register();
      const context = await patientContext(worker);
      await worker.preflight.import(() => context);
    };
    await withRestarts(worker.parts.clock, importOnce, [MembershipChanged]);
  }
  const recorded: Finding[] = [];
  for (const { worker, unrecorded } of work) {
    // An IPAddress whose allocation has ended is unrecorded too, but is deleted by the next sweep and never recorded.
    const stillLacking = new Set((await unrecordedOf(worker)).map((finding) => JSON.stringify(finding)));
    recorded.push(...unrecorded.filter((finding) => !stillLacking.has(JSON.stringify(finding))));
  }
  return importedBy(served, recorded);
}

export function allocatingWorkers({ workers }: ServedCluster): Worker[] {
  return workers.filter(({ parts }) => parts.definition.holds !== "nothing");
}

async function unrecordedOf(worker: Worker): Promise<Finding[]> {
  const [{ definition }, context] = [worker.parts, await patientContext(worker)];
  const read = snapshotFor(definition, context);
  const unrecorded = await findUnrecorded(definition, context, read);
  requireAllRead(definition, context, read);
  return unrecorded;
}

function importedBy(served: ServedCluster, findings: readonly Finding[]): Imported {
  const rows = findings.flatMap(({ reason, ref, space = "", address = "" }) =>
    reason === "Unrecorded" ? [{ cluster: served.cluster.name, object: ref ? refKey(ref) : "", space, address }] : [],
  );
  return { rows, clusters: [served] };
}

function together(parts: readonly Imported[]): Imported {
  return { rows: parts.flatMap(({ rows }) => rows), clusters: parts.flatMap(({ clusters }) => clusters) };
}

async function warnOfDuplicates({ rows, clusters }: Imported, notes: Notes): Promise<void> {
  const addresses = rows.map(({ space, address }) => `${address} in ${space}`);
  const twice = new Set(addresses.toSorted().filter((each, i, sorted) => each === sorted[i - 1]));
  if (twice.size === 0) return;
  notes.warnings.push(`more than one object has ${listSome([...twice])}: each keeps it until you delete one`);
  for (const served of clusters)
    notes.warnings.push(...overlapsAmong(await poolsOf(served, notes)).map(({ message }) => message));
}
