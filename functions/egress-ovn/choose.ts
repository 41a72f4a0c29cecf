/** Which addresses a Namespace should have, and getting them from the ledger. */

import { Blocked, type Issuer, namingOwners, type Target } from "../../shared/allocation/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import { listSome } from "../../shared/base/text.ts";
import { bitsOf, formatRange, IpSet, parseRange, type Range } from "../../shared/ip/index.ts";
import { type Allocation, type AllocationDetails, type Draft, orRefusal, Refusal } from "../../shared/ledger/index.ts";
import { ADDRESSES, addressesIn, notesOf } from "../../shared/openshift/namespace.ts";
import { type OvnContext, poolName, poolOf, rangeOf } from "./config.ts";
import type { OvnSubject } from "./load.ts";
import { unionOf } from "./nodes.ts";
import { REASON } from "./placement.ts";
import { readScene, type Scene } from "./scene.ts";

type Namespace = Target<OvnSubject>;

/** How AWS, GCP, Azure and OpenStack say that something else has the address. */
const IS_TAKEN = /already|in ?use|assigned, but move is not allowed/i;

/** Returns the addresses that its EgressIP should list. While any that is asked for cannot be had, none is given up. */
export async function addressesFor(target: Namespace, issuer: Issuer, context: OvnContext): Promise<string[]> {
  const asked = addressesIn(target.object, ADDRESSES);
  if (asked instanceof InputError) throw new Blocked("InvalidRequest", asked.message);
  const lacking = asked.filter((address) => !issuer.held.some(({ range }) => range === address));
  if (lacking.length > 0) await obtainExactly(lacking, asked, target, issuer, context);
  if (asked.length > 0) return asked;

  const kept = (): Allocation[] => issuer.held.filter(({ detail }) => !detail?.isRefused);
  // Nobody has been told of an address that we chose and that never worked, so it can be in no firewall rule.
  const refused = kept().filter(
    (each) =>
      each.origin === "allocated" &&
      !notesOf(each).wasLive &&
      target.cloudConfigs.some(({ address, refusal = "" }) => address === each.range && IS_TAKEN.test(refusal)),
  );
  if (kept().length === 0 || refused.length > 0) await choose(refused, target, issuer, context);
  return kept().map(({ range }) => range);
}

function detailsFor({ object }: Namespace, pool: string): AllocationDetails {
  return { uid: object.metadata.uid, pool, detail: { wasAskedFor: "true" } };
}

function hostableIn({ hosts, unusable }: Scene): IpSet {
  return unionOf(hosts, "subnets").subtract(unusable);
}

/** One commit for all the ranges, so that a reconcile which is cut short leaves all of the addresses or none. */
async function choose(refused: Allocation[], target: Namespace, issuer: Issuer, context: OvnContext): Promise<void> {
  const { config, cluster } = context;
  const scene = await readScene(context);
  const [hostable, { used }] = [hostableIn(scene), scene];
  const ranges: Range[] =
    refused.length > 0
      ? refused.map(({ range }) => rangeOf(config, range) ?? parseRange(range))
      : config.ranges
          .filter((range) => hostable.overlaps(range))
          .flatMap((range) => Array<Range>(config.addressesPerRange).fill(range));
  if (ranges.length === 0)
    throw new Blocked(
      REASON.NoEgressNode,
      `no labelled node can host an address of ${listSome(config.ranges.map(formatRange))}`,
    );
  await issuer.change(cluster.space, (draft: Draft) => {
    for (const range of ranges) {
      const offered = IpSet.of([range]).intersect(hostable).subtract(used);
      draft.allocate(detailsFor(target, poolName(range)), (taken) => offered.lowestBlock(bitsOf(range.first), taken));
    }
    for (const each of refused) draft.amend(each, { detail: { ...each.detail, isRefused: "true" } });
  });
}

async function obtainExactly(
  lacking: string[],
  asked: string[],
  target: Namespace,
  issuer: Issuer,
  context: OvnContext,
): Promise<void> {
  const { config, cluster, ledger } = context;
  const [scene, { taken }] = await Promise.all([readScene(context), ledger.space(cluster.space)]);
  const [{ unusable, used }, hostable] = [scene, hostableIn(scene)];
  const wouldGiveUp = issuer.held.some((each) => notesOf(each).wasLive && !asked.includes(each.range));
  for (const address of lacking) {
    const range = parseRange(address);
    // For an address that the ledger has, it can name the owner, or hand it over from a namesake's quarantine.
    if (!taken.overlaps(range)) {
      if (!rangeOf(config, address) || unusable.overlaps(range))
        throw new Blocked(
          "NotOffered",
          `${ADDRESSES}: ${address} is not a usable address of ${listSome(config.ranges.map(formatRange))}`,
        );
      if (used.overlaps(range))
        throw new Blocked("AddressHeld", `${address} is in use by a node, another EgressIP or a CloudPrivateIPConfig`);
    }
    if (wouldGiveUp && !hostable.overlaps(range))
      throw new Blocked(REASON.NoEgressNode, `no labelled node can host ${address}, so the present addresses stay`);
  }
  for (const address of lacking) {
    const range = parseRange(address);
    const result = await orRefusal(issuer.assign(cluster.space, range, detailsFor(target, poolOf(config, address))));
    if (result instanceof Refusal)
      throw new Blocked(result.reason, await namingOwners(context, result, cluster.space, range));
  }
}
