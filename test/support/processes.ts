/** The built command and the built functions, as processes. */
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { FUNCTIONS } from "../../functions/registry.ts";
import { readConfig } from "../../shared/host/config.ts";
import { launchFunction } from "../../testkit/built-function.ts";
import { callPubSub } from "../../testkit/emulators.ts";
import { packagePath } from "../../testkit/manifests.ts";
import { Daemon, freePort } from "../../testkit/processes.ts";
import { scratch } from "./scratch.ts";

export const BIN = packagePath("dist", "cli", "ipledger.js");

export const newFirestore = () => ({ firestore: { project: `test-${randomUUID().slice(0, 8)}` } });

export function writeConfig(config) {
  const file = join(scratch(), "ipledger.yaml");
  writeFileSync(file, stringify(config));
  return file;
}

export async function ipledger(args, { input, env, cwd, bin = BIN, node = process.execPath } = {}) {
  const child = spawn(node, [bin, ...args], { cwd, env: { ...process.env, ...env } });
  const result = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"])
    child[stream].setEncoding("utf8").on("data", (text) => Object.assign(result, { [stream]: result[stream] + text }));
  child.stdin.end(input);
  const [code] = await once(child, "close");
  return { code, ...result };
}

export function startIpledger(args, options) {
  return new Daemon(process.execPath, [BIN, ...args], { keepBytes: 2e7, ...options });
}

/** `run` or `forward`, with its health port. */
export async function startService(command, config, options) {
  const [configFile, port] = [writeConfig(config), await freePort()];
  const get = (path) => fetch(`http://127.0.0.1:${port}${path}`).catch(() => undefined);
  return Object.assign(startIpledger([command, "--config", configFile, "--health", `${port}`], options), {
    ...{ configFile, port, get },
    health: async () => (await get("/healthz"))?.status,
    metrics: async () => (await (await get("/metrics"))?.text()) ?? "",
  });
}

export function logLines(daemon) {
  return daemon.output
    .split("\n")
    .filter((line) => line.startsWith("{") && line.endsWith("}"))
    .map((line) => JSON.parse(line));
}

/** A built function, with ways to push to it directly. */
export async function startFunction(
  name,
  config,
  { folder = packagePath("dist", "functions", name), env, ...options } = {},
) {
  const daemon = await launchFunction(folder, { IPLEDGER_CONFIG: JSON.stringify(config), ...env }, options);
  const { url } = daemon;
  const post = async (path, body) =>
    (
      await fetch(url + path, {
        method: "POST",
        headers: { "content-type": "application/json" },
        body: JSON.stringify(body),
      })
    ).status;
  const push = (cluster, ref, attributes) =>
    post(`/clusters/${cluster}`, {
      message: { data: Buffer.from(JSON.stringify({ version: 1, ...ref })).toString("base64"), attributes },
    });
  return Object.assign(daemon, { url, post, push });
}

/** The deployed shape: `ipledger forward`, the Pub/Sub emulator's push, built functions and the Firestore emulator. */
export async function startByPush(cluster, functions, forwardArgs = []) {
  const ledger = newFirestore();
  const project = `projects/${ledger.firestore.project}`;
  const topic = `${project}/topics/ipledger-a`;
  const config = { ledger, clusters: [{ name: "a", kubeconfig: cluster.functionsKubeconfig, topic, functions }] };
  await callPubSub("PUT", topic, {});
  const configFile = writeConfig(config);
  const names = Object.keys(readConfig(configFile, FUNCTIONS).clusters[0].functions);
  const processes = [];
  for (const name of names) {
    processes.push(await startFunction(name, config));
    await callPubSub("PUT", `${project}/subscriptions/${name}`, {
      topic,
      pushConfig: { pushEndpoint: `${processes.at(-1).url}/clusters/a/` },
    });
  }
  const forwarder = startIpledger([
    "forward",
    "--config",
    configFile,
    "--kubeconfig",
    cluster.forwarderKubeconfig,
    ...forwardArgs,
  ]);
  const stop = async () => {
    await Promise.all([forwarder, ...processes].map((each) => each.stop()));
    for (const name of names) await callPubSub("DELETE", `${project}/subscriptions/${name}`);
  };
  return { forwarder, processes, configFile, stop };
}

/** The same functions through `ipledger run`, with the embedded ledger. */
export async function startByRun(cluster, functions) {
  const configFile = writeConfig({ clusters: [{ name: "a", kubeconfig: cluster.kubeconfig, functions }] });
  const daemon = startIpledger(["run", "--config", configFile]);
  return { forwarder: daemon, processes: [daemon], configFile, stop: () => daemon.stop() };
}
