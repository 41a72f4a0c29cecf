import type { Context } from "../controller/context.ts";
import { type Finding, refKey } from "../controller/index.ts";
import { gateOf, gatesOf, memberName, type Space } from "../ledger/index.ts";

/**
 * A space that cannot record all that a cluster uses must issue nothing. It is closed by name in the member's entry, so
 * that the import can end, and the cluster's other spaces can open.
 */

/** Closes the spaces that have `overflowed`, and opens those closed ones that `isUnrecorded` no longer names. */
export async function noteOverflows(
  { cluster, functionName, ledger }: Context,
  overflowed: ReadonlySet<string>,
  isUnrecorded: (space: string) => boolean,
): Promise<void> {
  const name = memberName(cluster.name, functionName);
  for (const gate of gatesOf(cluster, functionName)) {
    const edit = (space: Space): Space => {
      const member = space.members[name];
      const before = member?.unrecordedIn ?? [];
      const after = new Set([
        ...before.filter(isUnrecorded),
        ...[...overflowed].filter((each) => gateOf(each) === gate),
      ]);
      if (!member || (after.size === before.length && before.every((each) => after.has(each)))) return space;
      return space.withMember(name, { ...member, unrecordedIn: after.size > 0 ? [...after] : undefined });
    };
    const stored = await ledger.space(gate);
    if (edit(stored) !== stored) await ledger.editSpace(gate, edit);
  }
}

/** After a sweep, with what its last comparison found. */
export function reviewOverflows(context: Context, findings: readonly Finding[]): Promise<void> {
  const missing = findings.filter(({ reason }) => reason === "Unrecorded" || reason === "NotWithheld");
  const refused = missing.filter(({ ref }) => ref && context.sweep?.results.get(refKey(ref))?.reason === "SpaceFull");
  return noteOverflows(context, new Set(refused.flatMap(({ space }) => space ?? [])), (space) =>
    missing.some((each) => each.space === space),
  );
}
