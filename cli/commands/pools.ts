import type { Command } from "commander";
import { InputError } from "../../shared/base/errors.ts";
import { suggestion } from "../../shared/base/schema.ts";
import { listSome, quote } from "../../shared/base/text.ts";
import type { PoolView } from "../../shared/controller/index.ts";
import { formatRange } from "../../shared/ip/index.ts";
import type { Fleet, FleetOptions } from "../fleet.ts";
import { fleetCommand, openFleet, warnIfNotImported, withNextStep } from "../fleet.ts";
import type { Pool } from "../fleet-findings.ts";
import {
  age,
  briefCount,
  csv,
  type OutputOptions,
  outputOption,
  print,
  printError,
  printText,
  printWarning,
  table,
} from "../output.ts";
import { COUNTS, type Counts, countsOf, NEARLY_FULL_PERCENT, readSpaces, type SpaceState } from "../pools/counts.ts";
import { poolsByCluster } from "../pools/listing.ts";
import { grid, segmentsOf } from "../pools/map.ts";
import { type Subnet, subnetsOf } from "../pools/subnets.ts";

type Options = FleetOptions & OutputOptions & { bySubnet?: boolean };

/** `names` are the columns that say what is counted. */
type Row = { names: Record<string, string | string[]>; counts: Counts; asOf: string | undefined };

export function pools(root: Command): void {
  fleetCommand(root, "pools", "show how full each pool or subnet is, or the map of one pool", [
    "pools",
    "pools --by-subnet -o csv",
    "pools vsphere",
    "pools IPPool/default/vsphere --cluster prod-a -o json",
  ])
    .argument("[pool]", "a pool's name, or as much of KIND/NAMESPACE/NAME as tells it from the others")
    .option("--by-subnet", "one row for each subnet, in which a range that several pools offer counts once")
    .addOption(outputOption(["table", "json", "csv"]))
    .action(async (name: string | undefined, options: Options) => {
      if (name !== undefined && options.bySubnet) throw new InputError("give a pool's name or --by-subnet, not both");
      const fleet = await openFleet(options);
      const all = await allPools(fleet);
      await warnIfNotImported(fleet);
      const chosen = name === undefined ? all : [findPool(all, name)];
      for (const { name: pool, cluster, problem } of chosen.filter(({ problem }) => problem)) {
        const message = `${pool} in cluster ${cluster} is malformed: ${problem}`;
        if (name !== undefined) throw new Error(message);
        printWarning(message);
      }
      const shown = chosen.filter(({ problem }) => !problem);
      const states = await readSpaces(fleet.ledger, shown);
      const stateOf = ({ space }: PoolView): SpaceState => states.get(space) as SpaceState;
      const rowOf = async (view: PoolView, members: Pool[], names: Row["names"]): Promise<Row> => ({
        names,
        counts: await countsOf(view, stateOf(view), fleet.ledger),
        asOf: members.flatMap(({ asOf }) => asOf ?? []).sort()[0],
      });
      const rows = await Promise.all(
        options.bySubnet
          ? subnetsOf(shown).map((subnet) => rowOf(subnet, subnet.pools, namesOfSubnet(subnet)))
          : shown.map((pool) => rowOf(pool, [pool], { cluster: pool.cluster, pool: pool.name, space: pool.space })),
      );
      const [pool] = shown;
      if (name !== undefined && pool) return printMap(options, rows, pool, stateOf(pool));
      const columns = options.bySubnet ? ["space", "subnet", "pools"] : ["cluster", "pool", "space"];
      if (options.output === "csv") printText(asCsv(columns, rows));
      else print(options, rows.map(asJson), () => (rows.length > 0 ? asTable(rows) : "There are no pools."));
    });
}

/** A cluster that cannot be reached fails the command, and is shown with the pools that its last sweeps reported. */
async function allPools({ served, ledger }: Fleet): Promise<Pool[]> {
  return (await poolsByCluster(served, ledger)).flatMap(({ cluster, pools: its, error }) => {
    if (!error) return its;
    if (served.length === 1 && (its.length === 0 || error instanceof InputError)) throw error;
    printError(`cluster ${cluster}: ${withNextStep(error)}`);
    if (its[0]?.asOf) printWarning(`its pools are shown as a sweep saw them ${age(its[0].asOf)} ago`);
    process.exitCode = 1;
    return its;
  });
}

function findPool(all: Pool[], text: string): Pool {
  const wanted = text.toLowerCase();
  const found = all.filter(
    ({ name }) =>
      `/${name}`.toLowerCase().endsWith(`/${wanted}`) || name.toLowerCase().replace(/\/.*\//, "/") === wanted,
  );
  if (found.length > 1)
    throw new InputError(
      `${quote(text)} could be ${found.map(({ name, cluster }) => `${name} (--cluster ${cluster})`).join(" or ")}`,
    );
  if (!found[0])
    throw new Error(
      `there is no pool ${quote(text)}${suggestion(
        text,
        all.map(({ name }) => (text.includes("/") ? name : name.replace(/^.*\/(?=\D)/, ""))),
      )}`,
    );
  return found[0];
}

function namesOfSubnet({ space, name, pools: members }: Subnet): Row["names"] {
  return { space, subnet: name, pools: members.map((pool) => `${pool.cluster}/${pool.name}`) };
}

function printMap(options: Options, rows: Row[], pool: Pool, state: SpaceState): void {
  const segments = segmentsOf(pool, state);
  const ranges = segments.map(({ range, ...rest }) => ({ range: formatRange(range), ...rest }));
  const cells = ranges.map(Object.values);
  const parts = [asTable(rows), grid(pool, segments), table(["RANGE", "STATE", "HOLDER"], cells)];
  if (options.output === "csv") printText(csv(["range", "state", "holder"], cells));
  else print(options, { ...rows.map(asJson)[0], ranges }, () => parts.filter(Boolean).join("\n\n"));
}

function asJson({ names, counts, asOf }: Row): object {
  return { ...names, ...counts, asOf };
}

function asCsv(columns: string[], rows: Row[]): string {
  const numbers = [...COUNTS, "waiting", "usedPercent", "frozen"] as const;
  return csv(
    [...columns, ...numbers, "asOf"],
    rows.map(({ names, counts, asOf = "" }) => [
      ...Object.values(names).map((name) => [name].flat().join(" ")),
      ...numbers.map((column) => `${counts[column]}`),
      asOf,
    ]),
  );
}

function asTable(rows: Row[]): string {
  const header = [...Object.keys(rows[0]?.names ?? {}), ...COUNTS, "waiting", "usage"].map((each) =>
    each.toUpperCase(),
  );
  const lines = rows.map(({ names, counts, asOf }) => {
    const { free, usedPercent, frozen, waiting } = counts;
    const bar = "#".repeat(free === 0n ? 10 : Math.min(9, Math.ceil(usedPercent / 10))).padEnd(10, ".");
    return [
      ...Object.entries(names).map(([column, name]) =>
        Array.isArray(name) ? listSome(name, 2) : name + (column === "space" && frozen ? " (frozen)" : ""),
      ),
      ...COUNTS.map((column) => briefCount(counts[column])),
      `${waiting}`,
      `[${bar}] ${Math.floor(usedPercent)}%${asOf ? ` (pools as of ${age(asOf)} ago)` : ""}`,
    ];
  });
  return table(header, lines, (row) => {
    const { free, usedPercent = 0 } = rows[row]?.counts ?? {};
    return free === 0n ? "red" : usedPercent >= NEARLY_FULL_PERCENT ? "yellow" : undefined;
  });
}
