/** Metal3's IPClaim and IPAddress, read into the shapes of Cluster API's, so that the same steps serve both. */

import * as z from "zod";
import type { Reason, Result } from "../../../shared/controller/index.ts";
import type { Condition, KubeObject, Resource } from "../../../shared/kube/index.ts";
import { METAL3_GROUP, metal3Resource } from "../../../shared/metal3/pool.ts";

export const IP_CLAIM = metal3Resource("IPClaim", "ipclaims");
export const METAL3_ADDRESS: Resource = { ...metal3Resource("IPAddress", "ipaddresses"), alias: "Metal3IPAddress" };
export const METAL3_POOL: Resource = { ...metal3Resource("IPPool", "ippools"), alias: "Metal3IPPool" };

/** On a claim of either kind: the one address that it asks for. */
export const REQUEST_ANNOTATION = "ipAddress";

/** A consumer may treat `errorMessage` as fatal, so a wait that soon ends by itself does not set it. */
const ERRORS: Reason[] = ["PoolExhausted", "QuotaExceeded", "InvalidRequest", "NotOffered", "AddressHeld"];

const reference = z.object({ name: z.string().default("") }).prefault({});
const pool = reference.transform(({ name }) => ({ apiGroup: METAL3_GROUP, kind: METAL3_POOL.kind, name }));

/** Both schemas keep the fields that they read, so that their results can be parsed again. */
export const ipClaimFields = z
  .object({
    spec: z.object({ pool }),
    status: z.object({ address: reference, errorMessage: z.string().optional() }).prefault({}),
  })
  .transform(({ spec, status: { address, errorMessage } }) => ({
    spec: { ...spec, poolRef: spec.pool },
    status: { address, addressRef: address, conditions: [], errorMessage },
  }));

export const metal3AddressFields = z
  .object({ spec: z.object({ address: z.string(), prefix: z.number().default(0), claim: reference, pool }) })
  .transform(({ spec }) => ({ spec: { ...spec, claimRef: spec.claim, poolRef: spec.pool } }));

/** The `errorMessage` of an unbound IPClaim with this result. */
export function errorMessageFor({ reason, message }: Result): string | undefined {
  return ERRORS.includes(reason) ? `${reason}: ${message}` : undefined;
}

/**
 * An IPClaim has no conditions. This is the Ready condition that its status amounts to. With a finalizer and no status
 * it waits for its pool, for a cause that it does not show.
 */
export function readyOfIpClaim(
  { metadata, status }: KubeObject & { status: { addressRef: { name: string }; errorMessage?: string } },
  whenBound: string,
): Condition | undefined {
  if (status.errorMessage !== undefined) {
    const [, reason = "AllocationFailed", message] = /^(?:(\w+): )?(.*)$/s.exec(status.errorMessage) ?? [];
    return { status: "False", reason, message };
  }
  if (status.addressRef.name) return { status: "True", message: whenBound };
  return metadata.finalizers.includes(IP_CLAIM_FINALIZER)
    ? { status: "False", reason: "PoolNotReady", message: "it waits for its pool" }
    : undefined;
}

export const IP_CLAIM_FINALIZER = "ipclaim.ipam.metal3.io";

/** Whether a claim or an IPAddress is of a Metal3 pool. Such an IPAddress is named after its address, not its claim. */
export function isOfMetal3({ spec }: { spec: { poolRef: { apiGroup?: string; kind: string } } }): boolean {
  return spec.poolRef.apiGroup === METAL3_GROUP && spec.poolRef.kind === METAL3_POOL.kind;
}
