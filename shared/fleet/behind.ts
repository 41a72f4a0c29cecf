/**
 * A ledger that was put back from a copy lacks the newest addresses, and would issue them again. A cluster's token gives
 * it away, and so does an object that names an allocation which the ledger has never seen. Either closes the spaces
 * concerned until all their members have been imported again.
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
import { standingOf, type Token } from "./token.ts";

export type Parties = Pick<Context, "cluster" | "kube" | "ledger" | "clock" | "log">;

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

/** The counter of a cluster's token, and the time at which each function last compared the cluster with the ledger. */
const comparisons = z.object({ mark: z.number().default(0), byFunction: z.record(z.string(), z.number()).default({}) });
export type Comparisons = z.infer<typeof comparisons>;

/** Comparisons are stored under the cluster's UID, so that they outlast a rename. */
export async function comparisonsOf({ ledger }: Pick<Parties, "ledger">, uid: string): Promise<Comparisons> {
  return parseJson(comparisons, (await ledger.meta(`compared/${uid}`)) ?? "{}");
}

export async function editComparisons(
  { ledger }: Parties,
  uid: string,
  edit: (before: Comparisons) => Comparisons,
): Promise<Comparisons> {
  const stored = await ledger.editMeta(`compared/${uid}`, (text = "{}") =>
    JSON.stringify(edit(parseJson(comparisons, text))),
  );
  return parseJson(comparisons, stored);
}

/**
 * Raises the counter in the ledger and then in the cluster, so that any earlier copy of the ledger is behind from now on.
 * With `byFunction`, it also notes a comparison.
 */
export function advanceToken(context: Context, uid: string, token: Token, byFunction = {}): Promise<void> {
  return withRestarts(context.clock, async () => {
    const registration = await readRegistration(context.kube);
    const { data } = registration;
    const { mark: counter } = await editComparisons(context, uid, (before) => {
      // To count on from a token that is ahead would hide that it is.
      if (!data || standingOf({ ...token, counter: before.mark }, data) !== "current")
        throw new MembershipChanged("the cluster's registration has changed");
      return { mark: before.mark + 1, byFunction: { ...before.byFunction, ...byFunction } };
    });
    if (data) await writeRegistration(context.kube, registration, { ...data, counter });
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
