/** Optional programs that some suites need. Run as a script, it installs them all from conda-forge, and NetBox from PyPI. */
import { execFileSync } from "node:child_process";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { cacheFolder, installFromCondaForge } from "../../testkit/servers.ts";

const TOOLS = {
  moto: ["moto"],
  deploy: ["opentofu", "terraform-provider-google=7", "tflint", "kubernetes-helm", "nodejs=24"],
  examples: ["terraform-provider-kubernetes=3", "flux"],
  netbox: ["python=3.12", "redis-server", "uv"],
};

export const INSTALL_TOOLS = "install micromamba and run: npx tsx test/support/tools.ts";

/** A path inside an installed tool's environment, or undefined. */
export function toolPath(tool, ...parts) {
  return existsSync(join(cacheFolder(), tool, ".installed")) ? join(cacheFolder(), tool, ...parts) : undefined;
}

if (process.argv[1] === import.meta.filename) {
  for (const [tool, packages] of Object.entries(TOOLS)) {
    if (!(await installFromCondaForge(join(cacheFolder(), tool), packages, console.error)))
      throw new Error("micromamba, mamba or conda is needed");
  }
  // NetBox asks for a build of its database driver that needs a compiler. The driver's makers also publish it built.
  const overrides = toolPath("netbox", "overrides.txt");
  writeFileSync(overrides, "psycopg[binary,pool]\n");
  const args = [
    "--quiet",
    "--compile-bytecode",
    "--python",
    toolPath("netbox", "bin", "python"),
    "--override",
    overrides,
  ];
  execFileSync(toolPath("netbox", "bin", "uv"), ["pip", "install", ...args, "netbox==4.7.3"], { stdio: "inherit" });
}
