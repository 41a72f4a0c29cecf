/** The work that is timed: claims are created or deleted, and a watch sees each one bound or gone. */
import { randomUUID } from "node:crypto";
import { ADDRESS, ADDRESS_ANNOTATION, CLAIM } from "../../functions/claim-binding/objects.ts";
import { forEachInParallel } from "../../shared/controller/index.ts";
import { formatAddress, parseAddress } from "../../shared/ip/index.ts";
import { claim, inCluster, numbered } from "../support/claims.ts";

const IN_FLIGHT = 32;
let subnets = 0;

/** A namespace with a pool of exactly `count` addresses, which no earlier run has touched. */
export async function prepare(kube, count) {
  const namespace = `ipledger-bench-${randomUUID().slice(0, 8)}`;
  const first = parseAddress(`10.${++subnets}.0.1`);
  const post = (path, body) => kube.send({ method: "POST", path, body });
  await post("/api/v1/namespaces", { metadata: { name: namespace } });
  const spec = { addresses: [`${formatAddress(first)}-${formatAddress(first + BigInt(count - 1))}`], prefix: 16 };
  const apiVersion = "ipam.cluster.x-k8s.io/v1alpha2";
  const pool = JSON.parse(
    await post(`/apis/${apiVersion}/namespaces/${namespace}/inclusterippools`, {
      apiVersion,
      kind: "InClusterIPPool",
      metadata: { name: "pool" },
      spec,
    }),
  );
  const version = await kube.apiVersion(CLAIM);
  const root = `/apis/${version}/namespaces/${namespace}`;
  const create = (name) => post(`${root}/ipaddressclaims`, { apiVersion: version, ...claim(name, {}, inCluster()) });

  const stop = new AbortController();
  const waiting = new Map();
  let hangUps = 0;
  const follow = async () => {
    // The API server hangs up on a watcher that falls behind a burst. From version 0 it sends the present state first.
    for (; !stop.signal.aborted; hangUps++) {
      const { lines } = await kube.transport.stream(
        `${root}/ipaddressclaims?watch=true&resourceVersion=0`,
        stop.signal,
      );
      for await (const line of lines) {
        const name = /"addressRef":\{"name":"([^"]+)/.exec(line)?.[1];
        waiting.get(`${line.startsWith('{"type":"DELETED"') ? "gone" : "bound"} ${name}`)?.();
        if (line.includes(`"${ADDRESS_ANNOTATION}":"`)) waiting.get(`annotated ${name}`)?.();
      }
    }
  };
  follow().catch((error) => stop.signal.aborted || Promise.reject(error));

  const patch = (path, body) => kube.send({ method: "PATCH", path: `${root}/${path}`, body });
  const remove = (path) => kube.send({ method: "DELETE", path: `${root}/${path}` });

  /** The floor: the three writes that Cluster API's contract needs, from a client that reads nothing. */
  const bindBare = async (name, { metadata: { uid } }) => {
    const address = formatAddress(first + BigInt(name.slice(1)));
    const owners = [
      { apiVersion: version, kind: CLAIM.kind, name, uid, controller: true },
      { apiVersion, kind: pool.kind, name: "pool", uid: pool.metadata.uid, controller: false },
    ];
    const metadata = {
      name,
      finalizers: ["ipam.cluster.x-k8s.io/ProtectAddress"],
      ownerReferences: owners.map((each) => ({ ...each, blockOwnerDeletion: true })),
    };
    await patch(`ipaddressclaims/${name}`, { metadata: { finalizers: ["ipam.cluster.x-k8s.io/ReleaseAddress"] } });
    await post(`${root}/ipaddresses`, {
      apiVersion: version,
      kind: ADDRESS.kind,
      metadata,
      spec: { address, prefix: 16, claimRef: { name }, poolRef: inCluster() },
    });
    await patch(`ipaddressclaims/${name}/status`, { status: { addressRef: { name } } });
  };

  /** The three writes that undo those. */
  const releaseBare = async (name) => {
    await patch(`ipaddresses/${name}`, { metadata: { finalizers: null } });
    await remove(`ipaddresses/${name}`);
    await patch(`ipaddressclaims/${name}`, { metadata: { finalizers: null } });
  };

  /** Milliseconds from the first request until the watch has seen the last of these in that state. */
  const timeUntil = async (state, names, act) => {
    const seen = Promise.all(names.map((name) => new Promise((resolve) => waiting.set(`${state} ${name}`, resolve))));
    const started = performance.now();
    const sent = forEachInParallel(names, IN_FLIGHT, act);
    await Promise.race([seen, sent.then(() => seen)]);
    const elapsed = performance.now() - started;
    await sent;
    return elapsed;
  };

  return {
    namespace,
    create,
    bind: (names, isFloor) =>
      timeUntil("bound", names, (name) => create(name).then((body) => isFloor && bindBare(name, JSON.parse(body)))),
    /** Call it before `bind`. The annotation is ipledger's last write to a claim. */
    annotated: (names) => timeUntil("annotated", names, async () => {}),
    release(names, isFloor) {
      hangUps = 0;
      const deleted = timeUntil("gone", names, (name) =>
        remove(`ipaddressclaims/${name}`).then(() => isFloor && releaseBare(name)),
      );
      // A watch that is begun again does not show what went meanwhile.
      const check = setInterval(async () => {
        if (hangUps === 0) return;
        for await (const { items } of kube.pages(CLAIM, { namespace, limit: 1 })) {
          if (items.length === 0) for (const resolve of waiting.values()) resolve();
          return;
        }
      }, 100);
      return deleted.finally(() => clearInterval(check));
    },
    async requireAddresses(expected) {
      const distinct = new Set((await kube.list(ADDRESS, { namespace })).map(({ spec }) => spec.address)).size;
      if (distinct !== expected) throw new Error(`there are ${distinct} distinct addresses, not ${expected}`);
    },
    stop: () => stop.abort(),
  };
}

/**
 * Seconds for `count` claims that are created at once, and then for their deletion, unless they are to `stay`. `by` is
 * "floor", "ipledger", or "other" for a controller that writes no annotation.
 */
export async function burst(kube, count, by = "ipledger", stay = false) {
  const work = await prepare(kube, count);
  const annotated = by === "ipledger" && work.annotated(numbered(count));
  const bind = (await work.bind(numbered(count), by === "floor")) / 1000;
  const lastWrite = annotated ? (await annotated) / 1000 : bind;
  await work.requireAddresses(count);
  const release = stay ? undefined : (await work.release(numbered(count), by === "floor")) / 1000;
  if (!stay) await work.requireAddresses(0);
  work.stop();
  return { bind, lastWrite, release };
}

/** Milliseconds for each of `count` claims, one at a time, after 50 that warm up. */
export async function oneByOne(kube, count, isFloor) {
  const work = await prepare(kube, count + 50);
  const times = [];
  for (const name of numbered(count + 50)) times.push(await work.bind([name], isFloor));
  await work.requireAddresses(count + 50);
  work.stop();
  return times.slice(50);
}
