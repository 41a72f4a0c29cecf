/** NetworkClaims and ordinary claims compete for a pool with a quota, and for a few blocks that two clusters share. */
import { parseRange, sizeOf } from "../../shared/ip/index.ts";
import { claim, inCluster } from "../support/claims.ts";
import { NODES, networkClaim, poolOf, requestsOf } from "../support/network-claims.ts";
import { addressOfClaim, isRunning, letGo, lifecycle, recreating } from "./scenarios.ts";

const [KIND, CLAIM, POOL] = ["NetworkClaim", "IPAddressClaim", "InClusterIPPool/default/nodes"];
const QUOTA = "ipledger.io/namespace-quota";
const FROM_THE_START = { VIP: {}, LB: { count: 2 }, POD: { poolRef: { ...NODES, name: "pods" }, prefixLength: 30 } };
const BLOCKS = 4;

const isWhole = (names) => Object.keys(FROM_THE_START).every((name) => names.includes(name));
const total = (holdings) => holdings.reduce((sum, { range }) => sum + Number(sizeOf(parseRange(range))), 0);

export function networkClaims(scheduler) {
  const quota = scheduler.pick([4, 5, 7]);
  /** A quota that comes later must count what is there. A reconcile that has read the pool before may still exceed it. */
  const comesLater = scheduler.random() < 0.4;
  const functions = { "claim-binding": { poolKinds: [NODES.kind], independentPools: scheduler.random() < 0.5 } };
  let store = null;
  const documents = (collection) =>
    [...store.written].flatMap(([key, { body }]) => (key.startsWith(`${collection}/`) ? [JSON.parse(body)] : []));
  const heldFrom = (pool, cluster) =>
    documents("owners")
      .filter(({ key }) => key.cluster === (cluster ?? key.cluster))
      .flatMap(({ holdings }) => holdings.filter((each) => each.pool === pool && each.state !== "withheld"));

  function faultInLedger(writes, before) {
    for (const [i, { collection, body }] of writes.entries()) {
      const { key, holdings } = collection === "owners" ? JSON.parse(body) : {};
      const added = key?.kind === KIND && holdings.find(({ tenure }) => !before[i]?.body.includes(tenure));
      if (added && !isWhole(holdings.filter(({ uid }) => uid === added.uid).map(({ request }) => request)))
        return `${key.name} holds only some of its requests`;
    }
    for (const cluster of ["a", "b"]) {
      const held = total(heldFrom(POOL, cluster));
      const counts = documents("spaces").flatMap(({ tallies }) => tallies?.[`${cluster}/${POOL}`]?.byNamespace ?? []);
      if (!comesLater && held > quota) return `cluster ${cluster} holds ${held}, over its quota of ${quota}`;
      if (counts.some((each) => Number(each.default ?? 0) !== held)) return `the count of ${held} addresses is wrong`;
    }
    return undefined;
  }

  async function releaseDuringTheFirstCount(cluster) {
    const onNodes = (name) => claim(name, {}, inCluster(NODES.kind, "nodes"));
    cluster.create(onNodes("early"));
    await scheduler.sleep(2000);
    cluster.patch(NODES.kind, "nodes", { metadata: { annotations: { [QUOTA]: `${quota}` } } });
    cluster.create(onNodes("counted"));
    await scheduler.sleep(scheduler.upTo(200));
    cluster.delete(CLAIM, "early");
  }

  return {
    clusters: scheduler.pick([["a"], ["a", "b"]]),
    hasNetworkClaims: true,
    setUp: (cluster) =>
      cluster.create(
        poolOf("nodes", "10.0.0.0/24", { annotations: comesLater ? {} : { [QUOTA]: `${quota}` } }),
        poolOf("pods", "10.1.0.0/28"),
      ),
    async operate(world) {
      ({ store } = world);
      world.onCommit = (writes, before) => world.violations.push(...[faultInLedger(writes, before) ?? []].flat());
      world.deploy(world.clusters.map(({ name }) => ({ name, context: name, space: "s", functions })));
      if (comesLater && scheduler.random() < 0.5) await releaseDuringTheFirstCount(world.clusters[0]);
    },
    act(cluster, judge) {
      if (comesLater && scheduler.random() < 0.3)
        cluster.patch(NODES.kind, "nodes", { metadata: { annotations: { [QUOTA]: `${quota}` } } });
      if (scheduler.random() < 0.3) {
        const make = (name, finalizers) => claim(name, { finalizers }, inCluster(NODES.kind, "nodes"));
        return lifecycle(scheduler, cluster, CLAIM, recreating(cluster, judge, make), judge, undefined, {
          names: ["u", "v"],
        });
      }
      const toggle = (name) => {
        const { spec } = cluster.get(KIND, name) ?? {};
        const more = spec?.requests.length === 3 && { MORE: {} };
        cluster.patch(KIND, name, { spec: { requests: requestsOf({ ...FROM_THE_START, ...more }) } });
      };
      const edit = (name) => {
        for (const ms of [0, 300, 600])
          scheduler.after(ms + scheduler.upTo(ms), () => scheduler.faults && toggle(name));
      };
      const make = (name, finalizers) => networkClaim(name, FROM_THE_START, { finalizers });
      const [bound] = cluster
        .list(KIND)
        .filter(({ metadata, status }) => status?.values && !metadata.deletionTimestamp);
      if (bound && scheduler.random() < 0.3) return edit(bound.metadata.name);
      return lifecycle(scheduler, cluster, KIND, make, judge, edit, { names: ["x", "y"] });
    },
    finish(cluster) {
      for (const { kind, metadata } of [...cluster.list(KIND), ...cluster.list(CLAIM)])
        letGo(cluster, kind, metadata.name);
    },
    shown: (cluster) => [
      ...cluster
        .list(CLAIM)
        .filter(isRunning)
        .map((each) => [each, addressOfClaim(cluster, each)]),
      ...cluster
        .list(KIND)
        .filter(isRunning)
        .flatMap((each) => each.spec.requests.map(({ name }) => [each, each.status?.values?.[name], name])),
    ],
    invariant(cluster) {
      const shown = [
        ...cluster.list(KIND).map(({ status }) => status?.values),
        ...cluster.list("ConfigMap").map(({ metadata, data }) => metadata.ownerReferences && data),
      ].map((values) => Object.keys(values ?? {}));
      return shown.some((names) => names.length > 0 && !isWhole(names)) && "a claim shows only some of its values";
    },
    excuses(cluster, { kind, spec, status }) {
      const isNew = kind === KIND && !status?.values?.VIP;
      const needs = isNew ? spec.requests.length : 1;
      const isOverQuota = total(heldFrom(POOL, cluster.name)) + needs > quota;
      return isOverQuota || (isNew && heldFrom("InClusterIPPool/default/pods").length === BLOCKS);
    },
  };
}
