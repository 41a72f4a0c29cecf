import type { Command } from "commander";
import * as app from "../../app/index.ts";
import { refKey } from "../../shared/controller/index.ts";
import { type Flags, fleetCommand, outputOption } from "../flags.ts";
import { table } from "../output.ts";
import type { Terminal } from "../terminal.ts";

const COLOURS = { ok: undefined, notice: undefined, warning: "yellow", problem: "red" } as const;

export function check(root: Command, terminal: Terminal): void {
  fleetCommand(root, "check", "compare the ledger, the clusters and the clouds; it changes nothing", [
    "check",
    "check --cluster prod-a -o json",
  ])
    .addOption(outputOption())
    .action(async (flags: Flags) => {
      const fleet = await app.withDiscovered(await terminal.openForRecords(flags), flags.cluster);
      const inquiry = app.inquiryInto(fleet, { only: flags.cluster });
      const findings = app.findingsIn(terminal.take(await app.diagnose(inquiry, "check")));
      const verdict =
        terminal.exitCode === 0 ? "The ledger, the clusters and the clouds agree." : "Nothing else was found.";
      terminal.failIf(app.hasProblem(findings));
      const rows = findings.map(({ ref, object: _, function: __, ...rest }) => ({
        ...rest,
        object: ref && refKey(ref),
      }));
      const lines = rows.map((row) => [row.severity, row.cluster ?? "", row.object ?? "", row.reason, row.message]);
      const listing = table(
        ["SEVERITY", "CLUSTER", "OBJECT", "REASON", "MESSAGE"],
        lines,
        (i) => COLOURS[rows[i]?.severity ?? "ok"],
      );
      terminal.print(flags, rows, () =>
        [rows.length > 0 && listing, !app.hasProblem(findings) && verdict].filter(Boolean).join("\n\n"),
      );
    });
}

export function doctor(root: Command, terminal: Terminal): void {
  fleetCommand(root, "doctor", "check that ipledger can do its work here; it changes nothing", [
    "doctor --context lab",
    "doctor --config ipledger.yaml",
    "doctor -o sh > stop-originals.sh",
  ])
    .addOption(outputOption(["table", "json", "sh"]))
    .action(async (flags: Flags) => {
      const inquiry = app.inquiryInto(await terminal.open(flags, "or-empty"), { only: flags.cluster });
      const results = terminal.take(
        await terminal.withProgress("Asking the clusters", () => app.diagnose(inquiry, "doctor")),
      );
      terminal.failIf(app.hasProblem(app.findingsIn(results)));
      const config = { check: "config", cluster: "", verdict: flags.config ?? "none: following kubectl" };
      const rows = [config, ...results].flatMap(doctorsRows);
      const commands = app.script(rows.flatMap(({ next = [] }) => next));
      const lines = rows.map((row) => [row.status, row.cluster, row.check, row.detail]);
      const listing = table(["STATUS", "CLUSTER", "CHECK", "DETAIL"], lines, (i) => COLOURS[rows[i]?.status ?? "ok"]);
      const next = commands && `\n\nNext, run these in order:\n\n${commands}`;
      terminal.print(flags, rows, () => (flags.output === "sh" ? `set -e\n\n${commands}` : listing + next));
    });
}

type DoctorsRow = Record<"cluster" | "check" | "detail", string> & { status: keyof typeof COLOURS; next?: app.Step[] };

function doctorsRows({ check, cluster, verdict }: app.CheckResult): DoctorsRow[] {
  if (typeof verdict === "string") return [{ status: "ok", cluster, check, detail: verdict }];
  return verdict.map((each) => ({
    status: each.severity,
    cluster: each.cluster ?? "",
    check,
    detail: each.message,
    next: each.next,
  }));
}
