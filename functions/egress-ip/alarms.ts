import { CloudError } from "../../shared/base/errors.ts";
import type { KubeObject } from "../../shared/kube/index.ts";
import type { Alarm, Owner } from "../../shared/ledger/index.ts";
import type { EgressContext } from "./cloud.ts";
import type { Raised, Reconcile } from "./state.ts";

const isSame = (a: Raised, b: Alarm): boolean =>
  a.address === b.address && a.reason === b.reason && a.message === b.message;

/** Stores exactly the alarms that stand now, and logs and shows them. One that no longer stands is cleared. */
export async function setAlarms(
  context: EgressContext,
  owner: Owner,
  namespace: KubeObject | undefined,
  raised: readonly Raised[],
): Promise<void> {
  const before = owner.alarms;
  const cleared = before.filter((alarm) => !raised.some((each) => isSame(each, alarm)));
  const alarms = raised.map(
    (each) =>
      before.find((alarm) => isSame(each, alarm)) ?? { ...each, since: new Date(context.clock.now()).toISOString() },
  );
  if (cleared.length > 0 || alarms.length !== before.length)
    await owner.change(context.cluster.space, (draft) => draft.setAlarms(alarms));
  for (const { address, reason, message } of raised) {
    context.log.write("error", message, {
      outcome: "alarm",
      reason,
      address: address || undefined,
      space: context.cluster.space,
    });
    if (namespace) await context.event(namespace, { type: "Warning", reason, message });
  }
  for (const { message } of cleared) {
    context.log.write("info", `cleared: ${message}`, { reason: "AlarmCleared" });
    if (namespace) await context.event(namespace, { type: "Normal", reason: "AlarmCleared", message });
  }
}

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
