/** The real functions on the real state, with every write kept in memory: the way to ask what they would do. */

import { timestamp } from "../shared/base/clock.ts";
import { Kube, type Request, type Response, type Transport } from "../shared/kube/index.ts";
import { Ledger } from "../shared/ledger/index.ts";
import { MemoryStore } from "../shared/ledger/memory-store.ts";
import { Worker } from "../shared/worker/worker.ts";
import type { Fleet } from "./context.ts";
import type { Outcome, Plan } from "./operation.ts";

export function dryRunOf({ parts }: Worker): Worker {
  const { definition, kube, ledger, clock } = parts;
  return new Worker({
    ...parts,
    cloud: definition.cloud?.withoutWrites(parts.cloud),
    kube: new Kube(withoutWrites(kube.transport), clock),
    ledger: ledgerInMemory(ledger),
    isImpatient: true,
  });
}

/** Reads the ledger, and keeps its own writes to itself. */
export function ledgerInMemory({ store, options }: Ledger): Ledger {
  return new Ledger(new MemoryStore(store), options);
}

function isMap(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** RFC 7386. */
export function mergePatch(target: unknown, patch: unknown): unknown {
  if (!isMap(patch)) return patch;
  const merged = new Map(isMap(target) ? Object.entries(target) : []);
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) merged.delete(key);
    else if (value !== undefined) merged.set(key, mergePatch(merged.get(key), value));
  }
  return Object.fromEntries(merged);
}

function withoutWrites(real: Transport): Transport {
  const patched = new Map<string, string>();
  const send = async ({ method, path, body, isApply }: Request): Promise<Response> => {
    if (method === "DELETE") return { status: 200, body: "{}" };
    if (method === "POST" || isApply) {
      const metadata = { uid: "dry-run", resourceVersion: "0", creationTimestamp: timestamp(Date.now()) };
      const created = JSON.stringify(mergePatch(body, { metadata }));
      if (isApply) patched.set(path.replace(/\?.*/, ""), created);
      return { status: 201, body: created };
    }
    const objectPath =
      method === "PATCH"
        ? path.replace(/(\/namespaces\/[^/]+\/[^/]+\/[^/]+|\/v\w+\/[^/]+\/[^/]+)\/status$/, "$1")
        : path;
    const known = patched.get(objectPath);
    const current =
      known === undefined ? await real.send({ method: "GET", path: objectPath }) : { status: 200, body: known };
    if (method === "GET" || current.status !== 200) return current;
    const merged = JSON.stringify(mergePatch(JSON.parse(current.body), body));
    patched.set(objectPath, merged);
    return { status: 200, body: merged };
  };
  return { send, stream: (path, signal) => real.stream(path, signal), close: () => {} };
}

/** Plans a write by making it in memory. To apply it is to make it again, and its commits check what they depend on. */
export async function planByTrial<T>(fleet: Fleet, write: (ledger: Ledger) => Promise<Outcome<T>>): Promise<Plan<T>> {
  const apply = async (): Promise<Outcome<T>> => ({ result: (await write((await fleet.forWriting()).ledger)).result });
  return { ...(await write(ledgerInMemory(fleet.ledger))), apply };
}
