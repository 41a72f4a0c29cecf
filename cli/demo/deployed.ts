/** The demo in the shape that Terraform deploys, with Google's emulators in the place of Pub/Sub and Firestore. */

import { execFile } from "node:child_process";
import { existsSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import * as z from "zod";
import { FUNCTIONS } from "../../functions/registry.ts";
import { ifValid } from "../../shared/base/errors.ts";
import { parseJson } from "../../shared/base/schema.ts";
import { compare } from "../../shared/base/text.ts";
import { encodeMessage, SWEEP } from "../../shared/controller/message.ts";
import type { Kube } from "../../shared/kube/index.ts";
import { sweepMsOf } from "../../shared/worker/report.ts";
import { launchFunction } from "../../testkit/built-function.ts";
import { callPubSub, INSTALL_EMULATORS, startEmulators } from "../../testkit/emulators.ts";
import { createAll, packagePath, readManifests } from "../../testkit/manifests.ts";
import { Daemon, waitFor } from "../../testkit/processes.ts";
import { table } from "../output.ts";
import { type Defer, progress } from "./steps.ts";

export const PROJECT = "demo";
export const TOPIC = `projects/${PROJECT}/topics/ipledger-demo`;

const logLine = z.object({
  time: z.string(),
  message: z.string(),
  trace: z.string(),
  object: z.string(),
  outcome: z.string(),
});

/** Starts the emulators and builds the functions into `folder`. It fails, and says what to do, if either cannot be done. */
export async function prepareCloud(folder: string, defer: Defer): Promise<void> {
  if (!existsSync(packagePath("scripts", "build.ts")))
    throw new Error('--cloud builds the functions from their source: run "npm start -- --cloud" in a clone');
  progress("Starting the Pub/Sub and Firestore emulators on 127.0.0.1…");
  const emulators = await startEmulators();
  if (!emulators) throw new Error(`--cloud needs Google's emulators. Get the gcloud SDK, ${INSTALL_EMULATORS}`);
  defer(emulators.stop);
  Object.assign(process.env, emulators.env);
  progress("Building the functions…");
  const args = ["--import", "tsx", "scripts/build.ts", "functions", join(folder, "functions")];
  await promisify(execFile)(process.execPath, args, { cwd: packagePath(), env: { ...process.env, TMPDIR: folder } });
  symlinkSync(packagePath("node_modules"), join(folder, "node_modules"));
}

/** Returns the processes by name. A timer plays Cloud Scheduler. */
export async function deploy(
  folder: string,
  configFile: string,
  config: object,
  defer: Defer,
): Promise<Map<string, Daemon>> {
  const processes = new Map<string, Daemon>();
  await callPubSub("PUT", TOPIC);
  for (const definition of FUNCTIONS) {
    const { name } = definition;
    const served = await launchFunction(join(folder, "functions", name), { IPLEDGER_CONFIG: JSON.stringify(config) });
    defer(() => served.stop());
    processes.set(name, served);
    const pushConfig = { pushEndpoint: `${served.url}/clusters/demo/` };
    await callPubSub("PUT", `projects/${PROJECT}/subscriptions/${name}`, { topic: TOPIC, pushConfig });
    const messages = [{ data: btoa(encodeMessage(SWEEP)), attributes: { function: name } }];
    const timer = setInterval(
      () => callPubSub("POST", `${TOPIC}:publish`, { messages }).catch(console.error),
      sweepMsOf(definition),
    );
    defer(() => clearInterval(timer));
  }
  const forwarder = new Daemon(process.execPath, [process.argv[1] ?? "", "forward", "--config", configFile], {
    keepBytes: 1e6,
  });
  defer(() => forwarder.stop());
  return processes.set("forwarder", forwarder);
}

/** Creates one more claim, and returns the log lines of the trace that bound it. */
export async function showTrace(kube: Kube, processes: Map<string, Daemon>): Promise<string> {
  const example = readManifests(packagePath("examples")).find(({ metadata }) => metadata.name === "worker-0");
  if (!example) throw new Error("examples/ has no claim named worker-0");
  await createAll(kube, [{ ...example, metadata: { name: "worker-1" } }]);
  const lines = await waitFor("the claim's log lines", () => {
    const all = [...processes].flatMap(([source, { output }]) =>
      output.split("\n").flatMap((line) => ifValid(() => ({ ...parseJson(logLine, line), source })) ?? []),
    );
    const bound = all.find(({ object, outcome }) => object.endsWith("/worker-1") && outcome === "bound");
    const traced = all.filter(({ trace }) => trace === bound?.trace);
    return traced.some(({ source }) => source === "forwarder") ? traced : undefined;
  });
  const rows = lines
    .sort((a, b) => compare(a.time, b.time))
    .map(({ time, source, object, outcome, message }) => [time.slice(11, 23), source, object, outcome, message]);
  const listing = table(["TIME", "LOGGED BY", "OBJECT", "OUTCOME", "MESSAGE"], rows);
  return `One more claim, from its watch event to its write. The log lines of trace ${lines[0]?.trace}:\n\n${listing}`;
}
