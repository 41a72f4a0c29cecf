/** Binds Cluster API IPAddressClaims and our NetworkClaims, from OpenShift's IPPool and the in-cluster provider's pools. */

import {
  type FunctionDefinition,
  type Ref,
  type Result,
  reconcileAll,
  refTo,
  unchanged,
  type Watch,
} from "../../shared/controller/index.ts";
import { isTerminating } from "../../shared/kube/index.ts";
import { othersAddress, reconcileAddress } from "./address.ts";
import { audit, pools } from "./audit.ts";
import { claims } from "./claim.ts";
import { type ClaimConfig, type ClaimContext, claimConfig, finalizersOf, kindOf, servedKinds } from "./config.ts";
import { countsController, recountSharedPools, SHARED_POOLS } from "./counts.ts";
import { detachedStatus, wouldRefuse } from "./detach.ts";
import { ADDRESS_OWNERS } from "./load.ts";
import { networkClaims, progressOf, valuesController } from "./network-claim/claim.ts";
import { NETWORK_CLAIM, networkClaimsIn } from "./network-claim/objects.ts";
import { ADDRESS, asClaim, CLAIM, CLUSTER, clusterNameOf, readyOf } from "./objects.ts";
import { poolController } from "./pool.ts";
import { summarizeAddress, summarizeCluster } from "./watches.ts";

export const claimBinding: FunctionDefinition<ClaimConfig> = {
  name: "claim-binding",
  config: claimConfig,
  holds: "in-cluster-space",
  independentPools: ({ independentPools }) => independentPools,
  sweepMinutes: 5,
  replaces: {
    pattern: {
      for: (config) =>
        new RegExp(
          servedKinds(config)
            .map(({ original }) => original.source)
            .join("|"),
        ),
    },
    wouldRefuse,
  },
  controllers(config) {
    const [claimController, networkController] = [claims(config), networkClaims(config)];
    const summarize: Watch["summarize"] = (object) =>
      (object.kind === NETWORK_CLAIM.kind ? networkController : claimController).summarize(object);
    return [
      { ...claimController, detachedStatus: (claim) => detachedStatus(config, claim) },
      {
        resource: ADDRESS,
        verbs: { object: ["create", "patch", "delete"] },
        finalizers: finalizersOf(config, "address"),
        owners: ADDRESS_OWNERS,
        inUse: othersAddress,
        summarize: (object) => summarizeAddress(config, object),
        reconcile: reconcileAddress,
      },
      { resource: CLUSTER, optional: true, summarize: summarizeCluster, reconcile: wakeClaimsOf },
      ...servedKinds(config).map((kind) => poolController(kind, { summarize })),
      networkController,
      valuesController,
      ...servedKinds(config)
        .filter(({ hasCounts }) => hasCounts)
        .map(countsController),
      { kind: SHARED_POOLS.kind, reconcile: recountSharedPools },
    ];
  },
  pools,
  audit,
};

async function wakeClaimsOf(cluster: Ref, context: ClaimContext): Promise<Result> {
  const unfinished = (await context.kube.list(CLAIM, { namespace: cluster.namespace })).filter((object) => {
    const claim = asClaim(object);
    const isItsOwn = claim && clusterNameOf(claim) === cluster.name && kindOf(context.config, claim.spec.poolRef);
    return isItsOwn && (isTerminating(claim) || !readyOf(claim));
  });
  const waitingForIt = (await networkClaimsIn(context.kube, cluster.namespace)).filter(
    (claim) =>
      clusterNameOf(claim) === cluster.name &&
      (isTerminating(claim) || progressOf(context.config, claim).state !== "done"),
  );
  await reconcileAll(context, [...unfinished, ...waitingForIt].map(refTo), 50);
  return unchanged(`${unfinished.length + waitingForIt.length} of its claims were reconciled`);
}
