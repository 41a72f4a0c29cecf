/** Instances that compete for one space, in virtual time, on a store that takes one attempt a second. */
import { expect, it } from "vitest";
import { forEachInParallel } from "../../shared/controller/index.ts";
import { parseRange } from "../../shared/ip/index.ts";
import { Ledger, reservationKey } from "../../shared/ledger/index.ts";
import { MemoryStore } from "../../shared/ledger/memory-store.ts";
import { withCommit } from "../../shared/ledger/store.ts";
import { Process, Scheduler } from "../simulation/scheduler.ts";

/** 1,000 changes come within 15 s, and each instance works on 200 at a time. */
async function compete(instances, seed) {
  const [scheduler, store] = [new Scheduler(seed), new MemoryStore()];
  const [start, counts] = [scheduler.now, { landed: 0, lost: 0, done: 0 }];
  let nextSlot = start;
  const slow = withCommit(store, async (writes, reads) => {
    const slot = Math.max(scheduler.now, nextSlot);
    nextSlot = slot + 1000;
    await scheduler.sleep(slot - scheduler.now + 50);
    const versions = await store.commit(writes, reads);
    counts[versions === "conflict" ? "lost" : "landed"]++;
    return versions;
  });
  for (let instance = 0; instance < instances; instance++) {
    const { clock } = new Process(scheduler, `${instance}`, 0);
    const ledger = new Ledger(slow, { clock, historyDays: 1, configured: [] });
    const own = [...Array(1000).keys()].filter((i) => i % instances === instance);
    void forEachInParallel(own, 200, async (i) => {
      await scheduler.sleep(Math.max(0, start + i * 15 - scheduler.now));
      const owner = await ledger.owner(reservationKey("s", `${i}`), "f");
      const range = parseRange(`10.0.${i >> 8}.${i & 255}`);
      await owner.change("s", (draft) => draft.adopt({ uid: "", pool: "" }, range)).finally(() => counts.done++);
    }).catch(() => {});
  }
  await scheduler.runUntil(
    () => counts.done === 1000,
    () => {},
  );
  const { taken } = await new Ledger(store, { clock: new Process(scheduler, "", 0).clock, configured: [] }).space("s");
  return { ...counts, recorded: Number(taken.size), seconds: (scheduler.now - start) / 1000 };
}

it.each([
  [4, 1],
  [10, 2],
])("%i instances land every change, and lose at most %i commits for each that lands", async (instances, most) => {
  const runs = [];
  for (const seed of [1, 2, 3]) runs.push(await compete(instances, seed));
  const total = (field) => runs.reduce((sum, run) => sum + run[field], 0);
  expect(total("recorded")).toBe(3000);
  expect(total("lost")).toBeLessThan(most * total("landed"));
});
