import { allPages, type CallEc2, connectEc2 } from "../../shared/aws/ec2.ts";
import { lazily } from "../../shared/base/coalesce.ts";
import { InputError } from "../../shared/base/errors.ts";
import type { ClusterContext } from "../../shared/controller/index.ts";
import type { NodeConfig } from "./config.ts";
import type { AwsInstance, Instance } from "./provider-id.ts";
import type { Candidate } from "./range.ts";

export interface Clouds {
  /** The ranges that could be the pods'. Throws a CloudError. */
  rangesOf(instance: Instance): Promise<Candidate[]>;
}

export type NodeContext = ClusterContext<NodeConfig, Clouds>;

export function connectClouds(config: NodeConfig): Clouds {
  const gce = lazily(async () => (await import("./gce.ts")).connectGce(config.gceEndpoint));
  const ec2ByRegion = new Map<string, CallEc2>();
  const ec2For = (instance: AwsInstance): CallEc2 => {
    const region = config.region ?? instance.region;
    if (!region) throw new InputError("spec.providerID: has no zone, so the config must give a region");
    const ec2 = ec2ByRegion.get(region) ?? connectEc2({ ...config, region });
    ec2ByRegion.set(region, ec2);
    return ec2;
  };
  return {
    rangesOf: async (instance) =>
      instance.cloud === "gce" ? (await gce())(instance) : delegatedPrefixes(ec2For(instance), instance.id),
  };
}

async function delegatedPrefixes(ec2: CallEc2, instanceId: string): Promise<Candidate[]> {
  const Filters = [{ Name: "attachment.instance-id", Values: [instanceId] }];
  const pages = await allPages((NextToken) =>
    ec2(({ sdk, client, options }) =>
      client.send(new sdk.DescribeNetworkInterfacesCommand({ Filters, MaxResults: 1000, NextToken }), options),
    ),
  );
  return pages
    .flatMap((page) => page.NetworkInterfaces ?? [])
    .filter(({ Attachment }) => Attachment?.DeviceIndex === 0 && !Attachment.NetworkCardIndex)
    .flatMap(({ NetworkInterfaceId = "", Ipv6Prefixes = [] }) =>
      Ipv6Prefixes.map(({ Ipv6Prefix = "" }) => ({ interface: NetworkInterfaceId, cidr: Ipv6Prefix })),
    );
}
