/** The built command and the built functions, as processes. */
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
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

export function logLines(daemon) {
  return daemon.output
    .split("\n")
    .filter((line) => line.startsWith("{") && line.endsWith("}"))
    .map((line) => JSON.parse(line));
}

/** A built function under functions-framework's own launcher. */
export async function startFunction(
  name,
  config,
  {
    folder = packagePath("dist", "functions", name),
    modules = packagePath(),
    node = process.execPath,
    env,
    nodeArgs = [],
  } = {},
) {
  const port = await freePort();
  const launcher = join(modules, "node_modules", ".bin", "functions-framework");
  const args = [
    "--require",
    packagePath("test", "support", "loopback-only.cjs"),
    ...nodeArgs,
    launcher,
    "--target=reconcile",
    `--port=${port}`,
  ];
  const daemon = new Daemon(node, args, {
    cwd: folder,
    keepBytes: 2e7,
    env: { IPLEDGER_CONFIG: JSON.stringify(config), ...env },
  });
  await daemon.ready(() => daemon.output.includes("Serving function"));
  const url = `http://127.0.0.1:${port}`;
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

export async function pubsubAdmin(path, body) {
  const request = { method: "PUT", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`http://${process.env.PUBSUB_EMULATOR_HOST}/v1/${path}`, request);
  if (!response.ok) throw new Error(await response.text());
}

/** The deployed shape: `ipledger forward`, the Pub/Sub emulator's push, built functions and the Firestore emulator. */
export async function startByPush(cluster, functions, forwardArgs = []) {
  const ledger = newFirestore();
  const project = `projects/${ledger.firestore.project}`;
  const topic = `${project}/topics/ipledger-a`;
  const config = { ledger, clusters: [{ name: "a", kubeconfig: cluster.functionsKubeconfig, topic, functions }] };
  await pubsubAdmin(topic, {});
  const processes = [];
  for (const name of Object.keys(functions)) {
    processes.push(await startFunction(name, config));
    await pubsubAdmin(`${project}/subscriptions/${name}`, {
      topic,
      pushConfig: { pushEndpoint: `${processes.at(-1).url}/clusters/a/` },
    });
  }
  const configFile = writeConfig(config);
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
    for (const name of Object.keys(functions))
      await fetch(`http://${process.env.PUBSUB_EMULATOR_HOST}/v1/${project}/subscriptions/${name}`, {
        method: "DELETE",
      });
  };
  return { forwarder, processes, configFile, stop };
}

/** The same functions through `ipledger run`, with the embedded ledger. */
export async function startByRun(cluster, functions) {
  const configFile = writeConfig({ clusters: [{ name: "a", kubeconfig: cluster.kubeconfig, functions }] });
  const daemon = startIpledger(["run", "--config", configFile]);
  return { forwarder: daemon, processes: [daemon], configFile, stop: () => daemon.stop() };
}
