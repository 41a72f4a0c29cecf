/** Shows a result in a claim's status. Consumers read the IPAddress as soon as that names it, so this follows the IPAddress. */

import { isAboutPool, type Reason, type Result } from "../../shared/controller/index.ts";
import { withCondition } from "../../shared/kube/index.ts";
import type { ClaimContext } from "./config.ts";
import type { ClaimTarget } from "./load.ts";
import { errorMessageFor } from "./metal3/objects.ts";
import { apiOf, CLUSTER_API, type Claim, isBound } from "./objects.ts";
import { REASON } from "./reasons.ts";

/** Returns whether the result is news. */
export async function report(
  { object: claim, addressName }: ClaimTarget,
  result: Result,
  { kube, clock }: ClaimContext,
): Promise<boolean> {
  // A missing Cluster is treated like a paused one: `clusterctl move` creates it after the claims.
  if (result.reason === REASON.ClusterNotFound) return true;
  const [api, name] = [apiOf(claim), result.outcome === "unchanged" && !isBound(claim) ? addressName : undefined];
  const status =
    api === CLUSTER_API ? withReady(claim, result, name, clock.now()) : withErrorMessage(claim, result, name);
  if (status) await kube.patch(api.claim, claim, { status }, { subresource: "status" });
  // A wait that an IPClaim's status does not show is told by an Event alone.
  return status !== undefined || (api !== CLUSTER_API && result.outcome !== "unchanged" && !errorMessageFor(result));
}

/** Undefined if the status says so already. `name` is that of the IPAddress, if the status has yet to name it. */
function withReady(claim: Claim, result: Result, name: string | undefined, now: number): object | undefined {
  const { outcome, reason, message } = result;
  const isReady = outcome === "unchanged" || (reason === "ReleasePending" && isBound(claim));
  const byVersion = claim.apiVersion.endsWith("/v1beta1")
    ? { severity: isReady ? undefined : "Warning" }
    : { observedGeneration: claim.metadata.generation };
  const ready = { type: "Ready", status: isReady ? "True" : "False", reason: conditionReason(reason), message };
  const conditions = withCondition(claim.status.conditions, "type", { ...ready, ...byVersion }, now);
  return conditions === claim.status.conditions && !name ? undefined : { conditions, addressRef: name && { name } };
}

function withErrorMessage(claim: Claim, result: Result, name: string | undefined): object | undefined {
  const errorMessage = isBound(claim) ? undefined : errorMessageFor(result);
  if (!name && errorMessage === claim.status.errorMessage) return undefined;
  return { errorMessage: errorMessage ?? null, address: name && { name, namespace: claim.metadata.namespace } };
}

/** Cluster API defines three reasons for a claim that has no address. A quota has one of ours. */
function conditionReason(reason: Reason): string {
  if (reason === "UpToDate") return "Bound";
  if (["PoolExhausted", "QuotaExceeded", "ReleasePending"].includes(reason)) return reason;
  return isAboutPool(reason) ? "PoolNotReady" : "AllocationFailed";
}
