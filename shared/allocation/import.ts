/**
 * An import records the addresses that a cluster already uses. A space issues nothing until all its members are
 * imported.
 */

import { groupBy } from "../base/lists.ts";
import type { FunctionDefinition } from "../controller/function.ts";
import { type Context, type Snapshot, snapshotFor, watchesOf } from "../controller/index.ts";
import { type Ref, refKey } from "../controller/message.ts";
import { forEachInParallel, withRestarts } from "../controller/restart.ts";
import {
  awaiting,
  gatesOf,
  isImportedIn,
  MembershipChanged,
  memberName,
  OWNERS_AT_ONCE,
  Refusal,
  type Space,
} from "../ledger/index.ts";
import { compareWithLedger, findUnrecorded, refsOf } from "./audit.ts";
import { noteOverflows } from "./overflow.ts";
import { repairRef } from "./owners.ts";
import { withholdListed } from "./withheld.ts";

function readGates({ cluster, functionName, ledger }: Context): Promise<Space[]> {
  return Promise.all(gatesOf(cluster, functionName).map((gate) => ledger.space(gate)));
}

function memberOf({ cluster, functionName }: Context): string {
  return memberName(cluster.name, functionName);
}

export async function isImported(context: Context): Promise<boolean> {
  if (context.cluster.discoveredEpoch !== undefined) return true;
  return (await readGates(context)).every((gate) => isImportedIn(gate, memberOf(context)));
}

/** Makes the spaces wait for a new import of this member. That stops every process, whatever its config says. */
export async function requestImport(context: Context): Promise<void> {
  const { cluster, functionName, ledger, clock } = context;
  const member = memberOf(context);
  for (const gate of gatesOf(cluster, functionName))
    await ledger.editSpace(gate, (space) =>
      isImportedIn(space, member) ? awaiting(space, [member], clock.uniqueId()) : space,
    );
}

/** Records the addresses that the ledger lacks, and counts their owners. If time runs out, the next call goes on. */
export async function recordMissing(
  definition: FunctionDefinition,
  context: Context,
  read?: Snapshot,
): Promise<number> {
  const findings = await withholdListed(definition, context, await findUnrecorded(definition, context, read));
  const byOwner = groupBy(findings, ({ ref }) => ref && refKey(ref));
  const overflowed = new Set<string>();
  await forEachRef(context, refsOf(findings), async (ref, each) => {
    const spaces = byOwner.get(refKey(ref))?.flatMap(({ space }) => space ?? []) ?? [];
    if (spaces.every((space) => overflowed.has(space))) return;
    await repairRef(definition, ref, each).catch((error: unknown) => {
      if (!(error instanceof Refusal && error.reason === "SpaceFull")) throw error;
      for (const space of spaces) overflowed.add(space);
    });
  });
  if (overflowed.size > 0) await noteOverflows(context, overflowed, () => true);
  return refsOf(findings.filter(({ reason }) => reason === "Unrecorded")).length;
}

/**
 * Throws MembershipChanged if another import was asked for meanwhile: this one listed the cluster too early for that.
 */
export async function importAddresses(definition: FunctionDefinition, context: Context): Promise<void> {
  const { ledger, log } = context;
  const member = memberOf(context);
  const gates = await readGates(context);
  if (gates.some(({ members }) => members[member]?.wasDetached)) {
    const findings = await compareWithLedger(definition, context, snapshotFor(definition, context));
    const refs = refsOf(findings.filter(({ reason }) => reason === "Leaked"));
    await forEachRef(context, refs, (ref, each) => repairRef(definition, ref, each, "was detached"));
  }
  const read = snapshotFor(definition, context);
  const found = await recordMissing(definition, context, read);
  requireAllRead(definition, context, read);
  for (const { name, members } of gates) {
    await ledger.editSpace(name, (space) => {
      if (isImportedIn(space, member)) return space;
      const [asked, now] = [members[member], space.members[member]];
      if (!now || now.left || now.importRequest !== asked?.importRequest || now.epoch !== asked?.epoch)
        throw new MembershipChanged(`${member} changed in space ${name} while it was being imported`);
      const completeSince = (found === 0 && now.completeSince) || new Date(ledger.now()).toISOString();
      return space.withMember(member, {
        ...now,
        imported: true,
        joining: undefined,
        wasDetached: undefined,
        completeSince,
      });
    });
  }
  log.write("info", `took over ${found} existing holders`, {
    outcome: "imported",
    reason: "Imported",
    object: undefined,
  });
}

/**
 * A kind that is read only for its addresses must not count as empty, or the space would open and issue them. A kind
 * of pool may: the addresses that it has given out are imported from their owners.
 */
export function requireAllRead(definition: FunctionDefinition, { config }: Context, { unreadable }: Snapshot): void {
  for (const { resource, inUse, reconcile } of watchesOf(definition, config)) {
    const error = unreadable.get(resource);
    if (error && inUse && !reconcile) throw error;
  }
}

/** Does a part of an import for each owner, with restarts. Throws a Refusal if time runs out. */
export function forEachRef<C extends Context>(
  context: C,
  refs: readonly Ref[],
  work: (ref: Ref, context: C) => Promise<unknown>,
): Promise<void> {
  let begun = 0;
  return forEachInParallel(refs, OWNERS_AT_ONCE, async (ref) => {
    // The first batch goes ahead however long the lists took, so that every try makes progress.
    if (++begun > OWNERS_AT_ONCE && context.clock.monotonic() > context.deadline)
      throw new Refusal("ImportPending", "existing addresses are still being imported");
    const log = context.log.with({ object: refKey(ref) });
    await withRestarts(context.clock, () => work(ref, { ...context, log }));
  });
}
