import { type Command, Option } from "commander";
import * as app from "../../app/index.ts";
import { type Access, requireSafe } from "../../web/access.ts";
import { type Flags, fleetCommand } from "../flags.ts";
import { listenAddress, stopRequested } from "../service.ts";
import type { Terminal } from "../terminal.ts";

export function withAccessOptions(plain: Command, prefix: Access["flagPrefix"]): Command {
  return plain
    .option(`${prefix}token-file <file>`, "show the page only to those who have the token in this file")
    .option(`${prefix}behind-proxy`, "a proxy does the signing in, and nothing else can reach the page")
    .option(`${prefix}host <name...>`, "the names under which the page is reached, besides localhost");
}

type Options = Flags & Pick<Access, "listen" | "tokenFile" | "behindProxy"> & { host?: string[] };

export function ui(root: Command, terminal: Terminal): void {
  const plain = fleetCommand(
    root,
    "ui",
    "show the fleet's addresses in a web page, with a read-only API; it asks only the ledger",
    ["ui", "ui --listen 0.0.0.0:8080 --token-file token --host ipam.example.com"],
  ).addOption(
    new Option("--listen <[host:]port>", "where to serve it (host: 127.0.0.1 by default, * for every interface)")
      .argParser(listenAddress)
      .default(listenAddress("8080"), "127.0.0.1:8080"),
  );
  withAccessOptions(plain, "--").action(async (options: Options) => {
    const { servePage } = await import("../../web/server.ts");
    const access: Access = { ...options, hosts: options.host, flagPrefix: "--" };
    requireSafe(access);
    const [selection, stopped] = [terminal.select(options), stopRequested()];
    const server = await servePage(access, await app.openViewer(selection, terminal));
    terminal.write(`The ledger at ${app.describeLedger(selection.config)} is shown at ${server.url}\n`);
    await stopped;
    server.close();
  });
}
