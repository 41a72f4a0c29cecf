import { join } from "node:path";
import { packagePath } from "./manifests.ts";
import { Daemon, freePort } from "./processes.ts";

export interface LaunchOptions {
  /** The folder whose node_modules has functions-framework. */
  modules?: string;
  node?: string;
  nodeArgs?: string[];
  port?: number;
}

/** The built function in `folder`, on loopback, under functions-framework's own launcher. */
export async function launchFunction(
  folder: string,
  env: NodeJS.ProcessEnv,
  { modules = packagePath(), node = process.execPath, nodeArgs = [], ...options }: LaunchOptions = {},
): Promise<Daemon & { url: string }> {
  const port = options.port ?? (await freePort());
  const launcher = join(modules, "node_modules", ".bin", "functions-framework");
  const args = ["--require", packagePath("testkit", "loopback-only.cjs"), ...nodeArgs, launcher];
  const daemon = new Daemon(node, [...args, "--target=reconcile", `--port=${port}`], {
    cwd: folder,
    keepBytes: 2e7,
    env,
  });
  await daemon.ready(() => daemon.output.includes("Serving function"));
  return Object.assign(daemon, { url: `http://127.0.0.1:${port}` });
}
