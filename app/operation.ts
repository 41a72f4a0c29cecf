/**
 * What all operations have in common. An operation takes a Fleet and typed input, and returns data. It never prints, and
 * knows nothing of the process that calls it, so a command and a web page get the same answers.
 */

import { Failure, InputError, messageOf } from "../shared/base/errors.ts";
import { KubeError } from "../shared/kube/index.ts";
import { LedgerUnavailable } from "../shared/ledger/index.ts";
import { reasonOf } from "../shared/worker/errors.ts";

/** What an operation has to say besides its result. */
export interface Notes {
  warnings: string[];
  /** The parts that failed, such as one cluster of several. The result covers the others. */
  errors: string[];
}

export interface Outcome<T> extends Partial<Notes> {
  result: T;
}

/** A write that has been worked out, and not made. The plan alone is a dry run. */
export interface Plan<T> extends Outcome<T> {
  /** What a person must agree to first. */
  question?: string;
  /** Checks that what the plan read still holds, and writes. It returns an outcome only if that adds to the plan's. */
  apply(): Promise<Outcome<T>> | Promise<void>;
}

export function noNotes(): Notes {
  return { warnings: [], errors: [] };
}

export function nothingToDo<T>(result: T): Plan<T> {
  return { result, apply: async () => {} };
}

/** One word for any error that an operation throws. */
export function codeOf(error: unknown): string {
  if (error instanceof Failure) return error.code;
  return error instanceof InputError ? "InvalidInput" : reasonOf(error);
}

export function withNextStep(error: unknown): string {
  const isAboutAccess = error instanceof KubeError || error instanceof LedgerUnavailable;
  return messageOf(error) + (isAboutAccess ? '. "ipledger doctor" checks the way there' : "");
}
