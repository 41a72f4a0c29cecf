import fc from "fast-check";
import { expect, it } from "vitest";
import { Outbox } from "../../forwarder/outbox.ts";
import { roundsOf } from "../../functions/egress-ip/rounds.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { batched } from "../../shared/base/coalesce.ts";
import { Slots } from "../../shared/base/slots.ts";
import { logTo } from "../../shared/controller/log.ts";
import { ClusterTurns } from "../../shared/worker/turns.ts";
import { Process, Scheduler } from "../simulation/scheduler.ts";

/** A job that runs until the test ends it. */
function held() {
  const job = { hasBegun: false };
  const ended = new Promise((end) => Object.assign(job, { end }));
  return Object.assign(job, { run: () => Object.assign(job, { hasBegun: true }) && ended });
}

const begun = (jobs) => jobs.filter(({ hasBegun }) => hasBegun).length;
const settle = () => new Promise(setImmediate);

it("leaves slots for a newcomer beside parties whose jobs hang, and gives a freed slot to whoever has fewest", async () => {
  const slots = new Slots(16);
  const start = (party) => Array.from({ length: 20 }, held).map((job) => slots.run(party, job.run) && job);
  const parties = ["a", "b", "c"].map(start);
  await settle();
  expect(parties.map(begun)).toEqual([8, 4, 2]);
  expect(await slots.run("d", async () => "served")).toBe("served");
  parties[0][0].end();
  await settle();
  expect(parties.map(begun)).toEqual([8, 4, 3]);
});

it("runs every job of every party in the end, and never more than it has slots", () =>
  fc.assert(
    fc.asyncProperty(
      fc.scheduler(),
      fc.integer({ min: 1, max: 6 }),
      fc.array(fc.nat(3)),
      async (order, size, parties) => {
        const slots = new Slots(size);
        let [running, most] = [0, 0];
        const job = async (i) => {
          most = Math.max(most, ++running);
          await order.schedule(Promise.resolve());
          running--;
          return i;
        };
        const all = Promise.all(parties.map((party, i) => slots.run(`${party}`, () => job(i))));
        expect(await order.waitFor(all)).toEqual([...parties.keys()]);
        expect(most).toBeLessThanOrEqual(size);
      },
    ),
  ));

it("answers a batched question only from a call that began after it, also when the call before has failed", async () => {
  const [first, calls] = [held(), []];
  const ask = batched(2, async (keys) => {
    if (calls.push(keys.join("")) === 1) throw await first.run();
    return keys.join("");
  });
  const early = ask("a").catch((error) => error);
  await settle();
  const later = ["b", "c", "d"].map(ask);
  first.end("failed");
  expect(await Promise.all([early, ...later])).toEqual(["failed", "bc", "bc", "d"]);
});

it("lets four clusters sweep at a time, and a silent one loses its turn", async () => {
  const turns = new ClusterTurns();
  const clusters = Array.from({ length: 6 }, () => ({ job: held(), silence: held() }));
  for (const { job, silence } of clusters) {
    const unlessSilent = (work) => Promise.race([work, silence.run()]);
    void turns.run({ clock: systemClock, kube: { silence: { unlessSilent } } }, job.run);
  }
  const jobs = clusters.map(({ job }) => job);
  await expect.poll(() => begun(jobs)).toBe(4);
  clusters[0].silence.end();
  await expect.poll(() => begun(jobs)).toBe(5);
  jobs[1].end();
  await expect.poll(() => begun(jobs)).toBe(6);
  for (const job of jobs) job.end();
});

it("gives failovers the next egress round, ahead of those that came before them", async () => {
  const [order, current] = [[], held()];
  let reads = 0;
  const describe = async () => ({ subnets: [], instances: [], interfaces: [], read: ++reads });
  const context = { clock: systemClock, config: {}, kube: { list: async () => [] }, cloud: { ec2: { describe } } };
  const rounds = roundsOf(context.cloud);
  const join = (name, isFailover) =>
    rounds.join(context, isFailover, async (layout) => order.push(`${name} ${(await layout).read}`));
  void rounds.join(context, false, current.run);
  await expect.poll(() => current.hasBegun).toBe(true);
  const all = [join("waiter", false), join("lost", true), join("new", false), join("gone", true)];
  current.end();
  await Promise.all(all);
  expect(order).toEqual(["lost 2", "gone 2", "waiter 3", "new 3"]);
});

it("recounts a pool a second after a lone change, and seldom during a burst", async () => {
  const scheduler = new Scheduler(0);
  const [start, seconds] = [scheduler.now, []];
  const publish = async () => void seconds.push((scheduler.now - start) / 1000);
  const outbox = new Outbox(
    publish,
    new Process(scheduler).clock,
    logTo(() => {}),
  );
  const burst = Array.from({ length: 301 }, (_, i) => 10_000 + i * 100);
  for (const ms of [0, ...burst]) scheduler.after(ms, () => outbox.addAfterLull({ kind: "Counts", name: "pool" }));
  await scheduler.runUntil(
    () => scheduler.queue.length === 0,
    () => {},
  );
  expect(seconds).toEqual([1, 30.9, 41]);
});
