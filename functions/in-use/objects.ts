/** The kinds that show addresses in use, and which addresses each shows. */

import * as z from "zod";
import { attempt, InputError, ifValid, within } from "../../shared/base/errors.ts";
import { parse } from "../../shared/base/schema.ts";
import type { InUse } from "../../shared/controller/index.ts";
import { formatRange, parseAddress, parseRange, type Range, single } from "../../shared/ip/index.ts";
import type { KubeObject, Resource } from "../../shared/kube/index.ts";

export const SERVICE: Resource = { group: "", versions: ["v1"], kind: "Service", plural: "services", namespaced: true };
export const METALLB_POOL: Resource = {
  group: "metallb.io",
  versions: ["v1beta1"],
  kind: "IPAddressPool",
  plural: "ipaddresspools",
  namespaced: true,
};

export type Shown = Omit<InUse, "space">;

const nodeFields = z.object({
  status: z.object({ addresses: z.array(z.object({ type: z.string(), address: z.string() })) }),
});
const serviceFields = z.object({
  spec: z.object({ type: z.literal("LoadBalancer") }),
  status: z.object({ loadBalancer: z.object({ ingress: z.array(z.object({ ip: z.string().optional() })) }) }),
});
const poolFields = z.object({ spec: z.object({ addresses: z.array(z.string()) }) });

/** The first of each range, since an owner has a range once at most. */
function distinct(shown: Shown[]): Shown[] {
  return [...new Map(shown.toReversed().map((each) => [formatRange(each.range), each])).values()].reverse();
}

/** A machine or a kube-vip Service normally shows the very address of its claim. */
function ownAddress(text: string, note: string): Shown[] {
  return ifValid((): Shown[] => [{ range: single(parseAddress(text)), note, mayBeHeld: true }]) ?? [];
}

export function shownByNode(node: KubeObject): Shown[] {
  const addresses = nodeFields.safeParse(node).data?.status.addresses ?? [];
  return distinct(
    addresses.flatMap(({ type, address }) =>
      type === "InternalIP" || type === "ExternalIP" ? ownAddress(address, `its ${type}`) : [],
    ),
  );
}

/** `spec.externalIPs` and `spec.loadBalancerIP` do not count, since any tenant can write those. */
export function shownByService(service: KubeObject): Shown[] {
  const ingress = serviceFields.safeParse(service).data?.status.loadBalancer.ingress ?? [];
  return distinct(ingress.flatMap(({ ip = "" }) => ownAddress(ip, "its load balancer")));
}

/** A malformed entry does not hide the others. */
export function entriesOf(pool: KubeObject): (Range | InputError)[] {
  const fields = attempt(() => parse(poolFields, pool));
  if (fields instanceof InputError) return [fields];
  return fields.spec.addresses.map((text, i) =>
    attempt(() => within(`spec.addresses[${i}]`, () => parseRange(text.trim()))),
  );
}

export function shownByPool(pool: KubeObject): Shown[] {
  return distinct(
    entriesOf(pool).flatMap((range) => (range instanceof InputError ? [] : [{ range, note: "a MetalLB pool" }])),
  );
}
