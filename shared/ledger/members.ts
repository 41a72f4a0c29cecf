/**
 * A member of a space is one function of one cluster. The members are listed in the space's own document, on which
 * every commit there is conditional, so they hold for every process whatever its config says.
 *
 * An epoch is a counter that rises with each change to the cluster records. A member keeps the epoch of its last
 * change.
 */
import { clusterOf, type Member, memberName } from "./documents.ts";
import type { Space } from "./space.ts";

/**
 * Where a function's addresses live: in its cluster's spaces, or in spaces of its own such as one for each
 * NetworkInstance.
 */
export const SCOPES = ["in-cluster-space", "in-own-spaces"] as const;
export type Scope = (typeof SCOPES)[number];

/** A cluster's place in the fleet, as a config or its record states it. */
export interface ClusterShape {
  name: string;
  space: string;
  allowedSpaces: readonly string[];
  /** By function, for those that hold addresses. */
  scopes: Readonly<Record<string, Scope>>;
  joining?: boolean;
  /** In a config: the functions that would run by default, and that it sets to `false`. */
  switchedOff?: readonly string[];
  /** In a config: the switches of its functions that are on, such as `metal3`. */
  switchedOn?: readonly string[];
  /** For a discovered cluster, which is neither registered nor imported: the epoch of its record. */
  discoveredEpoch?: number;
}

export interface Membership {
  /** The space that lists the member. See `gateOf`. */
  gate: string;
  member: string;
}

/** The memberships of a cluster's functions, or of one of them. */
export function membershipsOf({ name, space, allowedSpaces, scopes }: ClusterShape, only?: string): Membership[] {
  return Object.entries(scopes).flatMap(([functionName, scope]) => {
    if (only !== undefined && functionName !== only) return [];
    const gates = scope === "in-own-spaces" ? [`${space}/${functionName}`] : new Set([space, ...allowedSpaces]);
    return [...gates].map((gate) => ({ gate, member: memberName(name, functionName) }));
  });
}

export function gatesOf(cluster: ClusterShape, functionName?: string): string[] {
  return [...new Set(membershipsOf(cluster, functionName).map(({ gate }) => gate))];
}

/** A member that a config names, and that its space may not have heard of yet. */
export interface ExpectedMember {
  member: string;
  joining?: boolean;
}

export function presentMembers({ members }: Space): string[] {
  return Object.keys(members).filter((name) => !members[name]?.left);
}

export function isImportedIn({ members }: Space, name: string): boolean {
  return members[name]?.imported === true && !members[name].left;
}

/** The members whose import `cluster` must wait for. Only its own cluster waits for one that is joining. */
export function awaitedBy(cluster: string, gate: Space, expected: readonly ExpectedMember[]): string[] {
  const stored = Object.entries(gate.members).map(([member, { joining }]) => ({ member, joining }));
  const awaited = [...expected, ...stored].filter(({ member, joining }) => {
    const { imported, left } = gate.members[member] ?? {};
    return !imported && !left && (!joining || clusterOf(member) === cluster);
  });
  return [...new Set(awaited.map(({ member }) => member))];
}

/** What a process had seen of the cluster records when it found its config in agreement with them. */
export interface SeenEpoch {
  epoch: number;
  /** Without one, as for a reservation, a change to any member counts. */
  member?: string;
  /** For a function with pools: its cluster's space, and whether the pools there were independent. */
  pools?: { gate: string; areIndependent: boolean };
}

export function isOutdated({ name, members, pools: now }: Space, { epoch, member, pools }: SeenEpoch): boolean {
  if (pools?.gate === name && pools.areIndependent !== (now === "independent")) return true;
  const concerned = member === undefined ? Object.values(members) : [members[member]];
  return concerned.some((each) => (each?.epoch ?? 0) > epoch);
}

/**
 * Applies a step only to a member that has not had it or a later one, so a repeated or stalled step changes nothing.
 */
export function withMemberAt(gate: Space, name: string, epoch: number, next: (before?: Member) => Member): Space {
  const before = gate.members[name];
  return (before?.epoch ?? 0) >= epoch ? gate : gate.withMember(name, { ...next(before), epoch });
}

/** Closes the space to every cluster until these members have been imported again. */
export function awaiting(gate: Space, names: readonly string[], importRequest: string): Space {
  return names.reduce((space, name) => {
    const { joining: _, ...before } = space.members[name] ?? { imported: false };
    return before.left ? space : space.withMember(name, { ...before, imported: false, importRequest });
  }, gate);
}
