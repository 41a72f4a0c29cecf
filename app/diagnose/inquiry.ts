/** What a check is, and what it is given. checks.ts has the list. */

import { lazily } from "../../shared/base/coalesce.ts";
import type { Finding, Reason, Ref } from "../../shared/controller/index.ts";
import { outerSpaceOf, recordNamed, type Space } from "../../shared/ledger/index.ts";
import type { NetBoxConfig } from "../../shared/netbox/config.ts";
import type { Worker } from "../../shared/worker/worker.ts";
import { type ClusterPools, poolsByCluster } from "../addresses/pool-listing.ts";
import type { Fleet, ServedCluster } from "../context.ts";
import { type Notes, noNotes } from "../operation.ts";
import { type Health, healthOf } from "./health.ts";

/** The operations that run checks. Each runs its own selection from the one list. */
export type Diagnosis = "check" | "doctor" | "status" | "explain" | "verify";

/** One run of checks. It reads once what several of them need. */
export interface Inquiry extends Fleet {
  /** The one cluster that was asked about. The ledger may have it although the config does not. */
  only?: string;
  /** The one object that was asked about. */
  ref?: Ref;
  notes: Notes;
  /** The clusters that are known not to answer, and are not asked again. */
  unreachable: Set<string>;
  pools(): Promise<ClusterPools[]>;
  spaces(): Promise<Space[]>;
  health(): Promise<Health[]>;
}

/** What is amiss or, as a sentence, what a check has seen to be in order. */
export type Verdict = Finding[] | string;

export interface Check {
  name: string;
  /** The diagnoses that run it, each with the highest severity that it gives the findings. */
  in: Partial<Record<Diagnosis, Finding["severity"]>>;
  /** It is left out where the check of this name has found a problem. */
  needs?: string;
  /** It compares two sides that it cannot read at one moment. So it runs twice, and only what both runs find counts. */
  isComparison?: boolean;
  ofFleet?(inquiry: Inquiry): Promise<Verdict>;
  ofNetBox?(entry: NetBoxConfig): Promise<Verdict>;
  ofCluster?(served: ServedCluster, inquiry: Inquiry): Promise<Verdict>;
  ofFunction?(worker: Worker, inquiry: Inquiry): Promise<Verdict>;
}

export function inquiryInto(fleet: Fleet, about: Pick<Inquiry, "only" | "ref"> = {}): Inquiry {
  const [notes, unreachable] = [noNotes(), new Set<string>()];
  const reachable = (): ServedCluster[] => fleet.served.filter(({ cluster }) => !unreachable.has(cluster.name));
  return {
    ...{ ...fleet, ...about, notes, unreachable },
    pools: lazily(() => poolsByCluster(reachable(), fleet.ledger, notes)),
    spaces: lazily(() => spacesOf(fleet, about.only)),
    health: lazily(() => healthOf(fleet)),
  };
}

/** With `only`, the spaces of that cluster. A space that waits for its first sync with NetBox may have no document yet. */
async function spacesOf({ ledger, clusters, config }: Fleet, only: string | undefined): Promise<Space[]> {
  const written = await ledger.spaces();
  const unwritten = config.netbox.filter(({ space }) => !written.some(({ name }) => name === space));
  const stored = [...written, ...(await Promise.all(unwritten.map(({ space }) => ledger.space(space))))];
  if (only === undefined) return stored;
  const cluster = recordNamed(await ledger.clusters(), only) ?? clusters[0];
  return stored.filter(({ name }) => [cluster?.space, ...(cluster?.allowedSpaces ?? [])].includes(outerSpaceOf(name)));
}

export function found(
  severity: Finding["severity"],
  reason: Reason,
  message: string,
  more?: Partial<Finding>,
): Finding[] {
  return [{ severity, reason, message, ...more }];
}
