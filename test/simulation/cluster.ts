import { FUNCTIONS } from "../../functions/registry.ts";
import { allWatchesOf } from "../../shared/controller/index.ts";
import { MemoryApiServer } from "./api-server.ts";

/** The server knows most kinds by their plural alone, and these groups have plurals that others have too. */
const ABSENT_GROUPS = ["cluster.x-k8s.io", "cilium.io", "networking.k8s.io"];
/** Only the scenario that has NetworkClaims, or Metal3, pays for their watches and lists. */
export const absentIn = ({ hasNetworkClaims, hasMetal3 }) => [
  ...ABSENT_GROUPS,
  ...(hasMetal3 ? [] : ["ipam.metal3.io"]),
  ...(hasNetworkClaims ? [] : ["ipledger.io"]),
];
export const isServedWithout =
  (groups) =>
  ({ resource }) =>
    !groups.includes((resource.needs ?? resource).group);
const PLURALS = FUNCTIONS.flatMap((each) => allWatchesOf(each).filter(isServedWithout(ABSENT_GROUPS))).map(
  ({ resource }) => resource.plural,
);
const pluralOf = (kind) => `${kind.toLowerCase()}${/[sx]$/.test(kind) ? "es" : "s"}`;
const CLUSTER_SCOPED = ["Node", "Namespace", "HostSubnet", "NetNamespace", "EgressIP"];

/** A cluster as its users see it. Their own actions never fail. */
export class SimulatedCluster extends MemoryApiServer {
  /** While it is down, ipledger cannot reach it. */
  isDown = false;
  /** Each restore breaks the watches that were open. */
  restores = 0;

  constructor(name, now, absentGroups = absentIn({})) {
    super(PLURALS, now, name);
    this.absentGroups = absentGroups;
    this.create({ kind: "Namespace", metadata: { name: "kube-system" } });
  }

  answer(request) {
    const isAbsent = this.absentGroups.some((group) => request.path.startsWith(`/apis/${group}/`));
    return isAbsent ? { status: 200, body: '{"resources":[]}' } : super.answer(request);
  }

  request(method, kind, name, body, tail = "") {
    const path = `/api/v1${CLUSTER_SCOPED.includes(kind) ? "" : "/namespaces/default"}/${pluralOf(kind)}${name && `/${name}`}${tail}`;
    return this.answer({ method, path, body });
  }
  create(...objects) {
    for (const object of objects)
      this.request("POST", object.kind, "", { apiVersion: "v1", ...object, kind: object.kind.replace("Metal3", "") });
  }
  patch(kind, name, body, subresource) {
    this.request("PATCH", kind, name, body, subresource && `/${subresource}`);
  }
  delete(kind, name) {
    this.request("DELETE", kind, name);
  }
  vanish(kind, name) {
    this.patch(kind, name, { metadata: { finalizers: null } });
    this.delete(kind, name);
  }
  list(kind) {
    return [...this.collection(pluralOf(kind)).values()];
  }
  get(kind, name) {
    return this.list(kind).find(({ metadata }) => metadata.name === name);
  }
  get objects() {
    return [...this.collections.values()].flatMap((objects) => [...objects.values()]);
  }

  /** Returns the function that restores etcd to this moment. */
  snapshot() {
    const saved = structuredClone(this.collections);
    return () => {
      this.collections = saved;
      this.restores++;
      // Any write wakes the watches, which then notice.
      this.create({ kind: "Namespace", metadata: { name: `restored-${this.restores}` } });
    };
  }
}
