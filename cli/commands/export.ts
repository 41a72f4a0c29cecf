import type { Command } from "commander";
import * as app from "../../app/index.ts";
import { inChunks } from "../../shared/base/lists.ts";
import { allocationsOf, type HistoryDocument } from "../../shared/ledger/index.ts";
import type { Export } from "../../shared/ledger/transfer.ts";
import { type Flags, fleetCommand, outputOption } from "../flags.ts";
import { csv, csvRows, json } from "../output.ts";
import type { Terminal } from "../terminal.ts";

export function exportCommand(root: Command, terminal: Terminal): void {
  fleetCommand(root, "export", "print the whole ledger: as JSON that `import` loads, or as CSV for people", [
    "export > ledger.json",
    "export -o csv > addresses.csv",
    "export --cluster prod-a -o csv",
  ])
    .addOption(outputOption(["json", "csv"]))
    .option("--wide", "add the CSV columns for an audit: the source, the Cluster and machine, and who ran the command")
    .action(async (flags: Flags & { wide?: boolean }) => {
      const fleet = await terminal.openForRecords(flags);
      const exported = await terminal.withProgress("Reading the ledger", () => app.exportOf(fleet, fleet.only));
      for await (const text of flags.output === "csv" ? asCsv(exported, flags.wide) : asJson(exported))
        terminal.write(text);
    });
}

const OWNERS_IN_A_PAGE = 500;

/** The text that `json` would give, in pieces, since the whole may be longer than any string. */
async function* asJson({ owners, history, commands, ...head }: Export): AsyncGenerator<string> {
  const indented = (value: unknown): string => json(value).replaceAll("\n", "\n  ");
  yield json(head).slice(0, -"\n}".length);
  for (const [field, pages] of Object.entries({ owners: inChunks(owners, OWNERS_IN_A_PAGE), history: history() })) {
    let count = 0;
    yield `,\n  "${field}": [`;
    for await (const page of pages)
      if (page.length > 0) yield (count++ > 0 ? "," : "") + indented(page).slice(1, -"\n  ]".length);
    yield count > 0 ? "\n  ]" : "]";
  }
  yield `${commands ? `,\n  "commands": ${indented(commands)}` : ""}\n}\n`;
}

/** An allocation that stands or has ended. */
type Row = Pick<HistoryDocument, "owner" | "holding"> & Partial<HistoryDocument>;
type Columns = Record<string, (row: Row) => string | undefined>;

const COLUMNS: Columns = {
  space: ({ holding }) => holding.space,
  address: ({ holding }) => holding.range,
  state: ({ holding, until }) => (until ? "ended" : holding.state),
  cluster: ({ owner }) => owner.cluster,
  kind: ({ owner }) => owner.kind,
  namespace: ({ owner }) => owner.namespace,
  name: ({ owner }) => owner.name,
  pool: ({ holding }) => holding.pool,
  since: ({ holding }) => holding.since,
  until: ({ until }) => until,
  reason: ({ holding, reason }) => reason ?? holding.note,
};
const FOR_AN_AUDIT: Columns = {
  source: ({ holding }) => holding.source,
  usedByCluster: ({ holding }) => holding.usedBy?.cluster,
  usedByMachine: ({ holding }) => holding.usedBy?.machine,
  recordedBy: ({ holding }) => holding.by,
  endedBy: ({ by }) => by,
};

async function* asCsv({ owners, history }: Export, isWide = false): AsyncGenerator<string> {
  const columns = { ...COLUMNS, ...(isWide && FOR_AN_AUDIT) };
  const linesOf = (rows: Row[]): string =>
    csvRows(rows.map((row) => Object.values(columns).map((cell) => cell(row) ?? "")));
  yield csv(Object.keys(columns), []);
  for (const page of inChunks(owners, OWNERS_IN_A_PAGE))
    yield linesOf(allocationsOf(page).map(({ owner, allocation }) => ({ owner, holding: allocation })));
  for await (const page of history()) yield linesOf(page);
}
