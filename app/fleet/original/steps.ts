/** Pure: the shell commands that stop an original, or start it again, in an order in which each can succeed. */

import { printable } from "../../../shared/base/text.ts";
import type { Finding } from "../../../shared/controller/index.ts";
import type { ClusterConfig } from "../../../shared/host/config.ts";
import { shellWords } from "../../text.ts";
import { type Conversion, type Leftovers, SAVED_CONVERSION, SWITCHED_OFF } from "./leftovers.ts";

export type Step = NonNullable<Finding["next"]>[number];

export function script(steps: readonly Step[]): string {
  return steps.map(({ why, commands }) => [`# ${why}`, ...commands].map(printable).join("\n")).join("\n\n");
}

type Kubectl = (...words: string[]) => string;

/** The commands name the cluster, so that they cannot hit whichever one kubectl happens to point at. */
export function kubectlFor({ name, kubeconfig, context, gkeEndpoint }: ClusterConfig): Kubectl {
  const chosen = context ?? (gkeEndpoint && name);
  const flags = [...(kubeconfig ? ["--kubeconfig", kubeconfig] : []), ...(chosen ? ["--context", chosen] : [])];
  return (...words) => shellWords("kubectl", ...flags, ...words);
}

function present(steps: Step[]): Step[] {
  return steps.filter(({ commands }) => commands.length > 0);
}

function scale(kubectl: Kubectl, workloads: Leftovers["workloads"], replicas: number): string[] {
  return workloads.flatMap(({ object: { kind, metadata } }) => {
    const target = ["-n", metadata.namespace ?? "", `${kind.toLowerCase()}/${metadata.name}`];
    return kind === "DaemonSet"
      ? []
      : [kubectl("scale", ...target, `--replicas=${replicas}`), kubectl("rollout", "status", ...target)];
  });
}

function switchWebhooks(kubectl: Kubectl, { admission }: Leftovers, to: "on" | "off"): string[] {
  const objectSelector = { matchLabels: { [SWITCHED_OFF]: to === "off" ? "true" : null } };
  return admission.flatMap(({ object, on, off }) => {
    const webhooks = (to === "off" ? on : off).map((name) => ({ name, objectSelector }));
    const patch = JSON.stringify({ webhooks });
    return webhooks.length > 0 ? [kubectl("patch", object.kind.toLowerCase(), object.metadata.name, "-p", patch)] : [];
  });
}

/** The setting is spelt out in the commands, so that they do no harm when they are run twice. */
function patchConversion(kubectl: Kubectl, { name, otherVersions, setting }: Conversion, to: "on" | "off"): string[] {
  const patch = [
    { op: "replace", path: "/spec/conversion", value: to === "on" ? setting : { strategy: "None" } },
    ...otherVersions.map((i) => ({ op: "replace", path: `/spec/versions/${i}/served`, value: to === "on" })),
  ];
  const change = kubectl("patch", "crd", name, "--type", "json", "-p", JSON.stringify(patch));
  return to === "on"
    ? [change, kubectl("annotate", "crd", name, `${SAVED_CONVERSION}-`)]
    : [kubectl("annotate", "--overwrite", "crd", name, `${SAVED_CONVERSION}=${JSON.stringify(setting)}`), change];
}

/** Any write stores an object in the current version. */
function rewrite(kubectl: Kubectl, { name, storageVersion }: Conversion): string[] {
  const status = JSON.stringify({ status: { storedVersions: [storageVersion] } });
  return [
    ...["ipledger.io/rewritten=true", "ipledger.io/rewritten-"].map((change) =>
      kubectl("annotate", name, "--all", "-A", change),
    ),
    kubectl("patch", "crd", name, "--subresource", "status", "--type", "merge", "-p", status),
  ];
}

export function stepsToStop(leftovers: Leftovers, kubectl: Kubectl): Step[] {
  const converted = leftovers.conversion.filter(({ isOn }) => isOn);
  const outdated = converted.filter(({ storedAs }) => storedAs.length > 0);
  const { workloads } = leftovers;
  const restarted = outdated.length > 0 && !workloads.some(({ isRunning }) => isRunning) ? workloads : [];
  return present([
    {
      why: "Switch off the original's admission webhooks, which will have no server.",
      commands: switchWebhooks(kubectl, leftovers, "off"),
    },
    {
      why: "Start the original once more, to convert old objects. ipledger must not be running.",
      commands: scale(kubectl, restarted, 1),
    },
    {
      why: "Store every object in the current version, while the original can convert it.",
      commands: outdated.flatMap((each) => rewrite(kubectl, each)),
    },
    {
      why: "Switch off its conversion webhook, and the versions that need it.",
      commands: converted.flatMap((each) => patchConversion(kubectl, each, "off")),
    },
    {
      why: "Stop the original.",
      commands: scale(kubectl, [...restarted, ...workloads.filter(({ isRunning }) => isRunning)], 0),
    },
  ]);
}

export function stepsToStart(leftovers: Leftovers, kubectl: Kubectl): Step[] {
  const [stopped, switchedOff] = [
    leftovers.workloads.filter(({ isRunning }) => !isRunning),
    leftovers.conversion.filter(({ isOn }) => !isOn),
  ];
  return present([
    { why: "Start the original.", commands: scale(kubectl, stopped, 1) },
    {
      why: "Switch its conversion webhook on again.",
      commands: switchedOff.flatMap((each) => patchConversion(kubectl, each, "on")),
    },
    { why: "Switch its admission webhooks on again.", commands: switchWebhooks(kubectl, leftovers, "on") },
  ]);
}
