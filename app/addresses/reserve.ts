/** Plain reservations: each takes its addresses, so none can be made on an address that is held. */

import { describeUse, findClashes, type Use, usesIn } from "../../shared/allocation/index.ts";
import { Failure, InputError, messageOf } from "../../shared/base/errors.ts";
import { groupBy } from "../../shared/base/lists.ts";
import { listSome } from "../../shared/base/text.ts";
import { formatRange, overlaps, parseRange } from "../../shared/ip/index.ts";
import {
  type Draft,
  describeOwner,
  isWithheld,
  type Ledger,
  presentMembers,
  Refusal,
  reservationKey,
} from "../../shared/ledger/index.ts";
import { type Fleet, importWarnings } from "../context.ts";
import { planByTrial } from "../dry-run.ts";
import { knownSpace } from "../input.ts";
import type { Outcome, Plan } from "../operation.ts";
import { requireOwnLedger } from "../own-ledger.ts";
import { joinReasons, reasonsIn, withoutOverlaps } from "../transfer/csv/overlaps.ts";
import type { Reservation } from "../transfer/csv/reservations.ts";

export interface Reserved {
  rows: { space: string; range: string; reason: string }[];
  /** How many of the rows were not reserved before. */
  added: number;
}

export interface ReserveInput {
  rows: Reservation[];
  /** For the rows that name none. */
  space?: string;
  reason: string;
}

export async function planReserve(fleet: Fleet, input: ReserveInput): Promise<Plan<Reserved>> {
  const warnings: string[] = [];
  const bySpace = [...(await inSpaces(fleet, input))].map(([space, rows]) => ({
    space,
    rows: withoutOverlaps(rows, (warning) => warnings.push(warning)).map((row) => ({
      ...row,
      note: row.note || input.reason,
    })),
  }));
  const epoch = await requireOwnLedger(
    fleet,
    bySpace.map(({ space }) => space),
  );
  // Each space is one commit, so only a trial of them all shows that a later one would be refused.
  const plan = await planByTrial(fleet, async (ledger): Promise<Outcome<Reserved>> => {
    const result: Reserved = { rows: [], added: 0 };
    for (const { space, rows } of bySpace) {
      result.added += await reserveAll(ledger, space, rows, epoch);
      result.rows.push(...rows.map(({ range, note }) => ({ space, range: formatRange(range), reason: note })));
    }
    return { result };
  });
  return { ...plan, warnings: [...warnings, ...(await importWarnings(fleet))] };
}

export async function inSpaces(fleet: Fleet, input: ReserveInput): Promise<Map<string, Reservation[]>> {
  const bySpace = new Map<string, Reservation[]>();
  for (const [name, rows] of groupBy(input.rows, ({ space }) => space)) {
    const space = await knownSpace(fleet, name ?? input.space).catch((error: unknown) => {
      throw name === undefined ? error : new InputError(`${rows[0].where}: ${messageOf(error)}`);
    });
    bySpace.set(space, [...(bySpace.get(space) ?? []), ...rows]);
  }
  return bySpace;
}

/** A move leaves its old space behind, and a reservation there would protect nothing. */
export async function requireInhabited(ledger: Ledger, space: string): Promise<void> {
  const stored = await ledger.space(space);
  const isDeserted = Object.keys(stored.members).length > 0 && presentMembers(stored).length === 0;
  if (isDeserted && ledger.expectedMembers(space).length === 0)
    throw new Failure(
      "Refused",
      `no cluster is in space ${space} any more: "ipledger cluster list" shows where they are`,
    );
}

/**
 * A row that is already reserved for the same reason is left as it is, so a file can be loaded again. Counts the rest.
 */
async function reserveAll(ledger: Ledger, space: string, rows: Reservation[], epoch: number): Promise<number> {
  await requireInhabited(ledger, space);
  // With the epoch, the commit fails if a cluster has begun to leave the space and would not take these along.
  const owners = await Promise.all(
    rows.map(({ range }) => ledger.owner(reservationKey(space, formatRange(range)), "", { epoch })),
  );
  const refused = new Map<Reservation, Refusal>();
  const reserve = (drafts: Draft[]): number => {
    refused.clear();
    const withheld = drafts[0] ? usesIn(drafts[0].space) : [];
    let added = 0;
    for (const [i, draft] of drafts.entries()) {
      const row = rows[i];
      const [known] = draft.allocations;
      if (!row) continue;
      // The same row again, to which the file may have added another reason.
      if (known && reasonsIn(known).some((each) => reasonsIn(row).includes(each))) {
        const note = joinReasons([known, row]);
        if (note === known.note) continue;
        draft.amend(known, { note });
        added++;
        continue;
      }
      try {
        requireNoClash(withheld, {
          owner: reservationKey(space, formatRange(row.range)),
          range: row.range,
          role: "reservation",
        });
        draft.assign({ uid: "", pool: "", state: "reserved", note: row.note }, row.range);
        added++;
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        refused.set(row, error);
      }
    }
    // Every row is tried before the commit is given up, so that the error can list all that are in the way.
    for (const refusal of refused.values()) throw refusal;
    return added;
  };
  return ledger.changeAll(owners, space, reserve).catch(async (error: unknown) => {
    if (!(error instanceof Refusal) || refused.size === 0) throw error;
    const allocations = (await ledger.allocationsIn(space)).filter(
      ({ allocation }) => !allocation.nests && !isWithheld(allocation),
    );
    const lines = [...refused].map(([{ where, range }, { message }]) => {
      const { owner, allocation } =
        allocations.find((each) => overlaps(parseRange(each.allocation.range), range)) ?? {};
      const by = owner ? `, by ${describeOwner(owner)}${allocation?.note ? ` (${allocation.note})` : ""}` : "";
      return `${where && `${where}: `}${message}${by}`;
    });
    throw new Failure("Refused", [...lines, "nothing was reserved"].join("\n"));
  });
}

/** A reservation binds only ipledger, so a load balancer's controller would still hand the address out. */
export function requireNoClash(withheld: readonly Use[], reservation: Use): void {
  const touched = withheld.filter(({ range }) => overlaps(range, reservation.range));
  const pools = findClashes(touched, [reservation]).map(({ subject }) => describeUse(subject));
  if (pools.length > 0)
    throw new Refusal(
      "AddressHeld",
      `${formatRange(reservation.range)} is on offer in ${listSome(pools)}: take it out of that pool first`,
    );
}
