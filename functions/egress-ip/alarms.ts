import { type Raised, setAlarms } from "../../shared/allocation/index.ts";
import { CloudError } from "../../shared/base/errors.ts";
import type { Reconcile } from "./state.ts";

/** Only a missing permission raises an alarm, because it needs a person. Throttling and outages end by themselves. */
export async function alarmIfDenied<T>(
  { context, owner, namespace }: Pick<Reconcile, "context" | "owner" | "namespace">,
  work: () => Promise<T>,
): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (
      error instanceof CloudError &&
      error.kind === "denied" &&
      !owner.alarms.some(({ reason }) => reason === error.reason)
    ) {
      const message = `namespace ${namespace.metadata.name}: ${error.message}`;
      await setAlarms(context, owner, namespace, [
        ...(owner.alarms as readonly Raised[]),
        { address: "", reason: error.reason, message },
      ]);
    }
    throw error;
  }
}
