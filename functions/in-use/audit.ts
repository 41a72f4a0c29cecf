/**
 * Finds values that cannot be read, and the clashes of this cluster's objects. The ledger has every cluster's addresses,
 * so no other cluster is asked. A clash with an address that ipledger has issued is found by the function that did.
 */

import * as z from "zod";
import {
  type Clash,
  clusterRangeWarning,
  describeUse,
  findClashes,
  knownPools,
  refOfOwner,
  subnetOf,
  type Use,
  useOfAllocation,
  usesIn,
} from "../../shared/allocation/index.ts";
import { ifValid } from "../../shared/base/errors.ts";
import { listSome } from "../../shared/base/text.ts";
import { type Context, type Finding, type Reader, refKey, refTo } from "../../shared/controller/index.ts";
import { formatRange, IpSet, parseRange } from "../../shared/ip/index.ts";
import { nameOf } from "../../shared/kube/index.ts";
import {
  addressesOf,
  gateOf,
  gatesOf,
  type Ledger,
  memberName,
  poolSpacesOf,
  presentMembers,
  type Space,
} from "../../shared/ledger/index.ts";
import { nodes, OPTIONAL_SOURCES, SERVICE_CIDR, services } from "./kinds.ts";

const SOURCES = [nodes, services, ...OPTIONAL_SOURCES];

export async function audit(context: Context, read: Reader): Promise<Finding[]> {
  const findings = await serviceRangeWarnings(context, read);
  for (const source of SOURCES) {
    for (const object of await read.list(source.resource))
      for (const message of source.read(object).problems)
        findings.push({ severity: "problem", reason: "InvalidObject", message, object, ref: refTo(object) });
  }
  // An object's addresses are withheld in each space of its cluster, and its clash is worth one finding.
  const reported = new Set<string>();
  for (const space of gatesOf(context.cluster, context.functionName)) {
    for (const { subject, others } of await clashesIn(space, context)) {
      const [ref, address] = [refOfOwner(subject.owner), formatRange(subject.range)];
      const message = `${address} is also used by ${listSome([...new Set(others.map(describeUse))])}`;
      const resource = SOURCES.find((each) => each.resource.kind === ref.kind)?.resource;
      if (!resource || reported.has(`${refKey(ref)} ${message}`)) continue;
      reported.add(`${refKey(ref)} ${message}`);
      const object = await read.get(resource, ref);
      findings.push({ severity: "problem", reason: "InUseElsewhere", message, ref, object, space, address });
    }
  }
  return findings;
}

async function clashesIn(name: string, context: Context): Promise<Clash[]> {
  const space = await context.ledger.space(name);
  const withheld = usesIn(space);
  const own = withheld.filter(({ owner }) => owner.cluster === context.cluster.name);
  const uses = [...withheld, ...(await alsoInPools(own, space, context.ledger))];
  // Few sweeps find a clash, and only those need to read the pools of every cluster in the space.
  const suspects = findClashes(own, uses, IpSet.everything).map(({ subject }) => subject);
  const pools = suspects.length > 0 ? await knownPools(context, presentMembers(space)) : [];
  return findClashes(suspects, uses, IpSet.of(pools.filter((pool) => gateOf(pool.space) === name).map(subnetOf)));
}

/** What the space's document does not list of all that a load balancer pool may cover. */
async function alsoInPools(own: readonly Use[], space: Space, ledger: Ledger): Promise<Use[]> {
  const offered = IpSet.of(own.flatMap(({ role, range }) => (role === "load-balancer-pool" ? [range] : [])));
  if (offered.isEmpty) return [];
  const gatewaysOfIndependentPools = (await ledger.records.spacesUnder(poolSpacesOf(space.name))).flatMap(usesIn);
  const reservations: Use[] = [];
  const mayBeReserved = addressesOf(space.exclusions, "held", "source");
  for (const range of offered.ranges.filter((each) => mayBeReserved.overlaps(each))) {
    const there = await ledger.allocationsTouching(range, space.name);
    reservations.push(...there.map(useOfAllocation).filter(({ role }) => role === "reservation"));
  }
  return [...gatewaysOfIndependentPools, ...reservations];
}

const serviceCidrFields = z.object({ spec: z.object({ cidrs: z.array(z.string()) }) });
const serviceFields = z.object({ spec: z.object({ clusterIPs: z.array(z.string()) }) });

/** In a cluster without ServiceCIDRs, the address of the API server's own Service is the sign of that range. */
async function serviceRangeWarnings(context: Context, read: Reader): Promise<Finding[]> {
  const { name, scopes } = context.cluster;
  const pools = await knownPools(
    context,
    Object.keys(scopes).map((each) => memberName(name, each)),
  );
  const declared = await read.list(SERVICE_CIDR);
  const apiServer = await read.get(services.resource, { namespace: "default", name: "kubernetes" });
  return (declared.length > 0 || !apiServer ? declared : [apiServer]).flatMap((object) => {
    const texts =
      serviceCidrFields.safeParse(object).data?.spec.cidrs ?? serviceFields.safeParse(object).data?.spec.clusterIPs;
    const whose = `the cluster's range for Services, as ${object.kind} ${nameOf(object.metadata)} shows it`;
    return (texts ?? [])
      .flatMap((text) => ifValid(() => parseRange(text)) ?? [])
      .flatMap((range) => pools.flatMap((pool) => clusterRangeWarning(pool, range, whose)))
      .map((warning) => ({ ...warning, object, ref: refTo(object) }));
  });
}
