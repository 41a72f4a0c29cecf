import { type Command, Option } from "commander";
import * as app from "../../app/index.ts";
import { within } from "../../shared/base/errors.ts";
import { groupBy } from "../../shared/base/lists.ts";
import { parseDuration } from "../../shared/base/schema.ts";
import { listSome, printable } from "../../shared/base/text.ts";
import { type Flags, fleetCommand, outputOption } from "../flags.ts";
import { table } from "../output.ts";
import type { Terminal } from "../terminal.ts";

export function verify(root: Command, terminal: Terminal): void {
  fleetCommand(root, "verify", "send a probe the way of a claim, and say how far it gets; it takes no address", [
    "verify",
    "verify --cluster prod-a --timeout 2m",
  ])
    .addOption(new Option("--timeout <duration>", "how long to wait for each cluster").default("30s"))
    .addOption(outputOption())
    .action(async (flags: Flags & { timeout: string }) => {
      const timeoutMs = within("--timeout", () => parseDuration(flags.timeout));
      const fleet = await terminal.open(flags, "or-empty");
      const results = terminal.take(
        await terminal.withProgress("Waiting for the probes", () => app.verify(fleet, timeoutMs)),
      );
      terminal.failIf(results.some(({ passed }) => !passed));
      terminal.print(flags, results, () => describeResults(results));
    });
}

export function describeResults(results: app.Verified[]): string {
  const rows = results.map(({ cluster, function: name, passed, reached, durationMs }) => [
    cluster,
    name,
    passed ? "passed" : "FAILED",
    reached,
    `${durationMs} ms`,
  ]);
  const listing = table(["CLUSTER", "FUNCTION", "RESULT", "REACHED", "TIME"], rows, (row) =>
    results[row]?.passed ? undefined : "red",
  );
  // One cause usually fails every function of a cluster, or of the fleet, and is then told once.
  const advised = results.filter(({ advice }) => advice.length > 0);
  const groups = groupBy(advised, ({ reached, message, advice }) => JSON.stringify([reached, message, advice]));
  return [listing, ...[...groups.values()].map(describeGroup)].join("\n\n");
}

function describeGroup(group: app.Verified[]): string {
  const [{ passed, reached, message, advice, query, link }] = group as [app.Verified];
  const names = listSome(group.map((each) => `${each.cluster}/${each.function}`));
  const lines = passed
    ? advice.map((each) => `${names}: ${each}`)
    : [
        `${names}: ${message}`,
        `  Last hop reached: ${reached}`,
        "  Likely causes:",
        ...advice.map((each) => `  - ${each}`),
        `  Log lines: ${link ?? query}`,
      ];
  return lines.map(printable).join("\n");
}
