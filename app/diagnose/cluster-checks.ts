/** The checks that ask one cluster. */

import { fullAudit } from "../../shared/allocation/audit.ts";
import { isImported } from "../../shared/allocation/import.ts";
import { conflictOf, ownerKindOf } from "../../shared/allocation/index.ts";
import { memoized } from "../../shared/base/memoized.ts";
import { listSome } from "../../shared/base/text.ts";
import { refKey, snapshotFor, snapshotOf } from "../../shared/controller/index.ts";
import { describeMismatch, isCopy, standingIn } from "../../shared/fleet/mismatch.ts";
import { type Inspection, inspect } from "../../shared/fleet/register.ts";
import { type Kube, KubeError, pluralWithGroup, servedVersions, specFields } from "../../shared/kube/index.ts";
import { missingToAct, missingToWatch } from "../../shared/worker/permissions.ts";
import type { Worker } from "../../shared/worker/worker.ts";
import { packagePath } from "../../testkit/manifests.ts";
import { patientContext, type ServedCluster } from "../context.ts";
import { describeLeftovers, leftoversOf } from "../fleet/original/leftovers.ts";
import { kubectlFor, stepsToStop } from "../fleet/original/steps.ts";
import { found, type Inquiry, type Verdict } from "./inquiry.ts";

export async function apiServer({ cluster, kube, server }: ServedCluster, { unreachable }: Inquiry): Promise<Verdict> {
  unreachable.add(cluster.name);
  const url = await server();
  // Every account that is signed in may read this path, and no other may, so it tests the credentials.
  await kube.send({ method: "GET", path: "/api" });
  unreachable.delete(cluster.name);
  return url;
}

/** A cluster that was discovered, or whose functions hold no addresses, is registered with no ledger. */
function inspection({ cluster, kube }: ServedCluster, { ledger }: Inquiry): Promise<Inspection> | undefined {
  const isRegistered = Object.keys(cluster.scopes).length > 0 && cluster.discoveredEpoch === undefined;
  return isRegistered ? inspect({ cluster, kube, ledger }) : undefined;
}

export async function registration(served: ServedCluster, inquiry: Inquiry): Promise<Verdict> {
  const sides = await inspection(served, inquiry);
  if (sides?.mismatches[0]) return found("problem", "LedgerMismatch", describeMismatch(sides.mismatches[0]));
  if (!sides) return [];
  return sides.registered ? "bound to this ledger" : "not bound to a ledger yet";
}

export async function ledgerBehind(served: ServedCluster, inquiry: Inquiry): Promise<Verdict> {
  // If a side cannot be read, or the two do not belong together, the check of the registration has said so.
  const sides = await inspection(served, inquiry)?.catch(() => undefined);
  if (!sides || sides.mismatches.length > 0 || standingIn(sides) !== "behind") return [];
  const sign = isCopy(sides)
    ? `this ledger is a copy of the one at ${sides.records.location}`
    : "the cluster has been served by a later state or another copy of this ledger";
  const message = `${sign}, so it may lack addresses that are in use. "ipledger import" or the functions bring it up to date`;
  return found("problem", "LedgerBehind", message);
}

export async function apis(worker: Worker): Promise<Verdict> {
  const [{ watches }, { definition, kube }] = [worker, worker.parts];
  const [served, needed, crds]: [string[], string[], string] = [[], [], packagePath("infra", "crds")];
  for (const { resource, optional, foreignField } of watches.filter((each) => each.resource.group)) {
    const [name, spoken] = [pluralWithGroup(resource), resource.versions.join(" or ")];
    if (await kube.serves(resource)) {
      served.push(`${resource.kind} ${(await kube.apiVersion(resource)).split("/")[1]}`);
      if (!foreignField || !(await specFields(kube, resource)).includes(foreignField)) continue;
      const message = `this version of the CRDs is not served: its ${resource.kind} has spec.${foreignField}. Install the ones in ${crds}, or leave ${definition.name} out of the config`;
      return found("problem", "ApiNotServed", message);
    }
    const others = (await servedVersions(kube, resource)).join(" and ");
    if (others)
      return found(
        "problem",
        "ApiNotServed",
        `this version is not served: the cluster has ${name} at ${others}, and ipledger needs ${spoken}`,
      );
    if (!optional) needed.push(`${name} at ${spoken}`);
  }
  const read = snapshotFor(definition, worker.context());
  // One object that cannot be converted fails the list of its whole kind, which nothing but a list shows.
  for (const { resource } of watches.filter(({ optional }) => optional)) await read.list(resource);
  for (const [{ plural }, { code, message }] of read.unreadable)
    if (code !== 403) return found("problem", "ApiError", `${plural} cannot be listed: ${message}`);
  if (needed.length === 0) return served.join(", ") || "built in";
  // A CRD is picked up when it is installed, so a function that finds none of the kinds that it needs merely idles.
  const isIdle = needed.length === watches.filter(({ resource, optional }) => resource.group && !optional).length;
  return found(
    isIdle ? "warning" : "problem",
    "ApiNotServed",
    `not served: ${needed.join(", ")}. There are CRDs for them in ${crds}`,
  );
}

export async function rbac({ parts: { definition, config, kube }, watches }: Worker): Promise<Verdict> {
  const toAct = listSome(await missingToAct(kube, definition, config));
  if (toAct) return found("problem", "Forbidden", `this account may not ${toAct}: grant the chart's roles`);
  const toWatch = listSome(await missingToWatch(kube, watches));
  if (toWatch)
    return found("warning", "Forbidden", `enough for the function, but "run" and "forward" must also ${toWatch}`);
  return "this account has all that it needs";
}

const workloadsOf = memoized((kube: Kube) => snapshotOf(kube));

export async function original(
  { parts: { definition, config, kube, cluster } }: Worker,
  { clusters }: Inquiry,
): Promise<Verdict> {
  if (!definition.replaces) return [];
  try {
    const [leftovers, { caveat }] = [
      await leftoversOf(definition, config, kube, workloadsOf(kube)),
      definition.replaces,
    ];
    const [message, entry] = [
      describeLeftovers(leftovers, caveat).join("; "),
      clusters.find(({ name }) => name === cluster.name),
    ];
    if (!message) return "none is running in this cluster";
    if (caveat) return found("warning", "OldController", message);
    return found("problem", "OldController", message, { next: entry && stepsToStop(leftovers, kubectlFor(entry)) });
  } catch (error) {
    if (!(error instanceof KubeError && error.code === 403)) throw error;
    return found(
      "warning",
      "Forbidden",
      "this account may not list workloads and webhooks, so make sure yourself that it is stopped",
    );
  }
}

export async function cloud(worker: Worker): Promise<Verdict> {
  return worker.parts.definition.cloud?.probe(await patientContext(worker), snapshotOf(worker.parts.kube)) ?? [];
}

/** Compares what the cluster shows with the ledger. For one object, it reads no more than that takes. */
export async function addresses(worker: Worker, { ref, pools }: Inquiry): Promise<Verdict> {
  const [{ definition, config }, context] = [worker.parts, await patientContext(worker)];
  if (!ref) {
    const listedPools = new Map((await pools()).map((each) => [each.cluster, each.pools]));
    const message = `${definition.name} has not been imported: run "ipledger import"`;
    const pending = (await isImported(context)) ? [] : found("problem", "ImportPending", message);
    return [...pending, ...(await fullAudit(definition, { ...context, listedPools }))];
  }
  const all = (await definition.audit?.(context, snapshotFor(definition, context), ref)) ?? [];
  const findings = all.filter((each) => each.severity === "problem" && each.ref && refKey(each.ref) === refKey(ref));
  const owner = ownerKindOf(definition, config, ref.kind) && (await context.owner(ref));
  for (const allocation of owner?.allocations ?? []) {
    const conflict = owner && (await conflictOf(context, owner.key, allocation));
    if (conflict) findings.push({ severity: "problem", ...conflict });
  }
  return findings;
}
