/**
 * One `ipledger run`. It starts its work afresh, as a new process would, whenever the config changes, the database may have
 * lost commits, or it stops being a standby.
 */

import { createHash } from "node:crypto";
import type { Trouble, Vitals } from "../../forwarder/vitals.ts";
import { pause, systemClock } from "../../shared/base/clock.ts";
import { messageOf } from "../../shared/base/errors.ts";
import type { Log } from "../../shared/controller/log.ts";
import { ledgerOver } from "../../shared/host/assemble.ts";
import type { Ledger, Store } from "../../shared/ledger/index.ts";
import { configDigest } from "../../shared/worker/report.ts";
import { openStore } from "../context.ts";
import type { Selection } from "../selection.ts";
import { Viewer } from "../views/viewer.ts";
import type { ConfigFile } from "./config-file.ts";
import { Lease, TURN_MS } from "./lease.ts";
import { Work } from "./work.ts";

/** A write that is under way ends well within this time. One that hangs is as harmless as another replica's. */
const WAIT_FOR_OLD_WORK_MS = 2000;

export class Replica {
  private ledger: Ledger;
  /** An embedded ledger has none, since its processes are on one machine. */
  private lease?: Lease;
  private work?: Work;
  private viewing?: Viewer;
  private ledgerProblem?: Trouble;

  constructor(
    private readonly configFile: ConfigFile,
    store: Store,
    private readonly log: Log,
  ) {
    this.ledger = this.startOn(store);
  }

  vitals(): Vitals {
    const { problems = [], warnings = [], ...rest } = this.work?.vitals() ?? { forwarders: [] };
    return {
      ...{ ...rest, isStandby: this.lease?.role === "standby" },
      problems: [...problems, this.ledgerProblem ?? []].flat(),
      warnings: [...warnings, this.configFile.refusal ?? []].flat(),
    };
  }

  /** For the web page, which a standby serves too. */
  get viewer(): Viewer {
    this.viewing ??= new Viewer(this.configFile.inForce, this.ledger.store);
    return this.viewing;
  }

  /** Resolves once `signal` has aborted, and the work has stopped. */
  async run(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await this.takeTurn();
      await pause(systemClock, this.ledger.store.isOutdated ? 0 : TURN_MS, signal);
      if (!signal.aborted) await this.followChanges();
    }
    // A lease that cannot be given up is taken over a few seconds later.
    await Promise.all([this.lease?.giveUp().catch(() => {}), this.work?.stop()]);
  }

  private startOn(store: Store): Ledger {
    const selection = this.configFile.inForce;
    const ledger = ledgerOver(store, selection.config);
    if (!selection.config.ledger.path) {
      this.lease = new Lease(ledger.reports.lease(digestOf(selection)), systemClock);
      this.ledgerProblem = { reason: "LedgerUnavailable", message: "the ledger has not answered yet" };
    }
    this.work = new Work(selection, ledger, this.log);
    this.viewing = undefined;
    return ledger;
  }

  private async followChanges(): Promise<void> {
    const { store } = this.ledger;
    if (store.isOutdated) {
      this.log.write(
        "warning",
        `${store.fault?.()}. Every cluster is compared with the ledger before anything is issued`,
        { reason: "LedgerUnavailable" },
      );
      await this.stopWork();
      void store.close();
      this.ledger = this.startOn(await openStore(this.configFile.inForce.config));
    } else if (await this.configFile.reload(this.ledger, this.log)) {
      const names = this.configFile.inForce.clusters.map(({ name }) => name);
      this.log.write("info", `the changed config is in force, for ${names.join(", ")}`, { reason: "ConfigChanged" });
      await this.stopWork();
      this.ledger = this.startOn(store);
    }
  }

  private async takeTurn(): Promise<void> {
    const { lease, log } = this;
    if (!lease) return;
    const before = lease.role;
    try {
      await lease.takeTurn(this.work?.canServe ?? false);
      this.ledgerProblem = undefined;
    } catch (error) {
      const message = messageOf(error);
      if (message !== this.ledgerProblem?.message) log.write("error", message, { reason: "LedgerUnavailable" });
      this.ledgerProblem = { reason: "LedgerUnavailable", message };
    }
    if (lease.role === before) return;
    log.write("info", NEWS[lease.role], { reason: "RoleChanged" });
    if (lease.role === "standby") await this.stopWork();
    else this.work ??= new Work(this.configFile.inForce, this.ledger, log);
  }

  private async stopWork(): Promise<void> {
    await Promise.race([this.work?.stop(), pause(systemClock, WAIT_FOR_OLD_WORK_MS)]);
    this.work = undefined;
  }
}

const NEWS = {
  holder: "this replica does the work, and any others stand by",
  standby: "another replica does the work, and this one stands by",
  candidate: "the other replica has stopped or cannot serve, so this one takes over",
};

/** Processes are replicas of each other if they do the same for the same clusters, however they reach those. */
function digestOf({ clusters }: Selection): string {
  const each = clusters.map(
    (cluster) => `${cluster.name} ${configDigest(cluster, [cluster.functions, cluster.discover])}`,
  );
  return createHash("sha256").update(each.sort().join()).digest("hex").slice(0, 16);
}
