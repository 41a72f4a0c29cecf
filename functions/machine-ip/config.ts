import * as z from "zod";
import { InputError } from "../../shared/base/errors.ts";
import { parsedBy, typedObject } from "../../shared/base/schema.ts";
import type { Context } from "../../shared/controller/index.ts";
import { edgesOf, familyOf, formatCidr, IpSet, parseAddress, parseCidr, single } from "../../shared/ip/index.ts";
import { byteEdgesOf, type Network } from "./networks.ts";

const address = z.string().transform(parsedBy(parseAddress));

const networkFields = typedObject({
  cidr: z.string().transform(parsedBy(parseCidr)),
  gateway: address,
  dnsServers: z.array(address).default([]),
}).refine(({ cidr, gateway }) => familyOf(cidr.first) === familyOf(gateway), {
  path: ["gateway"],
  message: "is not of the CIDR's family",
});

/** The original's flag, `CIDR,GATEWAY,DNS...`. KKP leaves a comma at its end when there is no DNS server. */
function fromFlag(value: unknown): unknown {
  if (typeof value !== "string") return value;
  const [cidr, gateway, ...dnsServers] = value.split(",").map((part) => part.trim());
  if (!gateway) throw new InputError("must be CIDR,GATEWAY,DNS... or a map with cidr, gateway and dnsServers");
  return { cidr, gateway, dnsServers: dnsServers.filter(Boolean) };
}

export const machineConfig = typedObject({
  networks: z.array(z.preprocess(parsedBy(fromFlag), networkFields)).min(1, "names no network"),
  issueSubnetEdges: z.boolean().default(false),
}).transform(({ networks, issueSubnetEdges }): { networks: Network[] } => {
  // Networks may overlap, so each one withholds the gateways, DNS servers and edges of all.
  const infrastructure = networks.flatMap(({ gateway, dnsServers }) => [gateway, ...dnsServers].map(single));
  const edges = issueSubnetEdges ? [] : networks.flatMap(({ cidr }) => edgesOf(cidr));
  return {
    networks: networks.map((network) => ({
      ...network,
      name: `Network/${formatCidr(network.cidr)}`,
      addresses: IpSet.of([network.cidr]).subtract(
        IpSet.of([...infrastructure, ...edges, ...byteEdgesOf(network.cidr)]),
      ),
    })),
  };
});
export type MachineConfig = z.infer<typeof machineConfig>;
export type MachineContext = Context<MachineConfig>;
