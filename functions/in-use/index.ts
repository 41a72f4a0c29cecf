/** Withholds the addresses that machines, load balancers and other providers use. It writes to none of those objects. */

import { inEverySpace, isTakenOver } from "../../shared/allocation/index.ts";
import { typedObject } from "../../shared/base/schema.ts";
import { type FunctionDefinition, type InUseController, refTo } from "../../shared/controller/index.ts";
import { formatRange } from "../../shared/ip/index.ts";
import type { KubeObject } from "../../shared/kube/index.ts";
import { METAL3_SWITCH } from "../../shared/metal3/pool.ts";
import { audit } from "./audit.ts";
import { METAL3_SOURCES, nodes, OPTIONAL_SOURCES, SERVICE_CIDR, services } from "./kinds.ts";
import type { Shown, Source } from "./source.ts";

export const inUse: FunctionDefinition = {
  name: "in-use",
  config: typedObject({}),
  holds: "in-cluster-space",
  isOnByDefault: true,
  sweepMinutes: 5,
  controllers: () => [
    showing(nodes),
    showing(services),
    ...OPTIONAL_SOURCES.map((each) => ({ ...showing(each), optional: true })),
    { resource: SERVICE_CIDR, optional: true, summarize: () => undefined },
  ],
  audit,
};

/** Only the addresses matter, so a heartbeat publishes nothing, and nor does an object that shows no address. */
function showing(source: Source): InUseController {
  const { resource, read } = source;
  return {
    resource,
    inUse(object, { cluster }) {
      const isServed = METAL3_SOURCES.includes(source) && cluster.switchedOn?.includes(METAL3_SWITCH);
      const shown = isServed ? untilTakenOver(object, read(object).shown) : read(object).shown;
      return shown.flatMap((each) => inEverySpace(cluster, each));
    },
    summarize(object) {
      const fields = read(object).shown.map(
        ({ range, isPrimary, port }) => `${formatRange(range)} ${isPrimary} ${port}`,
      );
      return fields.length > 0
        ? { fields: [fields.sort(), isTakenOver(object)], wake: [refTo(object)], state: "compared" }
        : undefined;
    },
  };
}

/**
 * claim-binding marks an object once the ledger has its addresses. Until then those that are in use stay withheld, in a
 * role that does not clash with their own claims. What a pool has not issued needs no protection, as the original is stopped.
 */
function untilTakenOver(object: KubeObject, shown: readonly Shown[]): Shown[] {
  return (isTakenOver(object) ? [] : shown)
    .filter(({ role }) => role !== "foreign-pool")
    .map((each) => (each.role === "foreign-address" ? { ...each, role: "booked" } : each));
}
