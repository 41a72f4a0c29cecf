import type { Command } from "commander";
import * as app from "../../app/index.ts";
import { listSome, printable } from "../../shared/base/text.ts";
import { NETBOX } from "../../shared/ledger/index.ts";
import { type Flags, fleetCommand, outputOption } from "../flags.ts";
import { briefCount, type Colour, table } from "../output.ts";
import type { Terminal } from "../terminal.ts";

type Options = Flags & { all?: boolean };

/** With its header and the other table, a table of this many rows fits a terminal. */
const MOST_ROWS = 20;
const MOST_FAILURES = 3;

export function status(root: Command, terminal: Terminal): void {
  fleetCommand(root, "status", "show how the whole fleet fares; it asks only the ledger", [
    "status",
    "status --all",
    "status --cluster prod-a -o json",
  ])
    .option("--all", "in a large fleet, also list what needs no attention")
    .addOption(outputOption())
    .action(async (flags: Options) => {
      const { health, findings, ...rows } = await app.status(await terminal.openForRecords(flags), flags.cluster);
      terminal.failIf(app.hasProblem(findings));
      // The tables show the other findings.
      const untold = findings.filter((each) => each.reason === "LedgerBehind" || each.function === NETBOX);
      const notes = [
        notesOn(health, flags),
        ...untold.slice(0, flags.all ? undefined : MOST_FAILURES).map(({ message }) => printable(message)),
      ];
      const tables = [
        functionTable(rows.functions, flags),
        spaceTable(rows.spaces, flags),
        netBoxTable(rows.netbox, flags),
      ];
      terminal.print(flags, rows, () => [...tables, notes.filter(Boolean).join("\n")].filter(Boolean).join("\n\n"));
    });
}

function functionTable(rows: app.FunctionRow[], options: Options): string {
  const colourOf = (row: app.FunctionRow): Colour | undefined => {
    if (app.isUnwell(row)) return "red";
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
    row.lastSweep ? `${app.age(row.lastSweep)} ago` : "",
    row.version ?? "",
    row.config === "unknown" ? "" : row.config,
    `${row.waiters ?? ""}`,
    row.oldestWaitSince ? app.age(row.oldestWaitSince, row.lastSweep) : "",
    Object.entries(row.findings ?? {})
      .map(([reason, count]) => `${count} ${reason}`)
      .join(", "),
  ]);
}

function spaceTable(rows: app.SpaceRow[], options: Options): string {
  const colourOf = (row: app.SpaceRow): Colour | undefined => {
    if (row.contested.length + row.awaitedImports.length > 0 || row.awaitsNetBox) return "red";
    return !app.isOpen(row) || (row.subnets[0]?.usedPercent ?? 0) >= app.NEARLY_FULL_PERCENT ? "yellow" : undefined;
  };
  return screenful(["SPACE", "TAKEN", "FULLEST SUBNET", "STATE"], rows, "space", options, colourOf, (row) => {
    const [{ frozen, awaitedImports, joining }, [fullest]] = [row, row.subnets];
    const states = [
      row.contested.length > 0 && `contested: ${listSome(row.contested, 3)}`,
      frozen && `frozen for ${app.age(frozen.since)}: ${frozen.reason}`,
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

function netBoxTable(rows: app.NetBoxHealth[], options: Options): string {
  const colourOf = (row: app.NetBoxHealth): Colour | undefined => (app.isUnwell(row) ? "red" : undefined);
  const header = ["SPACE", "NETBOX", "SYNC REPORTED", "RESERVED", "MIRRORED", "FINDINGS"];
  return screenful(header, rows, "sync", options, colourOf, ({ space, state, sync }) => [
    space,
    state,
    sync ? `${app.age(sync.at)} ago` : "",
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
    `${notable.length} of ${app.counted(rows.length, noun)} need attention. --all lists every one.`;
  return [listing, summary].filter(Boolean).join("\n");
}

function notesOn(health: app.Health[], { all }: Options): string {
  const names = (some: app.Health[]): string =>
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
        (each) =>
          `${each.cluster}/${each.function} failed ${app.age(each.at)} ago with ${each.reason}: ${each.message}`,
      ),
    !all &&
      failures.length > MOST_FAILURES &&
      `${failures.length - MOST_FAILURES} more have failed. --all gives their causes.`,
    silent.length > 0 &&
      `No recent sweep by ${names(silent)}. The ledger cannot know why: run "ipledger verify" and, if that passes, check the jobs in Cloud Scheduler.`,
    withProblems.length > 0 && `The last sweep found problems for ${names(withProblems)}. "ipledger check" lists them.`,
    differing.length > 0 &&
      `Other settings than this config's are in use by ${names(differing)}. Deploy this config to apply them.`,
    unknown.length > 0 &&
      `The ledger cannot know of ${unknown.join(", ")}, which has no access to it. "ipledger verify" covers it.`,
    partial.length > 0 && `Subnets are counted without some pools of ${names(partial)}, which has too many to report.`,
  ];
  return notes.flatMap((note) => (note ? [printable(note)] : [])).join("\n");
}
