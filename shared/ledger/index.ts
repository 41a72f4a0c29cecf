export {
  type Change,
  type ClusterNames,
  type ClusterRecord,
  type ClusterRecords,
  commandFor,
  type Discovered,
  managementOf,
  recordNamed,
  wasNamed,
  withRecord,
} from "./clusters.ts";
export { OWNERS_AT_ONCE } from "./committer.ts";
export {
  type Alarm,
  type Allocation,
  type Block,
  clusterOf,
  describeOwner,
  type HistoryDocument,
  isKept,
  isSameOwner,
  isWithheld,
  LEDGER_ID,
  type Member,
  memberName,
  type OwnerDocument,
  type OwnerKey,
  reservationKey,
  wasIssued,
} from "./documents.ts";
export {
  type AllocationDetails,
  awaitsNetBox,
  type Draft,
  heededBy,
  MOST_SPACE_BYTES,
  NETBOX,
  type Quota,
} from "./draft.ts";
export * from "./errors.ts";
export { addressesOf, type Exclusion, obstaclesTo } from "./exclusions.ts";
export * from "./ledger.ts";
export * from "./members.ts";
export {
  type LeaseReport,
  type ObjectProblem,
  type PoolReport,
  type ProbeReport,
  type Problem,
  problem,
  type Report,
  type SweepReport,
  type SyncReport,
} from "./reports.ts";
export { gateOf, isPoolSpace, outerSpaceOf, poolSpacesOf, type Source, type Space } from "./space.ts";
export type { Store } from "./store.ts";
export { tallyOf, withTally } from "./tallies.ts";
