/** Finds etcd and kube-apiserver, or fetches them once into the user's cache. */
import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { parse as parseYaml } from "yaml";
import * as z from "zod";
import { messageOf } from "../shared/base/errors.ts";
import { parse } from "../shared/base/schema.ts";

const KUBERNETES = "1.34";
const ENVTEST_INDEX = "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml";

export interface Servers {
  etcd: string;
  apiServer: string;
}

export type Progress = (message: string) => void;

export function findProgram(name: string, folders = (process.env.PATH ?? "").split(delimiter)): string | undefined {
  return folders
    .filter(Boolean)
    .map((folder) => join(folder, name))
    .find((file) => existsSync(file));
}

export function cacheFolder(env: NodeJS.ProcessEnv = process.env): string {
  return join(env.XDG_CACHE_HOME || join(homedir(), ".cache"), "ipledger");
}

export async function obtainServers(progress: Progress, env: NodeJS.ProcessEnv = process.env): Promise<Servers> {
  const inFolders = (folders: string[]): Servers | undefined => {
    const [etcd, apiServer] = [findProgram("etcd", folders), findProgram("kube-apiserver", folders)];
    return etcd && apiServer ? { etcd, apiServer } : undefined;
  };
  const required = (folder: string, where: string): Servers => {
    const servers = inFolders([folder]);
    if (!servers) throw new Error(`${where} has no etcd and kube-apiserver in ${folder}`);
    return servers;
  };
  if (env.KUBEBUILDER_ASSETS) return required(env.KUBEBUILDER_ASSETS, "KUBEBUILDER_ASSETS");
  const path = (env.PATH ?? "").split(delimiter);
  const [conda, envtest] = [
    join(cacheFolder(env), `conda-${KUBERNETES}`),
    join(cacheFolder(env), `envtest-${KUBERNETES}`),
  ];
  const present =
    inFolders(path) ?? (isInstalled(conda) ? inFolders([join(conda, "bin")]) : undefined) ?? inFolders([envtest]);
  if (present) return present;

  try {
    const packages = ["etcd", `kubernetes-server=${KUBERNETES}`, `kubernetes-client=${KUBERNETES}`];
    if (await installFromCondaForge(conda, packages, progress, path))
      return required(join(conda, "bin"), "conda-forge's package");
  } catch (error) {
    progress(`That failed: ${messageOf(error)}`);
  }
  await downloadEnvtest(envtest, env.IPLEDGER_ENVTEST_INDEX || ENVTEST_INDEX, progress);
  return required(envtest, "the envtest release");
}

/** A conda environment cannot be moved into place, so a mark tells a whole one from an interrupted one. */
function isInstalled(prefix: string): boolean {
  return existsSync(join(prefix, ".installed"));
}

/** Returns false when there is no micromamba, mamba or conda to do it with. */
export async function installFromCondaForge(
  prefix: string,
  packages: string[],
  progress: Progress,
  path?: string[],
): Promise<boolean> {
  if (isInstalled(prefix)) return true;
  const installer = ["micromamba", "mamba", "conda"].map((name) => findProgram(name, path)).find(Boolean);
  if (!installer) return false;
  progress(`Installing ${packages.join(", ")} from conda-forge into ${prefix} (once)…`);
  rmSync(prefix, { recursive: true, force: true });
  await runToEnd(installer, [
    "create",
    "--yes",
    "--prefix",
    prefix,
    "--override-channels",
    "--channel",
    "conda-forge",
    ...packages,
  ]);
  writeFileSync(join(prefix, ".installed"), "");
  return true;
}

const envtestIndex = z.object({
  releases: z.record(z.string(), z.record(z.string(), z.object({ hash: z.string(), selfLink: z.url() }))),
});

async function downloadEnvtest(target: string, indexUrl: string, progress: Progress): Promise<void> {
  const { releases } = parse(envtestIndex, parseYaml((await download(indexUrl)).toString()));
  const platform = `${process.platform}-${process.arch === "x64" ? "amd64" : process.arch}`;
  const [newest] = Object.keys(releases)
    .filter((version) => new RegExp(`^v${KUBERNETES}\\.\\d+$`).test(version))
    .sort((a, b) => b.localeCompare(a, "en", { numeric: true }));
  const release = releases[newest ?? ""]?.[`envtest-${newest}-${platform}.tar.gz`];
  if (!release) throw new Error(`envtest has no Kubernetes ${KUBERNETES} for ${platform}: set KUBEBUILDER_ASSETS`);
  progress(`Downloading envtest ${newest} into ${target} (once)…`);
  const archive = await download(release.selfLink, progress);
  if (createHash("sha512").update(archive).digest("hex") !== release.hash) {
    throw new Error(`${release.selfLink} does not match its published checksum, so it was not installed`);
  }
  mkdirSync(dirname(target), { recursive: true });
  const staging = mkdtempSync(`${target}.`);
  try {
    writeFileSync(join(staging, "envtest.tar.gz"), archive);
    await runToEnd("tar", ["-xzf", join(staging, "envtest.tar.gz"), "-C", staging]);
    rmSync(target, { recursive: true, force: true });
    renameSync(join(staging, "controller-tools", "envtest"), target);
  } finally {
    rmSync(staging, { recursive: true, force: true });
  }
}

async function download(url: string, progress?: Progress): Promise<Buffer> {
  const advice = "Install micromamba, or put etcd and kube-apiserver on PATH or in KUBEBUILDER_ASSETS";
  const response = await fetch(url).catch((error: Error) => {
    throw new Error(`cannot download ${url}: ${messageOf(error.cause ?? error)}. ${advice}`);
  });
  if (!response.ok || !response.body) throw new Error(`cannot download ${url}: HTTP ${response.status}. ${advice}`);
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  for await (const chunk of response.body) {
    chunks.push(chunk);
    const tensBefore = Math.floor(bytes / 1e7);
    bytes += chunk.length;
    if (Math.floor(bytes / 1e7) > tensBefore) progress?.(`  ${Math.round(bytes / 1e6)} MB`);
  }
  return Buffer.concat(chunks);
}

/** On a terminal the program shows its own progress. Elsewhere only its errors are shown. */
async function runToEnd(program: string, args: string[]): Promise<void> {
  const [code] = await once(
    spawn(program, args, { stdio: ["ignore", process.stderr.isTTY ? 2 : "ignore", 2] }),
    "close",
  );
  if (code !== 0) throw new Error(`${program} exited with ${code}`);
}
