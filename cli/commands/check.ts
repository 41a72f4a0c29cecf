import type { Command } from "commander";
import { fullAudit } from "../../shared/allocation/audit.ts";
import { isImported } from "../../shared/allocation/import.ts";
import { type Context, type Finding, refKey } from "../../shared/controller/index.ts";
import { inspect } from "../../shared/fleet/register.ts";
import { overlapFinding, overlapsOf } from "../../shared/fleet/sources.ts";
import { formatRange, IpSet, parseRange } from "../../shared/ip/index.ts";
import { outerSpaceOf } from "../../shared/ledger/index.ts";
import {
  type Fleet,
  type FleetOptions,
  fleetCommand,
  forEachCluster,
  openFleet,
  patientContext,
  type ServedCluster,
} from "../fleet.ts";
import {
  type FleetFinding,
  overdueSweeps,
  overlapsBetweenSpaces,
  poolsOf,
  registrationProblem,
  unconfigured,
} from "../fleet-findings.ts";
import { type Colour, type OutputOptions, outputOption, print, table } from "../output.ts";

type Row = FleetFinding & { object?: string };

const COLOURS = { problem: "red", warning: "yellow", notice: undefined } as const;

export function check(root: Command): void {
  fleetCommand(root, "check", "compare the ledger, the clusters and the clouds; it changes nothing", [
    "check",
    "check --cluster prod-a -o json",
  ])
    .addOption(outputOption())
    .action(async (options: FleetOptions & OutputOptions) => {
      const fleet = await openFleet(options);
      const isWhole = fleet.clusters.length === fleet.config.clusters.length;
      const listed = await forEachCluster(fleet, async (served) => ({ served, pools: await poolsOf(served) }));
      const listedPools = new Map(listed.map(({ served, pools }) => [served.cluster.name, pools]));
      const byCluster = await forEachCluster(
        fleet,
        (served) => lasting(() => checkCluster(served, fleet, listedPools)),
        listed.map(({ served }) => served),
      );
      const rows: Row[] = [
        ...byCluster.flat(),
        ...(await lasting(() => checkSpaces(fleet, isWhole))),
        ...(await unconfigured(fleet)).filter(({ cluster }) => (options.cluster ?? cluster) === cluster),
        ...(await overdueSweeps(fleet, options.cluster)),
        ...(await overlapsBetweenSpaces(
          listed.flatMap(({ pools }) => pools),
          fleet.ledger,
        )),
      ];
      const isComplete = !process.exitCode;
      const hasProblems = rows.some(({ severity }) => severity === "problem");
      if (hasProblems) process.exitCode = 1;
      const lines = rows.map(({ severity, cluster = "", object = "", reason, message }) => [
        severity,
        cluster,
        object,
        reason,
        message,
      ]);
      const colour = (row: number): Colour | undefined => COLOURS[rows[row]?.severity ?? "notice"];
      const verdict = isComplete ? "The ledger, the clusters and the clouds agree." : "Nothing else was found.";
      print(options, rows, () => {
        if (rows.length === 0) return verdict;
        const listing = table(["SEVERITY", "CLUSTER", "OBJECT", "REASON", "MESSAGE"], lines, colour);
        return hasProblems ? listing : `${listing}\n\n${verdict}`;
      });
    });
}

/** Checks twice, and keeps what both checks found. Anything else was a write under way. */
async function lasting(check: () => Promise<Row[]>): Promise<Row[]> {
  // The message is left out, since that of an error may differ each time.
  const keyOf = ({ message: _, ...row }: Row): string => JSON.stringify(row);
  const first = new Set((await check()).map(keyOf));
  return first.size === 0 ? [] : (await check()).filter((row) => first.has(keyOf(row)));
}

async function checkCluster(
  { cluster, kube, workers }: ServedCluster,
  { ledger }: Fleet,
  listedPools: Context["listedPools"],
): Promise<Row[]> {
  const isRegistered = Object.keys(cluster.scopes).length > 0;
  const problem = isRegistered
    ? await registrationProblem(await inspect({ cluster, kube, ledger }), ledger)
    : undefined;
  const rows = problem ? [{ ...problem, cluster: cluster.name }] : [];
  if (problem?.reason === "LedgerMismatch") return rows;
  const findings: Finding[] = [];
  for (const worker of workers) {
    const [{ definition }, context] = [worker.parts, patientContext(worker)];
    if (!(await isImported(context))) {
      findings.push({
        severity: "problem",
        reason: "ImportPending",
        message: `${definition.name} has not been imported: run "ipledger import"`,
      });
    }
    findings.push(...(await fullAudit(definition, { ...context, listedPools })));
  }
  return [
    ...rows,
    ...findings.map(({ ref, object: _, ...rest }) => ({ ...rest, cluster: cluster.name, object: ref && refKey(ref) })),
  ];
}

async function checkSpaces({ ledger, clusters }: Fleet, isWhole: boolean): Promise<Row[]> {
  const rows: Row[] = [];
  const selected = clusters.flatMap(({ space, allowedSpaces }) => [space, ...allowedSpaces]);
  for (const stored of await ledger.spaces()) {
    const { name: space, taken, frozen } = stored;
    if (!isWhole && !selected.includes(outerSpaceOf(space))) continue;
    if (frozen)
      rows.push({
        severity: "notice",
        space,
        reason: "SpaceFrozen",
        message: `space ${space} is frozen: ${frozen.reason}`,
      });
    const allocations = (await ledger.allocationsIn(space)).map(({ allocation }) => allocation);
    const held = IpSet.of(
      allocations.flatMap(({ nests, source, range }) => (nests || source ? [] : [parseRange(range)])),
    );
    const listed = allocations.flatMap(({ source, range, note = "" }) =>
      source ? [{ key: "", range: parseRange(range), note }] : [],
    );
    if (listed.length > 0) rows.push(...overlapsOf(listed, await ledger.ownAllocationsIn(stored)).map(overlapFinding));
    for (const address of taken.subtract(held).ranges.map(formatRange)) {
      rows.push({
        severity: "problem",
        space,
        address,
        reason: "Leaked",
        message: `${address} is taken in space ${space}, but has no holder`,
      });
    }
  }
  return rows;
}
