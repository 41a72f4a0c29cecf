/** What the API answers. The page takes its types from here, so this file imports nothing of the server's. */

import * as z from "zod";

const count = z
  .bigint()
  .transform((value) => (value <= Number.MAX_SAFE_INTEGER ? Number(value) : `${value}`))
  .pipe(z.union([z.number(), z.string()]))
  .describe("A count. Above 2^53 it is a string.");
const time = z.string().meta({ format: "date-time" });
const text = z.string().optional();

const dated = {
  readAt: z
    .number()
    .transform((ms) => new Date(ms).toISOString())
    .pipe(time)
    .describe("When the ledger was read."),
};

function paged<Item extends z.ZodType>(item: Item) {
  return z.object({
    ...dated,
    total: z.int().describe("How many items there are on all pages."),
    items: z.array(item),
  });
}

const owner = z.object({ cluster: z.string(), kind: z.string(), namespace: z.string(), name: z.string() });
const usedBy = z.object({ cluster: text, machine: text }).optional();

const concern = z.object({
  severity: z.enum(["problem", "warning", "notice"]),
  reason: z.string(),
  message: z.string(),
  advice: text,
  ...{ cluster: text, function: text, object: text, space: text, address: text },
  since: time.optional(),
});

const fullness = z.object({
  space: z.string(),
  subnet: z.string(),
  blockLength: z.int().optional().describe("Set if size and free count blocks of this prefix length."),
  ...{ size: count, free: count, usedPercent: z.number() },
  forecast: z.object({
    state: z.enum(["full", "filling", "steady", "unknown"]),
    days: z.int().optional(),
    text: z.string(),
  }),
});

export const ANSWERS = {
  status: z.object({
    ...dated,
    healthy: z.boolean().describe("True exactly when `ipledger status` would exit with 0."),
    ...{ problems: z.int(), clusters: z.int(), unwellClusters: z.int(), spaces: z.int(), waiters: z.int() },
  }),
  findings: paged(concern),
  waiters: paged(concern),
  spaces: paged(
    z.object({
      space: z.string(),
      taken: count,
      open: z.boolean().describe("Whether it issues addresses to all its clusters."),
      frozen: z.object({ since: time, reason: z.string() }).optional(),
      awaitedImports: z.array(z.string()),
      awaitsNetBox: z.boolean(),
      contested: z.int(),
      subnets: z.int(),
      fullest: z.object({ subnet: z.string(), size: count, free: count, usedPercent: z.number() }).optional(),
    }),
  ),
  subnets: paged(fullness.extend({ pools: z.int() })),
  pools: paged(fullness.extend({ cluster: z.string(), pool: z.string(), namespaceQuota: count.optional() })),
  map: z.object({
    ...dated,
    ...{ space: z.string(), range: z.string(), parents: z.array(z.string()) },
    hasBlocks: z.boolean().describe("Whether the cells are blocks, and not single addresses."),
    isIncomplete: z
      .boolean()
      .describe("The time is too far back to know of allocations that are smaller than a block."),
    cells: z.array(
      z.object({
        range: z.string(),
        state: z.enum([
          "contested",
          "held",
          "quarantined",
          "reserved",
          "withheld",
          "cooling",
          "partly",
          "free",
          "outside",
        ]),
        ...{ used: count, usedPercent: z.number() },
        opens: text.describe("For a block: the range to ask for next."),
        holder: owner.extend({ range: z.string(), usedBy, request: text, reason: text }).optional(),
      }),
    ),
  }),
  whois: paged(
    owner.extend({
      ...{ space: z.string(), range: z.string(), pool: z.string(), state: z.string(), origin: z.string() },
      ...{ since: time, until: time.optional(), usedBy },
      ...{ reason: text, reservedFor: text, source: text, request: text, by: text, endedBy: text },
    }),
  ).extend({
    kind: z.enum(["address", "range", "name"]),
    text: z.string(),
    coolDowns: z.array(z.object({ space: z.string(), range: z.string(), until: time })),
    unknownBefore: z.object({ time, cause: z.string() }).optional(),
    warnings: z.array(z.string()),
    maps: z.array(z.object({ space: z.string(), range: z.string() })),
  }),
  clusters: paged(
    z.object({
      ...{ name: z.string(), space: z.string(), state: z.string(), note: text, healthy: z.boolean() },
      functions: z.array(
        z.object({
          function: z.string(),
          state: z.enum(["ok", "problems", "failing", "overdue", "never run", "unknown"]),
          config: z.enum(["same", "differs", "absent", "unknown"]),
          ...{ lastSweep: time.optional(), version: text, waiters: z.int().optional() },
        }),
      ),
      findings: z.array(concern),
    }),
  ),
  activity: paged(
    z.object({
      kind: z.enum(["allocated", "reserved", "released", "command"]),
      at: time,
      ...{ space: text, range: text, holder: owner.optional(), reason: text, by: text, command: text },
    }),
  ),
};

export const failure = z.object({ code: z.string(), message: z.string() });

export type Path = keyof typeof ANSWERS;
export type Answer<P extends Path> = z.output<(typeof ANSWERS)[P]>;
