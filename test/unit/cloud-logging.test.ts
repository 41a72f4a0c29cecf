import { OAuth2Client } from "google-auth-library";
import { expect, it, onTestFinished, vi } from "vitest";
import { CloudLogging } from "../../cli/cloud-logging.ts";
import { serveOnLoopback } from "../../testkit/stand-ins/http.ts";

/** Google's own client, against a stand-in that gives each answer in turn and then accepts all. */
async function open(...answers) {
  const received = [];
  const server = await serveOnLoopback("application/json", (_, body) => {
    received.push(JSON.parse(body));
    const [status, error] = answers.shift() ?? [200];
    return { status, body: JSON.stringify({ error }) };
  });
  onTestFinished(server.stop);
  const complaints = vi.spyOn(console, "error").mockImplementation(() => {});
  onTestFinished(() => complaints.mockRestore());
  const client = new OAuth2Client();
  client.setCredentials({ access_token: "stand-in" });
  const logging = new CloudLogging("p", (data) => client.request({ method: "POST", url: server.url, data }));
  const batches = () => received.map(({ entries }) => entries.map(({ jsonPayload }) => jsonPayload.message));
  return { logging, received, batches, complaints };
}

const poll = (read) => expect.poll(read, { timeout: 60_000 });

it("sends a pod's lines in batches, under the fields that a function's have", async () => {
  const { logging, received } = await open();
  for (const message of ["one", "two"]) logging.sink("warning", message, { cluster: "a", trace: "t" });
  const entries = ["one", "two"].map((message) => ({
    severity: "WARNING",
    trace: "projects/p/traces/t",
    jsonPayload: { app: "ipledger", cluster: "a", message },
  }));
  await poll(() => received).toMatchObject([
    { logName: "projects/p/logs/ipledger", resource: { type: "generic_task" }, entries },
  ]);
});

it.each([
  ["the entry that Google names", { code: 400, details: [{ logEntryErrors: { 1: { code: 3 } } }] }, 1],
  ["a batch that Google refuses whole", { code: 400, message: "too large" }, 2],
])("drops and counts %s, and goes on with the heartbeat behind it", async (_, error, dropped) => {
  const { logging, batches } = await open([400, error]);
  for (const message of ["good", "bad"]) logging.sink("info", message, {});
  await poll(() => logging.dropped).toBe(dropped);
  logging.sink("info", "heartbeat", {});
  await poll(batches).toEqual([["good", "bad"], ["heartbeat"]]);
});

it("keeps the lines that fail for any other cause, and counts those for which it has no room", async () => {
  const { logging, complaints } = await open([503, { code: 503 }]);
  logging.sink("info", "kept", {});
  await poll(() => complaints.mock.calls.length).toBe(1);
  expect(logging.dropped).toBe(0);
  for (let i = 0; i < 20_000; i++) logging.sink("info", "more", {});
  expect(logging.dropped).toBe(1);
});
