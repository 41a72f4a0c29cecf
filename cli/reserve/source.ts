import { clashesOfRows } from "../../shared/allocation/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import { suggestion } from "../../shared/base/schema.ts";
import { quote } from "../../shared/base/text.ts";
import type { Finding } from "../../shared/controller/index.ts";
import type { SyncPlan } from "../../shared/fleet/sources.ts";
import {
  applySync,
  describeChanges,
  overlapFinding,
  overlapsOf,
  planSync,
  withoutMassRelease,
} from "../../shared/fleet/sources.ts";
import { formatRange } from "../../shared/ip/index.ts";
import { NETBOX, outerSpaceOf } from "../../shared/ledger/index.ts";
import { knownSpace } from "../arguments.ts";
import type { Consent } from "../consent.ts";
import { agrees, confirm } from "../consent.ts";
import { withoutRepeats } from "../csv/overlaps.ts";
import type { Reservation } from "../csv/reservations.ts";
import type { Fleet } from "../fleet.ts";
import { withRealLedger } from "../fleet.ts";
import type { OutputOptions } from "../output.ts";
import { counted, print, printWarning, table } from "../output.ts";
import { requireOwnLedger } from "../own-ledger.ts";
import type { ReserveOptions } from "./ranges.ts";
import { reasonForFile, requireInhabited } from "./ranges.ts";

/** `reserve --file --source` and `release --source`, and how any source's sync is shown. */

/** A first sync may add thousands. The JSON has them all. */
const MOST_LISTED = 50;

export interface ShownChange {
  change: string;
  range: string;
  reason: string;
}

export function changesOf(plan: SyncPlan): ShownChange[] {
  return (["dropped", "updated", "added"] as const).flatMap((change) =>
    plan[change].map(({ range, note }) => ({ change, range: formatRange(range), reason: note })),
  );
}

export interface ShownSync {
  space: string;
  source: string;
  summary: string;
  changes: ShownChange[];
  findings: Finding[];
}

/** A dry run lists every change, since it is run to see them. Findings fail the command. */
export function printSyncs(syncs: ShownSync[], options: OutputOptions & Consent): void {
  for (const { reason, message } of syncs.flatMap(({ findings }) => findings)) {
    printWarning(`${reason}: ${message}`);
    process.exitCode = 1;
  }
  const all = syncs.flatMap(({ space, changes }) =>
    changes.map((each) => [space, each.change, each.range, each.reason]),
  );
  const listed = options.dryRun ? all : all.slice(0, MOST_LISTED);
  const lines = [
    listed.length > 0 && `${table(["SPACE", "CHANGE", "RANGE", "REASON"], listed)}\n`,
    listed.length < all.length && `${all.length - listed.length} more are not listed.`,
    ...syncs.map(({ space, source, summary }) => `Source ${source} in space ${space}: ${summary}.`),
    options.dryRun && "This was a dry run, which changed nothing.",
  ];
  print(options, syncs, () => lines.filter(Boolean).join("\n"));
}

export async function syncFile(
  name: string,
  bySpace: Map<string, Reservation[]>,
  preview: Fleet,
  options: ReserveOptions & OutputOptions,
): Promise<void> {
  const epoch = await requireOwnLedger(preview, [...bySpace.keys()]);
  for (const space of bySpace.keys()) {
    if (space !== outerSpaceOf(space))
      throw new InputError(`a source cannot be in space ${space}: use ${outerSpaceOf(space)}`);
    await requireInhabited(preview.ledger, space);
  }
  const { ledger } = options.dryRun ? preview : await withRealLedger(preview, options);
  const syncs: ShownSync[] = [];
  for (const [space, reservations] of bySpace) {
    const rows = withoutRepeats(reservations, printWarning).map(({ range, note }) => ({
      key: formatRange(range),
      range,
      note: note || reasonForFile(options),
    }));
    const whole = await planSync(ledger, await ledger.space(space), name, rows);
    const { plan, findings } = await withoutMassRelease(whole, (question) => agrees(question, options), "add --yes");
    if (!options.dryRun) await applySync(ledger, plan, { epoch });
    const held = overlapsOf(rows, await ledger.ownAllocationsIn(await ledger.space(space))).map(overlapFinding);
    const summary = `${plan.rows.length} rows reserved (${describeChanges(plan)})`;
    syncs.push({
      space,
      source: name,
      summary,
      changes: changesOf(plan),
      findings: [...findings, ...held, ...clashesOfRows(rows, await ledger.space(space))],
    });
  }
  const namesSpaces = [...bySpace.values()].flat().some(({ space }) => space !== undefined);
  for (const { name: space, sources } of namesSpaces ? await ledger.spaces() : []) {
    if (!sources.has(name) || bySpace.has(space)) continue;
    printWarning(
      `the file has no rows for space ${space}, whose own stay. To free them, run "ipledger release --source ${name} --space ${space}"`,
    );
  }
  printSyncs(syncs, options);
}

export async function releaseSource(
  name: string,
  reason: string,
  fleet: Fleet,
  options: ReserveOptions & OutputOptions,
): Promise<void> {
  const { ledger, config } = fleet;
  const space = await knownSpace(fleet, options.space);
  const before = await ledger.space(space);
  if (!before.sources.has(name))
    throw new Error(`space ${space} has no source ${quote(name)}${suggestion(name, [...before.sources.keys()])}`);
  const epoch = await requireOwnLedger(fleet, [space]);
  const plan = await planSync(ledger, before, name, []);
  await confirm(`Release all ${counted(plan.dropped.length, "row")} of source ${name} in space ${space}?`, options);
  // A space that has a NetBox would close without this source, and wait for a first sync.
  const stays = name === NETBOX && config.netbox.some((entry) => entry.space === space);
  const whyDropped = `released by an operator: ${reason}`;
  if (!options.dryRun)
    await applySync(ledger, plan, { epoch, whyDropped, finally: (source) => (stays ? source : undefined) });
  printSyncs(
    [{ space, source: name, summary: describeChanges(plan), changes: changesOf(plan), findings: [] }],
    options,
  );
}
