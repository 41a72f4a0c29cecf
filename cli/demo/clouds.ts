import { type Ec2StandIn, startEc2 } from "../../testkit/stand-ins/ec2.ts";
import { type GceStandIn, startGce } from "../../testkit/stand-ins/gce.ts";

/** Stand-ins that know the VMs of `examples/`. */
export async function startDemoClouds(): Promise<{ gce: GceStandIn; ec2: Ec2StandIn }> {
  const [gce, ec2] = await Promise.all([startGce(), startEc2()]);
  gce.instances.set("demo/europe-west1-b/gce-node", [
    { name: "nic0", ipv6AccessConfigs: [{ externalIpv6: "2001:db8:6:1:0:0:0:0", externalIpv6PrefixLength: 96 }] },
  ]);
  ec2.vpc.launch("aws-node", "subnet-other", "10.1.0.10").ipv6Prefixes = ["2001:db8:a:1::/80"];
  const tags = { "kubernetes.io/cluster/demo": "owned", ClusterNode: "WorkerNode" };
  ec2.vpc.subnets.push({ id: "subnet-a", vpcId: "vpc-1", cidr: "10.0.1.0/24", tags });
  ec2.vpc.launch("host-a", "subnet-a", "10.0.1.10", { tags });
  ec2.vpc.launch("host-b", "subnet-a", "10.0.1.11", { tags });
  return { gce, ec2 };
}
