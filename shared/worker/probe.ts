/** The function's part in a probe. shared/controller/probe.ts describes the whole. */

import { messageOf } from "../base/errors.ts";
import { listSome } from "../base/text.ts";
import { VERSION } from "../base/version.ts";
import { type Context, type FunctionDefinition, snapshotFor } from "../controller/index.ts";
import { dataFor, entriesOf, PROBE_PLACE, patchProbes } from "../controller/probe.ts";
import { LedgerMismatch } from "../fleet/mismatch.ts";
import { CONFIG_MAP, KubeError, type KubeObject } from "../kube/index.ts";
import type { Problem } from "../ledger/index.ts";
import { reasonOf } from "./errors.ts";
import { missingToAct } from "./permissions.ts";
import type { Preflight } from "./preflight.ts";
import { configDigest } from "./report.ts";

interface Examined {
  problem?: Problem;
  /** Undefined when no answer can or may be written to the cluster. */
  answerIn?: KubeObject;
}

/**
 * Writes to both the ledger and the cluster. So when one of the two cannot be reached, the other has the cause.
 * The context's client must not wait for the preflight, whose refusal is one of the things to tell.
 */
export async function answerProbe(
  trace: string,
  definition: FunctionDefinition,
  preflight: Preflight,
  context: Context,
): Promise<void> {
  const { cluster, config, kube, log } = context;
  const ledger = definition.holds === "nothing" ? undefined : context.ledger;
  const [ofLedger, examined] = await Promise.all([
    problemIn(ledger?.reports.probe(trace).edit(() => ({}))),
    examine(trace, definition, preflight, context),
  ]);
  let problem = ofLedger ?? examined.problem;
  if (examined.answerIn) {
    const answer = { version: VERSION, config: configDigest(cluster, config), ledger: ledger?.store.location, problem };
    const data = dataFor({ function: definition.name, trace }, { function: answer });
    const ofWrite = await problemIn(patchProbes(kube, examined.answerIn, data));
    problem ??= ofWrite;
  }
  if (problem && !ofLedger) await problemIn(ledger?.reports.probe(trace).edit(() => ({ problem })));
  const message = problem ? `the probe failed with ${problem.reason}: ${problem.message}` : "the probe passed";
  log.write(problem ? "warning" : "info", message, { outcome: "probed", reason: "Probed" });
}

async function examine(
  trace: string,
  definition: FunctionDefinition,
  preflight: Preflight,
  context: Context,
): Promise<Examined> {
  const { cluster, config, kube } = context;
  let answerIn: KubeObject | undefined;
  try {
    const configMap = await kube.get(CONFIG_MAP, PROBE_PLACE);
    if (!configMap || !entriesOf(configMap, { function: definition.name, trace }).request) {
      const message = `it is not in the cluster that the function knows as ${cluster.name}, or "ipledger verify" has stopped waiting`;
      return { problem: { reason: "NotFound", message } };
    }
    answerIn = configMap;
    preflight.expire();
    await preflight.ensure();
    // The probe writes to none of the kinds that the function serves, so it asks whether it could.
    const missing = await missingToAct(kube, definition, config);
    if (missing.length > 0)
      return { answerIn, problem: { reason: "Forbidden", message: `the function may not ${listSome(missing)}` } };
    const read = snapshotFor(definition, context);
    return { answerIn, problem: await problemIn(definition.cloud?.probe(context, read), "CloudRefused") };
  } catch (error) {
    const mayAnswer = !(error instanceof LedgerMismatch && error.isServedElsewhere);
    return { answerIn: mayAnswer ? answerIn : undefined, problem: problemOf(error) };
  }
}

async function problemIn(work: Promise<unknown> | undefined, ifUnknown?: string): Promise<Problem | undefined> {
  return work?.then(
    () => undefined,
    (error: unknown) => problemOf(error, ifUnknown),
  );
}

/** Tells a refused token from a missing permission, which are both an ApiError in a reconcile. */
function problemOf(error: unknown, ifUnknown = "InternalError"): Problem {
  const code = error instanceof KubeError ? error.code : undefined;
  const reason = code === 401 ? "Unauthorized" : code === 403 ? "Forbidden" : reasonOf(error);
  return { reason: reason === "InternalError" ? ifUnknown : reason, message: messageOf(error) };
}
