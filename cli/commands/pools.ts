import type { Command } from "commander";
import { isWithheld, usageOf } from "../../shared/allocation/index.ts";
import { countIn, type Usage } from "../../shared/allocation/usage.ts";
import { InputError } from "../../shared/base/errors.ts";
import { suggestion } from "../../shared/base/schema.ts";
import { compare, quote } from "../../shared/base/text.ts";
import {
  contains,
  formatAddress,
  formatRange,
  IpSet,
  parseRange,
  type Range,
  single,
  sizeOf,
} from "../../shared/ip/index.ts";
import { describeOwner, type Ledger, type OwnedAllocation, type Space } from "../../shared/ledger/index.ts";
import { type FleetOptions, fleetCommand, forEachCluster, openFleet, warnIfNotImported } from "../fleet.ts";
import { type Pool, poolsOf } from "../fleet-findings.ts";
import { type OutputOptions, outputOption, print, printWarning, table } from "../output.ts";

interface SpaceState {
  space: Space;
  allocations: OwnedAllocation[];
  withheld: IpSet;
}

const SYMBOLS = { held: "#", reserved: "R", quarantined: "Q", withheld: "W", cooling: "~", free: "." };
/** Sixteen rows of the grid. */
const MOST_CELLS = 1024n;

export function pools(root: Command): void {
  fleetCommand(root, "pools", "show how full each pool is, or the map of one", [
    "pools",
    "pools vsphere",
    "pools IPPool/default/vsphere --cluster prod-a -o json",
  ])
    .argument("[pool]", "a pool's name, or as much of KIND/NAMESPACE/NAME as tells it from the others")
    .addOption(outputOption())
    .action(async (name: string | undefined, options: FleetOptions & OutputOptions) => {
      const fleet = await openFleet(options);
      const all = (await forEachCluster(fleet, poolsOf)).flat();
      await warnIfNotImported(fleet);
      const chosen = name === undefined ? all : [findPool(all, name)];
      for (const { name: pool, cluster, problem } of chosen.filter(({ problem }) => problem)) {
        const message = `${pool} in cluster ${cluster} is malformed: ${problem}`;
        if (name !== undefined) throw new Error(message);
        printWarning(message);
      }
      const shown = chosen.filter(({ problem }) => !problem);
      const states = await readSpaces(fleet.ledger, shown);
      const entries = await Promise.all(
        shown.map(async (pool) => {
          const state = states.get(pool.space) as SpaceState;
          return { pool, state, summary: summaryOf(pool, state, await usageOf(pool, fleet.ledger, state.space)) };
        }),
      );
      const summaries = entries.map(({ summary }) => summary);
      const [only] = entries;
      if (name === undefined || !only)
        return print(options, summaries, () =>
          summaries.length > 0 ? summaryTable(summaries) : "There are no pools.",
        );
      const segments = segmentsOf(only.pool, only.state);
      const ranges = segments.map(({ range, ...rest }) => ({ range: formatRange(range), ...rest }));
      const parts = [
        summaryTable(summaries),
        grid(only.pool, segments),
        table(["RANGE", "STATE", "HOLDER"], ranges.map(Object.values)),
      ];
      print(options, { ...only.summary, ranges }, () => parts.filter(Boolean).join("\n\n"));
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

async function readSpaces(ledger: Ledger, shown: Pool[]): Promise<Map<string, SpaceState>> {
  const names = [...new Set(shown.map(({ space }) => space))];
  const read = async (name: string): Promise<[string, SpaceState]> => {
    const space = await ledger.space(name);
    return [name, { space, allocations: await ledger.allocationsIn(name), withheld: await ledger.withheldFrom(space) }];
  };
  return new Map(await Promise.all(names.map(read)));
}

type Summary = Record<"cluster" | "pool" | "space", string> &
  Record<"size" | "used" | "free" | "cooling" | "reserved" | "quarantined" | "withheld", bigint> & {
    waiting: number;
    usedPercent: number;
    frozen: boolean;
  };

function summaryOf(pool: Pool, { space, allocations }: SpaceState, usage: Usage): Summary {
  const { size, free, cooling, withheld, usedPercent } = usage;
  const inState = (state: string): IpSet =>
    IpSet.of(
      within(pool, allocations).flatMap(({ allocation }) =>
        allocation.state === state ? [parseRange(allocation.range)] : [],
      ),
    );
  // An address with two owners is counted once, under the first of held, quarantined and reserved.
  const [held, quarantinedSet] = [inState("held"), inState("quarantined")];
  const touched = (set: IpSet): bigint => size - countIn(pool, pool.addresses.subtract(set));
  const quarantined = touched(held.union(quarantinedSet)) - touched(held);
  const reserved = touched(held.union(quarantinedSet).union(inState("reserved"))) - touched(held) - quarantined;
  const counts = {
    size,
    used: size - free - cooling - reserved - quarantined - withheld,
    free,
    cooling,
    reserved,
    quarantined,
    withheld,
  };
  return {
    cluster: pool.cluster,
    pool: pool.name,
    space: pool.space,
    ...counts,
    waiting: pool.waiting,
    usedPercent,
    frozen: space.frozen !== undefined,
  };
}

/** A prefix does not take up room in itself, and nor do those around it. */
function within({ addresses }: Pool, allocations: OwnedAllocation[]): OwnedAllocation[] {
  return allocations.filter(({ allocation }) => {
    const range = parseRange(allocation.range);
    return (
      addresses.overlaps(range) &&
      !(allocation.nests && !isWithheld(allocation) && addresses.ranges.some((own) => contains(range, own)))
    );
  });
}

function summaryTable(summaries: Summary[]): string {
  const count = (value: bigint): string => (value < 10n ** 10n ? `${value}` : Number(value).toExponential(1));
  const rows = summaries.map((each) => {
    const bar = "#".repeat(each.free === 0n ? 10 : Math.min(9, Math.ceil(each.usedPercent / 10))).padEnd(10, ".");
    const counts = [each.size, each.used, each.free, each.cooling, each.reserved, each.quarantined, each.withheld].map(
      count,
    );
    return [
      each.cluster,
      each.pool,
      each.space + (each.frozen ? " (frozen)" : ""),
      ...counts,
      `${each.waiting}`,
      `[${bar}] ${Math.floor(each.usedPercent)}%`,
    ];
  });
  const header = [
    "CLUSTER",
    "POOL",
    "SPACE",
    "SIZE",
    "USED",
    "FREE",
    "COOLING",
    "RESERVED",
    "QUARANTINED",
    "WITHHELD",
    "WAITING",
    "USAGE",
  ];
  return table(header, rows, (row) =>
    summaries[row]?.free === 0n ? "red" : (summaries[row]?.usedPercent ?? 0) >= 90 ? "yellow" : undefined,
  );
}

interface Segment {
  range: Range;
  state: keyof typeof SYMBOLS;
  holder: string;
}

function segmentsOf(pool: Pool, { space, allocations, withheld }: SpaceState): Segment[] {
  const held = within(pool, allocations).map(({ owner, allocation: { range, state, note } }) => ({
    range: parseRange(range),
    state,
    holder: state === "reserved" ? (note ?? "") : describeOwner(owner),
  }));
  const unheld = pool.addresses.subtract(IpSet.of(held.map(({ range }) => range)));
  const [unused, cooling] = [unheld.subtract(withheld), space.cooling(Date.now())];
  const of = (set: IpSet, state: Segment["state"]): Segment[] =>
    set.ranges.map((range) => ({ range, state, holder: "" }));
  return [
    ...held,
    ...of(unheld.intersect(withheld), "withheld"),
    ...of(unused.intersect(cooling), "cooling"),
    ...of(unused.subtract(cooling), "free"),
  ].sort((a, b) => compare(a.range.first, b.range.first));
}

/** One character an address, for a pool that is small enough. */
function grid({ addresses }: Pool, segments: Segment[]): string {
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
  return table(
    [
      "FROM",
      `${Object.entries(SYMBOLS)
        .map(([state, symbol]) => `${symbol} ${state}`)
        .join("  ")}  _ not in the pool`,
    ],
    rows,
  );
}
