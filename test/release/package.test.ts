// @module-tag slow
import { execFile } from "node:child_process";
import { cpSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { beforeAll, describe, expect, it } from "vitest";
import { packagePath } from "../../testkit/manifests.ts";
import { Daemon } from "../../testkit/processes.ts";
import { bindings, claim, ipPool } from "../support/claims.ts";
import { stopAfterTest, useCluster } from "../support/fixtures.ts";
import { describeIf } from "../support/needs.ts";
import { ipledger } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { INSTALL_TOOLS, toolPath } from "../support/tools.ts";

const cluster = useCluster("cluster-api", "ippool");
const run = async (program, args, cwd) => (await promisify(execFile)(program, args, { cwd })).stdout;
const installed = {};

beforeAll(async () => {
  // From a copy: packing runs `prepare`, which would rebuild the dist folder that other tests are using.
  const [source, target] = [scratch(), scratch()];
  const { scripts: _, ...manifest } = (await import("../../package.json")).default;
  for (const path of ["dist", "examples", "infra", "README.md"])
    cpSync(packagePath(path), join(source, path), { recursive: true });
  writeFileSync(join(source, "package.json"), JSON.stringify(manifest));
  const [{ filename, files, size }] = Object.values(JSON.parse(await run("npm", ["pack", "--json"], source)));
  await run("npm", ["install", "--prefix", target, "--prefer-offline", "--no-audit", join(source, filename)], target);
  Object.assign(installed, {
    files: files.map(({ path }) => path),
    size,
    bin: join(target, "node_modules", ".bin", "ipledger"),
  });
});

it("ships the command, the examples and their CRDs, and nothing else", () => {
  expect(new Set(installed.files.map(dirname))).toEqual(
    new Set([
      ".",
      "dist/cli",
      "dist/cli/page",
      "examples",
      "examples/new-cluster",
      "examples/new-cluster/metallb",
      "examples/vm-address",
      "infra/crds",
      "infra/policy",
    ]),
  );
  expect(installed.size).toBeLessThan(3_000_000);
});

function runsOutsideTheCheckout(node) {
  it("runs the demo, and serves a cluster and the page", async () => {
    expect(await ipledger(["demo"], { bin: installed.bin, node, cwd: scratch() })).toMatchObject({
      code: 0,
      stdout: expect.stringContaining("Failover"),
    });
    const daemon = stopAfterTest(
      new Daemon(node, [installed.bin, "run", "--kubeconfig", cluster.kubeconfig, "--ui", "0"], { cwd: scratch() }),
    );
    await cluster.create(ipPool("10.0.0.0/24"), claim("c"));
    await expect.poll(() => bindings(cluster)).toEqual({ c: "10.0.0.1" });
    const [url] = /http:\/\/127.0.0.1:\d+\//.exec(daemon.output);
    expect(await (await fetch(`${url}page.js`)).text()).toContain("Waiting for an address");
    expect(await (await fetch(`${url}api/v1/whois?q=10.0.0.1`)).json()).toMatchObject({ items: [{ name: "c" }] });
    expect(
      daemon.output
        .trim()
        .split("\n")
        .filter((line) => !line.startsWith("{")),
    ).toEqual([]);
  });
}
describe(`installed, on Node ${process.versions.node}`, () => runsOutsideTheCheckout(process.execPath));
describeIf(toolPath("deploy"), INSTALL_TOOLS, "installed, on Node 24", () =>
  runsOutsideTheCheckout(toolPath("deploy", "bin", "node")),
);
