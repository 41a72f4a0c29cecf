import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Command } from "commander";
import { stopRequested } from "../service.ts";

export function demo(root: Command): void {
  root
    .command("demo")
    .description("try ipledger on a throwaway local API server")
    .option("--exit", "exit once all is bound (the default when not on a terminal)")
    .option("--stay", "stay up, with the web page, until Ctrl-C (the default on a terminal)")
    .option("--cloud", "run it as it is deployed, on the emulators of Pub/Sub and Firestore, and end with verify")
    .addHelpText("after", "\nExamples:\n  ipledger demo\n  KUBEBUILDER_ASSETS=/opt/envtest ipledger demo --exit")
    .action(async (options: { exit?: boolean; stay?: boolean; cloud?: boolean }) => {
      const { show } = await import("../demo/show.ts");
      const folder = mkdtempSync(join(tmpdir(), "ipledger-demo-"));
      const stayUp = (options.stay ?? process.stdout.isTTY) && !options.exit;
      const undo: (() => unknown)[] = [() => rmSync(folder, { recursive: true, force: true, maxRetries: 3 })];
      const interrupted = stopRequested().then(() => {
        if (!stayUp) throw new Error("interrupted");
      });
      try {
        await Promise.race([
          show(folder, { stayUp, cloud: options.cloud ?? false }, (step) => undo.unshift(step)),
          interrupted,
        ]);
      } finally {
        for (const step of undo) await step();
      }
    });
}
