/** What every command starts from: the config, its ledger and its clusters. */

import { existsSync } from "node:fs";
import { hostname } from "node:os";
import { resolve } from "node:path";
import { type Command, Option } from "commander";
import { FUNCTIONS } from "../functions/registry.ts";
import { isImported } from "../shared/allocation/import.ts";
import { systemClock } from "../shared/base/clock.ts";
import { InputError, messageOf } from "../shared/base/errors.ts";
import { suggestion } from "../shared/base/schema.ts";
import { listSome, quote, shorten } from "../shared/base/text.ts";
import type { Context } from "../shared/controller/index.ts";
import { type Log, logTo } from "../shared/controller/log.ts";
import { connect, enabledIn, ledgerOver, workerFor } from "../shared/host/assemble.ts";
import { type ClusterConfig, type Config, parseConfig, readConfig } from "../shared/host/config.ts";
import { type Kube, KubeError } from "../shared/kube/index.ts";
import { loadKubeconfig } from "../shared/kube/kubeconfig/load.ts";
import { recordingCommand } from "../shared/ledger/commands.ts";
import { FORMAT } from "../shared/ledger/documents.ts";
import { type ClusterNames, type Ledger, LedgerUnavailable, recordNamed, type Store } from "../shared/ledger/index.ts";
import { MemoryStore } from "../shared/ledger/memory-store.ts";
import type { Worker } from "../shared/worker/worker.ts";
import { printError, printWarning, shellWords } from "./output.ts";

export interface FleetOptions {
  config?: string;
  kubeconfig?: string;
  context?: string;
  cluster?: string;
}

/** Without a config these run, since they need no settings. */
const DEFAULT_FUNCTIONS = ["claim-binding", "prefix-allocation"];

export function fleetCommand(root: Command, name: string, description: string, examples: string[]): Command {
  return withExamples(root.command(name).description(description), examples)
    .addOption(
      new Option("-c, --config <file>", "the config (default: kubectl's cluster, and a ledger in ./.ipledger)").env(
        "IPLEDGER_CONFIG_FILE",
      ),
    )
    .option("--cluster <name>", "only this cluster of the config")
    .option("--kubeconfig <file>", "the kubeconfig to use, for one cluster")
    .option("--context <name>", "the kubeconfig context to use, for one cluster");
}

export function withExamples(command: Command, examples: string[]): Command {
  return command.addHelpText("after", `\nExamples:\n${examples.map((example) => `  ipledger ${example}`).join("\n")}`);
}

export interface Selection {
  config: Config;
  /** The clusters to act on. The others still count as members of their spaces. */
  clusters: ClusterConfig[];
}

export async function select(options: FleetOptions): Promise<Selection> {
  const config = options.config === undefined ? configFromKubectl(options) : readConfig(options.config, FUNCTIONS);
  const clusters = config.clusters.filter(({ name }) => options.cluster === undefined || name === options.cluster);
  const [only, ...more] = clusters;
  if (!only) {
    const known = suggestion(
      options.cluster ?? "",
      config.clusters.map(({ name }) => name),
    );
    throw new InputError(`the config has no cluster ${quote(options.cluster ?? "")}${known}`);
  }
  if (options.kubeconfig || options.context) {
    if (more.length > 0) throw new InputError("--kubeconfig and --context are for one cluster: add --cluster NAME");
    only.kubeconfigSecret = undefined;
    if (options.kubeconfig)
      Object.assign(only, { kubeconfig: resolve(options.kubeconfig), gkeEndpoint: undefined, context: undefined });
    if (options.context) only.context = options.context;
  }
  return { config, clusters };
}

function configFromKubectl(options: FleetOptions): Config {
  const kubeconfig = loadKubeconfig(options);
  const derived = kubeconfig.clusterName
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .slice(-63)
    .replace(/^-|-$/g, "");
  const functions = Object.fromEntries(
    FUNCTIONS.filter(({ name }) => DEFAULT_FUNCTIONS.includes(name)).map(({ name }) => [name, {}]),
  );
  // Pinned, or `kubectl config use-context` in another terminal would turn a running process to another cluster.
  const clusters = [{ name: options.cluster ?? (derived || "default"), context: kubeconfig.context, functions }];
  return parseConfig(JSON.stringify({ clusters }), FUNCTIONS, "the command line", process.cwd());
}

/** Where a cluster's API server is. Fails now, with the cause, if its kubeconfig cannot be used. */
export async function serverOf(cluster: ClusterConfig): Promise<string> {
  if (cluster.gkeEndpoint) return `https://${cluster.gkeEndpoint}`;
  if (cluster.kubeconfigSecret) return `the cluster in ${cluster.kubeconfigSecret}`;
  return loadKubeconfig(cluster)
    .server.href.replace(/\/$/, "")
    .replace(/\/\/.*@/, "//");
}

export function describeLedger({ ledger }: Config): string {
  return ledger.firestore ? `Firestore ${ledger.firestore.project}/${ledger.firestore.database}` : `${ledger.path}`;
}

export function ledgerExists({ ledger }: Config): boolean {
  return ledger.path === undefined || existsSync(resolve(ledger.path, "data.mdb"));
}

export async function openStore({ ledger }: Config): Promise<Store> {
  if (ledger.firestore) {
    const { FirestoreStore } = await import("../shared/ledger/firestore-store.ts");
    return new FirestoreStore(ledger.firestore.project, ledger.firestore.database);
  }
  const { EmbeddedStore } = await import("../shared/ledger/embedded-store.ts");
  return new EmbeddedStore(ledger.path ?? "");
}

export async function openLedger(config: Config): Promise<Ledger> {
  return ledgerOver(await openStore(config), config);
}

/** A ledger that records who ran this command, if it changes anything. */
async function openLedgerForCommand(config: Config): Promise<Ledger> {
  // A container may run as a user who has no name.
  const user = process.env.USER || process.env.USERNAME || `uid ${process.getuid?.()}`;
  const by = shorten(process.env.IPLEDGER_OPERATOR || `${user}@${hostname()}`, 200);
  const command = shorten(shellWords(...process.argv.slice(2)), 2000);
  const record = { format: FORMAT, id: systemClock.uniqueId(), at: new Date().toISOString(), by, command } as const;
  return ledgerOver(
    recordingCommand(await openStore(config), record, config.ledger.historyDays),
    config,
    systemClock,
    by,
  );
}

export interface ServedCluster {
  cluster: ClusterConfig;
  kube: Kube;
  workers: Worker[];
}

export function servedCluster(
  cluster: ClusterConfig,
  ledger: Ledger,
  log: Log,
  kube: Kube = connect(cluster),
): ServedCluster {
  return {
    cluster,
    kube,
    workers: enabledIn(cluster, FUNCTIONS).map((definition) => workerFor(definition, cluster, kube, ledger, log)),
  };
}

export interface Fleet extends Selection {
  ledger: Ledger;
  served: ServedCluster[];
}

/** A command that only reads must not leave a new ledger behind, nor take a mistyped path for an empty one. */
export async function openFleet(options: FleetOptions, ifAbsent?: "or-create" | "or-empty"): Promise<Fleet> {
  const { config, clusters } = await select(options);
  if (!ledgerExists(config) && !ifAbsent) throw noLedger(config);
  const ledger =
    ledgerExists(config) || ifAbsent === "or-create"
      ? await openLedgerForCommand(config)
      : ledgerOver(new MemoryStore(), config);
  return fleetOver({ config, clusters }, ledger);
}

export function noLedger(config: Config): Error {
  return new Error(
    `there is no ledger at ${describeLedger(config)}: pass --config, or make one with "ipledger import"`,
  );
}

export function fleetOver(selection: Selection, ledger: Ledger): Fleet {
  const silent = logTo(() => {});
  return { ...selection, ledger, served: selection.clusters.map((cluster) => servedCluster(cluster, ledger, silent)) };
}

/** For a fleet that was opened "or-empty": creates its ledger now, once the command knows that it will write. */
export async function withRealLedger(fleet: Fleet, options: FleetOptions): Promise<Fleet> {
  return fleet.ledger.store instanceof MemoryStore ? openFleet(options, "or-create") : fleet;
}

/**
 * Like `openFleet`, for a command that reads only the ledger: `--cluster` may name one that the config no longer has.
 */
export async function openFleetForRecords(options: FleetOptions): Promise<Fleet & { only?: ClusterNames }> {
  const { cluster: name } = options;
  if (name === undefined) return openFleet(options);
  const whole = await openFleet(options.config === undefined ? options : { config: options.config });
  const record = recordNamed(await whole.ledger.clusters(), name);
  if (record && !whole.config.clusters.some((cluster) => cluster.name === name)) return { ...whole, only: record };
  await whole.ledger.store.close();
  return { ...(await openFleet(options)), only: record ?? { name, formerNames: [] } };
}

/** A cluster that fails is reported, and fails the command, but does not keep the others from being served. */
export async function forEachCluster<T>(
  { served }: Fleet,
  work: (each: ServedCluster) => Promise<T>,
  some: readonly ServedCluster[] = served,
): Promise<T[]> {
  const results: T[] = [];
  for (const each of some) {
    try {
      await serverOf(each.cluster);
      results.push(await work(each));
    } catch (error) {
      if (served.length === 1) throw error;
      printError(`cluster ${each.cluster.name}: ${withNextStep(error)}`);
      process.exitCode = 1;
    }
  }
  return results;
}

/** Before an import, an address that the ledger lacks may still be in use. Returns whether it warned. */
export async function warnIfNotImported({ config, served }: Fleet): Promise<boolean> {
  const pending = await Promise.all(
    served.map(async ({ cluster, workers }) => {
      const imported = await Promise.all(workers.map((worker) => isImported(worker.context())));
      return imported.every(Boolean) ? [] : [cluster.name];
    }),
  );
  const names = listSome(pending.flat());
  if (names) {
    printWarning(
      `the ledger at ${describeLedger(config)} has not imported ${names}, so it may lack addresses that are in use: check --config, or run "ipledger import"`,
    );
  }
  return names !== "";
}

export function withNextStep(error: unknown): string {
  const isAboutAccess = error instanceof KubeError || error instanceof LedgerUnavailable;
  return messageOf(error) + (isAboutAccess ? '. "ipledger doctor" checks the way there' : "");
}

/** A context without a deadline, since a command has no request that would time out. */
export function patientContext(worker: Worker): Context {
  return { ...worker.context(), deadline: Number.POSITIVE_INFINITY };
}
