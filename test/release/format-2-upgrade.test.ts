/** The upgrade that CHANGELOG.md gives, from the real build of the format 2 release, in which in-use was off by default. */
// @module-tag slow
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, it } from "vitest";
import { chartAccess } from "../../scripts/generated.ts";
import { Daemon } from "../../testkit/processes.ts";
import { accountWith } from "../support/access.ts";
import { bindings, claim, inCluster, ipPool } from "../support/claims.ts";
import { stopAfterTest, useCluster } from "../support/fixtures.ts";
import { capiCluster, metalLb, node } from "../support/in-use.ts";
import { describeIf, describeWithEmulators } from "../support/needs.ts";
import { BIN, ipledger, logLines, newFirestore, startFunction, writeConfig } from "../support/processes.ts";
import { buildRelease, FETCH_HISTORY, FORMAT_2_RELEASE, isInHistory } from "../support/releases.ts";
import { scratch } from "../support/scratch.ts";

const cluster = useCluster("cluster-api", "ippool", "in-cluster", "metallb");
const old = {};

const rulesOf = (access, names) => names.flatMap((name) => [...access[name].watch, ...access[name].act]);
const configWith = (ledger, kubeconfig, functions) => ({ ledger, clusters: [{ name: "a", kubeconfig, functions }] });

describeIf(isInHistory(FORMAT_2_RELEASE), FETCH_HISTORY, "an installation of the last release", () => {
  beforeAll(async () => {
    old.folder = await buildRelease(FORMAT_2_RELEASE);
    old.access = JSON.parse(readFileSync(join(old.folder, "infra/chart/access.json"), "utf8"));
  }, 600_000);

  describeWithEmulators("that is deployed", () => {
    it("stops the old functions cleanly in the middle of the upgrade, serves their claims afterwards, and changes no address", async () => {
      const [ledger, functions] = [newFirestore(), { "claim-binding": {} }];
      const account = await accountWith(cluster, rulesOf(old.access, ["claim-binding"]));
      const config = configWith(ledger, account.kubeconfig, functions);
      const deploy = async (name, options) => stopAfterTest(await startFunction(name, config, options));
      const bindBy = async (served, name) => {
        await cluster.create(claim(name));
        await served.push("a", { kind: "IPAddressClaim", namespace: "default", name });
      };
      const admin = (command) =>
        ipledger([command, "-c", writeConfig(configWith(ledger, cluster.plane.kubeconfig, functions))]);
      await cluster.create(
        ipPool("10.0.0.0/24"),
        node("own", "10.0.0.1"),
        node("dhcp", "10.0.0.2"),
        capiCluster("c", "10.0.0.4"),
      );
      const before = await deploy("claim-binding", {
        folder: join(old.folder, "dist/functions/claim-binding"),
        modules: old.folder,
      });
      await bindBy(before, "old");

      // Terraform has deployed the new functions, and the chart still has the old roles.
      const [after, inUse] = [await deploy("claim-binding"), await deploy("in-use")];
      await inUse.push("a", { kind: "Sweep", name: "all" });
      await bindBy(before, "midway");
      await expect
        .poll(() => logLines(before))
        .toContainEqual(
          expect.objectContaining({ reason: "LedgerUnreadable", message: expect.stringContaining("upgrade ipledger") }),
        );
      expect(await bindings(cluster)).toEqual({ old: "10.0.0.1" });

      expect((await admin("import")).code).toBe(0);
      await after.push("a", { kind: "IPAddressClaim", namespace: "default", name: "midway" });
      await bindBy(after, "applied");

      await account.grant(rulesOf(chartAccess(), ["claim-binding", "in-use"]));
      for (const each of [after, inUse]) await each.push("a", { kind: "Sweep", name: "all" });
      await bindBy(after, "upgraded");
      expect(await bindings(cluster)).toEqual({
        old: "10.0.0.1",
        midway: "10.0.0.3",
        applied: "10.0.0.5",
        upgraded: "10.0.0.6",
      });
      for (const command of ["check", "status"]) expect(await admin(command)).toMatchObject({ code: 0 });
    });
  });

  it.each([true, false])(
    "with independent pools opens whole under independentPools: %s, beside its old process",
    async (setting) => {
      const ledger = { path: scratch() };
      const configOf = (independentPools, more) =>
        writeConfig(configWith(ledger, cluster.kubeconfig, { "claim-binding": { independentPools }, ...more }));
      const [oldBin, oldConfig, config] = [
        join(old.folder, "dist/cli/ipledger.js"),
        configOf(true),
        configOf(setting, { "in-use": false }),
      ];
      const run = (bin, file) =>
        stopAfterTest(new Daemon(process.execPath, [bin, "run", "-c", file], { keepBytes: 2e7 }));
      const metadata = { name: "pool", annotations: { "ipledger.io/cool-down": "1h" } };
      await cluster.create({ kind: "InClusterIPPool", metadata, spec: { addresses: ["10.1.0.0/24"], prefix: 24 } });
      const bind = async (name) => {
        await cluster.create(claim(name, {}, inCluster()));
        await expect.poll(() => bindings(cluster)).toHaveProperty(name);
      };
      const before = run(oldBin, oldConfig);
      for (const name of ["kept", "returns"]) await bind(name);
      await cluster.delete("IPAddressClaim", "returns");
      await expect.poll(() => cluster.get("IPAddressClaim", "returns")).toBeUndefined();

      expect(await ipledger(["import", "-c", config])).toMatchObject({ code: 0 });
      await cluster.create(claim("stranger", {}, inCluster()));
      await expect.poll(() => logLines(before).map(({ reason }) => reason)).toContain("LedgerUnreadable");
      expect(await bindings(cluster)).toEqual({ kept: "10.1.0.1" });
      run(BIN, config);
      await bind("returns");
      await expect
        .poll(() => bindings(cluster))
        .toEqual({ kept: "10.1.0.1", returns: "10.1.0.2", stranger: "10.1.0.3" });
      await expect.poll(async () => (await ipledger(["check", "-c", config])).code).toBe(0);
    },
  );

  it("that had in-use on keeps what that withheld without a gap, and learns its roles", async () => {
    const functions = { "claim-binding": {}, "in-use": {} };
    const config = writeConfig(configWith({ path: scratch() }, cluster.kubeconfig, functions));
    const run = (bin) => stopAfterTest(new Daemon(process.execPath, [bin, "run", "-c", config], { keepBytes: 2e7 }));
    await cluster.create(
      ipPool("10.0.0.0/24", { gateway: "10.0.0.254" }),
      node("n", "10.0.0.1"),
      metalLb("lb", "10.0.0.254/32"),
      claim("old"),
    );
    const before = run(join(old.folder, "dist/cli/ipledger.js"));
    await expect.poll(() => bindings(cluster)).toEqual({ old: "10.0.0.2" });
    await before.stop("SIGTERM");
    await cluster.create(capiCluster("c", "10.0.0.3"), claim("new"));
    const after = run(BIN);
    await expect.poll(() => bindings(cluster)).toEqual({ old: "10.0.0.2", new: "10.0.0.4" });
    await expect
      .poll(() => logLines(after).map(({ message }) => message))
      .toContainEqual(expect.stringContaining("is also used by IPPool default/pool"));
    const { stdout } = await ipledger(["whois", "10.0.0.1", "-c", config, "-o", "json"]);
    expect(JSON.parse(stdout).tenures).toMatchObject([{ name: "n", state: "withheld" }]);
  });
});
