import type { Worker } from "../worker/worker.ts";

/** Of an instance's 250 requests. It is enough to notice that the cluster is back, and leaves room though dozens are silent. */
const KEPT_WHILE_SILENT = 5;

/**
 * Handles a cluster's pushes. Past its share, a silent cluster's are nacked at once, also those that were waiting already.
 * Otherwise they would fill the instance, which every cluster shares.
 */
export function shedding(worker: Worker): Worker["handle"] {
  const { silence } = worker.parts.kube;
  let kept = 0;
  return async (ref, trace) => {
    if (kept < KEPT_WHILE_SILENT) {
      kept++;
      return worker.handle(ref, trace).finally(() => kept--);
    }
    if (silence.isSilent) return "nack";
    const verdict = await silence.unlessSilent(worker.handle(ref, trace));
    return verdict === "silent" ? "nack" : verdict;
  };
}
