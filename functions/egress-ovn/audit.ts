import { type Finding, type PoolView, type Reader, refTo } from "../../shared/controller/index.ts";
import { IpSet } from "../../shared/ip/index.ts";
import { NAMESPACE, NODE } from "../../shared/kube/index.ts";
import { IN_EFFECT, isOptedIn } from "../../shared/openshift/namespace.ts";
import { type OvnContext, poolName } from "./config.ts";
import { networkState } from "./load.ts";
import { readNode, unionOf } from "./nodes.ts";
import { canonical } from "./objects.ts";
import { nodesFor, REASON } from "./placement.ts";
import { readScene } from "./scene.ts";

export async function pools(context: OvnContext, read: Reader): Promise<PoolView[]> {
  const nodes = (await read.list(NODE)).map(readNode);
  const isInCharge = (await networkState(read, context)) === "ovn";
  const waiters = (await read.list(NAMESPACE)).filter(
    (each) => isInCharge && isOptedIn(each) && !(IN_EFFECT in each.metadata.annotations),
  );
  const unoffered = unionOf(nodes, "unusable").union(unionOf(nodes, "addresses"));
  return context.config.ranges.map((range, i) => ({
    name: poolName(range),
    space: context.cluster.space,
    addresses: IpSet.of([range]).subtract(unoffered),
    // A Namespace waits for all the ranges together, so it is counted on the first.
    waiting: i === 0 ? waiters.length : 0,
  }));
}

/** An address that is not placed has an alarm. This finds those that work, but would have nowhere to fail over to. */
export async function audit(context: OvnContext, read: Reader): Promise<Finding[]> {
  if ((await networkState(read, context)) !== "ovn") return [];
  const scene = await readScene(context, read);
  return scene.egressIps.flatMap((egressIp) =>
    [...egressIp.placed].flatMap(([address, host]): Finding[] => {
      const others = { ...scene, hosts: scene.hosts.filter(({ name }) => name !== host) };
      if (!canonical(address) || Array.isArray(nodesFor(address, egressIp, others))) return [];
      const message = `${address} is on ${host}, and no other node could take it`;
      return [
        {
          severity: "notice",
          reason: REASON.NoSpareNode,
          message,
          ref: refTo(egressIp.object),
          object: egressIp.object,
          address,
        },
      ];
    }),
  );
}
