/** What the functions tell the ledger about their own work, for `ipledger status` and `ipledger verify` to read. */
import * as z from "zod";
import { ifValid } from "../base/errors.ts";
import { parseJson } from "../base/schema.ts";
import { documentId } from "./documents.ts";
import type { Records } from "./records.ts";
import { REPORTS } from "./store.ts";

const DAY_MS = 86_400_000;
/** Long enough to tell after any outage when the sweeps ended. Then the report of a retired cluster goes. */
const SWEEP_KEPT_MS = 90 * DAY_MS;

const time = z.iso.datetime();

/** The reason is any text, because a newer release may have written it. */
export const problem = z.object({ reason: z.string(), message: z.string() });
export type Problem = z.infer<typeof problem>;

/** A PoolView with its sets packed. How much of the pool is used follows from its space's document. */
const poolReport = z.object({
  name: z.string(),
  space: z.string(),
  addresses: z.string(),
  nested: z.string().optional(),
  blockLength: z.int().optional(),
  subnetLength: z.int().optional(),
  namespaceQuota: z.string().regex(/^\d+$/).optional(),
  waiting: z.int(),
});
export type PoolReport = z.infer<typeof poolReport>;

/** A problem of one object, or of none. */
const objectProblem = problem.extend({ object: z.string().optional(), since: z.string().optional() });
export type ObjectProblem = z.infer<typeof objectProblem>;

/** One function of one cluster. */
const sweepReport = z.object({
  cluster: z.string(),
  function: z.string(),
  version: z.string(),
  /** A digest of the settings that it runs with. */
  config: z.string(),
  /** The latest sweep that came to its end. */
  sweep: z
    .object({
      at: time,
      waiters: z.int(),
      oldestWaitSince: time.optional(),
      /** How many problems it found, by reason. */
      findings: z.record(z.string(), z.int()),
      /** The first few of those problems, and the few waiters that have waited longest. */
      problems: z.array(objectProblem).optional(),
      waiting: z.array(objectProblem).optional(),
      pools: z.array(poolReport),
      poolsLeftOut: z.int(),
    })
    .optional(),
  /** Set when a sweep has failed since. */
  failure: problem.extend({ at: time }).optional(),
});
export type SweepReport = z.infer<typeof sweepReport>;

/** The syncs of one space with NetBox. */
const syncReport = z.object({
  /** The latest sync that came to its end. */
  sync: z
    .object({
      at: time,
      /** How many of NetBox's rows are reserved, and how many of ours it has. */
      reserved: z.int(),
      mirrored: z.int(),
      /** How many problems it found, by reason, and the first of each. */
      findings: z.array(problem.extend({ count: z.int() })),
    })
    .optional(),
  /** Set when a sync has failed since. */
  failure: problem.extend({ at: time }).optional(),
});
export type SyncReport = z.infer<typeof syncReport>;

const probeReport = z.object({ problem: problem.optional() });
export type ProbeReport = z.infer<typeof probeReport>;

/** Which of several replicas does the work. app/serve/lease.ts has the rules. */
const leaseReport = z.object({ holder: z.string().optional(), question: z.string().optional() });
export type LeaseReport = z.infer<typeof leaseReport>;

export interface Report<T> {
  read(): Promise<T | undefined>;
  /** `edit` may run several times. If it returns undefined, nothing is written. */
  edit(edit: (before: T | undefined) => T | undefined): Promise<void>;
}

export class Reports {
  constructor(private readonly records: Records) {}

  async sweeps(): Promise<SweepReport[]> {
    return (await this.records.scan(REPORTS, ["sweep"])).flatMap(({ body }) => read(sweepReport, body) ?? []);
  }

  sweep(cluster: string, functionName: string): Report<SweepReport> {
    return this.report(sweepReport, SWEEP_KEPT_MS, "sweep", cluster, functionName);
  }

  sync(space: string): Report<SyncReport> {
    return this.report(syncReport, SWEEP_KEPT_MS, "sync", space);
  }

  probe(trace: string): Report<ProbeReport> {
    return this.report(probeReport, DAY_MS, "probe", trace);
  }

  lease(work: string): Report<LeaseReport> {
    return this.report(leaseReport, SWEEP_KEPT_MS, "lease", work);
  }

  private report<T>(schema: z.ZodType<T>, keptMs: number, tag: string, ...names: string[]): Report<T> {
    const [{ records }, key] = [this, { collection: REPORTS, id: documentId(tag, ...names) } as const];
    return {
      read: async () => read(schema, (await records.get(key))?.body),
      edit: (edit) =>
        records.edit(key, (stored) => {
          const [body, expiresAt] = [JSON.stringify(edit(read(schema, stored?.body))), records.time.now + keptMs];
          return body ? { ...key, body, expected: stored?.version, tags: [tag], expiresAt } : undefined;
        }),
    };
  }
}

/** A report that cannot be read counts as none, so that the next one replaces it. */
function read<T>(schema: z.ZodType<T>, body: string | undefined): T | undefined {
  return body === undefined ? undefined : ifValid(() => parseJson(schema, body));
}
