import type { Command } from "commander";
import { timestamp } from "../../shared/base/clock.ts";
import { compare, printable } from "../../shared/base/text.ts";
import { parseRange } from "../../shared/ip/index.ts";
import { nameOf } from "../../shared/kube/index.ts";
import { type Allocation, gatesOf, type OwnerKey, wasNamed } from "../../shared/ledger/index.ts";
import { knownSpace, type Period, typedPeriod } from "../arguments.ts";
import { coolDownsIn } from "../cool-downs.ts";
import { type Fleet, type FleetOptions, fleetCommand, openFleetForRecords, warnIfNotImported } from "../fleet.ts";
import { counted, type OutputOptions, outputOption, print, printWarning, table } from "../output.ts";
import { questionOf } from "../whois/question.ts";

interface Options extends FleetOptions, OutputOptions {
  at?: string;
  space?: string;
  range?: boolean;
}

interface Row
  extends OwnerKey,
    Pick<Allocation, "space" | "range" | "pool" | "since" | "origin" | "source" | "usedBy" | "by"> {
  state: string;
  reservedFor?: string;
  until?: string;
  reason?: string;
  endedBy?: string;
}

export function whois(root: Command): void {
  fleetCommand(root, "whois", "say who holds an address or held it, or which addresses an object has had", [
    "whois 10.0.0.7",
    "whois 2001:DB8::7 --at 2026-03-01",
    'whois 10.0.0.7 --at "2026-03-01 14:05"',
    "whois default/db-0",
    "whois --range 10.0.0.0/24 --at 2026-03-01",
  ])
    .argument("<address>", "in any spelling; or [KIND/][NAMESPACE/]NAME of an owner, its machine or its Cluster")
    .option("--range", "the argument is a CIDR or FIRST-LAST: list all that is in it")
    .option("--at <time>", "only at this time, or on this day (UTC unless it has an offset)")
    .option("--space <name>", "only in this address space")
    .addOption(outputOption())
    .action(async (text: string, options: Options) => {
      const [question, period] = [
        questionOf(text, options.range),
        options.at === undefined ? undefined : typedPeriod(options.at),
      ];
      const fleet = await openFleetForRecords(options);
      const space = options.space && (await knownSpace(fleet, options.space));
      const { current, history } = await question.find(fleet.ledger, space);
      const placeOf = ({ range }: Row): bigint => (question.kind === "range" ? parseRange(range).first : 0n);
      const all = [
        ...current.map(({ owner, allocation }) =>
          rowOf(owner, allocation, { state: allocation.state, reason: allocation.note }),
        ),
        ...history.map(({ owner, holding, until, reason, by }) =>
          rowOf(owner, holding, { state: "ended", until, reason, endedBy: by }),
        ),
      ].sort((a, b) => compare(placeOf(a), placeOf(b)) || compare(b.since, a.since));
      const everywhere = all.filter(
        ({ since, until }) =>
          !period || (Date.parse(since) <= period.to && (!until || Date.parse(until) >= period.from)),
      );
      const { only } = fleet;
      const allocations = everywhere.filter(({ cluster, until }) => !only || wasNamed(only, cluster, until));
      const hidden = everywhere.length - allocations.length;
      if (hidden > 0) printWarning(`--cluster leaves out ${counted(hidden, "record")} of this ${question.kind}`);
      const unknownBefore = period && (await knownSince(fleet, space, question.kind === "address" ? all : [], period));
      const imported = !(await warnIfNotImported(fleet));
      if (question.kind === "address" && text.includes("/"))
        printWarning(`only ${question.text} is looked up: add --range for all of a CIDR`);
      const ranges = question.range ? [question.range] : allocations.map(({ range }) => parseRange(range));
      const coolDowns = period ? [] : await coolDownsIn(fleet.ledger, ranges, space);
      print(
        options,
        { [question.kind]: question.text, tenures: allocations, coolDowns, unknownBefore, imported },
        () => {
          const subject = printable(question.text);
          const notes = [
            ...coolDowns.map(
              (each) => `${each.range} is cooling down in space ${each.space} until ${short(each.until)}.`,
            ),
            ...(unknownBefore
              ? [`${subject}: unknown before ${unknownBefore.cause} (${short(unknownBefore.time)}).`]
              : []),
          ];
          const found = [allocations.length > 0 && listing(allocations), notes.join("\n")].filter(Boolean).join("\n\n");
          if (found) return found;
          if (!imported && !period) return `${subject}: unknown before import.`;
          const where = hidden > 0 ? `in cluster ${only?.name} ` : "";
          if (question.kind === "name")
            return `No object ${where}named ${subject} is known to have had an address${period ? " then" : ""}.`;
          return `Nobody ${where}${period ? `held ${subject} then` : `holds ${subject}, and nobody is known to have held it`}.`;
        },
      );
    });
}

function rowOf(
  owner: OwnerKey,
  { space, range, pool, since, origin, state, note, source, usedBy, by }: Allocation,
  rest: Pick<Row, "state" | "until" | "reason" | "endedBy">,
): Row {
  const reservedFor = state === "reserved" ? note : undefined;
  return { space, range, ...owner, pool, since, origin, reservedFor, source, usedBy, by, ...rest };
}

interface Horizon {
  time: string;
  cause: "import" | "the oldest history that is kept";
}

/** Undefined when the ledger can answer for the whole period. */
async function knownSince(
  { clusters, ledger }: Fleet,
  space: string | undefined,
  rows: Row[],
  { from }: Period,
): Promise<Horizon | undefined> {
  const covers = ({ since, until }: Row): boolean => Date.parse(since) <= from && (!until || Date.parse(until) >= from);
  if (rows.some(covers)) return undefined;
  const gates = new Set(clusters.flatMap((cluster) => gatesOf(cluster)));
  const spaces = await Promise.all(
    [...gates]
      .filter((gate) => !space || space === gate || space.startsWith(`${gate}/`))
      .map((gate) => ledger.space(gate)),
  );
  const now = ledger.clock.now();
  const imports = spaces.flatMap(({ name, members }) =>
    ledger.expectedMembers(name).map(({ member }) => members[member]?.completeSince ?? new Date(now).toISOString()),
  );
  // An imported owner had the address before the import, and the ledger cannot know since when.
  const next = rows.findLast(({ since }) => Date.parse(since) > from);
  const time = [...imports, ...(next?.origin === "adopted" ? [next.since] : [])].sort().at(-1);
  const oldestKept = new Date(now - ledger.options.historyDays * 86_400_000).toISOString();
  const horizon: Horizon =
    time && time > oldestKept
      ? { time, cause: "import" }
      : { time: oldestKept, cause: "the oldest history that is kept" };
  return from < Date.parse(horizon.time) ? horizon : undefined;
}

function short(time: string): string {
  return timestamp(Date.parse(time));
}

function listing(rows: Row[]): string {
  const columns: Record<string, (row: Row) => string | undefined> = {
    SPACE: (row) => row.space,
    RANGE: (row) => row.range,
    CLUSTER: (row) => row.cluster,
    HOLDER: holderOf,
    STATE: (row) => row.state,
    FROM: ({ since, origin }) => short(since) + (origin === "adopted" ? " (unknown before import)" : ""),
    UNTIL: ({ until }) => until && short(until),
    REASON: (row) => row.reason,
  };
  const whenKnown: typeof columns = {
    "USED BY": ({ usedBy: { machine, cluster } = {} }) =>
      [machine && `machine ${machine}`, cluster && `Cluster ${cluster}`].filter(Boolean).join(" of "),
    "RECORDED BY": (row) => row.by,
    "ENDED BY": (row) => row.endedBy,
  };
  const shown = [...Object.entries(columns), ...Object.entries(whenKnown).filter(([, cell]) => rows.some(cell))];
  return table(
    shown.map(([heading]) => heading),
    rows.map((row) => shown.map(([, cell]) => cell(row) ?? "")),
  );
}

function holderOf(row: Row): string {
  if (row.kind !== "Reservation") return `${row.kind}/${nameOf(row)}`;
  return `${row.kind}${row.source ? ` of source ${row.source}` : ""}${row.until ? ` (${row.reservedFor})` : ""}`;
}
