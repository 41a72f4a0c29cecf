import type { Command } from "commander";
import * as app from "../../app/index.ts";
import { InputError } from "../../shared/base/errors.ts";
import { printable, quote } from "../../shared/base/text.ts";
import { isObjectName } from "../../shared/controller/index.ts";
import { type Flags, fleetCommand, outputOption } from "../flags.ts";
import type { Terminal } from "../terminal.ts";

export function explain(root: Command, terminal: Terminal): void {
  fleetCommand(root, "explain", "say why an object waits, and what to do; it changes nothing", [
    "explain claim/worker-0 -n openshift-machine-api",
    "explain node/ip-10-0-1-7",
    "explain namespace/shop",
  ])
    .argument("<object>", "KIND/NAME or KIND/NAMESPACE/NAME")
    .option("-n, --namespace <name>", "its namespace (default: wherever one has that name)")
    .addOption(outputOption())
    .action(async (text: string, flags: Flags & { namespace?: string }) => {
      const [kind = "", ...path] = text.split("/");
      const [name, namespace = flags.namespace] = path.reverse();
      if (!name || path.length > 2 || ![name, namespace ?? name].every(isObjectName))
        throw new InputError(`${quote(text)} is not KIND/NAME, such as claim/worker-0`);
      const needsLedger = terminal.select(flags).clusters.some(({ scopes }) => Object.keys(scopes).length > 0);
      const fleet = await terminal.open(flags, needsLedger ? undefined : "or-empty");
      const found = terminal.take(await app.explain(fleet, kind, { name, namespace }));
      terminal.failIf(found.some(({ state }) => state !== "fine" && state !== "left alone"));
      terminal.print(flags, found, () => found.map(describe).join("\n\n"));
    });
}

function describe(explanation: app.Explanation): string {
  const { object, cluster, function: name, state, reason, message, holds, findings, advice, events } = explanation;
  const lines: [string, string | undefined][] = [
    ["Object", `${object} in cluster ${cluster} (${name})`],
    ["State", state === "waiting" || state === "problem" ? `${state} (${reason})` : state],
    ["Why", message],
    ["Holds", holds.join(", ")],
    ...findings.map((each): [string, string] => ["Check", each]),
    ["To do", advice],
    ...events.map((each): [string, string] => ["Event", each]),
  ];
  return lines.flatMap(([label, value]) => (value ? [`${`${label}:`.padEnd(8)}${printable(value)}`] : [])).join("\n");
}
