/** Syncs spaces with their NetBox, and makes pool manifests from its prefixes. */

import { InputError } from "../../shared/base/errors.ts";
import { suggestion } from "../../shared/base/schema.ts";
import { netBoxesOf } from "../../shared/host/assemble.ts";
import type { Address } from "../../shared/ip/index.ts";
import { blockAround, contains, formatAddress, formatCidr, formatRange, single } from "../../shared/ip/index.ts";
import { NETBOX } from "../../shared/ledger/index.ts";
import { NetBox } from "../../shared/netbox/client.ts";
import type { NetBoxConfig } from "../../shared/netbox/config.ts";
import type { MirrorPlan } from "../../shared/netbox/mirror.ts";
import { describeSync, syncAndReport } from "../../shared/netbox/report.ts";
import type { NetBoxRow } from "../../shared/netbox/rows.ts";
import { isPoolSource, readSubnets } from "../../shared/netbox/rows.ts";
import type { Fleet } from "../context.ts";
import { type Notes, noNotes, type Outcome, withNextStep } from "../operation.ts";
import { requireOwnLedger } from "../own-ledger.ts";
import type { Selection } from "../selection.ts";
import { type Agrees, changesOf, type ShownChange, type ShownSync } from "./sources.ts";

function entriesOf({ config, clusters }: Selection, space: string | undefined): NetBoxConfig[] {
  const entries = netBoxesOf(config, clusters).filter((entry) => entry.space === (space ?? entry.space));
  if (entries.length > 0) return entries;
  const known = config.netbox.map((entry) => entry.space);
  if (known.length === 0) throw new InputError('the config has no "netbox": pass --config, or add that key to it');
  throw new InputError(`no NetBox is configured for that space or cluster${suggestion(space ?? "", known)}`);
}

/**
 * A space that fails does not keep the others from their sync. A sync reads all of NetBox, which takes seconds, and its
 * plan is out of date as soon as somebody edits a row. So it has no plan apart from `dryRun`.
 */
export async function syncWithNetBox(
  fleet: Fleet,
  { space: only, dryRun, agrees }: { space?: string; dryRun?: boolean; agrees: Agrees },
): Promise<Outcome<ShownSync[]>> {
  const entries = entriesOf(fleet, only);
  const epoch = await requireOwnLedger(
    fleet,
    entries.map(({ space }) => space),
  );
  const { ledger } = dryRun ? fleet : await fleet.forWriting();
  const [result, notes]: [ShownSync[], Notes] = [[], noNotes()];
  for (const entry of entries) {
    const { space, mirror } = entry;
    try {
      const done = await syncAndReport(entry, ledger, { epoch, dryRun, confirm: agrees });
      if (mirror && !done.mirror)
        notes.warnings.push(`nothing is mirrored for space ${space} until it is open: see "ipledger status"`);
      const changes = [...changesOf(done.plan), ...(done.mirror ? mirroredChanges(done.mirror) : [])];
      result.push({ space, source: NETBOX, summary: describeSync(done), changes, findings: done.findings });
    } catch (error) {
      notes.errors.push(`space ${space}: ${withNextStep(error)}`);
    }
  }
  return { result, ...notes };
}

function mirroredChanges({ created, changed, deleted }: MirrorPlan): ShownChange[] {
  return Object.entries({ deleted, changed: changed.map(({ to }) => to), created }).flatMap(([change, rows]) =>
    rows.map(({ range, description }) => ({
      change: `${change} in NetBox`,
      range: formatRange(range),
      reason: description,
    })),
  );
}

export async function poolsFromNetBox(
  selection: Selection,
  space: string | undefined,
  gateways: Address[],
): Promise<Outcome<object[]>> {
  const [result, warnings]: [object[], string[]] = [[], []];
  for (const entry of entriesOf(selection, space)) {
    const rows = (await readSubnets(await NetBox.connect(entry))).filter((row) => isPoolSource(row, entry));
    if (rows.length === 0) warnings.push(`no prefix or range of space ${entry.space} has the tag ${entry.poolTag}`);
    result.push(...rows.map((row) => poolFor(row, gateways)));
  }
  return { result, warnings };
}

function poolFor({ kind, id, range, length }: NetBoxRow, gateways: readonly Address[]): object {
  const subnet = blockAround(range.first, length);
  const gateway = gateways.find((each) => contains(subnet, single(each)));
  if (gateway === undefined)
    throw new InputError(`NetBox ${kind} ${id} is in ${formatCidr(subnet)}: name that subnet's gateway with --gateway`);
  return {
    apiVersion: "ipam.cluster.x-k8s.io/v1alpha2",
    kind: "GlobalInClusterIPPool",
    metadata: { name: `netbox-${kind}-${id}` },
    spec: { addresses: [formatRange(range)], prefix: length, gateway: formatAddress(gateway) },
  };
}
