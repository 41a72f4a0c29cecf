/** Makes a source of reservations equal to a file, or frees all its rows. */

import { clashesOfRows } from "../../shared/allocation/index.ts";
import { Failure, InputError } from "../../shared/base/errors.ts";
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
import { inSpaces, type ReserveInput, requireInhabited } from "../addresses/reserve.ts";
import type { Fleet } from "../context.ts";
import { knownSpace } from "../input.ts";
import type { Plan } from "../operation.ts";
import { requireOwnLedger } from "../own-ledger.ts";
import { counted } from "../text.ts";
import { withoutRepeats } from "./csv/overlaps.ts";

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

/** Asked before a sync frees so much that its list may have been cut short. If the answer is no, those rows stay. */
export type Agrees = (question: string) => Promise<boolean>;

export async function planSourceSync(
  fleet: Fleet,
  input: ReserveInput & { source: string; agrees: Agrees },
): Promise<Plan<ShownSync[]>> {
  const [{ source, reason }, { ledger }, bySpace] = [input, fleet, await inSpaces(fleet, input)];
  const epoch = await requireOwnLedger(fleet, [...bySpace.keys()]);
  const [result, plans, warnings]: [ShownSync[], SyncPlan[], string[]] = [[], [], []];
  for (const [space, reservations] of bySpace) {
    if (space !== outerSpaceOf(space))
      throw new InputError(`a source cannot be in space ${space}: use ${outerSpaceOf(space)}`);
    await requireInhabited(ledger, space);
    const distinct = withoutRepeats(reservations, (warning) => warnings.push(warning));
    const rows = distinct.map(({ range, note }) => ({ key: formatRange(range), range, note: note || reason }));
    const before = await ledger.space(space);
    const { plan, findings } = await withoutMassRelease(
      await planSync(ledger, before, source, rows),
      input.agrees,
      "add --yes",
    );
    findings.push(
      ...overlapsOf(rows, await ledger.ownAllocationsIn(before)).map(overlapFinding),
      ...clashesOfRows(rows, before),
    );
    const summary = `${plan.rows.length} rows reserved (${describeChanges(plan)})`;
    result.push({ space, source, summary, changes: changesOf(plan), findings });
    plans.push(plan);
  }
  const namesSpaces = input.rows.some(({ space }) => space !== undefined);
  for (const { name, sources } of namesSpaces ? await ledger.spaces() : []) {
    if (!sources.has(source) || bySpace.has(name)) continue;
    warnings.push(
      `the file has no rows for space ${name}, whose own stay. To free them, run "ipledger release --source ${source} --space ${name}"`,
    );
  }
  const apply = async (): Promise<void> => {
    const { ledger: real } = await fleet.forWriting();
    for (const plan of plans) await applySync(real, plan, { epoch });
  };
  return { result, warnings, apply };
}

export async function planSourceRelease(
  fleet: Fleet,
  { source, reason, ...input }: { source: string; reason: string; space?: string },
): Promise<Plan<ShownSync[]>> {
  const [{ ledger, config }, space] = [fleet, await knownSpace(fleet, input.space)];
  const before = await ledger.space(space);
  if (!before.sources.has(source))
    throw new Failure(
      "NotFound",
      `space ${space} has no source ${quote(source)}${suggestion(source, [...before.sources.keys()])}`,
    );
  const epoch = await requireOwnLedger(fleet, [space]);
  const plan = await planSync(ledger, before, source, []);
  // A space that has a NetBox would close without this source, and wait for a first sync.
  const stays = source === NETBOX && config.netbox.some((entry) => entry.space === space);
  const whyDropped = `released by an operator: ${reason}`;
  return {
    result: [{ space, source, summary: describeChanges(plan), changes: changesOf(plan), findings: [] }],
    question: `Release all ${counted(plan.dropped.length, "row")} of source ${source} in space ${space}?`,
    apply: () => applySync(ledger, plan, { epoch, whyDropped, finally: (kept) => (stays ? kept : undefined) }),
  };
}
