/**
 * A reason is the one word for why a reconcile ended as it did, or for what a check found. Reasons are a closed set:
 * those below, and those that a function declares with `defineReasons`. They appear in logs, Events and JSON, so none
 * is renamed.
 */

/** These need no action, so they have no advice. */
type Informative =
  | "Adopted"
  | "AlarmCleared"
  | "Announced"
  | "Bound"
  | "ConfigChanged"
  | "Discovered"
  | "Handover"
  | "Heartbeat"
  | "Imported"
  | "Moved"
  | "NotFound"
  | "NotOurs"
  | "Probed"
  | "Released"
  | "RoleChanged"
  | "Swept"
  | "Synced"
  | "UpToDate"
  | "Usage";

const RETRIED = "Nothing is lost. It is tried again by itself.";
const CORRECT = "Correct what the message names. It is tried again by itself.";
const DOCTOR = '"ipledger doctor" checks the connection and the permissions.';
const SWEPT = 'The next sweep repairs it. If it stays, run "ipledger explain" on the object.';

const ADVICE = {
  AddressHeld: '"ipledger whois ADDRESS" shows the owner. Ask for another address, or free that one.',
  Alarm: 'Run "ipledger explain" on the object.',
  ApiError: DOCTOR,
  ApiNotServed: "Install the CRD that the message names.",
  CloudDenied: 'Check the credentials and the IAM policy with "ipledger doctor".',
  CloudRefused: CORRECT,
  CloudUnavailable: RETRIED,
  ClusterRangeOverlap:
    "Take the cluster's pod or service range out of the pool. Its pods cannot reach a machine there.",
  ClusterUnreachable: DOCTOR,
  ClusterUnserved: 'Serve that cluster too or, if it is gone for good, run "ipledger cluster retire".',
  ConfigRefused: CORRECT,
  Contested: 'Its address has another owner: "ipledger whois ADDRESS" shows both. Delete the one that is wrong.',
  Forbidden: "Upgrade the chart, which grants the roles, and undo any edit of them.",
  ImportPending: 'Run "ipledger import". It needs to reach every cluster that shares the space.',
  Incomplete: SWEPT,
  InstanceNotFound: "Check that the VM exists, and that spec.providerID names it.",
  InternalError: "Report it, with the stack_trace field of its log line.",
  InUseElsewhere: "Two devices may have this address. Replace the object that holds it, or correct the other.",
  InvalidObject: CORRECT,
  InvalidRequest: CORRECT,
  KeepsChanging: RETRIED,
  Leaked: SWEPT,
  LedgerBehind: 'Run "ipledger import", and repeat the reservations and freezes that the ledger lacks.',
  LedgerMismatch: "Run the command that the message names.",
  LedgerUnavailable: DOCTOR,
  LedgerUnreadable: "Upgrade ipledger if a newer release wrote the ledger. Otherwise restore it from a backup.",
  MalformedMessage: "Check that the forwarder and the functions have the same config.",
  MassRelease: "Add --dry-run --yes to the sync's command to see the rows. If they are meant to go, run it with --yes.",
  NetBoxDenied: "Give ipledger a token that is valid, and that has the permissions which it needs.",
  NetBoxEmpty: "Check vrfId, prefixes and the token's permissions.",
  NetBoxRefused: CORRECT,
  NetBoxUnavailable: "What the last sync reserved stays reserved. It is tried again by itself.",
  NetworkMigrating: "Nothing is lost. It is served once the network operator has ended the migration.",
  NotMirrored: "Correct in NetBox what the message names. The next sync tries again.",
  NotOffered: CORRECT,
  NotWithheld: SWEPT,
  OldController: "Stop the controller that ipledger replaces.",
  Paused: "Lift the pause, unless clusterctl move is under way.",
  PoolExhausted: 'Grow the pool, or free an address: "ipledger pools NAME" shows what is reserved or quarantined.',
  PoolNotReady: "Create or correct the pool.",
  PoolOverlap: "Give the pools separate ranges, unless they are meant to share them.",
  PublishFailed: RETRIED,
  QuotaExceeded: "Delete claims of that namespace, or raise ipledger.io/namespace-quota on the pool.",
  Quarantined: 'Make sure that nothing uses the address, and then run "ipledger release ADDRESS".',
  ReconcilesFail: "The Events of the object that the message names say what is refused.",
  ReleasePending: "Wait for the machine to be torn down. Do not strip finalizers: the address would be quarantined.",
  SpaceFrozen: 'When it is safe, run "ipledger unfreeze".',
  SpaceFull: 'Split the space with "ipledger cluster move".',
  SpaceOverlap: "If the two spaces are one network, put their clusters in one space.",
  SweepOverdue: '"ipledger verify" names the part that is down. If it passes, check the job in Cloud Scheduler.',
  Unauthorized: "The token was revoked or has expired. Give the function a new kubeconfig.",
  UnknownCluster: 'Add the cluster to the config, or run "ipledger cluster retire".',
  Unprotected: 'Run "ipledger export", and load the export into an empty ledger, which rebuilds every space.',
  Unrecorded: SWEPT,
  WatchFailed: DOCTOR,
};

declare const declared: unique symbol;
export type Reason = Informative | keyof typeof ADVICE | (string & { [declared]: true });

export const adviceByReason = new Map<string, string>(Object.entries(ADVICE));

/** Declares a function's own reasons, each with what an operator should do about it. */
export function defineReasons<Name extends string>(advice: Record<Name, string>): Record<Name, Reason> {
  for (const [name, text] of Object.entries<string>(advice)) adviceByReason.set(name, text);
  return Object.fromEntries(Object.keys(advice).map((name) => [name, name])) as Record<Name, Reason>;
}

export function adviceFor(reason: string): string | undefined {
  return adviceByReason.get(reason);
}

/**
 * Whether the reason is about the pool or its space, so that everyone who asks that pool for the same must wait too.
 */
export function isAboutPool(reason: Reason): boolean {
  return ["PoolExhausted", "PoolNotReady", "SpaceFrozen", "ImportPending", "SpaceFull"].includes(reason);
}
