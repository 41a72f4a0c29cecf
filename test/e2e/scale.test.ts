/** What a neighbour may cost, in counts of requests and in who is served. The times are the benchmark's. */
// @module-tag slow

import { randomBytes } from "node:crypto";
import { describe, expect, it } from "vitest";
import { CLAIM } from "../../functions/claim-binding/objects.ts";
import { parse } from "../../shared/base/schema.ts";
import { distinctRefs } from "../../shared/controller/message.ts";
import { shedding } from "../../shared/host/shedding.ts";
import { kubeObject } from "../../shared/kube/objects.ts";
import { MOST_PAGE_BYTES } from "../../shared/kube/page-size.ts";
import { waitFor } from "../../testkit/processes.ts";
import { Ec2Fault } from "../../testkit/stand-ins/vpc.ts";
import { bindings, claim, inCluster, numbered } from "../support/claims.ts";
import { useClouds } from "../support/clouds.ts";
import { hang, idleSweep, readsOf } from "../support/costs.ts";
import { addHost, addNamespace, assignments, EGRESS, listings } from "../support/egress.ts";
import { openRig, useCluster } from "../support/fixtures.ts";
import { node } from "../support/in-use.ts";
import { allocation, inheritReady, instance, N, prefix, results } from "../support/prefixes.ts";

const clouds = useClouds();
const cluster = useCluster("cluster-api", "in-cluster", "nephio", "sdn");
const open = (functions) => openRig([{ cluster, functions }]);
const pool = (name, cidr, namespace) => ({
  kind: "InClusterIPPool",
  metadata: { name, namespace },
  spec: { addresses: [cidr], prefix: 16 },
});
const claims = (names, poolName, metadata) =>
  names.map((name) => claim(name, metadata, inCluster(undefined, poolName)));
const message = (name, namespace = "default") => ({ kind: "IPAddressClaim", namespace, name });

describe("a bad neighbour", () => {
  it("whose writes hang in one namespace does not hold up another's claim", async () => {
    await cluster.create({ kind: "Namespace", metadata: { name: "stuck" } });
    await cluster.create(pool("pool", "10.0.0.0/24"), pool("pool", "10.1.0.0/24", "stuck"));
    const rig = await open({ "claim-binding": {} });
    await rig.sweep();
    await cluster.createAtOnce([...claims(numbered(100), "pool", { namespace: "stuck" }), ...claims(["ok"], "pool")]);
    const hanging = hang(rig, ({ method, path }) => method !== "GET" && path.includes("/stuck/"));
    const stuck = numbered(100).map((name) => rig.worker().handle(message(name, "stuck"), ""));
    await expect.poll(() => hanging.count).toBe(32);

    await rig.worker().handle(message("ok"), "");
    expect(await bindings(cluster)).toEqual({ ok: "10.0.0.1" });
    hanging.end();
    await Promise.all(stuck);
    expect(new Set(Object.values(await bindings(cluster))).size).toBe(101);
  });

  it("whose writes hang keeps five of an instance's requests, however often its messages come back", async () => {
    await cluster.create({ kind: "Namespace", metadata: { name: "stuck" } });
    await cluster.create(pool("pool", "10.0.0.0/24"), pool("pool", "10.1.0.0/24", "stuck"));
    const rig = await open({ "claim-binding": {} });
    await rig.sweep();
    await cluster.createAtOnce([...claims(numbered(40), "pool", { namespace: "stuck" }), ...claims(["ok"], "pool")]);
    const hanging = hang(rig, ({ method, path }) => method !== "GET" && path.includes("/stuck/"));
    const [handle, verdicts] = [shedding(rig.worker()), []];
    const push = () => numbered(40).map(async (name) => verdicts.push(await handle(message(name, "stuck"), "")));
    const pushes = push();
    await expect.poll(() => verdicts).toEqual(Array(35).fill("nack"));
    await Promise.all(push());
    expect([verdicts, await handle(message("ok"), "")]).toEqual([Array(75).fill("nack"), "ack"]);
    expect(await bindings(cluster)).toEqual({ ok: "10.0.0.1" });

    hanging.end();
    await Promise.all(pushes);
    await expect.poll(async () => new Set(Object.values(await bindings(cluster))).size).toBe(41);
  });

  it("that never answers keeps five of an instance's requests, and is served again when it is back", async () => {
    await cluster.create(pool("pool", "10.0.0.0/24"));
    const rig = await open({ "claim-binding": {} });
    await rig.sweep();
    const hanging = hang(rig, ({ method }) => method !== "COMMIT");
    const [handle, verdicts] = [shedding(rig.worker()), []];
    const pushes = numbered(250).map(async (name) => verdicts.push(await handle(message(name), "")));
    await expect.poll(() => verdicts).toEqual(Array(245).fill("nack"));
    expect(await handle(message("later"), "")).toBe("nack");

    hanging.end();
    await Promise.all(pushes);
    const pushAgain = () => Promise.all(numbered(20).map((name) => handle(message(name), "")));
    await expect.poll(pushAgain).toEqual(Array(20).fill("ack"));
  });

  it("with 250 KB in each of its claims is read in small pages", async () => {
    const theirs = { apiGroup: "ipam.example.com", kind: "OtherPool", name: "other" };
    const annotations = { "example.com/blob": "x".repeat(250_000) };
    await cluster.createAtOnce(numbered(40).map((name) => claim(name, { annotations }, theirs)));
    await cluster.create(pool("pool", "10.0.0.0/24"), ...claims(["ours"], "pool"));
    const rig = await open({ "claim-binding": {} });
    const { answers } = await readsOf(rig, () => rig.sweep());
    expect(Math.max(...answers.map(({ body }) => body.length))).toBeLessThanOrEqual(MOST_PAGE_BYTES);
    expect(await bindings(cluster)).toEqual({ ours: "10.0.0.1" });
    const kept = await rig.served[0].kube.list(CLAIM);
    expect([kept.length, JSON.stringify(kept).length < 100_000]).toEqual([41, true]);
  });
});

describe("claims", () => {
  it("are bound and counted without reading those of other pools", async () => {
    await cluster.create(pool("pool", "10.0.0.0/24"), pool("big", "10.1.0.0/24"));
    await cluster.createAtOnce(claims(numbered(20, "other"), "big"));
    const rig = await open({ "claim-binding": {} });
    await rig.sweep();
    rig.run();
    await cluster.create(...claims(["first"], "pool"));
    const used = async () => (await cluster.get("InClusterIPPool", "pool")).status?.ipAddresses.used;
    await expect.poll(used).toBe(1);
    await expect.poll(() => rig.logs.filter(({ outcome }) => outcome === "swept").length).toBeGreaterThan(1);
    // The forwarder's first list has every pool counted once.
    await expect.poll(() => rig.logs.map(({ object }) => object)).toContain("InClusterIPPoolCounts/default/big");

    const { answers } = await readsOf(rig, async () => {
      await cluster.create(...claims(["second"], "pool"));
      await expect.poll(used).toBe(2);
    });
    expect(answers.filter(({ body }) => body.includes('"other1"')).map(({ path }) => path)).toEqual([]);
  });

  it("cost a sweep the same lists with 30 overlapping pools as with 2, and one line about the overlap", async () => {
    const add = (names) =>
      cluster.createAtOnce(names.flatMap((name) => [pool(name, "10.0.0.0/24"), ...claims([name], name)]));
    await add(numbered(2, "few"));
    const rig = await open({ "claim-binding": {} });
    const few = await idleSweep(rig);
    await add(numbered(28, "many"));
    const many = await idleSweep(rig);
    expect(Object.keys(await bindings(cluster))).toHaveLength(30);
    const lists = ({ answers }) => answers.filter(({ path }) => path.includes("?limit=")).length;
    expect([lists(many), many.answers.length - few.answers.length]).toEqual([lists(few), 2 * 28]);
    expect(rig.logs.filter(({ reason }) => reason === "PoolOverlap")).toHaveLength(1);
  });

  it("are not all read twice in every sweep for the sake of one lasting quarantine", async () => {
    await cluster.create(pool("pool", "10.0.0.0/24"));
    await cluster.createAtOnce(claims(numbered(40), "pool"));
    const rig = await open({ "claim-binding": {} });
    const before = await idleSweep(rig);
    await cluster.vanish("IPAddressClaim", "c0");
    await cluster.vanish("IPAddress", "c0");
    const after = await idleSweep(rig);
    expect(await rig.findings()).toEqual(["Quarantined c0"]);
    expect(after.documents - before.documents).toBeLessThan(10);
    const lists = ({ answers }) => answers.filter(({ path }) => path.includes("/ipaddressclaims?")).length;
    expect(lists(after)).toBe(lists(before));
  });
});

describe("a long queue", () => {
  it("gets a freed address to its oldest waiter with no list of claims, and each further one to the next", async () => {
    await cluster.create(pool("pool", "10.0.0.1-10.0.0.3"), ...claims(numbered(3, "held"), "pool"));
    const rig = await open({ "claim-binding": {} });
    await rig.sweep();
    await cluster.create(
      ...claims(
        numbered(50, "w").map((name) => name.replace(/^w(.)$/, "w0$1")),
        "pool",
      ),
    );
    await rig.sweep();
    const { stop } = rig.run();
    await expect.poll(() => rig.logs.filter(({ outcome }) => outcome === "swept").length).toBe(3);
    await expect.poll(() => rig.logs.map(({ object }) => object)).toContain("InClusterIPPoolCounts/default/pool");
    // The pool's own messages list its claims. Holding them back shows that the waiters are served without them.
    const lists = hang(rig, ({ path }) => path.includes("/ipaddressclaims?"));
    const { held0 } = await bindings(cluster);
    await cluster.delete("IPAddressClaim", "held0");
    await expect.poll(async () => (await bindings(cluster)).w00).toBe(held0);
    await Promise.all(["held1", "held2"].map((name) => cluster.delete("IPAddressClaim", name)));
    await expect.poll(async () => Object.keys(await bindings(cluster))).toEqual(["w00", "w01", "w02"]);
    lists.end();
    await stop();
  });
});

describe("the Event and the annotation of a bound claim", () => {
  const owed = async () => [
    (await cluster.get("IPAddressClaim", "c0")).metadata.annotations?.["ipledger.io/address"],
    (await cluster.events("c0")).map((event) => event.split(":")[0]),
  ];
  const MADE = ["10.0.0.1", ["Bound"]];

  /** The worker's client stays busy, as in a burst. */
  async function boundInABurst() {
    await cluster.create(pool("pool", "10.0.0.0/24"));
    const rig = await open({ "claim-binding": {} });
    await rig.sweep();
    await cluster.create(...claims(["c0"], "pool"));
    const worker = rig.worker();
    Object.defineProperty(worker.kube, "activeAt", { get: () => rig.ledger.clock.monotonic(), set() {} });
    await worker.handleUrgent(message("c0"), "");
    expect([await bindings(cluster), await owed()]).toEqual([{ c0: "10.0.0.1" }, [undefined, []]]);
    return rig;
  }

  it("yield to other requests, for 20 s at most", async () => {
    const rig = await boundInABurst();
    rig.skewMs += 20_000;
    await rig.worker().afterwork.close();
    expect(await owed()).toEqual(MADE);
  });

  it("are written by the next process, if this one dies first", async () => {
    const rig = await boundInABurst();
    rig.worker().afterwork.isClosed = true;
    rig.restart();
    await rig.sweep();
    expect(await owed()).toEqual(MADE);
    rig.skewMs += 20_000;
  });
});

describe("in-use", () => {
  it("records many Nodes from lists alone, at its import and in a sweep, and lets go of one that has gone meanwhile", async () => {
    const nodes = (subnet) => numbered(25, `n${subnet}-`).map((name, i) => node(name, `10.${subnet}.0.${2 * i + 1}`));
    const rig = await open({ "in-use": {} });
    for (const subnet of [1, 2]) {
      await cluster.createAtOnce(nodes(subnet));
      const { answers } = await readsOf(rig, () => rig.sweep());
      expect(answers.filter(({ path }) => path.includes("/nodes/"))).toEqual([]);
    }
    expect([(await rig.excluded("withheld")).size, await rig.findings()]).toEqual([50n, []]);

    await cluster.createAtOnce(nodes(3));
    const stall = rig.stallAt(({ method, path }) => method === "COMMIT" && path.includes("n3-"));
    const swept = rig.sweep();
    await stall.reached;
    await cluster.delete("Node", "n3-0");
    stall.resume();
    await swept;
    expect([(await rig.excluded("withheld")).size, await rig.findings()]).toEqual([74n, []]);
  });
});

describe("Nephio's objects", () => {
  const prefixes = (from, to) =>
    numbered(to)
      .slice(from)
      .map((name, i) => prefix(name, `10.0.${from + i}.0/24`));

  it("cost an idle sweep the same requests with 60 prefixes as with 5, and a few documents each", async () => {
    await cluster.createAtOnce([instance(), ...prefixes(0, 5)]);
    const rig = await open({ "prefix-allocation": {} });
    const few = await idleSweep(rig);
    await cluster.createAtOnce(prefixes(5, 60));
    const many = await idleSweep(rig);
    expect(Object.values(await results(cluster, "IPPrefix")).sort()).toEqual(
      prefixes(0, 60)
        .map(({ spec }) => spec.prefix)
        .sort(),
    );
    expect(many.answers).toHaveLength(few.answers.length);
    expect(many.documents - few.documents).toBeLessThanOrEqual(55);
  });

  it("that wait cost their queue's reminder the same with 60 as with 5", async () => {
    await cluster.createAtOnce([
      instance(),
      prefix("tiny", "10.0.0.0/30"),
      ...numbered(9, "few").map((name) => allocation(name)),
    ]);
    const rig = await open({ "prefix-allocation": {} });
    const remind = async () => {
      await idleSweep(rig);
      const { summarize } = rig.worker().watches.find(({ resource }) => resource.kind === "IPAllocation");
      const queues = (await cluster.list("IPAllocation")).flatMap(
        (each) => summarize(parse(kubeObject, each)).waiter?.queue ?? [],
      );
      expect(distinctRefs(queues)).toHaveLength(1);
      const { answers, documents } = await readsOf(rig, () => rig.worker().handle(queues[0], ""));
      return { waiters: queues.length, cost: [answers.length, documents] };
    };
    const few = await remind();
    await cluster.createAtOnce(numbered(55, "many").map((name) => allocation(name)));
    expect(await remind()).toEqual({ waiters: few.waiters + 55, cost: few.cost });
  });

  it("of an inherited instance that is too large for its space stop that instance only", async () => {
    // Labels are stored with a prefix, and random ones do not compress.
    const labels = () => Object.fromEntries(numbered(2000, "l").map((key) => [key, randomBytes(31).toString("hex")]));
    await cluster.create(instance("huge"), instance());
    for (const i of numbered(20, ""))
      await inheritReady(cluster, prefix(`p${i}`, `10.1.${i}.0/24`, labels(), { networkInstance: "huge" }));
    await cluster.create(prefix("small", "10.0.0.0/24"), allocation("served"));
    await cluster.create(allocation("refused", {}, { [`${N}network-instance`]: "huge" }));
    const rig = await open({ "prefix-allocation": {} });
    await rig.sweep();
    await rig.sweep();
    expect(await results(cluster)).toEqual({
      served: expect.stringMatching(/^10\.0\.0\./),
      refused: expect.stringContaining("has had no room to record"),
    });
  });
});

describe("EC2", () => {
  const described = () => clouds.ec2.calls.filter(({ action }) => action === "DescribeSubnets").length;

  it("is read a few times for a failover, however many Namespaces move or wait", async () => {
    const { vpc } = clouds.ec2;
    await addHost(cluster, vpc, "h1", { type: "m5.4xlarge" });
    await Promise.all(numbered(20, "moving").map((name) => addNamespace(cluster, name)));
    await Promise.all(numbered(30, "waiting").map((name, i) => addNamespace(cluster, name, `10.9.9.${i + 10}`)));
    const rig = await open({ "egress-ip": EGRESS });
    await rig.sweep();
    for (const name of ["h2", "h3"]) await addHost(cluster, vpc, name, { type: "m5.4xlarge" });
    await cluster.delete("HostSubnet", "h1");

    // EC2 is slower than the cluster, so every reconcile has asked it before the first has an answer.
    const asked = new Set();
    rig.intercept = async (request, send) => {
      const response = await send();
      if (request.path.includes("/netnamespaces/")) asked.add(request.path);
      return response;
    };
    const allAsked = waitFor("every Namespace to be read", async () => asked.size === 50);
    clouds.ec2.intercept = (_, perform) => allAsked.then(perform);
    clouds.ec2.calls.length = 0;
    const reminders = numbered(30, "waiting").map((name) => rig.reconcile("Namespace", name));
    await Promise.all([rig.reconcile("HostSubnet", "h1"), ...reminders]);

    const moved = await listings(cluster);
    expect(assignments(vpc)).toEqual(moved);
    expect(Object.values(moved).sort()).toEqual([...Array(10).fill("h2"), ...Array(10).fill("h3")]);
    expect(described()).toBeLessThan(10);
  });

  it("is asked about 250 Nodes in two calls, and its throttling is one finding and no Event", async () => {
    await cluster.createAtOnce(
      numbered(250, "n").map((name, i) => {
        const podCIDR = `2001:db8:${i + 1}::/80`;
        Object.assign(clouds.ec2.vpc.launch(name, "subnet", "10.0.0.9"), {
          ipv6Prefixes: [i === 7 ? "2001:db9::/80" : podCIDR],
        });
        return { kind: "Node", metadata: { name }, spec: { providerID: `aws:///eu-central-1a/i-${name}`, podCIDR } };
      }),
    );
    const rig = await open({ "node-pod-cidr": {} });
    expect([await rig.findings(), clouds.ec2.calls.length]).toEqual([["PodCIDRDrift n7"], 2]);

    clouds.ec2.intercept = () => Promise.reject(new Ec2Fault("RequestLimitExceeded", "slow down", 503));
    await rig.sweep();
    expect(rig.logs.filter(({ outcome }) => outcome === "finding")).toMatchObject([
      { reason: "CloudUnavailable", message: expect.stringContaining("250 of the Nodes could not be compared") },
    ]);
    expect(await cluster.list("Event")).toEqual([]);
  });
});
