import type { Command } from "commander";
import { timestamp } from "../../shared/base/clock.ts";
import { compare } from "../../shared/base/text.ts";
import { formatAddress, single } from "../../shared/ip/index.ts";
import { nameOf } from "../../shared/kube/index.ts";
import { type Allocation, gatesOf, type OwnerKey, wasNamed } from "../../shared/ledger/index.ts";
import { knownSpace, type Period, pastedAddress, typedPeriod } from "../arguments.ts";
import { type Fleet, type FleetOptions, fleetCommand, openFleetForRecords, warnIfNotImported } from "../fleet.ts";
import { counted, type OutputOptions, outputOption, print, printWarning, table } from "../output.ts";

interface Options extends FleetOptions, OutputOptions {
  at?: string;
  space?: string;
}

interface Row extends OwnerKey, Pick<Allocation, "space" | "range" | "pool" | "since" | "origin"> {
  state: string;
  reservedFor?: string;
  until?: string;
  reason?: string;
}

export function whois(root: Command): void {
  fleetCommand(root, "whois", "say who holds an address, or held it", [
    "whois 10.0.0.7",
    "whois 2001:DB8::7 --at 2026-03-01",
    'whois 10.0.0.7 --at "2026-03-01 14:05"',
  ])
    .argument("<address>", "in any spelling; it is also found inside a prefix")
    .option("--at <time>", "only at this time, or on this day (UTC unless it has an offset)")
    .option("--space <name>", "only in this address space")
    .addOption(outputOption())
    .action(async (text: string, options: Options) => {
      const [address, period] = [pastedAddress(text), options.at === undefined ? undefined : typedPeriod(options.at)];
      const fleet = await openFleetForRecords(options);
      const space = options.space && (await knownSpace(fleet, options.space));
      const [current, history] = await Promise.all([
        fleet.ledger.allocationsAt(single(address), space),
        fleet.ledger.historyOf(single(address), space),
      ]);
      const all = [
        ...current.map(({ owner, allocation }) =>
          rowOf(owner, allocation, { state: allocation.state, reason: allocation.note }),
        ),
        ...history.map(({ owner, holding, until, reason }) => rowOf(owner, holding, { state: "ended", until, reason })),
      ].sort((a, b) => compare(b.since, a.since));
      const everywhere = all.filter(
        ({ since, until }) =>
          !period || (Date.parse(since) <= period.to && (!until || Date.parse(until) >= period.from)),
      );
      const { only } = fleet;
      const allocations = everywhere.filter(({ cluster, until }) => !only || wasNamed(only, cluster, until));
      const hidden = everywhere.length - allocations.length;
      if (hidden > 0) printWarning(`--cluster leaves out ${counted(hidden, "record")} of this address`);
      const unknownBefore = period && (await knownSince(fleet, space, all, period));
      const imported = !(await warnIfNotImported(fleet));
      if (text.includes("/"))
        printWarning(`only ${formatAddress(address)} is looked up: "ipledger pools" maps a whole pool`);
      print(options, { address: formatAddress(address), tenures: allocations, unknownBefore, imported }, () =>
        imported || period || allocations.length > 0
          ? describe(formatAddress(address), allocations, period, unknownBefore, hidden > 0 ? only?.name : undefined)
          : `${formatAddress(address)}: unknown before import.`,
      );
    });
}

function rowOf(
  owner: OwnerKey,
  { space, range, pool, since, origin, state, note }: Allocation,
  rest: Pick<Row, "state" | "until" | "reason">,
): Row {
  return { space, range, ...owner, pool, since, origin, reservedFor: state === "reserved" ? note : undefined, ...rest };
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

function describe(
  address: string,
  rows: Row[],
  period: Period | undefined,
  unknownBefore: Horizon | undefined,
  onlyIn: string | undefined,
): string {
  const short = (time: string): string => timestamp(Date.parse(time));
  const lines = rows.map((row) => {
    const from = row.origin === "adopted" ? `${short(row.since)} (unknown before import)` : short(row.since);
    return [
      row.space,
      row.range,
      row.cluster,
      row.kind === "Reservation"
        ? `${row.kind}${row.until ? ` (${row.reservedFor})` : ""}`
        : `${row.kind}/${nameOf(row)}`,
      row.state,
      from,
      row.until ? short(row.until) : "",
      row.reason ?? "",
    ];
  });
  const listing =
    rows.length > 0 ? [table(["SPACE", "RANGE", "CLUSTER", "HOLDER", "STATE", "FROM", "UNTIL", "REASON"], lines)] : [];
  const caveat = unknownBefore
    ? [`${address}: unknown before ${unknownBefore.cause} (${short(unknownBefore.time)}).`]
    : [];
  return (
    [...listing, ...caveat].join("\n\n") ||
    `Nobody ${onlyIn ? `in cluster ${onlyIn} ` : ""}${period ? `held ${address} then` : `holds ${address}, and nobody is known to have held it`}.`
  );
}
