/**
 * How a Namespace asks for egress addresses, on either network plugin. Both functions use the one owner that it has in
 * the ledger. So a migration passes that owner from one to the other in one commit, and no address is ever free.
 */

import { heldBy, type Loaded, setAlarms } from "../allocation/index.ts";
import { attempt, InputError, within } from "../base/errors.ts";
import { type Context, ignored, type Result, type Subject } from "../controller/index.ts";
import { formatAddress, parseAddress } from "../ip/index.ts";
import { ensureMetadata, isReleasable, type KubeObject, NAMESPACE } from "../kube/index.ts";
import type { Allocation, Owner } from "../ledger/index.ts";
import { FUNCTION_OF, type NetworkState, type Plugin } from "./network.ts";

/** The prefix of aws-egressip-operator's annotations and finalizers. */
export const PREFIX = "egressip-ipam-operator.redhat-cop.io/";
export const OPT_IN = `${PREFIX}egressipam`;
export const ADDRESSES = `${PREFIX}egressips`;
export const NAMESPACE_FINALIZER = `${PREFIX}namespace-handler`;
/** The addresses that are in effect, where ADDRESSES has those that are asked for. */
export const IN_EFFECT = "ipledger.io/address";

/** Longer than any function can live, so a late write for the old owner cannot hit a new one. */
export const COOL_DOWN_MS = 15 * 60_000;
/** Each needs a host of its own, so nobody has a use for more. */
const MOST_ADDRESSES = 100;

export function isOptedIn({ metadata }: KubeObject): boolean {
  return OPT_IN in metadata.annotations;
}

/** Whether it has an annotation or the finalizer by which a Namespace takes part. */
export function hasNamespaceMarks({ metadata: { annotations, finalizers } }: KubeObject): boolean {
  return OPT_IN in annotations || ADDRESSES in annotations || finalizers.includes(NAMESPACE_FINALIZER);
}

export function sameMembers(a: readonly string[], b: readonly string[]): boolean {
  return a.length === b.length && a.every((each) => b.includes(each));
}

/** The addresses of an annotation, each once and in canonical form. */
export function addressesIn({ metadata }: KubeObject, key: string): string[] | InputError {
  const entries = (metadata.annotations[key] ?? "")
    .split(",")
    .map((entry) => entry.trim())
    .filter(Boolean);
  return attempt(() =>
    within(key, () => {
      if (entries.length > MOST_ADDRESSES) throw new InputError(`has more than ${MOST_ADDRESSES} addresses`);
      return [...new Set(entries.map(parseAddress).map(formatAddress))];
    }),
  );
}

export function validAddressesIn(object: KubeObject | undefined, key: string): string[] {
  const found = object && addressesIn(object, key);
  return Array.isArray(found) ? found : [];
}

/** What both functions note in an allocation. The stored values are text. */
export interface Notes {
  /** It has been in effect, so it may be in somebody's firewall rule. */
  wasLive: boolean;
  /** We have seen its Namespace opted in. Only then does an opt-out release the address: see `wasFoundOptedOut`. */
  wasAskedFor: boolean;
}

export function notesOf({ detail = {}, origin }: Allocation): Notes {
  return {
    wasLive: detail.wasLive === "true" || origin === "adopted" || origin === "handed-over",
    wasAskedFor: detail.wasAskedFor === "true",
  };
}

/** The original released nothing on opt-out, so a Namespace that was imported this way may well rely on its addresses. */
export function wasFoundOptedOut(namespace: KubeObject, held: readonly Allocation[]): boolean {
  return (
    ADDRESSES in namespace.metadata.annotations && held.length > 0 && !held.some((each) => notesOf(each).wasAskedFor)
  );
}

/** For the `load` of the function of `plugin`. Once the other function is in charge, this one repairs nothing. */
export function standingOf(
  plugin: Plugin,
  state: NetworkState,
  { cluster }: Context,
): Pick<Subject, "isDormant" | "isForeign"> {
  const isDormant = state !== plugin;
  return { isDormant, isForeign: isDormant && state !== "migrating" && FUNCTION_OF[state] in cluster.scopes };
}

/** Whether an allocation has notes that mean something to only one function, such as where that has placed it. */
function hasOwnNotes({ detail = {} }: Allocation): boolean {
  return Object.keys(detail).some((key) => key !== "wasLive" && key !== "wasAskedFor");
}

function withCommonNotes(allocation: Allocation): Record<string, string> {
  return Object.fromEntries(Object.entries(notesOf(allocation)).map(([key, value]) => [key, `${value}`]));
}

/** Makes the Namespace's owner this function's. Its allocations keep their ids, and so their history. */
export async function takeOver(context: Context, owner: Owner, poolOf: (address: string) => string): Promise<void> {
  if (owner.functionName === context.functionName) return;
  const from = owner.functionName;
  await owner.change(context.cluster.space, (draft) => {
    draft.passTo(context.functionName);
    draft.setAlarms([]);
    for (const each of draft.allocations)
      draft.amend(each, { pool: poolOf(each.range), detail: withCommonNotes(each) });
  });
  const address = owner.allocations.map(({ range }) => range).join(",");
  context.log.write("info", `took ${address} over from ${from}`, { outcome: "adopted", reason: "Adopted", address });
}

/** What a function does for a Namespace while it is not in charge: it keeps every address, and raises no alarm. */
export async function standBy(
  context: Context,
  { owner, subject: { object: namespace, isForeign } }: Pick<Loaded<Subject>, "owner" | "subject">,
  state: NetworkState,
): Promise<Result> {
  if (!isForeign && owner.functionName === context.functionName) {
    await setAlarms(context, owner, namespace, []);
    // The network operator takes every address off its host, so what we knew of its place no longer holds.
    if (owner.allocations.some(hasOwnNotes))
      await owner.change(context.cluster.space, (draft) => {
        for (const each of draft.allocations) draft.amend(each, { detail: withCommonNotes(each) });
      });
  }
  if (state === "migrating")
    return ignored("NetworkMigrating", "the network is being migrated, and its addresses are kept");
  // No function here can tell when the other plugin has stopped using the addresses, so they go into quarantine. On
  // OpenShift SDN, the finalizer of a Namespace that holds nothing of ours may be the original operator's.
  const isOurs = namespace && !isForeign && (state === "ovn" || heldBy(owner, namespace).length > 0);
  if (isOurs && isReleasable(namespace, [NAMESPACE_FINALIZER]))
    await ensureMetadata(context.kube, NAMESPACE, namespace, { remove: [NAMESPACE_FINALIZER] });
  return ignored("NotOurs", `the cluster's network is ${FUNCTION_OF[state]}'s to serve`);
}
