/**
 * Takes a function out of a cluster's record once the config sets it to `false`. Otherwise what it withheld would stay
 * withheld for ever, and a space would go on waiting for an import that never comes.
 */

import { forEachInParallel, withRestarts } from "../controller/restart.ts";
import {
  type ClusterRecord,
  gatesOf,
  type Ledger,
  memberName,
  OWNERS_AT_ONCE,
  recordNamed,
  withRecord,
} from "../ledger/index.ts";

/** Frees all that a function withholds for a cluster. */
export async function freeWithheld(
  ledger: Ledger,
  record: ClusterRecord,
  functionName: string,
  reason: string,
): Promise<void> {
  const member = memberName(record.name, functionName);
  await forEachInParallel(await ledger.ownersOf(member), OWNERS_AT_ONCE, ({ key }) =>
    withRestarts(ledger.clock, async () => {
      const owner = await ledger.owner(key, functionName, { epoch: record.epoch, member });
      const withheld = owner.allocations.filter(({ state }) => state === "withheld");
      await owner.changeEach(withheld, (draft, each) => draft.release(each, reason));
    }),
  );
}

/** The record changes last, so the next contact finishes a switch that was cut short. */
export async function switchOff(ledger: Ledger, record: ClusterRecord, functionName: string): Promise<void> {
  const member = memberName(record.name, functionName);
  await freeWithheld(ledger, record, functionName, `${functionName} was switched off`);
  // A process whose config still runs the function then finds itself missing, and imports the cluster again.
  for (const gate of gatesOf(record, functionName))
    await ledger.editSpace(gate, (space) => space.withoutMembers((name) => name === member));
  await ledger.editClusters((records) => {
    const current = recordNamed(records, record.name);
    if (!current || current.change) return records;
    const { [functionName]: _, ...scopes } = current.scopes;
    return withRecord(records, { ...current, scopes });
  });
}
