/** The API: for each path, the schema of its query, and the operation that answers it. */

import * as z from "zod";
import * as app from "../app/index.ts";
import { InputError, ifValid } from "../shared/base/errors.ts";
import { parse, parsedBy, typedObject } from "../shared/base/schema.ts";
import { ANSWERS, type Path } from "./schemas.ts";

export const API_ROOT = "/api/v1/";

export interface Endpoint {
  summary: string;
  query: z.ZodObject;
  /** Throws an InputError that names the parameter. */
  answer(viewer: app.Viewer, query: unknown): Promise<unknown>;
}

const words = z.string().trim().min(1, "is empty").max(600);
const number = (least: number, most: number) => {
  const error = `must be a whole number from ${least} to ${most}`;
  return z.coerce.number({ error }).int(error).min(least, error).max(most, error);
};
const paging = {
  limit: number(1, 500).default(50).describe("How many items to return."),
  offset: number(0, 1e9).default(0).describe("How many items to skip."),
};
const space = words.describe("The name of an address space.");
const period = words.transform(parsedBy(app.typedPeriod));

function pageOf<T>(readAt: number, all: readonly T[], { limit, offset }: Record<keyof typeof paging, number>) {
  return { readAt, total: all.length, items: all.slice(offset, offset + limit) };
}

function endpoint<P extends Path, Shape extends z.ZodRawShape>(
  path: P,
  summary: string,
  shape: Shape,
  read: (viewer: app.Viewer, query: z.output<z.ZodObject<Shape>>) => Promise<z.input<(typeof ANSWERS)[P]>>,
): [P, Endpoint] {
  const query = typedObject(shape);
  const answer: Endpoint["answer"] = async (viewer, given) =>
    (ANSWERS[path] as z.ZodType).parse(await read(viewer, parse(query, given) as z.output<z.ZodObject<Shape>>));
  return [path, { summary, query, answer }];
}

/** The search box has no `--range`, so a CIDR without host bits, or FIRST-LAST, counts as a range. */
function questionIn(text: string): app.Question {
  const isRange =
    /^[\d.]+\s*[-–—]|^[\da-f]*:.*[-–—]/i.test(text) || (text.includes("/") && ifValid(() => app.typedRange(text)));
  return app.questionOf(text, Boolean(isRange));
}

async function inSpace<T extends { space: string }>(
  viewer: app.Viewer,
  all: T[],
  name: string | undefined,
): Promise<T[]> {
  if (name !== undefined) await viewer.requireSpace(name);
  return all.filter((each) => each.space === (name ?? each.space));
}

export const ENDPOINTS = new Map<Path, Endpoint>([
  endpoint("status", "Whether anything is wrong in the fleet", {}, async (viewer) => {
    const { readAt, status, findings, clusters } = await viewer.survey();
    return {
      ...{ readAt, healthy: !app.hasProblem(status.findings), spaces: status.spaces.length },
      problems: findings.filter(({ severity }) => severity === "problem").length,
      ...{ clusters: clusters.length, unwellClusters: clusters.filter(({ healthy }) => !healthy).length },
      waiters: status.functions.reduce((sum, { waiters = 0 }) => sum + waiters, 0),
    };
  }),
  endpoint("findings", "What is wrong, problems first", paging, async (viewer, query) => {
    const { readAt, findings } = await viewer.survey();
    return pageOf(readAt, findings, query);
  }),
  endpoint(
    "waiters",
    "The objects that wait for an address: up to 20 of each function in each cluster, oldest first",
    paging,
    async (viewer, query) => {
      const { readAt, waiters } = await viewer.survey();
      return pageOf(readAt, waiters, query);
    },
  ),
  endpoint("spaces", "The address spaces", { space: space.optional(), ...paging }, async (viewer, query) => {
    const { readAt, status } = await viewer.survey();
    const rows = (await inSpace(viewer, status.spaces, query.space)).map((row) => ({
      ...{ ...row, open: app.isOpen(row), contested: row.contested.length },
      ...{ subnets: row.subnets.length, fullest: row.subnets[0] },
    }));
    return pageOf(readAt, rows, query);
  }),
  endpoint(
    "subnets",
    "The subnets that pools lie in, by address",
    { space: space.optional(), ...paging },
    async (viewer, query) => {
      const { readAt, subnets } = await viewer.pools();
      return pageOf(readAt, await inSpace(viewer, subnets, query.space), query);
    },
  ),
  endpoint(
    "pools",
    "The pools, first those that will be full soonest",
    { space: space.optional(), ...paging },
    async (viewer, query) => {
      const { readAt, pools } = await viewer.pools();
      return pageOf(readAt, await inSpace(viewer, pools, query.space), query);
    },
  ),
  endpoint(
    "map",
    "A subnet as up to 256 addresses or blocks",
    {
      space,
      range: words.transform(parsedBy(app.typedRange)).describe("A CIDR."),
      at: period
        .optional()
        .describe("Shows it as it was at the end of this day, minute or second. Without an offset it is UTC."),
    },
    (viewer, { space: name, range, at }) => viewer.map(name, range, at?.to),
  ),
  endpoint(
    "whois",
    "Who has or had an address, or which addresses an object has had",
    {
      q: words
        .transform(parsedBy(questionIn))
        .describe(
          "An address, a CIDR, FIRST-LAST, or [KIND/][NAMESPACE/]NAME of an owner, its machine or its Cluster.",
        ),
      at: period.optional().describe("Only during this day, minute or second. Without an offset it is UTC."),
      ...{ space: space.optional(), ...paging },
    },
    async (viewer, { q, at, space: name, ...query }) => {
      const { readAt, tenures, ...rest } = await viewer.whois(q, at, name);
      return { ...rest, ...pageOf(readAt, tenures, query), kind: q.kind, text: q.text };
    },
  ),
  endpoint(
    "clusters",
    "The clusters, first those that need attention",
    { name: words.optional().describe("Only this cluster."), ...paging },
    async (viewer, query) => {
      const { readAt, clusters } = await viewer.survey();
      return pageOf(
        readAt,
        clusters.filter(({ name }) => name === (query.name ?? name)),
        query,
      );
    },
  ),
  endpoint(
    "activity",
    "The allocations and releases of the last 28 days, and operators' commands, newest first",
    { kind: z.enum(app.ACTIVITY_KINDS).optional().describe("Only entries of this kind."), ...paging },
    async (viewer, { kind, ...query }) => {
      const { readAt, entries } = await viewer.activity();
      const page = pageOf(readAt, kind ? entries.filter((each) => app.kindOf(each) === kind) : entries, query);
      return { ...page, items: page.items.map(app.activityOf) };
    },
  ),
]);

export function queryIn({ searchParams }: URL): Record<string, string> {
  const repeated = [...searchParams.keys()].find((key) => searchParams.getAll(key).length > 1);
  if (repeated !== undefined) throw new InputError(`${repeated}: is given more than once`);
  return Object.fromEntries(searchParams);
}
