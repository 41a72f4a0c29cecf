/** A pool kind is an adapter: it says which addresses its spec offers. The claim lifecycle knows no kind. */

import * as z from "zod";
import { InputError, within } from "../../shared/base/errors.ts";
import { parse, parsedBy } from "../../shared/base/schema.ts";
import {
  type Address,
  bitsOf,
  blockAround,
  contains,
  edgesOf,
  familyOf,
  formatCidr,
  formatRange,
  IpSet,
  parseAddress,
  parseCidr,
  parseRange,
  single,
} from "../../shared/ip/index.ts";
import { type KubeObject, type Resource, refKindOf } from "../../shared/kube/index.ts";
import { METAL3_POOL } from "./metal3/objects.ts";
import { METAL3_FIELDS, metal3Offer } from "./metal3/offer.ts";
import { apiOf, IPAM_GROUP } from "./objects.ts";
import type { Offer } from "./offer.ts";

export interface PoolKind {
  resource: Resource;
  finalizers: { claim: string; address: string; pool: string };
  /** Whether an IPAddress of this kind stands for a block, with the block's length in `prefix`. */
  issuesBlocks: boolean;
  /** Whether the CRD has `status.ipAddresses`. */
  hasCounts: boolean;
  /** Matches the name or image of the controller that serves it otherwise. */
  original: RegExp;
  /** The fields that its spec may have. */
  fields: z.ZodRawShape;
  /** Throws an InputError that names the field. */
  offer(pool: KubeObject): Offer;
}

/** Far above any hand-written pool, and low enough that reading a pool stays quick. */
const MOST_ENTRIES = 10_000;

const ranges = z.array(z.string().transform(parsedBy(parseRange))).max(MOST_ENTRIES);
const cidr = z.string().transform(parsedBy(parseCidr));
const gateway = z.string().optional();

/** A link-local gateway may name its interface, as in `fe80::1%eth0`. */
export function parseGateway(text: string): Address {
  return parseAddress(text.includes(":") ? text.replace(/%.+/, "") : text);
}

/** Checks the two fields that every kind copies, and returns the gateway's address, if there is one. */
function checkCopiedFields(sample: Address, prefix: number, gatewayText: string | undefined): Address[] {
  if (prefix < 0 || prefix > bitsOf(sample)) throw new InputError(`spec.prefix: must be from 0 to ${bitsOf(sample)}`);
  if (!gatewayText) return [];
  const address = within("spec.gateway", () => parseGateway(gatewayText));
  if (familyOf(address) !== familyOf(sample))
    throw new InputError(`spec.gateway: is not IPv${familyOf(sample)} like the pool`);
  return [address];
}

const openShiftSpec = z.object({ spec: z.object({ "address-cidr": cidr, prefix: z.int(), gateway }) });

const openShiftPool: PoolKind = {
  resource: {
    group: "ipamcontroller.openshift.io",
    versions: ["v1"],
    kind: "IPPool",
    plural: "ippools",
    namespaced: true,
  },
  finalizers: {
    claim: "ipledger.io/release-address",
    address: "ipledger.io/protect-address",
    pool: "ipledger.io/protect-pool",
  },
  issuesBlocks: false,
  hasCounts: false,
  original: /machine-ipam-controller/,
  fields: { ...openShiftSpec.shape.spec.shape, nameserver: z.unknown().optional() },
  offer(pool) {
    const { "address-cidr": block, prefix, gateway } = parse(openShiftSpec, pool).spec;
    const forBlocks = IpSet.of([block]).subtract(IpSet.of(checkCopiedFields(block.first, prefix, gateway).map(single)));
    const addresses = forBlocks.subtract(IpSet.of(edgesOf(block)));
    return { addresses, forBlocks, blockLength: bitsOf(block.first), prefix, gateway: gateway || undefined };
  },
};

const addressPoolSpec = z.object({
  spec: z.object({
    addresses: ranges,
    excludedAddresses: ranges.default([]),
    prefix: z.int(),
    gateway,
    allocateReservedIPAddresses: z.boolean().default(false),
    addressReuseGracePeriodSeconds: z.int().min(0).default(0),
  }),
});

const graceField = z.object({ spec: addressPoolSpec.shape.spec.pick({ addressReuseGracePeriodSeconds: true }) });

/** How long a deleted claim and its IPAddress stay. It holds whatever else is wrong with the pool. */
export function graceSecondsOf(pool: KubeObject): number {
  return graceField.safeParse(pool).data?.spec.addressReuseGracePeriodSeconds ?? 0;
}

function addressPoolOffer(pool: KubeObject): Offer {
  const { spec } = parse(addressPoolSpec, pool);
  const listed = IpSet.of(spec.addresses);
  const lowest = listed.ranges[0]?.first;
  if (lowest === undefined) throw new InputError("spec.addresses: is empty");
  const gateways = checkCopiedFields(lowest, spec.prefix, spec.gateway).map(single);
  const subnet = blockAround(lowest, spec.prefix);
  for (const [i, range] of spec.addresses.entries()) {
    if (!contains(subnet, range))
      throw new InputError(`spec.addresses[${i}]: ${formatRange(range)} is outside the subnet ${formatCidr(subnet)}`);
  }
  for (const [i, { first }] of spec.excludedAddresses.entries()) {
    if (familyOf(first) !== familyOf(lowest))
      throw new InputError(`spec.excludedAddresses[${i}]: is not IPv${familyOf(lowest)} like the pool`);
  }
  const forBlocks = listed.subtract(IpSet.of([...gateways, ...spec.excludedAddresses]));
  return {
    addresses: forBlocks.subtract(IpSet.of(spec.allocateReservedIPAddresses ? [] : edgesOf(subnet))),
    forBlocks,
    blockLength: bitsOf(lowest),
    prefix: spec.prefix,
    gateway: spec.gateway || undefined,
  };
}

const prefixPoolSpec = z.object({
  spec: z.object({
    prefixes: z.array(cidr).max(MOST_ENTRIES),
    allocationPrefixLength: z.int().min(1).max(128).default(64),
    excludedPrefixes: ranges.default([]),
    gateway,
  }),
});

function prefixPoolOffer(pool: KubeObject): Offer {
  const { prefixes, allocationPrefixLength: length, excludedPrefixes, gateway } = parse(prefixPoolSpec, pool).spec;
  if (!prefixes[0]) throw new InputError("spec.prefixes: is empty");
  for (const [i, prefix] of prefixes.entries()) {
    if (familyOf(prefix.first) !== 6) throw new InputError(`spec.prefixes[${i}]: is not IPv6`);
    if (prefix.address !== prefix.first) throw new InputError(`spec.prefixes[${i}]: has host bits set`);
    if (prefix.length > length)
      throw new InputError(`spec.prefixes[${i}]: is smaller than the /${length} that the pool hands out`);
  }
  const gateways = IpSet.of(checkCopiedFields(prefixes[0].first, length, gateway).map(single));
  const addresses = IpSet.of(prefixes).subtract(IpSet.of(excludedPrefixes));
  return {
    addresses,
    forBlocks: addresses.subtract(gateways),
    blockLength: length,
    prefix: length,
    gateway: gateway || undefined,
  };
}

/** The in-cluster provider's kinds, under its own finalizers: what it left is ours to remove, and it can come back. */
function inClusterKind(kind: string, offer: PoolKind["offer"]): PoolKind {
  return {
    resource: {
      group: IPAM_GROUP,
      versions: ["v1alpha2"],
      kind,
      plural: `${kind.toLowerCase()}s`,
      namespaced: !kind.startsWith("Global"),
    },
    finalizers: {
      claim: `${IPAM_GROUP}/ReleaseAddress`,
      address: `${IPAM_GROUP}/ProtectAddress`,
      pool: `${IPAM_GROUP}/ProtectPool`,
    },
    issuesBlocks: offer === prefixPoolOffer,
    hasCounts: true,
    original: /ipam-(provider-)?in-cluster|in-cluster-ipam|caip-in-cluster/,
    fields: (offer === prefixPoolOffer ? prefixPoolSpec : addressPoolSpec).shape.spec.shape,
    offer,
  };
}

export const METAL3_KIND: PoolKind = {
  resource: METAL3_POOL,
  finalizers: {
    claim: "ipam.metal3.io/ipaddressclaim",
    address: "ipam.metal3.io/ipaddress",
    pool: "ippool.ipam.metal3.io",
  },
  issuesBlocks: false,
  hasCounts: false,
  original: /ip-address-manager|ipam-metal3|^ipam-webhook-service$/,
  fields: METAL3_FIELDS,
  offer: metal3Offer,
};

export const DEFAULT_KINDS: readonly PoolKind[] = [
  openShiftPool,
  inClusterKind("InClusterIPPool", addressPoolOffer),
  inClusterKind("GlobalInClusterIPPool", addressPoolOffer),
  inClusterKind("InClusterPrefixPool", prefixPoolOffer),
  inClusterKind("GlobalInClusterPrefixPool", prefixPoolOffer),
];

export const POOL_KINDS: readonly PoolKind[] = [...DEFAULT_KINDS, METAL3_KIND];

/** The kind of the pool that a reference or an allocation names. */
export function poolKindCalled(refKind: string): PoolKind | undefined {
  return POOL_KINDS.find(({ resource }) => refKindOf(resource) === refKind);
}

/** For a claim or an IPAddress of a pool of this kind. */
export function finalizerOf({ finalizers }: PoolKind, object: { kind: string; alias?: string }): string {
  const api = apiOf(object);
  return (api.finalizers ?? finalizers)[object.kind === api.claim.kind ? "claim" : "address"];
}
