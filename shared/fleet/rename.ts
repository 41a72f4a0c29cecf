/** `ipledger cluster rename`. change.ts describes the steps. */
import { Failure } from "../base/errors.ts";
import type { ClusterRecord, ClusterRecords, Ledger } from "../ledger/index.ts";
import { membershipsOf, recordNamed, withMemberAt } from "../ledger/index.ts";
import { begin, end, forEachOwner, leave, memberAt, requireFree, requireRecord, STEP } from "./change.ts";

/** The record to rename, or undefined if that is done already. */
export function renamedRecord(records: ClusterRecords, from: string, to: string): ClusterRecord | undefined {
  const namesake = recordNamed(records, to);
  if (namesake?.formerNames.at(-1)?.name === from) return undefined;
  const record = requireFree(requireRecord(records, from), { command: "rename", to });
  const isPromised = records.clusters.some(
    ({ name, change }) => name !== from && change?.command === "rename" && change.to === to,
  );
  if (isPromised || (namesake && !namesake.retired))
    throw new Failure(
      "Refused",
      `the ledger has a cluster ${to} already: choose another name, or retire that one first`,
    );
  return record;
}

export async function renameCluster(ledger: Ledger, from: string, to: string, plannedAt: number): Promise<void> {
  const [record] = await begin(ledger, plannedAt, { command: "rename", to }, (all) => [renamedRecord(all, from, to)]);
  if (!record) return;
  for (const old of membershipsOf(record)) {
    const before = await memberAt(ledger, old);
    const next = { gate: old.gate, member: to + old.member.slice(from.length) };
    // The member is copied from the space as the commit finds it, and not from our earlier read. A request for an
    // import may have arrived in between, and must not be lost.
    if (before && !before.left) {
      await ledger.editSpace(old.gate, (space) =>
        withMemberAt(space, next.member, record.change.epoch + STEP.arrive, () => space.members[old.member] ?? before),
      );
    }
  }
  await forEachOwner(ledger, record, async (owner, functionName) => {
    const renamed = await ledger.owner({ ...owner.key, cluster: to }, functionName);
    // An owner that holds nothing is renamed in its cluster's space.
    const spaces = new Set(owner.allocations.map(({ space }) => space));
    for (const space of spaces.size > 0 ? spaces : [record.space])
      await owner.changeWith(renamed, space, (mine, theirs) => mine.transferTo(theirs));
  });
  for (const old of membershipsOf(record)) await leave(ledger, record, old);
  const until = new Date(ledger.now()).toISOString();
  await end(ledger, [record], ({ formerNames }) => ({
    name: to,
    formerNames: [...formerNames, { name: from, until }],
  }));
}
