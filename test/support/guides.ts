/** Runs the commands of the docs, as they stand in those pages. */
import { execFile } from "node:child_process";
import { readFileSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { expect } from "vitest";
import { packagePath } from "../../testkit/manifests.ts";
import { Daemon } from "../../testkit/processes.ts";
import { stopAfterTest } from "./fixtures.ts";
import { BIN } from "./processes.ts";
import { scratch } from "./scratch.ts";

export function blocksOf(page, heading) {
  const section = readFileSync(packagePath("docs", page), "utf8")
    .split(/^## /m)
    .find((each) => each.startsWith(heading));
  return [...section.matchAll(/^( *)```sh\n([^`]*)```/gm)].map(([, indent, block]) =>
    block.replaceAll(new RegExp(`^${indent}`, "gm"), ""),
  );
}

export function shellIn(cluster, configFile, variables = {}) {
  const cwd = scratch();
  symlinkSync(BIN, join(cwd, "ipledger"));
  const PATH = [cwd, dirname(cluster.servers.apiServer), process.env.PATH].join(":");
  const env = {
    ...process.env,
    PATH,
    HOME: cwd,
    KUBECONFIG: cluster.plane.kubeconfig,
    IPLEDGER_CONFIG_FILE: configFile,
    ...variables,
  };
  const run = async (block) => {
    const result = await promisify(execFile)("bash", ["-e", "-c", block], { cwd, env }).catch((error) => error);
    expect(result.code ?? 0, result.stdout + result.stderr).toBe(0);
    return result.stdout;
  };
  return Object.assign(run, {
    cwd,
    start: (block) => stopAfterTest(new Daemon("bash", ["-c", `exec ${block}`], { cwd, env, keepBytes: 1e6 })),
  });
}
