/**
 * What the users of a fleet do: claims, Machines and Nephio allocations, in up to three clusters on one network. What
 * its operator does meanwhile is in stories.ts.
 */
import { asking, claim, inCluster, ipPool, OPENSHIFT } from "../support/claims.ts";
import { machine } from "../support/machines.ts";
import { allocation, instance, prefix } from "../support/prefixes.ts";
import { Operator, privateRange, SHARED } from "./operator.ts";
import { addressOfClaim, isRunning, letGo, lifecycle, recreating } from "./scenarios.ts";
import { STORIES } from "./stories.ts";

const CLAIM = "IPAddressClaim";
const NAMES = { [CLAIM]: ["x", "y", "z"], Machine: ["m", "n"], IPAllocation: ["u", "v"] };
const PAUSED = "cluster.x-k8s.io/paused";
const COOL_DOWN = { "ipledger.io/cool-down": "20s" };
const BACKUP = "example.com/backup";

/**
 * The kinds that users make. Only their functions run, so most schedules are cheap, and have their few objects collide more
 * often than a schedule with everything would.
 */
const MIXES = [
  ...Array(4).fill([CLAIM]),
  ...Array(3).fill(["Machine"]),
  ["IPAllocation"],
  [CLAIM, "Machine"],
  [CLAIM, CLAIM, "Machine", "IPAllocation"],
];

const hosts = (range) => Array.from({ length: 6 }, (_, i) => range.replace("0/29", i + 1));
const shownAs = (cluster, kind, addressOf) =>
  cluster
    .list(kind)
    .filter(isRunning)
    .map((object) => [object, addressOf(object)]);

/** Nephio's consumers wait for the status. Before it, or with a refusal in it, `spec.prefix` is only a request. */
const prefixOfAllocation = ({ metadata, spec, status }) =>
  status?.conditions && metadata.annotations?.["ipledger.io/granted"] !== "nothing" ? spec.prefix : undefined;

function fleet(scheduler, story) {
  /** What a story may change about the users' habits. */
  const users = {
    kinds: scheduler.pick(MIXES),
    pools: scheduler.pick([[OPENSHIFT], [OPENSHIFT], [inCluster()], [OPENSHIFT, inCluster()]]),
    /** If set, the only actions that they take. */
    actions: undefined,
    gapMs: 3000,
    isAway: false,
    clusters: ["a", "b"],
  };
  let operator = null;
  const newClaim = (name, finalizers) => {
    const poolRef = scheduler.pick(users.pools);
    const asks = poolRef === OPENSHIFT && scheduler.random() < 0.15;
    return claim(name, { finalizers, ...(asks && asking(scheduler.pick(hosts(SHARED)))) }, poolRef);
  };
  const editClaim = (cluster, name) => {
    const [kind, object] = scheduler.pick([
      [CLAIM, name],
      ["IPPool", "pool"],
      ["IPAddress", name],
    ]);
    const { annotations = {}, deletionTimestamp, finalizers = [] } = cluster.get(kind, object)?.metadata ?? {};
    if (kind !== "IPAddress")
      cluster.patch(kind, object, { metadata: { annotations: { [PAUSED]: PAUSED in annotations ? null : "" } } });
    else if (!deletionTimestamp && !finalizers.includes(BACKUP))
      cluster.patch(kind, object, { metadata: { finalizers: [...finalizers, BACKUP] } });
  };

  return {
    clusters: ["a", "b", "c"],
    checksForwarders: scheduler.random() < 0.1,
    faultRates: [0.002, 0.005, 0.02],
    isInUse: ({ name }) => users.clusters.includes(name),
    pace: () => scheduler.upTo(scheduler.pick([300, users.gapMs, users.gapMs])),
    setUp(cluster, _, judge) {
      judge.coolDownOf = ({ kind }) => (kind === CLAIM ? 20_000 : 0);
      const metadata = { name: "pool", annotations: COOL_DOWN };
      cluster.create(
        ipPool(SHARED, {}, metadata),
        { kind: "InClusterIPPool", metadata, spec: { addresses: [privateRange(cluster.name)], prefix: 29 } },
        instance(),
        prefix("p", "10.1.0.1/24"),
      );
    },
    operate(world, judge) {
      operator = new Operator(world, judge, users);
      if (scheduler.random() < 0.6) operator.putClocksOff();
      return story(operator);
    },
    act(cluster, judge) {
      if (users.isAway) return;
      const kind = scheduler.pick(users.kinds);
      const make = {
        [CLAIM]: recreating(cluster, judge, newClaim),
        Machine: (name, finalizers) => machine(name, {}, "ipam", { finalizers }),
        IPAllocation: (name, finalizers) => ({
          ...allocation(name, { prefixLength: scheduler.pick([0, 30]) }),
          metadata: { name, finalizers },
        }),
      }[kind];
      const edit = kind === CLAIM ? (name) => editClaim(cluster, name) : undefined;
      lifecycle(scheduler, cluster, kind, make, judge, edit, { names: NAMES[kind], actions: users.actions });
    },
    finish(cluster) {
      for (const { kind, metadata } of cluster.objects) {
        if (kind in NAMES) letGo(cluster, kind, metadata.name);
        if (PAUSED in (metadata.annotations ?? {}))
          cluster.patch(kind, metadata.name, { metadata: { annotations: { [PAUSED]: null } } });
        if (!metadata.finalizers?.includes(BACKUP)) continue;
        // A recreated claim may have taken over this IPAddress, which now goes and must be written again.
        const heir = metadata.deletionTimestamp && cluster.get(CLAIM, metadata.name);
        if (heir) operator.judge.mayForget(heir);
        cluster.patch(kind, metadata.name, {
          metadata: { finalizers: metadata.finalizers.filter((each) => each !== BACKUP) },
        });
      }
    },
    shown: (cluster) => [
      ...shownAs(cluster, CLAIM, (object) => addressOfClaim(cluster, object)),
      ...shownAs(cluster, "Machine", ({ spec }) => spec.providerSpec.value.network?.cidr.split("/")[0]),
      ...shownAs(cluster, "IPAllocation", prefixOfAllocation),
    ],
    invariant(cluster, judge) {
      // Whoever holds the finalizer may still be reading the address off that object.
      for (const { metadata, spec } of cluster.list("IPAddress")) {
        if (!metadata.finalizers?.includes(BACKUP) || !cluster.get(CLAIM, metadata.name)?.status?.addressRef) continue;
        operator.kept.set(metadata.uid, spec.address);
      }
      for (const { metadata, spec } of cluster.list("IPAddress")) {
        if (!operator.kept.has(metadata.uid) || judge.ignored.has(metadata.uid)) continue;
        const uses = [...judge.uses.values()].filter(({ address }) => address === spec.address);
        // A namesake in another cluster has taken the machine over, so its release decides when the address is free.
        const isHeir = ({ name, uid }) =>
          name === metadata.name && !judge.abandoned.has(uid) && uid !== cluster.get(CLAIM, name)?.metadata.uid;
        if (judge.abandonedNames.has(metadata.name) && uses.some(isHeir)) operator.kept.delete(metadata.uid);
        const rival = uses.find(({ name }) => name !== metadata.name);
        if (rival) return `${rival.name} got ${spec.address} while IPAddress ${metadata.name} still shows it`;
      }
      return undefined;
    },
    explains: (finding, findings) => operator.explains(finding, findings),
    excuses: (_, { kind, spec, status }) =>
      // An IPAddress that a stripped claim left may be another pool's, or have a rival. Its namesake must then wait.
      /is in the way|an earlier claim/.test(status?.conditions?.[0]?.message) ||
      // A restored ledger lacks a grant that never reached the status, and may have given that prefix to another.
      (kind === "IPAllocation" && spec.prefix !== undefined && operator.hasRestoredLedger),
    offered(cluster, { kind, metadata, spec }) {
      const asked = metadata.annotations?.["ipledger.io/address"];
      if (kind === "Machine") return hosts(operator.machineRange(cluster.name)).slice(0, 5);
      if (kind !== CLAIM) return undefined;
      const gateways = operator.entries.flatMap(
        ({ functions }) => functions["machine-ip"]?.networks[0].split(",")[1] ?? [],
      );
      const offered = asked
        ? [asked]
        : hosts(cluster.get(spec.poolRef.kind, spec.poolRef.name).spec.addresses?.[0] ?? SHARED);
      return offered.filter((address) => !gateways.includes(address));
    },
  };
}

export const FLEET_SCENARIOS = Object.fromEntries(
  Object.entries(STORIES).map(([name, story]) => [name, (scheduler) => fleet(scheduler, story)]),
);
