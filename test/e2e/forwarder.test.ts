import { once } from "node:events";
import { connect as connectTcp, createServer } from "node:net";
import { expect, it } from "vitest";
import { Forwarder } from "../../forwarder/forwarder.ts";
import { serveHealth } from "../../forwarder/health.ts";
import { claimBinding } from "../../functions/claim-binding/index.ts";
import { CLAIM } from "../../functions/claim-binding/objects.ts";
import { systemClock } from "../../shared/base/clock.ts";
import { watchesOf } from "../../shared/controller/index.ts";
import { logTo } from "../../shared/controller/log.ts";
import { refTo } from "../../shared/controller/message.ts";
import { connect } from "../../shared/host/assemble.ts";
import { Kube } from "../../shared/kube/index.ts";
import { claim, ipPool, numbered } from "../support/claims.ts";
import { crdsOf } from "../support/crds.ts";
import { stopAfterTest, useCluster } from "../support/fixtures.ts";

const cluster = useCluster("cluster-api");

/** Always settled, so that no reminder can make up for an event that was lost. */
const plainWatch = {
  resource: CLAIM,
  summarize: (object) => ({ fields: object.metadata.labels, wake: [refTo(object)], state: "settled" }),
};

function forward({ kubeconfig = cluster.kubeconfig, watches = [plainWatch], stream, publish, timing } = {}) {
  const real = connect({ kubeconfig }).transport;
  const seen = { published: [], lists: 0, watches: 0, logs: [] };
  const transport = {
    send(request) {
      // A list of one object only asks for the present version.
      if (/\?limit=(?!1\b)/.test(request.path)) seen.lists++;
      return real.send(request);
    },
    async stream(path, signal) {
      const opened = await (stream?.(path, signal, real) ?? real.stream(path, signal));
      seen.watches++;
      return opened;
    },
  };
  const route = {
    function: "f",
    watches,
    async publish(ref) {
      await publish?.(ref);
      if (ref.kind !== "Sweep") seen.published.push(ref.name);
    },
  };
  const log = logTo((_, message) => seen.logs.push(message));
  const forwarder = new Forwarder({
    cluster: "a",
    kube: new Kube(transport, systemClock),
    routes: [route],
    clock: systemClock,
    log,
    timing,
  });
  return Object.assign(seen, { forwarder: stopAfterTest(forwarder) });
}

it("lists in pages, and then publishes only when a field that matters changes", async () => {
  await cluster.createAtOnce(numbered(510).map((name) => claim(name)));
  const seen = forward();
  await expect.poll(() => seen.published.length).toBe(510);
  await cluster.patch(CLAIM.kind, "c1", { metadata: { annotations: { noise: "1" } } });
  await cluster.patch(CLAIM.kind, "c2", { metadata: { labels: { signal: "1" } } });
  await cluster.delete(CLAIM.kind, "c3");
  await expect.poll(() => seen.published.slice(510)).toEqual(["c2", "c3"]);
});

it("replaces a connection that stays open but goes silent, and shows it in its health meanwhile", async () => {
  let silent = false;
  const sockets = [];
  const proxy = createServer((client) => {
    const server = connectTcp(cluster.plane.ports.api, "127.0.0.1");
    sockets.push(client, server);
    for (const [from, to] of [
      [client, server],
      [server, client],
    ]) {
      from
        .on("data", (bytes) => silent || to.write(bytes))
        .on("error", () => {})
        .on("close", () => to.destroy());
    }
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  stopAfterTest(proxy, () => [proxy.close(), sockets.map((socket) => socket.destroy())]);
  const seen = forward({
    kubeconfig: cluster.plane.writeKubeconfig("proxied", await cluster.token(), proxy.address().port),
    timing: { watchSeconds: 2, idleMs: 3000 },
  });
  const health = await serveHealth(() => ({ forwarders: [seen.forwarder] }), "127.0.0.1", 0);
  stopAfterTest(health, () => health.close());
  const status = async () => (await fetch(`http://127.0.0.1:${health.address().port}/healthz`)).status;
  await expect.poll(() => seen.watches).toBeGreaterThan(0);
  await expect.poll(status).toBe(200);
  silent = true;
  await cluster.create(claim("unheard"));
  await expect.poll(status).toBe(503);
  silent = false;
  await expect.poll(() => seen.published).toEqual(["unheard"]);
  await expect.poll(status).toBe(200);
  expect(seen.logs.join()).toContain("the watch was silent for 3 s");
});

it("resumes an idle watch without listing again", async () => {
  const seen = forward({ timing: { watchSeconds: 1, idleMs: 60_000 } });
  await expect.poll(() => seen.watches).toBeGreaterThan(2);
  await cluster.create(claim("c"));
  await expect.poll(() => seen.published).toEqual(["c"]);
  expect(seen.lists).toBe(1);
  expect(seen.forwarder.health().fresh).toBe(true);
});

it.each([
  ["an HTTP status", () => ({ status: 410, lines: ['{"kind":"Status","code":410,"reason":"Expired"}'] })],
  [
    "the server's own ERROR event",
    (path, signal, real) => real.stream(path.replace(/resourceVersion=\d+/, "resourceVersion=1"), signal),
  ],
])("lists once more after a 410 as %s, and finds the deletion and the recreation that it missed", async (_, expire) => {
  await cluster.create(claim("gone"), claim("kept"), claim("reborn"));
  let expired = false;
  const missThings = async (...args) => {
    expired = true;
    for (const name of ["gone", "reborn"]) await cluster.delete(CLAIM.kind, name);
    await cluster.create(claim("reborn"));
    return expire(...args);
  };
  const seen = forward({ stream: (...args) => (expired ? undefined : missThings(...args)) });
  await expect.poll(() => [...new Set(seen.published.slice(3))].sort()).toEqual(["gone", "reborn"]);
  await expect.poll(() => seen.watches).toBe(2);
  expect(seen.lists).toBe(2);
  expect(seen.logs.join()).toContain("410");
});

it("lists again when the resource version goes backwards", async () => {
  const fromTheFuture = {
    status: 200,
    lines: ['{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"99999999"}}}'],
  };
  const seen = forward({ stream: () => (seen.watches === 0 ? fromTheFuture : undefined) });
  await expect.poll(() => seen.lists).toBe(2);
  await cluster.create(claim("c"));
  await expect.poll(() => seen.published).toEqual(["c"]);
});

it("publishes again what failed, and holds up nothing else meanwhile", async () => {
  let isDown = true;
  const seen = forward({
    publish: ({ name }) => name === "unlucky" && isDown && Promise.reject(new Error("unavailable")),
  });
  await cluster.create(claim("unlucky"), claim("with-luck"));
  await expect.poll(() => seen.published).toEqual(["with-luck"]);
  isDown = false;
  await expect.poll(() => seen.published).toEqual(["with-luck", "unlucky"]);
});

it("announces the waiters of one pool again as one message", async () => {
  const conditions = [
    {
      type: "Ready",
      status: "False",
      reason: "PoolExhausted",
      message: "full",
      lastTransitionTime: "2026-01-01T00:00:00Z",
    },
  ];
  for (const name of numbered(5)) {
    await cluster.create(claim(name));
    await cluster.patch(CLAIM.kind, name, { status: { conditions } }, "status");
  }
  const seen = forward({ watches: watchesOf(claimBinding, claimBinding.config.parse({})).slice(0, 1) });
  await expect.poll(() => seen.published.length).toBeGreaterThan(3);
  expect(new Set(seen.published)).toEqual(new Set(["pool"]));
});

it("picks up a rotated token at the first 401", async () => {
  const kube = connect({ kubeconfig: cluster.plane.writeKubeconfig("rotating", "expired") });
  await expect(kube.list(CLAIM)).rejects.toMatchObject({ code: 401 });
  cluster.plane.writeKubeconfig("rotating", await cluster.token());
  expect(await kube.list(CLAIM)).toEqual([]);
});

it("misses nothing, and lists no second time, when its token is replaced and revoked during a watch", {
  tags: ["slow"],
}, async () => {
  const secrets = "/api/v1/namespaces/default/secrets";
  await cluster.send("POST", secrets, { metadata: { name: "revocable" } });
  const { status } = await cluster.send("POST", "/api/v1/namespaces/default/serviceaccounts/ipledger/token", {
    spec: { boundObjectRef: { apiVersion: "v1", kind: "Secret", name: "revocable" } },
  });
  const old = connect({ kubeconfig: cluster.plane.writeKubeconfig("old", status.token) });
  const kubeconfig = cluster.plane.writeKubeconfig("mid-watch", status.token);
  const seen = forward({ kubeconfig, timing: { watchSeconds: 1, idleMs: 60_000 } });
  await expect.poll(() => seen.watches).toBeGreaterThan(0);
  cluster.plane.writeKubeconfig("mid-watch", await cluster.token());
  await cluster.send("DELETE", `${secrets}/revocable`);
  await expect.poll(() => old.list(CLAIM).catch(({ code }) => code), { interval: 500 }).toBe(401);
  const before = seen.watches;
  await expect.poll(() => seen.watches).toBeGreaterThan(before + 1);
  await cluster.create(claim("c"));
  await expect.poll(() => seen.published).toEqual(["c"]);
  expect(seen.lists).toBe(1);
});

it("waits out a 429, and reuses its connection", async () => {
  const real = connect({ kubeconfig: cluster.kubeconfig }).transport;
  let throttled = 0;
  const send = async (request) =>
    throttled++ === 0 ? { status: 429, body: "", retryAfterSeconds: 0.01 } : real.send(request);
  const kube = new Kube({ send }, systemClock);
  for (const name of numbered(20)) expect(await kube.get(CLAIM, { namespace: "default", name })).toBeUndefined();
  expect(
    Object.values(real.inUse.agent.freeSockets)
      .flat()
      .map((socket) => socket.bytesRead > 20 * 200),
  ).toEqual([true]);
});

it("starts to watch a kind whose CRD is installed late, and is healthy until then", async () => {
  const seen = forward({ watches: watchesOf(claimBinding, claimBinding.config.parse({ poolKinds: ["IPPool"] })) });
  await expect
    .poll(() => seen.forwarder.health())
    .toMatchObject({
      fresh: true,
      watches: expect.arrayContaining([
        expect.objectContaining({ resource: "ippools.ipamcontroller.openshift.io", state: "not-installed" }),
      ]),
    });
  await cluster.install(crdsOf("ippool"));
  await cluster.create(ipPool("10.0.0.0/24"));
  await expect.poll(() => seen.published).toEqual(["pool"]);
});

it("carries on after the API server restarts", async () => {
  await cluster.create(claim("before"));
  const seen = forward();
  await expect.poll(() => seen.watches).toBe(1);
  await cluster.plane.stop();
  await expect.poll(() => seen.forwarder.health().fresh).toBe(false);
  await cluster.plane.start();
  await cluster.create(claim("after"));
  await expect.poll(() => seen.published).toEqual(["before", "after"]);
});
