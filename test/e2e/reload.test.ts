/** `run` follows its config and its kubeconfigs, and says when it serves only a part of a space. */

import { copyFileSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { stringify } from "yaml";
import { freePort } from "../../testkit/processes.ts";
import { bindings, claim, ipPool } from "../support/claims.ts";
import { inProcess } from "../support/commands.ts";
import { stopAfterTest, useCluster } from "../support/fixtures.ts";
import { logLines, startIpledger, startService, writeConfig } from "../support/processes.ts";
import { startRelay } from "../support/proxies.ts";
import { scratch } from "../support/scratch.ts";

const [a, b] = [0, 1].map(() => useCluster("cluster-api", "ippool"));
const entry = (name, { kubeconfig }, more) => ({
  name,
  kubeconfig,
  space: "dc1",
  functions: { "claim-binding": {} },
  ...more,
});
const said = (daemon, reason) => logLines(daemon).flatMap((line) => (line.reason === reason ? [line.message] : []));

async function bind(cluster, name) {
  await cluster.create(claim(name));
  await expect.poll(() => bindings(cluster)).toHaveProperty(name);
  return (await bindings(cluster))[name];
}

async function start(...clusters) {
  for (const cluster of [a, b]) await cluster.create(ipPool("10.0.0.0/24"));
  const ledger = { path: scratch() };
  const daemon = stopAfterTest(await startService("run", { ledger, clusters }));
  expect(await bind(a, "first")).toBe("10.0.0.1");
  return Object.assign(daemon, {
    write: (entries, more) => writeFileSync(daemon.configFile, stringify({ ledger, clusters: entries, ...more })),
    cli: (...args) => inProcess([...args, "-c", daemon.configFile]),
    refuses: (cause) => expect.poll(() => said(daemon, "ConfigRefused").at(-1)).toMatch(cause),
  });
}

it("keeps its config while the new one is broken, and serves an added cluster once it is not", async () => {
  const daemon = await start(entry("a", a));
  daemon.write([entry("a", a), entry("b", b, { spaec: "dc1" })]);
  await daemon.refuses(/the old one stays in force: .*ipledger.yaml:\d+: clusters\[1\]: unknown key "spaec"/);
  expect([await bind(a, "second"), await daemon.health()]).toEqual(["10.0.0.2", 200]);
  expect(await daemon.metrics()).toMatch(/^ipledger_problem.*"ConfigRefused"} 1/m);
  daemon.write([entry("a", a), entry("b", b)]);
  expect(await bind(b, "third")).toBe("10.0.0.3");
  expect([said(daemon, "ConfigRefused").length, said(daemon, "ConfigChanged").length]).toEqual([1, 1]);
  expect(await daemon.metrics()).not.toContain("ConfigRefused");
});

it("refuses a config that would stop it from serving, until the ledger agrees", { tags: ["slow"] }, async () => {
  const daemon = await start(entry("a", a));
  daemon.write([entry("a", a), entry("b", { kubeconfig: "/absent" })]);
  await daemon.refuses("cluster b: kubeconfig /absent does not exist");
  daemon.write([entry("a", a)], { ledger: { path: scratch() } });
  await daemon.refuses("another ledger or logProject takes a restart");
  rmSync(daemon.configFile);
  await daemon.refuses("cannot read");
  daemon.write([entry("a", a, { space: "dc2" })]);
  await daemon.refuses("cluster move a --to dc2");
  expect(await bind(a, "second")).toBe("10.0.0.2");
  await daemon.cli("cluster", "move", "a", "--to", "dc2", "--yes");
  expect(await bind(a, "third")).toBe("10.0.0.3");
  daemon.write([entry("prod", a, { space: "dc2" })]);
  await daemon.refuses("cluster rename a prod");
  await daemon.cli("cluster", "rename", "a", "prod", "--yes");
  expect([await bind(a, "fourth"), (await daemon.cli("check")).code]).toEqual(["10.0.0.4", 0]);
});

it("follows a kubeconfig to another address", { tags: ["slow"] }, async () => {
  const [relay, kubeconfig] = [stopAfterTest(await startRelay(a.plane.ports.api)), join(scratch(), "kubeconfig")];
  copyFileSync(a.plane.writeKubeconfig("relayed", await a.token(), relay.port), kubeconfig);
  const daemon = await start(entry("a", { kubeconfig }));
  relay.stop();
  await expect.poll(daemon.health).toBe(503);
  writeFileSync(kubeconfig, readFileSync(a.kubeconfig));
  expect(await bind(a, "second")).toBe("10.0.0.2");
});

it("is loud while nobody serves a cluster of its space, and unhealthy if that space is open", {
  tags: ["slow"],
}, async () => {
  const [configFile, port] = [writeConfig({ clusters: [entry("a", a), entry("b", b)] }), await freePort()];
  const run = (name, ...more) => stopAfterTest(startIpledger(["run", "-c", configFile, "--cluster", name, ...more]));
  const health = async () => (await fetch(`http://127.0.0.1:${port}/healthz`)).json();
  const [daemon, unserved] = [run("a", "--health", `${port}`), [{ cluster: "b", reason: "ClusterUnserved" }]];
  await expect
    .poll(() => said(daemon, "ClusterUnserved").join())
    .toMatch(/nobody serves cluster b.* nothing is issued/);
  expect(await health()).toMatchObject({ healthy: true, warnings: unserved });
  await inProcess(["import", "-c", configFile]);
  await expect.poll(health).toMatchObject({ healthy: false, problems: unserved });
  expect(logLines(daemon).findLast(({ reason }) => reason === "ClusterUnserved").severity).toBe("ERROR");
  run("b");
  await expect.poll(health).toMatchObject({ healthy: true, problems: [], warnings: [] });
});
