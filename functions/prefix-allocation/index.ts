/** Allocates Nephio prefixes: NetworkInstance, IPPrefix and IPAllocation. */

import { typedObject } from "../../shared/base/schema.ts";
import type { FunctionDefinition } from "../../shared/controller/index.ts";
import { audit, pools } from "./audit.ts";
import { inOrder } from "./foresee.ts";
import { instances } from "./instance.ts";
import { ipAllocations } from "./ip-allocation.ts";
import { ipPrefixes } from "./ip-prefix.ts";

import type { PrefixContext } from "./objects.ts";

export const prefixAllocation: FunctionDefinition<PrefixContext["config"]> = {
  name: "prefix-allocation",
  config: typedObject({}),
  holds: "in-own-spaces",
  sweepMinutes: 5,
  // Metal3's controller, which we do not replace, is named ipam-controller-manager.
  replaces: { pattern: /nephio.*ipam|k8s-ipam|^ipam-controller$/ },
  controllers: () => [{ ...ipPrefixes, inOrder }, { ...ipAllocations, inOrder, foreignField: "kind" }, instances],
  pools,
  audit,
};
