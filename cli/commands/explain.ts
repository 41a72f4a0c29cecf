import type { Command } from "commander";
import * as z from "zod";
import { conflictOf, ownerKindOf } from "../../shared/allocation/index.ts";
import { overlapsAmong } from "../../shared/allocation/usage.ts";
import { InputError } from "../../shared/base/errors.ts";
import { suggestion } from "../../shared/base/schema.ts";
import { printable, quote } from "../../shared/base/text.ts";
import type { Finding } from "../../shared/controller/index.ts";
import { adviceFor, isObjectName, type Result, refKey, refTo, snapshotFor } from "../../shared/controller/index.ts";
import { EVENT, EVENT_SOURCE, type KubeObject, nameOf, type Resource } from "../../shared/kube/index.ts";
import { configDigest } from "../../shared/worker/report.ts";
import type { Worker } from "../../shared/worker/worker.ts";
import { dryRunOf } from "../dry-run.ts";
import {
  type FleetOptions,
  fleetCommand,
  forEachCluster,
  openFleet,
  patientContext,
  type ServedCluster,
  select,
} from "../fleet.ts";
import { type OutputOptions, outputOption, print } from "../output.ts";

type Options = FleetOptions & OutputOptions & { namespace?: string };

interface Explanation extends Pick<Result, "reason" | "message"> {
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
  no: "node",
  ns: "namespace",
};

const PENDING_ADVICE =
  'Nothing stands in its way. If it stays so, run "ipledger verify", and see the Events for a write that is refused.';
const OTHER_CONFIG_ADVICE =
  "This config would serve it, but the function runs with other settings. Restart or deploy ipledger with this config.";

export function explain(root: Command): void {
  fleetCommand(root, "explain", "say why an object waits, and what to do; it changes nothing", [
    "explain claim/worker-0 -n openshift-machine-api",
    "explain node/ip-10-0-1-7",
    "explain namespace/shop",
  ])
    .argument("<object>", "KIND/NAME or KIND/NAMESPACE/NAME")
    .option("-n, --namespace <name>", "its namespace (default: wherever one has that name)")
    .addOption(outputOption())
    .action(async (text: string, options: Options) => {
      const [kind = "", ...path] = text.split("/");
      const [name, namespace = options.namespace] = path.reverse();
      if (!name || path.length > 2 || ![name, namespace ?? name].every(isObjectName))
        throw new InputError(`${quote(text)} is not KIND/NAME, such as claim/worker-0`);
      const needsLedger = (await select(options)).clusters.some(({ scopes }) => Object.keys(scopes).length > 0);
      const fleet = await openFleet(options, needsLedger ? undefined : "or-empty");
      const kinds = [...new Set(fleet.served.flatMap(({ workers }) => workers.flatMap(resourcesOf)))];
      const [typed = "", ...group] = kind.toLowerCase().split(".");
      // Several API groups have a Machine, an IPPool or an IPAddress.
      const resources = kinds.filter(
        (each) =>
          [each.kind.toLowerCase(), each.plural].includes(SHORT_NAMES[typed] ?? typed) &&
          each.group.startsWith(group.join(".").replace(/^v\d\w*\.?/, "")),
      );
      const [resource] = resources;
      if (!resource)
        throw new InputError(
          `no function here serves ${quote(kind)}${suggestion(
            kind,
            kinds.map((each) => each.kind),
          )}`,
        );

      const inCluster = (served: ServedCluster): Promise<Explanation[][]> =>
        Promise.all(resources.map((each) => explainIn(served, each, name, namespace)));
      const found = (await forEachCluster(fleet, inCluster)).flat(2);
      if (found.length === 0)
        throw new Error(
          `${resource.kind} ${nameOf({ namespace, name })} was not found. For an address that it left, try "ipledger whois"`,
        );
      if (found.some(({ state }) => state !== "fine" && state !== "left alone")) process.exitCode = 1;
      print(options, found, () => found.map(describe).join("\n\n"));
    });
}

function resourcesOf({ watches }: Worker): Resource[] {
  return watches.map(({ resource }) => resource);
}

async function explainIn(
  { kube, workers }: ServedCluster,
  resource: Resource,
  name: string,
  namespace: string | undefined,
): Promise<Explanation[]> {
  const serving = workers.filter((worker) => resourcesOf(worker).includes(resource));
  const objects =
    serving.length > 0 ? await kube.list(resource, { namespace, fieldSelector: `metadata.name=${name}` }) : [];
  const named = objects.filter(({ metadata }) => metadata.name === name);
  return Promise.all(named.flatMap((object) => serving.map((worker) => explainObject(worker, resource, object))));
}

/** Runs the function itself as a dry run, so the answer is current even while the functions are down. */
async function explainObject(worker: Worker, resource: Resource, object: KubeObject): Promise<Explanation> {
  const [{ definition, config, cluster }, context] = [worker.parts, patientContext(worker)];
  const summary = worker.watches.find((watch) => watch.resource === resource)?.summarize(object);
  const [ref = refTo(object)] = summary?.wake ?? [];
  const owner = ownerKindOf(definition, config, ref.kind) && (await context.owner(ref));
  const allocations = owner?.allocations ?? [];
  const result = await dryRunOf(worker).context().reconcile(ref);
  const read = snapshotFor(definition, context);
  const findings = ((await definition.audit?.(context, read, ref)) ?? []).filter(
    (finding) => finding.severity === "problem" && finding.ref && refKey(finding.ref) === refKey(ref),
  );
  for (const allocation of allocations) {
    const conflict = owner && (await conflictOf(context, owner.key, allocation));
    if (conflict) findings.push({ severity: "problem", ...conflict });
  }
  const state = stateOf(result, findings);
  // The cure may be to separate its pool from another, and not to grow the pool or delete an owner.
  const queue = summary?.waiter?.queue ?? summary?.wakeWhenGone?.[0];
  const pool = allocations[0]?.pool ?? (queue && refKey(queue));
  if (pool && [result, ...findings].some(({ reason }) => reason === "Contested" || reason === "PoolExhausted"))
    findings.push(...overlapsAmong((await definition.pools?.(context, read)) ?? [], pool));
  const { reason, message } = (state === "problem" && findings[0]) || result;
  return {
    ...{ cluster: cluster.name, function: definition.name, object: refKey(refTo(object)), state, reason },
    message: state === "pending" ? `the next reconcile will end with: ${message}` : message,
    holds: allocations.map(({ range, state, space }) => `${range} (${state} in ${space})`),
    findings: findings.map((finding) => `${finding.reason}: ${finding.message}`),
    advice: state === "pending" ? await pendingAdvice(worker) : adviceFor(state === "contested" ? "Contested" : reason),
    events: await eventsOf(worker, object),
  };
}

async function pendingAdvice({ parts: { cluster, definition, config, ledger } }: Worker): Promise<string> {
  const report = await ledger.reports.sweepOf(cluster.name, definition.name);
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

function describe({
  object,
  cluster,
  function: name,
  state,
  reason,
  message,
  holds,
  findings,
  advice,
  events,
}: Explanation): string {
  const lines: [string, string | undefined][] = [
    ["Object", `${object} in cluster ${cluster} (${name})`],
    ["State", state === "waiting" || state === "problem" ? `${state} (${reason})` : state],
    ["Why", message],
    ["Holds", holds.join(", ")],
    ...findings.map((each): [string, string] => ["Check", each]),
    ["To do", advice],
    ...events.map((each): [string, string] => ["Event", each]),
  ];
  return lines.flatMap(([label, value]) => (value ? [`${`${label}:`.padEnd(8)}${printable(value)}`] : [])).join("\n");
}
