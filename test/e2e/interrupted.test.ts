/** Each `cluster` command is cut short, run again, and compared with one run that nothing disturbed. */
// @module-tag slow
import { expect, it } from "vitest";
import { moveCluster } from "../../shared/fleet/move.ts";
import { renameCluster } from "../../shared/fleet/rename.ts";
import { retireCluster } from "../../shared/fleet/retire.ts";
import { Ledger } from "../../shared/ledger/index.ts";
import { MemoryStore } from "../../shared/ledger/memory-store.ts";
import { withCommit } from "../../shared/ledger/store.ts";
import { exportLedger } from "../../shared/ledger/transfer.ts";
import { packagePath } from "../../testkit/manifests.ts";
import { bindAll, claim, ipPool, numbered, OPENSHIFT } from "../support/claims.ts";
import { openRig, useCluster } from "../support/fixtures.ts";
import { allocation, instance, prefix } from "../support/prefixes.ts";
import { ipledger } from "../support/processes.ts";
import { describeEachStore } from "../support/stores.ts";

const CLAIM = "IPAddressClaim";
const [a, b] = [1, 2].map(() => useCluster("cluster-api", "ippool", "nephio"));
const functions = { "claim-binding": {}, "prefix-allocation": {} };
const other = { name: "b", cluster: b, space: "dc2", functions };

const COMMANDS = {
  move: {
    args: ["move", "a", "--to", "dc2"],
    edited: [{ cluster: a, space: "dc2", functions }, other],
    run: (ledger) => moveCluster(ledger, "a", "dc2", Infinity),
  },
  rename: {
    args: ["rename", "a", "new"],
    edited: [{ name: "new", cluster: a, space: "dc1", functions }, other],
    run: (ledger) => renameCluster(ledger, "a", "new", Infinity),
  },
  retire: {
    args: ["retire", "a", "--reason", "gone"],
    edited: [other],
    run: (ledger) => retireCluster(ledger, "a", "gone", Infinity),
  },
};

/** Cluster a gets allocations, a conflict with b, a quarantine, a cool-down, a reservation and prefixes. */
async function fill(ledger) {
  for (const cluster of [a, b])
    await cluster.create(ipPool("10.0.0.0/24", {}, { annotations: { "ipledger.io/cool-down": "1h" } }));
  await a.create(instance(), prefix("p", "10.1.0.1/24"), allocation("x"), allocation("y", { prefixLength: 28 }));
  const rig = await openRig([{ cluster: a, space: "dc1", functions }, other], ledger);
  for (const _ of "ab") await rig.sweep();
  await bindAll(b, rig, ["rival"], OPENSHIFT, "b");
  await bindAll(a, rig, [...numbered(3), "lost", "gone"]);
  for (const kind of [CLAIM, "IPAddress"]) await a.vanish(kind, "lost");
  await a.delete(CLAIM, "gone");
  await rig.sweep();
  await ipledger(["reserve", "10.0.0.9", "--space", "dc1", "--reason", "printer", "-c", rig.configFile]);
}

/** All that the ledger says, without what may differ between two runs: times, counters, new ids and who ran it. */
async function stateOf(ledger) {
  const { spaces, owners, history: pages } = await exportLedger(ledger);
  const history = [];
  for await (const page of pages()) history.push(...page);
  const { clusters } = await ledger.clusters();
  const plain = (value) =>
    JSON.stringify(value, (key, inner) => (/^(revision|updated|since|until|tenure|by)$/.test(key) ? undefined : inner));
  const sorted = spaces.map(({ blocks, ...space }) => ({ ...space, blocks: blocks.map(plain).sort() }));
  return [...clusters, ...sorted, ...owners, ...history].map(plain).sort();
}

/** Runs a command over the real ledger, with its writes in memory. Every commit after the first `landing` fails. */
async function runInMemory(rig, run, store = new MemoryStore(rig.store), landing = Number.POSITIVE_INFINITY) {
  let commits = 0;
  const commit = (...args) => (++commits > landing ? Promise.reject(new Error("killed")) : store.commit(...args));
  await run(new Ledger(withCommit(store, commit), rig.ledger.options));
  return { commits, state: await stateOf(new Ledger(store, rig.ledger.options)) };
}

describeEachStore("a command that is killed", (newLedger) => {
  it.each(Object.keys(COMMANDS))("ends in the same state when it is run again: cluster %s", async (name) => {
    const { args, edited, run } = COMMANDS[name];
    const ledger = newLedger();
    await fill(ledger);
    const rig = await openRig(edited, ledger);
    const before = await stateOf(rig.ledger);
    const { commits, state } = await runInMemory(rig, run);

    // Cutting it at each commit in turn reads the same from either store, so the quicker one does.
    for (let landing = 1; ledger.path && landing < commits; landing++) {
      const store = new MemoryStore(rig.store);
      await expect(runInMemory(rig, run, store, landing)).rejects.toThrow("killed");
      expect((await runInMemory(rig, run, store)).state).toEqual(state);
    }

    const command = ["cluster", ...args, "--yes", "-c", rig.configFile];
    const killed = await ipledger([packagePath("test/support/killed-at-commit.ts"), ...command], {
      bin: "--import=tsx",
      env: { KILLED_AT_COMMIT: `${Math.ceil(commits / 2)}` },
    });
    const halfWay = await stateOf(rig.ledger);
    expect([killed.code, [before, state].some((each) => `${each}` === `${halfWay}`)]).toEqual([null, false]);
    expect((await ipledger(["cluster", "list", "-c", rig.configFile])).stdout).toContain(
      `run "ipledger cluster ${name} a`,
    );
    if (name !== "retire") {
      await a.create(claim("meanwhile"));
      expect(await rig.reconcile(CLAIM, "meanwhile", edited[0].name)).toMatchObject({ reason: "LedgerMismatch" });
    }

    for (const says of [/^(Moved|Renamed|Retired) /m, /already/]) {
      expect(await ipledger(command)).toMatchObject({ code: 0, stdout: expect.stringMatching(says) });
      expect(await stateOf(rig.ledger)).toEqual(state);
    }
  });
});
