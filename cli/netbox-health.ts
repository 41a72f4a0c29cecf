import * as z from "zod";
import { listSome, shorten } from "../shared/base/text.ts";
import { formatRange, IpSet } from "../shared/ip/index.ts";
import type { SyncReport } from "../shared/ledger/index.ts";
import { gateOf, NETBOX, presentMembers, type Space } from "../shared/ledger/index.ts";
import { NetBox } from "../shared/netbox/client.ts";
import type { NetBoxConfig } from "../shared/netbox/config.ts";
import { SYNC_OVERDUE_MS } from "../shared/netbox/report.ts";
import { PATHS } from "../shared/netbox/rows.ts";
import { requireTag } from "../shared/netbox/write.ts";
import type { Fleet } from "./fleet.ts";
import type { FleetFinding, Pool } from "./fleet-findings.ts";
import type { Health } from "./health.ts";
import { age } from "./output.ts";

/** How each space's syncs with NetBox fare. */

export interface NetBoxHealth extends SyncReport {
  space: string;
  state: Exclude<Health["state"], "unknown">;
}

/** From the ledger alone. It also covers a space whose NetBox only another config names. */
export async function netBoxHealthOf({ config, ledger }: Fleet, spaces: readonly Space[]): Promise<NetBoxHealth[]> {
  const configured = config.netbox.map(({ space }) => space);
  // A move leaves a space's sources behind with no cluster, and nobody needs to sync those.
  const synced = spaces.filter(
    (space) => configured.includes(space.name) || (space.sources.has(NETBOX) && presentMembers(space).length > 0),
  );
  return Promise.all(
    synced.map(async (space): Promise<NetBoxHealth> => {
      const report = (await ledger.reports.syncOf(space.name)) ?? {};
      const state = stateOf(report, ledger.clock.now());
      return { space: space.name, state, ...report };
    }),
  );
}

function stateOf({ sync, failure }: SyncReport, now: number): NetBoxHealth["state"] {
  const last = failure ?? sync;
  if (!last) return "never run";
  if (now - Date.parse(last.at) > SYNC_OVERDUE_MS) return "overdue";
  const isHeldBack = sync?.findings.some(({ reason }) => reason === "NetBoxEmpty" || reason === "MassRelease");
  if (failure || isHeldBack) return "failing";
  return sync?.findings.length ? "problems" : "ok";
}

export function notesOnNetBox({ space, state, sync, failure }: NetBoxHealth): string[] {
  const notes = [
    failure && `failed ${age(failure.at)} ago with ${failure.reason}: ${failure.message}`,
    ...(sync?.findings ?? []).map(({ reason, count, message }) => `found ${count} ${reason}: ${message}`),
    state === "never run" && 'has never run: run "ipledger netbox sync"',
    state === "overdue" &&
      `is overdue. Check that "ipledger run" is up, or the job in Cloud Scheduler. If the space has no NetBox any more, run "ipledger release --source ${NETBOX}"`,
  ];
  return notes.flatMap((note) => (note ? [`The sync of space ${space} with NetBox ${note}`] : []));
}

/** Asks NetBox itself, and returns what `doctor` says of it. It throws if a sync would fail. */
export async function probeNetBox(entry: NetBoxConfig): Promise<string> {
  const netbox = await NetBox.connect(entry);
  const { "netbox-version": version } = await netbox.get("status/", z.object({ "netbox-version": z.string() }));
  for (const path of Object.values(PATHS))
    await netbox.get(`${path}?vrf_id=${entry.vrfId ?? "null"}&limit=1&fields=id`, z.object({ count: z.int() }));
  if (entry.mirror) await requireTag(netbox);
  return `NetBox ${shorten(version, 40)} at ${entry.url}: the token can read it`;
}

/** NetBox's addresses outside the configured prefixes are not read, so a pool there could issue them. */
export function poolsOutside(
  { space, prefixes }: NetBoxConfig,
  pools: readonly Pool[],
): Pick<FleetFinding, "cluster" | "message">[] {
  return pools.flatMap(({ name, cluster, space: its, addresses }) => {
    const outside = gateOf(its) === space ? addresses.subtract(IpSet.of(prefixes)).ranges : [];
    const message = `${name} offers ${listSome(outside.map(formatRange))}, outside the prefixes that space ${space} reads from NetBox`;
    return outside.length > 0 ? [{ cluster, message }] : [];
  });
}
