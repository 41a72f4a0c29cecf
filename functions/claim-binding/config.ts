import * as z from "zod";
import { typedObject } from "../../shared/base/schema.ts";
import { type Context, ignored } from "../../shared/controller/index.ts";
import type { KubeObject } from "../../shared/kube/index.ts";
import { type PoolRef, WATCH_FILTER_LABEL } from "./objects.ts";
import { POOL_KINDS, type PoolKind } from "./pool-kinds.ts";
import { REASON } from "./reasons.ts";

const kindNames = POOL_KINDS.map(({ resource }) => resource.kind);

export const claimConfig = typedObject({
  poolKinds: z.array(z.enum(kindNames)).min(1).default(kindNames),
  independentPools: z.boolean().default(false),
  watchFilter: z.string().min(1).optional(),
});
export type ClaimConfig = z.infer<typeof claimConfig>;
export type ClaimContext = Context<ClaimConfig>;

export function servedKinds({ poolKinds }: ClaimConfig): PoolKind[] {
  return POOL_KINDS.filter(({ resource }) => poolKinds.includes(resource.kind));
}

/** By group and kind together: the OpenShift installer and Metal3 each have an `IPPool` of their own. */
export function kindOf({ poolKinds }: ClaimConfig, { apiGroup, kind }: PoolRef): PoolKind | undefined {
  return poolKinds.includes(kind)
    ? POOL_KINDS.find(({ resource }) => resource.group === apiGroup && resource.kind === kind)
    : undefined;
}

export function passesFilter({ watchFilter }: ClaimConfig, { metadata }: KubeObject): boolean {
  return watchFilter === undefined || metadata.labels[WATCH_FILTER_LABEL] === watchFilter;
}

export const FILTERED = ignored(REASON.Filtered, "it lacks the configured watch-filter label");

export function finalizersOf(config: ClaimConfig, role: keyof PoolKind["finalizers"]): string[] {
  return [...new Set(servedKinds(config).map((kind) => kind.finalizers[role]))];
}
