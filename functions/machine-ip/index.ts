/** Gives Kubermatic Machines their static addresses. */

import { queueFor, waitersIn } from "../../shared/allocation/index.ts";
import type { FunctionDefinition, InUse, PoolView, Reader, Role } from "../../shared/controller/index.ts";
import { type Address, formatAddress, single } from "../../shared/ip/index.ts";
import { type MachineConfig, type MachineContext, machineConfig } from "./config.ts";
import { machines, NETWORKS } from "./machine.ts";
import { networksFor } from "./networks.ts";
import { MACHINE } from "./objects.ts";

export const machineIp: FunctionDefinition<MachineConfig> = {
  name: "machine-ip",
  config: machineConfig,
  holds: "in-cluster-space",
  sweepMinutes: 5,
  replaces: { pattern: /kkp-ipam-controller|kubermatic.*ipam/ },
  controllers: () => [machines, queueFor(machines, NETWORKS.kind)],
  inUse,
  pools,
};

async function pools({ config, cluster }: MachineContext, read: Reader): Promise<PoolView[]> {
  const waiters = waitersIn(machines, NETWORKS, await read.list(MACHINE));
  return config.networks.map((network) => {
    // A Machine waits once all its networks are full, so it is counted on the last.
    const waiting = waiters.filter(
      ({ wants }) => networksFor(wants === "IPv6" ? 6 : 4, config).at(-1) === network,
    ).length;
    const { name, addresses, gateway, cidr } = network;
    return {
      name,
      space: cluster.space,
      addresses,
      subnetLength: cidr.length,
      gateway: formatAddress(gateway),
      waiting,
    };
  });
}

/** The networks themselves leave these out. This keeps every other pool of the space off them too. */
function inUse({ config: { networks }, cluster: { space } }: MachineContext): InUse[] {
  const gateways = new Set(networks.map(({ gateway }) => gateway));
  const servers = new Set(networks.flatMap(({ dnsServers }) => dnsServers).filter((each) => !gateways.has(each)));
  const of = (addresses: Set<Address>, role: Role, note: string): InUse[] =>
    [...addresses].map((address) => ({ space, range: single(address), role, note }));
  return [
    ...of(gateways, "gateway", "the gateway of a Machine network"),
    ...of(servers, "server", "a DNS server of a Machine network"),
  ];
}
