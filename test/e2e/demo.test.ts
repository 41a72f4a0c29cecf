import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { describe, expect, it, onTestFinished } from "vitest";
import { stringify } from "yaml";
import { FUNCTIONS } from "../../functions/registry.ts";
import { packagePath } from "../../testkit/manifests.ts";
import { findProgram, obtainServers } from "../../testkit/servers.ts";
import { describeWithEmulators } from "../support/needs.ts";
import { startPage } from "../support/page.ts";
import { ipledger } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";

const processesIn = (folder) =>
  execFileSync("ps", ["-Aww", "-o", "args"])
    .toString()
    .split("\n")
    .filter((line) => line.includes(folder));

it("prints what the README shows, exits 0, and leaves no process or file behind", async () => {
  const folder = scratch();
  const { code, stdout, stderr } = await ipledger(["demo"], { env: { TMPDIR: folder } });
  expect(code, stderr).toBe(0);
  expect(stdout).toContain("192.168.101.249");
  expect(readFileSync(packagePath("README.md"), "utf8")).toContain(stdout.trim());
  expect([processesIn(folder), readdirSync(folder)]).toEqual([[], []]);
});

describeWithEmulators("with --cloud", () => {
  it(
    "binds the same addresses in the deployed shape, shows one claim's log lines, and ends with verify",
    { tags: ["slow"] },
    async () => {
      const folder = scratch();
      const { code, stdout, stderr } = await ipledger(["demo", "--cloud"], { env: { TMPDIR: folder } });
      expect(code, stderr).toBe(0);
      const [addresses, trace, probes] = stdout.split(/One more claim|\$ ipledger verify/);
      expect(readFileSync(packagePath("README.md"), "utf8")).toContain(addresses.trim());
      expect(trace).toMatch(/forwarder .* announced/);
      expect(trace).toMatch(/claim-binding .*worker-1 +bound +bound to 192.168.101.251/);
      expect(probes.match(/passed +write/g)).toHaveLength(FUNCTIONS.length);
      expect([processesIn(folder), readdirSync(folder)]).toEqual([[], []]);
    },
    300_000,
  );
});

it("says how to get the emulators that --cloud needs", async () => {
  expect(await ipledger(["demo", "--cloud"], { env: { PATH: "" } })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("gcloud components install cloud-firestore-emulator pubsub-emulator"),
  });
});

it("stays up with its page, and leaves no server behind even when it is killed outright", async () => {
  const folder = scratch();
  const demo = await startPage(["demo", "--stay"], { env: { TMPDIR: folder } });
  expect(processesIn(folder)).toHaveLength(2);
  expect(await Promise.all(["findings", "whois?q=192.168.101.249"].map(demo.api))).toMatchObject([
    { items: [{ cluster: "prod-a", reason: "Quarantined" }] },
    { items: [{ cluster: "demo", name: "worker-0" }] },
  ]);
  await demo.stop("SIGKILL");
  await expect.poll(() => processesIn(folder)).toEqual([]);
});

describe("with no servers and no conda", () => {
  async function release(hashOf) {
    const folder = scratch();
    mkdirSync(join(folder, "controller-tools", "envtest"), { recursive: true });
    for (const name of ["etcd", "kube-apiserver"])
      writeFileSync(join(folder, "controller-tools", "envtest", name), name);
    const archive = execFileSync("tar", ["-cz", "-C", folder, "controller-tools"]);
    const requests = [];
    const server = createServer((request, response) => {
      requests.push(request.url);
      const file = (version) => ({
        [`envtest-${version}-${process.platform}-${process.arch.replace("x64", "amd64")}.tar.gz`]: {
          hash: hashOf(archive),
          selfLink: `${url}/${version}`,
        },
      });
      response.end(
        request.url === "/index"
          ? stringify({
              releases: Object.fromEntries(["v1.34.2", "v1.34.10", "v1.35.0"].map((each) => [each, file(each)])),
            })
          : archive,
      );
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => server.close());
    const url = `http://127.0.0.1:${server.address().port}`;
    return { requests, env: { PATH: "", XDG_CACHE_HOME: scratch(), IPLEDGER_ENVTEST_INDEX: `${url}/index` } };
  }

  it("downloads the envtest release once", async () => {
    const { env, requests } = await release((archive) => createHash("sha512").update(archive).digest("hex"));
    const servers = await obtainServers(() => {}, env);
    expect(readFileSync(servers.apiServer, "utf8")).toBe("kube-apiserver");
    expect(await obtainServers(() => {}, env)).toEqual(servers);
    expect(requests).toEqual(["/index", "/v1.34.10"]);
  });

  it("installs nothing from a download with the wrong checksum", async () => {
    const { env } = await release(() => "0".repeat(128));
    await expect(obtainServers(() => {}, env)).rejects.toThrow("does not match its published checksum");
    expect(readdirSync(env.XDG_CACHE_HOME)).toEqual([]);
  });
});

it("prefers KUBEBUILDER_ASSETS, then PATH", async () => {
  const folder = scratch();
  await expect(obtainServers(() => {}, { KUBEBUILDER_ASSETS: folder })).rejects.toThrow(
    `KUBEBUILDER_ASSETS has no etcd and kube-apiserver in ${folder}`,
  );
  for (const name of ["etcd", "kube-apiserver"]) symlinkSync(findProgram("sh"), join(folder, name));
  for (const env of [{ KUBEBUILDER_ASSETS: folder }, { PATH: folder }])
    expect((await obtainServers(() => {}, env)).etcd).toBe(join(folder, "etcd"));
});
