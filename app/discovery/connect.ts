/** The way to a discovered cluster, which leads through a Secret that whoever owns its namespace controls. */

import pLimit from "p-limit";
import * as z from "zod";
import { systemClock } from "../../shared/base/clock.ts";
import { InputError, within } from "../../shared/base/errors.ts";
import { parse } from "../../shared/base/schema.ts";
import { type Log, logTo } from "../../shared/controller/log.ts";
import { HttpsTransport } from "../../shared/kube/https-transport.ts";
import { Kube, nameOf, SECRET, type Transport } from "../../shared/kube/index.ts";
import { endpointsFrom } from "../../shared/kube/kubeconfig/endpoint.ts";
import { type Kubeconfig, kubeconfigIn, selfContained } from "../../shared/kube/kubeconfig/load.ts";
import { type Discovered, type Ledger, managementOf } from "../../shared/ledger/index.ts";
import { type Fleet, type ServedCluster, servedCluster } from "../context.ts";
import { type DiscoveredRecord, discoveredIn, IN_USE } from "./records.ts";
import { isWatched } from "./standing.ts";

/** Each keeps a connection open afterwards, which takes about 100 KB, and a hub may have hundreds of clusters. */
const REQUESTS_AT_ONCE = 2;

/** Whoever controls the Secret chooses the server, whose endless answer must not fill the hub's memory. No object is this large. */
const MOST_BYTES = 8_000_000;

const secretFields = z.object({ data: z.object({ value: z.base64() }) });

export async function kubeconfigOf(management: Kube, { namespace, name }: Discovered["cluster"]): Promise<Kubeconfig> {
  const place = { namespace, name: `${name}-kubeconfig` };
  const secret = await management.get(SECRET, place);
  return within(`Secret ${nameOf(place)}`, () => {
    if (!secret) throw new InputError("does not exist");
    const text = Buffer.from(parse(secretFields, secret).data.value, "base64").toString();
    return selfContained(
      kubeconfigIn(text),
      "is refused, because a discovered cluster's kubeconfig may run no program and name no file",
    );
  });
}

/** A client that can only read. It reads the Secret again as often as it would a file. */
export function readerOf(management: Kube, cluster: Discovered["cluster"]): Kube {
  const real = new HttpsTransport(
    endpointsFrom(() => kubeconfigOf(management, cluster)),
    systemClock,
  );
  const limit = pLimit(REQUESTS_AT_ONCE);
  const transport: Transport = {
    async send(request) {
      if (request.method !== "GET") throw new Error("a discovered cluster is only read");
      const response = await limit(() => real.send({ ...request, mostBytes: request.mostBytes ?? MOST_BYTES }));
      if (response.isTooLarge && !request.mostBytes) throw new Error(`its answer is over ${MOST_BYTES / 1e6} MB`);
      return response;
    },
    stream: (path, signal) => real.stream(path, signal),
    close: () => real.close(),
  };
  return new Kube(transport, systemClock);
}

export function servedDiscovered(
  { name, space, allowedSpaces, scopes, epoch, discovered }: DiscoveredRecord,
  management: ServedCluster,
  ledger: Ledger,
  log: Log,
  kube: Kube = readerOf(management.kube, discovered.cluster),
): ServedCluster {
  const cluster = {
    name,
    space,
    allowedSpaces,
    scopes,
    functions: { [IN_USE]: {} },
    joining: false,
    switchedOff: [],
    switchedOn: [],
  };
  return {
    ...servedCluster({ ...cluster, discoveredEpoch: epoch }, ledger, log, kube),
    server: async () => (await kubeconfigOf(management.kube, discovered.cluster)).server.origin,
  };
}

/** The fleet, with the clusters that `run` has discovered through its own. With `only`, it has just the cluster of that name. */
export async function withDiscovered(fleet: Fleet, only?: string): Promise<Fleet> {
  const records = await fleet.ledger.clusters();
  const discovered = discoveredIn(records).flatMap((record) => {
    const management = fleet.served.find(({ cluster }) => cluster.name === managementOf(records, record)?.name);
    return management && isWatched(fleet.config, records, record) && record.discovered.state !== "deleting"
      ? [
          servedDiscovered(
            record,
            management,
            fleet.ledger,
            logTo(() => {}),
          ),
        ]
      : [];
  });
  return {
    ...fleet,
    served: [...fleet.served, ...discovered].filter(({ cluster }) => cluster.name === (only ?? cluster.name)),
  };
}
