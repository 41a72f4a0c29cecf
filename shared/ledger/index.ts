export {
  type Change,
  type ClusterNames,
  type ClusterRecord,
  type ClusterRecords,
  commandFor,
  recordNamed,
  wasNamed,
  withRecord,
} from "./clusters.ts";
export {
  type Alarm,
  type Allocation,
  type Block,
  clusterOf,
  describeOwner,
  isSameOwner,
  LEDGER_ID,
  type Member,
  memberName,
  type OwnerDocument,
  type OwnerKey,
  reservationKey,
} from "./documents.ts";
export type { AllocationDetails, Draft } from "./draft.ts";
export * from "./errors.ts";
export * from "./ledger.ts";
export * from "./members.ts";
export { type PoolReport, type ProbeReport, type Problem, problem, type SweepReport } from "./reports.ts";
export { gateOf, isPoolSpace, outerSpaceOf, poolSpacesOf, type Space } from "./space.ts";
export type { Store } from "./store.ts";
