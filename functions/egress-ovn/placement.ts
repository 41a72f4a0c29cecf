/** OVN places addresses, and its Events about them expire. So why one is not placed is worked out from the objects. */

import { isDeepStrictEqual } from "node:util";
import type { Raised } from "../../shared/allocation/index.ts";
import { groupBy } from "../../shared/base/lists.ts";
import { memoized } from "../../shared/base/memoized.ts";
import { listSome, quote, shorten } from "../../shared/base/text.ts";
import { defineReasons } from "../../shared/controller/index.ts";
import { familyOf, parseRange, type Range } from "../../shared/ip/index.ts";
import type { Allocation, Owner } from "../../shared/ledger/index.ts";
import type { OvnContext } from "./config.ts";
import { ASSIGNABLE, type EgressNode, HOST_CIDRS, hasRoom } from "./nodes.ts";
import { canonical, type EgressIp } from "./objects.ts";
import { readScene, type Scene } from "./scene.ts";

export const REASON = defineReasons({
  AlreadySelected: "Make the other EgressIP leave this Namespace out, or take the Namespace's opt-in away.",
  NoEgressNode: `Label a node with ${ASSIGNABLE}, in a subnet that has one of the configured ranges.`,
  NoSpareNode: `Label another node of that subnet with ${ASSIGNABLE}.`,
  NotPlaced: "Mend what the message names. OVN then places the address by itself.",
});

/** By node: the addresses that are placed on it. */
const placedOn = memoized((egressIps: readonly EgressIp[]) => {
  const all = egressIps.flatMap(({ placed }) => [...placed]);
  const parsed = all.flatMap(([address, node]) =>
    canonical(address) ? [{ address, node, range: parseRange(address) }] : [],
  );
  return groupBy(parsed, ({ node }) => node);
});

/** Pure. The nodes that could take an address now, or why there are none. It goes through OVN's own conditions. */
export function nodesFor(address: string, egressIp: EgressIp, { hosts, egressIps }: Scene): EgressNode[] | string {
  const range = parseRange(address);
  const othersOn = ({ name }: EgressNode): Range[] =>
    (placedOn(egressIps).get(name) ?? []).flatMap((each) => (each.address === address ? [] : each.range));
  const conditions: [(node: EgressNode) => boolean, (names: string) => string][] = [
    [(node) => node.subnets.covers(range), (names) => `it is in the subnet of no labelled node (${names})`],
    [(node) => node.isReady, (names) => `no labelled node of its subnet is Ready (${names})`],
    [
      (node) => [...egressIp.placed].every(([each, name]) => name !== node.name || each === address),
      (names) => `each labelled node of its subnet has another address of this EgressIP (${names})`,
    ],
    [
      (node) => hasRoom(node, familyOf(range.first), othersOn(node)),
      (names) => `each labelled node of its subnet is full (${names})`,
    ],
  ];
  let left = hosts;
  if (left.length === 0) return `no node has the label ${ASSIGNABLE}`;
  for (const [holds, describe] of conditions) {
    if (!left.some(holds)) return describe(listSome(left.map(({ name }) => name)));
    left = left.filter(holds);
  }
  return left;
}

/** Pure. */
export function whyNotPlaced(address: string, egressIp: EgressIp, scene: Scene): string {
  const [unparsable] = egressIp.unparsable;
  if (unparsable !== undefined)
    return `spec.egressIPs has ${quote(unparsable)}, which is no address and stalls them all`;
  const host = scene.nodes.find(({ addresses }) => addresses.covers(parseRange(address)));
  if (host) return `it is an address of node ${host.name} itself`;
  const rival = scene.egressIps.find(({ name, placed }) => name !== egressIp.name && placed.has(address));
  if (rival) return `EgressIP ${rival.name} has it`;
  const refusal = scene.cloudConfigs.find((each) => each.address === address)?.refusal;
  if (refusal) return `the cloud refuses it: ${shorten(refusal.replace(/,? request id: \S+/i, ""), 300)}`;
  const stalling = listSome(scene.nodes.flatMap(({ name, stallsPlacement }) => (stallsPlacement ? [name] : [])));
  if (stalling) return `OVN places no new address while a node lacks a valid ${HOST_CIDRS} annotation (${stalling})`;
  const nodes = nodesFor(address, egressIp, scene);
  return typeof nodes === "string"
    ? nodes
    : `${listSome(nodes.map(({ name }) => name))} could take it, so OVN cannot reach them, or its cluster manager is down`;
}

/**
 * Notes in the ledger which of an owner's addresses have been placed, and since when the others are missing. Returns an
 * alarm for each that has been missing for longer than the grace period.
 */
export async function followPlacement(context: OvnContext, owner: Owner, egressIp: EgressIp): Promise<Raised[]> {
  const now = context.clock.now();
  const own = (): Allocation[] =>
    owner.allocations.filter(({ state, range }) => state === "held" && egressIp.wanted.includes(range));
  const detailFor = ({ range, detail: { missingSince = new Date(now).toISOString(), ...rest } = {} }: Allocation) =>
    egressIp.placed.has(range) ? { ...rest, wasLive: "true" } : { ...rest, missingSince };
  const changed = own().filter((each) => !isDeepStrictEqual(detailFor(each), each.detail));
  if (changed.length > 0)
    await owner.change(context.cluster.space, (draft) => {
      for (const each of changed) draft.amend(each, { detail: detailFor(each) });
    });
  const overdue = own().filter(
    ({ detail }) => now - Date.parse(detail?.missingSince ?? "") >= context.config.graceSeconds * 1000,
  );
  if (overdue.length === 0) return [];
  const scene = await readScene(context);
  return overdue.map(({ range: address }) => ({
    address,
    reason: REASON.NotPlaced,
    message: `${address} of EgressIP ${egressIp.name} is not placed: ${whyNotPlaced(address, egressIp, scene)}`,
  }));
}
