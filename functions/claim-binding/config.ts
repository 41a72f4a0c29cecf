import * as z from "zod";
import { memoized } from "../../shared/base/memoized.ts";
import { typedObject } from "../../shared/base/schema.ts";
import { type Context, ignored } from "../../shared/controller/index.ts";
import type { KubeObject, Resource } from "../../shared/kube/index.ts";
import { CLUSTER_API, type ClaimApi, METAL3_API, type PoolRef, WATCH_FILTER_LABEL } from "./objects.ts";
import { DEFAULT_KINDS, finalizerOf, METAL3_KIND, type PoolKind } from "./pool-kinds.ts";
import { REASON } from "./reasons.ts";

const kindNames = DEFAULT_KINDS.map(({ resource }) => resource.kind);

export const claimConfig = typedObject({
  poolKinds: z.array(z.enum(kindNames)).min(1).default(kindNames),
  independentPools: z.boolean().default(false),
  metal3: z.boolean().default(false),
  watchFilter: z.string().min(1).optional(),
});
export type ClaimConfig = z.infer<typeof claimConfig>;
export type ClaimContext = Context<ClaimConfig>;

export const servedKinds = memoized(({ poolKinds, metal3 }: ClaimConfig): readonly PoolKind[] => [
  ...DEFAULT_KINDS.filter(({ resource }) => poolKinds.includes(resource.kind)),
  ...(metal3 ? [METAL3_KIND] : []),
]);

export function servedApis({ metal3 }: ClaimConfig): ClaimApi[] {
  return metal3 ? [CLUSTER_API, METAL3_API] : [CLUSTER_API];
}

/** By group and kind together: the OpenShift installer and Metal3 each have an `IPPool` of their own. */
export function kindOf(config: ClaimConfig, { apiGroup, kind }: PoolRef): PoolKind | undefined {
  return servedKinds(config).find(({ resource }) => resource.group === apiGroup && resource.kind === kind);
}

export function passesFilter({ watchFilter }: ClaimConfig, { metadata }: KubeObject): boolean {
  return watchFilter === undefined || metadata.labels[WATCH_FILTER_LABEL] === watchFilter;
}

export const FILTERED = ignored(REASON.Filtered, "it lacks the configured watch-filter label");

/** All that a kind of claim or of IPAddress may get. */
export function finalizersOf(config: ClaimConfig, resource: Resource): string[] {
  return [...new Set(servedKinds(config).map((kind) => finalizerOf(kind, resource)))];
}
