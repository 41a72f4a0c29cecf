import { clashesOfRows, unpackedPool } from "../allocation/index.ts";
import { groupBy } from "../base/lists.ts";
import type { Finding, Reason } from "../controller/index.ts";
import { isCopy } from "../fleet/mismatch.ts";
import type { SyncOptions, SyncPlan } from "../fleet/sources.ts";
import { applySync, overlapFinding, overlapsOf, planSync, withoutDrops, withoutMassRelease } from "../fleet/sources.ts";
import { formatRange, IpSet } from "../ip/index.ts";
import type { OwnedAllocation } from "../ledger/index.ts";
import { awaitedBy, gateOf, LEDGER_ID, type Ledger, NETBOX, poolSpacesOf, type Space } from "../ledger/index.ts";
import { NetBox } from "./client.ts";
import type { NetBoxConfig } from "./config.ts";
import type { MirrorPlan, MirrorRow } from "./mirror.ts";
import { isOurs, markOf, planMirror, wantedRows } from "./mirror.ts";
import type { NetBoxRow } from "./rows.ts";
import { isPoolSource, readRows, sourceRowOf } from "./rows.ts";
import { applyMirror } from "./write.ts";

/** One sync of one space with NetBox: its rows become the source `netbox`, and with `mirror` ours go there. */

export interface NetBoxSyncOptions extends Pick<SyncOptions, "epoch"> {
  dryRun?: boolean;
  /** Asks whether to go on with what may be a mistake. Without it, the answer is no. */
  confirm?(question: string): Promise<boolean>;
  signal?: AbortSignal;
}

export interface NetBoxSync {
  plan: SyncPlan;
  /** Undefined when nothing is mirrored. */
  mirror?: MirrorPlan;
  /** How many rows of ours NetBox has afterwards. */
  mirrored: number;
  findings: Finding[];
}

export async function syncNetBox(
  config: NetBoxConfig,
  ledger: Ledger,
  options: NetBoxSyncOptions,
): Promise<NetBoxSync> {
  const { dryRun, confirm = async () => false, signal } = options;
  const records = await ledger.clusters();
  const before = await ledger.space(config.space);
  const netbox = await NetBox.connect(config, signal);
  const all = (await readRows(netbox)).map((row) => (isPoolSource(row, config) ? { ...row, isInUse: false } : row));

  // The ledger is read after NetBox, so a row of ours that has no allocation is not just newer than this read.
  const space = await ledger.space(config.space);
  const spaces = [space, ...(await ledger.records.spacesUnder(poolSpacesOf(space.name)))];
  const id = await ledger.meta(LEDGER_ID);
  // A ledger that may lack addresses would delete their rows.
  const isComplete =
    awaitedBy("", space, ledger.expectedMembers(space.name)).length === 0 &&
    !isCopy({ records, location: ledger.store.location });
  const [mark, mirrors] = [markOf(id ?? "", space.name), config.mirror && isComplete && id !== undefined];
  const listed = IpSet.of(all.flatMap(({ isInUse, range }) => (isInUse ? [range] : [])));
  const mayOverlap = spaces.some(({ taken }) => !taken.intersect(listed).isEmpty);
  const allocations = config.mirror || mayOverlap ? await ledger.ownAllocationsIn(space) : [];
  const wanted = config.mirror
    ? await wantedIn(spaces, allocations, mark, config, ledger)
    : new Map<string, MirrorRow>();
  const byOwner = groupBy(all, (row) => isOurs(row, config.tag, mark, wanted));
  const [ours, others] = [byOwner.get(true) ?? [], byOwner.get(false) ?? []];

  const rows = others.filter(({ isInUse }) => isInUse).map(sourceRowOf);
  const { plan, findings: doubts } = await guarded(await planSync(ledger, before, NETBOX, rows), all, config, confirm);
  const staysClosed = isFirst(before) && doubts.some(({ reason }) => reason === "NetBoxEmpty");
  const { epoch = records.epoch } = options;
  if (!dryRun && !staysClosed) await applySync(ledger, plan, { epoch, whyDropped: "it is no longer in NetBox" });

  const mirror = mirrors && !staysClosed ? planMirror(wanted, ours, others) : undefined;
  const planned = { refused: [], growth: mirror ? mirror.created.length - mirror.deleted.length : 0 };
  const { refused, growth } = mirror && !dryRun ? await applyMirror(netbox, mirror) : planned;
  const findings = [
    ...doubts,
    ...overlapsOf(rows, allocations).map(overlapFinding),
    ...clashesOfRows(rows, space),
    ...(mirror?.duplicates ?? []).map(({ id: its, range }) =>
      problem(space.name, "NotMirrored", `${formatRange(range)} is NetBox's prefix ${its} already, which is not ours`),
    ),
    ...refused.map((message) => problem(space.name, "NotMirrored", message)),
  ];
  return { plan, mirror, mirrored: ours.length + growth, findings };
}

async function wantedIn(
  spaces: readonly Space[],
  allocations: readonly OwnedAllocation[],
  mark: string,
  { space, prefixes }: NetBoxConfig,
  ledger: Ledger,
): Promise<Map<string, MirrorRow>> {
  const running = spaces.flatMap(({ coolDowns }) => coolDowns.filter(({ until }) => until > ledger.now()));
  const cooling = IpSet.of(running.flatMap(({ addresses }) => addresses.ranges));
  const pools = (await ledger.reports.sweeps())
    .flatMap(({ sweep }) => sweep?.pools ?? [])
    .filter((pool) => gateOf(pool.space) === space)
    .map(unpackedPool);
  return wantedRows({ prefixes, mark, allocations, cooling, pools });
}

function isFirst({ sources }: Space): boolean {
  return !sources.has(NETBOX) || sources.get(NETBOX)?.isCopy === true;
}

/** A wrong VRF, or a permission that hides rows, gets an answer of 200 with rows missing. */
async function guarded(
  plan: SyncPlan,
  all: readonly NetBoxRow[],
  { space, vrfId }: NetBoxConfig,
  confirm: (question: string) => Promise<boolean>,
): Promise<{ plan: SyncPlan; findings: Finding[] }> {
  const where = `in the prefixes of space ${space} (${vrfId ? `VRF ${vrfId}` : "global table"})`;
  const shown = new Set(all.map((row) => sourceRowOf(row).key));
  if (plan.rows.length === 0 && plan.dropped.some(({ key }) => !shown.has(key))) {
    const message = `NetBox shows nothing to reserve ${where}, so nothing was freed. If that is right, run "ipledger release --source ${NETBOX}"`;
    return { plan: withoutDrops(plan), findings: [problem(space, "NetBoxEmpty", message)] };
  }
  if (all.length === 0 && isFirst(plan.before)) {
    const found = `NetBox shows no prefix, range or address ${where}`;
    if (await confirm(`${found}. Open the space all the same?`)) return { plan, findings: [] };
    const message = `${found}, so the space stays closed. If that is right, run "ipledger netbox sync --yes"`;
    return { plan, findings: [problem(space, "NetBoxEmpty", message)] };
  }
  return withoutMassRelease(plan, confirm, 'run "ipledger netbox sync --yes"');
}

function problem(space: string, reason: Reason, message: string): Finding {
  return { severity: "problem", reason, message, space };
}
