import type { Command } from "commander";
import * as app from "../../app/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import { listSome } from "../../shared/base/text.ts";
import { contains, formatAddress, formatRange, type IpSet, single, sizeOf } from "../../shared/ip/index.ts";
import { type Flags, fleetCommand, outputOption } from "../flags.ts";
import { briefCount, csv, table } from "../output.ts";
import type { Terminal } from "../terminal.ts";

export function pools(root: Command, terminal: Terminal): void {
  fleetCommand(root, "pools", "show how full each pool or subnet is, or the map of one pool", [
    "pools",
    "pools --by-subnet -o csv",
    "pools vsphere",
    "pools IPPool/default/vsphere --cluster prod-a -o json",
  ])
    .argument("[pool]", "a pool's name, or as much of KIND/NAMESPACE/NAME as tells it from the others")
    .option("--by-subnet", "one row for each subnet, in which a range that several pools offer counts once")
    .addOption(outputOption(["table", "json", "csv"]))
    .action(async (name: string | undefined, flags: Flags & { bySubnet?: boolean }) => {
      if (name !== undefined && flags.bySubnet) throw new InputError("give a pool's name or --by-subnet, not both");
      const { rows, map } = terminal.take(await app.pools(await terminal.open(flags), { ...flags, name }));
      const columns = flags.bySubnet ? ["space", "subnet", "pools"] : ["cluster", "pool", "space"];
      if (map) printMap(terminal, flags, rows, map);
      else if (flags.output === "csv") terminal.write(asCsv(columns, rows));
      else terminal.print(flags, rows.map(asJson), () => (rows.length > 0 ? asTable(rows) : "There are no pools."));
    });
}

function printMap(
  terminal: Terminal,
  flags: Flags,
  rows: app.PoolRow[],
  { addresses, segments }: NonNullable<app.Pools["map"]>,
): void {
  const ranges = segments.map(({ range, ...rest }) => ({ range: formatRange(range), ...rest }));
  const cells = ranges.map(Object.values);
  const parts = [
    asTable(rows),
    quotaTable(rows[0]?.quota),
    grid(addresses, segments),
    table(["RANGE", "STATE", "HOLDER"], cells),
  ];
  if (flags.output === "csv") terminal.write(csv(["range", "state", "holder"], cells));
  else terminal.print(flags, { ...rows.map(asJson)[0], ranges }, () => parts.filter(Boolean).join("\n\n"));
}

function quotaTable(quota: app.PoolRow["quota"]): string {
  if (!quota?.namespaces[0]) return "";
  const { limit, namespaces } = quota;
  return table(
    ["NAMESPACE", "USED", "QUOTA"],
    namespaces.map(({ namespace, used }) => [namespace, briefCount(used), briefCount(limit)]),
    (row) => ((namespaces[row]?.used ?? 0n) >= limit ? "red" : undefined),
  );
}

function asJson({ names, counts, ...rest }: app.PoolRow): object {
  return { ...names, ...counts, ...rest };
}

function asCsv(columns: string[], rows: app.PoolRow[]): string {
  const numbers = [...app.COUNTS, "waiting", "usedPercent", "frozen"] as const;
  return csv(
    [...columns, ...numbers, "asOf", "quota", "forecast"],
    rows.map(({ names, counts, asOf = "", quota, forecast }) => [
      ...Object.values(names).map((name) => [name].flat().join(" ")),
      ...numbers.map((column) => `${counts[column]}`),
      asOf,
      `${quota?.limit ?? ""}`,
      forecast.text,
    ]),
  );
}

function asTable(rows: app.PoolRow[]): string {
  const quotas = rows.some(({ quota }) => quota) ? ["quota"] : [];
  const header = [...Object.keys(rows[0]?.names ?? {}), ...app.COUNTS, "waiting", ...quotas, "usage", "forecast"].map(
    (each) => each.toUpperCase(),
  );
  const lines = rows.map(({ names, counts, asOf, quota, forecast }) => {
    const { free, usedPercent, frozen, waiting } = counts;
    const bar = "#".repeat(free === 0n ? 10 : Math.min(9, Math.ceil(usedPercent / 10))).padEnd(10, ".");
    return [
      ...Object.entries(names).map(([column, name]) =>
        Array.isArray(name) ? listSome(name, 2) : name + (column === "space" && frozen ? " (frozen)" : ""),
      ),
      ...app.COUNTS.map((column) => briefCount(counts[column])),
      `${waiting}`,
      ...quotas.map(() => (quota ? briefCount(quota.limit) : "")),
      `[${bar}] ${Math.floor(usedPercent)}%${asOf ? ` (pools as of ${app.age(asOf)} ago)` : ""}`,
      forecast.text,
    ];
  });
  return table(header, lines, (row) => {
    const { free, usedPercent = 0 } = rows[row]?.counts ?? {};
    return free === 0n ? "red" : usedPercent >= app.NEARLY_FULL_PERCENT ? "yellow" : undefined;
  });
}

const SYMBOLS = { held: "#", reserved: "R", quarantined: "Q", withheld: "W", cooling: "~", free: "." };
/** Sixteen rows of the grid. */
const MOST_CELLS = 1024n;

/** One character an address, for a pool that is small enough. */
function grid(addresses: IpSet, segments: app.Segment[]): string {
  const [first, last] = [addresses.ranges[0]?.first, addresses.ranges.at(-1)?.last];
  if (first === undefined || last === undefined || sizeOf({ first, last }) > MOST_CELLS) return "";
  const rows: string[][] = [];
  for (let start = first - (first % 64n); start <= last; start += 64n) {
    const cells = Array.from({ length: 64 }, (_, i) => {
      const segment = segments.findLast(({ range }) => contains(range, single(start + BigInt(i))));
      return (i > 0 && i % 16 === 0 ? " " : "") + (segment ? SYMBOLS[segment.state] : "_");
    });
    rows.push([formatAddress(start), cells.join("")]);
  }
  const legend = Object.entries(SYMBOLS).map(([state, symbol]) => `${symbol} ${state}`);
  return table(["FROM", `${legend.join("  ")}  _ not in the pool`], rows);
}
