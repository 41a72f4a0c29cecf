import { type Command, InvalidArgumentError, Option } from "commander";
import { InputError, messageOf } from "../../shared/base/errors.ts";
import { readText } from "../../shared/base/files.ts";
import { groupBy } from "../../shared/base/lists.ts";
import { quote } from "../../shared/base/text.ts";
import { formatRange } from "../../shared/ip/index.ts";
import { NETBOX } from "../../shared/ledger/index.ts";
import { knownSpace, typedRange, typedReason, typedSource } from "../arguments.ts";
import { withoutOverlaps } from "../csv/overlaps.ts";
import type { CsvOptions, Reservation } from "../csv/reservations.ts";
import { parseReservations } from "../csv/reservations.ts";
import { ledgerInMemory } from "../dry-run.ts";
import type { Fleet } from "../fleet.ts";
import { fleetCommand, openFleet, warnIfNotImported, withRealLedger } from "../fleet.ts";
import type { OutputOptions } from "../output.ts";
import { outputOption, print, printWarning, table } from "../output.ts";
import { requireOwnLedger } from "../own-ledger.ts";
import { reserveFor } from "../reserve/kept.ts";
import { reserveNext } from "../reserve/next.ts";
import type { Reserved, ReserveOptions } from "../reserve/ranges.ts";
import { reasonForFile, reserveAll } from "../reserve/ranges.ts";
import { syncFile } from "../reserve/source.ts";

interface Options extends ReserveOptions, OutputOptions, CsvOptions {
  file?: string;
  encoding?: string;
  for?: string;
  next?: number;
  within?: string;
}

export function reserve(root: Command): void {
  const examples = [
    'reserve 10.0.0.10 --reason "the printer"',
    'reserve 10.0.0.200-10.0.0.250 --space dc1 --reason "DHCP"',
    "reserve --file netbox.csv --dry-run",
    "reserve --file reservations.csv --source git",
    "reserve 10.0.0.7 --for claim/default/db-0 --cluster prod-a",
    'reserve --next 24 --within 10.10.0.0/16 --reason "cluster prod-c"',
  ];
  fleetCommand(root, "reserve", "keep addresses for something outside Kubernetes, or for one object", examples)
    .argument("[range]", "an address, a CIDR or FIRST-LAST")
    .option("-f, --file <csv>", "reserve every row of a CSV file, or none")
    .option("--source <name>", "with --file: also drop what this source had, and the file no longer has")
    .option("--encoding <name>", "the file's encoding, such as windows-1252 (default: UTF-8, or UTF-16 with a mark)")
    .option("--vrf <name>", "only the file's rows of this VRF or network view")
    .option("--ignore-column <heading...>", "columns of the file whose addresses are not to be reserved")
    .addOption(
      new Option("--for <object>", "keep the address for claim/NAMESPACE/NAME or machine/NAMESPACE/NAME").conflicts([
        "file",
        "next",
      ]),
    )
    .option(
      "--next <length>",
      "reserve the lowest block of this prefix length that nothing uses or offers",
      typedLength,
    )
    .option("--within <cidr>", "with --next: where to look")
    .option("--space <name>", "the address space (default: the only one)")
    .option("--reason <text>", "what it is for; with --file, for rows that do not say")
    .option("--dry-run", "show what would be done, and change nothing")
    .option("-y, --yes", "with --source: do not ask before a mass release")
    .addOption(outputOption())
    .action(async (range: string | undefined, options: Options) => {
      const { file, source, next, within } = options;
      if ([range, file, next].filter((each) => each !== undefined).length !== 1)
        throw new InputError("give either a range or --file, or --next");
      if (source !== undefined && file === undefined) throw new InputError("--source needs --file");
      if ((next === undefined) !== (within === undefined)) throw new InputError("--next and --within go together");
      if (next !== undefined) return printReserved([await reserveNext(next, within ?? "", options)], 1, options);
      if (options.for !== undefined) {
        const { row, isNew } = await reserveFor(range ?? "", options.for, options);
        return printReserved([row], Number(isNew), options);
      }
      const name = source === undefined ? undefined : typedSource(source);
      if (name === NETBOX)
        throw new InputError(`--source ${NETBOX} belongs to "ipledger netbox sync": choose another name`);
      const wanted =
        file === undefined
          ? [{ where: "", range: typedRange(range ?? ""), note: typedReason(options.reason) }]
          : rowsOfFile(file, options);
      const fleet = await openFleet(options, "or-empty");
      const bySpace = await inSpaces(wanted, fleet, options);
      if (name === undefined) return reserveRows(bySpace, fleet, options);
      return syncFile(name, bySpace, fleet, options);
    });
}

function typedLength(text: string): number {
  if (!/^\/?\d{1,3}$/.test(text)) throw new InvalidArgumentError("Expected a prefix length, such as 24.");
  return Number(text.replace("/", ""));
}

function rowsOfFile(file: string, options: Options): Reservation[] {
  const rows = parseReservations(readText(file, options), file, options, printWarning);
  const garbled = rows.find(({ note }) => note.includes("\ufffd"));
  if (garbled && !options.encoding)
    throw new InputError(
      `${garbled.where}: ${quote(garbled.note)} is not UTF-8: name the file's encoding, as in --encoding windows-1252`,
    );
  return rows;
}

async function inSpaces(wanted: Reservation[], fleet: Fleet, options: Options): Promise<Map<string, Reservation[]>> {
  const bySpace = new Map<string, Reservation[]>();
  for (const [name, rows] of groupBy(wanted, ({ space }) => space)) {
    const space = await knownSpace(fleet, name ?? options.space).catch((error: unknown) => {
      throw name === undefined ? error : new InputError(`${rows[0].where}: ${messageOf(error)}`);
    });
    bySpace.set(space, [...(bySpace.get(space) ?? []), ...rows]);
  }
  return bySpace;
}

async function reserveRows(wanted: Map<string, Reservation[]>, fleet: Fleet, options: Options): Promise<void> {
  const bySpace = [...wanted].map(
    ([space, rows]) =>
      [
        space,
        withoutOverlaps(rows, printWarning).map((row) => ({ ...row, note: row.note || reasonForFile(options) })),
      ] as const,
  );
  const epoch = await requireOwnLedger(fleet, [...wanted.keys()]);
  // A space is one commit. The dry run is for a file with several, of which a later one would be refused.
  const inMemory = ledgerInMemory(fleet.ledger);
  let added = 0;
  for (const [space, rows] of bySpace) added += await reserveAll(inMemory, space, rows, epoch);
  if (!options.dryRun) {
    const { ledger } = await withRealLedger(fleet, options);
    for (const [space, rows] of bySpace) await reserveAll(ledger, space, rows, epoch);
  }
  await warnIfNotImported(fleet);
  const done = bySpace.flatMap(([space, rows]) =>
    rows.map(({ range, note }) => ({ space, range: formatRange(range), reason: note })),
  );
  printReserved(done, added, options);
}

function printReserved(done: Reserved[], added: number, options: Options): void {
  const listing = table(["SPACE", "RANGE", "REASON"], done.map(Object.values));
  const skipped = added < done.length ? ` Skipped ${done.length - added}, already reserved.` : "";
  print(options, done, () => `${listing}\n\n${options.dryRun ? "Would reserve" : "Reserved"} ${added}.${skipped}`);
}
