import { type Command, InvalidArgumentError, Option } from "commander";
import * as app from "../../app/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import { NETBOX } from "../../shared/ledger/index.ts";
import { type Flags, fleetCommand, outputOption } from "../flags.ts";
import { table } from "../output.ts";
import { printSyncs } from "../syncs.ts";
import type { Terminal } from "../terminal.ts";

type ReserveFlags = Flags &
  app.CsvOptions & { next?: number } & Partial<
    Record<"file" | "encoding" | "for" | "within" | "space" | "reason", string>
  >;

export function reserve(root: Command, terminal: Terminal): void {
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
    .action(async (range: string | undefined, flags: ReserveFlags) => {
      const { file, source, next, within } = flags;
      if ([range, file, next].filter((each) => each !== undefined).length !== 1)
        throw new InputError("give either a range or --file, or --next");
      if (source !== undefined && file === undefined) throw new InputError("--source needs --file");
      if ((next === undefined) !== (within === undefined)) throw new InputError("--next and --within go together");
      if (source !== undefined) return syncSource(app.typedSource(source), terminal, flags);
      const { rows, added } = await terminal.carryOut(await planOf(range ?? "", terminal, flags), flags);
      const listing = table(["SPACE", "RANGE", "REASON"], rows.map(Object.values));
      const skipped = added < rows.length ? ` Skipped ${rows.length - added}, already reserved.` : "";
      terminal.print(
        flags,
        rows,
        () => `${listing}\n\n${flags.dryRun ? "Would reserve" : "Reserved"} ${added}.${skipped}`,
      );
    });
}

function typedLength(text: string): number {
  if (!/^\/?\d{1,3}$/.test(text)) throw new InvalidArgumentError("Expected a prefix length, such as 24.");
  return Number(text.replace("/", ""));
}

async function planOf(text: string, terminal: Terminal, flags: ReserveFlags): Promise<app.Plan<app.Reserved>> {
  const { space, next: length, for: object } = flags;
  if (length !== undefined) {
    const input = { space, length, within: app.typedRange(flags.within ?? ""), reason: app.typedReason(flags.reason) };
    return app.planReserveNext(await terminal.open(flags), input);
  }
  if (object !== undefined) {
    const input = {
      space,
      object,
      range: app.typedRange(text),
      reason: flags.reason === undefined ? undefined : app.typedReason(flags.reason),
    };
    return app.planReserveFor(await terminal.open(flags, "or-empty"), input);
  }
  const input =
    flags.file === undefined
      ? { space, rows: [{ where: "", range: app.typedRange(text), note: "" }], reason: app.typedReason(flags.reason) }
      : rowsOfFile(terminal, flags);
  return app.planReserve(await terminal.open(flags, "or-empty"), input);
}

async function syncSource(source: string, terminal: Terminal, flags: ReserveFlags): Promise<void> {
  if (source === NETBOX)
    throw new InputError(`--source ${NETBOX} belongs to "ipledger netbox sync": choose another name`);
  const input = {
    ...rowsOfFile(terminal, flags),
    source,
    agrees: (question: string) => terminal.agrees(question, flags),
  };
  const plan = await app.planSourceSync(await terminal.open(flags, "or-empty"), input);
  printSyncs(terminal, await terminal.carryOut(plan, flags), flags);
}

function rowsOfFile(terminal: Terminal, flags: ReserveFlags): app.ReserveInput {
  const rows = terminal.take(app.readReservations(flags.file ?? "", flags));
  return { rows, space: flags.space, reason: app.typedReason(flags.reason ?? "from a file") };
}
