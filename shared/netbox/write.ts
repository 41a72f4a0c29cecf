import * as z from "zod";
import { ifValid } from "../base/errors.ts";
import { groupBy, inChunks } from "../base/lists.ts";
import { parseJson } from "../base/schema.ts";
import { formatAddress, formatRange } from "../ip/index.ts";
import { type NetBox, NetBoxError, type Query } from "./client.ts";
import type { MirrorPlan, MirrorRow } from "./mirror.ts";
import type { NetBoxRow } from "./rows.ts";
import { PATHS } from "./rows.ts";

/** Sends a mirror's changes to NetBox. */

/** NetBox takes about 4 s for so many, in one transaction. */
const ROWS_IN_A_LIST = 100;
/** So many refusals in a row have one cause, and the other rows would only load NetBox for nothing. */
const MOST_REFUSALS_IN_A_ROW = 200;

const GROWTH = { DELETE: -1, PATCH: 0, POST: 1 };
type Method = keyof typeof GROWTH;
const SKIPPED = "NetBox left the row as it was: check the constraint on the user's permission to change and delete";

const withId = z.object({ id: z.int() });
const tags = z.object({ results: z.array(z.object({ slug: z.string() })) });

export async function requireTag(netbox: NetBox): Promise<void> {
  const { tag, url } = netbox.config;
  const { results } = await netbox.get(`extras/tags/?slug=${tag}`, tags);
  if (results.some(({ slug }) => slug === tag)) return;
  throw new NetBoxError("NetBoxRefused", `${url} has no tag with the slug "${tag}", which mirror needs: create it`);
}

function fieldsOf({ kind, range, length, status, description }: MirrorRow): Record<string, string> {
  return { [kind]: `${formatAddress(range.first)}/${length}`, status, description };
}

export interface Mirrored {
  /** For each row that NetBox did not change as asked: its range, and why. */
  refused: string[];
  /** By how many our rows have become more. */
  growth: number;
}

/** A write that gets no answer ends the sync, so NetBox is read before it is sent again. */
export async function applyMirror(netbox: NetBox, { created, changed, deleted }: MirrorPlan): Promise<Mirrored> {
  const { tag, vrfId: vrf = null } = netbox.config;
  if (created.length > 0) await requireTag(netbox);
  const writes: Record<Method, Write[]> = {
    DELETE: deleted.map((row) => ({ row, body: { id: row.id } })),
    PATCH: changed.map(({ row, to }) => ({ row, body: { id: row.id, ...fieldsOf(to) } })),
    POST: created.map((row) => ({ row, body: { ...fieldsOf(row), vrf, tags: [{ slug: tag }] } })),
  };
  const result: Mirrored = { refused: [], growth: 0 };
  for (const method of ["DELETE", "PATCH", "POST"] as const) {
    let inARow = 0;
    for (const [kind, all] of groupBy(writes[method], ({ row }) => row.kind)) {
      for (const list of inChunks(all, ROWS_IN_A_LIST)) {
        for await (const [{ row }, refusal] of send(netbox, method, PATHS[kind], list)) {
          if (refusal) result.refused.push(`${formatRange(row.range)}: ${refusal}`);
          else result.growth += GROWTH[method];
          inARow = refusal ? inARow + 1 : 0;
          if (inARow === MOST_REFUSALS_IN_A_ROW) return result;
        }
      }
    }
  }
  return result;
}

/** Yields each write, with the cause if NetBox did not make it. */
async function* send(netbox: NetBox, method: Method, path: string, list: Write[]): AsyncGenerator<[Write, string?]> {
  const answer = await netbox
    .send(
      method,
      path,
      list.map(({ body }) => body),
    )
    .catch(refusalIn);
  if (typeof answer === "string") {
    const skipped = await skippedIn(netbox, method, path, list, answer);
    for (const write of list) yield [write, skipped.includes(write) ? SKIPPED : undefined];
  } else {
    // A list is all or nothing, so one bad row would keep the others out.
    for (const write of list) {
      if (list.length > 1) yield* send(netbox, method, path, [write]);
      else yield [write, answer.message];
    }
  }
}

/** Up to version 4.6, NetBox passes over the rows of a list that a permission's constraint hides, and reports success. */
async function skippedIn(
  netbox: NetBox,
  method: Method,
  path: string,
  list: Write[],
  answer: string,
): Promise<Write[]> {
  const among = (rows: { id: number }[]) => (write: Write) => rows.some(({ id }) => id === write.body.id);
  if (method === "POST") return [];
  if (method === "PATCH") {
    const isChanged = among(ifValid(() => parseJson(z.array(withId), answer)) ?? []);
    return list.filter((write) => !isChanged(write));
  }
  const ids = list.map(({ body }): Query[number] => ["id", `${body.id}`]);
  return list.filter(among(await netbox.list(path, withId, [...ids, ["fields", "id"]])));
}

interface Write {
  row: NetBoxRow | MirrorRow;
  body: { id?: number } & Record<string, unknown>;
}

function refusalIn(error: unknown): NetBoxError {
  if (error instanceof NetBoxError && [400, 404, 409].includes(error.status ?? 0)) return error;
  throw error;
}
