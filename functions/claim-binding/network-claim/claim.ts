/** What is particular to a NetworkClaim's allocation and release. shared/allocation/lifecycle.ts calls these steps in order. */

import {
  allocating,
  Blocked,
  type Issuer,
  type Progress,
  releasePending,
  requireUsable,
} from "../../../shared/allocation/index.ts";
import { attempt, InputError, ifValid } from "../../../shared/base/errors.ts";
import { listSome } from "../../../shared/base/text.ts";
import {
  type Controller,
  ignored,
  isObjectName,
  type OwnerController,
  type Result,
  refKey,
  refTo,
  released,
  unchanged,
  waiting,
} from "../../../shared/controller/index.ts";
import { distinctRefs } from "../../../shared/controller/message.ts";
import { formatRange, parseRange } from "../../../shared/ip/index.ts";
import type { KubeObject } from "../../../shared/kube/index.ts";
import { type Allocation, orRefusal, Refusal } from "../../../shared/ledger/index.ts";
import { type ClaimConfig, type ClaimContext, FILTERED, passesFilter } from "../config.ts";
import { CLUSTER, clusterNameOf, isPaused, readyOf } from "../objects.ts";
import { coolDownOf } from "../pools.ts";
import { REASON } from "../reasons.ts";
import { issue, Unmet } from "./issue.ts";
import { grantIn, NETWORK_CLAIM_OWNERS, type NetworkSubject } from "./load.ts";
import {
  annotatedOn,
  annotationFor,
  FINALIZER,
  GRANTS_ANNOTATION,
  type Grant,
  NETWORK_CLAIM,
  parseNetworkClaim,
  poolNamedBy,
  queueOf,
  VALUES,
} from "./objects.ts";
import { meets, validate, valuesOf } from "./requests.ts";
import { isOurs, type NetworkTarget, showInConfigMap, showInStatus } from "./show.ts";

interface Got {
  /** For the requests that are met, in their order. */
  current: Grant[];
  /** For requests that were removed. They stay until the Cluster has gone. */
  retained: Grant[];
  leaving: Allocation[];
  /** Why some request is not met. */
  wait?: Blocked;
}

export function networkClaims(config: ClaimConfig): OwnerController<ClaimContext> {
  const controller = allocating<NetworkSubject, Got, ClaimContext>({
    ...NETWORK_CLAIM_OWNERS,
    resource: NETWORK_CLAIM,
    finalizers: [FINALIZER],
    progress: (object) => progressOf(config, object),
    prepare,
    obtain,
    apply,
    replaced: ({ leaving }) => leaving,
    report: showInStatus,
    cleanUp,
    coolDownMs: ({ pools }, { pool }) =>
      ifValid(() => pools.has(pool) && coolDownOf(pools.get(pool) as KubeObject)) || 0,
  });
  return { ...controller, optional: true, validate, detachWarning };
}

/** A change to one of our ConfigMaps wakes its claim, which puts it right. */
export const valuesController: Controller<ClaimContext> = {
  resource: VALUES,
  optional: true,
  verbs: { object: ["create", "patch", "delete"] },
  summarize: (object) => ({
    fields: [object.data, object.metadata.ownerReferences],
    wake: [{ ...refTo(object), kind: NETWORK_CLAIM.kind }],
    state: "compared",
  }),
};

export function progressOf(config: ClaimConfig, object: KubeObject): Progress {
  const claim = parseNetworkClaim(object);
  const [{ metadata, spec, status }, ready] = [claim, readyOf(claim)];
  const isLeftAlone = isPaused(claim) || !passesFilter(config, claim);
  const isCurrent = ready?.observedGeneration === metadata.generation && metadata.finalizers.includes(FINALIZER);
  const isBound =
    isCurrent &&
    ready?.status === "True" &&
    metadata.annotations[GRANTS_ANNOTATION] === annotationFor(status.allocations);
  const isDone = isBound && status.allocations.length === spec.requests.length;
  const isExact = spec.requests.some(({ name, address }) => name === status.waitingFor && address !== undefined);
  return {
    fields: [isLeftAlone, metadata.generation, clusterNameOf(claim), status.allocations, isBound],
    state: isDone ? "done" : isBound || isLeftAlone ? "settled" : "unsettled",
    whileTerminating: isLeftAlone ? "settled" : undefined,
    queue: queueOf(claim),
    waiter:
      isCurrent && !isLeftAlone ? { isExact, wants: JSON.stringify(spec.requests), shown: ready?.message } : undefined,
    // Its pools are counted again, and serve their waiters with what it has given back.
    wakeSoon: distinctRefs(status.allocations.map((each) => poolNamedBy(claim, each))),
  };
}

async function prepare(target: NetworkTarget, { config, kube }: ClaimContext): Promise<Result | undefined> {
  const { object: claim, pools, poolError, whyGone } = target;
  if (!passesFilter(config, claim)) return FILTERED;
  const [name = "", { namespace }] = [clusterNameOf(claim), claim.metadata];
  // A claim usually comes before its Cluster, which is made from its values.
  target.cluster = isObjectName(name) ? await kube.getIfServed(CLUSTER, { namespace, name }) : undefined;
  const paused = [claim, ...pools.values(), target.cluster].find((each) => each && isPaused(each));
  if (paused) return ignored("Paused", `${paused === claim ? "it" : refKey(refTo(paused))} is paused`);
  // The pool may be paused, or have a cool-down, so not even a release can go ahead.
  if (poolError)
    return readyOf(claim)?.status === "True"
      ? ignored("PoolNotReady", poolError)
      : waiting(claim, "PoolNotReady", poolError);
  if (!whyGone) return undefined;
  await target.setMetadata({ remove: [FINALIZER] });
  return ignored(REASON.MovedAway, "it was deleted by clusterctl move, so its addresses are not freed");
}

async function obtain(target: NetworkTarget, issuer: Issuer, context: ClaimContext): Promise<Got> {
  const { object: claim, shown, configMap } = target;
  const isIn = (some: readonly Grant[]) => (grant: Grant) => some.some(({ value }) => value === grant.value);
  // While a pool changes its space, an allocation is there twice. If two meet one request, the one that is shown stays.
  const held = (): Grant[] => {
    const all = [
      ...new Map(issuer.held.flatMap((each) => grantIn(each) ?? []).map((each) => [each.value, each])).values(),
    ];
    return [...new Set([...all.filter(isIn(claim.status.allocations)), ...all.filter(isIn(shown)), ...all])];
  };
  const grantsFor = (all: Grant[]): Grant[] =>
    claim.spec.requests.flatMap((asked) => all.find((each) => meets(each, asked)) ?? []);
  const before = grantsFor(held());
  const missing = claim.spec.requests.filter(({ name }) => !before.some(({ request }) => request === name));
  const unshown = issuer.held.filter((each) =>
    before.some((grant) => grant.id === each.tenure && !isIn(claim.status.allocations)(grant)),
  );
  let wait: Blocked | undefined;
  let wasWhole = false;
  try {
    if (configMap && !isOurs(configMap))
      throw new Blocked(
        REASON.ConfigMapInTheWay,
        `ConfigMap ${configMap.metadata.name} exists, and is not this claim's`,
      );
    await requireShowable(unshown, target, context);
    // An earlier commit met all the requests of its time, and one has been added before the claim could show them.
    wasWhole = unshown.some(({ origin }) => origin === "allocated" || origin === "assigned");
    if (missing.length > 0) await issue(missing, claim, target.pools, issuer, context);
  } catch (error) {
    if (!(error instanceof Blocked)) throw error;
    wait = error;
  }
  // Another reconcile may have read the claim while it lacked one of these requests, and be about to release that.
  if (unshown[0] && (wait ? wasWhole : missing.length === 0))
    await issuer.change(unshown[0].space, (draft) => draft.fence());
  const wanted = grantsFor(held());
  const surplus = held().filter((each) => !isIn(wanted)(each));
  const retained = target.cluster || mistakeInCoolDowns(target, surplus) ? surplus : [];
  const leaving = issuer.held.filter(
    ({ range }) => ![...wanted, ...retained].some(({ value }) => formatRange(parseRange(value)) === range),
  );
  // While it waits, it shows no part of what a namesake has left.
  return {
    current: wait && !wasWhole ? wanted.filter(isIn(claim.status.allocations)) : wanted,
    retained,
    leaving,
    wait,
  };
}

/** An address that a namesake has left may have gone to somebody else too. A copy of a claim has its values annotated. */
async function requireShowable(unshown: Allocation[], target: NetworkTarget, context: ClaimContext): Promise<void> {
  const isCopied = ({ range }: Allocation): boolean =>
    (annotatedOn(target.object) ?? []).some(({ value }) => formatRange(parseRange(value)) === range);
  for (const allocation of unshown) {
    const refusal = await orRefusal(requireUsable(context, target.owner, allocation, isCopied));
    if (refusal instanceof Refusal) throw new Unmet(allocation.request ?? "", refusal);
  }
}

/** To release an address with no cool-down would give it to a stranger, which cannot be undone. */
function mistakeInCoolDowns({ object, pools }: NetworkTarget, grants: readonly Grant[]): InputError | undefined {
  const used = grants.flatMap((each) => pools.get(refKey(poolNamedBy(object, each))) ?? []);
  return used.map((pool) => attempt(() => coolDownOf(pool))).find((each) => each instanceof InputError);
}

async function apply(
  target: NetworkTarget,
  { current, retained, leaving, wait }: Got,
  context: ClaimContext,
): Promise<Result> {
  const { object: claim } = target;
  const [allocations, values] = [[...current, ...retained], valuesOf(current)];
  // What a moved or restored claim has brought along stays in its annotation and its ConfigMap until it is shown again.
  const pending = wait
    ? (annotatedOn(claim)?.filter((each) =>
        claim.spec.requests.some(
          (asked) => meets(each, asked) && !current.some(({ request }) => request === asked.name),
        ),
      ) ?? undefined)
    : [];
  if (pending)
    await target.setMetadata({ annotations: { [GRANTS_ANNOTATION]: annotationFor([...allocations, ...pending]) } });
  if (pending?.length === 0 || current.length > 0) await showInConfigMap(target, values, context);
  target.standing = { allocations, values, waitingFor: wait instanceof Unmet ? wait.request : undefined };
  const kept =
    retained.length > 0
      ? `; keeps ${listSome(retained.map(({ value }) => value))} of removed requests${target.cluster ? ` until Cluster ${target.cluster.metadata.name} has gone` : " until a pool's cool-down is corrected"}`
      : "";
  const address = current.map(({ value }) => value).join(",");
  const result = wait
    ? waiting(claim, wait.reason, wait.message)
    : unchanged(`bound to ${listSome(current.map(({ value }) => value))}${kept}`, { address });
  // The status must stop showing an address before that is freed.
  if (leaving.length > 0) await showInStatus(target, result, context);
  return result;
}

/** Once the claim shows nothing, a reconcile that is cut short after the release cannot record its addresses again. */
async function cleanUp(target: NetworkTarget, context: ClaimContext): Promise<void> {
  const held = target.owner.allocations.filter(({ uid }) => uid === target.object.metadata.uid);
  if (target.cluster && held.length > 0) throw releasePending(`Cluster ${target.cluster.metadata.name} has gone`);
  const mistake = mistakeInCoolDowns(
    target,
    held.flatMap((each) => grantIn(each) ?? []),
  );
  if (mistake) throw releasePending(`its pool is corrected: ${mistake.message}`);
  await showInConfigMap(target, {}, context);
  await target.setMetadata({ annotations: { [GRANTS_ANNOTATION]: null } });
  target.standing = { allocations: [], values: {}, waitingFor: undefined };
  if (target.object.status.allocations.length > 0)
    await showInStatus(target, released("its addresses are being freed"), context);
}

function detachWarning(object: KubeObject): string | undefined {
  const values = ifValid(() => parseNetworkClaim(object))?.status.allocations.map(({ value }) => value) ?? [];
  if (values.length === 0) return undefined;
  return `no other controller knows that ${refKey(refTo(object))} has ${values.join(", ")}: exclude those from their pools before you start one`;
}
