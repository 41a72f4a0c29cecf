import type { Finding, FunctionDefinition } from "../controller/function.ts";
import { type Context, type Reader, type Reason, snapshotOf } from "../controller/index.ts";
import { refKey } from "../controller/message.ts";
import { formatRange, parseRange } from "../ip/index.ts";
import { type Allocation, describeOwner, memberName, type OwnerDocument, type Space } from "../ledger/index.ts";
import { describeContest } from "./contested.ts";
import { type InventoryEntry, inventory, refOfOwner } from "./owners.ts";
import { areCopies, confirmedBy, matches } from "./repair.ts";
import { overlapsAmong } from "./usage.ts";

async function readBothSides(
  definition: FunctionDefinition,
  context: Context,
  read: Reader,
): Promise<{ entries: InventoryEntry[]; owners: OwnerDocument[]; findings: Finding[] }> {
  if (definition.holds === "nothing") return { entries: [], owners: [], findings: [] };
  const listed = await inventory(definition, context, read);
  const owners = await context.ledger.ownersOf(memberName(context.cluster.name, definition.name));
  const held = new Map(owners.map(({ key, holdings }) => [refKey(refOfOwner(key)), holdings]));
  const entries = listed.map((entry) => confirmedBy(held.get(refKey(entry.ref)) ?? [], entry));
  return {
    entries,
    owners,
    findings: entries.flatMap((entry) => checkEntry(entry, held.get(refKey(entry.ref)) ?? [])),
  };
}

export async function findUnrecorded(definition: FunctionDefinition, context: Context): Promise<Finding[]> {
  const { findings } = await readBothSides(definition, context, snapshotOf(context.kube));
  return findings.filter(({ reason }) => reason === "Unrecorded");
}

/** The cluster and the ledger are not read at the same moment, so a finding may be no more than a write under way. */
export async function compareWithLedger(
  definition: FunctionDefinition,
  context: Context,
  read: Reader,
): Promise<Finding[]> {
  const { entries, owners, findings } = await readBothSides(definition, context, read);
  const observed = new Set(entries.map(({ ref, range }) => `${refKey(ref)} ${formatRange(range)}`));
  const spaces = new Map<string, Space>();
  for (const { key, holdings: allocations, alarms } of owners) {
    const ref = refOfOwner(key);
    for (const allocation of allocations) {
      const { space, range, state, note, nests } = allocation;
      const found = (reason: Reason, message: string): number =>
        findings.push({ severity: "problem", reason, message, ref, space, address: range });
      // An address with an alarm is not leaked: the alarm says why its owner does not show it yet.
      if (state === "quarantined") found("Quarantined", `${range} is quarantined: ${note}`);
      else if (!observed.has(`${refKey(ref)} ${range}`) && !alarms.some(({ address }) => address === range))
        found("Leaked", `the ledger has ${range} for ${describeOwner(key)}, which does not show it`);
      else if (allocations.some((other) => areCopies(allocation, other)))
        found("Incomplete", `${range} is in space ${space} and in another: its move has not ended`);
      const stored = spaces.get(space) ?? (await context.ledger.space(space));
      spaces.set(space, stored);
      if (nests) continue;
      if (!stored.taken.covers(parseRange(range)))
        found("Unprotected", `${range} is held, but space ${space} counts it as free`);
      if (stored.isContested(parseRange(range))) found("Contested", await describeContest(context, space, range));
    }
    for (const { address, reason, message } of alarms) {
      findings.push({ severity: "problem", reason: "Alarm", message: `${reason}: ${message}`, ref, address });
    }
  }
  return findings;
}

function checkEntry(entry: InventoryEntry, allocations: readonly Allocation[]): Finding[] {
  const allocation = allocations.find((each) => matches(each, entry));
  const state = entry.uid === undefined ? "quarantined" : "held";
  const address = formatRange(entry.range);
  const about = { severity: "problem", ref: entry.ref, space: entry.space, address } as const;
  if (allocation?.state === state && (entry.uid === undefined || allocation.uid === entry.uid)) {
    return entry.problem ? [{ ...about, reason: "Incomplete", message: entry.problem }] : [];
  }
  const message = allocation
    ? `the ledger's record of ${address} is out of date`
    : `${address} is in use, but not in the ledger`;
  return [{ ...about, reason: "Unrecorded", message }];
}

/** Returns every finding for one cluster and function. It writes nothing. */
export async function fullAudit(definition: FunctionDefinition, context: Context): Promise<Finding[]> {
  const read = snapshotOf(context.kube);
  return [
    ...(await compareWithLedger(definition, context, read)),
    ...overlapsAmong((await definition.pools?.(context, read)) ?? []),
    ...((await definition.audit?.(context, read)) ?? []),
  ];
}
