/**
 * Moving an address: record, EC2, off the old HostSubnets, onto the new one, confirm. Any reconcile can finish
 * a move that another began.
 *
 * Two HostSubnets never list one address, because a reconcile commits after it has read the hosts, writes to them on
 * the versions that it read, and changes every earlier target before it lists the address on a new one.
 * A late EC2 call cannot be prevented. It shows as a mismatch, and is repaired.
 */

import { backoff, pause } from "../../shared/base/clock.ts";
import { CloudError } from "../../shared/base/errors.ts";
import type { Reason } from "../../shared/controller/index.ts";
import { parseRange } from "../../shared/ip/index.ts";
import { metadataPatch } from "../../shared/kube/index.ts";
import type { Allocation } from "../../shared/ledger/index.ts";
import { PREFIX } from "../../shared/openshift/namespace.ts";
import { HOST_SUBNET } from "../../shared/openshift/network.ts";
import type { Interface } from "./cloud.ts";
import { placed, placementOf, retarget } from "./detail.ts";
import { egressIpsOf, FENCE, FINALIZERS, isAutomatic, offersPlaceFor } from "./objects.ts";
import { chooseHost, type Host, holderOf, isAt, isOurs, lists, subnetOf } from "./placement.ts";
import { REASON } from "./reasons.ts";
import { commitPlacement, heldIn, isSecondOwner, type Reconcile, raise } from "./state.ts";

/** With the pauses between them, about ten seconds. After that a reminder or the sweep takes it up again. */
const MOST_CONFIRMATION_READS = 11;

export type Verdict = { host: Host; isThere: boolean } | { reason: Reason; problem: string } | "not-ours-to-place";

/** Pure. `barred` is the hosts that this address may not use. */
export function judge(reconcile: Reconcile, allocation: Allocation, barred: ReadonlySet<string>): Verdict {
  const { layout, namespace, context } = reconcile;
  const [address, placement] = [allocation.range, placementOf(allocation)];
  if (layout.hosts.some((host) => isAutomatic(host.object) && lists(host, address))) return "not-ours-to-place";
  // The rollback of a migration gives hosts egressCIDRs, and leaves the addresses for the SDN master to place.
  const isLeftToMaster =
    placement.phase === "unplaced" &&
    egressIpsOf(reconcile.net).includes(address) &&
    !layout.hosts.some((host) => lists(host, address)) &&
    layout.hosts.some((host) => offersPlaceFor(host.object, address));
  if (isLeftToMaster) return "not-ours-to-place";
  if (isSecondOwner(reconcile, allocation))
    return { reason: "Contested", problem: `${address} has another holder too` };
  const subnet = subnetOf(address, layout);
  if (!subnet) return { reason: REASON.NoSubnet, problem: `${address} is in no subnet that is tagged for the cluster` };
  const holder = holderOf(address, layout);
  if (holder && !isOurs(holder, address, placement, layout)) {
    return {
      reason: REASON.ForeignHolder,
      problem: `${address} is on ${holder.id}, which is not ours, so it is not taken`,
    };
  }
  const siblings = heldIn(reconcile).flatMap(({ range }) => (range === address ? [] : [range]));
  const host = chooseHost(address, subnet, placement, layout, { barred, siblings });
  if (!host)
    return {
      reason: REASON.NoRoom,
      problem: `no eligible host in ${subnet.id} has room for ${address}, which stays reserved`,
    };
  return { host, isThere: isAt(host, address, namespace.metadata.name, placement, layout, context.config.ec2Writes) };
}

/** Takes each address as far as its new HostSubnet, and returns those that EC2 has yet to confirm. */
export async function beginMoves(reconcile: Reconcile, addresses: readonly string[]): Promise<Allocation[]> {
  const occupied = new Set<string>();
  const begun: Allocation[] = [];
  for (let allocation of heldIn(reconcile).filter(({ range }) => addresses.includes(range))) {
    const full = new Set<string>();
    for (;;) {
      const verdict = judge(reconcile, allocation, new Set([...occupied, ...full]));
      if (verdict === "not-ours-to-place") break;
      if ("reason" in verdict) {
        raise(reconcile, allocation.range, verdict.reason, verdict.problem);
        break;
      }
      const { host, isThere } = verdict;
      if (!isThere) {
        for (const other of reconcile.layout.hosts) other.arriving.delete(allocation.range);
        host.arriving.add(allocation.range);
        const target = { phase: "moving", host: host.name, interface: host.interface?.id ?? "" } as const;
        allocation = await commitPlacement(
          reconcile,
          allocation,
          retarget(placementOf(allocation), target, holderOf(allocation.range, reconcile.layout)?.id),
        );
        const answer = await assignInEc2(reconcile, allocation, target.interface);
        if (answer !== "assigned") host.arriving.delete(allocation.range);
        if (answer === "refused") break;
        if (answer === "full") {
          full.add(host.name);
          continue;
        }
        await listOnlyOn(reconcile, allocation, host);
        begun.push(allocation);
      }
      occupied.add(host.name);
      break;
    }
  }
  return begun;
}

async function assignInEc2(
  reconcile: Reconcile,
  { range: address, space }: Allocation,
  target: string,
): Promise<"assigned" | "full" | "refused"> {
  const { owner, layout, context } = reconcile;
  const holder = holderOf(address, layout);
  if (!context.config.ec2Writes || holder?.id === target) return "assigned";
  try {
    // Reassignment is safe, because `judge` has found that the interface which has the address is ours.
    await context.cloud.ec2.assign(target, address, holder !== undefined);
  } catch (error) {
    if (error instanceof CloudError && error.code === "PrivateIpAddressLimitExceeded") return "full";
    if (!(error instanceof CloudError && error.code === "InvalidParameterValue")) throw error;
    // Some interface has the address after all. If that is the target, our read was late, or the SDK's retry of this
    // very call got there first. We read only a few times, since the next round is waiting for this one.
    const found = await untilEc2Shows(reconcile, address, subnetOf(address, layout)?.id ?? "", Boolean, 4);
    if (!found) {
      raise(
        reconcile,
        address,
        REASON.AssignRefused,
        `${address} is on no interface that we can see, but: ${error.message}`,
      );
      return "refused";
    }
    if (found.id !== target) throw error;
  }
  await owner.confirm().catch(async (error: unknown) => {
    // This reconcile stalled. If the address was released meanwhile, nobody else would take it off the interface again.
    if ((await context.ledger.allocationsAt(parseRange(address), space)).length === 0)
      await unassign(reconcile, target, address);
    throw error;
  });
  return "assigned";
}

/** With no `target`, takes the address off every HostSubnet. */
async function listOnlyOn(
  { layout, namespace, context }: Reconcile,
  allocation: Allocation,
  target?: Host,
): Promise<void> {
  const { range: address, tenure } = allocation;
  const { formerHosts, epoch } = placementOf(allocation);
  const write = (host: Host, annotations: Record<string, string | null>, add?: string): Promise<void> =>
    host.inTurn(async () => {
      const metadata = metadataPatch(host.object, { annotations, add });
      if (lists(host, address) === (host === target) && Object.keys(metadata).length === 0) return;
      const others = egressIpsOf(host.object).filter((each) => each !== address);
      const egressIPs = host === target ? [...others, address] : others;
      host.object = await context.kube.patch(HOST_SUBNET, host.object, { metadata, egressIPs });
    });
  for (const host of layout.hosts) {
    if (host === target || isAutomatic(host.object)) continue;
    const needsFence = formerHosts.includes(host.name) && !lists(host, address);
    const isMentioned = lists(host, address) || PREFIX + address in host.object.metadata.annotations;
    if (needsFence || isMentioned)
      await write(host, { [PREFIX + address]: null, ...(needsFence && { [FENCE]: `${tenure}/${epoch}` }) });
  }
  if (target) await write(target, { [PREFIX + address]: namespace.metadata.name }, FINALIZERS.host);
}

/** Returns whether EC2 shows the address on its target. Only then is the move recorded as complete. */
export async function confirmMove(reconcile: Reconcile, allocation: Allocation): Promise<boolean> {
  const placement = placementOf(allocation);
  if (reconcile.context.config.ec2Writes) {
    const isThere = (holder: Interface | undefined): boolean => holder?.id === placement.interface;
    const subnetId = subnetOf(allocation.range, reconcile.layout)?.id ?? "";
    if (
      !isThere(holderOf(allocation.range, reconcile.layout)) &&
      !isThere(await untilEc2Shows(reconcile, allocation.range, subnetId, isThere))
    )
      return false;
  }
  await commitPlacement(reconcile, allocation, placed(placement));
  return true;
}

/** Takes an address off its HostSubnet and its interface. It stays in the ledger. */
export async function beginRelease(reconcile: Reconcile, before: Allocation): Promise<Allocation> {
  const { layout, context } = reconcile;
  // Another Namespace has this address too. It stays on its host and interface, or that Namespace would lose its
  // egress.
  if (reconcile.space.isContested(parseRange(before.range))) return before;
  const holder = holderOf(before.range, layout);
  const ours = holder && isOurs(holder, before.range, placementOf(before), layout) ? holder.id : undefined;
  const placement = retarget(placementOf(before), { phase: "releasing", host: "", interface: "" }, ours);
  const allocation = await commitPlacement(reconcile, before, placement);
  await listOnlyOn(reconcile, allocation);
  // EC2's reads may be late, so it is unassigned even from interfaces on which the read did not show it.
  for (const id of context.config.ec2Writes ? placement.formerInterfaces : [])
    await unassign(reconcile, id, allocation.range);
  if (context.config.ec2Writes && ours)
    layout.hosts.find((host) => host.interface?.id === ours)?.departed.add(allocation.range);
  return allocation;
}

export async function confirmRelease(reconcile: Reconcile, allocation: Allocation): Promise<boolean> {
  const { phase, formerInterfaces } = placementOf(allocation);
  const subnet = subnetOf(allocation.range, reconcile.layout);
  if (phase !== "releasing" || !subnet || !reconcile.context.config.ec2Writes) return true;
  const isOff = (holder: Interface | undefined): boolean =>
    !holder ||
    !(
      formerInterfaces.includes(holder.id) || reconcile.layout.hosts.some((host) => host.interface?.id === holder.id)
    ) ||
    holder.primaryAddress === allocation.range;
  return isOff(await untilEc2Shows(reconcile, allocation.range, subnet.id, isOff));
}

async function unassign({ context }: Reconcile, interfaceId: string, address: string): Promise<void> {
  await context.cloud.ec2.unassign(interfaceId, address).catch((error: unknown) => {
    if (!isRefusal(error, /not assigned to interface|InvalidNetworkInterfaceID\.NotFound/)) throw error;
  });
}

function isRefusal(error: unknown, text: RegExp): boolean {
  return error instanceof CloudError && error.kind === "refused" && text.test(error.message);
}

/** Returns the holder that the last read showed. */
async function untilEc2Shows(
  { context }: Reconcile,
  address: string,
  subnetId: string,
  isExpected: (holder: Interface | undefined) => boolean,
  mostReads = MOST_CONFIRMATION_READS,
): Promise<Interface | undefined> {
  for (let reads = 1; ; reads++) {
    const holder = await context.cloud.ec2.holderOf(address, subnetId);
    if (isExpected(holder) || reads === mostReads) return holder;
    await pause(context.clock, backoff(context.clock, reads - 1, 100, 2000));
  }
}
