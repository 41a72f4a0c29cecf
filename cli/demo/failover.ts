import { egressIpsOf } from "../../functions/egress-ip/objects.ts";
import type { Kube } from "../../shared/kube/index.ts";
import { HOST_SUBNET } from "../../shared/openshift/network.ts";
import { waitFor } from "../../testkit/processes.ts";
import type { Vpc } from "../../testkit/stand-ins/vpc.ts";

/** Deletes the host that has the example's egress address, and says where the address went. */
export async function showFailover(kube: Kube, vpc: Vpc): Promise<string> {
  const withAddress = async () => (await kube.list(HOST_SUBNET)).find((host) => egressIpsOf(host).length > 0);
  const source = await waitFor("an egress address", withAddress);
  const [address = ""] = egressIpsOf(source);
  await kube.delete(HOST_SUBNET, source);
  await waitFor("the failover", async () => !(await kube.get(HOST_SUBNET, source.metadata)), 60_000);
  const [from, to] = [source.metadata.name, (await withAddress())?.metadata.name];
  if (vpc.holderOf(address)?.id !== `eni-${to}`) throw new Error(`${address} did not move from ${from}`);
  return `Failover: deleted HostSubnet ${from}; ${address} moved to ${to}, in EC2 (a local stand-in) too.`;
}
