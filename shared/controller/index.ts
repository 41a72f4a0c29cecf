export type * from "./context.ts";
export * from "./function.ts";
export { isObjectName, type Ref, refKey, refTo } from "./message.ts";
export type * from "./owner-kind.ts";
export * from "./reader.ts";
export * from "./reasons.ts";
export { forEachInParallel } from "./restart.ts";
export * from "./results.ts";
