/** Binds IPAddressClaims, IPClaims and NetworkClaims, from the pools of OpenShift, the in-cluster provider and Metal3. */

import {
  type Controller,
  type FunctionDefinition,
  type Ref,
  type Result,
  reconcileAll,
  refTo,
  unchanged,
  type Watch,
  watchOf,
} from "../../shared/controller/index.ts";
import { isTerminating, type Resource } from "../../shared/kube/index.ts";
import { METAL3_SWITCH } from "../../shared/metal3/pool.ts";
import { othersAddress, reconcileAddress } from "./address.ts";
import { audit, pools } from "./audit.ts";
import { claims } from "./claim.ts";
import {
  type ClaimConfig,
  type ClaimContext,
  claimConfig,
  finalizersOf,
  kindOf,
  servedApis,
  servedKinds,
} from "./config.ts";
import { countsController, recountSharedPools, SHARED_POOLS } from "./counts.ts";
import { objections } from "./detach.ts";
import { ADDRESS_OWNERS } from "./load.ts";
import { METAL3_POOL } from "./metal3/objects.ts";
import { clusterNameIn } from "./metal3/offer.ts";
import { networkClaims, progressOf, valuesController } from "./network-claim/claim.ts";
import { networkClaimsIn } from "./network-claim/objects.ts";
import { CLUSTER, CLUSTER_API, clusterNameOf, METAL3_API, readinessOf } from "./objects.ts";
import { poolController } from "./pool.ts";
import { refersTo } from "./pools.ts";
import { claimsIn } from "./users.ts";
import { summarizeAddress, summarizeCluster } from "./watches.ts";

export const claimBinding: FunctionDefinition<ClaimConfig> = {
  name: "claim-binding",
  config: claimConfig,
  holds: "in-cluster-space",
  independentPools: ({ independentPools }) => independentPools,
  switches: [METAL3_SWITCH],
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
    objections,
  },
  controllers(config) {
    const [claimController, networkController] = [claims(CLUSTER_API, config), networkClaims(config)];
    const ipClaimControllers = config.metal3 ? [claims(METAL3_API, config)] : [];
    const claimControllers = [claimController, networkController, ...ipClaimControllers];
    const summarize: Watch["summarize"] = (object) => watchOf(object.kind, claimControllers)?.summarize(object);
    return [
      claimController,
      ...ipClaimControllers,
      ...servedApis(config).map(({ address }) => addressController(address, config)),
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

function addressController(resource: Resource, config: ClaimConfig): Controller<ClaimContext> {
  return {
    resource,
    verbs: { object: ["create", "patch", "delete"] },
    finalizers: finalizersOf(config, resource),
    owners: ADDRESS_OWNERS,
    inUse: othersAddress,
    summarize: (object) => summarizeAddress(config, object),
    reconcile: reconcileAddress,
  };
}

async function wakeClaimsOf(cluster: Ref, context: ClaimContext): Promise<Result> {
  const { kube, config } = context;
  const metal3Pools = config.metal3 ? await kube.list(METAL3_POOL, { namespace: cluster.namespace }) : [];
  const itsPools = metal3Pools.filter((pool) => clusterNameIn(pool) === cluster.name).map(refTo);
  const unfinished = (await claimsIn(kube, config, cluster.namespace)).filter((claim) => {
    const isItsOwn = clusterNameOf(claim) === cluster.name || itsPools.some((pool) => refersTo(pool, claim, config));
    return isItsOwn && kindOf(config, claim.spec.poolRef) && (isTerminating(claim) || !readinessOf(claim));
  });
  const waitingForIt = (await networkClaimsIn(context.kube, cluster.namespace)).filter(
    (claim) =>
      clusterNameOf(claim) === cluster.name &&
      (isTerminating(claim) || progressOf(context.config, claim).state !== "done"),
  );
  await reconcileAll(context, [...itsPools, ...[...unfinished, ...waitingForIt].map(refTo)], 50);
  return unchanged(`${unfinished.length + waitingForIt.length} of its claims were reconciled`);
}
