import { allocating, type Progress } from "../../shared/allocation/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import type { Ref, Subject } from "../../shared/controller/index.ts";
import { bound, defineReasons, failed, ignored, unchanged } from "../../shared/controller/index.ts";
import type { Family, IpSet } from "../../shared/ip/index.ts";
import { contains, formatAddress, formatCidr, parseRange, single } from "../../shared/ip/index.ts";
import { isTerminating, type KubeObject } from "../../shared/kube/index.ts";
import type { Allocation } from "../../shared/ledger/index.ts";
import type { MachineContext } from "./config.ts";
import { lowestFree, networksFor } from "./networks.ts";
import { addressOf, asksForAddress, BYPASS, FINALIZER, MACHINE, readNetwork, withoutOurEntry } from "./objects.ts";

/** Stands for the configured networks, which are not objects. A message for it serves the Machines that wait. */
export const NETWORKS: Ref = { kind: "Networks", name: "all" };

const REASON = defineReasons({ NetworkRemoved: "Put its network back into the config, or delete the Machine." });

export const machines = allocating<Subject, Allocation, MachineContext>({
  resource: MACHINE,
  finalizers: [FINALIZER],
  keepsAddress: true,
  progress,
  load: async (ref, read) => ({ object: await read.get(MACHINE, ref) }),

  addresses({ object }, { config, cluster }) {
    const address = object && addressOf(object);
    if (address === undefined) return [];
    const pool = config.networks.find(({ cidr }) => contains(cidr, single(address)))?.name ?? "";
    return [{ space: cluster.space, range: single(address), pool }];
  },

  async prepare({ object, setMetadata }) {
    if (isTerminating(object)) {
      // While our entry is on a Machine, machine-controller does not even delete its VM.
      await setMetadata({ annotations: withoutOurEntry(object) });
      return undefined;
    }
    if (addressOf(object) !== undefined) return undefined;
    if (!asksForAddress(object)) return ignored("NotOurs", "it has no static address, and asks for none");
    const network = readNetwork(object);
    return network instanceof InputError ? failed("InvalidObject", network.message) : undefined;
  },

  async obtain({ object }, issuer, { config, cluster }) {
    const networks = networksFor(familyWanted(object), config);
    const offers = networks.map((network) => ({
      name: network.name,
      choose: (taken: IpSet) => lowestFree(network, taken),
    }));
    // The message begins with the original controller's words, which people have alerts on.
    const whenFull = `cidr exhausted: ${networks.map(({ cidr }) => formatCidr(cidr)).join(", ")}`;
    return issuer.any(cluster.space, offers, whenFull);
  },

  async apply({ object, patch, setMetadata }, { range, space, pool }, { config }) {
    const about = { space, address: range };
    if (addressOf(object) !== undefined) {
      await setMetadata({ annotations: { ...withoutOurEntry(object), [BYPASS]: null } });
      return unchanged(`it has ${range}`, about);
    }
    const containing = config.networks.filter(({ cidr }) => contains(cidr, parseRange(range)));
    const from = containing.find(({ name }) => name === pool) ?? containing[0];
    if (!from) return failed(REASON.NetworkRemoved, `it holds ${range}, which is in no configured network`);
    const network = {
      cidr: `${range}/${from.cidr.length}`,
      gateway: formatAddress(from.gateway),
      dns: { servers: from.dnsServers.map(formatAddress) },
    };
    // This is one patch, so that machine-controller never sees our entry gone before the address is there.
    await patch({
      metadata: { annotations: { ...withoutOurEntry(object), [BYPASS]: "true" } },
      spec: { providerSpec: { value: { network } } },
    });
    // machine-controller's webhook removes the bypass annotation. Where it is not installed, we must.
    await setMetadata({ annotations: { [BYPASS]: null } });
    return bound(`bound to ${network.cidr}`, about);
  },
});

function familyWanted(machine: KubeObject): Family {
  const network = readNetwork(machine);
  return network instanceof InputError ? 4 : network.family;
}

function progress(machine: KubeObject): Progress | undefined {
  const { annotations, finalizers } = machine.metadata;
  const [asks, isProtected, network] = [asksForAddress(machine), finalizers.includes(FINALIZER), readNetwork(machine)];
  if (network instanceof InputError)
    return asks || isProtected ? { fields: [network.message, asks], state: "settled", queue: NETWORKS } : undefined;
  const hasAddress = network.address !== undefined;
  if (!asks && !isProtected && !hasAddress) return undefined;
  return {
    fields: [`${network.address}`, network.family, asks],
    // It is never `done`, because an address that someone changes by hand looks just like one that we wrote.
    state: asks || (hasAddress && (!isProtected || BYPASS in annotations)) ? "unsettled" : "settled",
    whileTerminating: asks ? "unsettled" : undefined,
    queue: NETWORKS,
    // The finalizer is added before the first try, so a Machine that has it and still asks has been refused.
    waiter: asks && isProtected && !hasAddress ? { wants: `IPv${network.family}` } : undefined,
  };
}
