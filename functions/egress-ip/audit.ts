import { CloudError } from "../../shared/base/errors.ts";
import { type Finding, type Reader, refTo } from "../../shared/controller/index.ts";
import { NAMESPACE } from "../../shared/kube/index.ts";
import { allocationsOf, memberName } from "../../shared/ledger/index.ts";
import { readState } from "../../shared/openshift/network.ts";
import type { EgressContext } from "./cloud.ts";
import { placementOf } from "./detail.ts";
import { readLayout } from "./load.ts";
import { holderOf, type Layout, lists } from "./placement.ts";
import { REASON } from "./reasons.ts";

/** Compares the ledger's placements with the HostSubnets and EC2. */
export async function audit(context: EgressContext, read: Reader): Promise<Finding[]> {
  const state = await readState(read, context);
  if (state === "migrating")
    return [
      {
        severity: "notice",
        reason: "NetworkMigrating",
        message: "the network is being migrated, so no egress address is placed or released",
      },
    ];
  if (state === "ovn") return [];
  let layout: Layout;
  try {
    layout = await readLayout(read, context);
  } catch (error) {
    if (error instanceof CloudError) return [{ severity: "problem", reason: error.reason, message: error.message }];
    throw error;
  }
  const findings: Finding[] = [];
  if (layout.subnets.length === 0) {
    findings.push({
      severity: "problem",
      reason: REASON.NoSubnet,
      message: `no subnet has the tag kubernetes.io/cluster/${context.config.clusterName}`,
    });
  }
  const allocations = allocationsOf(
    await context.ledger.ownersInTurn(memberName(context.cluster.name, context.functionName)),
  );
  for (const { owner, allocation } of allocations) {
    const [address, { host, interface: expected }] = [allocation.range, placementOf(allocation)];
    const listing = layout.hosts
      .filter((each) => lists(each, address))
      .map(({ name }) => name)
      .join(" and ");
    const holder = holderOf(address, layout)?.id;
    if (allocation.state !== "held" || !host || (listing === host && holder === expected)) continue;
    const message = `${address} belongs on ${host} (${expected}); ${listing || "no HostSubnet"} lists it, and EC2 has it on ${holder ?? "no interface"}`;
    findings.push({
      severity: "problem",
      reason: REASON.EgressDrift,
      message,
      ref: { kind: NAMESPACE.kind, name: owner.name },
      address,
    });
  }
  const known = new Set(allocations.map(({ allocation }) => allocation.range));
  for (const host of layout.hosts) {
    for (const address of host.interface?.addresses ?? []) {
      if (address === host.interface?.primaryAddress || known.has(address)) continue;
      const message = `${address} is on ${host.interface?.id} of ${host.name}, but is no opted-in namespace's, so it does not fail over`;
      findings.push({ severity: "notice", reason: REASON.UnmanagedAddress, message, ref: refTo(host.object), address });
    }
  }
  return findings;
}

export async function probe({ cloud, config }: EgressContext): Promise<string> {
  const { subnets, instances } = await cloud.ec2.describe();
  const workers = instances.filter(({ isWorker, isRunning }) => isWorker && isRunning);
  const found = `${subnets.length} subnets and ${workers.length} running workers have the tag kubernetes.io/cluster/${config.clusterName}`;
  if (subnets.length === 0 || workers.length === 0)
    throw new Error(`${found}: check clusterName, region and workerTags`);
  return `${found}; writing was not tried`;
}
