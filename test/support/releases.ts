/** Earlier releases, built from this repository's history with their own dependencies. */
import { execFile, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { packagePath } from "../../testkit/manifests.ts";
import { cacheFolder } from "../../testkit/servers.ts";

/** The last release that wrote ledger format 1. */
export const FORMAT_1_RELEASE = "bebe47a";

/** The last release that wrote ledger format 2. In it, in-use was off by default. */
export const FORMAT_2_RELEASE = "2370b5c";

export const FETCH_HISTORY = "run the tests in a git clone with its whole history";

export const isInHistory = (commit) =>
  spawnSync("git", ["cat-file", "-e", commit], { cwd: packagePath() }).status === 0;

/** Returns the release's folder. It is built once, and kept beside the servers. */
export async function buildRelease(commit) {
  const folder = join(cacheFolder(), `release-${commit}`);
  if (existsSync(join(folder, ".installed"))) return folder;
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  const script = 'git -C "$1" archive "$2" | tar -x && npm ci --ignore-scripts --include=dev && npm run build';
  await promisify(execFile)("sh", ["-c", script, "sh", packagePath(), commit], { cwd: folder });
  writeFileSync(join(folder, ".installed"), "");
  return folder;
}
