/** What the real build of the format 1 release has stored, and that build beside this one. */
// @module-tag slow
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, it } from "vitest";
import { Daemon } from "../../testkit/processes.ts";
import { bindings, claim, ipPool, numbered } from "../support/claims.ts";
import { stopAfterTest, useCluster } from "../support/fixtures.ts";
import { describeIf } from "../support/needs.ts";
import { allocation, instance, prefix, results } from "../support/prefixes.ts";
import { BIN, ipledger, logLines, writeConfig } from "../support/processes.ts";
import { buildRelease, FETCH_HISTORY, FORMAT_1_RELEASE, isInHistory } from "../support/releases.ts";
import { scratch } from "../support/scratch.ts";
import { describeStoresOfEarlierReleases } from "../support/stores.ts";

const CLAIM = "IPAddressClaim";
const cluster = useCluster("cluster-api", "ippool", "nephio");
const functions = { "claim-binding": {}, "prefix-allocation": {} };
const old = {};

const configFor = (ledger, space, more) =>
  writeConfig({
    ledger,
    clusters: [{ name: "a", kubeconfig: cluster.plane.kubeconfig, space, functions: { ...functions, ...more } }],
  });
const run = (bin, config) =>
  stopAfterTest(new Daemon(process.execPath, [bin, "run", "-c", config], { keepBytes: 2e7 }));
const reasonsIn = (daemon) => logLines(daemon).map(({ reason }) => reason);

async function output(bin, config, ...args) {
  const { code, stdout, stderr } = await ipledger([...args, "-c", config], { bin });
  expect(code, stderr).toBe(0);
  return stdout;
}

/** Leaves .1 reserved, .2 held, .3 cooling and in the history, .4 quarantined, and prefixes with a gateway. */
async function fillWithOldBuild(config) {
  await output(old.bin, config, "reserve", "10.0.0.1", "--reason", "printer");
  await cluster.create(ipPool("10.0.0.0/24", {}, { annotations: { "ipledger.io/cool-down": "1h" } }));
  await cluster.create(instance(), prefix("p", "10.1.0.1/24", { site: "edge" }));
  await cluster.create(allocation("block", { prefixLength: 28 }, { site: "edge" }));
  let daemon = run(old.bin, config);
  for (const name of ["kept", "gone", "lost"]) {
    await cluster.create(claim(name));
    await expect.poll(() => bindings(cluster)).toHaveProperty(name);
  }
  await expect.poll(() => results(cluster)).toEqual({ block: "10.1.0.16/28" });
  await cluster.delete(CLAIM, "gone");
  await expect.poll(() => cluster.get(CLAIM, "gone")).toBeUndefined();
  await daemon.stop("SIGTERM");
  for (const kind of [CLAIM, "IPAddress"]) await cluster.vanish(kind, "lost");
  daemon = run(old.bin, config);
  await expect.poll(() => reasonsIn(daemon)).toContain("Quarantined");
  return daemon;
}

async function viewOf(bin, config) {
  const csv = await output(bin, config, "export", "-o", "csv");
  const pools = JSON.parse(await output(bin, config, "pools", "-o", "json"));
  const whois = JSON.parse(await output(bin, config, "whois", "10.0.0.3", "-o", "json"));
  return { csv, pools, tenures: whois.tenures };
}

async function requireOnlyFreeAddresses(count, prefixes) {
  const names = numbered(count);
  await expect.poll(async () => Object.keys(await bindings(cluster)).length).toBe(count + 1);
  const { kept, ...issued } = await bindings(cluster);
  expect([kept, new Set(Object.values(issued))]).toEqual(["10.0.0.2", new Set(names.map((_, i) => `10.0.0.${i + 5}`))]);
  await expect.poll(() => results(cluster)).toEqual({ block: "10.1.0.16/28", ...prefixes });
}

describeIf(isInHistory(FORMAT_1_RELEASE), FETCH_HISTORY, "the format 1 release", () => {
  beforeAll(async () => {
    const folder = await buildRelease(FORMAT_1_RELEASE);
    old.bin = join(folder, "dist/cli/ipledger.js");
  }, 600_000);

  describeStoresOfEarlierReleases("left a ledger", (newLedger) => {
    it("that opens whole, as does its export, and it issues nothing wrong beside this build", async () => {
      const ledger = newLedger();
      const config = configFor(ledger);
      const running = await fillWithOldBuild(config);
      const before = await viewOf(old.bin, config);
      expect([before.csv.trim().split("\n").length, before.pools[0]]).toMatchObject([
        8,
        { cooling: 1, quarantined: 1 },
      ]);
      expect(await viewOf(BIN, config)).toMatchObject(before);

      const [exported, loaded] = [join(scratch(), "ledger.json"), configFor(newLedger())];
      writeFileSync(exported, await output(old.bin, config, "export"));
      await output(BIN, loaded, "import", exported);
      expect(await viewOf(BIN, loaded)).toMatchObject(before);

      // One old process has been running all along, and another starts on the migrated ledger.
      const current = run(BIN, configFor(ledger, undefined, { "in-use": false }));
      await cluster.createAtOnce([...numbered(20).map((name) => claim(name)), allocation("x", { prefixLength: 28 })]);
      await requireOnlyFreeAddresses(20, { x: "10.1.0.32/28" });
      await expect.poll(() => reasonsIn(current)).toContain("Swept");
      await current.stop("SIGTERM");
      const moved = configFor(ledger, "dc1", { "in-use": false });
      await output(BIN, moved, "cluster", "move", "a", "--to", "dc1", "--yes");
      const started = run(old.bin, config);
      await cluster.create(claim("c20"), allocation("y", { prefixLength: 28 }));
      const refused = (daemon) =>
        logLines(daemon).flatMap(({ reason, object }) => (reason === "LedgerUnreadable" ? [object] : []));
      for (const daemon of [running, started])
        await expect
          .poll(() => refused(daemon))
          .toEqual(expect.arrayContaining([`${CLAIM}/default/c20`, "IPAllocation/default/y"]));
      expect(await bindings(cluster)).not.toHaveProperty("c20");
      expect(await ipledger(["reserve", "10.0.0.99", "--reason", "x", "-c", config], { bin: old.bin })).toMatchObject({
        code: 1,
        stderr: expect.stringContaining("upgrade ipledger"),
      });

      run(BIN, moved);
      await requireOnlyFreeAddresses(21, { x: "10.1.0.32/28", y: "10.1.0.48/28" });
    });
  });

  it("has roles under which this build registers a new cluster, with in-use switched off", async () => {
    await cluster.create(ipPool("10.0.0.0/24"), claim("c"));
    run(BIN, configFor({ path: scratch() }, undefined, { "in-use": false }));
    await expect.poll(() => bindings(cluster)).toEqual({ c: "10.0.0.1" });
  });
});
