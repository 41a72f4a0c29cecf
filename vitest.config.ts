import { defineConfig } from "vitest/config";
import { LongestFirst } from "./test/support/longest-first.ts";
import { OFFLINE_ENVIRONMENT } from "./testkit/offline.ts";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: "test/support/global-setup.ts",
    setupFiles: "test/support/worker-setup.ts",
    env: OFFLINE_ENVIRONMENT,
    tags: [{ name: "slow", description: "Left out of `npm test`, and run by `npm run test:slow`." }],
    // Each worker has API servers and a Firestore emulator of its own. The slow tests wait more, so they run with three.
    maxWorkers: 2,
    // A worker then loads and compiles the source once, and not for each file.
    isolate: false,
    sequence: { sequencer: LongestFirst },
    // Bounds on a hang, not on speed.
    testTimeout: 180_000,
    hookTimeout: 180_000,
    expect: { poll: { timeout: 60_000, interval: 50 } },
  },
});
