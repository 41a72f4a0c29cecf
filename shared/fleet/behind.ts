/**
 * A ledger that was put back from a copy lacks the newest addresses, and would issue them again. Three signs give it
 * away, and each closes the spaces concerned until all their members have been imported again:
 *
 * - It is opened at another location than the one that it has recorded (see register.ts).
 * - A cluster's mark, which is the time of its last comparison with the ledger, is newer than the ledger's.
 * - An object names an allocation that the ledger has never seen.
 */
import * as z from "zod";
import { parseJson } from "../base/schema.ts";
import type { Context, ObservedAddress } from "../controller/index.ts";
import { withRestarts } from "../controller/restart.ts";
import { formatRange } from "../ip/index.ts";
import {
  awaiting,
  gateOf,
  gatesOf,
  isImportedIn,
  MembershipChanged,
  memberName,
  type Owner,
  presentMembers,
} from "../ledger/index.ts";
import { readRegistration, writeRegistration } from "./registration.ts";

type Parties = Pick<Context, "cluster" | "ledger" | "clock" | "log">;

/**
 * Makes spaces wait for a new import. A joining cluster is waited for too, since it may have been imported after the
 * copy was taken.
 */
export async function closeSpaces({ ledger, clock, log }: Parties, gates: string[], sign: string): Promise<void> {
  for (const gate of gates) {
    const expected = ledger.expectedMembers(gate).map(({ member }) => member);
    await ledger.editSpace(gate, (space) => awaiting(space, [...presentMembers(space), ...expected], clock.uniqueId()));
  }
  const message = `the ledger is behind its clusters: ${sign}. They are imported again before anything is issued. Reservations and freezes that it lacks must be made again`;
  log.write("warning", message, { outcome: "finding", reason: "LedgerBehind", object: undefined });
}

/** Times in milliseconds: the latest comparison of a cluster with the ledger, and the latest by each function. */
const comparisons = z.object({ mark: z.number().default(0), byFunction: z.record(z.string(), z.number()).default({}) });
export type Comparisons = z.infer<typeof comparisons>;

/** Comparisons are stored under the cluster's UID, so that they outlast a rename. */
function nameFor(uid: string): string {
  return `compared/${uid}`;
}

export async function comparisonsOf({ ledger }: Pick<Parties, "ledger">, uid: string): Promise<Comparisons> {
  return parseJson(comparisons, (await ledger.meta(nameFor(uid))) ?? "{}");
}

function advance({ ledger }: Parties, uid: string, mark: number, byFunction = {}): Promise<string> {
  return ledger.editMeta(nameFor(uid), (stored = "{}") => {
    const before = parseJson(comparisons, stored);
    return JSON.stringify({ mark: Math.max(before.mark, mark), byFunction: { ...before.byFunction, ...byFunction } });
  });
}

/**
 * Read the cluster's `mark` before `stored`. In the other order, a sweep in between would look like a restored ledger.
 */
export async function checkMark(parties: Parties, uid: string, mark: number, stored: Comparisons): Promise<void> {
  if (mark <= stored.mark) return;
  const { cluster } = parties;
  await closeSpaces(parties, gatesOf(cluster), `cluster ${cluster.name} carries a newer mark`);
  await advance(parties, uid, mark);
}

/** Writes the ledger before the cluster, so the cluster's mark is the newer one only if the ledger has lost writes. */
export async function noteComparison(context: Context, uid: string, generation: number | undefined): Promise<void> {
  const { kube, clock, functionName } = context;
  const mark = clock.now();
  await advance(context, uid, mark, { [functionName]: mark });
  await withRestarts(clock, async () => {
    const registration = await readRegistration(kube);
    const { data } = registration;
    if (data && data.generation === generation && (data.mark ?? 0) < mark)
      await writeRegistration(kube, registration, { ...data, mark });
  });
}

/** If an object names an allocation that the ledger has never had, closes the spaces and throws MembershipChanged. */
export async function checkAllocationId(
  context: Context,
  owner: Owner,
  { allocationId, range, space }: ObservedAddress,
): Promise<void> {
  const { ledger, cluster } = context;
  if (!allocationId || owner.allocations.some(({ tenure }) => tenure === allocationId)) return;
  // A cluster that is being imported may well come from another ledger, and then shows that ledger's allocation ids.
  if (!isImportedIn(await ledger.space(gateOf(space)), memberName(cluster.name, context.functionName))) return;
  // Owners are read before history, so that an allocation which ends meanwhile is found in one of the two.
  if ((await ledger.allocationsAt(range)).some(({ allocation }) => allocation.tenure === allocationId)) return;
  if (await ledger.hasEnded(allocationId)) return;
  const sign = `it does not know the allocation of ${formatRange(range)} in cluster ${cluster.name}`;
  await closeSpaces(context, gatesOf(cluster), sign);
  throw new MembershipChanged(`the ledger is behind: ${sign}`);
}
