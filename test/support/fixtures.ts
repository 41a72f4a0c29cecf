import { afterAll, afterEach, beforeAll, onTestFinished } from "vitest";
import { Rig } from "./rig.ts";
import { SharedCluster } from "./shared-cluster.ts";

const undoFirst = [];
let clusters = 0;

/** An API server for a file or suite, emptied after each test. */
export function useCluster(...crdSets) {
  const cluster = new SharedCluster(clusters++);
  beforeAll(() => cluster.start(...crdSets));
  afterEach(async () => {
    for (const undo of undoFirst.splice(0).reverse()) await undo();
    await cluster.reset();
  });
  afterAll(() => {
    clusters = 0;
    return cluster.stop();
  });
  return cluster;
}

/** Stops something when the test ends, and before its cluster is emptied. */
export function stopAfterTest(thing, stop = () => thing.stop()) {
  undoFirst.push(stop);
  onTestFinished(() => undoFirst.includes(stop) && undoFirst.splice(undoFirst.indexOf(stop), 1)[0]());
  return thing;
}

export async function openRig(clusters, ledger, settings) {
  const rig = await Rig.open(clusters, ledger, settings);
  return stopAfterTest(rig, () => rig.close());
}

/** Changes a cluster's objects, and delivers the message for each change. */
export const byHand = (cluster) => ({
  async serve(rig, ...objects) {
    for (const object of objects) {
      await cluster.create(object);
      await rig.reconcile(object.kind, object.metadata.name);
    }
  },
  async remove(rig, kind, name) {
    await cluster.delete(kind, name);
    return rig.reconcile(kind, name);
  },
});
