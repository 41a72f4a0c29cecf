/** Records the addresses of an EgressIP that somebody else has made. It never writes to that object. */

import { loadAndRepair, releaseTogether, reportContest, setAlarms } from "../../shared/allocation/index.ts";
import { quote } from "../../shared/base/text.ts";
import { GONE, ignored, type Ref, type Result, released, unchanged } from "../../shared/controller/index.ts";
import { parseRange } from "../../shared/ip/index.ts";
import { NAMESPACE } from "../../shared/kube/index.ts";
import type { Allocation } from "../../shared/ledger/index.ts";
import { COOL_DOWN_MS } from "../../shared/openshift/namespace.ts";
import type { OvnContext } from "./config.ts";
import { HAND_MADE_OWNERS } from "./load.ts";
import { EGRESS_IP, namespaceNamedBy } from "./objects.ts";
import { followPlacement } from "./placement.ts";

export async function reconcileHandMade(ref: Ref, context: OvnContext): Promise<Result> {
  const { owner, subject } = await loadAndRepair(HAND_MADE_OWNERS, ref, context);
  const { object, egressIp, inUse, isNamespaces, state } = subject;
  if (state !== "ovn" || !egressIp || isNamespaces) await setAlarms(context, owner, object, []);
  if (state !== "ovn")
    return ignored(
      state === "migrating" ? "NetworkMigrating" : "NotOurs",
      "OVN-Kubernetes is not in charge of egress now",
    );
  // This throws if the CRD is absent, which would otherwise read as the deletion of every EgressIP.
  await context.kube.apiVersion(EGRESS_IP);

  const left = owner.allocations.filter(({ range }) => !inUse.includes(range));
  await releaseTogether(owner, left, egressIp ? "it was taken off its EgressIP" : "its EgressIP was deleted", {
    coolDownMs: () => COOL_DOWN_MS,
  });
  if (isNamespaces) {
    const isNamespacesNow = async ({ range, space }: Allocation): Promise<boolean> =>
      (await context.ledger.allocationsAt(parseRange(range), space)).some(
        (each) => each.owner.kind === NAMESPACE.kind && each.owner.name === namespaceNamedBy(ref.name),
      );
    // The Namespace has named these addresses as its own. They go only once it holds them too, so they are never free.
    for (const each of owner.allocations)
      if (await isNamespacesNow(each)) await releaseTogether(owner, [each], "handed over to its Namespace");
    return ignored("NotOurs", "it is reconciled with its Namespace");
  }
  const address = left.map(({ range }) => range).join(",");
  const done = address ? released(`released ${address}`, { space: context.cluster.space, address }) : undefined;
  if (!egressIp) return done ?? GONE;

  for (const allocation of owner.allocations) await reportContest(context, egressIp.object, owner, allocation);
  const invalid = egressIp.unparsable.slice(0, 1).map((text) => ({
    address: "",
    reason: "InvalidObject" as const,
    message: `EgressIP ${egressIp.name}: spec.egressIPs: ${quote(text)} is no address`,
  }));
  const raised = [...invalid, ...(await followPlacement(context, owner, egressIp))];
  await setAlarms(context, owner, egressIp.object, raised);
  const [alarm] = raised;
  if (alarm) return { outcome: "waiting", reason: alarm.reason, message: alarm.message, since: owner.alarms[0]?.since };
  return done ?? unchanged(`it has ${egressIp.wanted.join(", ")}`);
}
