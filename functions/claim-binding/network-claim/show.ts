/** The writes that show a NetworkClaim's values: its ConfigMap and its status. */

import { isDeepStrictEqual } from "node:util";
import type { Target } from "../../../shared/allocation/index.ts";
import type { Result } from "../../../shared/controller/index.ts";
import { type KubeObject, metadataPatch, withCondition } from "../../../shared/kube/index.ts";
import type { ClaimContext } from "../config.ts";
import { readyOf } from "../objects.ts";
import { dataOf, type NetworkSubject } from "./load.ts";
import { type Grant, NETWORK_CLAIM, type NetworkClaim, parseNetworkClaim, VALUES, VALUES_LABEL } from "./objects.ts";

/** What the status is to say once the reconcile has its result. */
export interface Standing {
  allocations: Grant[];
  values: Record<string, string>;
  waitingFor: string | undefined;
}

/** `prepare` adds the claim's Cluster, and `apply` what it has shown. */
export type NetworkTarget = Target<NetworkSubject> & {
  object: NetworkClaim;
  cluster?: KubeObject;
  standing?: Standing;
};

/** A restore may have dropped its owner, and an edit its label. */
export function isOurs({ metadata }: KubeObject): boolean {
  return (
    VALUES_LABEL in metadata.labels ||
    metadata.ownerReferences.some(({ kind, name }) => kind === NETWORK_CLAIM.kind && name === metadata.name)
  );
}

/** The merge patch that turns one map into the other. */
function replacing(before: Record<string, string>, after: Record<string, string>): Record<string, string | null> {
  return { ...Object.fromEntries(Object.keys(before).map((key) => [key, null])), ...after };
}

/** Without values there is no ConfigMap, so that a consumer waits, and does not go on with empty variables. */
export async function showInConfigMap(
  { object: claim, configMap }: NetworkTarget,
  data: Record<string, string>,
  { kube }: ClaimContext,
): Promise<void> {
  if (configMap && !isOurs(configMap)) return;
  const [{ apiVersion, kind }, { namespace, name, uid }] = [claim, claim.metadata];
  const [labels, ownerReferences] = [{ [VALUES_LABEL]: "true" }, [{ apiVersion, kind, name, uid, controller: true }]];
  const [isWanted, hasData] = [Object.keys(data).length > 0, isDeepStrictEqual(dataOf(configMap), data)];
  const mustGo = configMap && (!isWanted || (configMap.immutable === true && !hasData));
  if (mustGo) await kube.delete(VALUES, configMap);
  if (!isWanted) return;
  if (!configMap || mustGo)
    return void (await kube.create(VALUES, { metadata: { namespace, name, labels, ownerReferences }, data }));
  const isOwned = configMap.metadata.ownerReferences.some((owner) => owner.uid === uid);
  const metadata = { ...metadataPatch(configMap, { labels }), ...(!isOwned && { ownerReferences }) };
  if (!hasData || Object.keys(metadata).length > 0)
    await kube.patch(VALUES, configMap, { metadata, data: replacing(dataOf(configMap), data) });
}

/** Returns whether it had to write. */
export async function showInStatus(
  target: NetworkTarget,
  { outcome, reason, message }: Result,
  { kube, clock }: ClaimContext,
): Promise<boolean> {
  const { status, metadata } = target.object;
  const { allocations, values, waitingFor } = target.standing ?? { ...status, waitingFor: undefined };
  const isReady = outcome === "unchanged" || (reason === "ReleasePending" && readyOf(target.object)?.status === "True");
  const ready = {
    type: "Ready",
    status: isReady ? "True" : "False",
    reason: reason === "UpToDate" ? "Bound" : reason,
    message,
  };
  const conditions = withCondition(status.conditions, "type", ready, clock.now()).map((each) =>
    each.type === "Ready" ? { ...each, observedGeneration: metadata.generation } : each,
  );
  const plain = (value: unknown): unknown => JSON.parse(JSON.stringify(value));
  if (isDeepStrictEqual(plain({ allocations, values, waitingFor, conditions }), plain(status))) return false;
  const patch = { allocations, values: replacing(status.values, values), waitingFor: waitingFor ?? null, conditions };
  target.object = parseNetworkClaim(
    await kube.patch(NETWORK_CLAIM, target.object, { status: patch }, { subresource: "status" }),
  );
  return true;
}
