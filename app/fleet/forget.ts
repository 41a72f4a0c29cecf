import { Failure, InputError } from "../../shared/base/errors.ts";
import { forEachInParallel } from "../../shared/controller/index.ts";
import { clusterOf, presentMembers } from "../../shared/ledger/index.ts";
import type { Fleet } from "../context.ts";
import type { Plan } from "../operation.ts";
import { requireOwnLedger } from "../own-ledger.ts";

/** Stops waiting for the import of a cluster, or of one `CLUSTER/FUNCTION`, that the config no longer has. */
export async function planForget(fleet: Fleet, name: string): Promise<Plan<{ cluster: string; spaces: string[] }>> {
  const { config, ledger } = fleet;
  const isMeant = (member: string): boolean => member === name || clusterOf(member) === name;
  const isExpected = (space: string, member: string): boolean =>
    ledger.expectedMembers(space).some((each) => each.member === member);
  const forgettable = (await ledger.spaces()).flatMap((space) =>
    presentMembers(space).flatMap((member) => (isMeant(member) ? [{ space: space.name, member }] : [])),
  );
  const forgotten = forgettable.filter(({ space, member }) => !isExpected(space, member));
  if (config.clusters.some((cluster) => cluster.name === name) || (forgettable.length > 0 && forgotten.length === 0))
    throw new InputError(`take ${name} out of the config first`);
  const spaces = [...new Set(forgotten.map(({ space }) => space))];
  if (spaces.length === 0) throw new Failure("NotFound", `no space has ${name} as a member`);
  await requireOwnLedger(fleet);
  return {
    result: { cluster: name, spaces },
    question: `${spaces.join(", ")} will issue addresses without knowing all of ${name}'s. Forget it?`,
    apply: () =>
      forEachInParallel(spaces, 1, (each) => ledger.editSpace(each, (space) => space.withoutMembers(isMeant))),
  };
}
