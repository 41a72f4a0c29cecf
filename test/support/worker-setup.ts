import { afterAll, vi } from "vitest";

// A burst in one test file can keep a Firestore emulator from answering another file for longer than the ledger's
// deadline. So each of Vitest's workers has an emulator of its own.
const hosts = process.env.IPLEDGER_TEST_FIRESTORES?.split(",");
if (hosts) process.env.FIRESTORE_EMULATOR_HOST = hosts[Number(process.env.VITEST_POOL_ID) % hosts.length];

// The next file runs in this same process.
const environment = { ...process.env };
afterAll(() => {
  vi.useRealTimers().restoreAllMocks().unstubAllEnvs();
  Object.assign(process.env, environment);
});
