/**
 * Copies the IPv6 range that the cloud gave a VM into its Node's pod CIDR. It allocates nothing, so it holds nothing.
 */

import type { FunctionDefinition } from "../../shared/controller/index.ts";
import { audit, probe } from "./audit.ts";
import { type Clouds, connectClouds } from "./clouds.ts";
import { type NodeConfig, nodeConfig } from "./config.ts";
import { nodes } from "./node.ts";

export const nodePodCidr: FunctionDefinition<NodeConfig, Clouds> = {
  name: "node-pod-cidr",
  config: nodeConfig,
  holds: "nothing",
  sweepMinutes: 5,
  replaces: { pattern: /kops-controller/, caveat: "it has other work too, so turn off only its enableCloudIPAM" },
  controllers: () => [nodes],
  cloud: { connect: connectClouds, withoutWrites: (onlyReads) => onlyReads, probe },
  audit,
};
