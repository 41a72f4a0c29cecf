import type { FunctionDefinition } from "../shared/controller/index.ts";
import { claimBinding } from "./claim-binding/index.ts";
import { egressIp } from "./egress-ip/index.ts";
import { egressOvn } from "./egress-ovn/index.ts";
import { inUse } from "./in-use/index.ts";
import { machineIp } from "./machine-ip/index.ts";
import { nodePodCidr } from "./node-pod-cidr/index.ts";
import { prefixAllocation } from "./prefix-allocation/index.ts";

export const FUNCTIONS: readonly FunctionDefinition[] = [
  claimBinding,
  machineIp,
  nodePodCidr,
  prefixAllocation,
  egressIp,
  egressOvn,
  inUse,
];
