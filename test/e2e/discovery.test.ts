/** Workload clusters that `run` finds by their Cluster objects. */

import { once } from "node:events";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { Readable } from "node:stream";
import { describe, expect, it } from "vitest";
import { parse, stringify } from "yaml";
import { bindings, claim, ipPool } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { addCluster, setKubeconfig } from "../support/discovery.ts";
import { stopAfterTest, useCluster } from "../support/fixtures.ts";
import { metalLb, node } from "../support/in-use.ts";
import { startService } from "../support/processes.ts";
import { startRelay } from "../support/proxies.ts";
import { scratch } from "../support/scratch.ts";

const management = useCluster("cluster-api", "ippool");
const workload = useCluster("cluster-api", "ippool", "metallb");
const entry = (name, { plane }, more) => ({
  ...{ name, kubeconfig: plane.kubeconfig, space: "dc1", discover: {}, functions: { "claim-binding": {} } },
  ...more,
});
const LOAD_BALANCER = { "10.0.0.1-10.0.0.2": "web.default" };

function* endless() {
  for (;;) yield "x".repeat(65_536);
}

/** `start` runs another process on the same ledger. */
async function openHub(...clusters) {
  const ledger = { path: scratch() };
  const hub = {
    async start(entries) {
      hub.daemon = stopAfterTest(await startService("run", { ledger, clusters: entries }));
      await expect.poll(hub.daemon.health).toBe(200);
    },
    cli: (...args) => inProcess([...args, "-c", hub.daemon.configFile]),
    json: async (...args) => JSON.parse((await hub.cli(...args, "-o", "json")).stdout || "[]"),
    states: async () => Object.fromEntries((await hub.json("cluster", "list")).map(({ name, state }) => [name, state])),
    row: async (name) => (await hub.json("status")).functions?.find(({ cluster }) => cluster === name),
    /** By range: the cluster that it is withheld for now. */
    async withheld(space = "dc1") {
      const { owners = [] } = JSON.parse((await hub.cli("export")).stdout || "{}");
      const ranges = ({ holdings }) => holdings.filter((each) => each.state === "withheld" && each.space === space);
      return Object.fromEntries(
        owners.flatMap((owner) => ranges(owner).map(({ range }) => [range, owner.key.cluster])),
      );
    },
    ended: async () => JSON.parse((await hub.cli("export")).stdout).history.map(({ reason }) => reason),
  };
  await hub.start(clusters.length > 0 ? clusters : [entry("mgmt", management)]);
  return hub;
}

async function withWeb(options, ...clusters) {
  await workload.create(metalLb("ingress", "10.0.0.1-10.0.0.2"));
  await addCluster(management, "web", workload.plane.kubeconfig, options);
  const hub = await openHub(...clusters);
  await expect.poll(hub.withheld).toEqual(LOAD_BALANCER);
  return hub;
}

it("withholds what a new workload cluster uses, writes nothing to it, and frees that when it is deleted", async () => {
  const hub = await openHub();
  await workload.create(metalLb("ingress", "10.0.0.1-10.0.0.2", "nonsense"), node("n1", "10.0.0.3"));
  await addCluster(management, "web", workload.plane.kubeconfig, { finalizers: ["cluster.x-k8s.io/cluster"] });
  await expect.poll(hub.withheld).toEqual({ ...LOAD_BALANCER, "10.0.0.3": "web.default" });
  await management.create(ipPool("10.0.0.0/24"), claim("first"));
  await expect.poll(() => bindings(management)).toEqual({ first: "10.0.0.4" });
  expect((await hub.cli("whois", "10.0.0.3")).stdout).toMatch(/web\.default +Node\/n1 +withheld/);
  expect((await hub.cli("cluster", "list")).stdout).toMatch(
    /web\.default +discovered +dc1 .* Cluster default\/web in mgmt/,
  );
  await expect.poll(() => hub.row("web.default")).toMatchObject({ config: "same", findings: { InvalidObject: 1 } });
  for (const only of [[], ["--cluster", "web.default"]])
    expect(await hub.json("check", ...only)).toMatchObject([{ cluster: "web.default", reason: "InvalidObject" }]);
  expect((await hub.cli("cluster", "retire", "web.default", "--reason", "r", "--yes")).stderr).toContain(
    "come free when",
  );
  const names = async (kind) => (await workload.list(kind)).map(({ metadata }) => metadata.name).join();
  expect([await names("ConfigMap"), await workload.events("ingress")]).toEqual([
    expect.not.stringContaining("ipledger"),
    [],
  ]);

  await management.delete("Cluster", "web");
  await expect.poll(async () => (await hub.cli("cluster", "list")).stdout).toContain("being deleted");
  expect(await hub.withheld()).toMatchObject(LOAD_BALANCER);
  await management.vanish("Cluster", "web");
  await expect.poll(hub.states).toEqual({ mgmt: "active" });
  expect([await hub.withheld(), await hub.ended()]).toEqual([{}, Array(2).fill("its Cluster was deleted")]);
  await management.create(claim("second"));
  await expect.poll(() => bindings(management)).toHaveProperty("second", "10.0.0.1");
  expect((await hub.cli("check")).code).toBe(0);
});

it("refuses a Secret that names a program or a file, and serves the others", async () => {
  const [folder, good] = [scratch(), parse(readFileSync(workload.plane.kubeconfig, "utf8"))];
  const users = {
    exec: { exec: { apiVersion: "client.authentication.k8s.io/v1", command: "touch", args: [join(folder, "ran")] } },
    tokenFile: { tokenFile: join(folder, "token") },
    "auth-provider": { "auth-provider": { name: "oidc" } },
  };
  for (const [field, user] of Object.entries(users)) {
    writeFileSync(join(folder, field), stringify({ ...good, users: [{ name: "admin", user }] }));
    await addCluster(management, field.toLowerCase(), join(folder, field));
  }
  await management.create({ kind: "Cluster", metadata: { name: "bare" }, spec: { paused: false } });
  const hub = await withWeb();
  for (const field of Object.keys(users))
    await expect
      .poll(async () => (await hub.row(`${field.toLowerCase()}.default`))?.failure?.message)
      .toContain(`Secret default/${field.toLowerCase()}-kubeconfig: kubeconfig: ${field}: is refused`);
  expect((await hub.row("bare.default")).failure.message).toBe("Secret default/bare-kubeconfig: does not exist");
  await management.create(ipPool("10.0.0.0/24"), claim("c"));
  await expect.poll(() => bindings(management)).toEqual({ c: "10.0.0.3" });
  expect([existsSync(join(folder, "ran")), await hub.daemon.health()]).toEqual([false, 200]);
  expect(hub.daemon.output).not.toContain(workload.plane.adminToken);
  await management.delete("Cluster", "bare");
  await expect.poll(hub.states).not.toHaveProperty(["bare.default"]);
});

describe("a discovered cluster", { tags: ["slow"] }, () => {
  it("keeps its addresses while it is unreachable, closes no space, and is followed through a rotated Secret", async () => {
    const { plane } = workload;
    const relay = stopAfterTest(await startRelay(plane.ports.api));
    await workload.create(metalLb("ingress", "10.0.0.1-10.0.0.2"));
    await addCluster(management, "web", plane.writeKubeconfig("revoked", "revoked", relay.port));
    const hub = await openHub();
    await expect.poll(async () => (await hub.row("web.default"))?.failure?.message).toContain("401");
    await setKubeconfig(management, "web", plane.writeKubeconfig("relayed", plane.adminToken, relay.port));
    await expect.poll(hub.withheld).toEqual(LOAD_BALANCER);

    relay.stop();
    await workload.create(node("later", "10.0.0.9"));
    const health = async () => (await hub.daemon.get("/healthz")).json();
    await expect.poll(health).toMatchObject({ healthy: true, discovered: { stale: ["web.default"] } });
    await setKubeconfig(management, "web", plane.kubeconfig);
    await expect.poll(hub.withheld).toHaveProperty(["10.0.0.9"]);

    await setKubeconfig(management, "web", plane.writeKubeconfig("relayed", plane.adminToken, relay.port));
    await hub.daemon.stop();
    await management.create(ipPool("10.0.0.0/24"), claim("c"));
    await hub.start([entry("mgmt", management)]);
    await expect.poll(() => bindings(management)).toEqual({ c: "10.0.0.3" });
    await expect.poll(() => hub.row("web.default")).toMatchObject({ state: "failing" });
    expect(await hub.ended()).toEqual([]);
  });

  it("is read before the claims that wait at the first start", async () => {
    await management.create(ipPool("10.0.0.0/24"), claim("c"));
    await withWeb();
    await expect.poll(() => bindings(management)).toEqual({ c: "10.0.0.3" });
  });

  it("is freed if its deletion had begun before the hub stopped, and is lost if it went unseen", async () => {
    const hub = await withWeb({ finalizers: ["cluster.x-k8s.io/cluster"] });
    const restartWithout = async () => {
      await hub.daemon.stop();
      await management.vanish("Cluster", "web");
      await hub.start([entry("mgmt", management)]);
    };
    await management.delete("Cluster", "web");
    await expect.poll(async () => (await hub.cli("cluster", "list")).stdout).toContain("being deleted");
    await restartWithout();
    await expect.poll(hub.states).toEqual({ mgmt: "active" });
    expect(await hub.withheld()).toEqual({});

    await addCluster(management, "web", workload.plane.kubeconfig);
    await expect.poll(hub.withheld).toEqual(LOAD_BALANCER);
    await restartWithout();
    await expect
      .poll(() => hub.row("web.default"))
      .toMatchObject({ state: "failing", failure: { reason: "UnknownCluster" } });
    expect([await hub.states(), await hub.withheld(), await hub.json("check")]).toMatchObject([
      { "web.default": "lost" },
      LOAD_BALANCER,
      [{ reason: "UnknownCluster", message: expect.stringContaining("cluster retire web.default") }, {}],
    ]);
    expect((await hub.cli("cluster", "retire", "web.default", "--reason", "gone", "--yes")).code).toBe(0);
    expect([await hub.withheld(), await hub.json("check")]).toEqual([{}, []]);
    await addCluster(management, "web", workload.plane.kubeconfig);
    await expect.poll(hub.withheld).toEqual(LOAD_BALANCER);
  });

  it("is taken only while its Cluster is selected, and keeps its addresses when that ends", async () => {
    await addCluster(management, "other", workload.plane.kubeconfig, { labels: { network: "dc2" } });
    const selecting = (namespaces) => [
      entry("mgmt", management, { discover: { matchLabels: { network: "dc1" }, namespaces } }),
    ];
    const hub = await withWeb({ labels: { network: "dc1" } }, ...selecting(["default"]));
    await management.patch("Cluster", "web", { metadata: { labels: null } });
    await expect.poll(hub.states).toEqual({ mgmt: "active", "web.default": "lost" });
    await management.patch("Cluster", "web", { metadata: { labels: { network: "dc1" } } });
    await expect.poll(hub.states).toHaveProperty(["web.default"], "discovered");
    await hub.daemon.stop();
    await hub.start(selecting(["elsewhere"]));
    await expect.poll(hub.states).toHaveProperty(["web.default"], "lost");
    expect(await hub.withheld()).toEqual(LOAD_BALANCER);
  });

  it("goes along when its management cluster moves to another space", async () => {
    const hub = await withWeb();
    const { configFile } = hub.daemon;
    writeFileSync(configFile, readFileSync(configFile, "utf8").replace("space: dc1", "space: dc2"));
    await hub.daemon.stop();
    expect((await hub.cli("cluster", "move", "mgmt", "--to", "dc2", "--yes")).stdout).toContain(
      "Moved mgmt, web.default",
    );
    expect([await hub.withheld("dc1"), await hub.withheld("dc2")]).toEqual([{}, LOAD_BALANCER]);
    await hub.start([entry("mgmt", management, { space: "dc2" })]);
    await workload.create(node("later", "10.0.0.9"));
    await expect.poll(() => hub.withheld("dc2")).toHaveProperty(["10.0.0.9"]);
    await expect.poll(() => hub.cli("status")).toMatchObject({ code: 0 });
  });

  it.each(["web.default", "named"])("gives way to an entry %s in the config", async (name) => {
    const hub = await withWeb();
    await addCluster(management, "itself", management.plane.kubeconfig);
    await hub.daemon.stop();
    await hub.start([entry("mgmt", management), entry(name, workload, { discover: undefined })]);
    await expect.poll(hub.states).toEqual({ mgmt: "active", [name]: "active" });
    expect([await hub.withheld(), await hub.json("check")]).toEqual([{ "10.0.0.1-10.0.0.2": name }, []]);
  });

  it("stays withheld beside an entry that is in another space", async () => {
    const hub = await withWeb();
    await hub.daemon.stop();
    await hub.start([entry("mgmt", management), entry("named", workload, { discover: undefined, space: "lab" })]);
    await expect.poll(() => hub.withheld("lab")).toEqual({ "10.0.0.1-10.0.0.2": "named" });
    await hub.daemon.stop();
    await workload.create(node("later", "10.0.0.9"));
    await hub.start([entry("mgmt", management), entry("named", workload, { discover: undefined, space: "lab" })]);
    await expect.poll(hub.withheld).toEqual({ ...LOAD_BALANCER, "10.0.0.9": "web.default" });
  });

  it("takes over from an entry that has left the config, so that retiring that frees nothing", async () => {
    const hub = await withWeb();
    await hub.daemon.stop();
    await hub.start([entry("mgmt", management), entry("named", workload, { discover: undefined })]);
    await expect.poll(hub.states).toEqual({ mgmt: "active", named: "active" });
    await hub.daemon.stop();
    await hub.start([entry("mgmt", management)]);
    await expect.poll(async () => (await hub.cli("whois", "10.0.0.1")).stdout).toMatch(/web\.default .* withheld/);
    expect((await hub.cli("cluster", "retire", "named", "--reason", "discovered", "--yes")).code).toBe(0);
    expect(await hub.withheld()).toEqual(LOAD_BALANCER);
  });

  it("is cut off if its answer has no end", async () => {
    const server = createServer((_, response) => Readable.from(endless()).pipe(response));
    await once(server.listen(0, "127.0.0.1"), "listening");
    stopAfterTest(server, () => server.close());
    const file = join(scratch(), "kubeconfig");
    const clusters = [{ name: "c", cluster: { server: `http://127.0.0.1:${server.address().port}` } }];
    writeFileSync(
      file,
      stringify({ clusters, contexts: [{ name: "c", context: { cluster: "c" } }], "current-context": "c" }),
    );
    await addCluster(management, "web", file);
    const hub = await openHub();
    await expect.poll(async () => (await hub.row("web.default"))?.failure?.message).toContain("over 8 MB");
  });

  describe("with a second management cluster", () => {
    const target = useCluster("cluster-api", "ippool");
    const both = () => [entry("mgmt", management), entry("target", target)];
    const notes = async (hub) => (await hub.json("cluster", "list")).flatMap(({ note }) => note ?? []);

    it("keeps its name and its addresses through clusterctl move", async () => {
      const hub = await withWeb({}, ...both());
      await management.patch("Cluster", "web", { spec: { paused: true } });
      await expect.poll(() => notes(hub)).toEqual(["Cluster default/web in mgmt, which is paused"]);
      await addCluster(target, "web", workload.plane.kubeconfig, { paused: true });
      await management.delete("Secret", "web-kubeconfig");
      await management.patch("Cluster", "web", {
        metadata: { annotations: { "clusterctl.cluster.x-k8s.io/delete-for-move": "" } },
      });
      await management.vanish("Cluster", "web");
      await target.patch("Cluster", "web", { spec: { paused: false } });
      await expect.poll(() => notes(hub)).toEqual(["Cluster default/web in target"]);
      await workload.create(node("later", "10.0.0.9"));
      await expect.poll(hub.withheld).toEqual({ ...LOAD_BALANCER, "10.0.0.9": "web.default" });
      await expect.poll(async () => (await hub.cli("status")).code).toBe(0);
      expect([await hub.ended(), await hub.json("check")]).toEqual([[], []]);
      await target.delete("Cluster", "web");
      await expect.poll(hub.withheld).toEqual({});
    });

    it("is not mistaken for another cluster of the same name", async () => {
      const hub = await withWeb({ paused: true }, entry("mgmt", management), entry("target", target));
      await target.create({ kind: "Cluster", metadata: { name: "web" }, spec: { paused: false } });
      await expect
        .poll(async () => Object.keys(await hub.states()).join())
        .toMatch(/web\.default,web\.default\.\w{8}$/);
      await target.delete("Cluster", "web");
      await expect.poll(hub.states).toEqual({ mgmt: "active", target: "active", "web.default": "discovered" });
      expect(await hub.withheld()).toEqual(LOAD_BALANCER);
    });
  });
});
