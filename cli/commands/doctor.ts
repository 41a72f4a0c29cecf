import type { Command } from "commander";
import { messageOf } from "../../shared/base/errors.ts";
import { listSome } from "../../shared/base/text.ts";
import { type Reader, snapshotFor, snapshotOf } from "../../shared/controller/index.ts";
import { inspect } from "../../shared/fleet/register.ts";
import { netBoxesOf } from "../../shared/host/assemble.ts";
import type { ClusterConfig } from "../../shared/host/config.ts";
import {
  KubeError,
  missingPermissions,
  pluralWithGroup,
  type Resource,
  servedVersions,
  specFields,
} from "../../shared/kube/index.ts";
import { missingToAct, missingToWatch } from "../../shared/worker/permissions.ts";
import type { Worker } from "../../shared/worker/worker.ts";
import { packagePath } from "../../testkit/manifests.ts";
import {
  describeLedger,
  type Fleet,
  type FleetOptions,
  fleetCommand,
  ledgerExists,
  openFleet,
  patientContext,
  type ServedCluster,
  serverOf,
} from "../fleet.ts";
import type { FleetFinding } from "../fleet-findings.ts";
import { overdueSweeps, overlapsBetweenSpaces, poolsOf, registrationProblem, unconfigured } from "../fleet-findings.ts";
import { netBoxHealthOf, notesOnNetBox, poolsOutside, probeNetBox } from "../netbox-health.ts";
import { describeLeftovers, leftoversOf } from "../original/leftovers.ts";
import { kubectlFor, type Step, script, stepsToStop } from "../original/steps.ts";
import { type OutputOptions, outputOption, print, table, withProgress } from "../output.ts";

type Status = "ok" | "warning" | "problem";
type Verdict = [Status, detail: string, next?: Step[]];

interface Result {
  status: Status;
  cluster: string;
  check: string;
  detail: string;
  /** The commands that cure it, in order. */
  next?: Step[];
}

const COLOURS = { ok: undefined, warning: "yellow", problem: "red" } as const;

export function doctor(root: Command): void {
  fleetCommand(root, "doctor", "check that ipledger can do its work here; it changes nothing", [
    "doctor --context lab",
    "doctor --config ipledger.yaml",
    "doctor -o sh > stop-originals.sh",
  ])
    .addOption(outputOption(["table", "json", "sh"]))
    .action(async (options: FleetOptions & OutputOptions) => {
      const fleet = await openFleet(options, "or-empty");
      const { config, ledger, served } = fleet;
      const results = [
        await examine("", "config", async () => ["ok", options.config ?? "none: following kubectl"]),
        await examine("", "ledger", async () => {
          const id = await ledger.meta("ledger");
          return [
            "ok",
            `${describeLedger(config)}: ${id ? `ledger ${id}` : ledgerExists(config) ? "empty" : "will be created"}`,
          ];
        }),
        ...(await withProgress("Asking the clusters", () => Promise.all(served.map(examineCluster)))).flat(),
        ...(await Promise.all(
          netBoxesOf(config, fleet.clusters).map((entry) =>
            examine("", `netbox: ${entry.space}`, async () => ["ok", await probeNetBox(entry)]),
          ),
        )),
      ];
      results.push(...(await examineFleet(fleet, results, options.cluster)));
      if (results.some(({ status }) => status === "problem")) process.exitCode = 1;
      const commands = script(results.flatMap(({ next = [] }) => next));
      const rows = results.map(({ status, cluster, check, detail }) => [status, cluster, check, detail]);
      const listing = table(
        ["STATUS", "CLUSTER", "CHECK", "DETAIL"],
        rows,
        (row) => COLOURS[results[row]?.status ?? "ok"],
      );
      print(options, results, () =>
        options.output === "sh"
          ? `set -e\n\n${commands}`
          : listing + (commands && `\n\nNext, run these in order:\n\n${commands}`),
      );
    });
}

async function examine(cluster: string, check: string, look: () => Promise<Verdict>): Promise<Result> {
  const [status, detail, next] = await look().catch((error: unknown): Verdict => ["problem", messageOf(error)]);
  return { status, cluster, check, detail, next };
}

/** Only warnings, since none of these keeps ipledger from its work. What has failed above is not tried again. */
async function examineFleet(fleet: Fleet, results: Result[], only: string | undefined): Promise<Result[]> {
  const hasFailed = (cluster: string, check: string): boolean =>
    results.some((each) => each.cluster === cluster && each.check === check && each.status === "problem");
  if (hasFailed("", "ledger")) return [];
  const reachable = fleet.served.filter(({ cluster }) => !hasFailed(cluster.name, "API server"));
  // A cluster whose pools cannot be listed has its own line, about its RBAC or its APIs.
  const pools = (await Promise.all(reachable.map((served) => poolsOf(served).catch(() => [])))).flat();
  const findings: Pick<FleetFinding, "cluster" | "message">[] = [
    ...(await unconfigured(fleet)).filter(({ cluster }) => (only ?? cluster) === cluster),
    ...(await overdueSweeps(fleet, only)),
    ...(await overlapsBetweenSpaces(pools, fleet.ledger)),
    ...fleet.config.netbox.flatMap((entry) => poolsOutside(entry, pools)),
    ...(await netBoxHealthOf(fleet, await fleet.ledger.spaces()))
      .flatMap(notesOnNetBox)
      .map((message) => ({ message })),
  ];
  return findings.map(({ cluster = "", message }) => ({ status: "warning", cluster, check: "fleet", detail: message }));
}

async function examineCluster({ cluster, kube, workers }: ServedCluster): Promise<Result[]> {
  const reach = await examine(cluster.name, "API server", async () => {
    const server = await serverOf(cluster);
    // Every account that is signed in may read this path, and no other may, so it tests the credentials.
    await kube.send({ method: "GET", path: "/api" });
    return ["ok", server];
  });
  if (reach.status !== "ok") return [reach];
  const read = snapshotOf(kube);
  const checks: [string, () => Promise<Verdict>][] = [];
  const allocating = workers.find(({ parts }) => parts.definition.holds !== "nothing");
  if (allocating) checks.push(["binding", () => registration(allocating)]);
  for (const worker of workers) {
    const { name, cloud, replaces } = worker.parts.definition;
    checks.push([`${name}: APIs`, () => apis(worker)], [`${name}: RBAC`, () => rbac(worker)]);
    if (replaces) checks.push([`${name}: old controller`, () => original(worker, cluster, read)]);
    if (cloud) checks.push([`${name}: cloud`, async () => ["ok", await cloud.probe(patientContext(worker), read)]]);
  }
  return [reach, ...(await Promise.all(checks.map(([check, look]) => examine(cluster.name, check, look))))];
}

async function registration(worker: Worker): Promise<Verdict> {
  const found = await inspect(worker.parts);
  const problem = await registrationProblem(found, worker.parts.ledger);
  if (problem) return [problem.reason === "LedgerMismatch" ? "problem" : "warning", problem.message];
  return ["ok", found.registered ? "bound to this ledger" : "not bound to a ledger yet"];
}

async function apis(worker: Worker): Promise<Verdict> {
  const { watches } = worker;
  const { definition, kube } = worker.parts;
  const custom = watches.flatMap(({ resource }) => (resource.group ? [resource] : []));
  const served: string[] = [];
  const missing: Resource[] = [];
  for (const resource of custom) {
    if (await kube.serves(resource)) served.push(`${resource.kind} ${(await kube.apiVersion(resource)).split("/")[1]}`);
    else missing.push(resource);
  }
  for (const resource of missing) {
    const versions = await servedVersions(kube, resource);
    if (versions.length > 0)
      return [
        "problem",
        `this version is not served: the cluster has ${pluralWithGroup(resource)} at ${versions.join(" and ")}, and ipledger needs ${resource.versions.join(" or ")}`,
      ];
  }
  for (const { resource, foreignField } of watches) {
    if (foreignField && !missing.includes(resource) && (await specFields(kube, resource)).includes(foreignField))
      return [
        "problem",
        `this version of the CRDs is not served: its ${resource.kind} has spec.${foreignField}. Install the ones in ${packagePath("infra", "crds")}, or leave ${definition.name} out of the config`,
      ];
  }
  const needed = missing.filter((resource) => !watches.some((watch) => watch.resource === resource && watch.optional));
  const read = snapshotFor(definition, worker.context());
  // One object that cannot be converted fails the list of its whole kind, which nothing but a list shows.
  for (const { resource } of watches.filter(({ optional }) => optional)) await read.list(resource);
  for (const [{ plural }, { code, message }] of read.unreadable)
    if (code !== 403) return ["problem", `${plural} cannot be listed: ${message}`];
  if (needed.length === 0) return ["ok", served.join(", ") || "built in"];
  // It is picked up when it is installed, so a function that finds none of the kinds that it needs merely idles.
  const isIdle = needed.length === watches.filter(({ resource, optional }) => resource.group && !optional).length;
  return [
    isIdle ? "warning" : "problem",
    `not served: ${needed.map(({ plural, group, versions }) => `${plural}.${group} at ${versions.join(" or ")}`).join(", ")}. There are CRDs for them in ${packagePath("infra", "crds")}`,
  ];
}

async function rbac({ parts: { definition, config, kube }, watches }: Worker): Promise<Verdict> {
  const toAct = await missingToAct(kube, definition, config);
  if (toAct.length > 0) return ["problem", `this account may not ${listSome(toAct)}: grant the chart's roles`];
  for (const { permission, loss } of definition.worksWithout ?? []) {
    const [missing] = await missingPermissions(kube, [permission]);
    if (missing) return ["warning", `this account may not ${missing}, so ${loss}: upgrade the chart`];
  }
  const toWatch = await missingToWatch(kube, watches);
  return toWatch.length > 0
    ? ["warning", `enough for the function, but "run" and "forward" must also ${listSome(toWatch)}`]
    : ["ok", "this account has all that it needs"];
}

async function original(
  { parts: { definition, kube } }: Worker,
  cluster: ClusterConfig,
  read: Reader,
): Promise<Verdict> {
  try {
    const leftovers = await leftoversOf(definition, cluster.functions[definition.name], kube, read);
    const caveat = definition.replaces?.caveat;
    const found = describeLeftovers(leftovers, caveat).join("; ");
    if (!found) return ["ok", "none is running in this cluster"];
    return caveat ? ["warning", found] : ["problem", found, stepsToStop(leftovers, kubectlFor(cluster))];
  } catch (error) {
    if (error instanceof KubeError && error.code === 403)
      return ["warning", "this account may not list workloads and webhooks, so make sure yourself that it is stopped"];
    throw error;
  }
}
