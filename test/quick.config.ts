import { defineConfig } from "vitest/config";

/** The tests that need no server and no build. */
export default defineConfig({
  test: {
    include: ["test/unit/*.test.ts", "test/simulation/simulation.test.ts"],
    env: { IPLEDGER_TEST_QUICK: "1" },
    maxWorkers: 2,
    testTimeout: 180_000,
  },
});
