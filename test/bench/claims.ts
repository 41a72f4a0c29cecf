/** The work that is timed: claims are created, and a watch sees each one bound. */
import { randomUUID } from "node:crypto";
import { ADDRESS, CLAIM } from "../../functions/claim-binding/objects.ts";
import { forEachInParallel } from "../../shared/controller/index.ts";
import { formatAddress, parseAddress } from "../../shared/ip/index.ts";
import { claim, inCluster, numbered } from "../support/claims.ts";

const IN_FLIGHT = 32;
let subnets = 0;

/** A namespace with a pool of exactly `count` addresses, which no earlier run has touched. */
async function prepare(kube, count) {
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
  const follow = async () => {
    // The API server hangs up on a watcher that falls behind a burst. From version 0 it sends the present state first.
    while (!stop.signal.aborted) {
      const { lines } = await kube.transport.stream(
        `${root}/ipaddressclaims?watch=true&resourceVersion=0`,
        stop.signal,
      );
      for await (const line of lines) waiting.get(/"addressRef":\{"name":"([^"]+)/.exec(line)?.[1])?.();
    }
  };
  follow().catch((error) => stop.signal.aborted || Promise.reject(error));

  /** The floor: ipledger's five writes, from a client that reads nothing and keeps no ledger. */
  const bindBare = async (name, { metadata: { uid } }) => {
    const address = formatAddress(first + BigInt(name.slice(1)));
    const patch = (body, tail = "") =>
      kube.send({ method: "PATCH", path: `${root}/ipaddressclaims/${name}${tail}`, body });
    const [message, time] = [`bound to ${address}`, "2026-01-01T00:00:00Z"];
    const owners = [
      { apiVersion: version, kind: CLAIM.kind, name, uid, controller: true },
      { apiVersion, kind: pool.kind, name: "pool", uid: pool.metadata.uid, controller: false },
    ];
    const metadata = {
      name,
      annotations: { "ipledger.io/tenure": uid },
      finalizers: ["ipam.cluster.x-k8s.io/ProtectAddress"],
      ownerReferences: owners.map((each) => ({ ...each, blockOwnerDeletion: true })),
    };
    await patch({ metadata: { finalizers: ["ipam.cluster.x-k8s.io/ReleaseAddress"] } });
    await post(`${root}/ipaddresses`, {
      apiVersion: version,
      kind: ADDRESS.kind,
      metadata,
      spec: { address, prefix: 16, claimRef: { name }, poolRef: inCluster() },
    });
    await patch({ metadata: { annotations: { "ipledger.io/address": address } } });
    await patch(
      {
        status: {
          addressRef: { name },
          conditions: [{ type: "Ready", status: "True", reason: "Bound", message, lastTransitionTime: time }],
        },
      },
      "/status",
    );
    await post(`/api/v1/namespaces/${namespace}/events`, {
      metadata: { name },
      involvedObject: { kind: CLAIM.kind, namespace, name, uid },
      type: "Normal",
      reason: "Bound",
      message,
    });
  };

  return {
    namespace,
    /** Milliseconds from the first create until the watch has seen the last of these bound. */
    async time(names, isFloor) {
      const bound = Promise.all(names.map((name) => new Promise((resolve) => waiting.set(name, resolve))));
      const started = performance.now();
      const sent = forEachInParallel(names, IN_FLIGHT, (name) =>
        create(name).then((body) => isFloor && bindBare(name, JSON.parse(body))),
      );
      await Promise.race([bound, sent.then(() => bound)]);
      const elapsed = performance.now() - started;
      await sent;
      return elapsed;
    },
    async finish() {
      stop.abort();
      const distinct = new Set((await kube.list(ADDRESS, { namespace })).map(({ spec }) => spec.address)).size;
      if (distinct !== count) throw new Error(`${count} claims got ${distinct} distinct addresses`);
    },
  };
}

/** Seconds for `count` claims that are created at once. */
export async function burst(kube, count, isFloor) {
  const work = await prepare(kube, count);
  const elapsed = await work.time(numbered(count), isFloor);
  await work.finish();
  return elapsed / 1000;
}

/** Milliseconds for each of `count` claims, one at a time, after 50 that warm up. */
export async function oneByOne(kube, count, isFloor) {
  const work = await prepare(kube, count + 50);
  const times = [];
  for (const name of numbered(count + 50)) times.push(await work.time([name], isFloor));
  await work.finish();
  return times.slice(50);
}
