/**
 * Registers a cluster with a ledger: first its record, then its members, and last the cluster's own ConfigMap. Each
 * step may be repeated, so the next contact finishes a registration that was cut short.
 */

import { isDeepStrictEqual } from "node:util";
import type { Context } from "../controller/index.ts";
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
import { closeSpaces } from "./behind.ts";
import { isCuredByRebind, isServedElsewhere, type Mismatch, mismatchesOf, refusalOf, type Sides } from "./mismatch.ts";
import { type Registration, readRegistration, USUAL_PLACE, writeRegistration } from "./registration.ts";
import { switchOff } from "./switch-off.ts";

/** A function writes to a cluster only if it has read there, within this time, that the cluster is its ledger's. */
export const REGISTRATION_TRUSTED_MS = 10_000;
/** A ledger that takes a cluster from another waits for those 10 s, and 20 s more for a write that was already sent. */
export const HANDOVER_MS = 30_000;

export type Parties = Pick<Context, "cluster" | "kube" | "ledger" | "clock" | "log">;

export interface Inspection extends Sides {
  registration: Registration;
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
  const [ledgerId, records] = await Promise.all([ledger.meta(LEDGER_ID), ledger.clusters()]);
  const { location } = ledger.store;
  const sides = { uid: system.metadata.uid, registered: registration.data, ledgerId, records, location };
  return { ...sides, registration, mismatches: mismatchesOf(cluster, sides) };
}

export function isCopy({ records, location }: Pick<Sides, "records" | "location">): boolean {
  return records.location !== undefined && records.location !== location;
}

/**
 * The ledger knows this very cluster, but its registration is gone: `ipledger detach` or an etcd restore removed it.
 */
export function wasDetached({ name }: ClusterShape, { registered, records, uid }: Sides): boolean {
  return !registered && recordNamed(records, name)?.uid === uid;
}

export interface Registered {
  uid: string;
  ledgerId: string;
  generation: number | undefined;
  epoch: number;
  mark: number | undefined;
  /** No later than when the cluster's ConfigMap was read. */
  readAt: number;
  /** Until then another ledger's functions may still write to the cluster, so an import could miss an address. */
  handoverEnds: number;
}

/** Throws LedgerMismatch. With `rebind`, it also takes a cluster that belongs elsewhere. */
export async function register(parties: Parties, rebind = false): Promise<Registered> {
  const { cluster, ledger, clock } = parties;
  const gates = await Promise.all(gatesOf(cluster).map((gate) => ledger.space(gate)));
  const readAt = clock.now();
  const found = await inspect(parties);
  const requireAgreement = (mismatches: Mismatch[]): void => {
    const obstacle = mismatches.find((each) => !rebind || !isCuredByRebind(each));
    if (obstacle) throw refusalOf(cluster.name, obstacle);
  };
  if (!rebind && found.mismatches.some(isServedElsewhere)) await awaitItsReturn(parties, found, gates);
  requireAgreement(found.mismatches);

  const ledgerId = found.ledgerId ?? (await ledger.editMeta(LEDGER_ID, (id) => id ?? clock.uniqueId()));
  if (isCopy(found)) {
    const everyGate = (await ledger.spaces()).flatMap(({ name }) => (gateOf(name) === name ? [name] : []));
    await closeSpaces(parties, everyGate, `it was last used at ${found.records.location}`);
  }
  const admit = (records: ClusterRecords): ClusterRecords => {
    requireAgreement(mismatchesOf(cluster, { ...found, records }));
    return withCluster(located({ ...found, records }, clock.now()), cluster, found.uid);
  };
  const records = isDeepStrictEqual(admit(found.records), found.records)
    ? found.records
    : await ledger.editClusters(admit);
  const record = recordNamed(records, cluster.name) as ClusterRecord;

  await enterMembers(
    parties,
    gates,
    record.epoch,
    !found.registered || found.mismatches.length > 0,
    wasDetached(cluster, found),
  );
  for (const name of cluster.switchedOff ?? []) if (name in record.scopes) await switchOff(ledger, record, name);
  const { handover, mark } = await markCluster(parties, found, ledgerId, records.generation);
  const handoverEnds = handover === undefined ? 0 : await endOfHandover(parties, record, handover);
  return { uid: found.uid, ledgerId, generation: records.generation, epoch: record.epoch, mark, readAt, handoverEnds };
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

/** The generation is the time, so that of two copies that know nothing of each other the later one wins. */
function located({ records, location, registered, ledgerId }: Sides, now: number): ClusterRecords {
  const followed = (registered?.ledger === ledgerId && registered?.generation) || 0;
  const { generation = 0 } = records;
  if (records.location === location && followed <= generation) return records;
  return { ...records, location, generation: Math.max(now, generation + 1, followed + 1) };
}

/**
 * A config may add functions and allowed spaces to a record. It takes none away by leaving them out, because another
 * config may still have them.
 */
function withCluster(records: ClusterRecords, cluster: ClusterShape, uid: string): ClusterRecords {
  const named = recordNamed(records, cluster.name);
  const { isSpaceGuessed: _, ...before } = named && !named.retired ? named : ({} as Partial<ClusterRecord>);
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
async function enterMembers(
  parties: Parties,
  gates: Space[],
  epoch: number,
  returns: boolean,
  isBackFromDetach: boolean,
): Promise<void> {
  const { cluster, ledger, clock } = parties;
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
          const { left, completeSince, imported } = space.members[member] ?? {};
          return space.withMember(member, {
            imported: false,
            completeSince: left ? undefined : completeSince,
            wasDetached: (isBackFromDetach && imported && !left) || undefined,
            importRequest: clock.uniqueId(),
            joining: cluster.joining || undefined,
            epoch,
          });
        }, gate);
    if (enter(seen) !== seen) await ledger.editSpace(seen.name, enter);
  }
}

async function markCluster(
  parties: Parties,
  { registration, registered }: Inspection,
  ledgerId: string,
  generation: number | undefined,
): Promise<Pick<Registered, "mark"> & { handover?: string }> {
  const { cluster, kube, clock } = parties;
  const isOwn = registered?.ledger === ledgerId && registered.generation === generation;
  if (isOwn && registered.cluster === cluster.name) return { handover: registered.handover, mark: registered.mark };
  // A registration without a generation was written by a release of ledger format 1. That release never looks for a
  // handover, so waiting for one would not stop it. On this ledger the newer format stops it.
  const isTaken = !isOwn && registered?.generation !== undefined;
  if (isTaken && registered.ledger === ledgerId)
    await closeSpaces(parties, gatesOf(cluster), `another copy of it has served cluster ${cluster.name}`);
  const { handover, mark } = isOwn ? registered : { handover: isTaken ? clock.uniqueId() : undefined, mark: undefined };
  await writeRegistration(kube, registration, { ledger: ledgerId, cluster: cluster.name, generation, handover, mark });
  return { handover, mark };
}

/** The time is taken only once the ConfigMap is known to have been written, however long that write was under way. */
async function endOfHandover({ ledger, clock }: Parties, record: ClusterRecord, id: string): Promise<number> {
  if (record.handover?.id === id) return Date.parse(record.handover.until);
  const handover = { id, until: new Date(clock.now() + HANDOVER_MS).toISOString() };
  await ledger.editClusters((records) => {
    const current = recordNamed(records, record.name);
    return current && current.handover?.id !== id ? withRecord(records, { ...current, handover }) : records;
  });
  return Date.parse(handover.until);
}
