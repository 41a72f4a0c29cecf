import { refKey } from "../controller/index.ts";
import type { Worker } from "../worker/worker.ts";

/** Of an instance's 250 requests. It is enough to notice that the cluster is back, and leaves room though dozens are silent. */
const KEPT_WHILE_SILENT = 5;

/**
 * Handles a cluster's pushes. Past its share, those of a silent cluster or namespace are nacked at once, also those that were
 * waiting already. Otherwise they would fill the instance, which every cluster shares.
 */
export function shedding(worker: Worker): Worker["handle"] {
  const { silence } = worker.parts.kube;
  let kept = 0;
  /** The work of a nacked message goes on. Its redeliveries would pile up behind it. */
  const stillUnderWay = new Set<string>();
  return async (ref, trace) => {
    if (kept < KEPT_WHILE_SILENT) {
      kept++;
      return worker.handle(ref, trace).finally(() => kept--);
    }
    const key = refKey(ref);
    if (silence.isSilent(ref) || stillUnderWay.has(key)) return "nack";
    const work = worker.handle(ref, trace);
    const verdict = await silence.unlessSilent(work, ref);
    if (verdict !== "silent") return verdict;
    stillUnderWay.add(key);
    void work.then(() => stillUnderWay.delete(key));
    return "nack";
  };
}
