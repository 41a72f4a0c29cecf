/** An alarm says that an owner cannot have an address working that it should. It is stored until its cause is gone. */
import type { Context, Reason } from "../controller/index.ts";
import type { KubeObject } from "../kube/index.ts";
import type { Alarm, Owner } from "../ledger/index.ts";

export type Raised = Omit<Alarm, "since"> & { reason: Reason };

const isSame = (a: Raised, b: Alarm): boolean =>
  a.address === b.address && a.reason === b.reason && a.message === b.message;

/** Stores exactly the alarms that stand now, and logs and shows them. One that no longer stands is cleared. */
export async function setAlarms(
  context: Context,
  owner: Owner,
  object: KubeObject | undefined,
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
    if (object) await context.event(object, { type: "Warning", reason, message });
  }
  for (const { message } of cleared) {
    context.log.write("info", `cleared: ${message}`, { reason: "AlarmCleared" });
    if (object) await context.event(object, { type: "Normal", reason: "AlarmCleared", message });
  }
}
