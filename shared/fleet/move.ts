/** `ipledger cluster move`. change.ts describes the steps. */

import { Failure, InputError } from "../base/errors.ts";
import { listSome } from "../base/text.ts";
import type { Allocation, ClusterRecord, ClusterRecords, Draft, Ledger, Member, Space } from "../ledger/index.ts";
import { clusterOf, isOutdated, managementOf, membershipsOf, presentMembers } from "../ledger/index.ts";
import type { Changing } from "./change.ts";
import { begin, end, forEachOwner, leave, memberAt, requireFree, requireRecord, STEP, step } from "./change.ts";
import { copyAllocations, copyReservationsAndCoolDowns, movedTo } from "./copy.ts";

/**
 * The clusters that a move takes. Those that share the cluster's space, and that the config puts in the same new one,
 * go with it: apart, each could be given the others' addresses. A discovered cluster goes with its management cluster.
 */
export function moversOf(ledger: Ledger, records: ClusterRecords, name: string, to: string): ClusterRecord[] {
  const intent = { command: "move", to } as const;
  const record = requireFree(requireRecord(records, name), intent);
  if (record.change) return records.clusters.filter(({ change }) => change?.epoch === record.change?.epoch);
  if (record.space === to || (record.isSpaceGuessed && record.allowedSpaces.includes(to))) return [];
  if (record.isSpaceGuessed)
    throw new Failure(
      "Refused",
      `the ledger does not know yet which space is ${name}'s own: run "ipledger import" with the old config`,
    );
  const isHeaded = (each: ClusterRecord): boolean =>
    ledger.options.configured.some(
      ({ name, space }) => name === (managementOf(records, each) ?? each).name && space === to,
    );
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

export async function moveCluster(ledger: Ledger, name: string, to: string, plannedAt: number): Promise<void> {
  const [first, ...companions] = moversOf(ledger, await ledger.clusters(), name, to);
  if (!first) return;
  if (!first.change) await requireSameFreeze(ledger, first.space, to, [first, ...companions]);
  const movers = await begin(ledger, plannedAt, { command: "move", to }, (all) => moversOf(ledger, all, name, to));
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

  await moveAddresses(ledger, movers, from, to);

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

/**
 * A move copies a freeze, which it would otherwise lift. It is refused if that would stop clusters that are not moving.
 */
async function requireSameFreeze(ledger: Ledger, from: string, to: string, movers: ClusterRecord[]): Promise<void> {
  const [source, target] = await Promise.all([ledger.space(from), ledger.space(to)]);
  const residents = presentMembers(target)
    .map(clusterOf)
    .filter((cluster) => !movers.some(({ name }) => name === cluster));
  if (source.frozen && !target.frozen && residents.length > 0) {
    const others = listSome([...new Set(residents)]);
    throw new Failure(
      "Refused",
      `space ${from} is frozen, and ${to} serves ${others}: unfreeze ${from} or freeze ${to} first`,
    );
  }
}

async function moveAddresses(ledger: Ledger, movers: Changing[], from: string, to: string): Promise<void> {
  const spaces = await spacesMoving(ledger, from, to);
  // Whoever was the second owner of a contested address is copied second, and so stays the second.
  const seconds = new Set(spaces.flatMap(([{ contested }]) => contested.map(({ tenure }) => tenure)));
  for (const areSeconds of seconds.size > 0 ? [false, true] : [false]) {
    for (const record of movers) {
      await forEachOwner(ledger, record, async (owner) => {
        for (const [source, target] of spaces) {
          const allocations = owner.allocations.filter(
            ({ space, tenure }) => space === source.name && seconds.has(tenure) === areSeconds,
          );
          if (allocations.length > 0) await copyAllocations(owner, allocations, target, source);
        }
      });
    }
  }
  // If this command stalled while another run of it ended the move, an operator may have lifted the freeze since.
  const hasEnded = (space: Space): boolean =>
    movers.some((record) =>
      membershipsOf(record).some(({ member }) =>
        isOutdated(space, { epoch: record.change.epoch + STEP.arrive, member }),
      ),
    );
  for (const [{ name, frozen }, target] of spaces) {
    await copyReservationsAndCoolDowns(ledger, name, target);
    if (frozen)
      await ledger.editSpace(target, (space) => (space.frozen || hasEnded(space) ? space : space.with({ frozen })));
  }
  const isLeaving = ({ space }: Allocation): boolean => spaces.some(([{ name }]) => name === space);
  const release = (draft: Draft, each: Allocation): void =>
    draft.release(each, movedTo(to + each.space.slice(from.length)));
  for (const record of movers)
    await forEachOwner(ledger, record, (owner) => owner.changeEach(owner.allocations.filter(isLeaving), release));
}

/**
 * A member that was imported in its old space is imported in the new one, unless that has asked for an import
 * meanwhile.
 */
function arrived(source: Member, target: Member = { imported: false }): Member {
  const imported = source.imported && !source.unrecordedIn && (target.imported || target.joining === true);
  const joining = (!imported && source.joining && target.joining) || undefined;
  return { ...target, imported, joining, completeSince: source.completeSince };
}
