import { expect, it } from "vitest";
import { Lease, TURN_MS } from "../../app/serve/lease.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { Ledger } from "../../shared/ledger/index.ts";
import { MemoryStore } from "../../shared/ledger/memory-store.ts";

/** Replicas on one ledger, whose time passes only in `turns`. */
function replicas(count) {
  const [store, time] = [new MemoryStore(), { ms: 0 }];
  const clock = { ...systemClock, monotonic: () => time.ms };
  const { reports } = new Ledger(store, { clock, historyDays: 31, configured: [] });
  const all = Array.from({ length: count }, () => new Lease(reports.lease("work"), clock));
  const turns = async (times, living = all, canServe = () => true) => {
    for (let n = 0; n < times; n++, time.ms += TURN_MS) for (const each of living) await each.takeTurn(canServe(each));
    return living.map(({ role }) => role);
  };
  return { all, turns, store };
}

it("lets the newest replica work, and the others stand by for as long as it answers", async () => {
  const { turns } = replicas(3);
  await turns(2);
  for (let n = 0; n < 20; n++) expect(await turns(1)).toEqual(["standby", "standby", "holder"]);
});

it("costs a lone replica one write", async () => {
  const { turns, store } = replicas(1);
  expect([await turns(20), store.commits]).toEqual([["holder"], 1]);
});

it("has a standby at work four turns after the holder's last, or one turn after it has given up", async () => {
  const [dying, leaving] = [replicas(2), replicas(2)];
  for (const { turns } of [dying, leaving]) await turns(5);
  expect([await dying.turns(3, [dying.all[0]]), await dying.turns(1, [dying.all[0]])]).toEqual([
    ["standby"],
    ["candidate"],
  ]);
  await leaving.all[1].giveUp();
  expect(await leaving.turns(1, [leaving.all[0]])).toEqual(["candidate"]);
});

it("never lets a replica that cannot serve keep another from working", async () => {
  const { all, turns } = replicas(2);
  expect(await turns(9, all, (each) => each === all[0])).toEqual(["holder", "candidate"]);
  expect(await turns(9)).toEqual(["standby", "holder"]);
  expect(await turns(9, all, () => false)).toEqual(["candidate", "holder"]);
  expect(await turns(9, all, (each) => each === all[0])).toEqual(["holder", "standby"]);
});
