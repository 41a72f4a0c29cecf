/** Withholds the addresses of Nodes, load balancers and MetalLB's pools. It issues none, and writes to no such object. */

import { inEverySpace } from "../../shared/allocation/index.ts";
import { typedObject } from "../../shared/base/schema.ts";
import { type FunctionDefinition, type InUseController, refTo } from "../../shared/controller/index.ts";
import { formatRange } from "../../shared/ip/index.ts";
import { type KubeObject, NODE, type Resource } from "../../shared/kube/index.ts";
import { audit } from "./audit.ts";
import { METALLB_POOL, SERVICE, type Shown, shownByNode, shownByPool, shownByService } from "./objects.ts";

export const inUse: FunctionDefinition = {
  name: "in-use",
  config: typedObject({}),
  holds: "in-cluster-space",
  sweepMinutes: 5,
  controllers: () => [
    showing(NODE, shownByNode),
    showing(SERVICE, shownByService),
    { ...showing(METALLB_POOL, shownByPool), optional: true },
  ],
  audit,
};

/** Only the addresses matter, so a Node's heartbeat publishes nothing, and nor does a Service that has none. */
function showing(resource: Resource, shownBy: (object: KubeObject) => Shown[]): InUseController {
  return {
    resource,
    inUse: (object, { cluster }) => shownBy(object).flatMap((shown) => inEverySpace(cluster, shown)),
    summarize(object) {
      const fields = shownBy(object).map(({ range }) => formatRange(range));
      return fields.length > 0 ? { fields: fields.sort(), wake: [refTo(object)], state: "compared" } : undefined;
    },
  };
}
