import { formatCidr, formatRange } from "../../shared/ip/index.ts";
import { heldBy } from "../../shared/runtime/index.ts";
import type { Asker, Grant, Kind } from "./lifecycle.ts";
import { formatGranted, PREFIX, type PrefixSpec, readPrefix } from "./objects.ts";
import { checkPrefix } from "./rules.ts";
import { entriesOfPrefix, tableOf } from "./table.ts";

export const prefixKind: Kind<PrefixSpec> = { resource: PREFIX, read: readPrefix, obtain };

async function obtain({ context, owner, object, spec, space, pool }: Asker<PrefixSpec>): Promise<Grant> {
  const entries = entriesOfPrefix(object, spec.instance, spec.prefix, spec.pool);
  const own = new Map(
    heldBy(owner, object).flatMap((holding) => (holding.space === space ? [[holding.range, holding]] : [])),
  );
  const holdings = await owner.change(space, (draft) => {
    const fresh = entries.flatMap(({ range }) => (own.has(formatRange(range)) ? [] : [range]));
    const table = tableOf(draft.space, owner.key, heldBy(owner, object));
    checkPrefix(table, context.cluster.name, fresh, entries.length === 1);
    return entries.map(({ range, labels }) => {
      const held = own.get(formatRange(range));
      if (held) draft.relabel(held, labels);
      return held ?? draft.assign({ uid: object.metadata.uid, pool, nest: labels }, range);
    });
  });
  return { holdings, address: formatCidr(spec.prefix), annotation: formatGranted(spec) };
}
