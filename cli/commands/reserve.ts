import type { Command } from "commander";
import { InputError, messageOf } from "../../shared/base/errors.ts";
import { readText } from "../../shared/base/files.ts";
import { formatRange, overlaps, parseRange } from "../../shared/ip/index.ts";
import {
  type Draft,
  describeOwner,
  type Ledger,
  poolSpacesOf,
  presentMembers,
  Refusal,
  reservationKey,
} from "../../shared/ledger/index.ts";
import { knownSpace, typedRange, typedReason } from "../arguments.ts";
import { type CsvOptions, parseReservations, type Reservation, withoutOverlaps } from "../csv/reservations.ts";
import { ledgerInMemory } from "../dry-run.ts";
import { type FleetOptions, fleetCommand, openFleet, warnIfNotImported, withRealLedger } from "../fleet.ts";
import { type OutputOptions, outputOption, print, printWarning, table } from "../output.ts";
import { requireOwnLedger } from "../own-ledger.ts";

interface Options extends FleetOptions, OutputOptions, CsvOptions {
  space?: string;
  reason?: string;
  file?: string;
  encoding?: string;
  dryRun?: boolean;
}

export function reserve(root: Command): void {
  const examples = [
    'reserve 10.0.0.10 --reason "the printer"',
    'reserve 10.0.0.200-10.0.0.250 --space dc1 --reason "DHCP"',
    "reserve --file netbox.csv --dry-run",
  ];
  fleetCommand(root, "reserve", "keep addresses for something outside Kubernetes", examples)
    .argument("[range]", "an address, a CIDR or FIRST-LAST")
    .option("-f, --file <csv>", "reserve every row of a CSV file, or none")
    .option("--encoding <name>", "the file's encoding, such as windows-1252 (default: UTF-8, or UTF-16 with a mark)")
    .option("--vrf <name>", "only the file's rows of this VRF or network view")
    .option("--ignore-column <heading...>", "columns of the file whose addresses are not to be reserved")
    .option("--space <name>", "the address space (default: the only one)")
    .option("--reason <text>", "what it is for; with --file, for rows that do not say")
    .option("--dry-run", "show what would be done, and change nothing")
    .addOption(outputOption())
    .action(async (range: string | undefined, options: Options) => {
      if ((range === undefined) === (options.file === undefined)) throw new InputError("give either a range or --file");
      const wanted: Reservation[] =
        options.file === undefined
          ? [{ where: "", range: typedRange(range ?? ""), note: typedReason(options.reason) }]
          : parseReservations(readText(options.file, options), options.file, options, printWarning).map((row) => ({
              ...row,
              note: row.note || typedReason(options.reason ?? "from a file"),
            }));
      const garbled = wanted.find(({ note }) => note.includes("\ufffd"));
      if (garbled)
        printWarning(
          `${garbled.where}: some letters are unreadable: name the file's encoding, as in --encoding windows-1252`,
        );
      const fleet = await openFleet(options, "or-empty");
      const bySpace = new Map<string, Reservation[]>();
      for (const name of new Set(wanted.map(({ space }) => space))) {
        const rows = wanted.filter(({ space }) => space === name);
        const space = await knownSpace(fleet, name ?? options.space).catch((error: unknown) => {
          throw name === undefined ? error : new InputError(`${rows[0]?.where}: ${messageOf(error)}`);
        });
        bySpace.set(space, withoutOverlaps([...(bySpace.get(space) ?? []), ...rows]));
      }
      const epoch = await requireOwnLedger(fleet, [...bySpace.keys()]);
      // A space is one commit. The dry run is for a file with several, of which a later one would be refused.
      const inMemory = ledgerInMemory(fleet.ledger);
      let added = 0;
      for (const [space, rows] of bySpace) added += await reserveAll(inMemory, space, rows, epoch);
      if (!options.dryRun) {
        const { ledger } = await withRealLedger(fleet, options);
        for (const [space, rows] of bySpace) await reserveAll(ledger, space, rows, epoch);
      }
      await warnIfNotImported(fleet);
      const done = [...bySpace].flatMap(([space, rows]) =>
        rows.map(({ range, note }) => ({ space, range: formatRange(range), reason: note })),
      );
      const listing = table(["SPACE", "RANGE", "REASON"], done.map(Object.values));
      const skipped = added < done.length ? ` Skipped ${done.length - added}, already reserved.` : "";
      print(options, done, () => `${listing}\n\n${options.dryRun ? "Would reserve" : "Reserved"} ${added}.${skipped}`);
    });
}

/**
 * A row that is already reserved for the same reason is left as it is, so a file can be loaded again. Counts the rest.
 */
export async function reserveAll(ledger: Ledger, space: string, rows: Reservation[], epoch: number): Promise<number> {
  const stored = await ledger.space(space);
  const isDeserted = Object.keys(stored.members).length > 0 && presentMembers(stored).length === 0;
  if (isDeserted && ledger.expectedMembers(space).length === 0)
    throw new Error(`no cluster is in space ${space} any more: "ipledger cluster list" shows where they are`);
  // With the epoch, the commit fails if a cluster has begun to leave the space and would not take these along.
  const owners = await Promise.all(
    rows.map(({ range }) => ledger.owner(reservationKey(space, formatRange(range)), "", { epoch })),
  );
  // Independent pools keep clear of a reservation in their cluster's space, so it must not lie on an address of theirs.
  const poolSpaces = await ledger.records.spacesUnder(poolSpacesOf(space));
  const refused = new Map<Reservation, Refusal>();
  const reserve = (drafts: Draft[]): number => {
    refused.clear();
    let added = 0;
    for (const [i, draft] of drafts.entries()) {
      const row = rows[i];
      if (!row || draft.allocations[0]?.note === row.note) continue;
      try {
        const rival = poolSpaces.find(({ taken }) => taken.overlaps(row.range));
        if (rival) throw new Refusal("AddressHeld", `${formatRange(row.range)} is already held in space ${rival.name}`);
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
    if (!(error instanceof Refusal)) throw error;
    const allocations = (await ledger.allocationsIn(space)).filter(({ allocation }) => !allocation.nests);
    const lines = [...refused].map(([{ where, range }, { message }]) => {
      const { owner, allocation } =
        allocations.find((each) => overlaps(parseRange(each.allocation.range), range)) ?? {};
      const by = owner ? `, by ${describeOwner(owner)}${allocation?.note ? ` (${allocation.note})` : ""}` : "";
      return `${where && `${where}: `}${message}${by}`;
    });
    throw new Error([...lines, "nothing was reserved"].join("\n"));
  });
}
