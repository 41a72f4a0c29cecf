import { apisOf } from "../../app/index.ts";
import { NET_NAMESPACE } from "../../functions/egress-ip/objects.ts";
import { EGRESS_IP, nameFor, readEgressIp } from "../../functions/egress-ovn/objects.ts";
import type { Kube } from "../../shared/kube/index.ts";
import { HOST_SUBNET, OPERATOR_NETWORK, OPERATOR_NETWORK_NAME } from "../../shared/openshift/network.ts";
import { waitFor } from "../../testkit/processes.ts";

/** Plays a network operator that migrates the cluster and converts nothing, and says what became of the address. */
export async function showMigration(kube: Kube): Promise<string> {
  const networkType = "OVNKubernetes";
  const network = await kube.create(OPERATOR_NETWORK, {
    metadata: { name: OPERATOR_NETWORK_NAME },
    spec: { defaultNetwork: { type: networkType }, migration: { networkType } },
  });
  const { custom } = await apisOf(kube);
  for (const resource of [HOST_SUBNET, NET_NAMESPACE])
    for (const { metadata } of await kube.list(resource))
      await custom.patchClusterCustomObject({
        ...resource,
        version: "v1",
        name: metadata.name,
        body: { egressIPs: null },
      });
  await kube.patch(OPERATOR_NETWORK, network, { spec: { migration: null } });
  const made = await waitFor("the hand-over", () => kube.get(EGRESS_IP, { name: nameFor("shop") }), 60_000);
  const { name, wanted } = readEgressIp(made);
  // This is OVN's part. Without it the address would raise an alarm while the demo stays up.
  await kube.patch(EGRESS_IP, made, { status: { items: wanted.map((egressIP) => ({ egressIP, node: "host-b" })) } });
  return `Migration: played the move from OpenShift SDN to OVN; egress-ovn wrote EgressIP ${name} with ${wanted.join(", ")}.`;
}
