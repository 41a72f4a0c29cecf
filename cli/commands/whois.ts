import type { Command } from "commander";
import * as app from "../../app/index.ts";
import { timestamp } from "../../shared/base/clock.ts";
import { within } from "../../shared/base/errors.ts";
import { printable } from "../../shared/base/text.ts";
import { nameOf } from "../../shared/kube/index.ts";
import { type Flags, fleetCommand, outputOption } from "../flags.ts";
import { table } from "../output.ts";
import type { Terminal } from "../terminal.ts";

export function whois(root: Command, terminal: Terminal): void {
  fleetCommand(root, "whois", "say who holds an address or held it, or which addresses an object has had", [
    "whois 10.0.0.7",
    "whois 2001:DB8::7 --at 2026-03-01",
    'whois 10.0.0.7 --at "2026-03-01 14:05"',
    "whois default/db-0",
    "whois --range 10.0.0.0/24 --at 2026-03-01",
  ])
    .argument("<address>", "in any spelling; or [KIND/][NAMESPACE/]NAME of an owner, its machine or its Cluster")
    .option("--range", "the argument is a CIDR or FIRST-LAST: list all that is in it")
    .option("--at <time>", "only at this time, or on this day (UTC unless it has an offset)")
    .option("--space <name>", "only in this address space")
    .addOption(outputOption())
    .action(async (text: string, flags: Flags & { at?: string; space?: string; range?: boolean }) => {
      const [question, period] = [
        app.questionOf(text, flags.range),
        flags.at === undefined ? undefined : within("--at", () => app.typedPeriod(flags.at ?? "")),
      ];
      const fleet = await terminal.openForRecords(flags);
      const input = { question, period, space: flags.space, only: fleet.only };
      const { hidden, ...answer } = terminal.take(await app.whois(fleet, input));
      if (question.kind === "address" && text.includes("/"))
        terminal.warn(`only ${question.text} is looked up: add --range for all of a CIDR`);
      terminal.print(flags, { [question.kind]: question.text, ...answer }, () =>
        describe({ hidden, ...answer }, input),
      );
    });
}

function describe(
  { tenures, coolDowns, unknownBefore, imported, hidden }: app.Whois,
  { question, period, only }: app.WhoisInput,
): string {
  const subject = printable(question.text);
  const notes = coolDowns.map(
    (each) => `${each.range} is cooling down in space ${each.space} until ${short(each.until)}.`,
  );
  if (unknownBefore) notes.push(`${subject}: unknown before ${unknownBefore.cause} (${short(unknownBefore.time)}).`);
  const found = [tenures.length > 0 && listing(tenures), notes.join("\n")].filter(Boolean).join("\n\n");
  if (found) return found;
  if (!imported && !period) return `${subject}: unknown before import.`;
  const where = hidden > 0 ? `in cluster ${only?.name} ` : "";
  if (question.kind === "name")
    return `No object ${where}named ${subject} is known to have had an address${period ? " then" : ""}.`;
  return `Nobody ${where}${period ? `held ${subject} then` : `holds ${subject}, and nobody is known to have held it`}.`;
}

function short(time: string): string {
  return timestamp(Date.parse(time));
}

function listing(rows: app.Tenure[]): string {
  const columns: Record<string, (row: app.Tenure) => string | undefined> = {
    SPACE: (row) => row.space,
    RANGE: (row) => row.range,
    CLUSTER: (row) => row.cluster,
    HOLDER: holderOf,
    STATE: (row) => row.state,
    FROM: ({ since, origin }) => short(since) + (origin === "adopted" ? " (unknown before import)" : ""),
    UNTIL: ({ until }) => until && short(until),
    REASON: (row) => row.reason,
  };
  const whenKnown: typeof columns = {
    REQUEST: (row) => row.request,
    "USED BY": ({ usedBy: { machine, cluster } = {} }) =>
      [machine && `machine ${machine}`, cluster && `Cluster ${cluster}`].filter(Boolean).join(" of "),
    "RECORDED BY": (row) => row.by,
    "ENDED BY": (row) => row.endedBy,
  };
  const shown = [...Object.entries(columns), ...Object.entries(whenKnown).filter(([, cell]) => rows.some(cell))];
  return table(
    shown.map(([heading]) => heading),
    rows.map((row) => shown.map(([, cell]) => cell(row) ?? "")),
  );
}

function holderOf(row: app.Tenure): string {
  if (row.kind !== "Reservation") return `${row.kind}/${nameOf(row)}`;
  return `${row.kind}${row.source ? ` of source ${row.source}` : ""}${row.until ? ` (${row.reservedFor})` : ""}`;
}
