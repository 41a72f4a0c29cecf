import * as z from "zod";
import { groupBy, inChunks } from "../base/lists.ts";
import { formatAddress, formatRange } from "../ip/index.ts";
import { type NetBox, NetBoxError } from "./client.ts";
import type { MirrorPlan, MirrorRow } from "./mirror.ts";
import type { NetBoxRow } from "./rows.ts";
import { PATHS } from "./rows.ts";

/** Sends a mirror's changes to NetBox. */

/** NetBox takes about 4 s for so many, in one transaction. */
const ROWS_IN_A_LIST = 100;
/** So many refusals in a row have one cause, and the other rows would only load NetBox for nothing. */
const MOST_REFUSALS_IN_A_ROW = 200;

const tags = z.object({ results: z.array(z.object({ slug: z.string() })) });

export async function requireTag(netbox: NetBox): Promise<void> {
  const { tag, url } = netbox.config;
  const { results } = await netbox.get(`extras/tags/?slug=${tag}`, tags);
  if (results.some(({ slug }) => slug === tag)) return;
  throw new NetBoxError("NetBoxRefused", `${url} has no tag with the slug "${tag}", which mirror needs: create it`);
}

function fieldsOf({ kind, range, length, status, description }: MirrorRow): object {
  return { [kind]: `${formatAddress(range.first)}/${length}`, status, description };
}

/** Returns what NetBox refused. A write that gets no answer ends the sync, so NetBox is read before it is sent again. */
export async function applyMirror(netbox: NetBox, { created, changed, deleted }: MirrorPlan): Promise<string[]> {
  const { tag, vrfId: vrf = null } = netbox.config;
  if (created.length > 0) await requireTag(netbox);
  const writes = {
    DELETE: deleted.map((row) => ({ row, body: { id: row.id } })),
    PATCH: changed.map(({ row, to }) => ({ row, body: { id: row.id, ...fieldsOf(to) } })),
    POST: created.map((row) => ({ row, body: { ...fieldsOf(row), vrf, tags: [{ slug: tag }] } })),
  };
  const refused: string[] = [];
  for (const method of ["DELETE", "PATCH", "POST"] as const) {
    let inARow = 0;
    for (const [kind, all] of groupBy<Write, NetBoxRow["kind"]>(writes[method], ({ row }) => row.kind)) {
      const send = (some: Write[]): Promise<string | undefined> =>
        netbox
          .send(
            method,
            PATHS[kind],
            some.map(({ body }) => body),
          )
          .then(() => undefined, refusalIn);
      for (const list of inChunks(all, ROWS_IN_A_LIST)) {
        // A list is all or nothing, so one bad row would keep the others out.
        const singly = (await send(list)) === undefined ? [] : list;
        if (singly.length === 0) inARow = 0;
        for (const write of singly) {
          const refusal = await send([write]);
          if (refusal) refused.push(`${formatRange(write.row.range)}: ${refusal}`);
          inARow = refusal ? inARow + 1 : 0;
          if (inARow === MOST_REFUSALS_IN_A_ROW) return refused;
        }
      }
    }
  }
  return refused;
}

interface Write {
  row: NetBoxRow | MirrorRow;
  body: object;
}

function refusalIn(error: unknown): string {
  if (error instanceof NetBoxError && [400, 404, 409].includes(error.status ?? 0)) return error.message;
  throw error;
}
