/** Runs the commands of "Give a new cluster its network", as they stand in that page. */
// @module-tag slow
import { cpSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { packagePath, parseManifests } from "../../testkit/manifests.ts";
import { inProcess } from "../support/commands.ts";
import { stopAfterTest, useCluster } from "../support/fixtures.ts";
import { blocksOf, shellIn } from "../support/guides.ts";
import { describeIf } from "../support/needs.ts";
import { startByRun } from "../support/processes.ts";
import { scratch } from "../support/scratch.ts";
import { INSTALL_TOOLS, toolPath } from "../support/tools.ts";

const PAGE = "network-claims.md";
const page = readFileSync(packagePath("docs", PAGE), "utf8");

describeIf(toolPath("examples") && toolPath("deploy"), INSTALL_TOOLS, "the page", () => {
  const cluster = useCluster("cluster-api", "in-cluster", "flux");

  it("gives values to clusterctl's variables, to Flux and to ten VMs", async () => {
    const { configFile } = stopAfterTest(await startByRun(cluster, { "claim-binding": {} }));
    const sh = shellIn(cluster, configFile, {
      TF_CLI_CONFIG_FILE: "tofurc",
      KUBE_CONFIG_PATH: cluster.plane.kubeconfig,
    });
    const write = (name, text) => writeFileSync(join(sh.cwd, name), text, { mode: 0o755 });
    for (const folder of ["infra", "examples"]) symlinkSync(packagePath(folder), join(sh.cwd, folder));
    symlinkSync(toolPath("examples", "bin", "flux"), join(sh.cwd, "flux"));
    symlinkSync(toolPath("deploy", "bin", "tofu"), join(sh.cwd, "tofu"));
    write("clusterctl", '#!/bin/sh\nflux envsubst --strict < "$4"\n');

    const [shown] = /CONTROL_PLANE_ENDPOINT_IP=[^`]*\d/.exec(page);
    expect(await sh(blocksOf(PAGE, "Claim the network").join(""))).toContain(shown.replaceAll(/^ +/gm, ""));
    const [generated, built] = await Promise.all(blocksOf(PAGE, "Use the values").map(sh));
    expect(parseManifests(built.replace(/.* created\n/, ""))).toMatchObject([
      { spec: { addresses: ["10.30.0.3-10.30.0.18"] } },
    ]);
    expect((await cluster.create(...parseManifests(generated))).spec).toMatchObject({
      controlPlaneEndpoint: { host: "10.30.0.2" },
      clusterNetwork: { pods: { cidrBlocks: ["100.64.0.0/16"] } },
    });

    write("tofurc", `provider_installation {\n filesystem_mirror {\n path = "${mirror()}"\n }\n}\n`);
    write("main.tf", /```hcl\n([^`]*)/.exec(page)[1]);
    await sh("tofu init && tofu apply -auto-approve");
    expect(JSON.parse(await sh("tofu output -json addresses")).sort()).toEqual(
      Array.from({ length: 10 }, (_, i) => `10.30.0.${19 + i}/24 via 10.30.0.1`),
    );
    const used = async () =>
      JSON.parse((await inProcess(["pools", "nodes", "-o", "json"], { config: configFile })).stdout).used;
    expect([await sh("tofu apply -auto-approve -no-color"), await used()]).toEqual([
      expect.stringContaining("0 added, 0 changed, 0 destroyed"),
      27,
    ]);
    await sh("tofu destroy -auto-approve");
    expect(await used()).toBe(17);
  });
});

/** OpenTofu looks for `hashicorp/kubernetes` under its own registry's name. */
function mirror() {
  const folder = scratch();
  cpSync(toolPath("examples", "plugins", "registry.terraform.io"), join(folder, "registry.opentofu.org"), {
    recursive: true,
  });
  return folder;
}
