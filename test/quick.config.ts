import { defineConfig } from "vitest/config";

/** The tests that need no server and no build. */
export default defineConfig({
  test: {
    include: ["test/unit/*.test.ts", "test/simulation/simulation.test.ts"],
    tags: [{ name: "slow" }],
    maxWorkers: 2,
    testTimeout: 180_000,
  },
});
