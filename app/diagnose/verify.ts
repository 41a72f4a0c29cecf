/** Sends a probe to each function of each cluster, and says how far it gets. */

import pLimit from "p-limit";
import { Failure, messageOf } from "../../shared/base/errors.ts";
import type { Config } from "../../shared/host/config.ts";
import { APP } from "../../shared/host/log-sinks.ts";
import { gatesOf, LEDGER_ID, type Ledger } from "../../shared/ledger/index.ts";
import { describeLedger, type Fleet, ledgerExists } from "../context.ts";
import { type Notes, noNotes, type Outcome } from "../operation.ts";
import { diagnose, findingsIn } from "./diagnose.ts";
import { inquiryInto } from "./inquiry.ts";
import { judge, type Probe, type ProbeVerdict } from "./probes/judge.ts";
import { sendProbes } from "./probes/send.ts";

export type Verified = Pick<Probe, "cluster" | "function" | "trace" | "durationMs"> &
  ProbeVerdict & { query: string; link?: string };

/** Each may need a sign-in by an exec plugin. */
const PROBED_AT_ONCE = 50;

export async function verify(fleet: Fleet, timeoutMs: number): Promise<Outcome<Verified[]>> {
  const notes = noNotes();
  const ledger = await readableLedger(fleet, notes);
  const probes = await pLimit(PROBED_AT_ONCE).map(fleet.served, (served) => sendProbes(served, ledger, timeoutMs));
  // Only now, because the probes themselves make the functions import their clusters.
  const all = ledger ? findingsIn((await diagnose(inquiryInto(fleet), "verify")).result) : [];
  const result = probes.flat().map((probe) => {
    const { cluster, function: name, trace, durationMs } = probe;
    const gates = fleet.clusters.flatMap((each) => (each.name === cluster ? gatesOf(each, name) : []));
    const findings = all.filter(
      (each) =>
        (each.cluster ?? cluster) === cluster && (each.space ? gates.includes(each.space) : each.function === name),
    );
    return {
      cluster,
      function: name,
      ...judge({ ...probe, findings }),
      durationMs,
      trace,
      ...logsOf(trace, fleet.config),
    };
  });
  return { result, ...notes };
}

/** The ledger may be on a pod's volume, or be the very thing that is down. The probes are worth sending all the same. */
async function readableLedger({ config, ledger }: Fleet, { warnings }: Notes): Promise<Ledger | undefined> {
  try {
    if (!(await ledgerExists(config))) throw new Failure("NoLedger", `there is no ledger at ${describeLedger(config)}`);
    await ledger.meta(LEDGER_ID);
    return ledger;
  } catch (error) {
    warnings.push(`${messageOf(error)}. So the functions' commits are taken on their word`);
    return undefined;
  }
}

function logsOf(trace: string, { logProject, ledger }: Config): Pick<Verified, "query" | "link"> {
  const query = `jsonPayload.app="${APP}" jsonPayload.trace="${trace}"`;
  const project = logProject ?? ledger.firestore?.project;
  const link =
    project &&
    `https://console.cloud.google.com/logs/query;query=${encodeURIComponent(query)}?project=${encodeURIComponent(project)}`;
  return { query, link };
}
