/**
 * Registers a cluster with a ledger: first its record, then its members, and last the cluster's own ConfigMap. Each
 * step may be repeated, so the next contact finishes a registration that was cut short.
 */

import { isDeepStrictEqual } from "node:util";
import { NAMESPACE } from "../kube/index.ts";
import {
  awaiting,
  type ClusterRecord,
  type ClusterRecords,
  type ClusterShape,
  gateOf,
  gatesOf,
  LEDGER_ID,
  type Member,
  membershipsOf,
  recordNamed,
  type Space,
  withRecord,
} from "../ledger/index.ts";
import { type Comparisons, closeSpaces, comparisonsOf, editComparisons, type Parties } from "./behind.ts";
import {
  isCopy,
  isCuredByRebind,
  isServedElsewhere,
  LedgerMismatch,
  type Mismatch,
  mismatchesOf,
  type Sides,
  standingIn,
  tokenIn,
} from "./mismatch.ts";
import { type Registration, readRegistration, USUAL_PLACE, writeRegistration } from "./registration.ts";
import { switchOff } from "./switch-off.ts";
import type { Token } from "./token.ts";

export interface Inspection extends Sides {
  registration: Registration;
  comparisons: Comparisons;
  mismatches: Mismatch[];
}

/** Reads both sides, and writes nothing. */
export async function inspect({ cluster, kube, ledger }: Omit<Parties, "clock" | "log">): Promise<Inspection> {
  const [system, registration] = await Promise.all([
    kube.get(NAMESPACE, { name: USUAL_PLACE.namespace }),
    readRegistration(kube),
  ]);
  if (!system) throw new Error("the cluster has no kube-system namespace yet");
  // A registration writes the ledger first and the ConfigMap last. We read them in the opposite order, so that a
  // registration under way cannot look like a mismatch.
  const { uid } = system.metadata;
  const [ledgerId, records, comparisons] = await Promise.all([
    ledger.meta(LEDGER_ID),
    ledger.clusters(),
    comparisonsOf({ ledger }, uid),
  ]);
  const { location } = ledger.store;
  const sides = { uid, registered: registration.data, ledgerId, records, counter: comparisons.mark, location };
  return { ...sides, registration, comparisons, mismatches: mismatchesOf(cluster, sides) };
}

/**
 * The ledger knows this very cluster, but its registration is gone: `ipledger detach` or an etcd restore removed it.
 */
export function wasDetached({ name }: ClusterShape, { registered, records, uid }: Sides): boolean {
  return !registered && recordNamed(records, name)?.uid === uid;
}

export interface Registered extends Pick<Inspection, "uid" | "comparisons"> {
  token: Token;
  epoch: number;
  /** Until this handover has been waited for, another ledger may still write to the cluster, and an import could miss that. */
  handover: string | undefined;
}

/** Throws LedgerMismatch. With `rebind`, it also takes a cluster that belongs elsewhere. It ends the handover `waitedFor`. */
export async function register(parties: Parties, { rebind = false, waitedFor = "" } = {}): Promise<Registered> {
  const { cluster, ledger, clock } = parties;
  const gates = await Promise.all(gatesOf(cluster).map((gate) => ledger.space(gate)));
  const found = await inspect(parties);
  const requireAgreement = (mismatches: Mismatch[]): void => {
    const obstacle = mismatches.find((each) => !rebind || !isCuredByRebind(each));
    if (obstacle) throw new LedgerMismatch(cluster.name, obstacle);
  };
  if (!rebind && found.mismatches.some(isServedElsewhere)) await awaitItsReturn(parties, found, gates);
  requireAgreement(found.mismatches);

  await ledger.upgrade();
  const ledgerId = found.ledgerId ?? (await ledger.editMeta(LEDGER_ID, (id) => id ?? clock.uniqueId()));
  if (isCopy(found)) {
    const everyGate = (await ledger.spaces()).flatMap(({ name }) => (gateOf(name) === name ? [name] : []));
    await closeSpaces(parties, everyGate, `it was last used at ${found.records.location}`);
  }
  const admit = (records: ClusterRecords): ClusterRecords => {
    requireAgreement(mismatchesOf(cluster, { ...found, records }));
    return withCluster(located({ ...found, records }, clock.random()), cluster, found.uid);
  };
  const records = isDeepStrictEqual(admit(found.records), found.records)
    ? found.records
    : await ledger.editClusters(admit);
  const record = recordNamed(records, cluster.name) as ClusterRecord;

  await enterMembers(parties, gates, record.epoch, found);
  for (const name of cluster.switchedOff ?? []) if (name in record.scopes) await switchOff(ledger, record, name);
  const sides = { ...found, ledgerId, records };
  const handover = await leaveToken(parties, sides, waitedFor);
  return { uid: found.uid, comparisons: found.comparisons, token: tokenIn(sides), epoch: record.epoch, handover };
}

/** Another ledger now gives this cluster its addresses, so this one no longer knows which are free in its spaces. */
async function awaitItsReturn({ cluster, ledger, clock }: Parties, found: Sides, gates: Space[]): Promise<void> {
  if (recordNamed(found.records, cluster.name)?.uid !== found.uid) return;
  for (const { name, members } of gates) {
    const isUnawaited = (member: string): boolean => Boolean(members[member]?.imported || members[member]?.joining);
    const own = membershipsOf(cluster).flatMap(({ member }) => (isUnawaited(member) ? [member] : []));
    if (own.length > 0) await ledger.editSpace(name, (space) => awaiting(space, own, clock.uniqueId()));
  }
}

/** The incarnation rises by a random step, so that two copies which know nothing of each other do not take the same one. */
function located({ records, location, registered, ledgerId }: Sides, random: number): ClusterRecords {
  const followed = (registered?.ledger === ledgerId && registered?.incarnation) || 0;
  const { generation = 0 } = records;
  if (records.location === location && followed <= generation) return records;
  return { ...records, location, generation: Math.max(generation, followed) + 1 + Math.floor(random * 2 ** 32) };
}

/**
 * A config may add functions and allowed spaces to a record. It takes none away by leaving them out, because another
 * config may still have them.
 */
function withCluster(records: ClusterRecords, cluster: ClusterShape, uid: string): ClusterRecords {
  const named = recordNamed(records, cluster.name);
  const {
    isSpaceGuessed: _,
    discovered: __,
    ...before
  } = named && !named.retired ? named : ({} as Partial<ClusterRecord>);
  const spaces = new Set([before.space ?? [], before.allowedSpaces ?? [], cluster.allowedSpaces].flat());
  spaces.delete(cluster.space);
  return withRecord(records, {
    formerNames: [],
    ...before,
    name: cluster.name,
    uid,
    space: cluster.space,
    allowedSpaces: [...spaces],
    scopes: { ...before.scopes, ...cluster.scopes },
    epoch: before.uid === uid ? (before.epoch ?? 0) : records.epoch + 1,
  });
}

/**
 * `gates` were read before the ConfigMap. A cluster that `returns` from a detach, a restore or another ledger may have
 * addresses that this ledger never saw, so it is imported again, unless another process has asked for that meanwhile.
 */
async function enterMembers(parties: Parties, gates: Space[], epoch: number, found: Inspection): Promise<void> {
  const { cluster, ledger, clock } = parties;
  const returns = !found.registered || found.mismatches.length > 0;
  for (const seen of gates) {
    const isDue = (name: string, member: Member | undefined): boolean => {
      if (!member) return true;
      if ((member.epoch ?? 0) > epoch) return false;
      const before = seen.members[name];
      return member.left ?? (returns && before?.imported === true && before.importRequest === member.importRequest);
    };
    const enter = (gate: Space): Space =>
      membershipsOf(cluster)
        .filter(({ gate: name, member }) => name === gate.name && isDue(member, gate.members[member]))
        .reduce((space, { member }) => {
          const { left, completeSince, imported, independentPools } = space.members[member] ?? {};
          return space.withMember(member, {
            imported: false,
            completeSince: left ? undefined : completeSince,
            wasDetached: (wasDetached(cluster, found) && imported && !left) || undefined,
            importRequest: clock.uniqueId(),
            independentPools: left ? undefined : independentPools,
            joining: cluster.joining || undefined,
            epoch,
          });
        }, gate);
    if (enter(seen) !== seen) await ledger.editSpace(seen.name, enter);
  }
}

/** Makes the ledger current for the cluster, and returns the handover that is still to be waited for, if any. */
async function leaveToken(
  parties: Parties,
  sides: Inspection & { ledgerId: string },
  waitedFor: string,
): Promise<string | undefined> {
  const [{ cluster, kube, clock }, { registration, registered, ledgerId, uid }] = [parties, sides];
  const [standing, { incarnation }] = [standingIn(sides), tokenIn(sides)];
  // A crash can come between the counter's rise in the ledger and in the cluster. Nothing may be issued until it has risen in both.
  const counter = standing === "foreign" || !registered ? 0 : Math.max(registered.counter, sides.counter);
  if (standing === "behind") {
    await closeSpaces(parties, gatesOf(cluster), `a later state or another copy has served cluster ${cluster.name}`);
    await editComparisons(parties, uid, (before) => ({ ...before, mark: Math.max(before.mark, counter) }));
  }
  // A release of format 1 leaves no incarnation, and never looks for a handover. On this ledger the format stops it.
  const isTaken =
    registered?.incarnation !== undefined && (standing === "foreign" || registered.incarnation !== incarnation);
  const handover = isTaken ? clock.uniqueId() : registered?.handover === waitedFor ? undefined : registered?.handover;
  const wanted = { ledger: ledgerId, cluster: cluster.name, incarnation, counter, handover };
  if (!isDeepStrictEqual({ handover: undefined, ...registered }, { ...registered, ...wanted }))
    await writeRegistration(kube, registration, wanted);
  return handover;
}
