import { expect, it } from "vitest";
import { callPubSub } from "../../testkit/emulators.ts";
import { freePort } from "../../testkit/processes.ts";
import { ACCOUNTS } from "../support/access.ts";
import { bindings, claim, ipPool, numbered } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { openRig, stopAfterTest, useCluster } from "../support/fixtures.ts";
import { describeWithEmulators } from "../support/needs.ts";
import {
  ipledger,
  logLines,
  newFirestore,
  startFunction,
  startIpledger,
  startService,
  writeConfig,
} from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";

const cluster = useCluster("cluster-api", "ippool");
const ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles";

/** Takes the rules that `isDropped` names out of the cluster's roles, and returns what puts them back. */
async function revoke(isDropped) {
  const roles = (await cluster.send("GET", ROLES)).items.filter(({ metadata }) =>
    /^(run|forward)-|^ipledger$/.test(metadata.name),
  );
  const write = (rulesOf) =>
    Promise.all(
      roles.map(({ metadata, rules }) => cluster.send("PATCH", `${ROLES}/${metadata.name}`, { rules: rulesOf(rules) })),
    );
  await write((rules) => rules.filter((rule) => !isDropped(rule)));
  return stopAfterTest(
    () => write((rules) => rules),
    () => write((rules) => rules),
  );
}

async function verify(configFile, timeout) {
  const args = ["verify", "--config", configFile, "--kubeconfig", cluster.plane.kubeconfig, "--timeout", timeout];
  const { code, stdout } = await ipledger([...args, "-o", "json"]);
  const results = JSON.parse(stdout).map((each) => ({ ...each, text: [each.message, ...each.advice].join("\n") }));
  return { code, ...Object.fromEntries(results.map((each) => [each.function, each])) };
}

const PASSED = { passed: true, reached: "write" };
const failed = (reached, text) => ({ passed: false, reached, text: expect.stringMatching(text) });

describeWithEmulators("in the deployed shape", () => {
  it("names each hop that is broken, with the true cause, and passes once it is mended", {
    timeout: 400_000,
    tags: ["slow"],
  }, async () => {
    const ledger = newFirestore();
    const project = `projects/${ledger.firestore.project}`;
    const topic = `${project}/topics/ipledger-a`;
    const kubeconfig = cluster.plane.writeKubeconfig("function", await cluster.token(ACCOUNTS.functionsKubeconfig));
    const functions = { "claim-binding": {}, "node-pod-cidr": {} };
    const only = { ...functions, "in-use": false };
    const configWith = (entry) => ({ ledger, clusters: [{ name: "a", kubeconfig, topic, functions: only, ...entry }] });
    const configFile = writeConfig(configWith());
    const ports = { "claim-binding": await freePort(), "node-pod-cidr": await freePort() };
    const running = {};
    const deploy = async (name, env) => {
      await running[name]?.stop();
      running[name] = stopAfterTest(await startFunction(name, configWith(), { port: ports[name], env }));
    };
    const forward = async (entry) => {
      await running.forwarder?.stop();
      const args = ["--config", writeConfig(configWith(entry)), "--kubeconfig", cluster.forwarderKubeconfig];
      running.forwarder = stopAfterTest(startIpledger(["forward", ...args]));
    };
    const pushConfig = (name, path = "/clusters/a/") => ({ pushEndpoint: `http://127.0.0.1:${ports[name]}${path}` });
    const subscribe = (name, path) =>
      callPubSub("PUT", `${project}/subscriptions/${name}`, { topic, pushConfig: pushConfig(name, path) });
    const unsubscribe = (name) => callPubSub("DELETE", `${project}/subscriptions/${name}`);
    const repoint = (name, path) => unsubscribe(name).then(() => subscribe(name, path));
    await callPubSub("PUT", topic);
    for (const name of Object.keys(functions)) {
      await deploy(name);
      await subscribe(name);
      stopAfterTest(name, () => unsubscribe(name));
    }

    // Silence is a verdict only once the time is up, so those cases get a short time, and as many tries as they need.
    const expectVerdicts = (claims, nodes, timeout = "2s") =>
      expect
        .poll(() => verify(configFile, timeout))
        .toMatchObject({
          code: claims === PASSED && nodes === PASSED ? 0 : 1,
          "claim-binding": claims,
          "node-pod-cidr": nodes,
        });
    const expectMended = () => expectVerdicts(PASSED, PASSED, "30s");

    // The forwarder is down, while sweeps go on all the time and bind a claim.
    await cluster.create(ipPool("10.0.0.0/24"), claim("c"));
    let isSweeping = true;
    const sweeping = (async () => {
      while (isSweeping) await running["claim-binding"].push("a", { kind: "Sweep", name: "all" });
    })();
    await expect.poll(() => bindings(cluster)).toEqual({ c: "10.0.0.1" });
    const noForwarder = failed("event", /The forwarder, .* is down/);
    await expectVerdicts(noForwarder, noForwarder);
    isSweeping = false;
    await sweeping;
    const userObjects = () => Promise.all(["IPAddressClaim", "IPAddress", "IPPool"].map((kind) => cluster.list(kind)));
    const exported = async () => JSON.parse((await inProcess(["export", "--config", configFile])).stdout).owners;
    const before = [await userObjects(), await exported()];
    await forward();
    await expectMended();
    const { trace, link, durationMs } = (await verify(configFile, "30s"))["claim-binding"];
    const outcomes = (name) => logLines(running[name]).flatMap((line) => (line.trace === trace ? [line.outcome] : []));
    await expect.poll(() => [outcomes("forwarder"), outcomes("claim-binding")]).toEqual([["announced"], ["probed"]]);
    expect(decodeURIComponent(link)).toContain(`jsonPayload.trace="${trace}"?project=${ledger.firestore.project}`);
    expect(durationMs).toBeGreaterThan(0);

    // The wrong topic: one that does not exist, and one that exists but leads nowhere.
    await forward({ topic: `${topic}-typo` });
    const noTopic = failed("forwarder", /cannot publish to .*-typo.*\n.*wrong topic: this config says .*ipledger-a\./);
    await expectVerdicts(noTopic, noTopic, "30s");
    await callPubSub("PUT", `${topic}-typo`);
    const deadEnd = failed("queue", /-typo accepted the message.*\n.*wrong topic/);
    await expectVerdicts(deadEnd, deadEnd);
    await forward();
    await expectMended();

    for (const name of Object.keys(functions)) await repoint(name, "/cluster/a/");
    await expectVerdicts(
      failed("queue", /"\/cluster\/a\/" is not.*\n.*wrong push path/),
      failed("queue", /wrong push address or push path/),
    );
    for (const name of Object.keys(functions)) await repoint(name);
    await expectMended();

    await running["claim-binding"].stop();
    await expectVerdicts(failed("queue", /The function is down/), PASSED);
    await deploy("claim-binding");
    await expectMended();

    await deploy("claim-binding", { FIRESTORE_EMULATOR_HOST: `127.0.0.1:${await freePort()}` });
    await expectVerdicts(failed("function", /the ledger is unavailable.*\n.*cannot reach the ledger/), PASSED, "50s");
    await deploy("claim-binding");
    await expectMended();

    const { namespace, name } = ACCOUNTS.functionsKubeconfig;
    await cluster.send("POST", `/api/v1/namespaces/${namespace}/secrets`, { metadata: { name: "revocable" } });
    const { status } = await cluster.send("POST", `/api/v1/namespaces/${namespace}/serviceaccounts/${name}/token`, {
      spec: { boundObjectRef: { apiVersion: "v1", kind: "Secret", name: "revocable" } },
    });
    await cluster.send("DELETE", `/api/v1/namespaces/${namespace}/secrets/revocable`);
    cluster.plane.writeKubeconfig("function", status.token);
    await Promise.all(Object.keys(functions).map((each) => deploy(each)));
    await expectVerdicts(failed("function", /401.*\n.*token was revoked/), failed("queue", /its token was revoked/));
    cluster.plane.writeKubeconfig("function", await cluster.token(ACCOUNTS.functionsKubeconfig));
    await expectMended();

    const grantAgain = await revoke(
      ({ resources: [resource], verbs }) =>
        resource === "ipaddressclaims/status" || (resource === "nodes" && verbs.includes("watch")),
    );
    await expectVerdicts(
      failed("function", /the function may not patch ipaddressclaims\/status\n.*chart/),
      failed("forwarder", /the forwarder may not .*watch nodes\n.*chart/),
      "30s",
    );
    await grantAgain();
    await expectMended();

    expect([await userObjects(), await exported()]).toEqual(before);
  });
});

const run = async () =>
  stopAfterTest(
    await startService("run", {
      clusters: [{ name: "a", kubeconfig: cluster.kubeconfig, functions: { "claim-binding": {} } }],
    }),
  );

it("passes through `run` for several operators at once, with the pod's own roles, and leaves no entry behind", async () => {
  const stale = { [`claim-binding.${"0".repeat(32)}.request`]: '{"expires":"2020-01-01T00:00:00Z"}', note: "kept" };
  await cluster.create({ kind: "ConfigMap", metadata: { name: "ipledger-probe" }, data: stale });
  const daemon = await run();
  await expect.poll(daemon.health).toBe(200);
  const all = await Promise.all([1, 2, 3].map(() => ipledger(["verify", "--config", daemon.configFile])));
  const passed = {
    code: 0,
    stderr: "",
    stdout: expect.stringMatching(
      /^CLUSTER.*\na +claim-binding +passed +write +\d+ ms\na +in-use +passed +write +\d+ ms\n$/,
    ),
  };
  expect(all).toEqual([passed, passed, passed]);
  expect((await cluster.get("ConfigMap", "ipledger-probe")).data).toEqual({ note: "kept" });

  await daemon.stop();
  expect(await ipledger(["verify", "--config", daemon.configFile, "--timeout", "1s"])).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(
      /FAILED +event[\s\S]*Last hop reached: event[\s\S]*"ipledger run", is down[\s\S]*jsonPayload.trace=/,
    ),
  });
  await ipledger(["detach", "--kubeconfig", cluster.plane.kubeconfig, "--yes"]);
  expect(await cluster.get("ConfigMap", "ipledger-probe")).toBeUndefined();
});

it("fails when the function commits to another ledger than the config's, and says when it can read none", async () => {
  const daemon = await run();
  await expect.poll(daemon.health).toBe(200);
  const other = writeConfig({ clusters: [{ name: "a", functions: { "claim-binding": {} } }] });
  const args = ["--config", other, "--kubeconfig", cluster.kubeconfig];
  expect(await ipledger(["verify", ...args])).toMatchObject({
    code: 0,
    stderr: expect.stringContaining("taken on their word"),
  });
  await inProcess(["freeze", ...args, "--force", "--reason", "only to make a ledger"]);
  expect((await verify(other, "30s"))["claim-binding"]).toMatchObject(
    failed("function", /commits to .* and this config names/),
  );
});

it("fails while the space waits for another cluster, and remarks on a freeze and on missing CRDs", async () => {
  const entry = {
    space: "s",
    kubeconfig: cluster.kubeconfig,
    functions: { "claim-binding": {}, "prefix-allocation": {} },
  };
  const ledger = { path: scratch() };
  const daemon = stopAfterTest(await startService("run", { ledger, clusters: [{ name: "a", ...entry }] }));
  await expect.poll(daemon.health).toBe(200);
  const withB = writeConfig({
    ledger,
    clusters: [
      { name: "a", ...entry },
      { name: "b", ...structuredClone(entry) },
    ],
  });
  expect(await ipledger(["verify", "--config", withB, "--cluster", "a"])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("nothing is issued until b/claim-binding, b/in-use is imported"),
  });
  await inProcess(["freeze", "--config", daemon.configFile, "--reason", "audit"]);
  expect(await verify(daemon.configFile, "30s")).toMatchObject({
    code: 0,
    "claim-binding": { text: expect.stringContaining("frozen") },
    "prefix-allocation": { text: expect.stringContaining("idles until the cluster has the CRDs of ipprefixes") },
  });
});

it("blames no ledger when only the forwarder cannot answer, and is not held up by probes that were left behind", async () => {
  const left = numbered(70, "").flatMap((i) => [
    [`a.${i.padStart(32, "0")}.request`, JSON.stringify({ expires: new Date().toISOString() })],
    [`a.${i.padStart(32, "0")}.forwarder`, '{"isSent":true}'],
  ]);
  await cluster.create({ kind: "ConfigMap", metadata: { name: "ipledger-probe" }, data: Object.fromEntries(left) });
  const rig = await openRig([{ cluster, functions: { "claim-binding": {} } }]);
  rig.intercept = (request, send) =>
    JSON.stringify(request.body ?? "").includes(".forwarder") ? { status: 403, body: "" } : send();
  rig.run();
  await expect
    .poll(() => verify(rig.configFile, "2s"))
    .toMatchObject({ "claim-binding": failed("write", /the function answered, and the forwarder did not/) });
});

it("stays healthy under roles that allow no probes, and says to upgrade the chart", async () => {
  // The rights on all ConfigMaps, which NetworkClaims need, would allow probes too.
  await revoke(
    ({ resources, resourceNames }) => resourceNames?.includes("ipledger-probe") ?? resources.includes("configmaps"),
  );
  const daemon = await run();
  await cluster.create(ipPool("10.0.0.0/24"), claim("c"));
  await expect.poll(() => bindings(cluster)).toEqual({ c: "10.0.0.1" });
  await expect.poll(daemon.health).toBe(200);
  expect((await verify(daemon.configFile, "1s"))["claim-binding"]).toMatchObject(failed("event", /upgrade the chart/));
  expect(daemon.output).toMatch(/"severity":"(WARNING|ERROR)".*ipledger-probe/);
  expect(await ipledger(["verify", "--config", daemon.configFile])).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/FAILED +none[\s\S]*403[\s\S]*your own access/),
  });
  expect(await ipledger(["verify", "--config", daemon.configFile, "--timeout", "soon"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('--timeout: "soon" is not a duration'),
  });
});
