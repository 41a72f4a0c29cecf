/** Google's Firestore and Pub/Sub emulators, from the gcloud SDK. */
import { existsSync, readdirSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { Daemon, freePort } from "./processes.ts";
import { findProgram } from "./servers.ts";

export const INSTALL_EMULATORS =
  "install Java and run: gcloud components install cloud-firestore-emulator pubsub-emulator";

export interface Emulators {
  /** Points the clients at them. */
  env: { FIRESTORE_EMULATOR_HOST: string; PUBSUB_EMULATOR_HOST: string };
  firestoreHosts: string[];
  stop(): Promise<unknown>;
}

/** Undefined when they are not installed. */
export async function startEmulators(firestores = 1): Promise<Emulators | undefined> {
  const [gcloud, java] = [findProgram("gcloud"), findProgram("java")];
  if (!gcloud || !java) return undefined;
  const platform = join(realpathSync(gcloud), "..", "..", "platform");
  const firestoreJar = join(platform, "cloud-firestore-emulator", "cloud-firestore-emulator.jar");
  const pubsubLib = join(platform, "pubsub-emulator", "lib");
  const pubsubJar = existsSync(pubsubLib) && readdirSync(pubsubLib).find((name) => name.endsWith("-all.jar"));
  if (!existsSync(firestoreJar) || !pubsubJar) return undefined;

  const daemons: Daemon[] = [];
  const start = async (...args: string[]): Promise<string> => {
    const port = await freePort();
    const daemon = new Daemon(java, ["-Duser.language=en", ...args, "--host=127.0.0.1", `--port=${port}`]);
    daemons.push(daemon);
    await daemon.ready(() => fetch(`http://127.0.0.1:${port}/`));
    return `127.0.0.1:${port}`;
  };
  const [pubsub, ...firestoreHosts] = await Promise.all([
    start("-jar", join(pubsubLib, pubsubJar)),
    ...Array.from({ length: firestores }, () =>
      start("-cp", firestoreJar, "com.google.cloud.datastore.emulator.firestore.CloudFirestore", "start"),
    ),
  ]);
  return {
    env: { FIRESTORE_EMULATOR_HOST: firestoreHosts[0] ?? "", PUBSUB_EMULATOR_HOST: pubsub },
    firestoreHosts,
    stop: () => Promise.all(daemons.map((daemon) => daemon.stop())),
  };
}

/** Calls the Pub/Sub emulator's REST API. A PUT creates a topic or a subscription. */
export async function callPubSub(method: "PUT" | "POST" | "DELETE", path: string, body: object = {}): Promise<void> {
  const request = {
    method,
    headers: { "content-type": "application/json" },
    body: method === "DELETE" ? undefined : JSON.stringify(body),
  };
  const response = await fetch(`http://${process.env.PUBSUB_EMULATOR_HOST}/v1/${path}`, request);
  if (!response.ok) throw new Error(`${method} ${path}: ${await response.text()}`);
}
