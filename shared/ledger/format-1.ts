/**
 * Format 1 had no cluster records. They follow from each cluster's UID in `meta`, and from the members of the spaces.
 */
import type { ClusterRecord, ClusterRecords } from "./clusters.ts";
import { clusterOf, decode, memberName, metaDocument, ownerDocument } from "./documents.ts";
import type { Membership } from "./members.ts";
import { type Records, spaceFrom } from "./records.ts";
import { gateOf, outerSpaceOf } from "./space.ts";

export async function clustersOfFormat1(records: Records): Promise<ClusterRecords> {
  const registered = (await records.scan("meta")).flatMap((stored) => {
    const { name, value: uid } = decode(metaDocument, stored);
    return name.startsWith("cluster/") ? [{ name: name.slice("cluster/".length), uid }] : [];
  });
  if (registered.length === 0) return { epoch: 0, clusters: [] };
  const memberships = (await records.scan("spaces"))
    .map(spaceFrom)
    .flatMap(({ name: gate, members }) => Object.keys(members).map((member) => ({ gate, member })));
  const of = (name: string): Membership[] => memberships.filter(({ member }) => clusterOf(member) === name);
  // `import --forget` took a cluster out of its spaces, and left what it held.
  if (registered.some(({ name }) => of(name).length === 0)) memberships.push(...(await membershipsOfOwners(records)));
  return { epoch: 0, clusters: registered.flatMap(({ name, uid }) => recordFrom(name, uid, of(name)) ?? []) };
}

async function membershipsOfOwners(records: Records): Promise<Membership[]> {
  return (await records.scan("owners")).flatMap((stored) => {
    const owner = decode(ownerDocument, stored);
    const member = memberName(owner.key.cluster, owner.function);
    return owner.holdings.map(({ space }) => ({ gate: gateOf(space), member }));
  });
}

function recordFrom(name: string, uid: string, memberships: Membership[]): ClusterRecord | undefined {
  const [space, ...allowedSpaces] = new Set(memberships.map(({ gate }) => outerSpaceOf(gate)));
  if (space === undefined) return undefined;
  const scopes = Object.fromEntries(
    memberships.map(
      ({ gate, member }) =>
        [member.slice(name.length + 1), gate.includes("/") ? "in-own-spaces" : "in-cluster-space"] as const,
    ),
  );
  const isSpaceGuessed = allowedSpaces.length > 0 || undefined;
  return { name, uid, space, allowedSpaces, scopes, epoch: 0, formerNames: [], isSpaceGuessed };
}
