/** EC2's query protocol over a Vpc, on loopback: the six calls that ipledger makes. */
import { messageOf } from "../../shared/base/errors.ts";
import { type Loopback, serveOnLoopback } from "./http.ts";
import { ADDRESS_LIMITS, Ec2Fault, type Interface, Vpc, type VpcState } from "./vpc.ts";

export interface Ec2Call {
  action: string;
  parameters: URLSearchParams;
  authorization: string;
}

export interface Ec2StandIn extends Loopback {
  vpc: Vpc;
  calls: Ec2Call[];
  /** EC2 may return fewer items than were asked for. */
  pageSize: number;
  /** May delay a call, or throw an Ec2Fault before or after `perform`. */
  intercept(call: Ec2Call, perform: () => object): Promise<object> | object;
}

export async function startEc2(): Promise<Ec2StandIn> {
  const state: Omit<Ec2StandIn, keyof Loopback> = {
    vpc: new Vpc(),
    calls: [],
    pageSize: 1000,
    intercept: (_, perform) => perform(),
  };
  const server = await serveOnLoopback("text/xml", async ({ headers }, body) => {
    const parameters = new URLSearchParams(body);
    const call = { action: parameters.get("Action") ?? "", parameters, authorization: headers.authorization ?? "" };
    state.calls.push(call);
    try {
      const result = await state.intercept(call, () => perform(call, state.vpc, state.pageSize));
      return { status: 200, body: xml({ [`${call.action}Response`]: { requestId: "stand-in", ...result } }) };
    } catch (error) {
      const { code, message, status } =
        error instanceof Ec2Fault ? error : new Ec2Fault("InternalError", messageOf(error), 500);
      return {
        status,
        body: xml({ Response: { Errors: { Error: { Code: code, Message: message } }, RequestID: "stand-in" } }),
      };
    }
  });
  return Object.assign(state, server);
}

function perform({ action, parameters }: Ec2Call, vpc: Vpc, pageSize: number): object {
  const values = (prefix: string): string[] =>
    [...parameters].flatMap(([key, value]) => (key.startsWith(`${prefix}.`) ? [value] : []));
  const page = (field: string, items: Described[]): object => {
    const found = items.filter(({ facts }) => passesFilters(parameters, facts));
    const start = Number(parameters.get("NextToken") ?? 0);
    const end = start + Math.min(pageSize, Number(parameters.get("MaxResults") ?? pageSize));
    const described = found.slice(start, end).map(({ description }) => description);
    const nextToken = end < found.length ? end : undefined;
    // The instances of a page share one reservation, as those launched together do.
    return {
      [field]: field === "reservationSet" ? [{ reservationId: "r-1", instancesSet: described }] : described,
      nextToken,
    };
  };
  const interfaceId = parameters.get("NetworkInterfaceId") ?? "";
  switch (action) {
    case "DescribeSubnets":
      return page("subnetSet", describeSubnets(vpc.read()));
    case "DescribeInstances":
      return page("reservationSet", describeInstances(vpc.read()));
    case "DescribeNetworkInterfaces": {
      const state = vpc.read();
      return page(
        "networkInterfaceSet",
        state.interfaces.map((each) => describeInterface(each, state)),
      );
    }
    case "DescribeInstanceTypes":
      return {
        instanceTypeSet: values("InstanceType").map((type) => ({
          instanceType: type,
          networkInfo: { ipv4AddressesPerInterface: ADDRESS_LIMITS[type] },
        })),
      };
    case "AssignPrivateIpAddresses":
      for (const address of values("PrivateIpAddress"))
        vpc.assign(interfaceId, address, parameters.get("AllowReassignment") === "true");
      return {
        networkInterfaceId: interfaceId,
        assignedPrivateIpAddressesSet: values("PrivateIpAddress").map((privateIpAddress) => ({ privateIpAddress })),
      };
    case "UnassignPrivateIpAddresses":
      for (const address of values("PrivateIpAddress")) vpc.unassign(interfaceId, address);
      return { return: true };
    default:
      throw new Ec2Fault("InvalidAction", `The action ${action} is not valid for this web service.`);
  }
}

interface Described {
  /** By the name of the filter that looks at them. */
  facts: Record<string, (string | undefined)[]>;
  description: object;
}

function passesFilters(parameters: URLSearchParams, facts: Described["facts"]): boolean {
  for (let i = 1; parameters.has(`Filter.${i}.Name`); i++) {
    const name = parameters.get(`Filter.${i}.Name`) ?? "";
    if (!facts[name]) throw new Ec2Fault("InvalidParameterValue", `The filter '${name}' is invalid`);
    if (![...parameters].some(([key, value]) => key.startsWith(`Filter.${i}.Value.`) && facts[name]?.includes(value)))
      return false;
  }
  return true;
}

function tagSet(tags: Record<string, string>): object[] {
  return Object.entries(tags).map(([key, value]) => ({ key, value }));
}

function describeSubnets({ subnets }: VpcState): Described[] {
  return subnets.map(({ id, vpcId, cidr, tags }) => ({
    facts: { "tag-key": Object.keys(tags) },
    description: { subnetId: id, vpcId, cidrBlock: cidr, tagSet: tagSet(tags) },
  }));
}

function describeInstances(state: VpcState): Described[] {
  return state.instances.map(({ id, dnsName, type, state: name, tags }) => {
    const interfaces = state.interfaces
      .filter(({ instanceId }) => instanceId === id)
      .map((each) => describeInterface(each, state).description);
    // EC2 promises no order, so the primary interface and address come last here.
    const description = {
      instanceId: id,
      instanceState: { name },
      privateDnsName: dnsName,
      instanceType: type,
      tagSet: tagSet(tags),
      networkInterfaceSet: interfaces.reverse(),
    };
    return { facts: { "tag-key": Object.keys(tags) }, description };
  });
}

function describeInterface(
  { id, subnetId, instanceId, deviceIndex, addresses, ipv6Prefixes = [] }: Interface,
  { subnets }: VpcState,
): Described {
  const vpcId = subnets.find((subnet) => subnet.id === subnetId)?.vpcId;
  return {
    facts: {
      "attachment.instance-id": [instanceId],
      "addresses.private-ip-address": addresses,
      "subnet-id": [subnetId],
    },
    description: {
      networkInterfaceId: id,
      subnetId,
      vpcId,
      attachment: instanceId && { instanceId, deviceIndex, networkCardIndex: 0 },
      privateIpAddressesSet: addresses.map((privateIpAddress, i) => ({ privateIpAddress, primary: i === 0 })).reverse(),
      ipv6PrefixSet: ipv6Prefixes.map((ipv6Prefix) => ({ ipv6Prefix })),
    },
  };
}

function xml(value: unknown): string {
  if (Array.isArray(value)) return value.map((item) => xml({ item })).join("");
  if (typeof value !== "object" || value === null)
    return String(value).replace(/[<&]/g, (character) => `&#${character.charCodeAt(0)};`);
  return Object.entries(value)
    .map(([name, inner]) => (inner === undefined ? "" : `<${name}>${xml(inner)}</${name}>`))
    .join("");
}
