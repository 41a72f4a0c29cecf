/** Nephio's three kinds, with the CRDs under which results go into `spec`. */

import * as z from "zod";
import { attempt, InputError, ifValid } from "../../shared/base/errors.ts";
import { memoized } from "../../shared/base/memoized.ts";
import { parse, parsedBy } from "../../shared/base/schema.ts";
import { type Context, isObjectName, type Ref } from "../../shared/controller/index.ts";
import { type Cidr, formatAddress, parseCidr } from "../../shared/ip/index.ts";
import { type Condition, condition, type KubeObject, type Resource } from "../../shared/kube/index.ts";
import { type Selector, selectorSchema } from "../../shared/kube/selector.ts";

export type PrefixContext = Context<Record<string, never>>;

const nephio = { group: "ipam.nephio.org", versions: ["v1alpha1"], namespaced: true };
export const INSTANCE: Resource = { ...nephio, kind: "NetworkInstance", plural: "networkinstances" };
export const IP_PREFIX: Resource = { ...nephio, kind: "IPPrefix", plural: "ipprefixes" };
export const IP_ALLOCATION: Resource = { ...nephio, kind: "IPAllocation", plural: "ipallocations" };

export const FINALIZER = "ipam.nephio.org/finalizer";
/** `INSTANCE CIDR`: what the object was given, since its spec may be edited to ask for something else. */
export const GRANTED = "ipledger.io/granted";
/** The value of GRANTED on an object that holds nothing of its own. */
export const NOTHING = "nothing";

export const LABEL = {
  instance: "nephio.org/network-instance",
  owner: "nephio.org/allocation-name",
  origin: "nephio.org/origin",
  prefixName: "nephio.org/prefix-name",
  length: "nephio.org/prefix-length",
  family: "nephio.org/address-family",
  pool: "nephio.org/pool",
  gateway: "nephio.org/gateway",
  parentNet: "nephio.org/parent-net",
  parentLength: "nephio.org/parent-prefix-length",
};

/** Each NetworkInstance is a routing domain. Clusters that share a space share those of the same namespace and name. */
export function spaceOf(
  { cluster, functionName }: PrefixContext,
  namespace: string | undefined,
  instance: string,
): string {
  return [cluster.space, functionName, namespace, instance].join("/");
}

const cidr = z.string().transform(parsedBy(parseCidr));
const optionalCidr = z
  .string()
  .transform(parsedBy((text: string) => (text ? parseCidr(text) : undefined)))
  .optional();

const prefixFields = z.object({
  spec: z.object({ prefix: cidr, networkInstance: z.string(), pool: z.boolean().default(false) }),
});
const ipAllocationFields = z.object({
  spec: z
    .object({
      selector: selectorSchema.prefault({}),
      prefix: optionalCidr,
      prefixLength: z.int().min(0, "must be from 0 to 128").max(128, "must be from 0 to 128").default(0),
    })
    .prefault({}),
});

export interface IpPrefixSpec {
  instance: string;
  prefix: Cidr;
  pool: boolean;
}

export interface IpAllocationSpec {
  instance: string;
  selector: Selector;
  prefix?: Cidr;
  /** 0 asks for one address. */
  prefixLength: number;
}

export function readIpPrefix(object: KubeObject): IpPrefixSpec | InputError {
  return attempt(() => {
    const { networkInstance, ...rest } = parse(prefixFields, object).spec;
    return { ...rest, instance: networkInstance };
  });
}

export function readIpAllocation(object: KubeObject): IpAllocationSpec | InputError {
  return attempt(() => {
    const { spec } = parse(ipAllocationFields, object);
    const instance = spec.selector.matchLabels[LABEL.instance];
    if (!instance) throw new InputError("network-instance not found in cr");
    return { ...spec, instance };
  });
}

const text = z.string().optional().catch(undefined);
const anyFields = z.object({
  spec: z
    .object({
      kind: text,
      prefix: text,
      parentPrefix: text,
      networkInstance: text,
      pool: z.boolean().optional(),
      selector: selectorSchema.pick({ matchLabels: true }).optional(),
    })
    .nullish()
    .transform((spec) => spec ?? {}),
  status: z
    .object({
      conditions: z.array(condition).default([]),
      prefix: text,
      allocations: z.record(z.string(), z.record(z.string(), z.string())).default({}),
    })
    .prefault({}),
});

/** What can be read of any of the three kinds, however wrong the rest of it is. */
export const fieldsOf = memoized((object: KubeObject): z.infer<typeof anyFields> => parse(anyFields, object));

/** Later CRDs of the same API version, which we do not serve, give every IPPrefix and IPAllocation a `spec.kind`. */
export function hasSpecKind(object: KubeObject): boolean {
  return fieldsOf(object).spec.kind !== undefined;
}

export function readyOf(object: KubeObject): Condition | undefined {
  return fieldsOf(object).status.conditions.find(({ kind }) => kind === "Ready");
}

export function instanceRefOf(object: KubeObject): Ref | undefined {
  const { spec } = fieldsOf(object);
  const name = spec.networkInstance ?? spec.selector?.matchLabels[LABEL.instance] ?? "";
  return isObjectName(name) ? { kind: INSTANCE.kind, namespace: object.metadata.namespace, name } : undefined;
}

export interface Granted {
  instance: string;
  prefix: Cidr;
}

export function formatGranted({ instance, prefix }: Granted): string {
  return `${instance} ${formatAddress(prefix.address)}/${prefix.length}`;
}

/** What an object was given, by us or by the original. One without a status has nothing: it may be a pasted copy. */
export function grantedTo(object: KubeObject): Granted | undefined {
  const [{ spec, status }, ready] = [fieldsOf(object), readyOf(object)];
  if (!ready || spec.kind !== undefined) return undefined;
  // The original also fails an object that it has served, for instance while its NetworkInstance is not ready.
  const wasServed = ready.reason !== "Failed" || status.prefix || object.metadata.labels[LABEL.origin] === "allocation";
  const inherited = wasServed ? [instanceRefOf(object)?.name, status.prefix || spec.prefix] : [];
  const [instance, written] = object.metadata.annotations[GRANTED]?.split(" ") ?? inherited;
  const prefix = ifValid(() => parseCidr(written ?? ""));
  return instance && isObjectName(instance) && prefix ? { instance, prefix } : undefined;
}
