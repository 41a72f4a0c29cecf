import { mkdtempSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { startEmulators } from "../../testkit/emulators.ts";
import { obtainServers } from "../../testkit/servers.ts";
import { POSTGRES, TestPostgres } from "./postgres.ts";
import { lendPlanes } from "./shared-planes.ts";

/** The servers hold little and live for minutes, so they need no optimizing compiler, eager collector or safe disk. */
const THRIFT = {
  GOGC: "400",
  ETCD_UNSAFE_NO_FSYNC: "true",
  JAVA_TOOL_OPTIONS: "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
};

export default async function setup({ config }) {
  Object.assign(process.env, THRIFT);
  const lender = await lendPlanes(await obtainServers(console.error));
  const emulators = await startEmulators(config.maxWorkers);
  const postgres = POSTGRES && (await new TestPostgres().create());
  const scratch = mkdtempSync(join(tmpdir(), "ipledger-test-"));
  // Never an inherited host: the tests talk only to what they started.
  for (const name of Object.keys(process.env)) if (/^PG[A-Z]/.test(name)) delete process.env[name];
  Object.assign(
    process.env,
    {
      FIRESTORE_EMULATOR_HOST: "",
      PUBSUB_EMULATOR_HOST: "",
      IPLEDGER_TEST_FIRESTORES: emulators?.firestoreHosts.join() ?? "",
      IPLEDGER_TEST_POSTGRES: postgres?.port ?? "",
      IPLEDGER_TEST_SCRATCH: scratch,
      IPLEDGER_TEST_LENDER: lender.url,
    },
    emulators?.env,
  );
  return async () => {
    await Promise.all([emulators?.stop(), lender.stop(), postgres?.stop()]);
    // This can take many seconds, and Vitest gives up on its workers if it cannot see them exit meanwhile.
    await rm(scratch, { recursive: true, force: true });
  };
}
