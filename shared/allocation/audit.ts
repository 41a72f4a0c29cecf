import type { Finding, FunctionDefinition } from "../controller/function.ts";
import type { InUse, Ref, Snapshot } from "../controller/index.ts";
import { type Context, type Reader, type Reason, snapshotFor, watchesOf } from "../controller/index.ts";
import { distinctRefs, refKey } from "../controller/message.ts";
import { formatRange, parseRange } from "../ip/index.ts";
import { refKindOf } from "../kube/index.ts";
import { type Allocation, describeOwner, isWithheld, type OwnerDocument } from "../ledger/index.ts";
import { conflictOf, readSpace, type SpaceReading } from "./contested.ts";
import { type InventoryEntry, inventory, ownerKindOf, ownersBeside, refOfOwner } from "./owners.ts";
import { areCopies, confirmedBy, matches, mayInherit } from "./repair.ts";
import { overlapsAmong } from "./usage.ts";
import { allInUse, isUpToDateIn, sourceOf } from "./withheld.ts";

interface Sides {
  entries: InventoryEntry[];
  inUse: (InUse & { ref: Ref })[];
  owners: OwnerDocument[];
  /** What the cluster shows, and the ledger lacks. */
  findings: Finding[];
}

async function readBothSides(definition: FunctionDefinition, context: Context, read: Reader): Promise<Sides> {
  if (definition.holds === "nothing") return { entries: [], inUse: [], owners: [], findings: [] };
  const [listed, inUse] = [await inventory(definition, context, read), await allInUse(definition, context, read)];
  const owners = await ownersBeside(read, context);
  const byRef = new Map(owners.map(({ key, holdings }) => [refKey(refOfOwner(key)), holdings]));
  for (const { ref } of listed.filter(({ ref, isDormant }) => isDormant && !byRef.has(refKey(ref))))
    byRef.set(refKey(ref), [...(await context.owner(ref)).allocations]);
  const allocationsOf = ({ ref }: { ref: Ref }): Allocation[] => byRef.get(refKey(ref)) ?? [];
  const entries = listed.map((entry) => confirmedBy(allocationsOf(entry), entry));
  const findings = entries.flatMap((entry) => checkEntry(entry, allocationsOf(entry)));
  for (const each of inUse.filter((each) => !isUpToDateIn(allocationsOf(each), each))) {
    const [{ ref, space, note }, address] = [each, formatRange(each.range)];
    findings.push({
      severity: "problem",
      reason: "NotWithheld",
      message: `${address} (${note}) is not withheld yet`,
      ref,
      space,
      address,
    });
  }
  return { entries, inUse, owners, findings };
}

export function refsOf(findings: readonly Finding[]): Ref[] {
  return distinctRefs(findings.flatMap(({ ref }) => ref ?? []));
}

/** What an import has to record: addresses of owners, and addresses to withhold. */
export async function findUnrecorded(
  definition: FunctionDefinition,
  context: Context,
  read: Snapshot = snapshotFor(definition, context),
): Promise<Finding[]> {
  const { findings } = await readBothSides(definition, context, read);
  return findings.filter(({ reason }) => reason === "Unrecorded" || reason === "NotWithheld");
}

/** The cluster and the ledger are not read at the same moment, so a finding may be no more than a write under way. */
export async function compareWithLedger(
  definition: FunctionDefinition,
  context: Context,
  read: Snapshot,
): Promise<Finding[]> {
  const { entries, inUse, owners, findings } = await readBothSides(definition, context, read);
  const observed = new Set(entries.map(({ ref, range }) => `${refKey(ref)} ${formatRange(range)}`));
  const used = new Set(inUse.map(({ ref, range, space }) => `${refKey(ref)} ${formatRange(range)} ${space}`));
  const unreadable = [...read.unreadable.keys()].map(refKindOf);
  const spaces = new Map<string, SpaceReading>();
  for (const { key, holdings: allocations, alarms } of owners) {
    const ref = refOfOwner(key);
    for (const allocation of allocations) {
      const { space, range, state, note, nests } = allocation;
      const found = (reason: Reason, message: string): number =>
        findings.push({ severity: "problem", reason, message, ref, space, address: range });
      // An address with an alarm is not leaked: the alarm says why its owner does not show it yet. Nor is one that is
      // withheld for a kind which we cannot or may no longer read.
      const isAccountedFor = isWithheld(allocation)
        ? used.has(`${refKey(ref)} ${range} ${space}`) ||
          unreadable.includes(ref.kind) ||
          !sourceOf(definition, ref, context)
        : observed.has(`${refKey(ref)} ${range}`) || alarms.some(({ address }) => address === range);
      if (state === "quarantined") found("Quarantined", `${range} is quarantined: ${note}`);
      else if (!isAccountedFor && !(await isDormant(definition, ref, context, read)))
        found("Leaked", `the ledger has ${range} for ${describeOwner(key)}, which does not show it`);
      else if (allocations.some((other) => areCopies(allocation, other)))
        found("Incomplete", `${range} is in space ${space} and in another: its move has not ended`);
      if (nests) continue;
      const reading = spaces.get(space) ?? (await readSpace(context, space));
      spaces.set(space, reading);
      if (!reading.stored.taken.covers(parseRange(range)))
        found("Unprotected", `${range} is held, but space ${space} counts it as free`);
      const conflict = await conflictOf(context, key, allocation, reading);
      if (conflict) found(conflict.reason, conflict.message);
    }
    for (const { address, reason, message } of alarms) {
      findings.push({ severity: "problem", reason: "Alarm", message: `${reason}: ${message}`, ref, address });
    }
  }
  return findings;
}

async function isDormant(definition: FunctionDefinition, ref: Ref, context: Context, read: Reader): Promise<boolean> {
  return (await ownerKindOf(definition, context.config, ref.kind)?.load(ref, read, context))?.isDormant ?? false;
}

function checkEntry(entry: InventoryEntry, allocations: readonly Allocation[]): Finding[] {
  const allocation = allocations.find((each) => matches(each, entry));
  const state = entry.uid === undefined ? "quarantined" : "held";
  const address = formatRange(entry.range);
  const about = { severity: "problem", ref: entry.ref, space: entry.space, address } as const;
  const awaitsHandover = (each: Allocation): boolean =>
    entry.uid !== undefined && each.uid !== entry.uid && mayInherit(each, entry, entry.isTerminating);
  if (allocation?.state === state && !awaitsHandover(allocation)) {
    return entry.problem ? [{ ...about, reason: "Incomplete", message: entry.problem }] : [];
  }
  const message = allocation
    ? `the ledger's record of ${address} is out of date`
    : `${address} is in use, but not in the ledger`;
  return [{ ...about, reason: "Unrecorded", message }];
}

/** The findings that no reconcile repairs: kinds that cannot be listed, pools that overlap, and the function's own. */
export async function otherFindings(
  definition: FunctionDefinition,
  context: Context,
  read: Snapshot,
): Promise<Finding[]> {
  for (const { resource, optional } of watchesOf(definition, context.config)) if (optional) await read.list(resource);
  const overlaps = overlapsAmong((await definition.pools?.(context, read)) ?? []);
  const own = (await definition.audit?.(context, read)) ?? [];
  const unreadable = [...read.unreadable].map(
    ([{ plural }, { code, message }]): Finding => ({
      severity: "problem",
      reason: code === 403 ? "Forbidden" : "ApiError",
      message: `${plural} were left out of this check: ${message}`,
    }),
  );
  return [...unreadable, ...overlaps, ...own];
}

/** Returns every finding for one cluster and function. It writes nothing. */
export async function fullAudit(definition: FunctionDefinition, context: Context): Promise<Finding[]> {
  const read = snapshotFor(definition, context);
  return [...(await compareWithLedger(definition, context, read)), ...(await otherFindings(definition, context, read))];
}
