import { stopAfterTest } from "./fixtures.ts";

/** The reads that `work` makes: the cluster's answers, and the number of ledger documents. */
export async function readsOf(rig, work) {
  const reads = { answers: [], documents: 0 };
  const [{ intercept }, { get, scan }] = [rig, rig.store];
  rig.intercept = async (request, send) => {
    const response = await send();
    if (request.method === "GET") reads.answers.push({ path: request.path, body: response.body });
    return response;
  };
  const counted =
    (read) =>
    async (...args) => {
      const documents = await read.apply(rig.store, args);
      reads.documents += documents.length;
      return documents;
    };
  Object.assign(rig.store, { get: counted(get), scan: counted(scan) });
  await work();
  rig.intercept = intercept;
  Object.assign(rig.store, { get, scan });
  return reads;
}

export async function idleSweep(rig) {
  await rig.sweep();
  await rig.sweep();
  rig.logs.length = 0;
  return readsOf(rig, () => rig.sweep());
}

/** Holds up the matching requests, until `end`. */
export function hang(rig, matches) {
  const hanging = { count: 0 };
  const ended = new Promise((end) => Object.assign(hanging, { end }));
  rig.intercept = async (request, send) => {
    if (matches(request) && ++hanging.count) await ended;
    return send();
  };
  return stopAfterTest(hanging, hanging.end);
}
