/** The built command on a machine whose clock is wrong. */
import { expect, it } from "vitest";
import { packagePath } from "../../testkit/manifests.ts";
import { bindAll, bindings, ipPool } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { openRig, stopAfterTest, useCluster } from "../support/fixtures.ts";
import { ipledger, logLines, startIpledger } from "../support/processes.ts";
import { describeEachStore } from "../support/stores.ts";

const CLAIM = "IPAddressClaim";
const HOUR_MS = 3_600_000;
const cluster = useCluster("cluster-api", "ippool");
const open = (ledger) => openRig([{ cluster, functions: { "claim-binding": {} } }], ledger);
const aheadBy = (hours) => ({
  env: {
    NODE_OPTIONS: `--require "${packagePath("test/support/wrong-clock.cjs")}"`,
    CLOCK_OFF_MS: `${hours * HOUR_MS}`,
  },
});

async function runOnce({ configFile }, hours) {
  const daemon = stopAfterTest(startIpledger(["run", "-c", configFile], aheadBy(hours)));
  await expect.poll(() => logLines(daemon).map(({ reason }) => reason)).toContain("Swept");
  await daemon.stop("SIGTERM");
}

async function leaveCooling(ledger) {
  await cluster.create(ipPool("10.0.0.0/24", {}, { annotations: { "ipledger.io/cool-down": "1h" } }));
  const rig = await open(ledger);
  await bindAll(cluster, rig, ["db"]);
  await cluster.delete(CLAIM, "db");
  await rig.reconcile(CLAIM, "db");
  return rig;
}

describeEachStore("a command whose clock is ahead", (newLedger) => {
  it("leaves the cool-downs running, also in its export", async () => {
    const rig = await leaveCooling(newLedger());
    const cli = (...args) => ipledger([...args, "-c", rig.configFile], aheadBy(2.4));
    expect(await cli("reserve", "10.0.0.99", "--reason", "r")).toMatchObject({ code: 0 });
    expect(JSON.parse((await cli("export")).stdout).spaces[0].cooling).toMatchObject([{ range: "10.0.0.1" }]);
    await bindAll(cluster, rig, ["stranger", "db"]);
    expect(await bindings(cluster)).toEqual({ db: "10.0.0.1", stranger: "10.0.0.2" });
  });
});

it("lets an address cool down in full that is released while the clock is behind", async () => {
  await cluster.create(ipPool("10.0.0.0/24", {}, { annotations: { "ipledger.io/cool-down": "1h" } }));
  const rig = await open();
  await bindAll(cluster, rig, ["db"]);
  await cluster.delete(CLAIM, "db");
  await runOnce(rig, -2.4);
  await bindAll(cluster, rig, ["stranger", "db"]);
  expect(await bindings(cluster)).toEqual({ db: "10.0.0.1", stranger: "10.0.0.2" });
});

it("keeps the history through a run that is 400 days ahead", async () => {
  const rig = await leaveCooling();
  await runOnce(rig, 400 * 24);
  expect((await inProcess(["whois", "10.0.0.1", "-c", rig.configFile])).stdout).toContain("its claim was deleted");
});

it("takes no time in the future for a sign of life, and still advances its token afterwards", async () => {
  const rig = await open();
  const status = (hours) => ipledger(["status", "-c", rig.configFile], aheadBy(hours));
  const counter = async () => Number((await cluster.get("ConfigMap", "kube-system/ipledger")).data.mark);
  await runOnce(rig, 24);
  const before = await counter();
  expect(await status(0)).toMatchObject({ code: 1, stdout: expect.stringContaining("overdue") });
  await runOnce(rig, 0);
  expect([(await status(0)).code, (await status(20)).code, (await counter()) > before]).toEqual([0, 1, true]);
});
