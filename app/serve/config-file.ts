/** Notices that the config's file has changed, and decides whether the new config may take the place of the old. */

import { statSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import type { Trouble } from "../../forwarder/vitals.ts";
import { InputError, ifValid, messageOf } from "../../shared/base/errors.ts";
import { readText } from "../../shared/base/files.ts";
import type { Log } from "../../shared/controller/log.ts";
import { contradictionOf, describeMismatch } from "../../shared/fleet/mismatch.ts";
import type { ClusterConfig, Config } from "../../shared/host/config.ts";
import { type ClusterRecords, type Ledger, recordNamed } from "../../shared/ledger/index.ts";
import { type Selection, serverOf } from "../selection.ts";

export class ConfigFile {
  inForce: Selection;
  /** Why the file is not in force. */
  refusal?: Trouble;
  private readonly file: string | undefined;
  private text: string | undefined;
  private isPending = false;

  constructor(
    file: string | undefined,
    private readonly select: () => Selection,
  ) {
    // A pipe can be read only once.
    this.file = file && statSync(file, { throwIfNoEntry: false })?.isFile() ? file : undefined;
    this.text = this.read();
    this.inForce = select();
  }

  /** Returns whether another config is in force now. One that is refused is judged again at each call. */
  async reload(ledger: Ledger, log: Log): Promise<boolean> {
    const [before, text] = [this.text, this.read()];
    this.text = text;
    this.isPending ||= text !== before;
    // Half a file may well be a valid config, so a text counts only once it has been read twice.
    if (!this.isPending || text !== before) return false;
    try {
      const [old, next] = [this.inForce, this.select()];
      const isNew = !isDeepStrictEqual(old, next);
      if (isNew) await requireUsable(old, next, ledger);
      Object.assign(this, { inForce: isNew ? next : old, refusal: undefined, isPending: false });
      return isNew;
    } catch (error) {
      const message = `the config has changed, and the old one stays in force: ${messageOf(error)}`;
      if (message !== this.refusal?.message) log.write("error", message, { reason: "ConfigRefused" });
      this.refusal = { reason: "ConfigRefused", message };
      return false;
    }
  }

  private read(): string | undefined {
    const { file } = this;
    return file && ifValid(() => readText(file));
  }
}

const wayTo = ({ kubeconfig, context, kubeconfigSecret, gkeEndpoint }: ClusterConfig): string =>
  JSON.stringify([kubeconfig, context, kubeconfigSecret, gkeEndpoint]);

/** A mistyped ledger would be a new and empty one, which no cluster accepts. */
const fixedPartOf = ({ ledger: { historyDays: _, ...place }, logProject }: Config): unknown => [place, logProject];

async function requireUsable(old: Selection, next: Selection, ledger: Ledger): Promise<void> {
  if (!isDeepStrictEqual(fixedPartOf(old.config), fixedPartOf(next.config)))
    throw new InputError("another ledger or logProject takes a restart");
  const records = await ledger.clusters();
  for (const cluster of next.clusters) {
    const refuse = (cause: string): never => {
      throw new InputError(`cluster ${cluster.name}: ${cause}`);
    };
    const before = old.clusters.find(({ name }) => name === cluster.name);
    if (!before || wayTo(before) !== wayTo(cluster)) await serverOf(cluster).catch((error) => refuse(messageOf(error)));
    const contradiction = contradictionOf(cluster, records);
    if (contradiction && before?.space !== cluster.space) refuse(describeMismatch(contradiction));
    const formerName = !before && formerNameOf(cluster, old, records);
    if (formerName)
      refuse(`the ledger knows it as ${formerName}. Run "ipledger cluster rename ${formerName} ${cluster.name}"`);
  }
}

/** Until the ledger has the new name, the whole space would wait for the import of a cluster by that name. */
function formerNameOf(cluster: ClusterConfig, old: Selection, records: ClusterRecords): string | undefined {
  const isRecorded = (name: string): boolean =>
    Boolean(recordNamed(records, name) && !recordNamed(records, name)?.retired);
  return old.clusters.find(
    (each) => wayTo(each) === wayTo(cluster) && isRecorded(each.name) && !isRecorded(cluster.name),
  )?.name;
}
