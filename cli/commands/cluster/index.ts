import type { Command } from "commander";
import { entry } from "./entry.ts";
import { kubeconfig } from "./kubeconfig.ts";
import { list } from "./list.ts";
import { move } from "./move.ts";
import { rename } from "./rename.ts";
import { retire } from "./retire.ts";

export function cluster(root: Command): void {
  const parent = root
    .command("cluster")
    .description("list the ledger's clusters, describe a new one to Terraform, or move, rename or retire one")
    .addHelpText("after", "\nExamples:\n  ipledger cluster list\n  ipledger cluster move prod-a --to dc1 --dry-run");
  for (const register of [list, entry, kubeconfig, move, rename, retire]) register(parent);
}
