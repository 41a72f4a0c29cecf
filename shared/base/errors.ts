/** Something that a person wrote is wrong. The message names the cause and is safe to show. */
export class InputError extends Error {}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Runs `read`, and puts `where` (a field, a file, a line) in front of the InputError that it throws. */
export function within<T>(where: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    throw error instanceof InputError ? new InputError(`${where}: ${error.message}`) : error;
  }
}

/** Runs `read`, and returns the InputError that it throws, for callers that report bad input and carry on. */
export function attempt<T>(read: () => T): T | InputError {
  try {
    return read();
  } catch (error) {
    if (error instanceof InputError) return error;
    throw error;
  }
}

/** Like `attempt`, for callers to whom bad input is the same as none. */
export function ifValid<T>(read: () => T): T | undefined {
  const result = attempt(read);
  return result instanceof InputError ? undefined : result;
}

const CLOUD_REASONS = {
  denied: "CloudDenied",
  missing: "InstanceNotFound",
  refused: "CloudRefused",
  unavailable: "CloudUnavailable",
} as const;

/** A cloud did not do what was asked. After `unavailable` it may have done it all the same. */
export class CloudError extends Error {
  constructor(
    readonly kind: keyof typeof CLOUD_REASONS,
    readonly code: string,
    message: string,
  ) {
    super(message);
  }

  get reason(): (typeof CLOUD_REASONS)[keyof typeof CLOUD_REASONS] {
    return CLOUD_REASONS[this.kind];
  }
}

/** An operation cannot be done as things stand, although its input is well formed. The message says what to do. */
export class Failure extends Error {
  constructor(
    readonly code: "NoLedger" | "WrongLedger" | "NotFound" | "Refused" | "Unreachable",
    message: string,
  ) {
    super(message);
  }
}
