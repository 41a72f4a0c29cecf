import { formatCidr, formatRange } from "../../shared/ip/index.ts";
import { type Answer, controllerFor, type PrefixRequest } from "./controller.ts";
import { formatGranted, IP_PREFIX, type IpPrefixSpec, readIpPrefix } from "./objects.ts";
import { checkPrefix } from "./rules.ts";
import { entriesOfPrefix, tableOf } from "./table.ts";

export const ipPrefixes = controllerFor({ resource: IP_PREFIX, read: readIpPrefix, asks: () => ({}), answer });

async function answer({
  context,
  issuer,
  owner,
  object,
  spec,
  space,
  pool,
}: PrefixRequest<IpPrefixSpec>): Promise<Answer> {
  const entries = entriesOfPrefix(object, spec.instance, spec.prefix, spec.pool);
  const own = new Map(issuer.held.flatMap((each) => (each.space === space ? [[each.range, each]] : [])));
  const allocations = await issuer.change(space, (draft) => {
    const fresh = entries.flatMap(({ range }) => (own.has(formatRange(range)) ? [] : [range]));
    checkPrefix(tableOf(draft.space, owner, issuer.held), context.cluster.name, fresh, entries.length === 1);
    return entries.map(({ range, labels }) => {
      const held = own.get(formatRange(range));
      if (held) draft.relabel(held, labels);
      return held ?? draft.assign({ uid: object.metadata.uid, pool, nest: labels }, range);
    });
  });
  return { allocations, address: formatCidr(spec.prefix), annotation: formatGranted(spec) };
}
