/** `cluster entry` and `cluster kubeconfig`, where the rehearsal does not take them, and what a deployed function refuses. */
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { parse, stringify } from "yaml";
import { serveOnLoopback } from "../../testkit/stand-ins/http.ts";
import { ACCOUNTS } from "../support/access.ts";
import { stopAfterTest, useCluster } from "../support/fixtures.ts";
import { describeWithEmulators } from "../support/needs.ts";
import { ipledger, logLines, newFirestore, startFunction } from "../support/processes.ts";
import { startProxies } from "../support/proxies.ts";
import { scratch } from "../support/scratch.ts";

const cluster = useCluster("ippool");
const cli = (...args) => ipledger(["cluster", ...args], { env: { KUBECONFIG: cluster.plane.kubeconfig } });
const refusal = (text) => ({ code: 2, stdout: "", stderr: expect.stringContaining(text) });

function kubeconfigWith(clusterFields, user) {
  const [file, config] = [join(scratch(), "kubeconfig"), parse(readFileSync(cluster.plane.kubeconfig, "utf8"))];
  config.clusters[0].cluster = { ...config.clusters[0].cluster, ...clusterFields };
  config.users[0].user = user ?? config.users[0].user;
  writeFileSync(file, stringify(config));
  return file;
}

it("prints an entry, and nothing at all when something is wrong", async () => {
  const { stdout, stderr } = await cli(
    "entry",
    "--function",
    "machine-ip",
    "node-pod-cidr",
    "--space",
    "no",
    "--joining",
  );
  expect(parse(stdout, { version: "1.1" })).toEqual({
    ...{
      context: "local",
      space: "no",
      joining: true,
      issuer_uri: "https://127.0.0.1",
      jwks_json: expect.stringContaining('"kty":"EC"'),
    },
    functions: { "machine-ip": {}, "node-pod-cidr": {} },
  });
  expect(stderr).toBe("warning: machine-ip needs settings: add them to the entry, as docs/machine-ip.md says\n");
  expect(await cli("entry")).toMatchObject(refusal("name the functions with --function"));
  expect(await cli("entry", "--function", "claim-bindings")).toMatchObject(refusal('did you mean "claim-binding"'));
  expect(await cli("entry", "--space", "DC 1")).toMatchObject(refusal("--space: must be"));
});

it("gives a GKE cluster its endpoint, its project and its issuer, and no keys", async () => {
  const issuer = "https://container.googleapis.com/v1/projects/other/locations/europe-west1/clusters/c";
  const gke = stopAfterTest(
    await serveOnLoopback("application/json", () => ({ status: 200, body: JSON.stringify({ issuer }) })),
  );
  const proxies = stopAfterTest(await startProxies());
  const kubeconfig = kubeconfigWith({
    server: gke.url.replace("127.0.0.1", "gke-1.gke.goog"),
    "proxy-url": `socks5://${proxies.socks}`,
  });
  expect(parse((await cli("entry", "--kubeconfig", kubeconfig, "--function", "claim-binding")).stdout)).toEqual({
    ...{ context: "local", project: "other", gke_endpoint: "gke-1.gke.goog", issuer_uri: issuer },
    functions: { "claim-binding": {} },
  });
});

it("prints a kubeconfig only with a token that is one, and that the server takes", async () => {
  const path = "/api/v1/namespaces/default/secrets";
  const setToken = (token) =>
    cluster.send("PATCH", `${path}/ipledger-functions`, { stringData: { token, "ca.crt": "its own" } });
  expect(await cli("kubeconfig", "-n", "default")).toMatchObject(refusal("install the chart first"));
  await cluster.send("POST", path, { metadata: { name: "ipledger-functions" } });
  await setToken('x", exec: {command: sh}, y: "');
  expect(await cli("kubeconfig", "-n", "default")).toMatchObject(refusal("is not a service account's token"));
  await setToken("a.b.c");
  expect(await cli("kubeconfig", "-n", "default")).toMatchObject({
    code: 1,
    stdout: "",
    stderr: expect.stringContaining("401"),
  });
  const token = await cluster.token(ACCOUNTS.functionsKubeconfig);
  await setToken(token);
  expect(await cli("kubeconfig", "-n", "default", "--server", "http://10.0.0.1")).toMatchObject(
    refusal("https://HOST"),
  );
  const { clusters, users } = parse(
    (await cli("kubeconfig", "-n", "default", "--server", "https://10.0.0.1:6443/")).stdout,
  );
  expect([clusters[0].cluster, users[0].user]).toEqual([
    { server: "https://10.0.0.1:6443", "certificate-authority-data": btoa("its own") },
    { token },
  ]);
});

describeWithEmulators("a deployed function", () => {
  it("runs no program and reads no file that a kubeconfig names", async () => {
    const [ran, file] = [join(scratch(), "ran"), cluster.plane.kubeconfig];
    const exec = {
      apiVersion: "client.authentication.k8s.io/v1",
      command: "touch",
      args: [ran],
      interactiveMode: "Never",
    };
    const kubeconfigs = {
      exec: kubeconfigWith({}, { exec }),
      tokenFile: kubeconfigWith({}, { tokenFile: file }),
      "client-certificate": kubeconfigWith({}, { "client-certificate": file, "client-key": file }),
      "certificate-authority": kubeconfigWith({
        "certificate-authority": file,
        "certificate-authority-data": undefined,
      }),
    };
    const clusters = Object.entries(kubeconfigs).map(([field, kubeconfig]) => ({
      name: field.toLowerCase(),
      kubeconfig,
      functions: { "claim-binding": {} },
    }));
    const served = stopAfterTest(await startFunction("claim-binding", { ledger: newFirestore(), clusters }));
    for (const { name } of clusters) expect(await served.push(name, { kind: "Sweep", name: "all" })).toBe(503);
    await expect
      .poll(() => logLines(served).map(({ message }) => message))
      .toEqual(
        Object.keys(kubeconfigs).map((field) =>
          expect.stringContaining(`${field}: a deployed function runs no program`),
        ),
      );
    expect(existsSync(ran)).toBe(false);
  });
});
