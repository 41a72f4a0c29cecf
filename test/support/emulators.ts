import { existsSync, readdirSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { Daemon, freePort } from "../../testkit/processes.ts";
import { findProgram } from "../../testkit/servers.ts";

export const INSTALL_EMULATORS =
  "install Java and run: gcloud components install cloud-firestore-emulator pubsub-emulator";

/** Starts Google's Firestore and Pub/Sub emulators from the gcloud SDK. Undefined when they are not installed. */
export async function startEmulators(firestores = 1) {
  const [gcloud, java] = [findProgram("gcloud"), findProgram("java")];
  if (!gcloud || !java) return undefined;
  const platform = join(realpathSync(gcloud), "..", "..", "platform");
  const firestoreJar = join(platform, "cloud-firestore-emulator", "cloud-firestore-emulator.jar");
  const pubsubLib = join(platform, "pubsub-emulator", "lib");
  if (!existsSync(firestoreJar) || !existsSync(pubsubLib)) return undefined;
  const pubsubJar = join(
    pubsubLib,
    readdirSync(pubsubLib).find((name) => name.endsWith("-all.jar")),
  );

  const start = async (...args) => {
    const port = await freePort();
    const daemon = new Daemon(java, ["-Duser.language=en", ...args, "--host=127.0.0.1", `--port=${port}`]);
    await daemon.ready(() => fetch(`http://127.0.0.1:${port}/`));
    return { daemon, host: `127.0.0.1:${port}` };
  };
  const [pubsub, ...firestore] = await Promise.all([
    start("-jar", pubsubJar),
    ...Array.from({ length: firestores }, () =>
      start("-cp", firestoreJar, "com.google.cloud.datastore.emulator.firestore.CloudFirestore", "start"),
    ),
  ]);
  const hosts = firestore.map(({ host }) => host);
  return {
    env: {
      FIRESTORE_EMULATOR_HOST: hosts[0],
      IPLEDGER_TEST_FIRESTORES: hosts.join(),
      PUBSUB_EMULATOR_HOST: pubsub.host,
    },
    stop: () => Promise.all([pubsub, ...firestore].map(({ daemon }) => daemon.stop())),
  };
}
