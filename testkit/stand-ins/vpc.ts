import { contains, parseAddress, parseCidr, single } from "../../shared/ip/index.ts";

export interface Subnet {
  id: string;
  vpcId: string;
  cidr: string;
  tags: Record<string, string>;
}

export interface Instance {
  id: string;
  dnsName: string;
  type: string;
  state: "running" | "stopped" | "terminated";
  tags: Record<string, string>;
}

export interface Interface {
  id: string;
  subnetId: string;
  instanceId?: string;
  deviceIndex?: number;
  /** The primary one first. */
  addresses: string[];
  ipv6Prefixes?: string[];
}

export interface VpcState {
  subnets: Subnet[];
  instances: Instance[];
  interfaces: Interface[];
}

export class Ec2Fault extends Error {
  constructor(
    readonly code: string,
    message: string,
    readonly status = 400,
  ) {
    super(message);
  }
}

/** IPv4 addresses an interface, the primary one included. */
export const ADDRESS_LIMITS: Record<string, number> = {
  "t3.micro": 2,
  "t3.small": 4,
  "m5.large": 10,
  "m5.4xlarge": 30,
};

/** EC2's rules for secondary addresses: one holder, reassignment only when asked for, limits, and late reads. */
export class Vpc implements VpcState {
  subnets: Subnet[] = [];
  instances: Instance[] = [];
  interfaces: Interface[] = [];
  /** After each write, this many reads still show the state before it. */
  lateReads = 0;
  private stale?: { state: VpcState; reads: number };

  /** Starts an instance with one interface, `eni-NAME`. */
  launch(name: string, subnetId: string, address: string, details: Partial<Instance> = {}): Interface {
    const id = `i-${name.replace(/\W/g, "")}`;
    const primary = { id: `eni-${name}`, subnetId, instanceId: id, deviceIndex: 0, addresses: [address] };
    this.instances.push({ id, dnsName: name, type: "m5.large", state: "running", tags: {}, ...details });
    this.interfaces.push(primary);
    return primary;
  }

  /** The instance stays listed. Its interfaces go, and their addresses are free for anyone. */
  terminate(instanceId: string): void {
    for (const instance of this.instances) if (instance.id === instanceId) instance.state = "terminated";
    this.interfaces = this.interfaces.filter((each) => each.instanceId !== instanceId);
  }

  read(): VpcState {
    return this.stale && this.stale.reads-- > 0 ? this.stale.state : this;
  }

  holderOf(address: string, vpcId = this.subnets[0]?.vpcId): Interface | undefined {
    return this.interfaces.find((each) => each.addresses.includes(address) && this.subnetOf(each)?.vpcId === vpcId);
  }

  assign(interfaceId: string, address: string, allowReassignment: boolean): void {
    const target = this.interface(interfaceId);
    const subnet = this.subnetOf(target);
    const block = parseCidr(subnet?.cidr ?? "");
    if (!contains({ first: block.first + 4n, last: block.last - 1n }, single(parseAddress(address)))) {
      throw new Ec2Fault("InvalidParameterValue", "Address does not fall within the subnet's address range");
    }
    const holder = this.holderOf(address, subnet?.vpcId);
    if (holder && (!allowReassignment || holder.addresses[0] === address)) {
      throw new Ec2Fault("InvalidParameterValue", `[${address}] assigned, but move is not allowed.`);
    }
    if (holder === target) return;
    const type = this.instances.find(({ id }) => id === target.instanceId)?.type ?? "";
    if (target.addresses.length >= (ADDRESS_LIMITS[type] ?? 50)) {
      throw new Ec2Fault("PrivateIpAddressLimitExceeded", "Number of private addresses will exceed limit.");
    }
    this.beginWrite();
    if (holder) holder.addresses = holder.addresses.filter((each) => each !== address);
    target.addresses.push(address);
  }

  unassign(interfaceId: string, address: string): void {
    const holder = this.interface(interfaceId);
    if (holder.addresses.indexOf(address) < 1) {
      throw new Ec2Fault(
        "InvalidParameterValue",
        `Some of the specified addresses are not assigned to interface ${interfaceId}`,
      );
    }
    this.beginWrite();
    holder.addresses = holder.addresses.filter((each) => each !== address);
  }

  private beginWrite(): void {
    const { subnets, instances, interfaces, lateReads } = this;
    this.stale =
      lateReads > 0 ? { state: structuredClone({ subnets, instances, interfaces }), reads: lateReads } : undefined;
  }

  private subnetOf({ subnetId }: Interface): Subnet | undefined {
    return this.subnets.find(({ id }) => id === subnetId);
  }

  private interface(id: string): Interface {
    const found = this.interfaces.find((each) => each.id === id);
    if (!found)
      throw new Ec2Fault("InvalidNetworkInterfaceID.NotFound", `The networkInterface ID '${id}' does not exist`);
    return found;
  }
}
