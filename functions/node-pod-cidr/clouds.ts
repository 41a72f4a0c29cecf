import { allPages, type CallEc2, connectEc2, MOST_FILTER_VALUES } from "../../shared/aws/ec2.ts";
import { batched, lazily } from "../../shared/base/coalesce.ts";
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

/** The IPv6 prefixes of the instances that were asked about together, by instance. */
type ReadPrefixes = (instanceId: string) => Promise<Map<string, Candidate[]>>;

export function connectClouds(config: NodeConfig): Clouds {
  const gce = lazily(async () => (await import("./gce.ts")).connectGce(config.gceEndpoint));
  const readersByRegion = new Map<string, ReadPrefixes>();
  const readerFor = (instance: AwsInstance): ReadPrefixes => {
    const region = config.region ?? instance.region;
    if (!region) throw new InputError("spec.providerID: has no zone, so the config must give a region");
    const reader = readersByRegion.get(region) ?? delegatedPrefixes(connectEc2({ ...config, region }));
    readersByRegion.set(region, reader);
    return reader;
  };
  return {
    async rangesOf(instance) {
      if (instance.cloud === "gce") return (await gce())(instance);
      return (await readerFor(instance)(instance.id)).get(instance.id) ?? [];
    },
  };
}

function delegatedPrefixes(ec2: CallEc2): ReadPrefixes {
  return batched(MOST_FILTER_VALUES, async (instanceIds: string[]) => {
    const Filters = [{ Name: "attachment.instance-id", Values: instanceIds }];
    const pages = await allPages((NextToken) =>
      ec2(({ sdk, client, options }) =>
        client.send(new sdk.DescribeNetworkInterfacesCommand({ Filters, MaxResults: 1000, NextToken }), options),
      ),
    );
    return new Map(
      pages
        .flatMap((page) => page.NetworkInterfaces ?? [])
        .filter(({ Attachment }) => Attachment?.DeviceIndex === 0 && !Attachment.NetworkCardIndex)
        .map(({ Attachment, NetworkInterfaceId = "", Ipv6Prefixes = [] }) => [
          Attachment?.InstanceId ?? "",
          Ipv6Prefixes.map(({ Ipv6Prefix = "" }) => ({ interface: NetworkInterfaceId, cidr: Ipv6Prefix })),
        ]),
    );
  });
}
