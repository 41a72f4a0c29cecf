/** Gives Kubermatic Machines their static addresses. */

import { queueFor, waitersIn } from "../../shared/allocation/index.ts";
import type { FunctionDefinition, PoolView, Reader } from "../../shared/controller/index.ts";
import { formatAddress, single } from "../../shared/ip/index.ts";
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
  inUse: ({ config, cluster }) =>
    [...new Set(config.networks.map(({ gateway }) => gateway))].map((gateway) => ({
      space: cluster.space,
      range: single(gateway),
      note: "the gateway of a Machine network",
    })),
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
