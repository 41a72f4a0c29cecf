import { usesIn } from "../../shared/allocation/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import { listSome, quote } from "../../shared/base/text.ts";
import { withRestarts } from "../../shared/controller/restart.ts";
import type { ClusterConfig } from "../../shared/host/config.ts";
import type { Range } from "../../shared/ip/index.ts";
import { formatRange } from "../../shared/ip/index.ts";
import { nameOf } from "../../shared/kube/index.ts";
import type { OwnerKey } from "../../shared/ledger/index.ts";
import { type Draft, describeOwner, gateOf, isKept, isSameOwner } from "../../shared/ledger/index.ts";
import { knownSpace, typedRange, typedReason, wordsFor } from "../arguments.ts";
import { ledgerInMemory } from "../dry-run.ts";
import type { Fleet } from "../fleet.ts";
import { openFleet, warnIfNotImported, withRealLedger } from "../fleet.ts";
import { printWarning } from "../output.ts";
import { requireOwnLedger } from "../own-ledger.ts";
import type { Reserved, ReserveOptions } from "./ranges.ts";
import { requireNoClash } from "./ranges.ts";

/** `reserve --for`: keeps an address for one object, which need not exist yet. */

export async function reserveFor(
  text: string,
  object: string,
  options: ReserveOptions,
): Promise<{ row: Reserved; isNew: boolean }> {
  const range = typedRange(text);
  if (range.first !== range.last) throw new InputError(`--for takes one address, and ${quote(text)} is a range`);
  const preview = await openFleet(options, "or-empty");
  const { cluster, key, functionName } = ownerNamed(object, preview);
  const space = options.space === undefined ? cluster.space : await knownSpace(preview, options.space);
  if (![cluster.space, ...cluster.allowedSpaces].includes(gateOf(space)))
    throw new InputError(`cluster ${cluster.name} is not in space ${space}`);
  const note = options.reason === undefined ? `for ${describeOwner(key)}` : typedReason(options.reason);
  const epoch = await requireOwnLedger(preview, [space]);
  const ledger = options.dryRun ? ledgerInMemory(preview.ledger) : (await withRealLedger(preview, options)).ledger;

  const keep = async (): Promise<boolean> => {
    const owner = await ledger.owner(key, functionName, { epoch });
    const there = (await ledger.allocationsAt(range)).filter(
      ({ allocation }) => [space, gateOf(space)].includes(allocation.space) || gateOf(allocation.space) === space,
    );
    const others = there.filter((each) => !isSameOwner(each.owner, key));
    const rival = others.find(({ allocation }) => allocation.state === "reserved");
    if (rival)
      throw new Error(`${formatRange(range)} is reserved already (${rival.allocation.note}): release that first`);
    const isNew = await owner.change(space, (draft) => keepIn(draft, key, range, note));
    for (const { owner: user, allocation } of others.filter((each) => !each.allocation.mayBeHeld))
      printWarning(
        `${describeOwner(user)} has ${allocation.range} now (${allocation.state}), so ${nameOf(key)} gets it only after that`,
      );
    for (const { range: own } of owner.allocations.filter(
      (each) => each.state === "held" && each.range !== formatRange(range),
    ))
      printWarning(
        `${nameOf(key)} keeps ${own}, which it has now. It gets ${formatRange(range)} when it is created again`,
      );
    return isNew;
  };
  const isNew = await withRestarts(ledger.clock, keep);
  await warnIfNotImported(preview);
  return { row: { space, range: formatRange(range), reason: note }, isNew };
}

/** It checks inside the commit, since two commands at once could each keep the address for another object. */
function keepIn(draft: Draft, key: OwnerKey, range: Range, note: string): boolean {
  const [before] = draft.allocations.filter(isKept);
  if (before && (before.range !== formatRange(range) || before.space !== draft.space.name))
    throw new Error(
      `${before.range} in space ${before.space} is reserved for ${describeOwner(key)} already: release that first`,
    );
  const rival = draft.space.blocks.find(
    (each) => each.kept && each.range === formatRange(range) && !isSameOwner(each.owner, key),
  );
  if (rival)
    throw new Error(`${rival.range} is reserved for ${describeOwner(rival.owner)} already: release that first`);
  if (!before) requireNoClash(usesIn(draft.space), { owner: key, range, role: "kept" });
  if (!before)
    draft.adopt({ uid: "", pool: "", state: "reserved", note, mayBeHeld: true, nest: {} }, range, "assigned");
  else if (before.note !== note) draft.amend(before, { note });
  return before?.note !== note;
}

function ownerNamed(text: string, { served }: Fleet): { cluster: ClusterConfig; key: OwnerKey; functionName: string } {
  const [word = "", namespace = "", name = "", ...rest] = text.trim().split("/");
  if (rest.length > 0 || ![namespace, name].every((each) => /^[a-z0-9][-a-z0-9.]{0,252}$/.test(each)))
    throw new InputError(`--for: ${quote(text)} is not claim/NAMESPACE/NAME or machine/NAMESPACE/NAME`);
  const found = served.flatMap(({ cluster, workers }) =>
    workers.flatMap(({ watches, parts }) =>
      watches.flatMap(({ resource: { group, kind }, owners }) =>
        owners?.keepsAddress && wordsFor(kind).includes(word.toLowerCase())
          ? [
              {
                cluster,
                key: { cluster: cluster.name, group, kind, namespace, name },
                functionName: parts.definition.name,
              },
            ]
          : [],
      ),
    ),
  );
  const [only, ...more] = found;
  if (!only)
    throw new InputError(
      `--for: no function here serves a ${quote(word)}: claim needs claim-binding, and machine needs machine-ip`,
    );
  if (more.length > 0)
    throw new InputError(`say which cluster with --cluster: ${listSome(found.map(({ cluster }) => cluster.name))}`);
  return only;
}
