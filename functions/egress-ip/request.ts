/** Which addresses a Namespace should have, and getting them from the ledger. */

import { assignOrInherit, namingOwners } from "../../shared/allocation/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import { IpSet, parseRange, type Range } from "../../shared/ip/index.ts";
import { isReleasable } from "../../shared/kube/index.ts";
import { type AllocationDetails, type Draft, orRefusal, Refusal } from "../../shared/ledger/index.ts";
import { COOL_DOWN_MS, isOptedIn, wasFoundOptedOut } from "../../shared/openshift/namespace.ts";
import type { Subnet } from "./cloud.ts";
import { detailOf, placementOf } from "./detail.ts";
import { POOL } from "./load.ts";
import { egressIpsOf, FINALIZERS, isAddress, NET_NAMESPACE, specifiedIn } from "./objects.ts";
import { canReceive, holderOf, isOurs, roomFor, subnetOf } from "./placement.ts";
import { REASON } from "./reasons.ts";
import { heldIn, type Reconcile, raise } from "./state.ts";

export type Request =
  | { mode: "none" }
  /** One address in each subnet, of our choosing. */
  | { mode: "any" }
  | { mode: "these"; addresses: string[] }
  /** What it has stays alive, and its annotations stay as they are. */
  | { mode: "as-is"; problem?: string };

export function requestOf(reconcile: Reconcile): Request {
  const { namespace } = reconcile;
  if (isReleasable(namespace, [FINALIZERS.namespace])) return { mode: "none" };
  if (!isOptedIn(namespace)) return { mode: wasFoundOptedOut(namespace, heldIn(reconcile)) ? "as-is" : "none" };
  if (namespace.metadata.deletionTimestamp) return { mode: "as-is" };
  const addresses = specifiedIn(namespace);
  if (addresses instanceof InputError) return { mode: "as-is", problem: addresses.message };
  return addresses.length > 0 ? { mode: "these", addresses } : { mode: "any" };
}

/** Returns the addresses to keep. While any that is asked for cannot be had, none is given up. */
export async function obtain(reconcile: Reconcile, request: Request): Promise<string[]> {
  if (request.mode === "none") return [];
  if (request.mode === "as-is" && request.problem) raise(reconcile, "", "InvalidRequest", request.problem);
  if (request.mode === "any") await obtainAny(reconcile);
  const held = (): string[] => heldIn(reconcile).map(({ range }) => range);
  if (request.mode !== "these") return held();
  for (const address of request.addresses) if (!held().includes(address)) await obtainSpecified(reconcile, address);
  const live = heldIn(reconcile).flatMap((each) => (placementOf(each).wasLive ? [each.range] : []));
  const leaving = live.filter((address) => !request.addresses.includes(address));
  if (!request.addresses.every((address) => held().includes(address))) return held();
  if (leaving.length === 0) return request.addresses;
  const coming = request.addresses.filter((address) => !live.includes(address));
  const staying = live.filter((address) => !leaving.includes(address));
  const room = roomFor(coming, { leaving, staying }, reconcile.layout);
  // Another Namespace of this round would otherwise count on the same room, and give up its addresses too.
  for (const [host, address] of room ?? []) host.arriving.add(address);
  return room ? request.addresses : held();
}

function detailsFor({ namespace }: Reconcile): AllocationDetails {
  return { uid: namespace.metadata.uid, pool: POOL, detail: detailOf({ wasAskedFor: true }) };
}

/** The ledger knows only what we manage: EC2 hands out addresses too, and people set egress addresses by hand. */
async function usedOutsideLedger({ layout, context }: Reconcile): Promise<Set<string>> {
  const listed = [...(await context.kube.list(NET_NAMESPACE)), ...layout.hosts.map(({ object }) => object)].flatMap(
    egressIpsOf,
  );
  return new Set([...layout.interfaces.flatMap(({ addresses }) => addresses), ...listed.filter(isAddress)]);
}

async function obtainSpecified(reconcile: Reconcile, address: string): Promise<void> {
  const { context, owner, layout } = reconcile;
  const [space, range] = [context.cluster.space, parseRange(address)];
  if (!subnetOf(address, layout))
    return raise(
      reconcile,
      address,
      REASON.NoSubnet,
      `${address} is not a usable address of any subnet of the cluster`,
    );
  if (!reconcile.space.taken.overlaps(range) && (await usedOutsideLedger(reconcile)).has(address)) {
    return raise(
      reconcile,
      address,
      REASON.AddressInUse,
      `${address} is in use on ${holderOf(address, layout)?.id ?? "another NetNamespace or a HostSubnet"}`,
    );
  }
  const result = await orRefusal(
    assignOrInherit(context, owner, space, range, (draft, origin) =>
      draft.assign(detailsFor(reconcile), range, origin),
    ),
  );
  if (result instanceof Refusal)
    raise(reconcile, address, result.reason, await namingOwners(context, result, space, range));
}

/**
 * Allocates in all subnets in one commit, so that a reconcile that is cut short leaves all of the addresses or none.
 */
async function obtainAny(reconcile: Reconcile): Promise<void> {
  const { context, owner, layout } = reconcile;
  const allocations = heldIn(reconcile);
  // EC2 gave these away first, or has them where we cannot see: in a delegated prefix, or in another account of a
  // shared VPC. Nobody has been told of them yet.
  const lost = allocations.filter((allocation) => {
    const [holder, placement] = [holderOf(allocation.range, layout), placementOf(allocation)];
    const wasRefused = owner.alarms.some(
      ({ address, reason }) => address === allocation.range && reason === REASON.AssignRefused,
    );
    return !placement.wasLive && (holder ? !isOurs(holder, allocation.range, placement, layout) : wasRefused);
  });
  if (allocations.length > 0 && lost.length === 0) return;
  const subnets =
    allocations.length > 0
      ? lost.flatMap(({ range }) => subnetOf(range, layout) ?? [])
      : layout.subnets.filter((subnet) => layout.hosts.some((host) => canReceive(host, subnet)));
  if (subnets.length === 0)
    return raise(
      reconcile,
      "",
      REASON.NoEligibleHost,
      `no subnet tagged for cluster ${context.config.clusterName} has an eligible host`,
    );

  const used = IpSet.of([...(await usedOutsideLedger(reconcile))].map(parseRange));
  const lowestIn = ({ cidr }: Subnet, taken: IpSet): Range | undefined =>
    IpSet.of([{ first: cidr.first + 4n, last: cidr.last - 1n }])
      .subtract(used)
      .lowestBlock(32, taken);
  const replace = (draft: Draft): void => {
    for (const subnet of subnets) draft.allocate(detailsFor(reconcile), (taken) => lowestIn(subnet, taken));
    for (const allocation of lost) draft.release(allocation, "EC2 has it in use elsewhere", COOL_DOWN_MS);
  };
  const result = await orRefusal(owner.change(context.cluster.space, replace));
  if (result instanceof Refusal) raise(reconcile, "", result.reason, result.message);
}
