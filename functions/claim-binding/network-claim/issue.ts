/** Gets all that a NetworkClaim lacks in one commit, or nothing. */

import { Blocked, type Issuer, namingOwners, type Use, usesIn } from "../../../shared/allocation/index.ts";
import { InputError } from "../../../shared/base/errors.ts";
import { refKey } from "../../../shared/controller/index.ts";
import { contains, formatRange, IpSet, overlaps, parseRange, type Range, sameRange } from "../../../shared/ip/index.ts";
import type { KubeObject } from "../../../shared/kube/index.ts";
import { type Draft, Refusal } from "../../../shared/ledger/index.ts";
import { type ClaimContext, servedKinds } from "../config.ts";
import { clusterNameOf } from "../objects.ts";
import type { PoolKind } from "../pool-kinds.ts";
import { type Pool, requireIssuing } from "../pools.ts";
import { preparePool } from "../prepare-pool.ts";
import { recordOf } from "./load.ts";
import { annotatedOn, GRANTS_ANNOTATION, type NetworkClaim, poolKindOf, poolNamedBy, type Request } from "./objects.ts";
import { choose, describeRequest, exactRangeOf, formatValue, formOf, grantFor, meets, offerFor } from "./requests.ts";

/** The claim must wait because of this request. */
export class Unmet extends Blocked {
  constructor(
    readonly request: string,
    { reason, message }: Pick<Blocked, "reason" | "message">,
  ) {
    super(reason, `request ${request}: ${message}`);
  }
}

interface Need {
  asked: Request;
  pool: Pool;
  /** This range or none. */
  exact: Range | undefined;
}

function about<T>({ name }: Request, work: () => T): T {
  try {
    return work();
  } catch (error) {
    if (error instanceof InputError) throw new Unmet(name, { reason: "InvalidRequest", message: error.message });
    throw error instanceof Blocked || error instanceof Refusal ? new Unmet(name, error) : error;
  }
}

function needFor(
  asked: Request,
  claim: NetworkClaim,
  pools: ReadonlyMap<string, KubeObject>,
  context: ClaimContext,
): Need {
  const [kind, ref] = [poolKindOf(asked.poolRef), poolNamedBy(claim, asked)];
  if (!kind || !servedKinds(context.config).includes(kind))
    throw new InputError(`${asked.poolRef.kind} is not among the kinds of pool that are served`);
  const annotated = annotatedOn(claim);
  // To pass over it would renumber a cluster that was restored or moved.
  if (!annotated)
    throw new InputError(`${GRANTS_ANNOTATION} cannot be read: correct it, or remove it to get new values`);
  const [pool, former] = [
    requireIssuing(kind, ref, pools.get(refKey(ref)), context),
    annotated.find((each) => meets(each, asked)),
  ];
  return { asked, pool, exact: exactRangeOf(asked) ?? (former && parseRange(former.value)) };
}

/** What can go in only one place comes first, and then the blocks, of which the largest are the hardest to fit. */
function hardestFirst(needs: readonly Need[]): Need[] {
  const rankOf = ({ asked, exact, pool }: Need): number =>
    exact ? -1 : formOf(asked) === "block" ? (asked.prefixLength ?? pool.blockLength) : 129;
  return needs.toSorted((a, b) => rankOf(a) - rankOf(b));
}

/** Says so if the pools could not meet the requests even when empty, since no wait would help. */
function requirePossible(needs: readonly Need[]): void {
  const takenIn = new Map<string, IpSet>();
  for (const { asked, pool, exact } of needs) {
    const taken = takenIn.get(pool.space) ?? IpSet.empty;
    const range = about(asked, () => {
      if (exact && !offerFor(formOf(asked), pool).covers(exact))
        throw new InputError(`${pool.name} does not offer ${formatRange(exact)}`);
      if (exact && taken.overlaps(exact))
        throw new InputError(`${formatRange(exact)} overlaps another request of this claim`);
      const chosen = exact ?? choose(asked, pool, taken);
      if (chosen) return chosen;
      const beside = choose(asked, pool, IpSet.empty) ? " beside this claim's other requests" : "";
      throw new InputError(`${pool.name} would have no ${describeRequest(asked, pool)}${beside} even if it were empty`);
    });
    takenIn.set(pool.space, taken.add(range));
  }
}

/**
 * What a running cluster shows of a range that is being brought in: its endpoint, a whole load balancer pool, and the Nodes
 * and Services that have addresses from those. `strangers` are the clusters that are known to be others.
 */
function ownUsesOf(range: Range, draft: Draft, claim: NetworkClaim, strangers: readonly string[]): IpSet {
  const uses = [draft.space, ...(draft.gate.name === draft.space.name ? [] : [draft.gate])].flatMap(usesIn);
  const here = uses.filter((use) => overlaps(use.range, range));
  const isItsEndpoint = ({ role, owner }: Use): boolean =>
    role === "endpoint" &&
    owner.namespace === claim.metadata.namespace &&
    owner.name === (clusterNameOf(claim) ?? owner.name);
  const isItsPool = (use: Use): boolean =>
    use.role === "load-balancer-pool" && contains(range, use.range) && !strangers.includes(use.owner.cluster);
  const isOwn = (use: Use): boolean => isItsEndpoint(use) || isItsPool(use);
  const setOf = (some: Use[]): IpSet => IpSet.of(some.map((use) => use.range));
  return setOf(here.filter(isOwn)).subtract(
    setOf(here.filter((use) => !isOwn(use) && !["node", "machine", "service"].includes(use.role))),
  );
}

async function strangersTo(claim: NetworkClaim, { ledger }: ClaimContext): Promise<string[]> {
  const name = clusterNameOf(claim);
  const { clusters = [] } = name ? await ledger.clusters() : {};
  return clusters.flatMap((each) => (each.discovered && each.discovered.cluster.name !== name ? [each.name] : []));
}

/** Throws Unmet. */
export async function issue(
  missing: readonly Request[],
  claim: NetworkClaim,
  pools: ReadonlyMap<string, KubeObject>,
  issuer: Issuer,
  context: ClaimContext,
): Promise<void> {
  const needs = hardestFirst(missing.map((asked) => about(asked, () => needFor(asked, claim, pools, context))));
  requirePossible(needs);
  for (const { asked, pool } of new Map(needs.map((need) => [need.pool.name, need])).values()) {
    await preparePool(poolKindOf(asked.poolRef) as PoolKind, pool, context);
    await issuer.prepare(pool.space, pool);
  }
  const strangers = needs.some(({ exact }) => exact) ? await strangersTo(claim, context) : [];
  let last: { need: Need; range: Range | undefined } | undefined;

  const take = (draft: Draft, need: Need, named: Range | undefined): void => {
    const { asked, pool } = need;
    last = { need, range: named };
    draft.enter(pool.space).requireOpen();
    const range = named ?? choose(asked, pool, draft.unavailable);
    if (!range) throw new Refusal("PoolExhausted", `${pool.name} has no free ${describeRequest(asked, pool)}`);
    const despite = named && ownUsesOf(named, draft, claim, strangers);
    draft.assign(
      { ...issuer.detailsFor(pool), ...recordOf(grantFor(asked, range, pool)), despite },
      range,
      named ? "assigned" : "allocated",
    );
  };
  const formerRangeOf = (draft: Draft, { asked, pool }: Need): Range | undefined => {
    const [range, form] = [draft.enter(pool.space).returnable(asked.name), formOf(asked)];
    const isOffered =
      range && offerFor(form, pool).covers(range) && sameRange(parseRange(formatValue(range, form)), range);
    return isOffered && meets(grantFor(asked, range, pool), asked) ? range : undefined;
  };
  // In one order, so that the claims of the same pools share a queue and its commits.
  const spaces = [...new Set(needs.map(({ pool }) => pool.space))].sort() as [string, ...string[]];
  try {
    await issuer.change(spaces, (draft) => {
      for (const need of needs) take(draft, need, need.exact ?? formerRangeOf(draft, need));
    });
  } catch (error) {
    if (!(error instanceof Refusal) || !last) throw error;
    const { need, range } = last;
    const message = range ? await namingOwners(context, error, need.pool.space, range) : error.message;
    const isCarried = range && need.exact && need.asked.address === undefined;
    throw new Unmet(need.asked.name, {
      reason: error.reason,
      message: message + (isCarried ? `. ${GRANTS_ANNOTATION} asks for it: remove that to get new values` : ""),
    });
  }
}
