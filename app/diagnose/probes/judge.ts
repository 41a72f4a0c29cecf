/** Pure: from the traces that a probe has left to the last hop that it reached, and what to do about it. */

import { listSome } from "../../../shared/base/text.ts";
import { VERSION } from "../../../shared/base/version.ts";
import { adviceFor, type Finding, type Reason } from "../../../shared/controller/index.ts";
import type { Entries, ProbeId } from "../../../shared/controller/probe.ts";
import type { ProbeReport, Problem } from "../../../shared/ledger/index.ts";

export interface Probe extends ProbeId {
  cluster: string;
  /** What this command's own config says. `ledger` is set if the function has one, and this command can read it. */
  expected: { topic?: string; config: string; ledger?: string };
  entries: Entries;
  report?: ProbeReport;
  durationMs: number;
  /** Why this command itself could not send or follow the probe. */
  ownError?: { message: string; isDenial: boolean };
  /** What the checks have found about the function and its spaces, apart from the probe. */
  findings?: Finding[];
}

/** In order. `event` is the request in the cluster, and `write` the function's answer there. */
export type Hop = "none" | "event" | "forwarder" | "queue" | "function" | "ledger" | "write";

export interface ProbeVerdict {
  passed: boolean;
  /** The last hop that is known to work. */
  reached: Hop;
  reason?: string;
  message?: string;
  /** The likely causes with their cures, the likeliest first. */
  advice: string[];
}

const POD_LOG = '"kubectl -n ipledger logs deploy/ipledger"';

/** Where the usual advice is to run `doctor`, which checks the operator's own access and not the function's. */
const ADVICE: Record<string, string[]> = {
  PublishFailed: [
    "The topic does not exist: compare the chart's values with Terraform's output helm_values.",
    "The forwarder may not publish: check the cluster's issuer_uri and jwks_json, or Workload Identity on GKE. A new grant takes minutes.",
    "The pod cannot reach pubsub.googleapis.com or sts.googleapis.com.",
  ],
  WatchFailed: ["The forwarder cannot watch that kind. It tries again by itself, and its /healthz lists every watch."],
  MalformedMessage: [
    'The subscription has the wrong push path. It must end in /clusters/NAME/: run "terraform apply".',
  ],
  NotFound: [
    "The forwarder publishes to another cluster's topic, or the subscription's push path names another cluster.",
    "The function's kubeconfig leads to another cluster.",
  ],
  ClusterUnreachable: [
    "The function has no way to the API server: check the server in its kubeconfig, the variable vpc, and firewalls.",
    "Its kubeconfig has not been uploaded yet.",
  ],
  LedgerUnavailable: [
    "The function cannot reach the ledger: check that the database exists, and the function's grant roles/datastore.user.",
    "With an embedded ledger: its disk is full.",
  ],
  CloudDenied: ["Check the function's own cloud role: its trust policy, and its permissions."],
};

const NO_FORWARDER = [
  `The forwarder, or "ipledger run", is down: see ${POD_LOG}.`,
  "Its token was revoked, or it watches another cluster.",
  "Its config does not have this function, or its image or chart is older than this command: upgrade the chart.",
];

const NO_FUNCTION = [
  "The function is down, or Pub/Sub may not invoke it: see its log, and the subscription's backlog.",
  "The subscription is missing, or has the wrong push address or push path.",
  "The function is older than this command, or is registered with another ledger.",
];

const NO_WAY_TO_TELL =
  "The function got it, and could tell neither the cluster nor a ledger: its token was revoked, it lacks an RBAC verb, or the API server is out of its reach.";

/** Whether waiting longer could not change the verdict. */
export function isSettled({ entries: { forwarder, function: answer }, report }: Probe): boolean {
  return Boolean(forwarder?.problem || answer?.problem || report?.problem || (answer && forwarder?.isSent));
}

export function judge({ entries, report, expected, ownError, findings = [] }: Probe): ProbeVerdict {
  const { request, forwarder, function: answer } = entries;
  const failure = (reached: Hop, problem: Problem, advice = adviceOn(problem)): ProbeVerdict => ({
    ...{ passed: false, reached, ...problem, advice },
  });
  const silence = (reached: Hop, message: string, advice: string[]): ProbeVerdict =>
    failure(reached, { reason: "Timeout", message }, advice);

  if (ownError) {
    const reached = report ? "ledger" : forwarder ? "forwarder" : request ? "event" : "none";
    return failure(reached, { reason: "ApiError", message: ownError.message }, [
      ownError.isDenial
        ? "This is about your own access: you need to get, create and patch the ConfigMap default/ipledger-probe."
        : 'This command itself cannot reach the cluster or the ledger. "ipledger doctor" checks the way there.',
    ]);
  }
  const problem = answer?.problem ?? report?.problem;
  if (problem) return failure(problem.reason === "MalformedMessage" ? "queue" : "function", problem);
  if (forwarder?.problem) {
    const { reason, message } = forwarder.problem;
    if (reason !== "PublishFailed") return failure("forwarder", forwarder.problem);
    return failure("forwarder", { reason, message: `cannot publish to ${forwarder.topic}: ${message}` }, [
      ...wrongTopic(forwarder.topic, expected.topic),
      ...adviceOn(forwarder.problem),
    ]);
  }
  if (answer && expected.ledger && !report) {
    const message = `the function commits to ${answer.ledger}, and this config names ${expected.ledger}`;
    return failure("function", { reason: "LedgerMismatch", message }, ["Check --config, or deploy this config."]);
  }
  const closed = findings.findLast(({ reason }) => reason === "ImportPending");
  if (answer && closed) {
    const message = `the path works, but ${closed.message}`;
    return failure("write", { reason: "ImportPending", message }, [
      'That cluster or function is not running yet. Install it, mark it as joining, or run "ipledger import".',
    ]);
  }
  if (answer && forwarder?.isSent)
    return {
      passed: true,
      reached: "write",
      advice: remarksOn(
        { entries, expected },
        findings.map(({ reason }) => reason),
      ),
    };
  if (answer) return silence("write", "the function answered, and the forwarder did not", [`See ${POD_LOG}.`]);
  if (report)
    return silence("ledger", "the function has the probe, and has not answered", [
      "It is still importing the cluster, or taking it over from another ledger: try again, with a longer --timeout.",
      "The API server or the function's cloud is slow to answer it.",
    ]);
  if (!forwarder) return silence("event", "no forwarder picked the probe up", NO_FORWARDER);
  if (!forwarder.isSent)
    return silence("forwarder", "the forwarder has the probe, and has not passed it on", [
      forwarder.topic ? "It cannot reach Pub/Sub." : "The function is still importing, or waits for the ledger.",
      "It has a backlog: its /healthz counts the queued messages.",
    ]);
  if (!forwarder.topic)
    return silence("function", "the function did not answer", [
      "It runs on another ledger than the cluster's: see its /healthz.",
      NO_WAY_TO_TELL,
    ]);
  return silence("queue", `${forwarder.topic} accepted the message, and no function answered`, [
    ...wrongTopic(forwarder.topic, expected.topic),
    ...NO_FUNCTION,
    NO_WAY_TO_TELL,
  ]);
}

function adviceOn({ reason }: Problem): string[] {
  return ADVICE[reason] ?? [adviceFor(reason) ?? "See the function's log."];
}

function wrongTopic(used: string | undefined, expected: string | undefined): string[] {
  return expected && used !== expected
    ? [
        `The forwarder has the wrong topic: this config says ${expected}. Upgrade the chart with Terraform's helm_values.`,
      ]
    : [];
}

/** What is worth knowing although the probe has passed. */
function remarksOn({ entries, expected }: Pick<Probe, "entries" | "expected">, reasons: Reason[]): string[] {
  const [{ version, config } = {}, notServed = []] = [entries.function, entries.forwarder?.notServed];
  return [
    version !== VERSION && `The function is version ${version}, and this command is ${VERSION}.`,
    config !== expected.config && "The function runs with other settings than this config has for it.",
    notServed.length > 0 && `It idles until the cluster has the CRDs of ${listSome(notServed)}.`,
    reasons.includes("SpaceFrozen") && 'Its space is frozen, and issues nothing until "ipledger unfreeze".',
    reasons.includes("SweepOverdue") && "The path works, but its sweeps are overdue: check its job in Cloud Scheduler.",
  ].flatMap((remark) => remark || []);
}
