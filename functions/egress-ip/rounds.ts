/**
 * The Namespaces that need a change are served in rounds. A round reads the layout once and its members share it, so each
 * sees the load that the others add. This is no lock: another instance has rounds of its own.
 */

import { pause, withDeadline } from "../../shared/base/clock.ts";
import { memoized } from "../../shared/base/memoized.ts";
import type { EgressCloud, EgressContext } from "./cloud.ts";
import { readLayout } from "./load.ts";
import type { Layout } from "./placement.ts";

/** Several times what a round takes. A member whose writes hang goes on beside the next round. */
const LONGEST_ROUND_MS = 5000;

interface Member {
  isFailover: boolean;
  act(layout: Promise<Layout>): Promise<unknown>;
}

class Rounds {
  private waiting: Member[] = [];
  private isRunning = false;

  /** The layout is read after this call, and so after the caller's ledger document, as the safety of a move requires. */
  join<T>(context: EgressContext, isFailover: boolean, work: (layout: Promise<Layout>) => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      this.waiting.push({ isFailover, act: (layout) => work(layout).then(resolve, reject) });
      if (!this.isRunning) void this.serve(context);
    });
  }

  /** Failovers have the next round to themselves, and with it the first pick of the room on the hosts. */
  private async serve(context: EgressContext): Promise<void> {
    this.isRunning = true;
    while (this.waiting.length > 0) {
      // The Namespaces that shared their first read of EC2 arrive a moment apart, and should share their round too.
      await pause(context.clock, 0);
      const hasFailover = this.waiting.some(({ isFailover }) => isFailover);
      const members = this.waiting.filter(({ isFailover }) => isFailover === hasFailover);
      this.waiting = this.waiting.filter(({ isFailover }) => isFailover !== hasFailover);
      const layout = readLayout(context.kube, context);
      const round = Promise.all(members.map(({ act }) => act(layout)));
      await withDeadline(context.clock, LONGEST_ROUND_MS, round).catch(() => {});
    }
    this.isRunning = false;
  }
}

/** A worker connects to its cloud once, so these are the rounds of one cluster in one instance. */
export const roundsOf = memoized((_: EgressCloud) => new Rounds());
