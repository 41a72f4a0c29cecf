/**
 * Moves, renames and retires clusters. Each needs only the ledger, and may be interrupted, repeated, or run while the
 * functions run:
 *
 * 1. The cluster's record notes the change. From then on no function accepts the cluster at its next check.
 * 2. Its members get a new epoch in their spaces. From then on no commit of its functions lands, however stale they are.
 * 3. Its owners are changed, a batch at a time. Other clusters go on issuing addresses.
 * 4. Its old members are marked as having left, and the record gets its new shape.
 */

import { Failure, InputError } from "../base/errors.ts";
import { suggestion } from "../base/schema.ts";
import { quote } from "../base/text.ts";
import { forEachInParallel, withRestarts } from "../controller/restart.ts";
import {
  type Change,
  type ClusterRecord,
  type ClusterRecords,
  type Ledger,
  type Member,
  type Membership,
  memberName,
  membershipsOf,
  OWNERS_AT_ONCE,
  type Owner,
  type OwnerDocument,
  recordNamed,
  withMemberAt,
  withRecord,
} from "../ledger/index.ts";
import { describeMismatch, unfinishedChange } from "./mismatch.ts";

/** The epochs of a change's steps, counted from its first. */
export const STEP = { stop: 0, arrive: 1, leave: 2, done: 3 };

export type Changing = ClusterRecord & { change: Change };
type Intent = { command: "move" | "rename"; to: string } | { command: "retire"; reason: string };

export function requireRecord(records: ClusterRecords, name: string): ClusterRecord {
  const record = recordNamed(records, name);
  if (record) return record;
  const known = records.clusters.map((each) => each.name);
  throw new InputError(`the ledger has no cluster ${quote(name)}${suggestion(name, known)}`);
}

/** Steps 1 and 2, for the records that `choose` picks, unless they have changed since the epoch `plannedAt`. */
export async function begin(
  ledger: Ledger,
  plannedAt: number,
  intent: Intent,
  choose: (records: ClusterRecords) => (ClusterRecord | undefined)[],
): Promise<Changing[]> {
  let chosen: Changing[] = [];
  await ledger.editClusters((records) => {
    const epoch = records.epoch + 1;
    chosen = choose(records).flatMap((each) => (each ? { ...each, change: each.change ?? { ...intent, epoch } } : []));
    const changed = chosen.find((each) => each.epoch > plannedAt && each.change.epoch === epoch);
    if (changed) throw new Failure("Refused", `cluster ${changed.name} has changed meanwhile: try again`);
    const highest = Math.max(records.epoch, ...chosen.map(({ change }) => change.epoch + STEP.done));
    return chosen.reduce((all, record) => withRecord(all, record), { ...records, epoch: highest });
  });
  for (const record of chosen) {
    // A function that is not a member of the space yet is recorded as one that has left. Otherwise a stalled process
    // could add it after the cluster was stopped.
    for (const membership of membershipsOf(record))
      await step(ledger, record, membership, "stop", (before) => before ?? { imported: false, left: true });
  }
  return chosen;
}

export function step(
  ledger: Ledger,
  { change }: Changing,
  { gate, member }: Membership,
  name: keyof typeof STEP,
  next: (before?: Member) => Member,
): Promise<void> {
  return ledger.editSpace(gate, (space) => withMemberAt(space, member, change.epoch + STEP[name], next));
}

export function leave(ledger: Ledger, record: Changing, membership: Membership): Promise<void> {
  return step(ledger, record, membership, "leave", (before) => ({ imported: false, ...before, left: true }));
}

export async function memberAt(ledger: Ledger, { gate, member }: Membership): Promise<Member | undefined> {
  return (await ledger.space(gate)).members[member];
}

/** Ends a change in one commit, so that clusters which move together are never in different spaces. */
export async function end(
  ledger: Ledger,
  changing: Changing[],
  reshaped: (record: ClusterRecord) => Partial<ClusterRecord>,
): Promise<void> {
  await ledger.editClusters((records) =>
    changing.reduce((all, { name, change }) => {
      const record = recordNamed(all, name);
      if (record?.change?.epoch !== change.epoch) return all;
      const next = { ...record, ...reshaped(record), change: undefined, epoch: change.epoch + STEP.done };
      return withRecord(all, next, name);
    }, records),
  );
}

export async function ownersOfCluster(ledger: Ledger, { name, scopes }: ClusterRecord): Promise<OwnerDocument[]> {
  const holding = Object.keys(scopes).map((each) => ledger.ownersOf(memberName(name, each)));
  const owners = (await Promise.all([...holding, ledger.coolingOwnersOf(name)])).flat();
  return [...new Map(owners.map((owner) => [JSON.stringify(owner.key), owner])).values()];
}

/**
 * Each owner is read with this change's epoch, so a command that stalls cannot commit once a later change has begun.
 */
export async function forEachOwner(
  ledger: Ledger,
  record: Changing,
  work: (owner: Owner, functionName: string) => Promise<unknown>,
): Promise<void> {
  await forEachInParallel(await ownersOfCluster(ledger, record), OWNERS_AT_ONCE, (document) =>
    withRestarts(ledger.clock, async () => {
      const seen = { epoch: record.change.epoch + STEP.leave, member: memberName(record.name, document.function) };
      await work(await ledger.owner(document.key, document.function, seen), document.function);
    }),
  );
}

/** Throws if the cluster is in the middle of another change. */
export function requireFree(record: ClusterRecord, intent: Intent): ClusterRecord {
  const { change, retired, name } = record;
  const isSame =
    change?.command === intent.command && (!("to" in change) || ("to" in intent && change.to === intent.to));
  const obstacle = isSame ? undefined : unfinishedChange(record);
  if (obstacle) throw new Failure("Refused", describeMismatch(obstacle));
  if (retired) throw new Failure("Refused", `cluster ${name} was retired on ${retired.since.slice(0, 10)}`);
  return record;
}
