import { describe, expect, it } from "vitest";
import { Outbox } from "../../forwarder/outbox.ts";
import { Queues } from "../../forwarder/queues.ts";
import { Reminders } from "../../forwarder/reminders.ts";
import { Tracker } from "../../forwarder/tracker.ts";
import { claimBinding } from "../../functions/claim-binding/index.ts";
import { logTo } from "../../shared/controller/log.ts";
import { kubeObject } from "../../shared/kube/index.ts";
import { Process, Scheduler } from "../simulation/scheduler.ts";
import { asking, claim, numbered } from "../support/claims.ts";

const stored = (name, conditions, metadata) =>
  kubeObject.parse({
    ...claim(name, { namespace: "n", uid: name, resourceVersion: "1", creationTimestamp: "", ...metadata }),
    status: { conditions },
  });
const NO_POOL = [{ type: "Ready", status: "False", reason: "PoolNotReady" }];

function setUp() {
  const scheduler = new Scheduler(1);
  const { clock } = new Process(scheduler, "forwarder", 0);
  const published = [];
  const outbox = new Outbox(
    async ({ name }) => published.push(name),
    clock,
    logTo(() => {}),
  );
  const [claims] = claimBinding.controllers(claimBinding.config.parse({}));
  const tracker = new Tracker(
    claims,
    outbox,
    new Reminders(outbox, clock),
    new Queues((ref) => outbox.add(ref), clock),
  );
  const publishedDuring = async (ms) => {
    published.length = 0;
    const end = scheduler.now + ms;
    scheduler.after(ms, () => {});
    await scheduler.runUntil(
      () => scheduler.now >= end,
      () => {},
    );
    return [...published];
  };
  return { tracker, publishedDuring };
}

it("wakes a pool soon after a claim begins to wait, however far the pool's reminder has backed off", async () => {
  const { tracker, publishedDuring } = setUp();
  tracker.changed(stored("early", NO_POOL));
  await publishedDuring(62_000);
  expect(await publishedDuring(5000)).toEqual([]);
  tracker.changed(stored("late", []));
  tracker.changed(stored("late", NO_POOL));
  expect(await publishedDuring(2000)).toEqual(["pool"]);
});

describe("an address that is freed for a long queue", () => {
  const FULL = [{ type: "Ready", status: "False", reason: "PoolExhausted" }];
  const BOUND = [{ type: "Ready", status: "True", reason: "Bound" }];

  /** `act` runs inside the time that is watched, after the pool's reminder has backed off. */
  async function waiting(...more) {
    const { tracker, publishedDuring } = setUp();
    for (const each of [stored("holder", BOUND), ...numbered(30).map((name) => stored(name, FULL)), ...more])
      tracker.changed(each);
    await publishedDuring(62_000);
    const after = async (ms, act) => {
      const published = publishedDuring(ms);
      act();
      return (await published).filter((name) => name !== "holder");
    };
    return { tracker, after, first: await after(100, () => tracker.deleted(stored("holder", BOUND))) };
  }

  it("wakes only the oldest, and the next once that one is served", async () => {
    const { tracker, after, first } = await waiting();
    expect(first).toEqual(["c0"]);
    expect(await after(950, () => tracker.changed(stored("c0", BOUND)))).toEqual(["c1"]);
  });

  it("wakes the pool if the oldest does not take it", async () => {
    const { after } = await waiting();
    expect(await after(950, () => {})).toEqual(["pool"]);
  });

  it("wakes the pool at once if a waiter asks for one address, since that one comes first", async () => {
    expect((await waiting(stored("exact", FULL, asking("10.0.0.5")))).first).toEqual(["pool"]);
  });
});
