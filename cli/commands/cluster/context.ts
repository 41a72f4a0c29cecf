/** What the commands share that look at kubectl's cluster before any config names it. */
import type { Command } from "commander";
import { systemClock } from "../../../shared/base/clock.ts";
import { HttpsTransport } from "../../../shared/kube/https-transport.ts";
import { Kube } from "../../../shared/kube/index.ts";
import { endpointsFrom } from "../../../shared/kube/kubeconfig/endpoint.ts";
import { type Kubeconfig, type KubeconfigChoice, loadKubeconfig } from "../../../shared/kube/kubeconfig/load.ts";
import { withExamples } from "../../fleet.ts";

export type ContextOptions = KubeconfigChoice;

export function contextCommand(parent: Command, name: string, description: string, examples: string[]): Command {
  return withExamples(parent.command(name).description(description), examples)
    .option("--kubeconfig <file>", "the kubeconfig to use")
    .option("--context <name>", "the kubeconfig context to use");
}

export function openContext(options: ContextOptions): { kubeconfig: Kubeconfig; kube: Kube } {
  const kubeconfig = loadKubeconfig(options);
  return { kubeconfig, kube: clientFor(kubeconfig) };
}

export function clientFor(kubeconfig: Kubeconfig): Kube {
  return new Kube(
    new HttpsTransport(
      endpointsFrom(() => kubeconfig),
      systemClock,
    ),
    systemClock,
  );
}
