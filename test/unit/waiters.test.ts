import { expect, it } from "vitest";
import { Outbox } from "../../forwarder/outbox.ts";
import { Queues } from "../../forwarder/queues.ts";
import { Reminders } from "../../forwarder/reminders.ts";
import { Tracker } from "../../forwarder/tracker.ts";
import { claimBinding } from "../../functions/claim-binding/index.ts";
import { logTo } from "../../shared/controller/log.ts";
import { kubeObject } from "../../shared/kube/index.ts";
import { Process, Scheduler } from "../simulation/scheduler.ts";
import { claim } from "../support/claims.ts";

const stored = (name, conditions) =>
  kubeObject.parse({
    ...claim(name, { namespace: "n", uid: name, resourceVersion: "1", creationTimestamp: "" }),
    status: { conditions },
  });
const NO_POOL = [{ type: "Ready", status: "False", reason: "PoolNotReady" }];

it("wakes a pool soon after a claim begins to wait, however far the pool's reminder has backed off", async () => {
  const scheduler = new Scheduler(1);
  const { clock } = new Process(scheduler, "forwarder", 0);
  const published = [];
  const outbox = new Outbox(
    async ({ kind }) => published.push(kind),
    clock,
    logTo(() => {}),
  );
  const [claims] = claimBinding.controllers(claimBinding.config.parse({}));
  const tracker = new Tracker(claims, outbox, new Reminders(outbox, clock), new Queues(clock));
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

  tracker.changed(stored("early", NO_POOL));
  await publishedDuring(62_000);
  expect(await publishedDuring(5000)).toEqual([]);
  tracker.changed(stored("late", []));
  tracker.changed(stored("late", NO_POOL));
  expect(await publishedDuring(2000)).toEqual(["IPPool"]);
});
