/** The annotations by which an object shows that the ledger has recorded its addresses. */

import type { KubeObject } from "../kube/index.ts";

/** On an IPAddress: the id of its allocation. */
export const ALLOCATION_ID_ANNOTATION = "ipledger.io/tenure";
/** On a pool: the space in which all of its existing addresses have been recorded. */
export const RECORDED_ANNOTATION = "ipledger.io/recorded-in";

export function isTakenOver({ metadata: { annotations } }: KubeObject): boolean {
  return ALLOCATION_ID_ANNOTATION in annotations || RECORDED_ANNOTATION in annotations;
}
