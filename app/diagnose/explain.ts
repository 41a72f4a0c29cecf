/** Why one object waits, and what to do. */

import * as z from "zod";
import { ownerKindOf } from "../../shared/allocation/index.ts";
import { overlapsAmong } from "../../shared/allocation/usage.ts";
import { Failure, InputError } from "../../shared/base/errors.ts";
import { suggestion } from "../../shared/base/schema.ts";
import { quote } from "../../shared/base/text.ts";
import type { Finding } from "../../shared/controller/index.ts";
import { adviceFor, type Result, refKey, refTo, snapshotFor } from "../../shared/controller/index.ts";
import { EVENT, EVENT_SOURCE, type KubeObject, type Name, nameOf, type Resource } from "../../shared/kube/index.ts";
import { configDigest } from "../../shared/worker/report.ts";
import type { Worker } from "../../shared/worker/worker.ts";
import { type Fleet, forEachCluster, patientContext, type ServedCluster } from "../context.ts";
import { dryRunOf } from "../dry-run.ts";
import { noNotes, type Outcome } from "../operation.ts";
import { diagnose, findingsIn } from "./diagnose.ts";
import { inquiryInto } from "./inquiry.ts";

export interface Explanation extends Pick<Result, "reason" | "message"> {
  cluster: string;
  function: string;
  object: string;
  state: "fine" | "waiting" | "pending" | "contested" | "problem" | "left alone";
  holds: string[];
  /** What `check` says of it, beyond the comparison with the ledger. */
  findings: string[];
  advice?: string;
  events: string[];
}

const SHORT_NAMES: Record<string, string> = {
  claim: "ipaddressclaim",
  claims: "ipaddressclaim",
  ma: "machine",
  netclaim: "networkclaim",
  no: "node",
  ns: "namespace",
};

const PENDING_ADVICE =
  'Nothing stands in its way. If it stays so, run "ipledger verify", and see the Events for a write that is refused.';
const OTHER_CONFIG_ADVICE =
  "This config would serve it, but the function runs with other settings. Deploy this config.";

/** `kind` is as kubectl takes it. Without a namespace, it explains each object of that name. */
export async function explain(fleet: Fleet, kind: string, { name, namespace }: Name): Promise<Outcome<Explanation[]>> {
  const kinds = [...new Set(fleet.served.flatMap(({ workers }) => workers.flatMap(resourcesOf)))];
  const [, typed = "", group = ""] = /^([^.]*)(?:\.v\d\w*)?\.?(.*)$/.exec(kind.toLowerCase()) ?? [];
  // Several API groups have a Machine, an IPPool or an IPAddress.
  const resources = kinds.filter(
    (each) =>
      [each.kind.toLowerCase(), each.plural].includes(SHORT_NAMES[typed] ?? typed) && each.group.startsWith(group),
  );
  const [known, notes] = [[...new Set(kinds.map((each) => each.kind))], noNotes()];
  if (!resources[0]) throw new InputError(`no function here serves ${quote(kind)}${suggestion(kind, known)}`);
  const inCluster = async (served: ServedCluster, resource: Resource): Promise<Explanation[]> => {
    const serving = served.workers.filter((worker) => resourcesOf(worker).includes(resource));
    const listed =
      serving.length > 0 ? await served.kube.list(resource, { namespace, fieldSelector: `metadata.name=${name}` }) : [];
    const objects = listed.filter(({ metadata }) => metadata.name === name);
    const alone = (worker: Worker): Fleet => ({ ...fleet, served: [{ ...served, workers: [worker] }] });
    return Promise.all(
      objects.flatMap((object) => serving.map((worker) => explainObject(alone(worker), worker, resource, object))),
    );
  };
  const result = (
    await forEachCluster(fleet, notes, (served) => Promise.all(resources.map((each) => inCluster(served, each))))
  ).flat(2);
  if (result.length > 0) return { result, ...notes };
  const message = `${resources[0].kind} ${nameOf({ namespace, name })} was not found. For an address that it left, try "ipledger whois"`;
  throw new Failure("NotFound", [...notes.errors, message].join("\n"));
}

function resourcesOf({ watches }: Worker): Resource[] {
  return watches.map(({ resource }) => resource);
}

/** Runs the function itself as a dry run, so the answer is current even while the functions are down. */
async function explainObject(
  fleet: Fleet,
  worker: Worker,
  resource: Resource,
  object: KubeObject,
): Promise<Explanation> {
  const [{ definition, config, cluster }, context] = [worker.parts, await patientContext(worker)];
  const summary = worker.watches.find((watch) => watch.resource === resource)?.summarize(object);
  const [ref = refTo(object)] = summary?.wake ?? [];
  const allocations = ownerKindOf(definition, config, ref.kind) ? (await context.owner(ref)).allocations : [];
  const result = await dryRunOf(worker).context().reconcile(ref);
  const findings = findingsIn((await diagnose(inquiryInto(fleet, { ref }), "explain")).result);
  const state = stateOf(result, findings);
  // The cure may be to separate its pool from another, and not to grow the pool or delete an owner.
  const queue = summary?.waiter?.queue ?? summary?.wakeWhenGone?.[0];
  const pool = allocations[0]?.pool ?? (queue && refKey(queue));
  if (pool && [result, ...findings].some(({ reason }) => reason === "Contested" || reason === "PoolExhausted"))
    findings.push(...overlapsAmong((await definition.pools?.(context, snapshotFor(definition, context))) ?? [], pool));
  const { reason, message } = (state === "problem" && findings[0]) || result;
  return {
    ...{ cluster: cluster.name, function: definition.name, object: refKey(refTo(object)), state, reason },
    message: state === "pending" ? `the next reconcile will end with: ${message}` : message,
    holds: allocations.map(
      ({ range, state, space, request }) => `${range} (${state} in ${space}${request ? `, for ${request}` : ""})`,
    ),
    findings: findings.map((finding) => `${finding.reason}: ${finding.message}`),
    advice: state === "pending" ? await pendingAdvice(worker) : adviceFor(state === "contested" ? "Contested" : reason),
    events: await eventsOf(worker, object),
  };
}

async function pendingAdvice({ parts: { cluster, definition, config, ledger } }: Worker): Promise<string> {
  const report = await ledger.reports.sweep(cluster.name, definition.name).read();
  return report && report.config !== configDigest(cluster, config) ? OTHER_CONFIG_ADVICE : PENDING_ADVICE;
}

function stateOf({ outcome, reason }: Result, findings: readonly Finding[]): Explanation["state"] {
  if (outcome === "waiting" || outcome === "failed" || reason === "Paused") return "waiting";
  if (outcome === "ignored") return "left alone";
  if (outcome !== "unchanged") return "pending";
  if (findings.some((finding) => finding.reason === "Contested")) return "contested";
  return findings.length > 0 ? "problem" : "fine";
}

const event = z.object({
  reason: z.string(),
  message: z.string(),
  lastTimestamp: z.string(),
  source: z.object({ component: z.literal(EVENT_SOURCE) }),
});

/** None if this account may not list them. */
async function eventsOf({ parts: { kube } }: Worker, { metadata }: KubeObject): Promise<string[]> {
  const events = await kube
    .list(EVENT, { namespace: metadata.namespace ?? "default", fieldSelector: `involvedObject.uid=${metadata.uid}` })
    .catch(() => []);
  return events
    .flatMap((each) => event.safeParse(each).data ?? [])
    .map(({ lastTimestamp, reason, message }) => `${lastTimestamp} ${reason}: ${message}`)
    .sort()
    .slice(-5);
}
