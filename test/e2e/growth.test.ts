/** Follows docs/fleet.md with the built command, on real API servers. Each cluster has a process of its own. */
// @module-tag slow
import { writeFileSync } from "node:fs";
import { expect, it } from "vitest";
import { stringify } from "yaml";
import { Churn } from "../support/churn.ts";
import { bindings, inherit, ipPool } from "../support/claims.ts";
import { stopAfterTest, useCluster } from "../support/fixtures.ts";
import { blocksOf, shellIn } from "../support/guides.ts";
import { ipledger, logLines, startIpledger, writeConfig } from "../support/processes.ts";
import { describeEachStore } from "../support/stores.ts";

const [a, b, c] = [1, 2, 3].map(() => useCluster("cluster-api", "ippool"));
const entry = (name, { kubeconfig }, more) => ({ name, kubeconfig, functions: { "claim-binding": {} }, ...more });

class Operator {
  processes = {};
  entries = {};

  constructor(ledger) {
    Object.assign(this, { ledger, configFile: writeConfig({}) });
  }

  edit(changes) {
    Object.assign(this.entries, changes);
    const clusters = Object.values(this.entries).filter(Boolean);
    writeFileSync(this.configFile, stringify({ ledger: this.ledger, clusters }));
  }

  /** Starts the new process before it stops the old one, so two configs are at work for a while. */
  async deploy(key) {
    const old = this.processes[key];
    // A process reloads its config's file, so each has a copy that the operator's later edits do not reach.
    const deployed = writeConfig({ ledger: this.ledger, clusters: Object.values(this.entries).filter(Boolean) });
    const started = stopAfterTest(startIpledger(["run", "-c", deployed, "--cluster", this.entries[key].name]));
    await started.ready(() => started.output.includes("serving"));
    this.processes[key] = started;
    await old?.stop("SIGTERM");
  }

  follow(heading, variables) {
    return shellIn(a, this.configFile, variables)(blocksOf("fleet.md", heading).join(""));
  }

  cli(...args) {
    return ipledger([...args, "-c", this.configFile]);
  }

  /** What a cluster's present process has said about waiting or failing. */
  complaints(key) {
    return logLines(this.processes[key]).filter(({ outcome }) => outcome === "waiting" || outcome === "failed");
  }
}

describeEachStore("a fleet", (newLedger) => {
  it("grows from one cluster to three while claims come and go, and pauses only the one that changes", async () => {
    const operator = new Operator(newLedger());
    const churn = stopAfterTest(new Churn());
    for (const cluster of [a, b]) await cluster.create(ipPool("10.0.0.0/24"));
    await c.create(ipPool("10.0.0.128/25"));
    await inherit(b, "old", "10.0.0.100");
    churn.inUse.set("10.0.0.100", "old").set("10.0.0.2", "the printer");

    operator.edit({ a: entry("a", a) });
    expect(await operator.cli("reserve", "10.0.0.2", "--reason", "the printer")).toMatchObject({ code: 0 });
    await operator.deploy("a");
    churn.start(a, "a");
    await churn.goesOn("a");

    operator.edit({ a: entry("a", a, { space: "dc1" }) });
    await operator.follow("Moving a cluster", { CLUSTER: "a", SPACE: "dc1" });
    // Its new process already has the second cluster in its config, and nobody serves that one yet.
    operator.edit({ b: entry("b", b, { space: "dc1", joining: true }) });
    await operator.deploy("a");
    await churn.goesOn("a");
    expect(await operator.follow("Adding a cluster", { CLUSTER: "b" })).toMatch(/10\.0\.0\.100[\s\S]*b +active +dc1/);
    await operator.deploy("b");
    churn.start(b, "b");
    await churn.goesOn("a", "b");

    // The third begins in a space of its own, and is moved and renamed under load.
    operator.edit({ b: entry("b", b, { space: "dc1" }), c: entry("lab", c) });
    await operator.deploy("c");
    churn.start(c, "c");
    await churn.goesOn("a", "b", "c");
    operator.edit({ c: entry("lab", c, { space: "dc1" }) });
    await operator.follow("Moving a cluster", { CLUSTER: "lab", SPACE: "dc1" });
    await churn.goesOn("a", "b");
    await operator.deploy("c");
    await c.patch("IPPool", "pool", { spec: { "address-cidr": "10.0.0.0/24" } });
    await churn.goesOn("a", "b", "c");
    operator.edit({ c: entry("c", c, { space: "dc1" }) });
    await operator.follow("Renaming a cluster", { OLD_NAME: "lab", CLUSTER: "c" });
    await churn.goesOn("a", "b");
    await operator.deploy("c");
    await churn.goesOn("a", "b", "c");

    await churn.stop();
    expect([churn.faults, operator.complaints("a"), operator.complaints("b")]).toEqual([[], [], []]);
    await expect.poll(() => operator.cli("check")).toMatchObject({ code: 0, stdout: expect.stringContaining("agree") });
    expect((await bindings(b)).old).toBe("10.0.0.100");

    await operator.processes.c.stop();
    operator.edit({ c: undefined });
    await operator.follow("Retiring a cluster", { CLUSTER: "c" });
    const listed = JSON.parse((await operator.cli("cluster", "list", "-o", "json")).stdout);
    expect(listed.map(({ name, state, space }) => `${name} ${state} ${space}`)).toEqual([
      "a active dc1",
      "b active dc1",
      "c retired dc1",
    ]);
    expect(await operator.cli("check")).toMatchObject({ code: 0 });
  });
});
