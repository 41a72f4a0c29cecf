/** Runs a selection of the checks. */

import pLimit from "p-limit";
import { messageOf } from "../../shared/base/errors.ts";
import type { Finding } from "../../shared/controller/index.ts";
import { netBoxesOf } from "../../shared/host/assemble.ts";
import { reasonOf } from "../../shared/worker/errors.ts";
import { CLUSTERS_AT_ONCE } from "../addresses/pool-listing.ts";
import { forEachCluster, type ServedCluster } from "../context.ts";
import type { Outcome } from "../operation.ts";
import { CHECKS } from "./checks.ts";
import { type Check, type Diagnosis, found, type Inquiry, type Verdict } from "./inquiry.ts";

export interface CheckResult {
  check: string;
  /** Empty for a check of the whole fleet. */
  cluster: string;
  verdict: Verdict;
}

const SEVERITIES: Finding["severity"][] = ["notice", "warning", "problem"];

export function findingsIn(results: readonly CheckResult[]): Finding[] {
  return results.flatMap(({ verdict }) => (typeof verdict === "string" ? [] : verdict));
}

export function hasProblem(findings: readonly Finding[]): boolean {
  return findings.some(({ severity }) => severity === "problem");
}

/** The results are in the order of the list, with all those of one cluster together. */
export async function diagnose(inquiry: Inquiry, diagnosis: Diagnosis): Promise<Outcome<CheckResult[]>> {
  const checks = CHECKS.filter((check) => check.in[diagnosis]);
  const failed = new Set<string>();

  const run = async (
    check: Check,
    name: string,
    about: Partial<Finding>,
    look: () => Promise<Verdict>,
  ): Promise<CheckResult[]> => {
    const { cluster = "" } = about;
    if (failed.has(`${cluster} ${check.needs}`)) return [];
    const verdict = await (check.isComparison ? lasting(look) : look()).catch((error: unknown) => {
      // To find out what does not work is what `doctor` is for. For the others it means that they have no answer.
      if (diagnosis !== "doctor") throw error;
      return found("problem", reasonOf(error), messageOf(error));
    });
    if (typeof verdict === "string") return [{ check: name, cluster, verdict }];
    const most = SEVERITIES.indexOf(check.in[diagnosis] ?? "problem");
    const capped = ({ severity }: Finding): Finding["severity"] =>
      SEVERITIES[Math.min(most, SEVERITIES.indexOf(severity))] ?? severity;
    if (hasProblem(verdict)) failed.add(`${cluster} ${check.name}`);
    return [{ check: name, cluster, verdict: verdict.map((each) => ({ ...each, ...about, severity: capped(each) })) }];
  };

  const ofFleet = async (some: Check[]): Promise<CheckResult[]> => {
    const results: CheckResult[] = [];
    for (const { ofFleet: look, ofNetBox, ...check } of some) {
      if (look) results.push(...(await run(check, check.name, {}, () => look(inquiry))));
      for (const entry of ofNetBox ? netBoxesOf(inquiry.config, inquiry.clusters) : [])
        results.push(...(await run(check, `${check.name}: ${entry.space}`, {}, async () => ofNetBox?.(entry) ?? [])));
    }
    return results;
  };

  const ofCluster = async (served: ServedCluster): Promise<CheckResult[]> => {
    const [{ name: cluster }, results] = [served.cluster, [] as CheckResult[]];
    for (const { ofCluster: look, ...check } of checks)
      if (look) results.push(...(await run(check, check.name, { cluster }, () => look(served, inquiry))));
    for (const worker of served.workers) {
      const about = { cluster, function: worker.parts.definition.name };
      for (const { ofFunction: look, ...check } of checks)
        if (look)
          results.push(...(await run(check, `${about.function}: ${check.name}`, about, () => look(worker, inquiry))));
    }
    return results;
  };

  const first = checks.findIndex((check) => check.ofCluster || check.ofFunction);
  const result = await ofFleet(first < 0 ? checks : checks.slice(0, first));
  if (first < 0) return { result, ...inquiry.notes };
  const byCluster =
    diagnosis === "doctor"
      ? pLimit(CLUSTERS_AT_ONCE).map(inquiry.served, ofCluster)
      : forEachCluster(inquiry, inquiry.notes, ofCluster);
  result.push(...(await byCluster).flat(), ...(await ofFleet(checks.slice(first))));
  return { result, ...inquiry.notes };
}

/** What only one of two runs finds was a write under way. */
async function lasting(look: () => Promise<Verdict>): Promise<Verdict> {
  // The message is left out, since that of an error may differ each time.
  const keyOf = ({ reason, ref, space, address }: Finding): string => JSON.stringify([reason, ref, space, address]);
  const first = await look();
  if (typeof first === "string" || first.length === 0) return first;
  const [keys, second] = [new Set(first.map(keyOf)), await look()];
  return typeof second === "string" ? second : second.filter((each) => keys.has(keyOf(each)));
}
