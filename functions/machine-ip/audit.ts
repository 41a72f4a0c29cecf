import { formatAddress } from "../../shared/ip/index.ts";
import { type Carrier, type Lister, type PoolView, refTo } from "../../shared/runtime/index.ts";
import type { MachineContext } from "./config.ts";
import { networksFor } from "./networks.ts";
import { MACHINE } from "./objects.ts";
import { carriedBy } from "./survey.ts";
import { familyWanted, isWaiting } from "./waiters.ts";

export async function inventory(context: MachineContext, list: Lister): Promise<Carrier[]> {
  return (await list(MACHINE)).flatMap((machine) =>
    carriedBy(machine, context).map((carried) => ({ ...carried, ref: refTo(machine), uid: machine.metadata.uid })),
  );
}

export async function pools({ config, cluster }: MachineContext, list: Lister): Promise<PoolView[]> {
  const waiters = (await list(MACHINE)).filter(isWaiting);
  return config.networks.map((network) => {
    // A Machine waits once all its networks are full, so it is counted on the last.
    const waiting = waiters.filter((machine) => networksFor(familyWanted(machine), config).at(-1) === network).length;
    const { name, addresses, gateway } = network;
    return { name, space: cluster.space, addresses, gateway: formatAddress(gateway), waiting };
  });
}
