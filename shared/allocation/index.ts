export * from "./alarms.ts";
export * from "./clashes.ts";
export * from "./contested.ts";
export { assignOrInherit, isNamesake } from "./handover.ts";
export { forEachRef } from "./import.ts";
export type { Issuer } from "./issuer.ts";
export * from "./lifecycle.ts";
export * from "./marks.ts";
export * from "./owners.ts";
export { heldByNamespace } from "./quota.ts";
export * from "./release.ts";
export {
  countIn,
  excludedFrom,
  knownPools,
  overlappingGroups,
  subnetOf,
  type Usage,
  unpackedPool,
  usageIn,
  usageOf,
  withUsage,
} from "./usage.ts";
export * from "./waiters.ts";
export { inEverySpace, withholdFrom } from "./withheld.ts";
