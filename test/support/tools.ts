/** Optional programs that some suites need. Run as a script, it installs them all from conda-forge. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { cacheFolder, installFromCondaForge } from "../../testkit/servers.ts";

const TOOLS = {
  moto: ["moto"],
  deploy: ["opentofu", "terraform-provider-google=7", "tflint", "kubernetes-helm", "nodejs=24"],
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
}
