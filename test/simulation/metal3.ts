/** Both kinds of claim share a Metal3 pool with a pre-allocation, beside an address that the original has issued. */
import { claim } from "../support/claims.ts";
import { between, ipClaim, METAL3, metal3Pool } from "../support/metal3.ts";
import { isRunning, letGo, lifecycle } from "./scenarios.ts";

const KINDS = {
  IPClaim: { names: ["x", "y"], address: "Metal3IPAddress", make: ipClaim },
  IPAddressClaim: { names: ["u", "v"], address: "IPAddress", make: (name, metadata) => claim(name, metadata, METAL3) },
};

const addressOf = (cluster, { kind, status }) =>
  cluster.get(KINDS[kind].address, (status?.address ?? status?.addressRef)?.name)?.spec.address;

export function metal3(scheduler) {
  const last = scheduler.pick([4, 6]);
  const bookedIn = (cluster) => `10.0.0.${cluster.name === "a" ? 20 : 21}`;
  const claimsIn = (cluster) => Object.keys(KINDS).flatMap((kind) => cluster.list(kind));
  return {
    clusters: scheduler.pick([["a"], ["a"], ["a", "b"]]),
    hasMetal3: true,
    functions: {
      "claim-binding": { poolKinds: ["InClusterIPPool"], metal3: true },
      "in-use": scheduler.random() < 0.3 && {},
    },
    setUp(cluster, i) {
      const [address, name, booked] = [`10.0.0.${i + 1}`, `m3-10-0-0-${i + 1}`, bookedIn(cluster)];
      const pools = [...between(1, last).pools, { start: booked, end: booked }];
      cluster.create(metal3Pool({ pools, preAllocations: { y: booked } }, {}, "Metal3IPPool"), ipClaim("old"), {
        kind: "Metal3IPAddress",
        metadata: { name },
        spec: { address, claim: { name: "old" }, pool: { name: "pool" } },
      });
      if (scheduler.random() < 0.5) cluster.patch("IPClaim", "old", { status: { address: { name } } }, "status");
    },
    act(cluster, judge) {
      const kind = scheduler.pick(Object.keys(KINDS));
      const { names, address, make } = KINDS[kind];
      const recreate = (name, finalizers) => {
        for (const { spec } of cluster.list(address))
          if ((spec.claim ?? spec.claimRef).name === name) judge.succeed(name, spec.address);
        if (name === "y") judge.succeed(name, bookedIn(cluster));
        return make(name, { finalizers });
      };
      lifecycle(scheduler, cluster, kind, recreate, judge, undefined, { names });
    },
    finish(cluster) {
      for (const { kind, metadata } of claimsIn(cluster)) letGo(cluster, kind, metadata.name);
    },
    shown: (cluster) =>
      claimsIn(cluster)
        .filter(isRunning)
        .map((each) => [each, addressOf(cluster, each)]),
    invariant(cluster) {
      const isWrong = (each) => {
        const address = addressOf(cluster, each);
        return address && (address === bookedIn(cluster)) !== (each.metadata.name === "y");
      };
      return claimsIn(cluster).filter(isRunning).some(isWrong) && "a pre-allocation was not kept";
    },
    offered: (_, waiter) =>
      waiter.metadata.name === "y" ? undefined : Array.from({ length: last }, (_, i) => `10.0.0.${i + 1}`),
  };
}
