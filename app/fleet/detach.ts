/** Takes ipledger's finalizers, conditions and registration off a cluster, and keeps every address. It needs no ledger. */

import { FUNCTIONS } from "../../functions/registry.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { messageOf } from "../../shared/base/errors.ts";
import type { Controller, Reader } from "../../shared/controller/index.ts";
import {
  allWatchesOf,
  defaultsOf,
  forEachInParallel,
  refKey,
  refTo,
  snapshotOf,
  watchesOf,
} from "../../shared/controller/index.ts";
import { PROBE_PLACE } from "../../shared/controller/probe.ts";
import { withRestarts } from "../../shared/controller/restart.ts";
import { deleteRegistration } from "../../shared/fleet/registration.ts";
import { connect, enabledIn } from "../../shared/host/assemble.ts";
import type { ClusterConfig } from "../../shared/host/config.ts";
import {
  CONFIG_MAP,
  ensureMetadata,
  type Kube,
  KubeError,
  type KubeObject,
  type Resource,
  type WantedMetadata,
} from "../../shared/kube/index.ts";
import { type Notes, noNotes, type Outcome, type Plan } from "../operation.ts";
import { serverOf } from "../selection.ts";
import { counted } from "../text.ts";
import { leftoversOf } from "./original/leftovers.ts";
import { kubectlFor, type Step, stepsToStart } from "./original/steps.ts";

export interface DetachInput {
  /** Leaves the finalizers that the originals use too. */
  keepOriginalFinalizers?: boolean;
  /** Fails, in place of a warning, if it cannot find all the steps that start the originals. */
  needsEveryStep?: boolean;
}

export interface Detached {
  rows: ({ object: string } & Record<"finalizers" | "annotations" | "conditions", string[]>)[];
  /** The commands that hand the cluster back to the originals. */
  wayBack: Step[];
}

const OURS = "ipledger.io/";

interface Removal {
  resource: Resource;
  object: KubeObject;
  finalizers: string[];
  annotations: string[];
  detachedStatus?: Controller["detachedStatus"];
}

export async function planDetach(cluster: ClusterConfig, input: DetachInput): Promise<Plan<Detached>> {
  const [server, kube, notes] = [await serverOf(cluster), connect(cluster), noNotes()];
  const removals = await removalsIn(kube, cluster, input, notes);
  const rows = removals.map(({ object, finalizers, annotations, detachedStatus }) => ({
    ...{
      object: refKey(refTo(object)),
      finalizers,
      annotations,
      conditions: detachedStatus ? [object.kind === "IPClaim" ? "errorMessage" : "Ready"] : [],
    },
  }));
  const result = { rows, wayBack: await stepsBack(kube, cluster, input, notes) };
  const apply = async (): Promise<Outcome<Detached>> => {
    await forEachInParallel(removals, 16, (removal) => withRestarts(systemClock, () => strip(kube, removal)));
    // Without its registration the cluster can join any ledger, which then imports it afresh.
    await deleteRegistration(kube);
    return { result, warnings: await deleteProbes(kube) };
  };
  const question = `Detach ${counted(removals.length, "object")} at ${server}? Nothing will then keep their addresses from being issued twice.`;
  return { result, ...notes, question, apply };
}

/** What `ipledger verify` leaves is an empty ConfigMap, so a failure to delete it is only a warning. */
async function deleteProbes(kube: Kube): Promise<string[]> {
  const configMap = await kube.get(CONFIG_MAP, PROBE_PLACE).catch(() => undefined);
  return configMap
    ? kube.delete(CONFIG_MAP, configMap).then(
        () => [],
        (error: unknown) => [messageOf(error)],
      )
    : [];
}

/** Also warns of the objects that an original will refuse. */
async function stepsBack(kube: Kube, cluster: ClusterConfig, input: DetachInput, { warnings }: Notes): Promise<Step[]> {
  const [steps, read]: [Step[], Reader] = [[], snapshotOf(kube)];
  for (const definition of enabledIn(cluster, FUNCTIONS).filter(({ replaces }) => replaces && !replaces.caveat)) {
    try {
      for (const objection of (await definition.replaces?.objections?.(read, cluster.functions[definition.name])) ?? [])
        warnings.push(`${objection}. Correct that before you start it`);
      steps.push(
        ...stepsToStart(
          await leftoversOf(definition, cluster.functions[definition.name], kube, read),
          kubectlFor(cluster),
        ),
      );
    } catch (error) {
      // In an outage a detach must work with few permissions. But a script must not lack steps.
      if (input.needsEveryStep || !(error instanceof KubeError)) throw error;
      warnings.push(`cannot look for ${definition.name}'s original: ${error.message}`);
    }
  }
  return steps;
}

async function removalsIn(
  kube: Kube,
  cluster: ClusterConfig,
  { keepOriginalFinalizers }: DetachInput,
  { errors, warnings }: Notes,
): Promise<Removal[]> {
  const removals: Removal[] = [];
  for (const definition of FUNCTIONS) {
    const [watches, switchedOn] = [
      allWatchesOf(definition),
      definition.switches?.filter((each) => cluster.switchedOn.includes(each)),
    ];
    // The account need have no rights on the kinds of a switch that is off.
    const served = watchesOf(definition, defaultsOf(definition, switchedOn)).map(({ resource }) => resource);
    const mayFail = watches.filter(({ resource, optional }) => optional || !served.includes(resource));
    const read = snapshotOf(
      kube,
      mayFail.map(({ resource }) => resource),
    );
    for (const { resource, finalizers = [], annotations = [], detachedStatus, detachWarning } of watches) {
      for (const object of finalizers.length > 0 ? await read.list(resource) : []) {
        const { metadata } = object;
        warnings.push(...[detachWarning?.(object) ?? []].flat());
        removals.push({
          resource,
          object,
          finalizers: finalizers.filter((each) => metadata.finalizers.includes(each)),
          annotations: annotations.filter((each) => each in metadata.annotations),
          detachedStatus: detachedStatus?.(object) && detachedStatus,
        });
      }
    }
    for (const [resource, { message }] of read.unreadable)
      if (served.includes(resource))
        errors.push(`${resource.plural} keep their finalizers, since they cannot be listed: ${message}`);
  }
  // An original controller may still be serving what we never did. Its finalizers are ours only where we left a mark.
  const domainOf = (finalizer: string): string => `${finalizer.split("/")[0]?.split(".").slice(-2).join(".")}/`;
  const isMarked = ({ object }: Removal): boolean =>
    Object.keys(object.metadata.annotations).some((key) => key.startsWith(OURS));
  const ours = new Set([
    OURS,
    ...(keepOriginalFinalizers ? [] : removals.filter(isMarked).flatMap(({ finalizers }) => finalizers.map(domainOf))),
  ]);
  // Two functions may serve one kind, with the same marks.
  return [...new Map(removals.map((removal) => [removal.object.metadata.uid, removal])).values()]
    .map((removal) => ({ ...removal, finalizers: removal.finalizers.filter((each) => ours.has(domainOf(each))) }))
    .filter(
      ({ finalizers, annotations, detachedStatus }) => finalizers.length + annotations.length > 0 || detachedStatus,
    );
}

async function strip(
  kube: Kube,
  { resource, object, finalizers, annotations, detachedStatus }: Removal,
): Promise<void> {
  const wanted: WantedMetadata = {
    remove: finalizers,
    annotations: Object.fromEntries(annotations.map((key) => [key, null])),
  };
  let fresh = await kube.get(resource, object.metadata);
  const patch = fresh && detachedStatus?.(fresh);
  // The status comes first, because the object may be gone once its finalizers are.
  if (fresh && patch) fresh = await kube.patch(resource, fresh, patch, { subresource: "status" });
  if (fresh) await ensureMetadata(kube, resource, fresh, wanted);
}
