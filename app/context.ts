/** What every operation starts from: the config, its ledger, its clusters, and who is acting. */

import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { FUNCTIONS } from "../functions/registry.ts";
import { isImported } from "../shared/allocation/import.ts";
import { systemClock } from "../shared/base/clock.ts";
import { Failure } from "../shared/base/errors.ts";
import { listSome, shorten } from "../shared/base/text.ts";
import type { Context } from "../shared/controller/index.ts";
import { type Log, logTo } from "../shared/controller/log.ts";
import { connect, enabledIn, ledgerOver, workerFor } from "../shared/host/assemble.ts";
import type { ClusterConfig, Config } from "../shared/host/config.ts";
import type { Kube } from "../shared/kube/index.ts";
import type { Apis } from "../shared/kube/library.ts";
import { recordingCommand } from "../shared/ledger/commands.ts";
import { FORMAT } from "../shared/ledger/documents.ts";
import type { Ledger, Store } from "../shared/ledger/index.ts";
import { MemoryStore } from "../shared/ledger/memory-store.ts";
import { describePostgres, type PostgresConfig } from "../shared/postgres/config.ts";
import type { PostgresStore } from "../shared/postgres/store.ts";
import type { Worker } from "../shared/worker/worker.ts";
import { type Notes, withNextStep } from "./operation.ts";
import { type Selection, serverOf } from "./selection.ts";

export interface Caller {
  /** Who is acting and what they asked for, as `history` shows it if the ledger changes. */
  by: string;
  command: string;
  /** Gets what closes a connection, to call once the caller is done. */
  defer(close: () => unknown): void;
}

export interface ServedCluster {
  cluster: ClusterConfig;
  kube: Kube;
  workers: Worker[];
  /** Where its API server is. Fails now, with the cause, if its kubeconfig cannot be used. */
  server(): Promise<string>;
}

export interface Fleet extends Selection {
  ledger: Ledger;
  served: ServedCluster[];
  /** The same fleet, for writing. If its ledger does not exist yet, this creates it. */
  forWriting(): Promise<Fleet>;
}

export function describeLedger({ ledger }: Config): string {
  if (ledger.postgres) return describePostgres(ledger.postgres);
  return ledger.firestore ? `Firestore ${ledger.firestore.project}/${ledger.firestore.database}` : `${ledger.path}`;
}

/** A database that does not answer may well have one, and the first call to that ledger reports the cause. */
export async function ledgerExists({ ledger }: Config): Promise<boolean> {
  if (!ledger.postgres) return ledger.path === undefined || existsSync(resolve(ledger.path, "data.mdb"));
  const store = await openPostgres(ledger.postgres);
  return store
    .hasTable()
    .catch(() => true)
    .finally(() => store.close());
}

async function openPostgres(config: PostgresConfig): Promise<PostgresStore> {
  return new (await import("../shared/postgres/store.ts")).PostgresStore(config);
}

export async function openStore({ ledger }: Config): Promise<Store> {
  if (ledger.postgres) return openPostgres(ledger.postgres);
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

export function servedCluster(
  cluster: ClusterConfig,
  ledger: Ledger,
  log: Log,
  kube: Kube = connect(cluster),
): ServedCluster {
  return {
    cluster,
    kube,
    server: () => serverOf(cluster),
    workers: enabledIn(cluster, FUNCTIONS).map((definition) => workerFor(definition, cluster, kube, ledger, log)),
  };
}

/** An operation that only reads must not leave a new ledger behind, nor take a mistyped path for an empty one. */
export async function openFleet(selection: Selection, caller: Caller, ifAbsent?: "or-empty"): Promise<Fleet> {
  const { config } = selection;
  const over = (ledger: Ledger): Fleet => {
    const fleet = fleetOver(selection, ledger);
    for (const { kube } of fleet.served) caller.defer(() => kube.transport.close());
    return fleet;
  };
  const open = async (): Promise<Fleet> => {
    const [by, command, store] = [shorten(caller.by, 200), shorten(caller.command, 2000), await openStore(config)];
    caller.defer(() => store.close());
    const record = { format: FORMAT, id: systemClock.uniqueId(), by, command } as const;
    return over(ledgerOver(recordingCommand(store, record, config.ledger.historyDays), config, systemClock, by));
  };
  if (await ledgerExists(config)) return open();
  if (!ifAbsent) throw noLedger(config);
  return { ...over(ledgerOver(new MemoryStore(), config)), forWriting: open };
}

export function fleetOver(selection: Selection, ledger: Ledger): Fleet {
  const served = selection.clusters.map((cluster) =>
    servedCluster(
      cluster,
      ledger,
      logTo(() => {}),
    ),
  );
  const fleet: Fleet = { ...selection, ledger, served, forWriting: async () => fleet };
  return fleet;
}

export function noLedger(config: Config): Error {
  return new Failure(
    "NoLedger",
    `there is no ledger at ${describeLedger(config)}: pass --config, or make one with "ipledger import"`,
  );
}

/** A cluster that fails is among the errors, and does not keep the others from being served. */
export async function forEachCluster<T>(
  { served }: Fleet,
  notes: Notes,
  work: (each: ServedCluster) => Promise<T>,
  some: readonly ServedCluster[] = served,
): Promise<T[]> {
  const results: T[] = [];
  for (const each of some) {
    try {
      await each.server();
      results.push(await work(each));
    } catch (error) {
      if (served.length === 1) throw error;
      notes.errors.push(`cluster ${each.cluster.name}: ${withNextStep(error)}`);
    }
  }
  return results;
}

/** Before an import, an address that the ledger lacks may still be in use. */
export async function importWarnings({ config, served }: Fleet): Promise<string[]> {
  const pending = await Promise.all(
    served.map(async ({ cluster, workers }) => {
      const imported = await Promise.all(workers.map((worker) => isImported(worker.context())));
      return imported.every(Boolean) ? [] : [cluster.name];
    }),
  );
  const names = listSome(pending.flat());
  const warning = `the ledger at ${describeLedger(config)} has not imported ${names}, so it may lack addresses that are in use: check --config, or run "ipledger import"`;
  return names ? [warning] : [];
}

/** A context without a deadline, since an operation has no request that would time out. */
export async function patientContext(worker: Worker): Promise<Context> {
  await worker.preflight.readPools();
  return { ...worker.context(), deadline: Number.POSITIVE_INFINITY };
}

/** The library's typed APIs for a cluster. It is loaded only now, since most operations make no such call. */
export async function apisOf(kube: Kube): Promise<Apis> {
  return (await import("../shared/kube/library.ts")).apisOver(kube);
}
