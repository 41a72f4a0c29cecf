/** A Namespace's own steps. shared/allocation/lifecycle.ts calls them in order. */

import type { Progress, Raised } from "../../shared/allocation/index.ts";
import {
  allocating,
  Blocked,
  heldBy,
  type Issuer,
  type Loaded,
  releasePending,
  setAlarms,
  type Target,
} from "../../shared/allocation/index.ts";
import { listSome } from "../../shared/base/text.ts";
import { bound, GONE, ignored, type Result, unchanged } from "../../shared/controller/index.ts";
import { isTerminating, type KubeObject, NAMESPACE, Outdated } from "../../shared/kube/index.ts";
import { type Allocation, Refusal } from "../../shared/ledger/index.ts";
import {
  ADDRESSES,
  addressesIn,
  COOL_DOWN_MS,
  hasNamespaceMarks,
  IN_EFFECT,
  isOptedIn,
  NAMESPACE_FINALIZER,
  notesOf,
  sameMembers,
  standBy,
  takeOver,
  validAddressesIn,
  wasFoundOptedOut,
} from "../../shared/openshift/namespace.ts";
import { addressesFor } from "./choose.ts";
import { type OvnContext, poolOf } from "./config.ts";
import { NAMESPACE_OWNERS, type OvnSubject } from "./load.ts";
import type { EgressIp } from "./objects.ts";
import {
  belongsTo,
  CLOUD_CONFIG,
  EGRESS_IP,
  isFor,
  MADE_FOR,
  nameFor,
  readCloudConfig,
  readEgressIp,
  selectorFor,
  selectorPatch,
  selectsNamespace,
} from "./objects.ts";
import { followPlacement, REASON } from "./placement.ts";

type Namespace = Target<OvnSubject>;

interface Got {
  addresses: string[];
  /** Those that it no longer wants, and that OVN and the cloud have let go of. */
  left: Allocation[];
  /** Why it cannot have what it asks for. It keeps what it has meanwhile. */
  obstacle?: Blocked | Refusal;
}

export const namespaces = allocating<OvnSubject, Got, OvnContext>({
  ...NAMESPACE_OWNERS,
  resource: NAMESPACE,
  finalizers: [NAMESPACE_FINALIZER],
  annotations: [IN_EFFECT],
  progress,
  whenGone,
  prepare,
  withdrawal: ({ object, owner }) =>
    isOptedIn(object) || wasFoundOptedOut(object, heldBy(owner, object)) ? undefined : "opted out",
  obtain,
  apply,
  replaced: ({ left }) => left,
  report,
  waitingSince: ({ owner }) => owner.alarms[0]?.since,
  cleanUp,
  coolDownMs: () => COOL_DOWN_MS,
});

/** It is never `done`, because only a reconcile can tell whether its EgressIP still agrees. */
function progress(namespace: KubeObject): Progress | undefined {
  if (!hasNamespaceMarks(namespace)) return undefined;
  const { annotations } = namespace.metadata;
  const asked = addressesIn(namespace, ADDRESSES);
  const isServed = !Array.isArray(asked) || (asked.length > 0 && annotations[IN_EFFECT] === asked.join(","));
  const hasWork = isOptedIn(namespace) ? !isServed : IN_EFFECT in annotations;
  return { fields: [isOptedIn(namespace), annotations[ADDRESSES]], state: hasWork ? "unsettled" : "settled" };
}

/** The repair has quarantined its addresses. An EgressIP that stayed would have them quarantined again after a release. */
async function whenGone({ subject, owner }: Loaded<OvnSubject>, context: OvnContext): Promise<Result> {
  if (subject.isDormant) return standBy(context, { subject, owner }, subject.state);
  await takeOver(context, owner, (address) => poolOf(context.config, address));
  await setAlarms(context, owner, undefined, []);
  if (subject.egressIp) await context.kube.delete(EGRESS_IP, subject.egressIp.object);
  return GONE;
}

async function prepare(target: Namespace, context: OvnContext): Promise<Result | undefined> {
  const { object, owner, state, egressIp } = target;
  if (target.isDormant) return standBy(context, { subject: target, owner }, state);
  if (!hasNamespaceMarks(object) && !egressIp && owner.allocations.length + owner.alarms.length === 0)
    return ignored("NotOurs", "it has not opted in");
  // This throws if the CRD is absent, before any address is chosen or released.
  await context.kube.apiVersion(EGRESS_IP);
  await takeOver(context, owner, (address) => poolOf(context.config, address));
  if (!isOptedIn(object) && heldBy(owner, object).length === 0) await setAlarms(context, owner, object, []);
  return undefined;
}

async function obtain(target: Namespace, issuer: Issuer, context: OvnContext): Promise<Got> {
  const { object, egressIp, inUse } = target;
  const others = (await context.kube.list(EGRESS_IP)).map(readEgressIp).filter(({ name }) => name !== egressIp?.name);
  const rivals = others.filter((each) => each.name === nameFor(object.metadata.name) || selectsNamespace(each, object));
  // One that has only just been made for this Namespace is no rival, but shows that what was read is out of date.
  if (rivals.some((each) => belongsTo(each, object) && each.name === nameFor(object.metadata.name)))
    throw new Outdated("its EgressIP has just been made");
  if (rivals.length > 0)
    throw new Blocked(
      REASON.AlreadySelected,
      `EgressIP ${listSome(rivals.map(({ name }) => name))} is not ours, and selects it or has the name that ours needs`,
    );

  const unnoted = isOptedIn(object) ? issuer.held.filter((each) => !notesOf(each).wasAskedFor) : [];
  if (unnoted.length > 0)
    await issuer.change(context.cluster.space, (draft) => {
      for (const each of unnoted) draft.amend(each, { detail: { ...each.detail, wasAskedFor: "true" } });
    });
  const asItIs = issuer.held.flatMap((each) =>
    notesOf(each).wasLive || egressIp?.wanted.includes(each.range) ? [each.range] : [],
  );
  if (!isOptedIn(object)) return { addresses: asItIs, left: [] };
  try {
    const addresses = await addressesFor(target, issuer, context);
    // The cloud may yet refuse a new address. Until all are placed, an edit can be undone with the old ones still held.
    const arePlaced = addresses.every((address) => egressIp?.placed.has(address));
    const unused = issuer.held.filter(({ range }) => !addresses.includes(range) && !inUse.includes(range));
    return { addresses, left: unused.filter((each) => arePlaced || !notesOf(each).wasLive) };
  } catch (error) {
    if (!(error instanceof Blocked || error instanceof Refusal)) throw error;
    return { addresses: egressIp?.wanted ?? asItIs, left: [], obstacle: error };
  }
}

async function apply(target: Namespace, { addresses, left, obstacle }: Got, context: OvnContext): Promise<Result> {
  const { object, owner, egressIp: before } = target;
  const egressIp = addresses.length > 0 ? await writeEgressIp(target, addresses, context) : undefined;
  target.raised = egressIp ? await followPlacement(context, owner, egressIp) : [];
  if (obstacle || target.raised.length > 0)
    target.raised.push(...keptAside(target, [...addresses, ...left.map(({ range }) => range)]));
  const live = addresses.filter((address) =>
    owner.allocations.some((each) => each.range === address && notesOf(each).wasLive),
  );
  // Once the annotation is written, it is the request. So it is not written while an address may still be chosen anew.
  const isFinal = !obstacle && live.length === addresses.length && validAddressesIn(object, ADDRESSES).length === 0;
  if (isOptedIn(object))
    await target.setMetadata({
      annotations: { [IN_EFFECT]: live.join(",") || null, ...(isFinal && { [ADDRESSES]: live.join(",") }) },
    });
  if (obstacle) throw obstacle;

  const [about, message] = [
    { space: context.cluster.space, address: addresses.join(",") },
    `its EgressIP has ${addresses.join(", ")}`,
  ];
  if (egressIp !== before) return bound(message, about);
  const missing = addresses.filter((address) => !egressIp?.placed.has(address));
  if (missing.length > 0)
    throw new Blocked(REASON.NotPlaced, target.raised[0]?.message ?? `OVN has yet to place ${missing.join(", ")}`);
  return unchanged(message, about);
}

/** Says why the Namespace holds addresses that its EgressIP does not show, which would otherwise look leaked. */
function keptAside({ object, owner, inUse }: Namespace, accountedFor: readonly string[]): Raised[] {
  return heldBy(owner, object)
    .filter(({ range }) => !accountedFor.includes(range) && !inUse.includes(range))
    .map(({ range: address }) => ({
      address,
      reason: REASON.NotPlaced,
      message: `${address} is kept for namespace ${object.metadata.name} until all that it asks for is placed`,
    }));
}

/** It patches. The kind has no status subresource, so to replace the object would wipe its status. */
async function writeEgressIp(
  { object, egressIp }: Namespace,
  egressIPs: string[],
  { kube }: OvnContext,
): Promise<EgressIp> {
  const { name } = object.metadata;
  const labels = { [MADE_FOR]: name };
  if (!egressIp) {
    const spec = { egressIPs, namespaceSelector: selectorFor(name) };
    return readEgressIp(await kube.create(EGRESS_IP, { metadata: { name: nameFor(name), labels }, spec }));
  }
  const isSame = egressIp.unparsable.length === 0 && sameMembers(egressIp.wanted, egressIPs);
  if (isSame && isFor(egressIp, name) && egressIp.object.metadata.labels[MADE_FOR] === name) return egressIp;
  const spec = { egressIPs, ...selectorPatch(egressIp, name) };
  return readEgressIp(await kube.patch(EGRESS_IP, egressIp.object, { metadata: { labels }, spec }));
}

/** A Namespace has no status of ours, so what keeps it from its addresses is an alarm, which writes its own Event. */
async function report(
  { object, owner, raised = [] }: Namespace,
  { outcome, reason, message }: Result,
  context: OvnContext,
): Promise<boolean> {
  const isAlarming =
    (outcome === "waiting" || outcome === "failed") && reason !== REASON.NotPlaced && reason !== "ReleasePending";
  const own = { address: "", reason, message: `namespace ${object.metadata.name}: ${message}` };
  await setAlarms(context, owner, object, isAlarming ? [own, ...raised] : raised);
  return false;
}

async function cleanUp(target: Namespace, context: OvnContext): Promise<void> {
  const { object, owner, egressIp } = target;
  if (egressIp && !isTerminating(egressIp.object)) await context.kube.delete(EGRESS_IP, egressIp.object);
  if (egressIp?.object.metadata.finalizers.length) throw releasePending(`EgressIP ${egressIp.name} is gone`);
  const name = nameFor(object.metadata.name);
  // Somebody may have made our EgressIP their own. It then holds its addresses itself, and the cloud keeps them.
  const takenOver = egressIp ? [] : (await context.owner({ kind: EGRESS_IP.kind, name })).allocations;
  const own = heldBy(owner, object).filter(({ range }) => !takenOver.some((each) => each.range === range));
  // Read afresh, because OVN may have asked the cloud for an address since the Namespace was read.
  const inCloud = (await context.kube.list(CLOUD_CONFIG))
    .map(readCloudConfig)
    .filter(({ address, egressIp }) => egressIp === name && own.some(({ range }) => range === address));
  if (inCloud.length > 0)
    throw releasePending(`the cloud has let go of ${inCloud.map(({ address }) => address).join(", ")}`);
  await setAlarms(context, owner, object, []);
  await target.setMetadata({ annotations: { [ADDRESSES]: null, [IN_EFFECT]: null } });
}
