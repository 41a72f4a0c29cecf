import { type Command, Option } from "commander";
import pLimit from "p-limit";
import { messageOf, within } from "../../shared/base/errors.ts";
import { parseDuration } from "../../shared/base/schema.ts";
import { listSome, printable } from "../../shared/base/text.ts";
import type { Config } from "../../shared/host/config.ts";
import { APP } from "../../shared/host/log-sinks.ts";
import { awaitedBy, gatesOf, LEDGER_ID, type Ledger, memberName } from "../../shared/ledger/index.ts";
import { describeLedger, type Fleet, type FleetOptions, fleetCommand, ledgerExists, openFleet } from "../fleet.ts";
import { healthOf } from "../health.ts";
import { type OutputOptions, outputOption, print, printWarning, table, withProgress } from "../output.ts";
import { judge, type Probe, type Standing, type Verdict } from "../verify/judge.ts";
import { sendProbes } from "../verify/send.ts";

type Result = Pick<Probe, "cluster" | "function" | "trace" | "durationMs"> & Verdict & { query: string; link?: string };

/** Each may need a sign-in by an exec plugin. */
const CLUSTERS_AT_ONCE = 50;

export function verify(root: Command): void {
  fleetCommand(root, "verify", "send a probe the way of a claim, and say how far it gets; it takes no address", [
    "verify",
    "verify --cluster prod-a --timeout 2m",
  ])
    .addOption(new Option("--timeout <duration>", "how long to wait for each cluster").default("30s"))
    .addOption(outputOption())
    .action(async (options: FleetOptions & OutputOptions & { timeout: string }) => {
      const timeoutMs = within("--timeout", () => parseDuration(options.timeout));
      const fleet = await openFleet(options, "or-empty");
      const results = await withProgress("Waiting for the probes", () => verifyFleet(fleet, timeoutMs));
      if (results.some(({ passed }) => !passed)) process.exitCode = 1;
      print(options, results, () => describeResults(results));
    });
}

export async function verifyFleet(fleet: Fleet, timeoutMs: number): Promise<Result[]> {
  const ledger = await readableLedger(fleet);
  const probes = await pLimit(CLUSTERS_AT_ONCE).map(fleet.served, (served) => sendProbes(served, ledger, timeoutMs));
  // Only now, because the probes themselves make the functions import their clusters.
  const standings = ledger && (await standingsOf(fleet));
  return probes.flat().map((probe) => {
    const { cluster, function: name, trace, durationMs } = probe;
    return {
      cluster,
      function: name,
      ...judge({ ...probe, standing: standings?.get(memberName(cluster, name)) }),
      durationMs,
      trace,
      ...logsOf(trace, fleet.config),
    };
  });
}

/** By member. */
async function standingsOf(fleet: Fleet): Promise<Map<string, Standing>> {
  const { clusters, ledger } = fleet;
  const overdue = (await healthOf(fleet)).flatMap((each) =>
    each.state === "overdue" ? [memberName(each.cluster, each.function)] : [],
  );
  const entries = clusters.flatMap((cluster) =>
    Object.keys(cluster.scopes).map(async (name): Promise<[string, Standing]> => {
      const gates = await Promise.all(gatesOf(cluster, name).map((gate) => ledger.space(gate)));
      const member = memberName(cluster.name, name);
      const awaitedImports = gates.flatMap((gate) => awaitedBy(cluster.name, gate, ledger.expectedMembers(gate.name)));
      return [
        member,
        { awaitedImports, isFrozen: gates.some(({ frozen }) => frozen), isSweepOverdue: overdue.includes(member) },
      ];
    }),
  );
  return new Map(await Promise.all(entries));
}

/** The ledger may be on a pod's volume, or be the very thing that is down. The probes are worth sending all the same. */
async function readableLedger({ config, ledger }: Fleet): Promise<Ledger | undefined> {
  try {
    if (!ledgerExists(config)) throw new Error(`there is no ledger at ${describeLedger(config)}`);
    await ledger.meta(LEDGER_ID);
    return ledger;
  } catch (error) {
    printWarning(`${messageOf(error)}. So the functions' commits are taken on their word`);
    return undefined;
  }
}

function logsOf(trace: string, { logProject, ledger }: Config): Pick<Result, "query" | "link"> {
  const query = `jsonPayload.app="${APP}" jsonPayload.trace="${trace}"`;
  const project = logProject ?? ledger.firestore?.project;
  const link =
    project &&
    `https://console.cloud.google.com/logs/query;query=${encodeURIComponent(query)}?project=${encodeURIComponent(project)}`;
  return { query, link };
}

export function describeResults(results: Result[]): string {
  const rows = results.map(({ cluster, function: name, passed, reached, durationMs }) => [
    cluster,
    name,
    passed ? "passed" : "FAILED",
    reached,
    `${durationMs} ms`,
  ]);
  const listing = table(["CLUSTER", "FUNCTION", "RESULT", "REACHED", "TIME"], rows, (row) =>
    results[row]?.passed ? undefined : "red",
  );
  // One cause usually fails every function of a cluster, or of the fleet, and is then told once.
  const groups = new Map<string, Result[]>();
  for (const result of results.filter(({ advice }) => advice.length > 0)) {
    const key = JSON.stringify([result.reached, result.message, result.advice]);
    groups.set(key, [...(groups.get(key) ?? []), result]);
  }
  return [listing, ...[...groups.values()].map(describeGroup)].join("\n\n");
}

function describeGroup(group: Result[]): string {
  const [{ passed, reached, message, advice, query, link }] = group as [Result];
  const names = listSome(group.map((each) => `${each.cluster}/${each.function}`));
  const lines = passed
    ? advice.map((each) => `${names}: ${each}`)
    : [
        `${names}: ${message}`,
        `  Last hop reached: ${reached}`,
        "  Likely causes:",
        ...advice.map((each) => `  - ${each}`),
        `  Log lines: ${link ?? query}`,
      ];
  return lines.map(printable).join("\n");
}
