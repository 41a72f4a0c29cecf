import type * as app from "../app/index.ts";
import type { Flags } from "./flags.ts";
import { table } from "./output.ts";
import type { Terminal } from "./terminal.ts";

/** A first sync may add thousands. The JSON has them all. */
const MOST_LISTED = 50;

/** A dry run lists every change, since it is run to see them. Findings fail the command. */
export function printSyncs(terminal: Terminal, syncs: app.ShownSync[], flags: Flags): void {
  for (const { reason, message } of syncs.flatMap(({ findings }) => findings)) {
    terminal.warn(`${reason}: ${message}`);
    terminal.failIf(true);
  }
  const all = syncs.flatMap(({ space, changes }) =>
    changes.map((each) => [space, each.change, each.range, each.reason]),
  );
  const listed = flags.dryRun ? all : all.slice(0, MOST_LISTED);
  const lines = [
    listed.length > 0 && `${table(["SPACE", "CHANGE", "RANGE", "REASON"], listed)}\n`,
    listed.length < all.length && `${all.length - listed.length} more are not listed.`,
    ...syncs.map(({ space, source, summary }) => `Source ${source} in space ${space}: ${summary}.`),
    flags.dryRun && "This was a dry run, which changed nothing.",
  ];
  terminal.print(flags, syncs, () => lines.filter(Boolean).join("\n"));
}
