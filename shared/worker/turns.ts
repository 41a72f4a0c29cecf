import pLimit from "p-limit";
import { withDeadline } from "../base/clock.ts";
import type { Context } from "../controller/context.ts";

/** Each holds a whole cluster's objects in memory, and one core gains little from more. */
const AT_ONCE = 4;
/** Far longer than the sweep of a large cluster takes, unless its writes hang. */
const LONGEST_TURN_MS = 15_000;

/** Lets the sweeps and imports of one function take turns among all the clusters that a process serves. */
export class ClusterTurns {
  private readonly limit = pLimit(AT_ONCE);

  /** A cluster that is silent or slow loses its turn, and its work goes on beside the others'. */
  run<T>({ kube, clock }: Pick<Context, "kube" | "clock">, work: () => Promise<T>): Promise<T> {
    return new Promise((resolve) => {
      void this.limit(async () => {
        const done = work();
        resolve(done);
        await withDeadline(clock, LONGEST_TURN_MS, kube.silence.unlessSilent(done)).catch(() => {});
      });
    });
  }
}
