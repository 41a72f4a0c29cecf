/** What the client and the watch loop do with a 429, on a clock that jumps to each timer. */
import { expect, it, onTestFinished, vi } from "vitest";
import { ListWatch, WATCH_TIMING } from "../../forwarder/list-watch.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { logTo } from "../../shared/controller/log.ts";
import { Kube, NAMESPACE, NODE } from "../../shared/kube/index.ts";

const EMPTY = { status: 200, body: JSON.stringify({ metadata: { resourceVersion: "7" }, items: [] }) };
const busy = (retryAfterSeconds) => ({ status: 429, body: "Too many requests", retryAfterSeconds });

/** Each answer is given once, and `sent` has each request with its time in seconds. */
function serverWith(answers, watches = []) {
  vi.useFakeTimers({ now: 0 });
  onTestFinished(() => vi.useRealTimers());
  const sent = [];
  const transport = {
    async send({ path }) {
      sent.push([path, Date.now() / 1000]);
      return answers.shift() ?? EMPTY;
    },
    stream(path) {
      sent.push([path, Date.now() / 1000]);
      return watches.shift() ?? new Promise(() => {});
    },
  };
  return { sent, kube: new Kube(transport, systemClock) };
}

it("repeats a request no sooner than the server asked, and holds up no other", async () => {
  const { kube, sent } = serverWith([busy(32)]);
  const listed = kube.list(NODE);
  await vi.advanceTimersByTimeAsync(1000);
  await kube.list(NAMESPACE);
  await vi.advanceTimersByTimeAsync(60_000);
  await listed;
  expect(sent.map(([, at]) => at >= 32)).toEqual([false, false, true]);
});

it("gives up on a wait that would outlast a function, and keeps the next caller back too", async () => {
  const { kube, sent } = serverWith([busy(120)]);
  for (const _ of [0, 1]) await expect(kube.list(NODE)).rejects.toMatchObject({ code: 429 });
  expect(sent).toHaveLength(1);
  await vi.advanceTimersByTimeAsync(180_000);
  expect(await kube.list(NODE)).toEqual([]);
});

it.each([
  ["its status", { ...busy(20), lines: ["Too many requests"] }],
  [
    "its stream",
    {
      status: 200,
      lines: [JSON.stringify({ type: "ERROR", object: { code: 429, details: { retryAfterSeconds: 20 } } })],
    },
  ],
])("resumes a watch that has a 429 in %s, after the wait and without a list", async (_, refusal) => {
  const { kube, sent } = serverWith([], [refusal]);
  const sink = { listing() {}, listed() {}, listComplete() {} };
  const loop = new ListWatch(NODE, sink, { kube, clock: systemClock, log: logTo(() => {}), timing: WATCH_TIMING });
  void loop.run(new AbortController().signal);
  await vi.advanceTimersByTimeAsync(40_000);
  const shown = sent.map(([path, at]) => [/resourceVersion=7/.test(path) ? "watch" : "list", at >= 20]);
  expect([shown, loop.health.state]).toEqual([
    [
      ["list", false],
      ["watch", false],
      ["watch", true],
    ],
    "watching",
  ]);
});
