import type { Filter } from "@aws-sdk/client-ec2";
import { allPages, connectEc2, MOST_FILTER_VALUES } from "../../shared/aws/ec2.ts";
import { batched, Coalescer } from "../../shared/base/coalesce.ts";
import type { Context } from "../../shared/controller/index.ts";
import { type Cidr, parseCidr } from "../../shared/ip/index.ts";
import type { EgressConfig } from "./config.ts";

export interface Subnet {
  id: string;
  cidr: Cidr;
}

export interface Instance {
  id: string;
  dnsName: string;
  isRunning: boolean;
  isWorker: boolean;
  /** IPv4 addresses an interface, the primary one included. */
  addressLimit: number;
}

export interface Interface {
  id: string;
  subnetId: string;
  /** The instance whose primary interface this is. */
  primaryOf: string | undefined;
  addresses: string[];
  primaryAddress: string | undefined;
}

/** The cluster's subnets and instances, and every interface in those subnets, whoever it belongs to. */
export interface Network {
  subnets: Subnet[];
  instances: Instance[];
  interfaces: Interface[];
}

/** Calls throw a CloudError. Reads may show the past. */
export interface Ec2 {
  describe(): Promise<Network>;
  holderOf(address: string, subnetId: string): Promise<Interface | undefined>;
  assign(interfaceId: string, address: string, allowReassignment: boolean): Promise<void>;
  unassign(interfaceId: string, address: string): Promise<void>;
}

export interface EgressCloud {
  ec2: Ec2;
}

export type EgressContext = Context<EgressConfig, EgressCloud>;

export function connectCloud(config: EgressConfig): EgressCloud {
  const call = connectEc2(config);
  const ofCluster: Filter[] = [{ Name: "tag-key", Values: [`kubernetes.io/cluster/${config.clusterName}`] }];
  const limits = new Map<string, number>();
  const descriptions = new Coalescer<Network>();

  const subnets = async (): Promise<Subnet[]> => {
    const pages = await allPages((NextToken) =>
      call(({ sdk, client, options }) =>
        client.send(new sdk.DescribeSubnetsCommand({ Filters: ofCluster, MaxResults: 1000, NextToken }), options),
      ),
    );
    return pages
      .flatMap((page) => page.Subnets ?? [])
      .flatMap(({ SubnetId = "", CidrBlock }) => (CidrBlock ? [{ id: SubnetId, cidr: parseCidr(CidrBlock) }] : []));
  };

  const instances = async (): Promise<Instance[]> => {
    const pages = await allPages((NextToken) =>
      call(({ sdk, client, options }) =>
        client.send(new sdk.DescribeInstancesCommand({ Filters: ofCluster, MaxResults: 1000, NextToken }), options),
      ),
    );
    const found = pages
      .flatMap((page) => page.Reservations ?? [])
      .flatMap((reservation) => reservation.Instances ?? []);
    for (const { InstanceType: type } of found) {
      if (!type || limits.has(type)) continue;
      const { InstanceTypes } = await call(({ sdk, client, options }) =>
        client.send(new sdk.DescribeInstanceTypesCommand({ InstanceTypes: [type] }), options),
      );
      // If EC2 does not say, its refusal of one address too many will.
      limits.set(type, InstanceTypes?.[0]?.NetworkInfo?.Ipv4AddressesPerInterface ?? Number.POSITIVE_INFINITY);
    }
    return found.map(({ InstanceId = "", PrivateDnsName = "", State, InstanceType = "", Tags = [] }) => ({
      id: InstanceId,
      dnsName: PrivateDnsName,
      isRunning: State?.Name === "running",
      isWorker: Object.entries(config.workerTags).every(([key, value]) =>
        Tags.some((tag) => tag.Key === key && tag.Value === value),
      ),
      addressLimit: limits.get(InstanceType) ?? 0,
    }));
  };

  // Always by subnet: another VPC of the region may use the same addresses.
  const interfaces = async (subnetIds: string[], ...more: Filter[]): Promise<Interface[]> => {
    if (subnetIds.length === 0) return [];
    const Filters = [{ Name: "subnet-id", Values: subnetIds }, ...more];
    const pages = await allPages((NextToken) =>
      call(({ sdk, client, options }) =>
        client.send(new sdk.DescribeNetworkInterfacesCommand({ Filters, MaxResults: 1000, NextToken }), options),
      ),
    );
    return pages
      .flatMap((page) => page.NetworkInterfaces ?? [])
      .map(({ NetworkInterfaceId = "", SubnetId = "", Attachment, PrivateIpAddresses = [] }) => ({
        id: NetworkInterfaceId,
        subnetId: SubnetId,
        primaryOf: Attachment?.DeviceIndex === 0 && !Attachment.NetworkCardIndex ? Attachment.InstanceId : undefined,
        addresses: PrivateIpAddresses.flatMap(({ PrivateIpAddress }) => PrivateIpAddress ?? []),
        primaryAddress: PrivateIpAddresses.find(({ Primary }) => Primary)?.PrivateIpAddress,
      }));
  };

  // Each question adds up to two values to the filters.
  const holders = batched(MOST_FILTER_VALUES / 2, (asked: { address: string; subnetId: string }[]) =>
    interfaces([...new Set(asked.map(({ subnetId }) => subnetId))], {
      Name: "addresses.private-ip-address",
      Values: asked.map(({ address }) => address),
    }),
  );

  const ec2: Ec2 = {
    describe: () =>
      descriptions.run("", async () => {
        const [tagged, running] = await Promise.all([subnets(), instances()]);
        return { subnets: tagged, instances: running, interfaces: await interfaces(tagged.map(({ id }) => id)) };
      }),
    holderOf: async (address, subnetId) =>
      (await holders({ address, subnetId })).find(
        (each) => each.subnetId === subnetId && each.addresses.includes(address),
      ),
    // Always a named address, never a count: a count has no idempotency token, so a retry would add another.
    async assign(NetworkInterfaceId, address, allowReassignment) {
      const input = {
        NetworkInterfaceId,
        PrivateIpAddresses: [address],
        AllowReassignment: allowReassignment || undefined,
      };
      await call(({ sdk, client, options }) => client.send(new sdk.AssignPrivateIpAddressesCommand(input), options));
    },
    async unassign(NetworkInterfaceId, address) {
      const input = { NetworkInterfaceId, PrivateIpAddresses: [address] };
      await call(({ sdk, client, options }) => client.send(new sdk.UnassignPrivateIpAddressesCommand(input), options));
    },
  };
  return { ec2 };
}

/** Reads EC2, and answers as if the writes so far had been made. */
export function withoutWrites({ ec2: real }: EgressCloud): EgressCloud {
  const moved = new Map<string, string | undefined>();
  const describe = async (): Promise<Network> => {
    const network = await real.describe();
    const interfaces = network.interfaces.map((each) => {
      const all = new Set([...each.addresses, ...moved.keys()]);
      return {
        ...each,
        addresses: [...all].filter((address) => !moved.has(address) || moved.get(address) === each.id),
      };
    });
    return { ...network, interfaces };
  };
  const ec2: Ec2 = {
    describe,
    holderOf: async (address) => (await describe()).interfaces.find(({ addresses }) => addresses.includes(address)),
    assign: async (interfaceId, address) => void moved.set(address, interfaceId),
    unassign: async (_, address) => void moved.set(address, undefined),
  };
  return { ec2 };
}
