/** `ipledger cluster retire`. change.ts describes the steps. */
import { type ClusterRecord, type ClusterRecords, type Ledger, membershipsOf } from "../ledger/index.ts";
import { begin, end, forEachOwner, leave, requireFree, requireRecord } from "./change.ts";

/** The record to retire, or undefined if that is done already. */
export function retiringRecord(records: ClusterRecords, name: string): ClusterRecord | undefined {
  const record = requireRecord(records, name);
  return record.retired ? undefined : requireFree(record, { command: "retire", reason: "" });
}

/** Frees all that the cluster holds, quarantines included, on the operator's word. */
export async function retireCluster(ledger: Ledger, name: string, reason: string, plannedAt: number): Promise<void> {
  const [record] = await begin(ledger, plannedAt, { command: "retire", reason }, (all) => [retiringRecord(all, name)]);
  if (!record) return;
  await forEachOwner(ledger, record, async (owner) => {
    await owner.changeEach(owner.allocations, (draft, each) =>
      draft.release(each, `its cluster was retired: ${reason}`),
    );
    if (owner.alarms.length > 0) await owner.change(record.space, (draft) => draft.setAlarms([]));
  });
  for (const membership of membershipsOf(record)) await leave(ledger, record, membership);
  const since = new Date(ledger.now()).toISOString();
  await end(ledger, [record], () => ({ retired: { since, reason } }));
}
