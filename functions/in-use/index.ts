/** Withholds the addresses that machines, load balancers and other providers use. It writes to none of those objects. */

import { inEverySpace } from "../../shared/allocation/index.ts";
import { typedObject } from "../../shared/base/schema.ts";
import { type FunctionDefinition, type InUseController, refTo } from "../../shared/controller/index.ts";
import { formatRange } from "../../shared/ip/index.ts";
import { audit } from "./audit.ts";
import { nodes, OPTIONAL_SOURCES, SERVICE_CIDR, services } from "./kinds.ts";
import type { Source } from "./source.ts";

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
function showing({ resource, read }: Source): InUseController {
  return {
    resource,
    inUse: (object, { cluster }) => read(object).shown.flatMap((shown) => inEverySpace(cluster, shown)),
    summarize(object) {
      const fields = read(object).shown.map(
        ({ range, isPrimary, port }) => `${formatRange(range)} ${isPrimary} ${port}`,
      );
      return fields.length > 0 ? { fields: fields.sort(), wake: [refTo(object)], state: "compared" } : undefined;
    },
  };
}
