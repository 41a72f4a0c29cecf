/** How each space's syncs with NetBox fare. */

import * as z from "zod";
import { isRecent } from "../../shared/base/clock.ts";
import { listSome, shorten } from "../../shared/base/text.ts";
import type { Finding, Reason } from "../../shared/controller/index.ts";
import { formatRange, IpSet } from "../../shared/ip/index.ts";
import type { SyncReport } from "../../shared/ledger/index.ts";
import { gateOf, NETBOX, presentMembers, type Space } from "../../shared/ledger/index.ts";
import { NetBox } from "../../shared/netbox/client.ts";
import type { NetBoxConfig } from "../../shared/netbox/config.ts";
import { SYNC_OVERDUE_MS } from "../../shared/netbox/report.ts";
import { PATHS } from "../../shared/netbox/rows.ts";
import { requireTag } from "../../shared/netbox/write.ts";
import type { Fleet } from "../context.ts";
import { age } from "../text.ts";
import { type Health, latestTime } from "./health.ts";
import { found, type Inquiry, type Verdict } from "./inquiry.ts";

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
      const report = (await ledger.reports.sync(space.name).read()) ?? {};
      const state = stateOf(report, latestTime(ledger));
      return { space: space.name, state, ...report };
    }),
  );
}

function stateOf({ sync, failure }: SyncReport, now: number): NetBoxHealth["state"] {
  const last = failure ?? sync;
  if (!last) return "never run";
  if (!isRecent(Date.parse(last.at), now, SYNC_OVERDUE_MS)) return "overdue";
  const isHeldBack = sync?.findings.some(({ reason }) => reason === "NetBoxEmpty" || reason === "MassRelease");
  if (failure || isHeldBack) return "failing";
  return sync?.findings.length ? "problems" : "ok";
}

export async function syncsWithNetBox(inquiry: Inquiry): Promise<Verdict> {
  return (await netBoxHealthOf(inquiry, await inquiry.spaces())).flatMap(({ space, state, sync, failure }) => {
    const noted = (reason: string, note: string): Finding[] =>
      found("problem", reason as Reason, `The sync of space ${space} with NetBox ${note}`, { space, function: NETBOX });
    const overdue = `is overdue. Check that "ipledger run" is up, or the job in Cloud Scheduler. If the space has no NetBox any more, run "ipledger release --source ${NETBOX}"`;
    return [
      ...(failure
        ? noted(failure.reason, `failed ${age(failure.at)} ago with ${failure.reason}: ${failure.message}`)
        : []),
      ...(sync?.findings ?? []).flatMap(({ reason, count, message }) =>
        noted(reason, `found ${count} ${reason}: ${message}`),
      ),
      ...(state === "never run" ? noted("SweepOverdue", 'has never run: run "ipledger netbox sync"') : []),
      ...(state === "overdue" ? noted("SweepOverdue", overdue) : []),
    ];
  });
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
export async function poolsOutsideNetBox({ config, pools }: Inquiry): Promise<Verdict> {
  return (await pools())
    .flatMap((each) => each.pools)
    .flatMap(({ name, cluster, space, addresses }) => {
      const entry = config.netbox.find((each) => each.space === gateOf(space));
      const outside = entry && listSome(addresses.subtract(IpSet.of(entry.prefixes)).ranges.map(formatRange));
      const message = `${name} offers ${outside}, outside the prefixes that space ${entry?.space} reads from NetBox`;
      return outside ? found("warning", "NotOffered", message, { cluster }) : [];
    });
}
