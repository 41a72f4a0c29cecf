/** How the whole fleet fares, from the ledger alone. */

import { withUsage } from "../../shared/allocation/index.ts";
import { groupBy } from "../../shared/base/lists.ts";
import type { Finding } from "../../shared/controller/index.ts";
import { awaitedBy, awaitsNetBox, gateOf, presentMembers, type Space } from "../../shared/ledger/index.ts";
import { reportedPools } from "../addresses/pool-listing.ts";
import { subnetsOf } from "../addresses/subnets.ts";
import type { Fleet } from "../context.ts";
import { diagnose, findingsIn } from "./diagnose.ts";
import type { Health } from "./health.ts";
import { type Inquiry, inquiryInto } from "./inquiry.ts";
import { type NetBoxHealth, netBoxHealthOf } from "./netbox-checks.ts";

export interface FunctionRow extends Omit<Health, "report"> {
  lastSweep?: string;
  version?: string;
  waiters?: number;
  oldestWaitSince?: string;
  findings?: Record<string, number>;
  failure?: { reason: string; message: string; at: string };
}

export interface SpaceRow {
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

export interface Status {
  health: Health[];
  functions: FunctionRow[];
  spaces: SpaceRow[];
  netbox: NetBoxHealth[];
  findings: Finding[];
}

export function status(fleet: Fleet, only?: string): Promise<Status> {
  return statusFrom(inquiryInto(fleet, { only }));
}

export async function statusFrom(inquiry: Inquiry): Promise<Status> {
  const { only } = inquiry;
  const [everyone, spaces] = await Promise.all([inquiry.health(), inquiry.spaces()]);
  const health = everyone.filter(({ cluster }) => cluster === (only ?? cluster));
  return {
    ...{ health, functions: health.map(functionRow), netbox: await netBoxHealthOf(inquiry, spaces) },
    // A space's subnets are those of all its clusters, whichever was asked about.
    spaces: await spaceRows(inquiry, spaces, everyone),
    findings: findingsIn((await diagnose(inquiry, "status")).result),
  };
}

function functionRow({ report, ...health }: Health): FunctionRow {
  const [{ at: lastSweep, waiters, oldestWaitSince, findings } = {}, { version, failure } = {}] = [
    report?.sweep,
    report,
  ];
  return { ...health, lastSweep, version, waiters, oldestWaitSince, findings, failure };
}

async function spaceRows({ ledger }: Fleet, spaces: Space[], health: Health[]): Promise<SpaceRow[]> {
  const byName = new Map(spaces.map((space) => [space.name, space]));
  const pools = reportedPools(health.flatMap(({ report }) => report ?? [])).filter(({ space }) => byName.has(space));
  const subnets = groupBy(await withUsage(subnetsOf(pools), ledger, byName), ({ space }) => space);
  const rows = spaces.map((space): SpaceRow => {
    const gate = byName.get(gateOf(space.name)) ?? space;
    const awaitedImports = awaitedBy("", gate, ledger.expectedMembers(gate.name));
    return {
      ...{ space: space.name, taken: space.taken.size, frozen: space.frozen ?? gate.frozen, awaitedImports },
      awaitsNetBox: awaitsNetBox(gate, ledger.options),
      contested: [...new Set(space.contested.map(({ range }) => range))],
      subnets: (subnets.get(space.name) ?? [])
        .map(({ name: subnet, usage: { size, free, usedPercent } }) => ({ subnet, size, free, usedPercent }))
        .sort((a, b) => b.usedPercent - a.usedPercent),
      joining: presentMembers(gate).filter((name) => !gate.members[name]?.imported && !awaitedImports.includes(name)),
    };
  });
  // The gate of a function's own spaces holds no address, and matters only while it keeps them closed.
  const isMereGate = ({ space }: SpaceRow): boolean => space.includes("/") && gateOf(space) === space;
  return rows.filter((row) => !isMereGate(row) || !isOpen(row));
}

export function isOpen(row: SpaceRow): boolean {
  return !row.frozen && !row.awaitsNetBox && row.awaitedImports.length + row.joining.length === 0;
}
