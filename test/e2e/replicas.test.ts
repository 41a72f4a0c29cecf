/** Two replicas serve two clusters under churn, while they and their database fail. */
// @module-tag slow

import { expect, it } from "vitest";
import { Churn } from "../support/churn.ts";
import { bindings, claim, ipPool } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { stopAfterTest, useCluster } from "../support/fixtures.ts";
import { describeWithEmulators, describeWithPgBouncer } from "../support/needs.ts";
import { newDatabase, startPgBouncer, TestPostgres } from "../support/postgres.ts";
import { logLines, newFirestore, startService } from "../support/processes.ts";

const clusters = { a: useCluster("cluster-api", "ippool"), b: useCluster("cluster-api", "ippool") };

async function startReplicas(ledger) {
  const entries = Object.entries(clusters).map(([name, { kubeconfig }]) => ({
    name,
    kubeconfig,
    space: "dc1",
    functions: { "claim-binding": {} },
  }));
  const all = [];
  const start = async () => all[all.push(stopAfterTest(await startService("run", { ledger, clusters: entries }))) - 1];
  const [running, churn] = [[await start(), await start()], stopAfterTest(new Churn())];
  for (const [name, cluster] of Object.entries(clusters)) {
    await cluster.create(ipPool("10.0.0.0/24"));
    churn.start(cluster, name);
  }
  const standbys = () =>
    Promise.all(running.map(async (each) => (await (await each.get("/healthz"))?.json())?.standby));
  const settle = async () => {
    await expect.poll(async () => (await standbys()).sort()).toEqual([false, true]);
    await expect.poll(() => Promise.all(running.map((each) => each.health()))).toEqual([200, 200]);
    await churn.goesOn("a", "b");
  };
  /** Its successor starts only once the standby has taken over. */
  const killWorking = async (signal) => {
    await running.splice((await standbys()).indexOf(false), 1)[0].stop(signal);
    await expect.poll(standbys).toEqual([false]);
    await churn.goesOn("a", "b");
    running.push(await start());
    await settle();
  };
  await settle();
  return { all, running, churn, settle, killWorking };
}

async function requireSound({ all, churn }, ...tolerated) {
  await churn.stop();
  const unbound = async (cluster) =>
    (await cluster.list("IPAddressClaim")).length - Object.keys(await bindings(cluster)).length;
  await expect.poll(() => Promise.all(Object.values(clusters).map(unbound))).toEqual([0, 0]);
  const addresses = (await Promise.all(Object.values(clusters).map(bindings))).flatMap(Object.values);
  expect([churn.faults, new Set(addresses).size]).toEqual([[], addresses.length]);
  const { stdout } = await inProcess(["check", "-o", "json", "-c", all[0].configFile]);
  expect(JSON.parse(stdout).filter(({ reason }) => !tolerated.includes(reason))).toEqual([]);
  expect(all.map(({ output }) => output).join()).not.toMatch(/hunter2|InternalError/);
}

describeWithEmulators("replicas on Firestore", () => {
  it("take over from each other", async () => {
    const hub = await startReplicas(newFirestore());
    await hub.killWorking("SIGKILL");
    await requireSound(hub);
  });
});

describeWithPgBouncer("replicas on PostgreSQL, behind PgBouncer", () => {
  it("issue no address twice through kills, a crash, a failover that loses commits, and a restore", {
    timeout: 600_000,
  }, async () => {
    const primary = stopAfterTest(await new TestPostgres().create());
    const ledger = newDatabase(primary.port, stopAfterTest(await startPgBouncer(primary.port)).port);
    const database = new URL(ledger.postgres.url).pathname.slice(1);
    const hub = await startReplicas(ledger);
    for (const signal of ["SIGKILL", "SIGKILL", "SIGTERM"]) await hub.killWorking(signal);

    await primary.crash();
    await expect.poll(() => Promise.all(hub.running.map((each) => each.health()))).toEqual([503, 503]);
    await clusters.a.create(claim("while-down"));
    await expect
      .poll(() => clusters.a.events("while-down"))
      .toContainEqual(expect.stringContaining("LedgerUnavailable"));
    expect(await bindings(clusters.a)).not.toHaveProperty("while-down");
    await primary.start();
    await hub.settle();

    /** The copy lacks these claims, whose addresses are the lowest that it has free. */
    const bindLasting = async (name) => {
      for (const cluster of Object.values(clusters)) {
        await cluster.create(claim(name));
        await expect.poll(() => bindings(cluster)).toHaveProperty(name);
        const address = (await bindings(cluster))[name];
        expect(hub.churn.inUse.get(address)).toBeUndefined();
        hub.churn.inUse.set(address, name);
      }
      await hub.churn.goesOn("a", "b");
    };
    const timesBehind = () => hub.all.flatMap(logLines).filter(({ reason }) => reason === "LedgerBehind").length;
    expect(timesBehind()).toBe(0);
    const standby = stopAfterTest(await primary.copy());
    await bindLasting("lost-in-failover");
    await primary.crash();
    await standby.start(primary.port);
    expect(await standby.sql("select count(*) from ipledger_documents where key like '%lost-in%'", database)).toBe("0");
    await standby.sql("select pg_promote()");
    await expect.poll(timesBehind).toBeGreaterThan(0);
    await hub.settle();

    await standby.tool("pg_dump", "-Fc", "-f", "dump", database);
    await bindLasting("lost-in-restore");
    const before = timesBehind();
    await standby.tool("pg_restore", "--clean", "-d", database, "dump");
    await expect.poll(timesBehind).toBeGreaterThan(before);
    await hub.settle();
    // What was released after a copy was taken is in quarantine, and its address may have a new owner.
    await requireSound(hub, "Quarantined", "Contested");
  });
});
