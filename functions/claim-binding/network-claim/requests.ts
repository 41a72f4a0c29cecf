/** Pure: what a request asks for, where in its pool that could lie, and the values that it gives. */

import * as z from "zod";
import { InputError, ifValid, within } from "../../../shared/base/errors.ts";
import { parse, suggestion, typedObject } from "../../../shared/base/schema.ts";
import { quote } from "../../../shared/base/text.ts";
import {
  formatAddress,
  formatCidr,
  type IpSet,
  lengthOf,
  parseCidr,
  parseRange,
  type Range,
  sameRange,
  sizeOf,
} from "../../../shared/ip/index.ts";
import type { KubeObject } from "../../../shared/kube/index.ts";
import { entryOf, nextFree, type Offer, preAllocatedIn } from "../offer.ts";
import { POOL_KINDS } from "../pool-kinds.ts";
import { type Pool, unitOf } from "../pools.ts";
import { type Grant, poolKindOf, type Request, request } from "./objects.ts";

/** The CRD has the same limit. A claim's allocations and their history then fit one commit many times over. */
export const MOST_REQUESTS = 32;

export type Form = "address" | "range" | "block";

export function formOfText(value: string): Form {
  return value.includes("/") ? "block" : value.includes("-") ? "range" : "address";
}

/** A pool of prefixes has no single addresses, so a request that says nothing gets one of its blocks. */
export function formOf({ poolRef, count, prefixLength, address }: Request): Form {
  if (count !== undefined) return "range";
  if (prefixLength !== undefined) return "block";
  return address === undefined ? (poolKindOf(poolRef)?.issuesBlocks ? "block" : "address") : formOfText(address);
}

export function formatValue(range: Range, form: Form): string {
  if (form === "block") return formatCidr(range);
  return form === "range" ? `${formatAddress(range.first)}-${formatAddress(range.last)}` : formatAddress(range.first);
}

/** The range that it asks for by name, if any. Throws an InputError. */
export function exactRangeOf({ address, count, prefixLength }: Request): Range | undefined {
  if (address === undefined) return undefined;
  const [range, form] = [parseRange(address), formOfText(address)];
  if (form === "block" && parseCidr(address).address !== range.first)
    throw new InputError(`${quote(address)} has host bits set: ask for ${formatCidr(range)}, or for the address alone`);
  if (count !== undefined && (form !== "range" || sizeOf(range) !== BigInt(count)))
    throw new InputError(`${quote(address)} is not a range of ${count} addresses`);
  if (prefixLength !== undefined && (form !== "block" || lengthOf(range) !== prefixLength))
    throw new InputError(`${quote(address)} is not a /${prefixLength}`);
  return range;
}

/** A request that was removed, and added again in another shape, is not met by what it had. */
export function meets({ request: name, poolRef, value }: Grant, asked: Request): boolean {
  const isItsPool = poolRef.name === asked.poolRef.name && poolKindOf(poolRef) === poolKindOf(asked.poolRef);
  if (name !== asked.name || !isItsPool || formOfText(value) !== formOf(asked)) return false;
  const [range, { count, prefixLength, address }] = [parseRange(value), asked];
  if (address !== undefined) return ifValid(() => sameRange(range, exactRangeOf(asked) as Range)) ?? false;
  return (
    (count === undefined || sizeOf(range) === BigInt(count)) && (prefixLength ?? lengthOf(range)) === lengthOf(range)
  );
}

export function offerFor(form: Form, pool: Offer): IpSet {
  const offered = form === "block" ? pool.forBlocks : pool.addresses;
  return pool.preAllocations ? offered.subtract(preAllocatedIn(pool)) : offered;
}

export function choose(asked: Request, pool: Pool, taken: IpSet): Range | undefined {
  if (formOf(asked) === "block")
    return offerFor("block", pool).tightestBlock(asked.prefixLength ?? pool.blockLength, taken);
  // Loose addresses would break up a pool of prefixes.
  if (unitOf(pool) > 1n) return undefined;
  if (asked.count === undefined) return nextFree(pool, taken, asked.name);
  return offerFor("range", pool).lowestRange(BigInt(asked.count), taken);
}

export function describeRequest(asked: Request, pool: Pool): string {
  if (formOf(asked) === "block") return `/${asked.prefixLength ?? pool.blockLength}`;
  return asked.count === undefined ? "address" : `range of ${asked.count} addresses`;
}

export function grantFor(asked: Request, range: Range, pool: Offer): Grant {
  const [form, { prefix, gateway }] = [formOf(asked), entryOf(pool, range) ?? pool];
  const about = form === "address" && { prefix: `${prefix}`, gateway };
  return { request: asked.name, poolRef: asked.poolRef, value: formatValue(range, form), ...about };
}

const SUFFIXES: Record<Form, string[]> = { address: ["_PREFIX", "_GATEWAY"], range: ["_FIRST", "_LAST"], block: [] };

/** The keys and values of the ConfigMap and of `status.values`. */
export function valuesOf(grants: readonly Grant[]): Record<string, string> {
  const entries = grants.flatMap(({ request: name, value, prefix, gateway }) => {
    const form = formOfText(value);
    const more = form === "range" ? value.split("-") : [prefix, gateway];
    return [[name, value], ...SUFFIXES[form].map((suffix, i) => [name + suffix, more[i]])];
  });
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

const KINDS = POOL_KINDS.map(({ resource }) => resource.kind);
const typedRequest = typedObject({
  ...request.shape,
  name: z
    .string()
    .regex(/^[A-Za-z_]\w{0,62}$/, "must be a variable's name, of up to 63 letters, digits and underscores"),
  poolRef: typedObject(request.shape.poolRef.shape),
});
const manifest = z.object({
  spec: typedObject({ clusterName: z.string().optional(), requests: z.array(typedRequest).min(1).max(MOST_REQUESTS) }),
});

/** Throws an InputError for all that the CRD would refuse, and for what would make the claim wait for ever. */
export function validate(object: KubeObject): void {
  const keys = new Set<string>();
  for (const [i, asked] of parse(manifest, object).spec.requests.entries()) {
    within(`spec.requests[${i}]`, () => {
      const { kind } = asked.poolRef;
      if (!poolKindOf(asked.poolRef))
        throw new InputError(`poolRef: ${quote(kind)} is no kind of pool in that API group${suggestion(kind, KINDS)}`);
      if (asked.count !== undefined && asked.prefixLength !== undefined)
        throw new InputError("set count or prefixLength, not both");
      within("address", () => exactRangeOf(asked));
      for (const key of ["", ...SUFFIXES[formOf(asked)]].map((suffix) => asked.name + suffix)) {
        if (keys.has(key)) throw new InputError(`name: another request gives the key ${key} too`);
        keys.add(key);
      }
    });
  }
}
