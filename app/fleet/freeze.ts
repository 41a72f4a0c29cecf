import { Failure } from "../../shared/base/errors.ts";
import { setFreeze } from "../../shared/fleet/freeze.ts";
import type { Fleet } from "../context.ts";
import { knownSpace } from "../input.ts";
import type { Plan } from "../operation.ts";
import { requireOwnLedger } from "../own-ledger.ts";

export interface FreezeInput {
  space?: string;
  /** Without one, the freeze is lifted. */
  reason?: string;
  /** Also in a ledger that the clusters do not belong to yet. */
  force?: boolean;
}

export async function planFreeze(
  fleet: Fleet,
  { reason, ...input }: FreezeInput,
): Promise<Plan<{ space: string; frozen: boolean }>> {
  const space = await knownSpace(fleet, input.space);
  const frozen = reason === undefined ? undefined : { since: new Date(fleet.ledger.now()).toISOString(), reason };
  if (!input.force) {
    await requireOwnLedger(fleet, [space]).catch((error: unknown) => {
      const canForce = frozen && error instanceof Failure;
      throw canForce
        ? new Failure(error.code, `${error.message}\nto freeze this ledger all the same, add --force`)
        : error;
    });
  }
  const apply = async (): Promise<void> => setFreeze((await fleet.forWriting()).ledger, space, frozen);
  return { result: { space, frozen: frozen !== undefined }, apply };
}
