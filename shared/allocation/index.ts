export * from "./contested.ts";
export { assignOrInherit } from "./handover.ts";
export { forEachRef } from "./import.ts";
export type { Issuer } from "./issuer.ts";
export * from "./lifecycle.ts";
export * from "./owners.ts";
export * from "./release.ts";
export { usageOf } from "./usage.ts";
export * from "./waiters.ts";
