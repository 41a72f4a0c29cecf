/** Typos that would otherwise pass for another provider's pool, or for somebody else's annotation. */

import { distance } from "fastest-levenshtein";
import { InputError } from "../../shared/base/errors.ts";
import { isTypoOf } from "../../shared/base/schema.ts";
import { quote } from "../../shared/base/text.ts";
import { type Ref, refKey } from "../../shared/controller/index.ts";
import type { KubeObject } from "../../shared/kube/index.ts";
import { type Claim, isBound } from "./objects.ts";
import { POOL_KINDS } from "./pool-kinds.ts";

const KNOWN = POOL_KINDS.map(({ resource }) => resource);

/** What an unanswered claim most likely means, if its `poolRef` is nearly one of ours. */
export function typoInPoolRef(claim: Claim): string | undefined {
  const { apiGroup = "", kind } = claim.spec.poolRef;
  if (isBound(claim) || claim.status.conditions.length > 0) return undefined;
  if (KNOWN.some((each) => each.group === apiGroup && each.kind === kind)) return undefined;
  if (!KNOWN.some(({ group }) => isTypoOf(apiGroup, group))) return undefined;
  const meant = KNOWN.find((each) => isTypoOf(kind, each.kind));
  return (
    meant &&
    `spec.poolRef: ${quote(`${kind}.${apiGroup}`)} is not served here; did you mean "${meant.kind}.${meant.group}"?`
  );
}

/** Ignoring a misspelt annotation would hand out an unwanted address, and an address is never changed afterwards. */
export function checkAnnotations({ metadata }: KubeObject, known: readonly string[]): void {
  for (const key of Object.keys(metadata.annotations)) {
    const meant = known.includes(key) ? undefined : known.find((each) => isTypoOf(key, each));
    if (meant) throw new InputError(`unknown annotation ${quote(key)}; did you mean "${meant}"?`);
  }
}

/** For a pool that does not exist: the one whose name is nearest, whatever its kind, as the end of a message. */
export function nearestPool({ name }: Ref, pools: readonly Ref[]): string {
  const [nearest] = pools.toSorted((a, b) => distance(name, a.name) - distance(name, b.name));
  return nearest ? `; the nearest is ${refKey(nearest)}` : "";
}
