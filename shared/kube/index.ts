export * from "./access.ts";
export * from "./client.ts";
export * from "./conditions.ts";
export * from "./discovery.ts";
export * from "./errors.ts";
export * from "./events.ts";
export * from "./metadata.ts";
export * from "./objects.ts";
export type * from "./transport.ts";
