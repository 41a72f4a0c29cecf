/**
 * Moves, renames and retires clusters. Each needs only the ledger, and may be interrupted, repeated, or run while the
 * functions run:
 *
 * 1. The cluster's record notes the change. From then on no function accepts the cluster at its next check.
 * 2. Its members get a new epoch in their spaces. From then on no commit of its functions lands, however stale they are.
 * 3. Its owners are changed, a batch at a time. Other clusters go on issuing addresses.
 * 4. Its old members are marked as having left, and the record gets its new shape.
 */
import { InputError } from "../base/errors.ts";
import { suggestion } from "../base/schema.ts";
import { listSome, quote } from "../base/text.ts";
import {
  type Change,
  type ClusterRecord,
  type ClusterRecords,
  clusterOf,
  type Ledger,
  type Member,
  type Membership,
  memberName,
  membershipsOf,
  type Owner,
  type OwnerDocument,
  presentMembers,
  recordNamed,
  type Space,
  withMemberAt,
  withRecord,
} from "../ledger/index.ts";
import { copyHoldings, copyWithheld, movedTo, OWNERS_AT_ONCE } from "./carry.ts";
import { describeMismatch, unfinishedChange } from "./mismatch.ts";
import { forEachInParallel, withRestarts } from "./restart.ts";

/** The epochs of a change's steps, counted from its first. */
const STEP = { stop: 0, arrive: 1, leave: 2, done: 3 };

type Changing = ClusterRecord & { change: Change };
type Intent = { command: "move" | "rename"; to: string } | { command: "retire"; reason: string };

export function requireRecord(records: ClusterRecords, name: string): ClusterRecord {
  const record = recordNamed(records, name);
  if (record) return record;
  const known = records.clusters.map((each) => each.name);
  throw new InputError(`the ledger has no cluster ${quote(name)}${suggestion(name, known)}`);
}

/** Notes a change on the records that `choose` picks, and returns those on which it now stands. */
async function begin(
  ledger: Ledger,
  intent: Intent,
  choose: (records: ClusterRecords) => ClusterRecord[],
): Promise<Changing[]> {
  let chosen: Changing[] = [];
  await ledger.editClusters((records) => {
    const epoch = records.epoch + 1;
    chosen = choose(records).map((record) => ({ ...record, change: record.change ?? { ...intent, epoch } }));
    const highest = Math.max(records.epoch, ...chosen.map(({ change }) => change.epoch + STEP.done));
    return chosen.reduce((all, record) => withRecord(all, record), { ...records, epoch: highest });
  });
  for (const record of chosen) {
    // A function that has no entry yet gets one too, or a stalled process could still add it.
    for (const membership of membershipsOf(record))
      await step(ledger, record, membership, "stop", (before) => before ?? { imported: false, left: true });
  }
  return chosen;
}

function step(
  ledger: Ledger,
  { change }: Changing,
  { gate, member }: Membership,
  name: keyof typeof STEP,
  next: (before?: Member) => Member,
): Promise<void> {
  return ledger.editSpace(gate, (space) => withMemberAt(space, member, change.epoch + STEP[name], next));
}

function leave(ledger: Ledger, record: Changing, membership: Membership): Promise<void> {
  return step(ledger, record, membership, "leave", (before) => ({ imported: false, ...before, left: true }));
}

async function memberAt(ledger: Ledger, { gate, member }: Membership): Promise<Member | undefined> {
  return (await ledger.space(gate)).members[member];
}

/** In one commit, so that clusters which move together are never in different spaces. */
async function end(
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
  return (await Promise.all(Object.keys(scopes).map((each) => ledger.ownersOf(memberName(name, each))))).flat();
}

/** The standing keeps a command that stalled from acting after a later change. */
async function forEachOwner(
  ledger: Ledger,
  record: Changing,
  work: (owner: Owner, functionName: string) => Promise<unknown>,
): Promise<void> {
  await forEachInParallel(await ownersOfCluster(ledger, record), OWNERS_AT_ONCE, (document) =>
    withRestarts(ledger.clock, async () => {
      const standing = { epoch: record.change.epoch + STEP.leave, member: memberName(record.name, document.function) };
      await work(await ledger.owner(document.key, document.function, standing), document.function);
    }),
  );
}

/** An owner with only alarms is changed in its cluster's space. */
function spacesOf({ holdings }: Owner, record: ClusterRecord): string[] {
  return holdings.length > 0 ? [...new Set(holdings.map(({ space }) => space))] : [record.space];
}

/** Throws if the cluster is in the middle of another change. */
function requireFree(record: ClusterRecord, intent: Intent): ClusterRecord {
  const { change, retired, name } = record;
  const isSame =
    change?.command === intent.command && (!("to" in change) || ("to" in intent && change.to === intent.to));
  const obstacle = isSame ? undefined : unfinishedChange(record);
  if (obstacle) throw new Error(describeMismatch(obstacle));
  if (retired) throw new Error(`cluster ${name} was retired on ${retired.since.slice(0, 10)}`);
  return record;
}

/**
 * The clusters that a move takes. Those that share the cluster's space, and that the config puts in the same new one,
 * go with it: apart, each could be given the others' addresses.
 */
export function moversOf(ledger: Ledger, records: ClusterRecords, name: string, to: string): ClusterRecord[] {
  const intent = { command: "move", to } as const;
  const record = requireFree(requireRecord(records, name), intent);
  if (record.change) return records.clusters.filter(({ change }) => change?.epoch === record.change?.epoch);
  if (record.space === to || (record.isSpaceGuessed && record.allowedSpaces.includes(to))) return [];
  if (record.isSpaceGuessed)
    throw new Error(
      `the ledger does not know yet which space is ${name}'s own: run "ipledger import" with the old config`,
    );
  const isHeaded = (each: ClusterRecord): boolean =>
    ledger.options.configured.some((cluster) => cluster.name === each.name && cluster.space === to);
  if (!isHeaded(record)) throw new InputError(`give cluster ${name} "space: ${to}" in the config first`);
  return records.clusters
    .filter((each) => each.space === record.space && !each.retired && isHeaded(each))
    .map((each) => requireFree(each, intent));
}

/** A space and those of its functions, such as NetworkInstances', each with the name that it has after a move. */
export async function spacesMoving(ledger: Ledger, from: string, to: string): Promise<[Space, string][]> {
  const spaces = [await ledger.space(from), ...(await ledger.records.spacesUnder(from))];
  return spaces.map((space) => [space, to + space.name.slice(from.length)]);
}

export async function moveCluster(ledger: Ledger, name: string, to: string): Promise<void> {
  const [first, ...companions] = moversOf(ledger, await ledger.clusters(), name, to);
  if (!first) return;
  if (!first.change) await requireSameFreeze(ledger, first.space, to, [first, ...companions]);
  const movers = await begin(ledger, { command: "move", to }, (records) => moversOf(ledger, records, name, to));
  const from = movers[0]?.space;
  if (from === undefined) return;
  const paths = movers.flatMap((record) =>
    membershipsOf({ ...record, allowedSpaces: [] }).map((old) => ({
      record,
      old,
      next: { member: old.member, gate: to + old.gate.slice(from.length) },
    })),
  );
  for (const { record, old, next } of paths) {
    if ((await memberAt(ledger, old))?.left) continue;
    await step(ledger, record, next, "arrive", (before) =>
      before && !before.left ? before : { imported: false, joining: true },
    );
  }

  await carryAddresses(ledger, movers, from, to);

  for (const { record, old, next } of paths) {
    const source = await memberAt(ledger, old);
    if (!source || source.left) continue;
    await step(ledger, record, next, "leave", (target) => arrived(source, target));
    await leave(ledger, record, old);
  }
  await end(ledger, movers, ({ allowedSpaces }) => ({
    space: to,
    allowedSpaces: allowedSpaces.filter((space) => space !== to),
  }));
}

/** A freeze goes along, or the move would lift it. That must not stop clusters which are not moving. */
async function requireSameFreeze(ledger: Ledger, from: string, to: string, movers: ClusterRecord[]): Promise<void> {
  const [source, target] = await Promise.all([ledger.space(from), ledger.space(to)]);
  const residents = presentMembers(target)
    .map(clusterOf)
    .filter((cluster) => !movers.some(({ name }) => name === cluster));
  if (source.frozen && !target.frozen && residents.length > 0) {
    const others = listSome([...new Set(residents)]);
    throw new Error(`space ${from} is frozen, and ${to} serves ${others}: unfreeze ${from} or freeze ${to} first`);
  }
}

async function carryAddresses(ledger: Ledger, movers: Changing[], from: string, to: string): Promise<void> {
  const spaces = await spacesMoving(ledger, from, to);
  // Whoever was the second holder of a contested address is copied second, and so stays the second.
  const seconds = new Set(spaces.flatMap(([{ contested }]) => contested.map(({ tenure }) => tenure)));
  for (const areSeconds of seconds.size > 0 ? [false, true] : [false]) {
    for (const record of movers) {
      await forEachOwner(ledger, record, async (owner) => {
        for (const [source, target] of spaces) {
          const holdings = owner.holdings.filter(
            ({ space, tenure }) => space === source.name && seconds.has(tenure) === areSeconds,
          );
          if (holdings.length > 0) await copyHoldings(owner, holdings, target, source);
        }
      });
    }
  }
  for (const [{ name, frozen }, target] of spaces) {
    await copyWithheld(ledger, name, target);
    if (frozen) await ledger.editSpace(target, (space) => (space.frozen ? space : space.with({ frozen })));
  }
  for (const record of movers) {
    await forEachOwner(ledger, record, async (owner) => {
      for (const [source, target] of spaces) {
        const holdings = owner.holdings.filter(({ space }) => space === source.name);
        if (holdings.length === 0) continue;
        await owner.change(source.name, (draft) => {
          for (const holding of holdings) draft.release(holding, movedTo(target));
        });
      }
    });
  }
}

/** It counts as imported if it did in its old space, unless the new one has asked for an import meanwhile. */
function arrived(source: Member, target: Member = { imported: false }): Member {
  const imported = source.imported && (target.imported || target.joining === true);
  const joining = (!imported && source.joining && target.joining) || undefined;
  return { ...target, imported, joining, completeSince: source.completeSince };
}

/** The record to rename, or undefined if that is done already. */
export function renamedRecord(records: ClusterRecords, from: string, to: string): ClusterRecord | undefined {
  const namesake = recordNamed(records, to);
  if (namesake?.formerNames.at(-1)?.name === from) return undefined;
  const record = requireFree(requireRecord(records, from), { command: "rename", to });
  const isPromised = records.clusters.some(
    ({ name, change }) => name !== from && change?.command === "rename" && change.to === to,
  );
  if (isPromised || (namesake && !namesake.retired))
    throw new Error(`the ledger has a cluster ${to} already: choose another name, or retire that one first`);
  return record;
}

export async function renameCluster(ledger: Ledger, from: string, to: string): Promise<void> {
  const [record] = await begin(ledger, { command: "rename", to }, (records) => {
    const found = renamedRecord(records, from, to);
    return found ? [found] : [];
  });
  if (!record) return;
  for (const old of membershipsOf(record)) {
    const before = await memberAt(ledger, old);
    const next = { gate: old.gate, member: to + old.member.slice(from.length) };
    // From the space as the commit finds it, so that a request for an import that has just come is not lost.
    if (before && !before.left) {
      await ledger.editSpace(old.gate, (space) =>
        withMemberAt(space, next.member, record.change.epoch + STEP.arrive, () => space.members[old.member] ?? before),
      );
    }
  }
  await forEachOwner(ledger, record, async (owner, functionName) => {
    const renamed = await ledger.owner({ ...owner.key, cluster: to }, functionName);
    for (const space of spacesOf(owner, record))
      await owner.changeWith(renamed, space, (mine, theirs) => mine.transferTo(theirs));
  });
  for (const old of membershipsOf(record)) await leave(ledger, record, old);
  const until = new Date(ledger.clock.now()).toISOString();
  await end(ledger, [record], ({ formerNames }) => ({
    name: to,
    formerNames: [...formerNames, { name: from, until }],
  }));
}

/** The record to retire, or undefined if that is done already. */
export function retiringRecord(records: ClusterRecords, name: string): ClusterRecord | undefined {
  const record = requireRecord(records, name);
  return record.retired ? undefined : requireFree(record, { command: "retire", reason: "" });
}

/** Frees all that the cluster holds, quarantines included, on the operator's word. */
export async function retireCluster(ledger: Ledger, name: string, reason: string): Promise<void> {
  const [record] = await begin(ledger, { command: "retire", reason }, (records) => {
    const found = retiringRecord(records, name);
    return found ? [found] : [];
  });
  if (!record) return;
  await forEachOwner(ledger, record, async (owner) => {
    for (const space of spacesOf(owner, record)) {
      await owner.change(space, (draft) => {
        for (const holding of draft.holdings)
          if (holding.space === space) draft.release(holding, `its cluster was retired: ${reason}`);
        draft.setAlarms([]);
      });
    }
  });
  for (const membership of membershipsOf(record)) await leave(ledger, record, membership);
  const since = new Date(ledger.clock.now()).toISOString();
  await end(ledger, [record], () => ({ retired: { since, reason } }));
}
