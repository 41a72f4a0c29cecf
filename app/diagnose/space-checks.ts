/** The checks of the spaces. */

import { compare, listSome } from "../../shared/base/text.ts";
import type { Finding } from "../../shared/controller/index.ts";
import { overlapFinding, overlapsOf } from "../../shared/fleet/sources.ts";
import { formatRange, IpSet, parseRange } from "../../shared/ip/index.ts";
import { awaitedBy, gateOf, isPoolSpace, type Ledger, outerSpaceOf } from "../../shared/ledger/index.ts";
import type { Pool } from "../addresses/pool-listing.ts";
import { found, type Inquiry, type Verdict } from "./inquiry.ts";

export async function freezes({ spaces }: Inquiry): Promise<Verdict> {
  return (await spaces()).flatMap(({ name: space, frozen }) =>
    frozen ? found("notice", "SpaceFrozen", `space ${space} is frozen: ${frozen.reason}`, { space }) : [],
  );
}

/** A joining cluster waits for its own import too, which is the operator's doing and concerns no other cluster. */
export async function closed({ spaces, ledger, clusters }: Inquiry): Promise<Verdict> {
  const gates = (await spaces()).filter(({ name }) => gateOf(name) === name);
  return gates.flatMap((gate) => {
    const waitOf = (severity: Finding["severity"], cluster?: string): Finding[] => {
      const awaited = listSome(awaitedBy(cluster ?? "", gate, ledger.expectedMembers(gate.name)));
      return awaited
        ? found(severity, "ImportPending", `nothing is issued until ${awaited} is imported`, {
            space: gate.name,
            cluster,
          })
        : [];
    };
    return [...waitOf("problem"), ...clusters.flatMap(({ name, joining }) => (joining ? waitOf("notice", name) : []))];
  });
}

/** These are in the space's document as soon as an import has recorded them, before any sweep. */
export async function duplicates({ spaces }: Inquiry): Promise<Verdict> {
  return (await spaces()).flatMap(({ name: space, contested }) =>
    contested.flatMap(({ range }) =>
      found("problem", "Contested", `${range} has more than one holder`, { space, address: range }),
    ),
  );
}

/** Compares each space's document with its owners' documents. */
export async function holders({ ledger, spaces }: Inquiry): Promise<Verdict> {
  const findings: Finding[] = [];
  for (const { name: space } of await spaces()) {
    const stored = await ledger.space(space);
    const allocations = (await ledger.allocationsIn(space)).map(({ allocation }) => allocation);
    const held = IpSet.of(
      allocations.flatMap(({ nests, source, range }) => (nests || source ? [] : [parseRange(range)])),
    );
    const listed = allocations.flatMap(({ source, range, note = "" }) =>
      source ? [{ key: "", range: parseRange(range), note }] : [],
    );
    if (listed.length > 0)
      findings.push(...overlapsOf(listed, await ledger.ownAllocationsIn(stored)).map(overlapFinding));
    for (const address of stored.taken.subtract(held).ranges.map(formatRange))
      findings.push(
        ...found("problem", "Leaked", `${address} is taken in space ${space}, but has no holder`, { space, address }),
      );
  }
  return findings;
}

/** Signs that two spaces are one network. Each address could then be issued once in each. */
export async function overlaps({ ledger, ...inquiry }: Inquiry): Promise<Verdict> {
  const pools = (await inquiry.pools()).flatMap((each) => (each.error ? [] : each.pools));
  const findings = sameNetworks(pools.filter(({ nested, space }) => !nested && !isPoolSpace(space))).flatMap(
    (group) => {
      const spaces = [...new Set(group.map(({ space }) => space))];
      const names = listSome(group.map(({ name, cluster }) => `${name} in cluster ${cluster}`));
      const gateway = group[0]?.gateway ? `gateway ${group[0].gateway}` : "no gateway";
      const message = `spaces ${listSome(spaces)} offer the same addresses, with ${gateway} (${names}). If they are one network, put them in one space`;
      return found("warning", "SpaceOverlap", message, { space: spaces[0] });
    },
  );
  const reported = new Set<string>();
  for (const { name, space, addresses } of pools.filter(({ nested }) => nested)) {
    const outer = outerSpaceOf(space);
    const shared = reported.has(space) ? undefined : await usedIn(outer, addresses, pools, ledger);
    if (!shared || shared.isEmpty) continue;
    reported.add(space);
    const message = `${name} in space ${space} covers ${listSome(shared.ranges.map(formatRange))}, which space ${outer} uses too. If they are one network, give them separate ranges`;
    findings.push(...found("warning", "SpaceOverlap", message, { space }));
  }
  return findings;
}

/** What is held there or, where nothing is yet, on offer. */
async function usedIn(space: string, addresses: IpSet, pools: readonly Pool[], ledger: Ledger): Promise<IpSet> {
  const held = addresses.intersect((await ledger.space(space)).taken);
  const offers = pools.flatMap((pool) => (pool.space === space ? [addresses.intersect(pool.addresses)] : []));
  return held.isEmpty ? offers.reduce((all, each) => all.union(each), held) : held;
}

/** Groups of overlapping pools that have one gateway and lie in more than one space. */
function sameNetworks(pools: readonly Pool[]): Pool[][] {
  const groups: { pools: Pool[]; addresses: IpSet }[] = [];
  const lowest = ({ addresses }: Pool): bigint => addresses.ranges[0]?.first ?? 0n;
  for (const pool of pools.toSorted((a, b) => compare(lowest(a), lowest(b)))) {
    const group = groups.find(
      ({ pools: [first], addresses }) =>
        first?.gateway === pool.gateway && !addresses.intersect(pool.addresses).isEmpty,
    );
    if (group)
      Object.assign(group, { pools: [...group.pools, pool], addresses: group.addresses.union(pool.addresses) });
    else groups.push({ pools: [pool], addresses: pool.addresses });
  }
  return groups.map((group) => group.pools).filter((group) => group.some(({ space }) => space !== group[0]?.space));
}
