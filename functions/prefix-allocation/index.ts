/** Allocates Nephio prefixes: NetworkInstance, IPPrefix and IPAllocation. */
import { typedObject } from "../../shared/base/schema.ts";
import { type Decision, type FunctionDefinition, type Ref, unknownKind } from "../../shared/runtime/index.ts";
import { allocationKind } from "./allocation.ts";
import { audit, inventory, pools } from "./audit.ts";
import { reconcileInstance } from "./instance.ts";
import { reconcileHolder } from "./lifecycle.ts";
import { ALLOCATION, INSTANCE, PREFIX, type PrefixContext } from "./objects.ts";
import { prefixKind } from "./prefix.ts";
import { record } from "./survey.ts";
import { WATCHES } from "./watches.ts";

export const prefixAllocation: FunctionDefinition<PrefixContext["config"]> = {
  name: "prefix-allocation",
  config: typedObject({}),
  holds: "in-own-spaces",
  sweepMinutes: 5,
  replaces: { pattern: /nephio.*ipam|k8s-ipam|^ipam-controller/ },
  watches: () => WATCHES,
  permissions: () =>
    [INSTANCE, PREFIX, ALLOCATION].flatMap((resource) => [
      { resource, verbs: ["patch"] },
      { resource, subresource: "status", verbs: ["patch"] },
    ]),
  reconcile,
  record,
  inventory,
  pools,
  declaresOnly: ({ kind }) => kind === PREFIX.kind,
  audit,
};

async function reconcile(ref: Ref, context: PrefixContext): Promise<Decision> {
  if (ref.kind === PREFIX.kind) return reconcileHolder(prefixKind, ref, context);
  if (ref.kind === ALLOCATION.kind) return reconcileHolder(allocationKind, ref, context);
  return ref.kind === INSTANCE.kind ? reconcileInstance(ref, context) : unknownKind(ref);
}
