/** The checks of the fleet as a whole, from the ledger alone. */

import type { Finding, Reason } from "../../shared/controller/index.ts";
import { isCopy } from "../../shared/fleet/mismatch.ts";
import { clusterOf, commandFor, gatesOf, LEDGER_ID, presentMembers } from "../../shared/ledger/index.ts";
import { reportedAt } from "../../shared/worker/report.ts";
import { describeLedger, type Fleet, ledgerExists } from "../context.ts";
import { describeDiscovered, isWatched } from "../discovery/standing.ts";
import { age } from "../text.ts";
import { type Health, latestTime } from "./health.ts";
import { found, type Inquiry, type Verdict } from "./inquiry.ts";

export async function ledgerOpens({ config, ledger }: Inquiry): Promise<Verdict> {
  const id = await ledger.meta(LEDGER_ID);
  if (id) return `${describeLedger(config)}: ledger ${id}`;
  return `${describeLedger(config)}: ${(await ledgerExists(config)) ? "empty" : "will be created"}`;
}

export async function copy({ ledger }: Inquiry): Promise<Verdict> {
  const records = await ledger.clusters();
  const message = `This ledger is a copy of the one at ${records.location}, so all of this may be out of date.`;
  return isCopy({ records, location: ledger.store.location }) ? found("problem", "LedgerBehind", message) : [];
}

/** Clusters and functions that the ledger counts on, and that this config does not run. */
export async function unconfigured({ config, ledger, only }: Fleet & Pick<Inquiry, "only">): Promise<Finding[]> {
  const findings: Finding[] = [];
  const records = await ledger.clusters();
  for (const record of records.clusters.filter(({ retired, name }) => !retired && name === (only ?? name))) {
    const { name: cluster, change, discovered } = record;
    if (discovered && !change) {
      const message = describeDiscovered(config, records, record) ?? "";
      if (!isWatched(config, records, record))
        findings.push({ severity: "problem", cluster, reason: "UnknownCluster", message });
      continue;
    }
    const configured = config.clusters.find(({ name }) => name === cluster);
    if (!configured) {
      const advice = change
        ? `Run "${commandFor(cluster, change)}" again, which has not ended`
        : `Add it to the config or, if it is gone for good, run "ipledger cluster retire ${cluster} --reason TEXT"`;
      const message = `the ledger has cluster ${cluster}, and the config does not. ${advice}`;
      findings.push({ severity: "problem", cluster, reason: "UnknownCluster", message });
      continue;
    }
    for (const gate of await Promise.all(gatesOf(record).map((name) => ledger.space(name)))) {
      for (const member of presentMembers(gate)) {
        const isExpected = ledger.expectedMembers(gate.name).some((each) => each.member === member);
        if (clusterOf(member) !== cluster || gate.members[member]?.imported || isExpected || change) continue;
        const message = `space ${gate.name} waits for ${member}, which this config does not run there. If nothing does, run "ipledger import --forget ${member}"`;
        findings.push({ severity: "problem", cluster, space: gate.name, reason: "ImportPending", message });
      }
    }
  }
  return findings;
}

async function healthIn({ health, only }: Inquiry): Promise<Health[]> {
  return (await health()).filter(({ cluster }) => cluster === (only ?? cluster));
}

/** So that no command speaks of good health while the functions are down. One that has never run may be about to. */
export async function overdueSweeps(inquiry: Inquiry): Promise<Verdict> {
  return (await healthIn(inquiry)).flatMap(({ cluster, function: name, state, report }) => {
    if (!report || (state !== "overdue" && !report.failure)) return [];
    const last = report.sweep ? `for ${age(report.sweep.at)}` : "yet";
    const isAhead = state === "overdue" && reportedAt(report) > latestTime(inquiry.ledger);
    const message = isAhead
      ? `${name} has dated its last sweep in the future, so it may not be running: check its clock, and this machine's`
      : `${name} has not finished a sweep ${last}: run "ipledger status" and "ipledger verify"`;
    return found("problem", "SweepOverdue", message, { cluster, function: name });
  });
}

/** For a diagnosis that asks no cluster, and so relies on what the sweeps have found, or on their having run at all. */
export async function reportedProblems(inquiry: Inquiry): Promise<Verdict> {
  return (await healthIn(inquiry)).flatMap(({ cluster, function: name, state, report }) => {
    const about = { cluster, function: name };
    if (state === "never run") return found("problem", "SweepOverdue", `${name} has never run`, about);
    return Object.entries(report?.sweep?.findings ?? {}).flatMap(([reason, count]) =>
      found("problem", reason as Reason, `the last sweep of ${name} found ${count} ${reason}`, about),
    );
  });
}
