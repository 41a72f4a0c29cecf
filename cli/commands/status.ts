import type { Command } from "commander";
import { usageOf } from "../../shared/allocation/index.ts";
import { listSome, printable } from "../../shared/base/text.ts";
import { isCopy } from "../../shared/fleet/register.ts";
import {
  awaitedBy,
  awaitsNetBox,
  gateOf,
  outerSpaceOf,
  presentMembers,
  recordNamed,
  type Space,
} from "../../shared/ledger/index.ts";
import { type Fleet, type FleetOptions, fleetCommand, openFleetForRecords } from "../fleet.ts";
import { reportedPools } from "../fleet-findings.ts";
import { type Health, healthOf, isUnwell } from "../health.ts";
import type { NetBoxHealth } from "../netbox-health.ts";
import { netBoxHealthOf, notesOnNetBox } from "../netbox-health.ts";
import { age, briefCount, type Colour, counted, type OutputOptions, outputOption, print, table } from "../output.ts";
import { NEARLY_FULL_PERCENT } from "../pools/counts.ts";
import { type Subnet, subnetsOf } from "../pools/subnets.ts";

type Options = FleetOptions & OutputOptions & { all?: boolean };

interface FunctionRow extends Omit<Health, "report"> {
  lastSweep?: string;
  version?: string;
  waiters?: number;
  oldestWaitSince?: string;
  findings?: Record<string, number>;
  failure?: { reason: string; message: string; at: string };
}

interface SpaceRow {
  space: string;
  taken: bigint;
  subnets: { subnet: string; size: bigint; free: bigint; usedPercent: number }[];
  frozen: Space["frozen"];
  /** The members without whose import it issues nothing. */
  awaitedImports: string[];
  /** The members whose import only their own cluster waits for. */
  joining: string[];
  /** It issues nothing until its first sync with NetBox. */
  awaitsNetBox: boolean;
  /** The addresses that have more than one owner now, whether or not a sweep has found them yet. */
  contested: string[];
}

/** With its header and the other table, a table of this many rows fits a terminal. */
const MOST_ROWS = 20;
const MOST_FAILURES = 3;

export function status(root: Command): void {
  fleetCommand(root, "status", "show how the whole fleet fares; it asks only the ledger", [
    "status",
    "status --all",
    "status --cluster prod-a -o json",
  ])
    .option("--all", "in a large fleet, also list what needs no attention")
    .addOption(outputOption())
    .action(async (options: Options) => {
      const fleet = await openFleetForRecords(options);
      const [everyone, stored] = await Promise.all([healthOf(fleet), fleet.ledger.spaces()]);
      const health = everyone.filter(({ cluster }) => cluster === (options.cluster ?? cluster));
      // A space's subnets are those of all its clusters, whichever was asked about.
      const shown = await spacesOf(fleet, stored, options.cluster);
      const netbox = await netBoxHealthOf(fleet, shown);
      const spaces = await spaceRows(fleet, shown, everyone);
      const functions = health.map(functionRow);
      const records = await fleet.ledger.clusters();
      const copyOf = isCopy({ records, location: fleet.ledger.store.location }) ? records.location : undefined;
      if ([...health, ...netbox].some(isUnwell) || spaces.some(isAmiss) || copyOf) process.exitCode = 1;
      const notes = [
        copyOf && printable(`This ledger is a copy of the one at ${copyOf}, so all of this may be out of date.`),
        notesOn(health, options),
        ...netbox
          .flatMap(notesOnNetBox)
          .slice(0, options.all ? undefined : MOST_FAILURES)
          .map(printable),
      ];
      print(options, { functions, spaces, netbox, copyOf }, () =>
        [
          functionTable(functions, options),
          spaceTable(spaces, options),
          netBoxTable(netbox, options),
          notes.filter(Boolean).join("\n"),
        ]
          .filter(Boolean)
          .join("\n\n"),
      );
    });
}

function functionRow({ report, ...health }: Health): FunctionRow {
  const { at: lastSweep, waiters, oldestWaitSince, findings } = report?.sweep ?? {};
  return {
    ...health,
    lastSweep,
    version: report?.version,
    waiters,
    oldestWaitSince,
    findings,
    failure: report?.failure,
  };
}

async function spacesOf(
  { ledger, clusters, config }: Fleet,
  written: Space[],
  only: string | undefined,
): Promise<Space[]> {
  const unwritten = config.netbox.filter(({ space }) => !written.some(({ name }) => name === space));
  const stored = [...written, ...(await Promise.all(unwritten.map(({ space }) => ledger.space(space))))];
  if (only === undefined) return stored;
  const cluster = recordNamed(await ledger.clusters(), only) ?? clusters[0];
  return stored.filter(({ name }) => [cluster?.space, ...(cluster?.allowedSpaces ?? [])].includes(outerSpaceOf(name)));
}

async function spaceRows({ ledger }: Fleet, spaces: Space[], health: Health[]): Promise<SpaceRow[]> {
  const subnets = new Map<string, Subnet[]>();
  for (const subnet of subnetsOf(reportedPools(health.flatMap(({ report }) => report ?? []))))
    subnets.set(subnet.space, [...(subnets.get(subnet.space) ?? []), subnet]);
  const byName = new Map(spaces.map((space) => [space.name, space]));
  const rows = await Promise.all(
    spaces.map(async (space): Promise<SpaceRow> => {
      const gate = byName.get(gateOf(space.name)) ?? space;
      const awaitedImports = awaitedBy("", gate, ledger.expectedMembers(gate.name));
      const usages = (subnets.get(space.name) ?? []).map(async (subnet) => {
        const { size, free, usedPercent } = await usageOf(subnet, ledger, space);
        return { subnet: subnet.name, size, free, usedPercent };
      });
      return {
        ...{ space: space.name, taken: space.taken.size, frozen: space.frozen ?? gate.frozen, awaitedImports },
        awaitsNetBox: awaitsNetBox(gate, ledger.options),
        contested: [...new Set(space.contested.map(({ range }) => range))],
        subnets: (await Promise.all(usages)).sort((a, b) => b.usedPercent - a.usedPercent),
        joining: presentMembers(gate).filter((name) => !gate.members[name]?.imported && !awaitedImports.includes(name)),
      };
    }),
  );
  // The gate of a function's own spaces holds no address, and matters only while it keeps them closed.
  const isMereGate = ({ space }: SpaceRow): boolean => space.includes("/") && gateOf(space) === space;
  return rows.filter((row) => !isMereGate(row) || !isOpen(row));
}

function isOpen(row: SpaceRow): boolean {
  return !row.frozen && !row.awaitsNetBox && row.awaitedImports.length + row.joining.length === 0;
}

/** A freeze and a joining cluster are the operator's own doing, so they are not faults. */
function isAmiss(row: SpaceRow): boolean {
  return row.contested.length > 0 || row.awaitedImports.length > 0 || row.awaitsNetBox;
}

function functionTable(rows: FunctionRow[], options: Options): string {
  const colourOf = (row: FunctionRow): Colour | undefined => {
    if (isUnwell(row)) return "red";
    return row.waiters || ["differs", "absent"].includes(row.config) ? "yellow" : undefined;
  };
  const header = [
    "CLUSTER",
    "FUNCTION",
    "STATE",
    "LAST SWEEP",
    "VERSION",
    "CONFIG",
    "WAITERS",
    "OLDEST WAIT",
    "FINDINGS",
  ];
  return screenful(header, rows, "function", options, colourOf, (row) => [
    row.cluster,
    row.function,
    row.state,
    row.lastSweep ? `${age(row.lastSweep)} ago` : "",
    row.version ?? "",
    row.config === "unknown" ? "" : row.config,
    `${row.waiters ?? ""}`,
    row.oldestWaitSince ? age(row.oldestWaitSince, row.lastSweep) : "",
    Object.entries(row.findings ?? {})
      .map(([reason, count]) => `${count} ${reason}`)
      .join(", "),
  ]);
}

function spaceTable(rows: SpaceRow[], options: Options): string {
  const colourOf = (row: SpaceRow): Colour | undefined => {
    if (isAmiss(row)) return "red";
    return !isOpen(row) || (row.subnets[0]?.usedPercent ?? 0) >= NEARLY_FULL_PERCENT ? "yellow" : undefined;
  };
  return screenful(["SPACE", "TAKEN", "FULLEST SUBNET", "STATE"], rows, "space", options, colourOf, (row) => {
    const {
      subnets: [fullest],
      frozen,
      awaitedImports,
      joining,
    } = row;
    const states = [
      row.contested.length > 0 && `contested: ${listSome(row.contested, 3)}`,
      frozen && `frozen for ${age(frozen.since)}: ${frozen.reason}`,
      awaitedImports.length > 0 && `waits for the import of ${listSome(awaitedImports, 3)}`,
      row.awaitsNetBox && "waits for its first sync with NetBox",
      joining.length > 0 && `joining: ${listSome(joining, 3)}`,
    ];
    return [
      row.space,
      briefCount(row.taken),
      fullest ? `${fullest.subnet}: ${Math.floor(fullest.usedPercent)}% used, ${briefCount(fullest.free)} free` : "",
      states.filter(Boolean).join("; ") || "open",
    ];
  });
}

function netBoxTable(rows: NetBoxHealth[], options: Options): string {
  const colourOf = (row: NetBoxHealth): Colour | undefined => (isUnwell(row) ? "red" : undefined);
  const header = ["SPACE", "NETBOX", "SYNC REPORTED", "RESERVED", "MIRRORED", "FINDINGS"];
  return screenful(header, rows, "sync", options, colourOf, ({ space, state, sync }) => [
    space,
    state,
    sync ? `${age(sync.at)} ago` : "",
    `${sync?.reserved ?? ""}`,
    `${sync?.mirrored ?? ""}`,
    (sync?.findings ?? []).map(({ count, reason }) => `${count} ${reason}`).join(", "),
  ]);
}

/** A table that is too long for one screen shows the rows that have a colour, the red ones first, and counts the rest. */
function screenful<Row>(
  header: string[],
  rows: Row[],
  noun: string,
  { all }: Options,
  colourOf: (row: Row) => Colour | undefined,
  cellsOf: (row: Row) => string[],
): string {
  const notable = ["red", "yellow"].flatMap((colour) => rows.filter((row) => colourOf(row) === colour));
  const shown = all || rows.length <= MOST_ROWS ? rows : notable.slice(0, MOST_ROWS);
  const listing = shown.length > 0 && table(header, shown.map(cellsOf), (i) => colourOf(shown[i] as Row));
  const summary =
    shown.length < rows.length &&
    `${notable.length} of ${counted(rows.length, noun)} need attention. --all lists every one.`;
  return [listing, summary].filter(Boolean).join("\n");
}

function notesOn(health: Health[], { all }: Options): string {
  const names = (some: Health[]): string =>
    listSome(
      some.map((each) => `${each.cluster}/${each.function}`),
      3,
    );
  const failures = health.flatMap(({ report }) => (report?.failure ? [{ ...report, ...report.failure }] : []));
  const silent = health.filter(({ state }) => state === "overdue" || state === "never run");
  const unknown = [...new Set(health.flatMap((each) => (each.state === "unknown" ? [each.function] : [])))];
  const withProblems = health.filter(({ state }) => state === "problems");
  const differing = health.filter(({ config }) => config === "differs");
  const partial = health.filter(({ report }) => report?.sweep?.poolsLeftOut);
  const notes = [
    ...failures
      .slice(0, all ? undefined : MOST_FAILURES)
      .map(
        (each) => `${each.cluster}/${each.function} failed ${age(each.at)} ago with ${each.reason}: ${each.message}`,
      ),
    !all &&
      failures.length > MOST_FAILURES &&
      `${failures.length - MOST_FAILURES} more have failed. --all gives their causes.`,
    silent.length > 0 &&
      `No recent sweep by ${names(silent)}. The ledger cannot know why: run "ipledger verify" and, if that passes, check the jobs in Cloud Scheduler. A release before 0.2 reports no sweeps.`,
    withProblems.length > 0 && `The last sweep found problems for ${names(withProblems)}. "ipledger check" lists them.`,
    differing.length > 0 &&
      `Other settings than this config's are in use by ${names(differing)}. Restart or deploy ipledger to apply it.`,
    unknown.length > 0 &&
      `The ledger cannot know of ${unknown.join(", ")}, which has no access to it. "ipledger verify" covers it.`,
    partial.length > 0 && `Subnets are counted without some pools of ${names(partial)}, which has too many to report.`,
  ];
  return notes.flatMap((note) => (note ? [printable(note)] : [])).join("\n");
}
