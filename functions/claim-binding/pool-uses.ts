/** The addresses that a pool names and that no other pool may issue. They count even if the pool is malformed. */

import * as z from "zod";
import { ifValid } from "../../shared/base/errors.ts";
import { shorten } from "../../shared/base/text.ts";
import type { InUse } from "../../shared/controller/index.ts";
import { formatRange, single } from "../../shared/ip/index.ts";
import type { KubeObject } from "../../shared/kube/index.ts";
import type { ClaimContext } from "./config.ts";
import { type PoolKind, parseGateway } from "./pool-kinds.ts";
import { spaceOf } from "./pools.ts";

const withGateway = z.object({ gateway: z.string().optional() });
const fields = withGateway.extend({
  pools: z.array(withGateway).catch([]),
  preAllocations: z.record(z.string(), z.string()).catch({}),
});

export function usesOfPool(kind: PoolKind, pool: KubeObject, context: ClaimContext): InUse[] {
  const spec = fields.safeParse(pool.spec).data;
  const use = (text: string | undefined, role: InUse["role"], note: string): InUse[] => {
    const range = text ? ifValid(() => single(parseGateway(text))) : undefined;
    return range ? [{ space: spaceOf(pool, context), range, role, note }] : [];
  };
  const booked = Object.entries(spec?.preAllocations ?? {}).flatMap(([claim, text]) =>
    use(text, "booked", `pre-allocated for ${shorten(claim, 253)}`),
  );
  // A block that contains its own pool's gateway is still handed out, as the in-cluster provider does.
  const gateways = [spec, ...(spec?.pools ?? [])]
    .flatMap((each) => use(each?.gateway, "gateway", "its gateway"))
    .filter(({ range }) => !(kind.issuesBlocks && ifValid(() => kind.offer(pool).addresses.covers(range))));
  // An owner has a range once at most.
  return [...new Map([...booked, ...gateways].map((each) => [formatRange(each.range), each])).values()];
}
