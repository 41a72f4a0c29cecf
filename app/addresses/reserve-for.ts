/** Keeps an address for one object, which need not exist yet. */

import { usesIn } from "../../shared/allocation/index.ts";
import { Failure, InputError } from "../../shared/base/errors.ts";
import { listSome, quote } from "../../shared/base/text.ts";
import { withRestarts } from "../../shared/controller/restart.ts";
import type { ClusterConfig } from "../../shared/host/config.ts";
import type { Range } from "../../shared/ip/index.ts";
import { formatRange } from "../../shared/ip/index.ts";
import { nameOf } from "../../shared/kube/index.ts";
import type { OwnerKey } from "../../shared/ledger/index.ts";
import { type Draft, describeOwner, gateOf, isKept, isSameOwner, type Ledger } from "../../shared/ledger/index.ts";
import { type Fleet, importWarnings } from "../context.ts";
import { planByTrial } from "../dry-run.ts";
import { knownSpace, wordsFor } from "../input.ts";
import type { Outcome, Plan } from "../operation.ts";
import { requireOwnLedger } from "../own-ledger.ts";
import { type Reserved, requireNoClash } from "./reserve.ts";

export interface ReserveForInput {
  range: Range;
  /** `claim/NAMESPACE/NAME` or `machine/NAMESPACE/NAME`. */
  object: string;
  space?: string;
  reason?: string;
}

export async function planReserveFor(fleet: Fleet, input: ReserveForInput): Promise<Plan<Reserved>> {
  const [{ range }, address] = [input, formatRange(input.range)];
  if (range.first !== range.last) throw new InputError(`--for takes one address, and ${quote(address)} is a range`);
  const { cluster, key, functionName } = ownerNamed(input.object, fleet);
  const space = input.space === undefined ? cluster.space : await knownSpace(fleet, input.space);
  if (![cluster.space, ...cluster.allowedSpaces].includes(gateOf(space)))
    throw new InputError(`cluster ${cluster.name} is not in space ${space}`);
  const reason = input.reason ?? `for ${describeOwner(key)}`;
  const epoch = await requireOwnLedger(fleet, [space]);

  const keep = async (ledger: Ledger): Promise<Outcome<Reserved>> => {
    const owner = await ledger.owner(key, functionName, { epoch });
    const others = (await ledger.allocationsAt(range)).filter(
      ({ owner: its, allocation }) =>
        !isSameOwner(its, key) &&
        ([space, gateOf(space)].includes(allocation.space) || gateOf(allocation.space) === space),
    );
    const rival = others.find(({ allocation }) => allocation.state === "reserved");
    if (rival)
      throw new Failure("Refused", `${address} is reserved already (${rival.allocation.note}): release that first`);
    const isNew = await owner.change(space, (draft) => keepIn(draft, key, range, reason));
    const warnings = await importWarnings(fleet);
    for (const { owner: user, allocation } of others.filter((each) => !each.allocation.mayBeHeld))
      warnings.push(
        `${describeOwner(user)} has ${allocation.range} now (${allocation.state}), so ${nameOf(key)} gets it only after that`,
      );
    for (const { range: own } of owner.allocations.filter((each) => each.state === "held" && each.range !== address))
      warnings.push(`${nameOf(key)} keeps ${own}, which it has now. It gets ${address} when it is created again`);
    return { result: { rows: [{ space, range: address, reason }], added: Number(isNew) }, warnings };
  };
  return planByTrial(fleet, (ledger) => withRestarts(ledger.clock, () => keep(ledger)));
}

/** It checks inside the commit, since two commands at once could each keep the address for another object. */
function keepIn(draft: Draft, key: OwnerKey, range: Range, note: string): boolean {
  const [before] = draft.allocations.filter(isKept);
  if (before && (before.range !== formatRange(range) || before.space !== draft.space.name))
    throw new Failure(
      "Refused",
      `${before.range} in space ${before.space} is reserved for ${describeOwner(key)} already: release that first`,
    );
  const rival = draft.space.blocks.find(
    (each) => each.kept && each.range === formatRange(range) && !isSameOwner(each.owner, key),
  );
  if (rival)
    throw new Failure(
      "Refused",
      `${rival.range} is reserved for ${describeOwner(rival.owner)} already: release that first`,
    );
  if (!before) requireNoClash(usesIn(draft.space), { owner: key, range, role: "kept" });
  if (!before) draft.exclude({ state: "reserved", note, mayBeHeld: true }, range);
  else if (before.note !== note) draft.amend(before, { note });
  return before?.note !== note;
}

function ownerNamed(text: string, { served }: Fleet): { cluster: ClusterConfig; key: OwnerKey; functionName: string } {
  const [word = "", namespace = "", name = "", ...rest] = text.trim().split("/");
  if (rest.length > 0 || ![namespace, name].every((each) => /^[a-z0-9][-a-z0-9.]{0,252}$/.test(each)))
    throw new InputError(`--for: ${quote(text)} is not claim/NAMESPACE/NAME or machine/NAMESPACE/NAME`);
  const found = served.flatMap(({ cluster, workers }) =>
    workers.flatMap(({ watches, parts }) =>
      watches
        .flatMap(
          ({ resource: { group, kind }, owners }) =>
            owners?.keepsAddress && !owners.hasMany && wordsFor(kind).includes(word.toLowerCase())
              ? [
                  {
                    cluster,
                    key: { cluster: cluster.name, group, kind, namespace, name },
                    functionName: parts.definition.name,
                  },
                ]
              : [],
          // An IPClaim is a claim too, but that word means the first kind that has it.
        )
        .slice(0, 1),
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
