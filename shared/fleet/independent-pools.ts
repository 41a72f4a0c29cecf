/**
 * The ledger decides whether a space's pools are independent. They are while every member that has pools asks for it.
 * Otherwise they share the space, in which no address can be issued twice, and what they had in their own merges into it.
 */
import type { Context } from "../controller/index.ts";
import { memberName, poolSpacesOf, type Space } from "../ledger/index.ts";
import { copyReservationsAndCoolDowns } from "./copy.ts";

/** The members whose config sets `independentPools` to this value. */
export function membersAskingFor({ members }: Space, value: boolean): string[] {
  return Object.keys(members).filter((name) => !members[name]?.left && members[name]?.independentPools === value);
}

/** Tells the ledger what this member's config asks for, and returns the space as it then is. */
export async function askForPools(
  { cluster, functionName, ledger }: Context,
  independentPools: boolean,
): Promise<Space> {
  const [name, before] = [memberName(cluster.name, functionName), await ledger.space(cluster.space)];
  // An earlier release did not note that it had given pools spaces of their own.
  const isFirst = before.members[name]?.independentPools === undefined;
  const hadSpaces = isFirst && (await ledger.records.spacesUnder(poolSpacesOf(before.name))).length > 0;
  const edit = (space: Space): Space => {
    const member = space.members[name];
    const asked =
      member && member.independentPools !== independentPools
        ? space.withMember(name, { ...member, independentPools })
        : space;
    const areIndependent = independentPools && membersAskingFor(asked, false).length === 0;
    const pools = areIndependent ? "independent" : space.pools || hadSpaces ? "merging" : undefined;
    return pools === asked.pools ? asked : asked.with({ pools });
  };
  return edit(before) === before ? before : ledger.editSpace(before.name, edit).then(() => ledger.space(before.name));
}

/** Once no cluster has an address left in a pool's own space, commits need no longer read those spaces. */
export async function endMerging({ cluster, ledger }: Context): Promise<void> {
  if ((await ledger.space(cluster.space)).pools !== "merging") return;
  const emptied = await ledger.records.spacesUnder(poolSpacesOf(cluster.space));
  for (const { name } of emptied) if ((await ledger.allocationsIn(name)).some(({ owner }) => owner.cluster)) return;
  for (const { name } of emptied) await copyReservationsAndCoolDowns(ledger, name, cluster.space);
  const isUnchanged = (now: Space): boolean =>
    emptied.some(({ name, version }) => name === now.name && version === now.version);
  await ledger.editSpace(cluster.space, (space, { gate, pools }) =>
    [gate, space].every((each) => each.pools === "merging") && pools.every(isUnchanged)
      ? space.with({ pools: undefined })
      : space,
  );
}
